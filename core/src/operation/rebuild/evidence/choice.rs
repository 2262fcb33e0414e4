//! Chooses a database: by vote if the disks allow one, else by comparing with the log and the store, else by salvage.

use std::collections::BTreeMap;

use super::candidates::{Base, Candidate, Replayer};
use super::route::Route;
use super::salvage::{self, Doubts};
use super::stored::{Point, Stored};
use super::survivors::Survivor;
use super::vote::{self, Group};
use super::{Analysis, name_logs};
use crate::restore::DbFile;
use crate::{Error, Result};

pub(super) struct Choice {
    pub db_file: DbFile,
    /// Names what it was made from.
    pub from: String,
    /// Why each member's database was taken or not, by name.
    pub reasons: BTreeMap<String, String>,
    /// The members whose databases have its data, and its revision.
    pub agreeing: Vec<String>,
    /// Whether it rests on a damaged disk.
    pub is_salvage: bool,
    /// `None` if it is the cluster's state at a raft index.
    pub doubts: Option<Doubts>,
    /// What no second source has confirmed.
    pub unchecked: Option<String>,
    /// How the databases differ, if nothing says which is right.
    pub dispute: Option<String>,
}

impl<'a> Analysis<'a> {
    pub(super) fn choose(&self, replayer: &Replayer<'a>, stored: Option<&Stored<'_>>) -> Result<Choice> {
        let (site, end) = (self.examined.cluster.site, replayer.end().1);
        let own: Vec<Survivor<'a>> =
            self.history.disks.iter().filter(|disk| self.may_take(disk)).copied().collect();
        let mut reasons: BTreeMap<String, String> = BTreeMap::new();
        let (mut candidates, failure) = self.replay_whole_databases(replayer, &mut reasons);
        let is_ahead = |candidate: &Candidate<'_>| {
            candidate
                .disk()
                .and_then(|disk| disk.database())
                .is_some_and(|database| database.raft_index > end)
        };
        let ahead: Vec<Candidate<'a>> = candidates.extract_if(.., |candidate| is_ahead(candidate)).collect();

        let mut why_no_replay = "its log reaches back neither to the start nor to a backup".to_owned();
        if !vote::is_settled(&vote::group(&candidates)) {
            // A database that holds more than the log gives was not made by that log, but put there.
            let least = candidates
                .iter()
                .filter_map(|candidate| candidate.disk()?.database())
                .map(|own| own.revision)
                .min();
            match vote::replay_log_alone(site, replayer, &own, stored) {
                Some(Ok(from_log))
                    if least.is_none_or(|least| least <= from_log.content.revision)
                        || candidates
                            .iter()
                            .any(|other| other.content.has_the_data_of(&from_log.content)) =>
                {
                    candidates.push(from_log)
                }
                Some(Ok(_)) => why_no_replay = "it holds more than its log alone gives".to_owned(),
                Some(Err(error)) if candidates.is_empty() && ahead.is_empty() => return Err(error),
                Some(Err(error)) => {
                    why_no_replay = format!("its log could not be applied from the start ({error})")
                }
                None => {}
            }
        }
        let reached = vote::group(&candidates).first().map_or(0, |group| group[0].content.revision);
        let furthest = ahead
            .iter()
            .map(|candidate| candidate.content.revision)
            .max()
            .filter(|&furthest| furthest > reached);
        // A database that is ahead of the logs has applied entries that they have lost.
        let pool: Vec<&Candidate<'a>> = match furthest {
            Some(furthest) => {
                ahead.iter().filter(|candidate| candidate.content.revision == furthest).collect()
            }
            None => candidates.iter().collect(),
        };
        let mut groups = vote::group(pool);
        let outvoted = self.put_the_named_first(&mut groups);
        if !groups.first().is_some_and(|group| group[0].disk().is_none_or(|disk| self.may_take(&disk))) {
            // Salvage needs etcd as well, and must not stand in for a binary that is missing.
            failure.map_or(Ok(()), Err)?;
            let salvaged = salvage::salvage(site, replayer, &own, stored)?;
            reasons.extend(
                salvaged.members.into_iter().map(|name| (name, "Its records are salvaged.".to_owned())),
            );
            let unchecked = Some("no second disk confirms the records that were salvaged".to_owned());
            let (db_file, from, doubts) = (salvaged.db_file, salvaged.from, Some(salvaged.doubts));
            return Ok(Choice {
                db_file,
                from,
                reasons,
                agreeing: Vec::new(),
                is_salvage: true,
                doubts,
                unchecked,
                dispute: None,
            });
        }
        let mut choice = self.take_first(replayer, &mut groups, stored, &why_no_replay)?;
        choice.is_salvage |= furthest.is_some();
        choice.unchecked = outvoted.or(choice.unchecked);
        reasons.extend(
            candidates.iter().chain(&ahead).filter_map(|candidate| reason(candidate, &groups[0], end)),
        );
        Ok(Choice { reasons, ..choice })
    }

    fn may_take(&self, disk: &Survivor<'_>) -> bool {
        self.criteria.from.is_none_or(|name| disk.name() == name)
    }

    /// Those that the logs lead on from, and the first failure of one that may be taken.
    fn replay_whole_databases(
        &self,
        replayer: &Replayer<'a>,
        reasons: &mut BTreeMap<String, String>,
    ) -> (Vec<Candidate<'a>>, Option<Error>) {
        let (mut jobs, end): (Vec<(Survivor<'a>, Route)>, u64) = (Vec::new(), replayer.end().1);
        for disk in &self.history.disks {
            let Some(database) = disk.database() else { continue };
            let route = replayer.route(database.raft_index);
            if route.gaps.is_empty() && (database.raft_index <= end || self.may_take(disk)) {
                jobs.push((*disk, route));
            } else {
                let reason = format!(
                    "Not taken: no log leads from its database, at index {}, to index {end}.",
                    database.raft_index
                );
                reasons.insert(disk.name().to_owned(), reason);
            }
        }
        let (mut candidates, mut failure): (Vec<Candidate<'a>>, Option<Error>) = (Vec::new(), None);
        for (result, (disk, _)) in replayer.replay_disks(&jobs).into_iter().zip(&jobs) {
            match result {
                Ok(candidate) => candidates.push(candidate),
                Err(error) => {
                    reasons.insert(disk.name().to_owned(), format!("Not compared: {error}."));
                    failure = failure
                        .or(self.may_take(disk).then(|| error.about(format!("the disk of {}", disk.name()))));
                }
            }
        }
        (candidates, failure)
    }

    /// Says so if others outvote the disk that was named.
    fn put_the_named_first(&self, groups: &mut [Group<'_, 'a>]) -> Option<String> {
        let name = self.criteria.from?;
        let is_named = |candidate: &&Candidate<'_>| candidate.disk().is_some_and(|disk| disk.name() == name);
        let is_its_log = |candidate: &&Candidate<'_>| candidate.disk().is_none();
        let find = |wanted: &dyn Fn(&&Candidate<'_>) -> bool| {
            groups.iter().enumerate().find_map(|(at, group)| Some((at, group.iter().position(wanted)?)))
        };
        let (at, position) = find(&is_named).or_else(|| find(&is_its_log))?;
        groups[at].swap(0, position);
        groups.swap(0, at);
        groups.get(at.max(1)).map(|other| {
            format!("{} is taken as asked, but {}", label(groups[0][0]), difference(&groups[0], other))
        })
    }

    /// Where the vote has not settled it, the records in the store decide.
    fn take_first(
        &self,
        replayer: &Replayer<'a>,
        groups: &mut [Group<'_, 'a>],
        stored: Option<&Stored<'_>>,
        why_no_replay: &str,
    ) -> Result<Choice> {
        let tied = if self.criteria.from.is_some() { 1 } else { vote::leading(groups) };
        let is_confirmed = tied == 1 && (groups[0].len() > 1 || groups[0][0].disk().is_none());
        let point = stored.filter(|_| !is_confirmed).map_or(Ok(None), Stored::confirmed);
        let backup = point.ok().flatten().map(|point| &point.db_file);
        let mut compared: Vec<(usize, DbFile, u64, Vec<i64>)> = Vec::new();
        for (at, group) in groups.iter().enumerate().take(if backup.is_some() { tied } else { 1 }) {
            let db_file = replayer.fetch(group[0])?;
            let (same, differing) =
                backup.map(|backup| vote::compare_records(&db_file, backup)).transpose()?.unwrap_or_default();
            compared.push((at, db_file, same, differing));
        }
        compared.sort_by_key(|(.., differing)| differing.len());
        let is_tie =
            tied > 1 && compared.get(1).is_none_or(|(.., differing)| differing.len() == compared[0].3.len());
        let (at, db_file, same, differing) = compared.swap_remove(0);
        groups.swap(0, at);
        let (group, winner) = (&groups[0], groups[0][0]);

        let uses_damaged_log =
            winner.route.parts.iter().any(|(position, _)| !replayer.logs[*position].has_whole_log());
        let agreeing = group.iter().filter(|other| other.content.revision == winner.content.revision);
        let mut choice = Choice {
            db_file,
            from: source_name(replayer, winner),
            reasons: BTreeMap::new(),
            agreeing: agreeing.filter_map(|other| Some(other.disk()?.name().to_owned())).collect(),
            is_salvage: uses_damaged_log
                || !group.iter().filter_map(|other| other.disk()).any(|disk| disk.files.is_valid()),
            doubts: None,
            unchecked: None,
            dispute: groups
                .get(1)
                .filter(|_| is_tie)
                .map(|other| format!("{} has no majority: {}", label(winner), difference(group, other))),
        };
        if is_confirmed {
            return Ok(choice);
        }
        let rest = match point {
            Ok(Some(Point { source, db_file })) if same > 0 => {
                format!("what it wrote after revision {} ({source})", db_file.database.summary.revision)
            }
            Err(error) => format!("it, since the store cannot be read either ({error})"),
            _ => "it".to_owned(),
        };
        choice.unchecked = (!is_tie).then(|| {
            format!(
                "no second disk confirms {}, and {why_no_replay}: its pages and records are valid, but a wrong or lost value cannot be ruled out in {rest}",
                label(winner)
            )
        });
        if !differing.is_empty() || winner.content.missing_revision.is_some() {
            let (db_file, doubts) =
                salvage::repair(self.examined.cluster.site, &choice.db_file.file, stored)?;
            if let Some(point) = point.ok().flatten().filter(|_| !differing.is_empty()) {
                let revisions: Vec<_> = differing.iter().map(|&revision| revision..=revision).collect();
                choice.from +=
                    &format!(", with revisions {} as {} has them", salvage::ranges(&revisions), point.source);
            }
            choice = Choice { db_file, doubts: Some(doubts), is_salvage: true, ..choice };
        }
        Ok(choice)
    }
}

fn label(candidate: &Candidate<'_>) -> String {
    match &candidate.base {
        Base::Disk(disk) => format!("the database of {}", disk.name()),
        Base::Backup(name) => format!("the log applied to {name}"),
        Base::Empty | Base::Rescued => "the log applied from its start".to_owned(),
    }
}

fn labels<'c, 'a: 'c>(candidates: impl IntoIterator<Item = &'c Candidate<'a>>) -> String {
    candidates.into_iter().map(label).collect::<Vec<String>>().join(" and ")
}

fn difference(ours: &Group<'_, '_>, theirs: &Group<'_, '_>) -> String {
    let parts = ours[0].content.differences(&theirs[0].content);
    format!("it differs from {} in {}", labels(theirs.iter().copied()), parts.join(", "))
}

fn source_name(replayer: &Replayer<'_>, winner: &Candidate<'_>) -> String {
    let logs = name_logs(replayer, &winner.route);
    match &winner.base {
        Base::Disk(disk)
            if winner
                .route
                .parts
                .iter()
                .all(|(at, _)| replayer.logs[*at].files.log.end == disk.files.log.end) =>
        {
            format!("the disk of {}", disk.name())
        }
        Base::Disk(disk) => format!("the disk of {} and {logs}", disk.name()),
        Base::Backup(name) if winner.route.parts.is_empty() => name.clone(),
        Base::Backup(name) => format!("{name} and {logs}"),
        Base::Empty | Base::Rescued => format!("{logs}, applied from its start"),
    }
}

/// The member, and why its database was taken or not.
fn reason(candidate: &Candidate<'_>, winners: &Group<'_, '_>, end: u64) -> Option<(String, String)> {
    let others = labels(winners.iter().copied().filter(|other| !std::ptr::eq(*other, candidate)));
    let reason = match winners.iter().position(|winner| std::ptr::eq(*winner, candidate)) {
        Some(0) if others.is_empty() => "Its database is taken.".to_owned(),
        Some(0) => format!("Its database is taken: it agrees with {others}."),
        Some(_) => "Its database agrees with the one that is taken.".to_owned(),
        None if candidate.content.has_the_data_of(&winners[0].content) => {
            format!("Not taken: its database has the same data, but is not at index {end}.")
        }
        None => format!("Not taken: with the log applied, {}.", difference(&vec![candidate], winners)),
    };
    Some((candidate.disk()?.name().to_owned(), reason))
}
