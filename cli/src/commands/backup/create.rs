//! `backup create`.

use clap::Args;
use etcdplus_backup::CreateOptions;
use etcdplus_backup::job::{Monitor, Taken};
use etcdplus_base::Result;

use super::disk::DiskArgs;
use super::options::NewBackupArgs;
use super::routine::RoutineArgs;
use super::{catalog, prune};
use crate::session::Session;

#[derive(Args)]
pub(crate) struct CreateArgs {
    #[command(flatten)]
    new: NewBackupArgs,
    #[command(flatten)]
    routine: RoutineArgs,
    #[command(flatten)]
    disk: DiskArgs,
}

pub(crate) fn run(args: CreateArgs, session: &Session) -> Result<()> {
    session.reject_dry_run()?;
    if let Some(dir) = args.disk.data_dir() {
        if args.routine.metrics_file.is_some() || args.routine.ping_url.is_some() {
            tracing::warn!("no metrics are written and no ping is sent: they are about the running cluster");
        }
        let options =
            CreateOptions { files: args.routine.included.files(session)?, ..args.new.options(session)? };
        return args.disk.back_up(&dir, &session.repository_to_change()?, &options, session);
    }
    let monitor = Monitor::new(args.routine.metrics_file.clone(), None);
    let take = || {
        let (options, context) = (args.new.options(session)?, args.routine.context(session)?);
        let (routine, repository) =
            (args.routine.routine(options, session)?, session.repository_to_change()?);
        routine
            .run(&context, &session.connector_for_data()?, &repository, &monitor)
            .map(|taken| (taken, context.allowed))
    };
    let (taken, allowed) = take().inspect_err(|error| monitor.failed(error))?;
    session.output.result(&taken, |Taken { backup, pruned, .. }| {
        let pruned = pruned.as_ref().map_or(String::new(), |pruned| format!("\n{}", prune::text(pruned)));
        format!("Created {}{pruned}", catalog::headline(backup))
    })?;
    taken.backup.require_good(&allowed)
}
