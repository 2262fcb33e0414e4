//! What `backup create` and `backup run` do with each backup.

use std::path::PathBuf;

use clap::Args;
use etcdplus_backup::CreateOptions;
use etcdplus_backup::job::{Ping, Routine};
use etcdplus_base::{Context, Guard, Result};

use super::options::IncludeArgs;
use super::prune::RetentionArgs;
use crate::session::Session;

#[derive(Args)]
pub(super) struct RoutineArgs {
    /// Without a quorum, take what a member has, and mark the backup stale
    #[arg(long)]
    allow_stale: bool,
    /// The members are always compared on all their data
    #[arg(long = "full-hash", hide = true)]
    _full_hash: bool,
    /// After each attempt, write Prometheus metrics here, for the node exporter
    #[arg(long, env = "ETCDPLUS_METRICS_FILE", value_name = "FILE")]
    pub(super) metrics_file: Option<PathBuf>,
    /// Request this URL after each good backup; other users of this host can see a flag, so prefer the variable
    #[arg(long, env = "ETCDPLUS_PING_URL", value_name = "URL")]
    pub(super) ping_url: Option<String>,
    #[command(flatten)]
    pub(super) included: IncludeArgs,
    #[command(flatten)]
    pub(super) retention: RetentionArgs,
}

impl RoutineArgs {
    pub(super) fn context(&self, session: &Session) -> Result<Context> {
        let mut context = session.context()?;
        context.allowed.extend(self.allow_stale.then_some(Guard::Stale));
        Ok(context)
    }

    pub(super) fn routine(&self, options: CreateOptions, session: &Session) -> Result<Routine> {
        let options = CreateOptions { files: self.included.files(session)?, ..options };
        let ping = self.ping_url.as_deref().filter(|url| !url.is_empty()).map(Ping::parse).transpose()?;
        Ok(Routine { options, retention: self.retention.policy(), ping })
    }
}
