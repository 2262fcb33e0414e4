//! Decides which backups stay. docs/retention.md has the rules in words.

mod age;
#[cfg(test)]
mod clock_tests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use chrono_tz::Tz;
use serde::Serialize;

use self::age::{Age, ages};
use super::clock::is_in_order;
use super::manifest::BackupId;
use crate::Id;

/// A backup stays if any rule wants it. A count of 0 is no rule.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub last: u32,
    pub hourly: u32,
    pub daily: u32,
    pub weekly: u32,
    pub monthly: u32,
    pub within: Option<Duration>,
    /// Where days, weeks and months begin.
    pub timezone: Tz,
}

impl Policy {
    pub fn has_rules(&self) -> bool {
        self.last > 0 || self.within.is_some() || self.periods().iter().any(|(_, count, _)| *count > 0)
    }

    /// Each with the format that names one period. The offset tells the two hours apart when clocks go back.
    fn periods(&self) -> [(&'static str, u32, &'static str); 4] {
        [
            ("hourly", self.hourly, "%F %H:00%:z"),
            ("daily", self.daily, "%F"),
            ("weekly", self.weekly, "%G-W%V"),
            ("monthly", self.monthly, "%Y-%m"),
        ]
    }

    /// What the rules want of `backups`, which are newest first.
    fn select<'a>(&self, backups: &[&'a Facts], now: DateTime<Utc>) -> Vec<(&'a Facts, String)> {
        let last = backups.iter().zip(1..=self.last);
        let mut wanted: Vec<(&Facts, String)> =
            last.map(|(backup, rank)| (*backup, format!("last {rank}"))).collect();
        let ages = ages(backups, now);
        for (rule, count, format) in self.periods().into_iter().filter(|(_, count, _)| *count > 0) {
            let mut seen: BTreeSet<(usize, String)> = BTreeSet::new();
            for (backup, Age { jumps, .. }) in backups.iter().zip(&ages) {
                // A wrong clock makes up a period, and cuts a real one in two. Neither may cost an older one its place.
                if seen.len() >= count as usize + 2 * jumps {
                    continue;
                }
                let period = backup.created_at.with_timezone(&self.timezone).format(format).to_string();
                if seen.insert((*jumps, period.clone())) {
                    wanted.push((backup, format!("{rule} {period}")));
                }
            }
        }
        if let Some((span, name)) = self.window() {
            let mut next_is_within = false;
            for (backup, Age { elapsed, .. }) in backups.iter().zip(&ages) {
                if *elapsed <= span {
                    wanted.push((backup, format!("within {name}")));
                } else if backup.has_changes_within(*elapsed - span, next_is_within, now) {
                    wanted.push((backup, format!("its changes are within {name}")));
                }
                next_is_within = *elapsed <= span;
            }
        }
        wanted
    }

    /// The span in which every stored point stays, and how it reads.
    fn window(&self) -> Option<(TimeDelta, String)> {
        let hours = (self.hourly > 0).then(|| {
            // A backup of N hours ago belongs to the hour before the last N.
            (TimeDelta::hours(self.hourly.into()) - TimeDelta::milliseconds(1), format!("{}h", self.hourly))
        });
        let within = self.within.map(|span| {
            (
                TimeDelta::from_std(span).unwrap_or(TimeDelta::MAX),
                humantime::format_duration(span).to_string(),
            )
        });
        hours.max(within)
    }
}

impl Facts {
    /// Whether its changes reach into a window that begins `distance` after it. If their time cannot be right, they
    /// are taken to reach the next backup.
    fn has_changes_within(&self, distance: TimeDelta, next_is_within: bool, now: DateTime<Utc>) -> bool {
        self.changes_until.is_some_and(|until| {
            match is_in_order(self.created_at, until) && is_in_order(until, now) {
                true => until - self.created_at >= distance,
                false => next_is_within,
            }
        })
    }
}

/// Best first. A backup never takes the place of one with a better grade.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    Good,
    /// Stale, suspect, or of a cluster that has gone backwards.
    Doubtful,
    Safety,
    Damaged,
}

#[derive(Debug, Clone)]
pub(super) struct Facts {
    pub id: BackupId,
    pub created_at: DateTime<Utc>,
    pub member_time: Option<DateTime<Utc>>,
    /// When the last of its changes was seen.
    pub changes_until: Option<DateTime<Utc>>,
    pub revision: i64,
    /// The last backup from before its cluster went backwards.
    pub before_setback: Option<BackupId>,
    pub cluster_id: Option<Id>,
    pub succeeds: Option<Id>,
    pub grade: Grade,
}

#[derive(Debug, Clone, Serialize)]
pub struct Verdict {
    pub id: BackupId,
    pub created_at: DateTime<Utc>,
    pub revision: i64,
    pub keep: bool,
    /// Never empty.
    pub reasons: Vec<String>,
}

/// An etcd that has lost its data starts again from revision 1, with the same cluster ID. `backups` are oldest first.
pub(super) fn doubt_lower_revisions(backups: &mut [Facts]) {
    let mut highest: BTreeMap<Id, i64> = BTreeMap::new();
    for backup in backups.iter_mut().filter(|backup| backup.grade == Grade::Good) {
        let Some(cluster_id) = backup.cluster_id else { continue };
        let highest = highest.entry(cluster_id).or_default();
        match backup.revision < *highest {
            true => backup.grade = Grade::Doubtful,
            false => *highest = backup.revision,
        }
    }
}

/// The backups of the newest one's cluster, and of the clusters that it was rebuilt from.
/// Imported backups name no cluster, so they count only where there is no other that they could be of.
pub(super) fn own_history(backups: &[Facts]) -> Vec<&Facts> {
    let mut clusters: BTreeSet<Option<Id>> = BTreeSet::new();
    for backup in backups.iter().rev().filter(|backup| backup.cluster_id.is_some()) {
        if clusters.is_empty() || clusters.contains(&backup.cluster_id) {
            clusters.extend([backup.cluster_id, backup.succeeds].into_iter().filter(Option::is_some));
        }
    }
    if backups.iter().all(|backup| backup.cluster_id.is_none() || clusters.contains(&backup.cluster_id)) {
        clusters.insert(None);
    }
    backups.iter().filter(|backup| clusters.contains(&backup.cluster_id)).collect()
}

/// `backups` and the result are oldest first. `needed` names backups that must stay, each with its reason.
pub(super) fn decide(
    policy: &Policy,
    backups: &[Facts],
    needed: &[(BackupId, String)],
    now: DateTime<Utc>,
) -> Vec<Verdict> {
    let own = own_history(backups);
    let mut kept: Vec<(&BackupId, String)> = Vec::new();
    let newest_good = own.iter().rfind(|backup| backup.grade == Grade::Good);
    kept.extend(newest_good.map(|backup| (&backup.id, "newest good backup".to_owned())));
    let furthest =
        own.iter().filter(|backup| backup.grade == Grade::Good).max_by_key(|backup| backup.revision);
    let furthest =
        furthest.filter(|furthest| newest_good.is_some_and(|newest| newest.revision < furthest.revision));
    let before_setbacks: BTreeSet<&BackupId> = own
        .iter()
        .filter_map(|backup| backup.before_setback.as_ref())
        .chain(furthest.map(|backup| &backup.id))
        .collect();
    kept.extend(before_setbacks.into_iter().map(|id| (id, "the revision has gone back since".to_owned())));
    kept.extend(needed.iter().map(|(id, reason)| (id, reason.clone())));
    for grade in [Grade::Good, Grade::Doubtful, Grade::Safety, Grade::Damaged] {
        let rivals: Vec<&Facts> = own.iter().rev().copied().filter(|backup| backup.grade <= grade).collect();
        let wanted = policy.select(&rivals, now).into_iter().filter(|(backup, _)| backup.grade == grade);
        kept.extend(wanted.map(|(backup, reason)| (&backup.id, reason)));
    }
    let mut reasons: BTreeMap<&BackupId, Vec<String>> = own.iter().map(|own| (&own.id, Vec::new())).collect();
    for backup in backups {
        reasons.entry(&backup.id).or_insert_with(|| vec![foreign(backup)]);
    }
    kept.into_iter().for_each(|(id, reason)| reasons.entry(id).or_default().push(reason));
    keep_links(&own, &mut reasons);

    let verdict = |backup: &Facts| {
        let reasons = reasons.remove(&backup.id).unwrap_or_default();
        Verdict {
            id: backup.id.clone(),
            created_at: backup.created_at,
            revision: backup.revision,
            keep: !reasons.is_empty(),
            reasons: if reasons.is_empty() { vec!["no rule keeps it".to_owned()] } else { reasons },
        }
    };
    backups.iter().map(verdict).collect()
}

fn foreign(backup: &Facts) -> String {
    match backup.cluster_id {
        Some(id) => format!("of another cluster (prune it with --cluster-id {id})"),
        None => "imported, and possibly of another cluster".to_owned(),
    }
}

/// Without the backup that names a cluster's predecessor, the predecessor's backups would pass for another
/// cluster's, and stay for ever.
fn keep_links<'a>(own: &[&'a Facts], reasons: &mut BTreeMap<&'a BackupId, Vec<String>>) {
    let mut surviving: BTreeSet<Id> = BTreeSet::new();
    for backup in own {
        let reasons = reasons.entry(&backup.id).or_default();
        if let Some(predecessor) = backup.succeeds.filter(|id| reasons.is_empty() && surviving.contains(id)) {
            reasons.push(format!("ties the backups of cluster {predecessor} to this history"));
        }
        surviving.extend(backup.cluster_id.filter(|_| !reasons.is_empty()));
    }
}
