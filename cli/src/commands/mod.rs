//! One module for each command: its own options, and how its result reads.

mod backup;
mod catalog;
mod cluster;
mod copy;
mod dump;
mod job;
mod keys;
mod member;
mod operation;
mod prune;
mod recover;
mod restore;
mod selection;
mod snapshot;
mod source;
mod status;
mod upgrade;
mod verify;

use clap::{CommandFactory, Subcommand};
use etcdplus_core::{Error, ErrorKind, Result};

pub(crate) use source::SourceArgs;

use crate::args::Cli;
use crate::session::Session;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show members, versions, leader, alarms, sizes, hash agreement and the newest backup
    ///
    /// It works without a quorum. It exits 0 only if every member is healthy, and 4 if members disagree.
    Status,
    /// Take, list, check and delete backups
    #[command(subcommand)]
    Backup(backup::Command),
    /// Restore a backup or a file: on every member with --cluster, or into one directory with --data-dir
    Restore(restore::RestoreArgs),
    /// Rebuild a lost quorum from the best surviving disk, or the newest backup if that is newer
    Recover(recover::RecoverArgs),
    /// Describe, create, start, stop, defragment and tidy up a cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Add, remove and replace members, never at the cost of the quorum
    #[command(subcommand)]
    Member(member::Command),
    /// Check, run and roll back an upgrade
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Move to an older minor, keeping every write, revision, lease, user and role
    Downgrade(upgrade::DowngradeArgs),
    /// Write a backup or the live cluster as version-neutral JSON Lines, which is itself a REF
    Dump(dump::DumpArgs),
    /// An unfinished operation, and the ways out of it
    #[command(subcommand)]
    Operation(operation::Command),
    /// Read the keys in a backup without etcd, or put some of them back into a live cluster
    #[command(subcommand)]
    Keys(keys::Command),
    /// Drop-in for `etcdctl snapshot` and `etcdutl snapshot`, with their flags and defaults
    #[command(subcommand)]
    Snapshot(snapshot::Command),
    /// The far end of an ssh connection
    #[command(hide = true)]
    Agent,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = etcdplus_core::host::KEEPER_COMMAND, hide = true)]
    KeepSandbox,
}

pub(crate) fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Status => status::run(session),
        Command::Backup(command) => backup::run(command, session),
        Command::Restore(args) => restore::run(args, session),
        Command::Recover(args) => recover::run(args, session),
        Command::Cluster(command) => cluster::run(command, session),
        Command::Member(command) => member::run(command, session),
        Command::Upgrade(command) => upgrade::run(command, session),
        Command::Downgrade(args) => upgrade::downgrade(&args, session),
        Command::Dump(args) => dump::run(&args, session),
        Command::Operation(command) => operation::run(command, session),
        Command::Agent => etcdplus_core::host::serve(),
        Command::Keys(command) => keys::run(command, session),
        Command::Snapshot(command) => snapshot::run(command, session),
        Command::KeepSandbox => etcdplus_core::host::keep_sandbox(),
        Command::Completions { shell } => {
            let mut script: Vec<u8> = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "etcdctl-plus", &mut script);
            let script = String::from_utf8_lossy(&script);
            session.output.result(&serde_json::json!({ "script": script }), |_| script.trim_end().to_owned())
        }
    }
}

/// For a command that goes on past a failure. Damage, if there was any, sets the exit code.
fn fail_with_last(mut errors: Vec<Error>) -> Result<()> {
    errors.sort_by_key(|error| error.kind == ErrorKind::Damaged);
    let last = errors.pop();
    errors.iter().for_each(|error| tracing::error!("{error}"));
    last.map_or(Ok(()), Err)
}
