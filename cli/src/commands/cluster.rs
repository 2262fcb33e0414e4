use std::path::PathBuf;

use clap::Subcommand;
use etcdplus_core::Result;
use etcdplus_core::operation::{self, Discovery};
use etcdplus_core::release::Version;

use super::operation::carry_out;
use crate::session::Session;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a cluster file for a live cluster; with --kubeadm, for its static pods
    #[command(after_help = "Examples:
  etcdctl-plus cluster discover --endpoints 10.0.0.1:2379 --store /var/backups/etcd --out cluster.toml")]
    Discover {
        /// Write it to this file, which must not exist
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Create a new, empty cluster; refused if any member has data
    Create {
        /// A release from [releases], or a minor for the newest one listed
        #[arg(long, value_name = "VERSION")]
        etcd_version: Version,
    },
    /// Start a stopped cluster, each member on the release it ran; never starts an empty one
    Start,
    /// Stop every member, so that it stays stopped
    Stop,
    /// Defragment one member at a time, the leader last, and clear NOSPACE if there is room again
    Defrag {
        /// First drop all history before the current revision
        #[arg(long)]
        compact: bool,
    },
    /// Delete the old data that restores and replacements moved aside
    Clean,
}

pub(crate) fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Discover { out } => discover(out, session),
        Command::Create { etcd_version } => carry_out(session, |site| operation::create(site, etcd_version)),
        Command::Start => carry_out(session, operation::start),
        Command::Stop => carry_out(session, operation::stop),
        Command::Defrag { compact } => carry_out(session, |site| operation::defrag(site, compact)),
        Command::Clean => carry_out(session, operation::clean),
    }
}

fn discover(out: Option<PathBuf>, session: &Session) -> Result<()> {
    let connection = &session.options.connection;
    let request = Discovery {
        connect: connection.options(None)?,
        kubeadm: connection.kubeadm.clone(),
        password_file: connection.password_file.clone(),
        store: session.options.store.clone().filter(|store| !store.is_empty()),
        out: out.filter(|_| !session.options.dry_run),
    };
    let discovered = operation::discover(&request)?;
    discovered.guesses.iter().for_each(|guess| tracing::warn!("{guess}"));
    session.output.result(&discovered, |discovered| match &request.out {
        Some(path) => format!("Wrote {}", path.display()),
        None => discovered.cluster_file.trim_end().to_owned(),
    })
}
