//! The job's full backups.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::claim::Claims;
use super::metrics::{locked, seconds};
use super::{Job, Task};
use crate::client::{ClusterHealth, Connector};
use crate::repository::Backup;
use crate::{Error, Id, Result};

impl Job<'_> {
    /// Takes a full backup now, after any that is under way. Any of the job's threads may ask for one.
    pub(crate) fn back_up(&self, connector: &Connector) -> Result<Backup> {
        let _alone = locked(&self.backing_up);
        let taken = self.routine.run(self.context, connector, self.repository, self.monitor)?;
        let manifest = &taken.backup.manifest;
        tracing::info!(
            id = %manifest.id,
            revision = manifest.revision,
            size = manifest.size,
            pruned = taken.pruned.map(|pruned| pruned.deleted.len()),
            "backup stored"
        );
        // A prune has done this already.
        if self.continuous.is_some() && !self.routine.retention.has_rules() {
            let recent =
                self.repository.entries().and_then(|entries| self.repository.recent_chains(&entries));
            if let Err(error) = recent.and_then(|chains| self.repository.merge_closed(&chains)) {
                tracing::warn!("segments were not merged: {error}");
            }
        }
        Ok(taken.backup)
    }

    /// Whether anyone has stored a good backup of this cluster since `due`. In doubt nobody has: a manifest
    /// that cannot be read must not end all backups.
    fn is_backed_up(&self, cluster_id: Id, due: DateTime<Utc>) -> Result<bool> {
        let newest =
            self.repository.newest_good_of(cluster_id).inspect_err(|error| tracing::warn!("{error}"));
        let Ok(Some(newest)) = newest else { return Ok(false) };
        let is_done = newest.created_at >= due;
        // Another copy may have finished the run before this one only after that run's time was over.
        let is_news = seconds(newest.created_at) > self.monitor.metrics.last_success.get()
            && newest.created_at >= self.schedule.before(due)?;
        match (is_done || is_news) && newest.require_all_files().is_ok() {
            true => self.monitor.succeeded(&newest),
            false => self.monitor.metrics.note_good_backup(&newest),
        }
        if is_done {
            tracing::info!("backup {} is recent enough for this run", newest.id);
        }
        Ok(is_done)
    }
}

pub(super) struct Backups<'a>(pub &'a Job<'a>);

impl Task for Backups<'_> {
    const NAME: &'static str = "backup";
    const LONGEST_PAUSE: Duration = Duration::from_secs(60);

    fn attempt(&mut self, due: DateTime<Utc>, claims: &mut Option<Claims>) -> Result<bool> {
        let Self(job) = self;
        let connector = (job.connect)()?;
        job.monitor.observe_certificates(&connector);
        // Another cluster's backups in the store must not pass for this one's.
        let health = ClusterHealth::take(&connector, connector.endpoints());
        let cluster_id = health.reference_member().ok_or_else(|| health.failure())?.1.cluster_id;
        job.monitor.observe_drills(job.repository)?;
        if job.is_backed_up(cluster_id, due)? {
            return Ok(true);
        }
        let task = format!("backup-{cluster_id}");
        // A restore between two attempts changes the cluster ID, and with it the claim that the others take.
        claims.take_if(|claims| !claims.is_for(&task));
        let claims =
            claims.get_or_insert_with(|| Claims::new(job.repository, &task, due, job.takeover_after));
        // After a stale or suspect backup this copy is through, and another may have a better member.
        let back_up =
            || Ok(job.is_backed_up(cluster_id, due)? || job.back_up(&connector)?.manifest.is_good());
        Ok(claims.try_holding(back_up, |is_good| *is_good)?.is_some())
    }

    fn failed(&self, error: &Error) {
        self.0.monitor.failed(error);
    }
}
