//! A history as a picture shows it.

use chrono::{DateTime, Utc};

use super::{Flaw, History};
use crate::changes::{Range, Timeline};
use crate::clock::is_plausible;
use crate::{BackupId, Proof};

/// Each list is oldest first.
#[derive(Clone, Default)]
pub struct Outline {
    /// Each with its worst flaw.
    pub backups: Vec<(BackupId, DateTime<Utc>, Option<Flaw>)>,
    /// Of the good backups alone.
    pub ranges: Vec<Range>,
    pub drills: Vec<Proof>,
}

impl History<'_> {
    pub fn outline(self) -> Outline {
        let backups =
            self.backups().map(|it| (it.id().clone(), it.chain.start().time, it.flaws.first().copied()));
        // The last drills outlive their backups.
        let is_own = |proof: &&Proof| match self.catalog.get(&proof.backup) {
            Some(backup) => self.holds(backup),
            None => proof.cluster_id.is_some_and(|id| self.has_cluster(id)),
        };
        let proofs = self.catalog.proofs.values().flatten().filter(is_own);
        let mut drills = Vec::from_iter(proofs.filter(|proof| is_plausible(proof.drilled_at)).cloned());
        drills.sort_by_key(|proof| proof.drilled_at);
        let good = self.backups().filter(|backup| backup.is_good()).map(|backup| &backup.chain);
        Outline { backups: backups.collect(), ranges: Timeline::of(good).ranges(), drills }
    }
}
