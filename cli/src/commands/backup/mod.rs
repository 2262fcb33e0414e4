//! The `backup` commands.

mod catalog;
mod copy;
mod create;
mod delete;
mod disk;
mod drills;
mod export;
mod files;
mod import;
mod options;
mod pin;
mod prune;
mod routine;
mod run;
mod run_fleet;
mod sign;
mod verify;

use clap::{Args, Subcommand};
use etcdplus_base::Result;

use crate::session::Session;

pub(crate) use catalog::headline;
pub(crate) use run::{RunArgs, job_flags};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Take a full backup from a healthy, current member
    Create(create::CreateArgs),
    /// Take backups on a schedule, until SIGTERM
    ///
    /// It catches up a missed run, and retries a failed one. Of several copies, one does the work. The cluster file's
    /// [backup] can hold any of these options.
    Run(Box<run_fleet::JobArgs>),
    /// List the backups in the store, oldest first, and the points that their changes reach
    List {
        /// Print only the ranges of revisions and times that can be restored, and the gaps
        #[arg(long)]
        ranges: bool,
    },
    /// Show all that is recorded about a backup
    Show(Reference),
    /// Check checksums, every page and record, and the source's HashKV
    Verify(verify::VerifyArgs),
    /// List the drills that the store records, oldest first: time, result, backup, revision, etcd and duration
    Drills(drills::DrillsArgs),
    /// Write the plain file that `etcdctl snapshot save` would have written
    Export(export::ExportArgs),
    /// List or write out the files that a backup includes, with their modes and owners
    Files(files::FilesArgs),
    /// Verify snapshot files, or all that another tool has stored, and add them to the store
    Import(import::ImportArgs),
    /// Protect a backup from being deleted
    Pin(Reference),
    /// Let a pinned backup be deleted again
    Unpin(Reference),
    /// Delete a backup, with its changes
    Delete(Reference),
    /// Delete the backups that no rule keeps, and what killed uploads left behind
    ///
    /// The newest good backup, pinned ones and those of other clusters always stay. --dry-run gives the reason
    /// for each backup.
    Prune(prune::RetentionArgs),
    /// Copy backups, with their changes, pins and proofs, to a second store; only --rekey needs a key
    Copy(copy::CopyArgs),
    /// Sign backups that are stored already, with their changes and drills
    ///
    /// It signs what a --signer has signed. Backups from before signing was turned on need --allow unsigned.
    Sign(sign::SignArgs),
}

#[derive(Args)]
pub(crate) struct Reference {
    /// A backup's id or the start of it, a label, or `latest`
    #[arg(value_name = "REF")]
    reference: String,
}

pub(crate) fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Create(args) => create::run(args, session),
        Command::Run(args) => run_fleet::run(&args, session),
        Command::List { ranges: false } => catalog::list(session),
        Command::List { ranges: true } => catalog::list_ranges(session),
        Command::Show(Reference { reference }) => catalog::show(&reference, session),
        Command::Verify(args) => verify::run(&args, session),
        Command::Drills(args) => drills::run(&args, session),
        Command::Export(args) => export::run(&args, session),
        Command::Files(args) => files::run(&args, session),
        Command::Import(args) => import::run(args, session),
        Command::Pin(Reference { reference }) => pin::set_pinned(&reference, true, session),
        Command::Unpin(Reference { reference }) => pin::set_pinned(&reference, false, session),
        Command::Delete(Reference { reference }) => delete::run(&reference, session),
        Command::Prune(args) => prune::run(&args, session),
        Command::Copy(args) => copy::run(&args, session),
        Command::Sign(args) => sign::run(&args, session),
    }
}
