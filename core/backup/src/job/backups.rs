//! The job's full backups.

use std::time::Duration;

use chrono::{DateTime, Utc};
use etcdplus_base::{Context, Error, Id, Result, runtime};
use etcdplus_client::{Connection, Connector, Match};
use etcdplus_repository::{Backup, BackupId, Catalog, Cataloged, is_plausible};

use super::Job;
use super::claim::Claims;
use super::metrics::seconds;
use super::task::Task;
use crate::{CreateOptions, has_state_of};

const CLAIM_POLL: Duration = Duration::from_millis(500);

impl Job<'_> {
    /// Any of the job's threads may ask for a full backup. Each waits for the one under way, which may serve it too.
    fn alone<T>(&self, work: impl FnOnce() -> T) -> T {
        let _alone = self.state.backing_up.lock();
        work()
    }

    fn back_up(&self, connector: &Connector) -> Result<Backup> {
        // A job lives long, and what was accepted at its start must not cover the next wipe.
        let accepts_setback = self.routine.options.accepts_setback && self.monitor.last_good().is_none();
        let options = CreateOptions { accepts_setback, ..self.routine.options.clone() };
        let first = self.limits.first_backup_in(self.repository.location());
        let _first = self.monitor.last_good().is_none().then(|| first.lock());
        let slot = self.limits.snapshots.take(&self.context.stop)?;
        let context =
            Context { progress: slot.watching(self.context.progress.clone()), ..self.context.clone() };
        let taken = self.routine.run_with(&context, connector, self.repository, self.monitor, &options)?;
        self.state.feed.announce_backups();
        let manifest = &taken.backup.manifest;
        tracing::info!(
            id = %manifest.id,
            revision = manifest.revision,
            size = manifest.size,
            pruned = taken.pruned.map(|pruned| pruned.deleted.len()),
            "backup stored"
        );
        taken.backup.require_good(&[]).err().inspect(|error| tracing::error!(next = error.next, "{error}"));
        self.state.check.lock().has_stored_a_doubtful_backup = !taken.backup.flaws.is_empty();
        Ok(taken.backup)
    }

    /// Whether anyone has stored a good backup since `due` that this very cluster went through. In doubt nobody has.
    pub(super) fn is_backed_up(
        &self,
        catalog: &Catalog,
        member: &Connection,
        cluster_id: Id,
        due: DateTime<Utc>,
    ) -> Result<bool> {
        let newest = catalog.newest_good_of(cluster_id).and_then(Cataloged::readable);
        let Some(newest) = newest.filter(|newest| is_plausible(newest.created_at)) else { return Ok(false) };
        let is_done = newest.created_at >= due;
        // Another copy may have finished the run before this one only after that run's time was over.
        let is_news = seconds(newest.created_at) > self.monitor.metrics.last_success.get()
            && newest.created_at >= self.schedule.before(due)?;
        let is_known = self.monitor.last_good().as_ref() == Some(&newest.id);
        // Two clusters that were started with the same flags have the same ID.
        if (is_done || is_news) && !is_known && !matches!(has_state_of(&**member, newest), Ok(Match::Same)) {
            return Ok(false);
        }
        match (is_done || is_news) && newest.require_all_files().is_ok() {
            true => self.monitor.succeeded(newest),
            false => self.monitor.metrics.note_good_backup(newest),
        }
        Ok(is_done)
    }

    /// A backup of the cluster that is newer than `known`, and that changes can follow. One that the schedule or another
    /// copy of the job takes meanwhile serves as well, so they all claim the same run.
    pub(crate) fn backup_after(&self, cluster_id: Id, known: Option<&BackupId>) -> Result<BackupId> {
        let newer = |catalog: &Catalog| {
            let history = catalog.histories().rfind(|history| history.has_cluster(cluster_id))?;
            let newest =
                history.last_line_of(cluster_id).into_iter().rfind(|backup| backup.can_be_followed())?;
            Some(newest.id().clone()).filter(|id| Some(id) > known)
        };
        let (catalog, due) =
            (self.repository.catalog_for_writing()?, self.schedule.at_or_before(runtime::now())?);
        let (task, due) = match catalog.newest_good_of(cluster_id).and_then(Cataloged::readable) {
            Some(newest) if newest.created_at >= due => ("history", newest.created_at),
            _ => ("backup", due),
        };
        let mut claims =
            Claims::new(self.repository, &format!("{task}-{cluster_id}"), due, self.takeover_after);
        let back_up = || match newer(&self.repository.catalog_for_writing()?) {
            Some(id) => Ok((id, true)),
            None => {
                self.back_up(&self.reach()?.0).map(|backup| (backup.manifest.id, backup.flaws.is_empty()))
            }
        };
        loop {
            if let Some((id, _)) = claims.try_holding(|| self.alone(back_up), |(_, is_good)| *is_good)? {
                return Ok(id);
            }
            runtime::current().sleep(CLAIM_POLL);
            self.context.stop.check()?;
            if let Some(id) = newer(&self.repository.catalog_for_writing()?) {
                return Ok(id);
            }
        }
    }

    /// Returns whether the run that was due then is over, here or at another copy.
    pub fn run_due(&self, due: DateTime<Utc>, claims: &mut Option<Claims>) -> Result<bool> {
        let (connector, health) = self.reach()?;
        self.monitor.observe_certificates(&connector);
        let (member, status) = health.reference_member().ok_or_else(|| health.failure())?;
        self.monitor.observe_drills(self.repository).err().inspect(|error| tracing::warn!("{error}"));
        let is_backed_up = || {
            let catalog = self.repository.catalog_for_writing()?;
            let is_done = self.is_backed_up(&catalog, member, status.cluster_id, due)?;
            let newest = catalog.newest_good_of(status.cluster_id).filter(|_| is_done);
            newest.inspect(|newest| tracing::info!("backup {} is recent enough for this run", newest.id()));
            Ok::<bool, Error>(is_done)
        };
        if is_backed_up()? {
            return Ok(true);
        }
        let task = format!("backup-{}", status.cluster_id);
        // A restore between two attempts changes the cluster ID, and with it the claim that the others take.
        claims.take_if(|claims| !claims.is_for(&task));
        let claims =
            claims.get_or_insert_with(|| Claims::new(self.repository, &task, due, self.takeover_after));
        // After a doubtful backup this copy is through, and another may have a better member.
        let back_up = || Ok(is_backed_up()? || self.back_up(&connector)?.flaws.is_empty());
        Ok(claims.try_holding(|| self.alone(back_up), |is_good| *is_good)?.is_some())
    }
}

pub(super) struct Backups<'a>(pub &'a Job<'a>);

impl Task for Backups<'_> {
    const NAME: &'static str = "backup";
    const LONGEST_PAUSE: Duration = Duration::from_secs(60);

    fn attempt(&mut self, due: DateTime<Utc>, claims: &mut Option<Claims>) -> Result<bool> {
        let is_over = !self.0.leaves_to_another(&self.0.schedule, due)? && self.0.run_due(due, claims)?;
        if is_over {
            self.0.state.check.lock().has_failed_a_run = false;
            self.0.check();
        }
        Ok(is_over)
    }

    fn failed(&self, error: &Error) {
        self.0.monitor.failed(error);
        self.0.state.check.lock().has_failed_a_run = true;
    }
}
