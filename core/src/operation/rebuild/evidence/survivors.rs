//! The disks that hold anything, and which of them share the newest history.

use std::collections::BTreeSet;

use crate::Id;
use crate::cluster::{Committed, quorum_of};
use crate::cluster_file::SupervisorSpec;
use crate::database::Summary;
use crate::datadir::{Ending, Examination, LogState};
use crate::host::{Host, Report};
use crate::release::Version;

/// A member whose disk holds a database or a log, valid or not.
#[derive(Clone, Copy)]
pub(super) struct Survivor<'a> {
    pub host: &'a Host<'a>,
    pub report: &'a Report,
    pub files: &'a Examination,
}

impl<'a> Survivor<'a> {
    pub(super) fn name(&self) -> &'a str {
        &self.host.spec.name
    }

    pub(super) fn database(&self) -> Option<&'a Summary> {
        self.files.database.as_ref().ok()
    }

    pub(super) fn log(&self) -> Option<LogState> {
        self.files.log.state_despite_damage()
    }

    pub(super) fn cluster_id(&self) -> Option<Id> {
        self.log().map(|log| log.cluster_id)
    }

    fn revision(&self) -> i64 {
        self.database().map_or(0, |database| database.revision)
    }

    /// Whether nothing shows that its log has lost entries.
    pub(super) fn has_whole_log(&self) -> bool {
        let log = &self.files.log;
        log.damage.is_none() && self.database().is_none_or(|database| database.raft_index <= log.end.1)
    }

    /// The etcd that wrote this disk, if it is a program on the host.
    pub(super) fn binary(&self) -> Option<&'a str> {
        let spec = self.host.spec;
        if spec.runs_an_image() {
            return None;
        }
        let listed = |wanted: Version| {
            spec.releases.iter().rfind(|(version, _)| wanted.covers(**version)).map(|(_, path)| path.as_str())
        };
        let release = self.report.release.as_ref();
        let own = release.and_then(|release| listed(release.version).or(release.location.as_deref()));
        let known = own.or_else(|| match self.database() {
            Some(database) => listed(database.minor().into()),
            None => spec.releases.values().next().map(String::as_str),
        });
        // For a start command, anything but a path may be an image.
        known.filter(|location| {
            location.starts_with('/') || !matches!(spec.supervisor, SupervisorSpec::Command { .. })
        })
    }

    pub(super) fn member_ids(&self) -> BTreeSet<Id> {
        let stored = self.database().into_iter().flat_map(|database| &database.members);
        stored.map(|member| member.id).chain(self.log().map(|log| log.member_id)).collect()
    }

    /// Only the WAL names the cluster. Without it, the members that the database lists must show it.
    fn is_of_the_cluster_of(&self, other: &Self) -> bool {
        match (self.cluster_id(), other.cluster_id()) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.name() == other.name() || !self.member_ids().is_disjoint(&other.member_ids()),
        }
    }

    fn is_anonymous(&self) -> bool {
        self.member_ids().is_empty()
    }
}

/// The disks whose parts may be combined.
pub(super) struct History<'a> {
    /// The one whose log goes furthest, or the one that was named.
    pub newest: Survivor<'a>,
    /// `newest` is among them.
    pub disks: Vec<Survivor<'a>>,
    /// Why another disk may hold the newer history after all.
    pub doubt: Option<String>,
}

impl<'a> History<'a> {
    /// Of the cluster `preferred`, or else of the one that got furthest. `None` if there is no such disk.
    pub(super) fn choose(all: &[Survivor<'a>], preferred: Option<Id>, from: Option<&str>) -> Option<Self> {
        let named = || all.iter().filter(|disk| from.is_none_or(|name| disk.name() == name));
        let is_preferred = |disk: &Survivor<'_>| preferred.is_some() && disk.cluster_id() == preferred;
        let first = named().max_by_key(|disk| (is_preferred(disk), disk.log().is_some(), disk.revision()))?;
        // As raft votes: by the last term, and only then by length. A deposed leader's log can be the longest.
        let newest = *named()
            .filter(|disk| disk.is_of_the_cluster_of(first))
            .max_by_key(|disk| (disk.files.log.end, disk.files.is_valid(), disk.revision()))?;
        let committed =
            Committed::read(&Vec::from_iter(all.iter().map(|disk| (disk.host, disk.files.log.commit))));
        let (mut disks, mut doubt): (Vec<Survivor<'a>>, Option<String>) = (Vec::new(), None);
        for other in all {
            let (ours, theirs) = (newest.name(), other.name());

            let is_same_cluster =
                |disk: &Survivor<'_>| disk.is_of_the_cluster_of(first) && other.is_of_the_cluster_of(disk);
            let objection = if newest
                .log()
                .zip(other.log())
                .is_some_and(|(ours, theirs)| ours.would_undo(&theirs))
            {
                Some(format!(
                    "{ours} has the latest term, but lacks entries that {theirs} has committed, as if it had started empty"
                ))
            } else if !other.is_anonymous() && !all.iter().any(is_same_cluster) {
                let is_leftover = is_preferred(&newest)
                    && newest.database().is_none_or(|own| other.revision() <= own.revision);
                (!is_leftover).then(|| {
                    format!("{ours} and {theirs} belong to different clusters, and only the revision says which is newer")
                })
            } else if let Some(contradiction) = committed.contradiction(ours, theirs) {
                Some(contradiction)
            } else {
                disks.push(*other);
                None
            };
            doubt = doubt.or(objection);
        }
        Some(Self { newest, disks, doubt: doubt.filter(|_| from.is_none()) })
    }

    /// How many members could vote.
    pub(super) fn voters(&self, listed: usize) -> usize {
        Some(self.voter_ids().len()).filter(|&count| count > 0).unwrap_or(listed)
    }

    /// As the database that has applied most lists them.
    fn voter_ids(&self) -> Vec<Id> {
        let valid = self.disks.iter().filter(|disk| disk.files.is_valid()).filter_map(Survivor::database);
        let database = valid.max_by_key(|database| database.raft_index).or(self.newest.database());
        let members = database.into_iter().flat_map(|database| &database.members);
        members.filter(|member| !member.is_learner).map(|member| member.id).collect()
    }

    /// The voters whose logs are whole.
    pub(super) fn whole_logs(&self) -> Vec<Survivor<'a>> {
        let voters = self.voter_ids();
        let is_voter = |log: LogState| voters.is_empty() || voters.contains(&log.member_id);
        self.disks
            .iter()
            .filter(|disk| disk.has_whole_log() && disk.log().is_some_and(is_voter))
            .copied()
            .collect()
    }

    /// Every acknowledged write is in the logs of a majority, so the best log of any majority has them all.
    pub(super) fn why_writes_may_be_missing(&self, end: (u64, u64), listed: usize) -> Option<String> {
        let (whole, total) = (self.whole_logs(), self.voters(listed));
        let cut = whole.iter().filter(|disk| disk.files.log.ending != Ending::Clean).collect::<Vec<_>>();
        let cause = if let Some(newer) = whole.iter().find(|disk| disk.files.log.end > end) {
            format!("the log of {} goes further", newer.name())
        } else if whole.is_empty() {
            "no disk has a whole log".to_owned()
        } else if whole.len() < quorum_of(total) {
            format!("only {} of {total} disks have a whole log, fewer than a majority", whole.len())
        } else if whole.len() - cut.len() < quorum_of(total) {
            let disk = cut.first()?;
            return Some(format!(
                "the WAL of {} is cut off after index {}: a crash does that only to a write that was not acknowledged, a damaged disk to any",
                disk.name(),
                disk.files.log.end.1
            ));
        } else {
            return None;
        };
        Some(format!("{cause}, so acknowledged writes may be missing"))
    }
}
