//! Gathers what retention needs to know, and deletes what it does not keep.

use std::collections::BTreeMap;

use chrono::Utc;
use serde::Serialize;

use super::changes::Timeline;
use super::layout::{Entry, Listing, Repository};
use super::manifest::{Backup, BackupId};
use super::retention::{self, Facts, Grade, Policy, Verdict};
use crate::{Error, ErrorKind, Plan, Result};

#[derive(Debug, Serialize)]
pub struct PrunePlan {
    /// Oldest first.
    pub backups: Vec<Verdict>,
    /// The keys of objects that belong to no backup.
    pub leftovers: Vec<String>,
    pub plan: Plan,
    #[serde(skip)]
    doomed: Vec<Entry>,
    #[serde(skip)]
    newest_good: Option<BackupId>,
}

impl PrunePlan {
    pub fn deletes_nothing(&self) -> bool {
        self.doomed.is_empty() && self.leftovers.is_empty()
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Pruned {
    pub deleted: Vec<BackupId>,
    pub kept: usize,
    pub leftovers_removed: usize,
}

impl Repository {
    /// Reads the newest good backup through, unless it is `just_taken`: all that is deleted leans on it.
    pub fn plan_prune(&self, policy: &Policy, just_taken: Option<&BackupId>) -> Result<PrunePlan> {
        if !policy.has_rules() {
            return Err(Error::usage("no rule says what to keep").state("nothing was changed").next(
                "give --keep-last, --keep-hourly, --keep-daily, --keep-weekly, --keep-monthly or --keep-within",
            ));
        }
        super::catalog::refuse_interleaved(&self.entries()?)?;
        let listing = self.list()?;
        let mut notes: Vec<String> = Vec::new();
        let newest_read = listing.backups.last().map(|backup| &backup.manifest.id);
        for (id, error) in &listing.unreadable {
            // Archive tiers list what they will not serve. They take old objects, so a new one is another fault.
            if error.kind != ErrorKind::Damaged && Some(id) > newest_read {
                return Err(error.clone().state("nothing was deleted"));
            }
            notes.push(format!("{error}; it stays until `etcdctl-plus backup delete {id}` removes it"));
        }
        let mut facts = self.facts(&listing.backups)?;
        let newest_good = self.verify_newest_good(&listing.backups, &mut facts, just_taken)?;
        let damaged = facts.iter().filter(|backup| backup.grade == Grade::Damaged);
        notes.extend(
            damaged
                .map(|backup| format!("backup {} is damaged, and counts for no retention rule", backup.id)),
        );

        let backups = retention::decide(policy, &facts, &self.needed(&listing)?, Utc::now());
        let doomed = listing.backups.iter().zip(&backups).filter(|(_, verdict)| !verdict.keep);
        let doomed: Vec<Entry> = doomed.map(|(backup, _)| Entry::of(&backup.manifest)).collect();
        let leftovers = self.leftovers(newest_good.as_ref())?;
        let steps =
            doomed.iter().map(|entry| format!("delete backup {} (revision {})", entry.id, entry.revision));
        let plan = Plan {
            summary: format!("Delete {} of {} backups from {}", doomed.len(), backups.len(), self.location()),
            notes,
            findings: Vec::new(),
            steps: steps.chain(leftovers.iter().map(|key| format!("delete the leftover {key}"))).collect(),
        };
        Ok(PrunePlan { backups, leftovers, plan, doomed, newest_good })
    }

    /// The backups that must stay whatever the rules say, each with the reason.
    fn needed(&self, listing: &Listing) -> Result<Vec<(BackupId, String)>> {
        let pinned = listing.backups.iter().filter(|backup| backup.pinned);
        // The backups that operations take have no files, and must not push out the last that has.
        let with_files = super::included::best_files(&listing.backups, None);
        Ok(pinned
            .map(|backup| (backup.manifest.id.clone(), "pinned".to_owned()))
            .chain(with_files.map(|manifest| (manifest.id.clone(), "has the newest files".to_owned())))
            .chain(self.needed_by_changes()?)
            .collect())
    }

    fn facts(&self, backups: &[Backup]) -> Result<Vec<Facts>> {
        let (sizes, timeline): (BTreeMap<String, u64>, Timeline) = (self.data_sizes()?, self.timeline()?);
        let facts = |Backup { manifest, proof, .. }: &Backup| {
            let is_whole = sizes.get(&manifest.data.key) == Some(&manifest.data.size);
            let grade = match manifest {
                _ if !is_whole || proof.as_ref().is_some_and(|proof| !proof.passed) => Grade::Damaged,
                _ if manifest.safety => Grade::Safety,
                _ if manifest.is_good() && !manifest.is_set_back() => Grade::Good,
                _ => Grade::Doubtful,
            };
            Facts {
                id: manifest.id.clone(),
                created_at: manifest.created_at,
                member_time: manifest.member_time,
                changes_until: timeline.changes_of(&manifest.id).map(|changes| changes.time),
                revision: manifest.revision,
                before_setback: manifest.setback.as_ref().map(|setback| setback.backup.clone()),
                cluster_id: manifest.cluster_id,
                succeeds: manifest.succeeds,
                grade,
            }
        };
        let mut facts: Vec<Facts> = backups.iter().map(facts).collect();
        retention::doubt_lower_revisions(&mut facts);
        Ok(facts)
    }

    /// Marks good backups as damaged, from the newest on, until one's checksum holds.
    fn verify_newest_good(
        &self,
        backups: &[Backup],
        facts: &mut [Facts],
        just_taken: Option<&BackupId>,
    ) -> Result<Option<BackupId>> {
        let own: Vec<BackupId> = retention::own_history(facts).iter().map(|own| own.id.clone()).collect();
        for (backup, facts) in backups.iter().zip(facts).rev() {
            if facts.grade != Grade::Good || own.binary_search(&facts.id).is_err() {
                continue;
            }
            match (just_taken != Some(&facts.id)).then(|| self.check_stored(&backup.manifest)) {
                None | Some(Ok(())) => return Ok(Some(facts.id.clone())),
                Some(Err(error)) if error.kind == ErrorKind::Damaged => facts.grade = Grade::Damaged,
                Some(Err(error)) => return Err(error.state("nothing was deleted")),
            }
        }
        Ok(None)
    }

    /// Deletes oldest first, and ends at the first failure.
    pub fn prune(&self, plan: &PrunePlan) -> Result<Pruned> {
        // A plan can wait long for its answer.
        if let Some(id) = &plan.newest_good
            && !self.all_entries()?.iter().any(|entry| entry.id == *id)
        {
            return Err(Error::refused(format!(
                "backup {id}, which was to stay, has been deleted meanwhile"
            ))
            .next("run the command again"));
        }
        let mut deleted: Vec<BackupId> = Vec::new();
        let mut delete = || {
            let markers = self.markers()?;
            for entry in &plan.doomed {
                if !self.pins()?.contains(&entry.id) {
                    self.remove(entry, &markers)?;
                    deleted.push(entry.id.clone());
                }
            }
            let leftovers = self.leftovers(plan.newest_good.as_ref())?;
            self.delete_all(&leftovers)?;
            Ok(leftovers.len() + self.sweep_uploads()?)
        };
        let leftovers_removed = delete().map_err(|error: Error| {
            error
                .state(format!("{} of {} backups were deleted", deleted.len(), plan.doomed.len()))
                .or_next("check that the credentials may delete, and run `etcdctl-plus backup prune` again")
        })?;
        if let Err(error) = self.timeline().and_then(|timeline| self.merge_closed(&timeline.chains)) {
            tracing::warn!("segments were not merged: {error}");
        }
        Ok(Pruned { kept: plan.backups.len() - deleted.len(), deleted, leftovers_removed })
    }
}
