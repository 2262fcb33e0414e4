//! Keeps what a restore replaces.
//!
//! A cluster that serves is backed up before it stops, which also shows that the store works. What it acknowledged
//! after that is only on its disks. Those are read once the new cluster runs, so that the outage is no longer.

use super::Rebuild;
use crate::backup::{self, CreateOptions, DiskOrigin};
use crate::operation::engine::Run;
use crate::operation::verdict::{Criteria, Observed, holds_all_of};
use crate::repository::{BackupId, Manifest};
use crate::{Command, Error, Guard, Result, parallel};

impl Rebuild {
    /// A later run takes another, since the old cluster may have served all the time in between.
    pub(super) fn take_safety_backup(&mut self, run: &mut Run<'_>) -> Result<()> {
        let old_cluster_serves = || {
            run.cluster
                .view()
                .require_quorum()
                .is_ok_and(|status| status.cluster_id != self.state.bootstrap.cluster_id)
        };
        if self.state.has_stopped && !old_cluster_serves() {
            return Ok(());
        }
        match run.cluster.back_up(CreateOptions { pin: true, safety: true, ..CreateOptions::default() }) {
            Ok(backup) => self.state.safety_backup = Some(backup.manifest.id),
            // The old cluster may have seemed to serve only because its members were still stopping.
            Err(error) if self.state.has_stopped && self.state.safety_backup.is_some() => {
                run.warn(format!("the safety backup is that of the earlier run: {error}"))
            }
            Err(error) if run.allows(Guard::SafetyBackup) => {
                run.warn(format!("no safety backup was taken: {error}"))
            }
            Err(error) => {
                return Err(Error { message: error.in_one_line(), ..error }
                    .about("the safety backup failed")
                    .next(
                        "fix the store, or go on without a safety backup by adding --allow safety-backup",
                    ));
            }
        }
        run.record(self)
    }

    /// The new cluster serves by now, so a failure is only worth a warning. The old data then stays the only copy.
    pub(super) fn save_old_data(&mut self, run: &mut Run<'_>) -> Result<()> {
        if !self.state.carried.is_empty() {
            return Ok(());
        }
        let earlier = self.state.safety_backup.clone();
        if earlier.as_ref().is_some_and(|id| has_all_old_data(run, id, &self.names())) {
            self.state.carried = self.names().into_iter().map(str::to_owned).collect();
            return run.record(self);
        }
        match self.back_up_old_data(run) {
            Ok(None) => {}
            Ok(Some((backup, carried))) => {
                (self.state.safety_backup, self.state.carried) = (Some(backup.id), carried);
                run.record(self)?;
                // A pin that stays only costs room.
                let is_complete = !backup.stale && !backup.lacks_writes;
                let superseded = earlier.filter(|_| is_complete).zip(run.cluster.site.repository.as_ref());
                superseded.inspect(|(id, repository)| drop(repository.set_pinned(id, false)));
            }
            Err(error) => run.warn(format!(
                "the last writes before the restore are in no backup: {}; they stay in the data that was moved aside, \
                 and `{}` keeps it",
                error.in_one_line(),
                Command::Clean
            )),
        }
        Ok(())
    }

    /// The backup, and the members whose old data it makes redundant. `None` if that data is another cluster's.
    fn back_up_old_data(&self, run: &Run<'_>) -> Result<Option<(Manifest, Vec<String>)>> {
        let (cluster, tag) = (&run.cluster, run.tag());
        let observed =
            Observed::look_aside(cluster, &tag, |name| self.member(name).ok()?.release_before.clone());
        let serving = self.state.replaces.filter(|_| self.state.had_quorum);
        let criteria =
            Criteria { cluster_id: serving, disks_only: true, may_start_a_pod: true, ..Criteria::default() };
        let state = observed.best_state(criteria)?;
        if state.is_of_another_cluster() {
            return Ok(None);
        }
        let (is_confirmed, lacks_writes) = (state.has_every_write(cluster.hosts.len()), state.is_inexact());
        let old = state.recover()?;
        let warnings = old.findings.iter().map(|finding| finding.message.clone()).collect();
        let origin =
            DiskOrigin { cluster_id: old.cluster_id, member_id: None, is_confirmed, lacks_writes, warnings };
        let options = CreateOptions { pin: true, safety: true, ..CreateOptions::default() };
        let backup = cluster.store(options, |context, repository, options| {
            backup::create_from_database(context, &old.db_file.file, origin, repository, options)
        })?;
        Ok(Some((backup.manifest, old.carried)))
    }
}

fn has_all_old_data(run: &Run<'_>, id: &BackupId, members: &[&str]) -> bool {
    let catalog =
        run.cluster.site.repository.as_ref().and_then(|repository| repository.read_until_settled().ok());
    let Some(backup) = catalog.as_ref().and_then(|catalog| catalog.get(id)?.readable()) else { return false };
    let has_all = |name: &&str| {
        let files = run.cluster.host(name).and_then(|host| host.skim(Some(&run.tag())));
        files.is_ok_and(|files| !files.has_writes() || holds_all_of(backup, &files))
    };
    parallel::map(members, has_all).into_iter().all(|has_all| has_all)
}
