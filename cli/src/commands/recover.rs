use clap::Args;
use etcdplus_core::Result;
use etcdplus_core::operation::{self, Recovery};
use etcdplus_core::release::Version;

use super::operation::{WithoutArgs, carry_out_with_backups};
use crate::session::Session;

#[derive(Args)]
pub(crate) struct RecoverArgs {
    /// Take this member's disk, whatever the others and the store hold
    #[arg(long, value_name = "NAME")]
    from: Option<String>,
    /// The etcd that applies the survivor's log, as a path on its host [default: its own release]
    #[arg(long, value_name = "PATH")]
    etcd_binary: Option<String>,
    /// The etcd that the new cluster runs [default: the survivor's minor]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<Version>,
    #[command(flatten)]
    left_out: WithoutArgs,
}

pub(crate) fn run(args: RecoverArgs, session: &Session) -> Result<()> {
    let RecoverArgs { from, etcd_binary, etcd_version, left_out } = args;
    carry_out_with_backups(session, |site| {
        operation::recover(site, &Recovery { from, etcd_binary, etcd_version, without: left_out.without })
    })
}
