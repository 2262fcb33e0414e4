//! One module for each command: its own options, and how its result reads.

mod backup;
mod carry_out;
mod cluster;
mod drop_in;
mod dump;
mod failures;
mod fleet_status;
mod hosts;
mod init;
mod keys;
mod member;
mod operation;
mod recover;
mod restore;
mod serve;
mod standby;
mod status;
mod upgrade;

use std::path::PathBuf;

use clap::Subcommand;
use etcdplus_base::{Result, failed};

use crate::manual::{self, PROGRAM};
use crate::session::Session;

pub(crate) use backup::job_flags;
pub(crate) use drop_in::respell_cluster_switch;
use drop_in::{alarm, defrag, endpoint, snapshot, version};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Set up backups: keys, a cluster file, a verified first backup, and a unit or Helm values for the job
    ///
    /// The job is continuous, encrypted and signed, and keeps 24 hourly, 14 daily and 8 weekly backups. Any option of
    /// `backup run` is written to the cluster file. It replaces no key and no cluster file, and can be run again.
    Init(Box<init::InitArgs>),
    /// Show members, versions, leader, alarms, sizes, hash agreement and the newest backup
    ///
    /// It works without a quorum. It exits 0 only if every member is healthy, and 4 if members disagree.
    Status(status::StatusArgs),
    /// Take, list, check and delete backups
    #[command(subcommand)]
    Backup(backup::Command),
    /// Restore a backup or a file: on every member with --cluster, or into one directory with --data-dir
    ///
    /// Old data is moved aside, never deleted. With --data-dir it contacts no server and starts nothing: run it on
    /// each host with the same backup, while all old members are stopped.
    Restore(restore::RestoreArgs),
    /// Rebuild a lost quorum from the best surviving disk, or the newest backup if that is newer
    ///
    /// It needs --cluster, and refuses while there is a quorum. No acknowledged write is lost if a majority of the
    /// disks is left.
    Recover(recover::RecoverArgs),
    /// Keep a second site ready to take over
    #[command(subcommand)]
    Standby(standby::Command),
    /// Describe, create, start, stop, restart, move, defragment and tidy up a cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// List, add, remove and replace members, never at the cost of the quorum
    #[command(subcommand)]
    Member(member::Command),
    /// Check, run and roll back an upgrade
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Move to an older minor, keeping every write, revision, lease, user and role
    Downgrade(upgrade::DowngradeArgs),
    /// Write a backup or the live cluster as version-neutral JSON Lines, which `restore` reads
    Dump(dump::DumpArgs),
    /// Show or abandon an unfinished operation
    #[command(subcommand)]
    Operation(operation::Command),
    /// Read the keys in a backup without etcd, or put some of them back into a live cluster
    #[command(subcommand)]
    Keys(keys::Command),
    /// Put a past point behind a real etcd and API server, to look at it with etcdctl, kubectl and helm
    ///
    /// It works on a copy that only this user can reach. Nothing in it expires, and nothing is left afterwards.
    Serve(serve::ServeArgs),
    /// Drop-in for `etcdctl snapshot` and `etcdutl snapshot`, with their flags and defaults
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// Drop-in for `etcdctl endpoint`, with its output; it exits 1 if any endpoint fails
    Endpoint(endpoint::EndpointArgs),
    /// Drop-in for `etcdctl alarm list`
    #[command(subcommand)]
    Alarm(alarm::Command),
    /// Drop-in for `etcdctl defrag` and `etcdutl defrag`: no plan and no checks, unlike `cluster defrag`
    Defrag(defrag::DefragArgs),
    /// Drop-in for `etcdctl version`; --version gives this program's own
    Version,
    /// What the containers of a tool pod run
    #[command(name = etcdplus_hosts::TOOL_POD_COMMAND, hide = true)]
    ToolPod {
        #[arg(long)]
        copy_to: Option<PathBuf>,
        #[arg(long)]
        require_unconfined: bool,
    },
    /// The far end of an ssh connection, or of an exec in a pod
    #[command(hide = true)]
    Agent,
    /// Print a completion script for a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a directory, for packaging
    #[command(hide = true)]
    ManPages { dir: PathBuf },
    #[command(name = etcdplus_hosts::KEEPER_COMMAND, hide = true)]
    KeepSandbox,
    #[command(name = etcdplus_base::DRAFT_KEEPER_COMMAND, hide = true)]
    KeepDraft { draft: PathBuf },
}

/// `program` defines the whole command line, for the man pages and the completions.
pub(crate) fn run(command: Command, session: &Session, program: fn() -> clap::Command) -> Result<()> {
    match command {
        Command::Init(args) => init::run(&args, session),
        Command::Status(args) => status::run(&args, session),
        Command::Backup(command) => backup::run(command, session),
        Command::Restore(args) => restore::run(args, session),
        Command::Recover(args) => recover::run(args, session),
        Command::Standby(command) => standby::run(command, session),
        Command::Cluster(command) => cluster::run(command, session),
        Command::Member(command) => member::run(command, session),
        Command::Upgrade(command) => upgrade::run(command, session),
        Command::Downgrade(args) => upgrade::downgrade(&args, session),
        Command::Dump(args) => dump::run(&args, session),
        Command::Operation(command) => operation::run(command, session),
        Command::Agent => etcdplus_hosts::serve(),
        Command::ToolPod { require_unconfined: true, .. } => etcdplus_hosts::require_unconfined(),
        Command::ToolPod { copy_to, .. } => etcdplus_hosts::serve_as_tool_pod(copy_to.as_deref()),
        Command::Keys(command) => keys::run(command, session),
        Command::Serve(args) => serve::run(&args, session),
        Command::Snapshot(command) => snapshot::run(command, session),
        Command::Endpoint(args) => endpoint::run(&args, session),
        Command::Alarm(command) => alarm::run(command, session),
        Command::Defrag(args) => defrag::run(args, session),
        Command::Version => version::run(session),
        Command::KeepSandbox => etcdplus_hosts::keep_sandbox(),
        Command::KeepDraft { draft } => etcdplus_base::keep_draft(&draft),
        Command::ManPages { dir } => manual::write_man_pages(&program(), &dir)
            .map_err(|error| failed!("cannot write to {}: {error}", dir.display())),
        Command::Completions { shell } => {
            let mut script: Vec<u8> = Vec::new();
            clap_complete::generate(shell, &mut program(), PROGRAM, &mut script);
            let script = String::from_utf8_lossy(&script);
            session
                .output
                .document(&serde_json::json!({ "script": script }), |_| script.trim_end().to_owned())
        }
    }
}
