use std::path::PathBuf;

use clap::Args;
use etcdplus_core::datadir::{DataDir, Owner};
use etcdplus_core::operation::{self, ClusterRestore, MemberRestore, Restored, Style};
use etcdplus_core::release::Version;
use etcdplus_core::{Error, Result};

use super::SourceArgs;
use super::operation::{WithoutArgs, carry_out};
use crate::output;
use crate::session::Session;

const DEFAULT_NAME: &str = "default";

#[derive(Args)]
pub(crate) struct RestoreArgs {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    member: MemberArgs,
    /// Raise the revision by this much and mark it compacted; 0 keeps it [default: 1000000000]
    #[arg(long, value_name = "N")]
    bump_revision: Option<u64>,
    #[command(flatten)]
    left_out: WithoutArgs,
    /// Implied by a bump; accepted as in etcdutl
    #[arg(long, hide = true)]
    mark_compacted: bool,
}

/// etcdutl's flags for the member to write, and ours.
#[derive(Args)]
pub(crate) struct MemberArgs {
    /// The data directory to write [default: NAME.etcd]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// The WAL directory, if etcd runs with --wal-dir
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<String>,
    /// This member's name
    #[arg(long, default_value = DEFAULT_NAME)]
    name: String,
    /// Every member, as NAME=PEER_URL,...; the same on each host [default: this member alone]
    #[arg(long, value_name = "MEMBERS")]
    initial_cluster: Option<String>,
    /// This member's peer URLs [default: its entry in --initial-cluster, or http://localhost:2380]
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    initial_advertise_peer_urls: Vec<String>,
    /// Seeds the new cluster's IDs; the same on each host
    #[arg(long, value_name = "TOKEN")]
    initial_cluster_token: Option<String>,
    /// The etcd that will run the data, such as 3.6 [default: the backup's minor]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<Version>,
    /// If the directory holds a member, keep that beside the new one instead of refusing
    #[arg(long)]
    move_aside: bool,
    /// Who gets the files [default: the directory's owner]
    #[arg(long, value_name = "USER[:GROUP]")]
    owner: Option<Owner>,
    #[arg(long, hide = true)]
    initial_memory_map_size: Option<u64>,
}

impl MemberArgs {
    pub(crate) fn request(self, style: Style, bump: Option<u64>, session: &Session) -> MemberRestore {
        // As in etcdutl, an empty value is an absent one.
        let path = |text: Option<String>| text.filter(|text| !text.is_empty()).map(PathBuf::from);
        MemberRestore {
            style,
            data_dir: DataDir {
                path: path(self.data_dir).unwrap_or_else(|| format!("{}.etcd", self.name).into()),
                wal_dir: path(self.wal_dir),
                owner: self.owner,
            },
            name: self.name,
            initial_cluster: self.initial_cluster,
            peer_urls: self.initial_advertise_peer_urls,
            token: self.initial_cluster_token,
            bump,
            etcd_version: self.etcd_version,
            move_aside: self.move_aside,
            dry_run: session.options.dry_run,
        }
    }
}

pub(crate) fn run(args: RestoreArgs, session: &Session) -> Result<()> {
    if session.options.cluster.is_some() && args.member.data_dir.is_none() {
        return restore_cluster(args, session);
    }
    if !args.left_out.without.is_empty() {
        return Err(Error::usage("--without goes with --cluster, and not with --data-dir"));
    }
    let source = session.source_at(&args.source)?;
    let request = args.member.request(Style::Guarded, args.bump_revision, session);
    let restored = operation::restore_member(
        &session.context()?,
        &source,
        session.optional_repository()?.as_ref(),
        &request,
    )?;
    match request.dry_run {
        true => session.output.plan(&restored.plan),
        false => session.output.result(&restored, text),
    }
}

fn restore_cluster(args: RestoreArgs, session: &Session) -> Result<()> {
    let MemberArgs {
        wal_dir,
        name,
        initial_cluster,
        initial_advertise_peer_urls,
        initial_cluster_token,
        owner,
        ..
    } = &args.member;
    let names_a_member = name != DEFAULT_NAME || !initial_advertise_peer_urls.is_empty() || owner.is_some();
    if names_a_member || [wal_dir, initial_cluster, initial_cluster_token].iter().any(|flag| flag.is_some()) {
        return Err(Error::usage("with --cluster, the members come from the cluster file")
            .next("leave out the flags that describe a member, or add --data-dir to restore one directory"));
    }
    let request = ClusterRestore {
        reference: args.source.as_typed(),
        etcd_version: args.member.etcd_version,
        bump: args.bump_revision,
        without: args.left_out.without,
    };
    carry_out(session, |site| operation::restore_cluster(site, &request, || session.source_at(&args.source)))
}

pub(crate) fn text(restored: &Restored) -> String {
    let bump = match restored.revision == restored.source_revision {
        true => String::new(),
        false => format!(" (raised from {}, and marked compacted)", restored.source_revision),
    };
    let facts = output::fields([
        ("Directory", Some(restored.data_dir.display().to_string())),
        ("Member", Some(format!("{} ({})", restored.name, restored.member_id))),
        ("Cluster", Some(restored.cluster_id.to_string())),
        ("Revision", Some(format!("{}{bump}", restored.revision))),
        ("Old data", restored.moved_aside.as_ref().map(|path| path.display().to_string())),
    ]);
    let others = match restored.cluster_size {
        1 => "",
        _ => {
            "Restore the same backup on every other member, with all old members stopped: each must print this cluster ID.\n"
        }
    };
    format!(
        "{facts}\n\nOnly this directory was written; no running cluster was changed.\n{others}\
         Start the member with etcd {}, adding your TLS and other flags:\n\n  {}",
        restored.etcd_version, restored.start_command
    )
}
