//! Chooses a database: by vote if the disks allow one, else by comparing with the log and the store, else by salvage.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::candidates::{Base, Candidate, Replayer};
use super::route::Route;
use super::salvage::{self, Salvaged};
use super::stored::{Point, Stored};
use super::survivor::Survivor;
use super::vote::{self, Ballot, Count};
use crate::cluster::Site;
use crate::database::{Comparison, DamagedDb, Part};
use crate::restore::DbFile;
use crate::restore::revision::CREATED_AT;
use crate::{Doubt, Doubted, Error, Result};

pub(super) struct Choice<'a> {
    pub taken: Taken<'a>,
    /// Names what it was made from.
    pub from: String,
    /// Why each member's database was taken or not, by name.
    pub reasons: BTreeMap<String, String>,
    /// What is wrong with a member's database, though all its pages are valid.
    pub distrusted: BTreeMap<String, String>,
    /// Whether it rests on a damaged disk.
    pub is_salvage: bool,
    /// Whether a backup and the log give the same.
    pub goes_on_from_a_backup: bool,
    /// What no second source has confirmed.
    pub unchecked: Option<String>,
    /// How the databases differ, if nothing says which is right.
    pub dispute: Option<String>,
    pub doubts: Vec<Doubt>,
}

pub(super) enum Taken<'a> {
    /// The cluster's state at a raft index. Its host keeps it.
    Replayed(Box<Candidate<'a>>),
    Salvaged(Box<Salvaged>),
}

/// The disks of one history, and what they can be compared with.
pub(super) struct Chooser<'c, 'a> {
    pub site: &'a Site,
    pub replayer: &'c Replayer<'a>,
    pub disks: &'c [Survivor<'a>],
    /// The member whose disk is to be taken.
    pub from: Option<&'a str>,
    pub stored: Option<&'c Stored<'a>>,
}

/// A candidate, and how the others bear it out.
type Counted<'a> = (Candidate<'a>, Count);

impl<'a> Chooser<'_, 'a> {
    pub(super) fn choose(&self) -> Result<Choice<'a>> {
        let mut reasons: BTreeMap<String, String> = BTreeMap::new();
        let (mut candidates, failure) = self.replay_whole_databases(&mut reasons);
        drop_copies(&mut candidates);
        let end = self.replayer.end().1;
        let mut ahead = Vec::from_iter(candidates.extract_if(.., |it| applied(it) > end));
        let mut why_no_replay = String::new();
        if candidates.len() < 2 || !count(candidates.clone()).iter().all(|(_, count)| count.is_clear()) {
            match self.replay_log_alone(&candidates) {
                Ok(Ok(from_log)) => candidates.push(from_log),
                Ok(Err(why)) => why_no_replay = why.to_owned(),
                Err(error) if candidates.is_empty() && ahead.is_empty() => return Err(error),
                Err(error) => {
                    why_no_replay = format!("its log could not be applied from the start ({error})")
                }
            }
        }
        let at_the_end = count(candidates);
        let overrated = Vec::from_iter(ahead.extract_if(.., |it| !self.is_ahead(it, at_the_end.first())));
        let furthest = ahead.iter().map(|it| (it.content.revision, applied(it))).max();
        ahead.retain(|it| Some((it.content.revision, applied(it))) == furthest);

        let (mut pool, behind) =
            if ahead.is_empty() { (at_the_end, Vec::new()) } else { (count(ahead), at_the_end) };
        let overruled = self.put_the_named_first(&mut pool);
        if !pool.first().is_some_and(|(first, _)| first.disk().is_none_or(|disk| self.may_take(&disk))) {
            // Salvage needs etcd as well, and must not stand in for a binary that is missing.
            return failure.map_or_else(|| self.salvage(reasons), Err);
        }
        let mut choice = self.take_first(&mut pool, &behind, &why_no_replay)?;
        choice.is_salvage |= furthest.is_some();
        choice.unchecked = overruled.or(choice.unchecked);
        for candidate in overrated.iter().chain(behind.iter().map(|(it, _)| it)) {
            let reason = format!("Not taken: its database is at index {}.", applied(candidate));
            reasons.extend(candidate.disk().map(|disk| (disk.name().to_owned(), reason)));
        }
        choice.reasons.extend(reasons);
        Ok(choice)
    }

    fn may_take(&self, disk: &Survivor<'_>) -> bool {
        self.from.is_none_or(|name| disk.name() == name)
    }

    /// Those that the logs lead on from, and the first failure of one that may be taken.
    fn replay_whole_databases(
        &self,
        reasons: &mut BTreeMap<String, String>,
    ) -> (Vec<Candidate<'a>>, Option<Error>) {
        let (mut jobs, end): (Vec<(Survivor<'a>, Route)>, u64) = (Vec::new(), self.replayer.end().1);
        for (disk, database) in self.disks.iter().filter_map(|disk| Some((disk, disk.database()?))) {
            let (applied, route) = (database.raft_index, self.replayer.route(database.raft_index));
            if route.gaps.is_empty() && (applied <= end || self.may_take(disk)) {
                jobs.push((*disk, route));
            } else {
                let reason =
                    format!("Not taken: no log leads from its database, at index {applied}, to index {end}.");
                reasons.insert(disk.name().to_owned(), reason);
            }
        }
        let (mut candidates, mut failure): (Vec<Candidate<'a>>, Option<Error>) = (Vec::new(), None);
        for (result, (disk, _)) in self.replayer.replay_disks(&jobs).into_iter().zip(&jobs) {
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

    /// The state as the log alone gives it: applied to an empty database, or else to the last backup. The inner error
    /// says why there is none.
    fn replay_log_alone(&self, others: &[Candidate<'a>]) -> Result<Result<Candidate<'a>, &'static str>> {
        let restored_at = self.disks.iter().find_map(|disk| disk.files.log.restored_at());
        let (replayer, from_the_start) = (self.replayer, self.replayer.route(restored_at.unwrap_or(0)));
        let was_restored = restored_at.is_some_and(|index| index != CREATED_AT);
        let agrees =
            |it: &Candidate<'_>| others.iter().any(|other| other.content.has_the_data_of(&it.content));
        if !from_the_start.parts.is_empty() && from_the_start.gaps.is_empty() && !was_restored {
            let from_log = replayer.replay_on_nothing(&from_the_start)?;
            // A database that holds more than the log gives was not made by that log, but put there.
            let least = others.iter().filter_map(|it| Some(it.disk()?.revision())).min();
            let is_related =
                others.iter().any(|it| it.content.outline.is_related_to(&from_log.content.outline));
            let is_possible = least <= Some(from_log.content.revision) || agrees(&from_log) || is_related;
            return Ok(is_possible.then_some(from_log).ok_or("it holds more than its log alone gives"));
        }
        let leads_on = |backup: &Point| {
            let applied = backup.db_file.database.summary.raft_index;
            applied <= replayer.end().1 && replayer.route(applied).gaps.is_empty()
        };
        let backup = self.stored.and_then(|stored| stored.confirmed_backup().ok()?);
        let Some(Point { source, db_file: backup }) = backup.filter(leads_on) else {
            return Ok(Err("its log reaches back neither to the start nor to a backup"));
        };
        let route = replayer.route(backup.database.summary.raft_index);
        let from_log = replayer.replay_file(&Base::Backup(source.to_string()), &backup.file, &route)?;
        if let Some(own) = others.first().filter(|_| !agrees(&from_log))
            && compare(&replayer.fetch(own)?, &backup)?.shows_two_histories()
        {
            return Ok(Err("its last backup is of another history"));
        }
        Ok(Ok(from_log))
    }

    /// Whether a database whose index is beyond the logs has applied entries that they have lost. Its index may
    /// be damaged instead.
    fn is_ahead(&self, candidate: &Candidate<'_>, best: Option<&Counted<'_>>) -> bool {
        let Some((Candidate { content: reached, .. }, _)) = best else { return true };
        let (content, ends) = (&candidate.content, self.replayer.logs.iter().map(|disk| disk.files.log.end));
        let has_the_last_entry =
            candidate.disk().is_some_and(|disk| disk.files.log.end == self.replayer.end())
                && ends.filter(|end| *end == self.replayer.end()).count() > 1;
        let differing = Vec::from_iter(content.differing_parts(reached).filter(|part| part.is_data()));
        // Leases and auth change without a revision.
        let has_more = content.outline.has_later_auth_than(&reached.outline)
            || !(differing.is_empty() || differing.contains(&Part::Keys) || has_the_last_entry);
        content.revision > reached.revision && !differing.is_empty()
            || content.revision == reached.revision && has_more
    }

    /// Says so if others contradict the disk that was named.
    fn put_the_named_first(&self, pool: &mut [Counted<'a>]) -> Option<String> {
        let name = self.from?;
        let is_named = |(it, _): &Counted<'_>| it.disk().is_some_and(|disk| disk.name() == name);
        let at =
            pool.iter().position(is_named).or_else(|| pool.iter().position(|(it, _)| it.disk().is_none()))?;
        pool.swap(0, at);
        let named = &pool[0].0;
        let (other, _) = pool.iter().find(|(other, _)| !other.content.has_the_data_of(&named.content))?;
        Some(format!("{} is taken as asked, but {}", named.label(), difference(named, other)))
    }

    /// Takes the first of `pool`, unless other witnesses break a tie for another. `behind` are the candidates at the
    /// end of the logs, if those of `pool` are ahead of them.
    fn take_first(
        &self,
        pool: &mut [Counted<'a>],
        behind: &[Counted<'a>],
        why_no_replay: &str,
    ) -> Result<Choice<'a>> {
        let disputed =
            if self.from.is_none() && pool[0].1.has_tied_data() { self.break_the_tie(pool)? } else { None };
        let (winner, count) = pool[0].clone();
        let agreeing = Vec::from_iter(
            pool.iter().map(|(it, _)| it).filter(|it| it.content.has_the_data_of(&winner.content)),
        );
        let uses_damaged_log =
            winner.route.parts.iter().any(|(at, _)| !self.replayer.logs[*at].has_whole_log());
        let mut choice = Choice {
            from: self.replayer.source_of(&winner),
            reasons: pool.iter().filter_map(|(candidate, _)| reason(candidate, &agreeing)).collect(),
            distrusted: pool.iter().filter_map(distrust).collect(),
            is_salvage: uses_damaged_log
                || !agreeing.iter().any(|it| it.disk().is_some_and(|it| it.files.is_valid())),
            goes_on_from_a_backup: agreeing.iter().any(|it| matches!(it.base, Base::Backup(_))),
            unchecked: None,
            dispute: None,
            doubts: Vec::new(),
            taken: Taken::Replayed(Box::new(winner.clone())),
        };
        if let Some((dispute, doubts)) = disputed {
            (choice.dispute, choice.doubts) = (Some(dispute), doubts);
        } else if count.outvoted.iter().any(|(part, _)| part.is_data()) {
            let why = format!("every database is outvoted somewhere, and {} least", winner.label());
            (choice.doubts, choice.is_salvage) = (Doubt::after(1, &why).to_vec(), self.from.is_none());
            choice.unchecked = Some(why);
        } else if pool.len() == 1 && winner.disk().is_some() {
            return self.check_alone(&winner, behind, why_no_replay, choice);
        }
        Ok(choice)
    }

    /// Asks the store, the log and every other database, damaged or not, which of the tied candidates they have more in common
    /// with. That one comes first, and the others are outvoted. Returns the dispute if none has more.
    fn break_the_tie(&self, pool: &mut [Counted<'a>]) -> Result<Option<(String, Vec<Doubt>)>> {
        let tied =
            pool.iter().take_while(|(_, count)| count.outvoted.len() == pool[0].1.outvoted.len()).count();
        let files =
            Result::<Vec<DbFile>>::from_iter(pool[..tied].iter().map(|(it, _)| self.replayer.fetch(it)))?;
        let is_tied = |disk: &Survivor<'_>| {
            pool[..tied]
                .iter()
                .any(|(it, _)| it.disk().is_some_and(|it| it.is(disk) || it.has_the_member_of(disk)))
        };
        let others = self.disks.iter().filter(|disk| disk.files.database_len > 0 && !is_tied(disk));
        let mut witnesses = Vec::from_iter(
            others.filter_map(|disk| DamagedDb::open(&self.replayer.read_database(*disk).ok()?).ok()),
        );
        let backup = self.stored.and_then(|stored| stored.confirmed().ok()?);
        witnesses.extend(backup.map(|point| DamagedDb::open(&point.db_file.file)).transpose()?);
        // Without its beginning the log gives other revisions, but the leases, users and roles that it makes are right.
        let from_log =
            self.replayer.replay_on_nothing(&self.replayer.route(0)).and_then(|it| self.replayer.fetch(&it));
        witnesses.extend(from_log.and_then(|it| DamagedDb::open(&it.file)));

        let opened = Result::<Vec<DamagedDb>>::from_iter(files.iter().map(|it| DamagedDb::open(&it.file)))?;
        let support = |(at, own): (usize, &DamagedDb)| {
            let peers = opened.iter().enumerate().filter(|(other, _)| *other != at).map(|(_, peer)| peer);
            let found = peers.chain(&witnesses).map(|witness| own.compare(witness));
            let is_whole = pool[at].0.content.missing_revision.is_none();
            (is_whole, found.map(|it| it.same + it.same_entries as u64).sum::<u64>())
        };
        let scores = Vec::from_iter(opened.iter().enumerate().map(support));
        let best =
            (0..tied).rev().max_by_key(|at| (scores[*at], pool[*at].0.content.keys.count())).unwrap_or(0);
        let is_rival = |at: &usize| !pool[*at].0.content.has_the_data_of(&pool[best].0.content);
        let rivals = Vec::from_iter((0..tied).filter(is_rival));
        let dispute = rivals.iter().find(|at| scores[**at] == scores[best]).map(|&at| {
            let (winner, rival) = (&pool[best].0, &pool[at].0);
            let dispute = format!("{} has no majority: {}", winner.label(), difference(winner, rival));
            let doubts = name_differences(winner, rival, &opened[best].compare(&opened[at]), &dispute);
            (dispute, doubts)
        });
        if dispute.is_none() {
            for (at, (_, count)) in pool[..tied].iter_mut().enumerate() {
                let settled = std::mem::take(&mut count.tied);
                count.outvoted.extend(settled.into_iter().filter(|_| rivals.contains(&at)));
            }
        }
        pool.swap(0, best);
        Ok(dispute)
    }

    /// Compares the only database with whatever has checksums, and takes that one's copy where they differ.
    fn check_alone(
        &self,
        winner: &Candidate<'a>,
        behind: &[Counted<'a>],
        why_no_replay: &str,
        mut choice: Choice<'a>,
    ) -> Result<Choice<'a>> {
        let point = self.stored.map_or(Ok(None), Stored::confirmed);
        let backup = point.ok().flatten().map(|point| (&point.db_file, point.source.to_string()));
        let revision = |db_file: &DbFile| db_file.database.summary.revision;
        let from_log = behind.iter().map(|(it, _)| it).find(|it| it.disk().is_none());
        let from_log = from_log
            .filter(|it| backup.as_ref().is_none_or(|(backup, _)| revision(backup) < it.content.revision));
        let fetched = from_log.map(|it| self.replayer.fetch(it)).transpose()?;
        let witness = fetched.as_ref().zip(from_log.map(Candidate::label)).or(backup);

        let is_as_far = |(file, _): &&(&DbFile, String)| {
            file.database.summary.raft_index >= applied(winner).max(self.replayer.end().1)
                && revision(file) == winner.content.revision
        };
        if let Some((file, name)) = witness.as_ref().filter(is_as_far) {
            return self.prefer_the_backup(winner, file, name, choice);
        }

        let is_needed = witness.is_some() || winner.content.missing_revision.is_some();
        let own = is_needed.then(|| self.replayer.fetch(winner)).transpose()?;
        let found = own
            .as_ref()
            .zip(witness.as_ref())
            .map(|(own, (witness, _))| compare(own, witness))
            .transpose()?;
        let checked = witness.zip(found).filter(|(_, found)| !found.shows_two_histories());

        // After a later compaction, a record that is missing may have been superseded.
        let compacted = own.as_ref().map_or(0, |own| own.database.summary.compact_revision);
        let confirming = checked.as_ref().filter(|((file, _), _)| revision(file) >= compacted);
        let confirmed = confirming.map(|((file, name), _)| (revision(file), name));
        let rest = match (confirmed, point) {
            (Some((revision, name)), _) => format!("what it wrote after revision {revision} ({name})"),
            (None, Err(error)) => format!("it, since the store cannot be read either ({error})"),
            (None, Ok(_)) => "it".to_owned(),
        };
        let why = if why_no_replay.is_empty() { "it is ahead of its log" } else { why_no_replay };
        let unchecked = format!(
            "no second disk confirms {}, and {why}: its pages and records are valid, but a wrong or lost value cannot \
             be ruled out in {rest}",
            winner.label()
        );
        choice.doubts.extend(Doubt::after(confirmed.map_or(1, |(revision, _)| revision), &unchecked));
        choice.unchecked = Some(unchecked);

        let mut faults: Vec<String> =
            Vec::from_iter(winner.content.missing_revision.map(|it| format!("lacks revision {it}")));
        if let Some((((file, name), found), own)) = confirming.zip(own.as_ref())
            && found.differing.is_empty()
            && revision(file) <= revision(own)
            && own.database.keyspace_at(revision(file))?.digest()
                != file.database.keyspace_at(revision(file))?.digest()
        {
            faults.push(format!("lacks keys that {name} has"));
        }
        if let Some(((file, name), found)) = &checked {
            let mut parts = winner.content.outline.contradictions(&file.database.outline()?);
            parts.remove(&Part::Keys);
            let revisions = Vec::from_iter(found.differing.iter().map(|&revision| revision..=revision));
            let revisions =
                (!revisions.is_empty()).then(|| format!("revisions {}", salvage::ranges(&revisions)));
            let differing =
                Vec::from_iter(revisions.into_iter().chain(parts.iter().map(|it| it.name().to_owned())));
            if !differing.is_empty() {
                choice.from += &format!(", with {} as {name} has them", differing.join(" and "));
                faults.push(format!("differs from {name} in {}", differing.join(" and ")));
            }
        }
        if let Some(own) = own.filter(|_| !faults.is_empty()) {
            let repaired = salvage::repair(self.site, &own.file, checked.map(|((file, _), _)| file))?;
            let fault = format!("its database {}", faults.join(", and "));
            choice.distrusted.extend(winner.disk().map(|disk| (disk.name().to_owned(), fault)));
            (choice.taken, choice.is_salvage) = (Taken::Salvaged(Box::new(repaired)), true);
        }
        Ok(choice)
    }

    /// Takes a backup that has applied all that the only database has, if the two differ.
    fn prefer_the_backup(
        &self,
        winner: &Candidate<'a>,
        backup: &DbFile,
        name: &str,
        mut choice: Choice<'a>,
    ) -> Result<Choice<'a>> {
        let content = backup.database.content()?;
        if content.has_the_data_of(&winner.content) {
            return Ok(Choice { goes_on_from_a_backup: true, ..choice });
        }
        let fault = format!(
            "its database differs from {name} in {}",
            winner.content.differences(&content).join(", ")
        );
        choice.distrusted.extend(winner.disk().map(|disk| (disk.name().to_owned(), fault)));
        let taken = Taken::Salvaged(Box::new(salvage::repair(self.site, &backup.file, None)?));
        Ok(Choice { taken, from: name.to_owned(), is_salvage: true, ..choice })
    }

    fn salvage(&self, mut reasons: BTreeMap<String, String>) -> Result<Choice<'a>> {
        let own = Vec::from_iter(self.disks.iter().filter(|disk| self.may_take(disk)).copied());
        let (salvaged, origin) = salvage::salvage(self.site, self.replayer, &own, self.stored)?;
        reasons.extend(origin.members.into_iter().map(|name| (name, "Its records are salvaged.".to_owned())));
        let unchecked = "no second disk confirms the records that were salvaged";
        Ok(Choice {
            taken: Taken::Salvaged(Box::new(salvaged)),
            from: origin.name,
            reasons,
            distrusted: BTreeMap::new(),
            is_salvage: true,
            goes_on_from_a_backup: false,
            unchecked: Some(unchecked.to_owned()),
            dispute: None,
            doubts: Doubt::after(origin.confirmed_until, unchecked).to_vec(),
        })
    }
}

/// A copy of a member's disk on another host is no second witness.
fn drop_copies(candidates: &mut Vec<Candidate<'_>>) {
    let all = candidates.clone();
    let is_a_copy = |copy: &Candidate<'_>, own: &Candidate<'_>| {
        let disks = copy.disk().zip(own.disk());
        disks.is_some_and(|(copy, own)| {
            copy.has_the_member_of(&own) && own.is_in_its_place() && !copy.is(&own)
        }) && copy.content == own.content
    };
    candidates.retain(|candidate| !all.iter().any(|own| is_a_copy(candidate, own)));
}

fn applied(candidate: &Candidate<'_>) -> u64 {
    candidate.disk().and_then(|disk| disk.database()).map_or(0, |database| database.raft_index)
}

/// The one to take comes first.
fn count(candidates: Vec<Candidate<'_>>) -> Vec<Counted<'_>> {
    let ballots = candidates
        .iter()
        .map(|it| Ballot { outline: &it.content.outline, has_checksums: it.disk().is_none() });
    let counts = vote::count(&Vec::from_iter(ballots));
    let mut counted = Vec::from_iter(candidates.into_iter().zip(counts));
    counted.sort_by_key(|(candidate, count)| {
        let of_data = count.outvoted.iter().filter(|(part, _)| part.is_data()).count();
        let disk = candidate.disk().map(|disk| (disk.files.is_valid(), disk.files.log.end));
        // With the same data, a higher revision is a damaged compaction mark.
        let content = (candidate.content.missing_revision.is_some(), candidate.content.revision);
        (of_data, count.outvoted.len(), content, Reverse(disk))
    });
    counted
}

pub(super) fn compare(one: &DbFile, other: &DbFile) -> Result<Comparison> {
    Ok(DamagedDb::open(&one.file)?.compare(&DamagedDb::open(&other.file)?))
}

fn difference(ours: &Candidate<'_>, theirs: &Candidate<'_>) -> String {
    format!("it differs from {} in {}", theirs.label(), ours.content.differences(&theirs.content).join(", "))
}

fn name_differences(
    ours: &Candidate<'_>,
    theirs: &Candidate<'_>,
    found: &Comparison,
    reason: &str,
) -> Vec<Doubt> {
    let whole = |part: Doubted| {
        vec![Doubt::of(part, 2, Some(ours.content.revision.max(theirs.content.revision)), reason)]
    };
    let has_the_same_records = ours.content.keys.count() == theirs.content.keys.count();
    let doubts = ours.content.differing_parts(&theirs.content).flat_map(|part| match part {
        Part::Keys if found.differing.is_empty() || !has_the_same_records || found.shows_two_histories() => {
            whole(Doubted::Keys)
        }
        Part::Keys => {
            found.differing.iter().map(|&at| Doubt::of(Doubted::Keys, at, Some(at), reason)).collect()
        }
        Part::Leases => whole(Doubted::Leases),
        _ if part.is_data() => whole(Doubted::Auth),
        _ => Vec::new(),
    });
    let mut doubts = Vec::from_iter(doubts);
    doubts.dedup();
    doubts
}

/// The member, and why it must not be started on its database.
fn distrust((candidate, count): &Counted<'_>) -> Option<(String, String)> {
    let why = match (count.outvoted.is_empty(), count.tied.is_empty()) {
        (false, _) => format!("its database is outvoted in {}", vote::name_parts(&count.outvoted)),
        (_, false) => format!("its database and another differ in {}", vote::name_parts(&count.tied)),
        _ => return None,
    };
    Some((candidate.disk()?.name().to_owned(), why))
}

/// The member, and why its database was taken or not. The first of `agreeing` is taken.
fn reason(candidate: &Candidate<'_>, agreeing: &[&Candidate<'_>]) -> Option<(String, String)> {
    let others = Vec::from_iter(agreeing[1..].iter().map(|other| other.label())).join(" and ");
    let reason = match agreeing.iter().position(|other| std::ptr::eq(*other, candidate)) {
        Some(0) if others.is_empty() => "Its database is taken.".to_owned(),
        Some(0) => format!("Its database is taken: it agrees with {others}."),
        Some(_) => "Its database agrees with the one that is taken.".to_owned(),
        None => format!("Not taken: with the log applied, {}.", difference(candidate, agreeing[0])),
    };
    Some((candidate.disk()?.name().to_owned(), reason))
}
