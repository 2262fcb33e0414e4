//! One unattended backup, and what goes with it: pruning, metrics and the ping.

use std::time::Instant;

use etcdplus_base::{Context, Error, Result, failed};
use etcdplus_client::Connector;
use etcdplus_repository::{Backup, Flaw, Policy, Pruned, Repository};
use serde::Serialize;

use super::monitor::Monitor;
use super::ping::Ping;
use crate::CreateOptions;

pub struct Routine {
    pub options: CreateOptions,
    /// Without rules, nothing is pruned.
    pub retention: Policy,
    pub ping: Option<Ping>,
}

#[derive(Debug, Serialize)]
pub struct Taken {
    #[serde(flatten)]
    pub backup: Backup,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned: Option<Pruned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune_error: Option<Error>,
}

impl Routine {
    /// Fails only if no backup was stored, which the caller tells the monitor.
    pub fn run(
        &self,
        context: &Context,
        connector: &Connector,
        repository: &Repository,
        monitor: &Monitor,
    ) -> Result<Taken> {
        self.run_with(context, connector, repository, monitor, &self.options)
    }

    pub(super) fn run_with(
        &self,
        context: &Context,
        connector: &Connector,
        repository: &Repository,
        monitor: &Monitor,
        options: &CreateOptions,
    ) -> Result<Taken> {
        if monitor.file.is_some() {
            monitor.observe_certificates(connector);
        }
        let started = Instant::now();
        let backup = crate::create(context, connector, repository, options)?;
        let manifest = &backup.manifest;
        monitor.metrics.went_backwards.set(f64::from(u8::from(backup.flaws.contains(&Flaw::WentBackwards))));
        monitor.metrics.latest_is_good.set(f64::from(u8::from(backup.flaws.is_empty())));
        match backup.require_good(&[]) {
            Err(error) => {
                let next = error.next.as_ref().map_or(String::new(), |next| format!("; {next}"));
                monitor.failed(&failed!("{error}{next}"));
            }
            Ok(()) => {
                monitor.metrics.last_duration.set(started.elapsed().as_secs_f64());
                monitor.succeeded(manifest);
                if let Some(Err(error)) = self.ping.as_ref().map(|ping| ping.send(&context.stop)) {
                    tracing::warn!("{error}");
                }
            }
        }
        let own = repository.clone().of_cluster(&manifest.identity());
        let prune = || own.prune(&own.plan_prune(&self.retention, Some(&manifest.id))?);
        // A job is also stopped when its cluster leaves the fleet.
        let prunes = self.retention.has_rules() && !context.stop.is_requested();
        let (pruned, prune_error) = match prunes.then(prune).transpose() {
            Ok(pruned) => (pruned, None),
            Err(error) => {
                tracing::warn!(next = error.next, "the backup is stored, but pruning failed: {error}");
                monitor.metrics.prune_failures.inc();
                (None, Some(error))
            }
        };
        if monitor.file.is_some() {
            let _ = monitor.observe_drills(repository);
            monitor.publish();
        }
        Ok(Taken { backup, pruned, prune_error })
    }
}
