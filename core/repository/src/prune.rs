//! Gathers what retention needs to know, and deletes what it does not keep.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use etcdplus_base::{Command, Error, ErrorKind, Plan, Result, refused, usage};
use serde::Serialize;

use crate::backup_id::BackupId;
use crate::catalog::{Catalog, Cataloged, Flaw, History, StoredPoint};
use crate::layout::{Entry, MANIFESTS, Repository};
use crate::manifest::Manifest;
use crate::retention::{self, Facts, Policy, Rank, Verdict};

/// A job that stored changes this shortly before a backup may still be about to move on to it.
const HANDOVER: TimeDelta = TimeDelta::minutes(10);

/// How many bytes of older backups a prune with signers reads. A job prunes after every backup.
const FURTHER_READING: u64 = 256 << 20;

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
    newest_good: Option<Entry>,
    /// Backups whose manifest is missing.
    #[serde(skip)]
    lost: Vec<BackupId>,
}

impl PrunePlan {
    pub fn deletes_nothing(&self) -> bool {
        self.doomed.is_empty() && self.leftovers.is_empty()
    }

    /// Keeps `prune` from deleting the backups that `other` lists. The text of the plan stays as it is.
    pub fn sparing(mut self, other: &Catalog) -> Self {
        self.doomed.retain(|entry| other.get(&entry.id).is_none());
        self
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
            return Err(usage!("no rule says what to keep").state("nothing was changed").next(
                "give --keep-last, --keep-hourly, --keep-daily, --keep-weekly, --keep-monthly or --keep-within",
            ));
        }
        let catalog = self.catalog()?;
        let mut notes = describe_unreadable(&catalog)?;
        notes.extend(
            catalog
                .describe_untrusted()
                .map(|all| format!("{all}; such a backup counts for no rule, and stays")),
        );
        let history = catalog.own_or_newest()?;
        let (newest_good, damaged) = self.verify_newest_good(history, just_taken)?;
        let own = Vec::from_iter(history.into_iter().flat_map(History::prunable));
        let facts = Vec::from_iter(own.iter().filter_map(|backup| facts(backup, &damaged)));
        let ranked = facts.iter().filter(|backup| backup.rank == Rank::Damaged);
        notes.extend(
            ranked.map(|backup| format!("backup {} is damaged, and counts for no retention rule", backup.id)),
        );
        let is_stray = |id: &BackupId| catalog.get(id).is_none() && catalog.untrusted_entries(id).is_empty();
        let stray_pins = self.pins()?.into_iter().filter(|id| self.cluster_id.is_none() && is_stray(id));
        notes.extend(stray_pins.map(|id| {
            format!("no backup has the pin {id}; `{}` removes it", Command::Unpin(id.to_string()))
        }));

        let mut needed = history.map(|history| needed(history, newest_good)).unwrap_or_default();
        needed.extend(history.map(|history| self.whole_files(history)).transpose()?.flatten());
        let mut backups = retention::decide(policy, &facts, &needed);
        let decided = BTreeSet::from_iter(facts.iter().map(|backup| &backup.id));
        let others =
            catalog.backups.iter().filter_map(Cataloged::readable).filter(|it| !decided.contains(&it.id));
        backups.extend(others.map(Verdict::of_another_cluster));
        backups.sort_by(|one, other| one.id.cmp(&other.id));
        let doomed =
            backups.iter().filter(|verdict| !verdict.keep).filter_map(|verdict| catalog.get(&verdict.id));
        let doomed: Vec<Entry> = doomed.map(|backup| backup.entry().clone()).collect();
        let lost = Vec::from_iter(
            catalog.damage().into_iter().map(|(id, _)| id).filter(|id| catalog.get(id).is_none()),
        );
        let leftovers = self.leftovers(newest_good.map(Cataloged::id), &lost)?;
        let steps =
            doomed.iter().map(|entry| format!("delete backup {} (revision {})", entry.id, entry.revision));
        let plan = Plan {
            summary: format!("Delete {} of {} backups from {}", doomed.len(), backups.len(), self.location()),
            notes,
            steps: steps.chain(leftovers.iter().map(|key| format!("delete the leftover {key}"))).collect(),
            ..Plan::default()
        };
        Ok(PrunePlan {
            backups,
            leftovers,
            plan,
            doomed,
            newest_good: newest_good.map(|backup| backup.entry().clone()),
            lost,
        })
    }

    /// The newest good full backup whose checksum holds, and those whose checksum does not. With signers, an altered
    /// backup must not take the place of a whole one, so the reading goes on past the newest.
    fn verify_newest_good<'a>(
        &self,
        history: Option<History<'a>>,
        just_taken: Option<&BackupId>,
    ) -> Result<(Option<&'a Cataloged>, BTreeSet<&'a BackupId>)> {
        let (mut newest, mut damaged): (Option<&Cataloged>, BTreeSet<&BackupId>) = Default::default();
        let mut allowance = Some(FURTHER_READING).filter(|_| self.trust.requires_signatures());
        for backup in history.map(History::good_backups).unwrap_or_default() {
            let manifest = backup.readable().filter(|_| just_taken != Some(backup.id()));
            if newest.is_some() {
                allowance =
                    allowance.and_then(|left| left.checked_sub(manifest.map_or(0, |it| it.data.size)));
                if allowance.is_none() {
                    break;
                }
            }
            match manifest.map(|manifest| self.check_stored(manifest)) {
                None | Some(Ok(())) => newest = newest.or(Some(backup)),
                Some(Err(error)) if error.kind == ErrorKind::Damaged => _ = damaged.insert(backup.id()),
                // Archive tiers do not serve old objects.
                Some(Err(_)) if newest.is_some() => break,
                Some(Err(error)) => return Err(error.state("nothing was deleted")),
            };
        }
        Ok((newest, damaged))
    }

    /// If the newest files are damaged, the newest backup whose files are not.
    fn whole_files(&self, history: History<'_>) -> Result<Option<(BackupId, String)>> {
        let is_whole = |manifest: &Manifest| match self.check_stored_files(manifest) {
            Err(error) if error.kind == ErrorKind::Damaged => Ok(false),
            checked => checked.map(|()| true).map_err(|error| error.state("nothing was deleted")),
        };
        if history.best_files(None).map_or(Ok(true), is_whole)? {
            return Ok(None);
        }
        for manifest in
            history.backups().rev().filter_map(Cataloged::readable).filter(|it| it.files.is_some())
        {
            if is_whole(manifest)? {
                return Ok(Some((manifest.id.clone(), "has the newest files that are whole".to_owned())));
            }
        }
        Ok(None)
    }

    /// Deletes oldest first, and ends at the first failure.
    pub fn prune(&self, plan: &PrunePlan) -> Result<Pruned> {
        // A plan can wait long for its answer.
        if let Some(Entry { id, .. }) = plan.newest_good.as_ref().filter(|entry| self.is_gone(entry)) {
            return Err(refused!("backup {id}, which was to stay, has been deleted meanwhile")
                .next("run the command again"));
        }
        let mut deleted: Vec<BackupId> = Vec::new();
        let mut delete = || {
            let (markers, signatures) = (self.markers()?, self.signatures_in(MANIFESTS)?);
            for entry in &plan.doomed {
                if !self.is_pinned(&entry.id)? {
                    self.remove(&entry.id, std::slice::from_ref(entry), &markers, &signatures)?;
                    deleted.push(entry.id.clone());
                }
            }
            let leftovers = self.leftovers(plan.newest_good.as_ref().map(|entry| &entry.id), &plan.lost)?;
            self.delete_all(&leftovers)?;
            Ok(leftovers.len() + self.sweep_uploads()?)
        };
        let leftovers_removed = delete().map_err(|error: Error| {
            error
                .state(format!("{} of {} backups were deleted", deleted.len(), plan.doomed.len()))
                .or_next(format!("check that the credentials may delete, and run `{}` again", Command::Prune))
        })?;
        if let Err(error) = self.catalog().and_then(|catalog| self.merge_closed(&catalog)) {
            tracing::warn!("segments were not merged: {error}");
        }
        Ok(Pruned { kept: plan.backups.len() - deleted.len(), deleted, leftovers_removed })
    }
}

/// The notes on the manifests that cannot be read. It fails if what is not known could change the decision.
fn describe_unreadable(catalog: &Catalog) -> Result<Vec<String>> {
    let refuse = |error: &Error| Err(error.clone().state("nothing was deleted"));
    let newest_read = catalog.backups.iter().rfind(|backup| backup.manifest.is_ok()).map(Cataloged::id);
    let unreadable = catalog.backups.iter().filter_map(|it| Some((it.id(), it.manifest.as_ref().err()?)));
    let describe = |(id, error): (&BackupId, &Error)| match error.kind {
        // Archive tiers list what they will not serve. They take old objects, so a new one is another fault.
        kind if kind != ErrorKind::Damaged && Some(id) > newest_read => refuse(error),
        _ => Ok(format!("{error}; it stays until `{}` removes it", Command::DeleteBackup(id.to_string()))),
    };
    catalog.unlisted.iter().map(refuse).chain(unreadable.map(describe)).collect()
}

fn facts(backup: &Cataloged, damaged: &BTreeSet<&BackupId>) -> Option<Facts> {
    let manifest = backup.readable()?;
    let rank = match backup.flaws.first() {
        Some(Flaw::Damaged | Flaw::DrillFailed) => Rank::Damaged,
        _ if damaged.contains(backup.id()) => Rank::Damaged,
        _ if manifest.safety => Rank::Safety,
        Some(_) => Rank::Doubtful,
        None => Rank::Good,
    };
    Some(Facts {
        id: manifest.id.clone(),
        created_at: manifest.created_at,
        member_time: manifest.member_time,
        reach: backup.chain.furthest().revision,
        revision: manifest.revision,
        cluster_id: manifest.cluster_id,
        succeeds: manifest.succeeds,
        rank,
    })
}

/// The backups that must stay whatever the rules say, each with the reason.
fn needed(history: History<'_>, newest_good: Option<&Cataloged>) -> Vec<(BackupId, String)> {
    let (newest, end) = (history.newest_backup(), history.end());
    let is_set_back = newest.is_some_and(|backup| backup.flaws.contains(&Flaw::WentBackwards));
    let why_good = if is_set_back { "the cluster has gone backwards since" } else { "newest good backup" };
    let mut needed = Vec::from_iter(newest_good.map(|backup| (backup.id(), why_good.to_owned())));
    // What was the end before a setback need not be a good point, and still holds the last writes.
    let former_end = newest_good.filter(|_| is_set_back).and_then(|good| {
        let line = history.backups().filter(|it| it.chain.line == good.chain.line && !it.is_safety());
        let backup = line.max_by_key(|it| it.chain.furthest().revision)?;
        Some(StoredPoint { backup, revision: backup.chain.furthest().revision })
    });
    // Without the end, `latest` would fall back unasked.
    for point in [history.best_point(), end, history.latest().ok(), former_end].into_iter().flatten() {
        let reason = match point.revision > point.backup.entry().revision {
            true => format!("its changes reach revision {}", point.revision),
            false => "the history ends with it".to_owned(),
        };
        if needed.iter().all(|(id, _)| *id != point.backup.id()) {
            needed.push((point.backup.id(), reason));
        }
    }
    let followed = history.backups().rfind(|backup| backup.chain.is_followed).filter(|followed| {
        newest.is_some_and(|newest| {
            followed.id() < newest.id()
                && followed.chain.line == newest.chain.line
                && followed.chain.furthest().time + HANDOVER > newest.chain.start().time
        })
    });
    needed.extend(followed.map(|backup| (backup.id(), "a job may still be adding changes to it".to_owned())));
    needed.extend(history.backups().filter(|it| it.pinned).map(|backup| (backup.id(), "pinned".to_owned())));
    // The backups that operations take have no files, and must not push out the last that has.
    needed.extend(history.best_files(None).map(|manifest| (&manifest.id, "has the newest files".to_owned())));
    needed.into_iter().map(|(id, reason)| (id.clone(), reason)).collect()
}
