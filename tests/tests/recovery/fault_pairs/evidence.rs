//! What the disks and the store still prove, by comparing them with the truth.
//!
//! It errs towards less: a log counts up to its first bad record, and a damaged database or backup not at all.

use std::collections::{BTreeMap, BTreeSet};

use etcdplus_tests::{Bytes, Layout, Member};
use prost::Message;

use super::bolt::{Database, KeyValue, Name, big_endian};
use super::truth::{Backup, Subject, Truth};
use super::wal::Log;
use super::writes::OWN_VALUE;
use crate::damage;

/// A record that was changed so that its database is still well-formed.
#[derive(Clone, PartialEq)]
pub(super) struct Lie {
    name: Name,
    was: Option<Vec<u8>>,
    is: Option<Vec<u8>>,
}

/// What a fault did inside a database.
pub(super) enum Harm {
    Structure,
    /// Without those about members and versions, which change no data.
    Lies(Vec<Lie>),
}

impl Harm {
    pub(super) fn between(before: &Database, after: Option<Database>) -> Self {
        let Some(after) = after else { return Self::Structure };
        let names: BTreeSet<&Name> = before.records.keys().chain(after.records.keys()).collect();
        let lie = |name: &Name| {
            let [was, is] = [before, &after].map(|db| db.get(name).map(<[u8]>::to_vec));
            (was != is).then(|| Lie { name: name.clone(), was, is })
        };
        let mut lies: Vec<Lie> = names.into_iter().filter_map(lie).collect();
        // A record that has changed its name is two.
        if !(1..=2).contains(&lies.len()) {
            return Self::Structure;
        }
        lies.retain(|lie| !["members", "cluster"].contains(&lie.name.0.as_str()));
        Self::Lies(lies)
    }
}

#[derive(Debug)]
pub(super) struct Evidence {
    /// Some disk still has a value of this cluster, or some backup of it is intact.
    pub(super) is_anything_left: bool,
    /// How every write can be had, if it can.
    pub(super) proof: Option<&'static str>,
    /// The highest revision that anything shows.
    pub(super) revision: i64,
    /// What may differ although all that is left looks as if it did not, so that nobody could name a doubt.
    pub(super) unknowable: BTreeSet<Subject>,
}

/// A well-formed database of this cluster.
struct Witness {
    index: u64,
    /// The revision that it gets to with the logs.
    reach: i64,
    lies: Vec<Lie>,
}

struct Survey<'a> {
    truth: &'a Truth,
    logs: Vec<Log>,
    /// The indexes whose true entry some log has.
    logged: BTreeSet<u64>,
    backups: Vec<&'a Backup>,
    witnesses: Vec<Witness>,
}

impl Evidence {
    /// `harms` are by member.
    pub(super) fn of(layout: &Layout, truth: &Truth, harms: &BTreeMap<usize, Harm>) -> Self {
        let logs: Vec<Log> = layout.members.iter().map(Log::of).collect();
        let mut survey = Survey {
            truth,
            logged: logs.iter().flat_map(|log| true_indexes(log, truth)).collect(),
            logs,
            backups: truth.backups.iter().filter(|backup| backup.is_intact()).collect(),
            witnesses: Vec::new(),
        };
        let witness = |member: usize| survey.witness(member, layout, harms);
        survey.witnesses = (0..layout.members.len()).filter_map(witness).collect();
        let proof = survey.proof();
        let unknowable = survey.unseen_end().into_iter().chain(survey.unopposed_lies());
        Self {
            is_anything_left: !survey.backups.is_empty() || layout.members.iter().any(has_a_value),
            proof,
            revision: survey.revision(),
            unknowable: unknowable.filter(|_| proof.is_none()).collect(),
        }
    }
}

impl Survey<'_> {
    /// The revision that the logs lead to from this index.
    fn reach_from(&self, index: u64) -> i64 {
        let end = (index..).find(|index| !self.logged.contains(&(index + 1))).unwrap();
        self.truth.revision_at(end)
    }

    fn witness(&self, member: usize, layout: &Layout, harms: &BTreeMap<usize, Harm>) -> Option<Witness> {
        let db = Database::read(&layout.members[member].db_path())?;
        let mut lies = Vec::new();
        for (&victim, harm) in harms {
            // After a reboot, a leader may have sent its database to others.
            let has_spread = |lie: &Lie| {
                lie.name.0 != "meta" && lie.is.is_some() && db.get(&lie.name) == lie.is.as_deref()
            };
            match harm {
                Harm::Structure if victim == member => return None,
                Harm::Structure => {}
                Harm::Lies(told) => {
                    lies.extend(told.iter().filter(|lie| victim == member || has_spread(lie)).cloned())
                }
            }
        }
        let (index, revision) = (db.index(), db.revision());
        let keys = db.live().into_iter().map(|(key, name)| (key, big_endian(&name.1) as i64));
        if lies.is_empty() && self.truth.at_revision(revision)?.keys != keys.collect() {
            return None;
        }
        let mut applied = self.logs[member].entries.range(..=index);
        let has_forked = applied.any(|(at, entry)| self.truth.log.get(at).is_some_and(|it| it != entry));
        let fits_the_logs = !has_forked && self.truth.revision_at(index) == revision;
        let reach = if fits_the_logs { self.reach_from(index) } else { revision };
        Some(Witness { index, reach, lies })
    }

    /// Logs and backups have checksums. Databases have none, so each lie in one must be outvoted.
    fn proof(&self) -> Option<&'static str> {
        // The last write is a put, so its revision stands for leases and auth too.
        let last = self.truth.last().revision;
        let complete = || self.witnesses.iter().filter(|it| it.reach == last);
        let is_outvoted =
            |lie: &Lie| complete().filter(|it| !it.lies.contains(lie)).count() > self.holders_of(lie);
        if self.reach_from(0) == last {
            Some("the log from the start")
        } else if self.backups.iter().any(|backup| self.reach_from(backup.index) == last) {
            Some("a backup, and the log after it")
        } else if complete().any(|it| it.lies.is_empty())
            && self.witnesses.iter().flat_map(|it| &it.lies).all(is_outvoted)
        {
            Some("a whole database, and the log after it")
        } else {
            None
        }
    }

    fn holders_of(&self, lie: &Lie) -> usize {
        self.witnesses.iter().filter(|it| it.lies.contains(lie)).count()
    }

    fn revision(&self) -> i64 {
        let compactions = self.truth.compactions.iter().filter(|(index, _)| self.logged.contains(index));
        let shown = compactions.map(|(_, &revision)| revision);
        let shown = shown.chain(self.witnesses.iter().map(|it| it.reach));
        let shown = shown.chain(self.backups.iter().map(|it| self.reach_from(it.index)));
        // The name of a manifest has the revision, however damaged the backup is.
        let listed = self.truth.backups.iter().filter(|it| it.manifest.exists());
        let shown = shown.chain(listed.map(|it| it.revision));
        shown.fold(self.reach_from(0), i64::max).min(self.truth.last().revision)
    }

    /// The writes after the end of a majority of logs that look whole, if nothing shows that there were any.
    fn unseen_end(&self) -> Vec<Subject> {
        let has_a_majority = |owners: &Vec<Vec<u8>>| {
            let whole = self.logs.iter().zip(owners).filter(|(log, it)| log.looks_whole && log.owner == **it);
            whole.count() > owners.len() / 2
        };
        let end = self.logged.last().copied().unwrap_or(0);
        let reached = self.truth.revision_at(end);
        let is_unseen = self.truth.owners.iter().any(has_a_majority) && self.revision() <= reached;
        if is_unseen { self.truth.changed_after(end).collect() } else { Vec::new() }
    }

    /// What follows from a lie that most databases tell, and that no backup contradicts.
    fn unopposed_lies(&self) -> Vec<Subject> {
        let voters = self.witnesses.iter().filter(|it| it.reach >= self.truth.restored_at).count();
        let lies = self.witnesses.iter().flat_map(|it| it.lies.iter().map(move |lie| (it, lie)));
        let subjects = |(witness, lie): (&Witness, &Lie)| -> Vec<Subject> {
            let forms = lie.was.iter().chain(&lie.is);
            match (lie.name.0.as_str(), &lie.name.1[..]) {
                ("key", at) if self.backups.iter().any(|it| it.revision >= big_endian(at) as i64) => {
                    Vec::new()
                }
                ("key", _) => {
                    forms.map(|it| Subject::Key(Bytes(KeyValue::decode(&it[..]).unwrap().key))).collect()
                }
                ("lease", _) => vec![Subject::Leases],
                ("meta", b"consistent_index") => {
                    self.truth.changed_after(forms.map(|it| big_endian(it)).min().unwrap()).collect()
                }
                ("meta", _) => self.truth.changed_after(witness.index).collect(),
                _ => vec![Subject::Auth],
            }
        };
        lies.filter(|(_, lie)| 2 * self.holders_of(lie) > voters).flat_map(subjects).collect()
    }
}

fn true_indexes(log: &Log, truth: &Truth) -> Vec<u64> {
    let entries = log.entries.iter().filter(|(index, entry)| truth.log.get(index) == Some(entry));
    entries.map(|(&index, _)| index).collect()
}

fn has_a_value(member: &Member) -> bool {
    let has_one = |bytes: Vec<u8>| bytes.windows(OWN_VALUE.len()).any(|it| it == OWN_VALUE.as_bytes());
    damage::files(member).iter().any(|path| has_one(damage::written(path)))
}
