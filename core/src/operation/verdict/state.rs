//! The best state of a cluster that does not serve, with the plan's line for each disk and its findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::candidates::Replayer;
use super::choice::{Choice, Chooser, Taken, compare};
use super::history::History;
use super::loss::{self, Beyond};
use super::observed::{Observed, Seen};
use super::ranking::Standing;
use super::stored::Stored;
use super::survivor::Survivor;
use crate::cluster::quorum_of;
use crate::database::Member;
use crate::datadir::Examination;
use crate::release::{Minor, Version};
use crate::repository::{self, Cataloged, RAISED_BY};
use crate::restore::DbFile;
use crate::source::Source;
use crate::{Command, Doubt, Error, Finding, Guard, Id, Result, shell};

/// Which disks to go by, and how.
#[derive(Clone, Copy, Default)]
pub(crate) struct Criteria<'a> {
    /// Take only the disks of this cluster.
    pub cluster_id: Option<Id>,
    /// Take this member's disk, whatever the others and the store hold.
    pub from: Option<&'a str>,
    /// Take the disks' state even if the store has a later one.
    pub disks_only: bool,
    pub etcd_binary: Option<&'a str>,
    /// Whether a pod may be started, only to copy etcd out of its image.
    pub may_start_a_pod: bool,
}

pub(crate) struct State<'a> {
    pub(super) history: History<'a>,
    replayer: Replayer<'a>,
    pub(super) choice: Choice<'a>,
    stored: Option<Stored<'a>>,
    /// Whether the store has a later point of the same cluster, which is then the state.
    pub(super) is_in_the_store: bool,
    pub(super) beyond: Option<Beyond>,
    /// That the disks reach.
    pub(super) revision: i64,
    cluster_id: Option<Id>,
    notes: Vec<String>,
    pub(super) findings: Vec<Finding>,
    pub(super) doubts: Vec<Doubt>,
}

/// A state as a database on this machine.
pub(crate) struct Recovered {
    pub db_file: DbFile,
    /// Names what it was made from.
    pub from: String,
    /// Of the disks. `None` if nothing names it.
    pub cluster_id: Option<Id>,
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub doubts: Vec<Doubt>,
    pub minor: Minor,
    /// That the newest disk's member ran.
    pub release: Option<Version>,
    /// The cluster's members whose databases may show a wrong revision.
    pub distrusted: Vec<String>,
    /// The members whose disks hold nothing that it lacks.
    pub carried: Vec<String>,
    /// No client has seen a higher revision, as far as the logs tell.
    pub revision_bound: i64,
    /// The newest point of this cluster in the store.
    pub backup: Option<Source>,
}

impl<'a> Observed<'a> {
    /// For an operation that has stopped the members, or has moved their data aside.
    pub(crate) fn best_state(&'a self, criteria: Criteria<'a>) -> Result<State<'a>> {
        State::work_out(self, self.history(&criteria).ok_or_else(|| State::none(&criteria))?, criteria)
    }
}

impl<'a> State<'a> {
    fn none(criteria: &Criteria<'_>) -> Error {
        let whose = match (criteria.from, criteria.cluster_id) {
            (Some(name), _) => format!("no disk of {name}"),
            (None, Some(id)) => format!("no disk of cluster {id}"),
            (None, None) => "no member's disk".to_owned(),
        };
        Error::refused(format!("{whose} has a database or a WAL that can be read"))
            .next(format!("`{}` names the backup to restore", Command::Status))
    }

    pub(super) fn work_out(
        observed: &'a Observed<'a>,
        history: History<'a>,
        criteria: Criteria<'a>,
    ) -> Result<Self> {
        let (cluster, mut findings) = (observed.cluster, Vec::<Finding>::new());
        let mut unless_unreadable = |error: Error| {
            let message = format!("the store cannot be compared: {error}");
            findings.push(Finding::warning(
                Guard::MissingWrites,
                message,
                "check that it holds nothing newer",
            ));
        };
        let in_store = criteria.from.is_none().then(|| observed.stored_history(history.disks.cluster_id()));
        let in_store = in_store.transpose().map_err(&mut unless_unreadable).ok().flatten().flatten();
        let in_store = in_store.filter(|stored| !is_of_a_rival(*stored, &history));
        let cluster_id =
            history.disks.cluster_id().or_else(|| cluster_of_the_same_members(in_store?, &history));
        let point = in_store.zip(cluster_id).map(|(stored, id)| best_point(observed, stored, id, &history));
        let point = point.transpose().map_err(&mut unless_unreadable).ok().flatten().flatten();
        let stored = point.map(|point| Stored::new(cluster.site, point));

        let replayer = Replayer::new(
            cluster,
            logs(&history, cluster.hosts.len(), &criteria),
            &history.disks.0,
            criteria,
        );
        let is_witness = |stored: &&Stored<'_>| is_related(&stored.newest, &history) != Some(false);
        let (site, disks, witness) = (cluster.site, &history.disks.0, stored.as_ref().filter(is_witness));
        let choice =
            Chooser { site, replayer: &replayer, disks, from: criteria.from, stored: witness }.choose()?;
        let revision = match &choice.taken {
            Taken::Replayed(candidate) => candidate.content.revision,
            Taken::Salvaged(salvaged) => salvaged.db_file.database.summary.revision,
        };
        let is_in_the_store =
            !criteria.disks_only && stored.as_ref().is_some_and(|it| is_better(it, &choice, revision));
        let reached = stored.as_ref().filter(|_| is_in_the_store).map_or(revision, Stored::revision);
        let is_alone = history.voters(cluster.hosts.len()) == 1 && !is_in_the_store && !criteria.disks_only;
        let forked =
            stored.as_ref().filter(|it| is_alone && has_forked_from(it, &history, &choice, &replayer));
        let forked = forked.map(|stored| Beyond::by_a_fork(&stored.newest, history.newest.name()));
        let beyond = criteria
            .from
            .is_none()
            .then(|| forked.or(loss::beyond(cluster, in_store, &history, cluster_id, reached)));
        let (notes, doubts, beyond) =
            (Vec::new(), Vec::new(), beyond.flatten().filter(|_| !criteria.disks_only));
        let state = Self {
            history,
            replayer,
            choice,
            stored,
            is_in_the_store,
            beyond,
            revision,
            cluster_id,
            notes,
            findings,
            doubts,
        };
        state.explain(observed, &criteria, reached)
    }

    /// Adds the notes, the findings and the doubts. `reached` is the state's revision.
    fn explain(mut self, observed: &Observed<'_>, criteria: &Criteria<'_>, reached: i64) -> Result<Self> {
        self.notes = observed.members.iter().map(|seen| self.describe(seen)).collect();
        self.findings.extend(self.check_v2());
        let name_the_disk = |message: &String| {
            Finding::blocker(Guard::MixedClusters, message, "name the disk to take with --from")
        };
        for doubt in loss::rival_doubts(&self.history).filter(|_| criteria.from.is_none()) {
            self.findings.push(name_the_disk(&doubt.reason));
            self.doubts.push(doubt);
        }
        let missing = self.history.why_writes_may_be_missing(self.replayer.end(), observed.members.len());
        let mut warnings: Vec<String> = Vec::from_iter(missing);
        self.doubts.extend(warnings.iter().flat_map(|why| Doubt::after(reached, why)));

        if let Some(stored) = self.stored.as_ref().filter(|_| self.is_in_the_store) {
            let (newest, revision) = (&stored.newest, self.revision);
            self.notes.push(format!(
                "The store reaches revision {reached} ({newest}), and the disks only {revision}. The store is taken."
            ));
            self.doubts.extend(Doubt::after(
                reached,
                "the disks are behind the store, and so may lack later writes too",
            ));
        } else {
            self.findings.extend(self.choice.dispute.as_ref().map(name_the_disk));
            if self.choice.is_salvage {
                let (finding, doubts) = self.offer_salvage()?;
                self.findings.push(finding);
                self.doubts.extend(doubts);
            }
            warnings.extend(self.choice.unchecked.clone());
            self.doubts.extend(self.choice.doubts.clone());
            self.findings.extend(self.check_revision(observed));
        }
        let remedy = "if another disk can be brought back, do that first";
        self.findings
            .extend(warnings.iter().map(|message| Finding::warning(Guard::MissingWrites, message, remedy)));
        if let Some(beyond) = &self.beyond {
            self.findings.push(beyond.finding(self.history.newest.name()));
            self.doubts.extend(Doubt::after(reached, &beyond.message));
        }
        if self.doubts.iter().all(|doubt| doubt.last.is_some()) && !self.has_a_second_log() {
            self.doubts.extend(Doubt::after(
                reached,
                "only one disk gets this far, so an old copy would not be noticed",
            ));
        }
        Ok(self)
    }

    fn has_a_second_log(&self) -> bool {
        let commit = self.history.disks.iter().map(|disk| disk.files.log.commit).max().unwrap_or(0);
        self.history.whole_logs().iter().filter(|disk| disk.files.log.end.1 >= commit).count() > 1
    }

    /// The last raft index that is known to have been committed.
    pub(super) fn commit(&self) -> u64 {
        let ahead = match &self.choice.taken {
            Taken::Replayed(candidate) => candidate.disk().and_then(|disk| disk.database()),
            Taken::Salvaged(_) => None,
        };
        loss::commit(&self.history).max(ahead.map_or(0, |database| database.raft_index))
    }

    pub(crate) fn is_of_another_cluster(&self) -> bool {
        self.history.standing == Standing::OtherCluster
    }

    /// Whether it may lack writes that the disks once held, or hold wrong ones.
    pub(crate) fn is_inexact(&self) -> bool {
        matches!(self.choice.taken, Taken::Salvaged(_)) || self.choice.dispute.is_some()
    }

    /// Whether a majority of whole logs shows that no acknowledged write is missing.
    pub(crate) fn has_every_write(&self, listed: usize) -> bool {
        self.history.why_writes_may_be_missing(self.replayer.end(), listed).is_none()
    }

    pub(super) fn distrusted(&self) -> &BTreeMap<String, String> {
        &self.choice.distrusted
    }

    /// Fetches the database.
    pub(crate) fn recover(self) -> Result<Recovered> {
        let names = |wanted: &dyn Fn(&Survivor<'_>) -> bool| {
            Vec::from_iter(
                self.history.disks.iter().filter(|disk| wanted(disk)).map(|disk| disk.name().to_owned()),
            )
        };
        let is_unrelated =
            self.stored.as_ref().is_some_and(|it| is_related(&it.newest, &self.history) == Some(false));
        let is_carried = if self.is_in_the_store { !is_unrelated } else { !self.is_inexact() };
        let has_a_rival_part =
            |name: &str| self.history.rivals.iter().any(|rival| rival.disks.has_member(name));
        let carried = names(&|disk| is_carried && !has_a_rival_part(disk.name()));
        let distrusted = names(&|disk| disk.revision() > self.revision);
        let (revision_bound, backup) =
            (self.revision_bound(), self.stored.as_ref().map(|it| it.newest.clone()));

        let Self {
            history,
            replayer,
            choice,
            stored,
            is_in_the_store,
            cluster_id,
            notes,
            findings,
            doubts,
            ..
        } = self;
        let (from, db_file) = match (stored.filter(|_| is_in_the_store), choice.taken) {
            (Some(stored), _) => {
                let or_a_disk =
                    |error: Error| error.next("to take a disk instead, name its member with --from");
                (stored.newest.to_string(), stored.into_newest().map_err(or_a_disk)?)
            }
            (None, Taken::Replayed(candidate)) => (choice.from, replayer.fetch(&candidate)?),
            (None, Taken::Salvaged(salvaged)) => (choice.from, salvaged.db_file),
        };
        let release = history.newest.seen.release.as_ref().map(|release| release.version);
        let minor = minor(&history, &choice.distrusted, &db_file);
        Ok(Recovered {
            db_file,
            from,
            cluster_id,
            notes,
            findings,
            doubts,
            minor,
            release,
            distrusted,
            carried,
            revision_bound,
            backup,
        })
    }

    /// An entry makes one revision at most, and a rebuild starts the raft index above the revision. So the logs bound
    /// the revision of a history whose database is lost.
    fn revision_bound(&self) -> i64 {
        let of_logs = |disk: &Survivor<'_>| {
            let log = &disk.files.log;
            i64::try_from(log.end.1).unwrap_or(0).max(log.revision_bound.unwrap_or(0))
        };
        let is_exact = !matches!(self.choice.taken, Taken::Salvaged(_));
        let rivals = self.history.rivals.iter().filter(|rival| rival.disks.revision().is_none());
        let unknown =
            self.history.disks.iter().filter(|_| !is_exact).chain(rivals.flat_map(|it| it.disks.iter()));
        unknown.map(of_logs).chain(self.beyond.as_ref().map(|beyond| beyond.revision)).max().unwrap_or(0)
    }

    /// etcdutl can raise the revision and start the raft index anew. Only a database or a backup then shows how far.
    fn check_revision(&self, observed: &Observed<'_>) -> Option<Finding> {
        let (Taken::Salvaged(salvaged), log) = (&self.choice.taken, &self.history.newest.files.log) else {
            return None;
        };
        let is_etcdutls = log.starts_from_a_restore() && log.end.1 < RAISED_BY.unsigned_abs();
        let is_shown = salvaged.db_file.database.summary.compact_revision > 0
            || log.revision_bound.is_some()
            || self.stored.is_some()
            || observed.cluster.rebuilt_id == self.cluster_id;
        (is_etcdutls && salvaged.holes.has_gaps() && !is_shown).then(|| {
            Finding::blocker(
                Guard::RevisionRewind,
                "the cluster was once restored, and nothing is left that shows its revision, so that may go backwards",
                "restart every client, so that none goes on from a revision that it has seen",
            )
        })
    }

    fn offer_salvage(&self) -> Result<(Finding, Vec<Doubt>)> {
        let damaged = self.history.disks.iter().filter(|disk| !disk.files.is_valid());
        let faults =
            damaged.filter_map(|disk| Some(format!("{}: {}", disk.name(), disk.files.faults().first()?)));
        let distrusted = self.choice.distrusted.iter().map(|(name, why)| format!("{name}: {why}"));
        let mut parts = Vec::from_iter(faults.chain(distrusted));
        let (keys, doubts) = match &self.choice.taken {
            Taken::Replayed(candidate) => (candidate.content.keys.to_string(), Vec::new()),
            Taken::Salvaged(it) => {
                (it.db_file.database.content()?.keys.to_string(), it.holes.doubts(&it.db_file.database)?)
            }
        };
        parts.push(format!("salvage gets {keys} up to revision {} from {}", self.revision, self.choice.from));
        parts.extend(doubts.is_empty().then(|| "nothing up to that revision is missing".to_owned()));
        parts.extend(doubts.iter().map(|doubt| doubt.reason.clone()));
        parts.dedup();

        let alternative = self.stored.as_ref().map(|stored| {
            let restore = Command::Restore { reference: stored.newest.reference(), without: Vec::new() };
            format!("; or go back to revision {} with `{restore}`", stored.revision())
        });
        let remedy = format!(
            "run this again with --allow salvage, which works on copies and keeps the damaged files{}",
            alternative.unwrap_or_default()
        );
        Ok((Finding::blocker(Guard::Salvage, parts.join("; "), remedy), doubts))
    }

    fn check_v2(&self) -> Option<Finding> {
        let disks = &self.history.disks;
        if let Some(disk) = disks.iter().find(|disk| disk.files.v2.is_some_and(|v2| v2.holds_data())) {
            return Some(Finding::blocker(
                Guard::V2Data,
                format!(
                    "the disk of {} holds v2 keys or users, which a recovery does not carry over",
                    disk.name()
                ),
                format!(
                    "if they are needed, start etcd on a copy of {} with --force-new-cluster and --enable-v2, and read \
                     them out first",
                    shell::quote(disk.seen.host.spec.data_dir.to_string_lossy())
                ),
            ));
        }
        let shows_none = |disk: &Survivor<'_>| {
            disk.files.v2.is_some() || disk.minor().is_some_and(|it| !it.may_hold_v2_keys())
        };
        (!disks.iter().any(shows_none)).then(|| {
            Finding::warning(
                Guard::V2Data,
                "the files that would show v2 keys are damaged, and a recovery carries none over",
                "if a client uses the v2 API, have it write its keys again",
            )
        })
    }

    fn describe(&self, seen: &Seen<'_>) -> String {
        let (name, newest) = (seen.name(), self.history.newest.name());
        let files = match (&seen.report, &seen.files) {
            (Err(error), _) => return format!("{name}: cannot be read: {error}."),
            (_, Some(files)) if files.is_salvageable() => files,
            _ => return format!("{name}: has no data."),
        };
        let mut sentences = vec![format!("{name}: {}.", holdings(files))];
        sentences.extend(files.faults().iter().map(|fault| format!("Damaged: {fault}.")));
        sentences.extend(
            (name == newest && files.log.ids.is_some()).then(|| "This is the newest disk.".to_owned()),
        );
        sentences.push(match self.choice.reasons.get(name) {
            Some(reason) => reason.clone(),
            None if self.history.disks.has_member(name) => "Its database is not taken.".to_owned(),
            None => format!("Not taken: it has another history than {newest}."),
        });
        sentences.join(" ")
    }
}

/// The logs that entries are taken from, the best first. A majority of whole ones has every acknowledged write, unless
/// a damaged one shows them to be old copies.
fn logs<'a>(history: &History<'a>, listed: usize, criteria: &Criteria<'_>) -> Vec<Survivor<'a>> {
    let (whole, newest) = (history.whole_logs(), history.newest);
    let is_enough = whole.len() >= quorum_of(history.voters(listed))
        && whole.iter().any(|disk| disk.files.log.end.1 >= loss::commit(history));
    let mut logs: Vec<Survivor<'a>> = match criteria.from {
        Some(_) => vec![newest],
        None => history.disks.iter().filter(|disk| disk.has_whole_log() || !is_enough).copied().collect(),
    };
    logs.sort_by_key(|disk| Reverse((disk.files.log.end, disk.has_whole_log(), disk.is(&newest))));
    logs
}

fn is_related(point: &Source, history: &History<'_>) -> Option<bool> {
    history.disks.is_related_to(point.manifest()?.fingerprint.as_ref()?)
}

/// Whether a lone member has gone on from an old copy, or from nothing, past a point in the store.
fn has_forked_from(
    stored: &Stored<'_>,
    history: &History<'_>,
    choice: &Choice<'_>,
    replayer: &Replayer<'_>,
) -> bool {
    let Taken::Replayed(candidate) = &choice.taken else { return false };
    // Where records differ through damage, the choice has been repaired, or the log has outvoted the database.
    let differs = || {
        let backup = &stored.confirmed().ok()??.db_file;
        Some(!compare(&replayer.fetch(candidate).ok()?, backup).ok()?.differing.is_empty())
    };
    is_related(&stored.newest, history) == Some(false) && choice.distrusted.is_empty()
        || !choice.goes_on_from_a_backup && differs() == Some(true)
}

/// Whether the store has only followed members that started empty.
fn is_of_a_rival(stored: repository::History<'_>, history: &History<'_>) -> bool {
    let fingerprint = stored.best_point().and_then(|point| point.backup.readable()?.fingerprint.as_ref());
    let mut started_empty = history.rivals.iter().filter(|rival| rival.standing == Standing::StartedEmpty);
    fingerprint.is_some_and(|stored| {
        history.disks.is_related_to(stored) != Some(true)
            && started_empty.any(|rival| rival.disks.is_related_to(stored) == Some(true))
    })
}

/// Where no WAL is left to name the cluster, a backup of the same members does.
fn cluster_of_the_same_members(stored: repository::History<'_>, history: &History<'_>) -> Option<Id> {
    let (mut manifests, ids) = (stored.backups().filter_map(Cataloged::readable), history.disks.member_ids());
    let is_theirs = |members: &[Member]| ids.is_empty() || members.iter().any(|it| ids.contains(&it.id));
    manifests.rfind(|it| it.cluster_id.is_some() && is_theirs(&it.members))?.cluster_id
}

/// The best point of the disks' own cluster, whatever is wrong with a newer one. The checksums of one that the disks
/// have passed are left unread: it is only a witness.
fn best_point(
    observed: &Observed<'_>,
    stored: repository::History<'_>,
    cluster_id: Id,
    history: &History<'_>,
) -> Result<Option<Source>> {
    let Some(repository) = &observed.cluster.site.repository else { return Ok(None) };
    let (points, on_disk) =
        (stored.points_of(cluster_id), history.disks.iter().map(Survivor::revision).max());
    let has_whole_disk = history.disks.iter().any(|disk| disk.files.is_valid());
    let best = match points.first() {
        Some(first) if Some(first.revision) <= on_disk && has_whole_disk => Some(*first),
        _ => repository.best_whole(points)?,
    };
    best.map(|best| Source::of_point(repository, best)).transpose()
}

/// Whether the store's point is to be taken in place of a choice at `revision`.
fn is_better(stored: &Stored<'_>, choice: &Choice<'_>, revision: i64) -> bool {
    match &choice.taken {
        Taken::Replayed(_) => stored.revision() > revision,
        // Entries after a gap make fewer revisions than they did, and may still be newer than the store.
        Taken::Salvaged(salvaged) if salvaged.holes.has_gaps() => false,
        Taken::Salvaged(salvaged) => {
            let has_applied_more = stored
                .newest
                .manifest()
                .is_some_and(|it| it.raft_index < salvaged.db_file.database.summary.raft_index);
            stored.revision() > revision || (stored.revision() == revision && !has_applied_more)
        }
    }
}

/// A database that was made from a log alone does not say which etcd wrote it.
fn minor(history: &History<'_>, distrusted: &BTreeMap<String, String>, db_file: &DbFile) -> Minor {
    let (summary, newest) = (&db_file.database.summary, history.newest.seen);
    let ran = newest.release.as_ref().map(|release| release.version.minor);
    let minors = Vec::from_iter(history.disks.iter().filter_map(|disk| Some((disk.minor()?, disk.name()))));
    let support = |(minor, name): &&(Minor, &str)| {
        (
            minors.iter().filter(|(other, _)| other == minor).count(),
            !distrusted.contains_key(*name),
            Some(*minor) == ran,
        )
    };
    let own = (!summary.members.is_empty())
        .then(|| summary.minor_despite_its_version(ran).unwrap_or(summary.minor()));
    let listed = newest.host.spec.releases.keys().next_back().map(|version| version.minor);
    minors
        .iter()
        .max_by_key(support)
        .map(|(minor, _)| *minor)
        .or(history.newest.logged_minor())
        .or(own)
        .or(ran)
        .or(listed)
        .unwrap_or(summary.minor())
}

fn holdings(files: &Examination) -> String {
    let (cluster, (term, index)) = (files.log.ids.map(|(_, cluster)| cluster), files.log.end);
    let database = files.database.as_ref();
    let parts = [
        cluster.map(|cluster| format!("cluster {cluster}")),
        Some(
            database
                .map_or("no valid database".to_owned(), |own| format!("revision {} or more", own.revision)),
        ),
        Some(if index == 0 {
            "no log".to_owned()
        } else {
            format!("log ends at term {term}, index {index}")
        }),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
