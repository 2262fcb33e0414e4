//! Whose backups a store holds.

use std::collections::BTreeSet;

use etcdplus_base::{Command, Error, Finding, Guard, Id, Result};
use etcdplus_client::{ClusterIdentity, Match};

use super::line::{Line, RAISED_BY};
use super::{Catalog, Cataloged};
use crate::changes::{Chain, Timeline};
use crate::rebuild::Rebuilt;

/// The backups of one cluster, through its rebuilds and moves.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) number: usize,
}

impl Catalog {
    pub fn histories(&self) -> impl DoubleEndedIterator<Item = History<'_>> {
        let count = self.lines.iter().map(|line| line.history + 1).max().unwrap_or(0);
        (0..count).map(|number| History { catalog: self, number })
    }

    pub fn history_of(&self, backup: &Cataloged) -> History<'_> {
        History { catalog: self, number: self.lines[backup.chain.line].history }
    }

    /// The histories that this cluster may have: by an ID, or else by its present addresses, or else by earlier ones.
    fn matching(&self, identity: &ClusterIdentity) -> Vec<History<'_>> {
        let is = |wanted: Match, backup: &Cataloged| backup.identity().compare(identity) == wanted;
        let tests: [&dyn Fn(&History<'_>) -> bool; 4] = [
            &|history| identity.ids.iter().any(|id| history.has_cluster(*id)),
            &|history| history.identity().compare(identity) == Match::Same,
            &|history| history.backups().any(|backup| backup.readable().is_some() && is(Match::Same, backup)),
            &|history| {
                (identity.ids.is_empty()
                    || identity.peer_urls().next().is_none()
                    || history.cluster_id().is_none())
                    && history.backups().all(|backup| is(Match::Unknown, backup))
            },
        ];
        let found = tests.iter().map(|test| Vec::from_iter(self.histories().filter(test)));
        found.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
    }

    /// The history that a new backup of this cluster joins.
    pub fn history_for(&self, identity: &ClusterIdentity) -> Option<History<'_>> {
        self.matching(identity).pop()
    }

    /// The history that `latest` is about: that of the command's cluster, or else the only one.
    pub fn own(&self) -> Result<Option<History<'_>>> {
        let mut candidates = self.matching(&self.whose);
        if candidates.is_empty() {
            candidates = self.histories().collect();
        }
        if candidates.iter().any(|history| history.cluster_id().is_some()) {
            candidates.retain(|history| history.cluster_id().is_some());
        }
        match candidates.as_slice() {
            [.., one, other] => Err(self.refuse_to_choose(one, other)),
            only => Ok(only.first().copied()),
        }
    }

    /// The history for a command that restores nothing: of clusters that follow each other, the last is meant.
    pub(crate) fn own_or_newest(&self) -> Result<Option<History<'_>>> {
        self.own().or_else(|refusal| {
            let taken = self.backups.iter().filter(|backup| backup.entry().cluster_id.is_some());
            let numbers = Vec::from_iter(taken.map(|backup| self.history_of(backup).number));
            let turns = numbers.chunk_by(|one, next| one == next).count();
            let last = numbers.last().filter(|_| turns == BTreeSet::from_iter(&numbers).len());
            last.map(|&number| Some(History { catalog: self, number })).ok_or(refusal)
        })
    }

    fn refuse_to_choose(&self, one: &History<'_>, other: &History<'_>) -> Error {
        let message =
            format!("{} holds the backups of more than one cluster: {one}, and {other}", self.location);
        Error::refused(message).next(match other.cluster_id() {
            Some(_) => {
                "pick one with --cluster-id or a cluster file, and give each cluster a store of its own"
                    .to_owned()
            }
            None => format!(
                "name a backup's id from `{}`, and give each cluster a store of its own",
                Command::ListBackups
            ),
        })
    }

    /// A cluster whose backups the store holds, if it holds none of this one. Damaged manifests name no cluster.
    pub fn other_cluster(&self, identity: &ClusterIdentity) -> Option<History<'_>> {
        let is_known = |history: &History<'_>| history.identity().peer_urls().next().is_some();
        self.histories().rfind(is_known).filter(|_| self.matching(identity).is_empty())
    }

    /// Blocks a backup that would be the first of its cluster among those of another.
    pub fn check_whose(&self, identity: &ClusterIdentity) -> Option<Finding> {
        Some(Guard::OtherCluster.blocker(
            format!(
                "{} holds the backups of another cluster: {}",
                self.location,
                self.other_cluster(identity)?
            ),
            "check the store and the endpoints, and give each cluster a store of its own",
        ))
    }

    /// Blocks `latest` where that is not the command's own cluster's.
    pub fn check_latest(&self, history: History<'_>) -> Option<Finding> {
        let is_own = self.whose.ids.iter().any(|id| history.has_cluster(*id))
            || (self.whose.ids.is_empty() && self.whose.may_describe(&history.identity()))
            || self.matching(&self.whose).iter().any(|it| it.number == history.number);
        (!is_own).then(|| {
            Guard::OtherCluster.blocker(
                format!(
                    "{} holds no backup of this cluster, and `latest` is that of another: {history}",
                    self.location
                ),
                "check the store; to take that cluster's data on purpose, name a backup's id",
            )
        })
    }

    /// Whether no backup shows the rebuilt cluster, and none of the one before it has come since.
    pub(super) fn is_pending(&self, rebuilt: &Rebuilt) -> bool {
        let entries = self.backups.iter().map(Cataloged::entry);
        let taken = entries.filter(|it| it.cluster_id.is_some_and(|id| id != rebuilt.cluster_id));
        let raised = taken.map(|entry| entry.revision.saturating_add(RAISED_BY)).max().unwrap_or(RAISED_BY);
        let safety =
            self.backups.iter().rfind(|it| it.is_safety() && it.entry().cluster_id == rebuilt.replaces);
        // A backup that was under way during the rebuild can have a later id.
        let is_earlier = |backup: &Cataloged| {
            *backup.id() < rebuilt.id
                || safety.is_some_and(|it| backup.entry().revision <= it.entry().revision)
        };
        self.backups.iter().all(|backup| match backup.entry().cluster_id {
            None if backup.entry().revision >= raised => false,
            Some(id) if id == rebuilt.cluster_id => backup.is_safety(),
            id => id != rebuilt.replaces || is_earlier(backup) || backup.is_stale(),
        })
    }
}

impl<'a> History<'a> {
    pub(super) fn lines(self) -> impl DoubleEndedIterator<Item = &'a Line> {
        self.catalog.lines.iter().filter(move |line| line.history == self.number)
    }

    /// In the order of their IDs.
    pub fn backups(self) -> impl DoubleEndedIterator<Item = &'a Cataloged> {
        self.catalog.backups.iter().filter(move |backup| self.holds(backup))
    }

    pub fn holds(self, backup: &Cataloged) -> bool {
        self.line_of(backup).history == self.number
    }

    pub(super) fn line_of(self, backup: &Cataloged) -> &'a Line {
        &self.catalog.lines[backup.chain.line]
    }

    /// By revision.
    pub(super) fn backups_of(self, line: &'a Line) -> impl DoubleEndedIterator<Item = &'a Cataloged> {
        line.backups.iter().map(move |at| &self.catalog.backups[*at])
    }

    /// The backups of the line that this cluster was last seen on, by revision.
    pub fn last_line_of(self, cluster_id: Id) -> Vec<&'a Cataloged> {
        let newest = self.backups().rfind(|it| it.entry().cluster_id == Some(cluster_id) && !it.is_stale());
        newest.map(|newest| self.backups_of(self.line_of(newest)).collect()).unwrap_or_default()
    }

    /// The last line that is not set back. A safety backup alone makes none.
    pub(super) fn head(self) -> Option<&'a Line> {
        self.lines().rfind(|line| !line.is_set_back && self.backups_of(line).any(|it| !it.is_safety()))
    }

    /// The ID that its cluster had last.
    pub fn cluster_id(self) -> Option<Id> {
        self.head()
            .and_then(|head| head.cluster_id)
            .or_else(|| self.lines().rev().find_map(|it| it.cluster_id))
    }

    pub fn identity(self) -> ClusterIdentity {
        let has_members = |backup: &&Cataloged| backup.readable().is_some_and(|it| !it.members.is_empty());
        let of_head = self.head().and_then(|head| self.backups_of(head).rfind(has_members));
        of_head.or_else(|| self.backups().rfind(has_members)).map(Cataloged::identity).unwrap_or_default()
    }

    /// The rebuilds of its cluster, oldest first.
    pub(super) fn rebuilds(self) -> Vec<&'a Rebuilt> {
        let mut ids: BTreeSet<Id> = self.lines().filter_map(|line| line.cluster_id).collect();
        let is_own = |rebuilt: &&Rebuilt| {
            let is_own =
                ids.contains(&rebuilt.cluster_id) || rebuilt.replaces.is_some_and(|id| ids.contains(&id));
            ids.extend(is_own.then_some(rebuilt.cluster_id));
            is_own
        };
        self.catalog.rebuilds.iter().filter(is_own).collect()
    }

    pub fn has_cluster(self, id: Id) -> bool {
        // A backup whose manifest is damaged joins a history on no evidence.
        let is_sure =
            |at: usize, line: &'a Line| at == 0 || self.backups_of(line).any(|it| it.readable().is_some());
        // A rebuild's record counts only while no other history has backups of the cluster that it made.
        let is_elsewhere = |line: &Line| line.cluster_id == Some(id) && line.history != self.number;
        self.lines().enumerate().any(|(at, line)| line.cluster_id == Some(id) && is_sure(at, line))
            || (self.rebuilds().iter().any(|it| it.cluster_id == id)
                && !self.catalog.lines.iter().any(is_elsewhere))
    }

    /// The chains whose revisions lead up to a backup, and its own, by revision.
    pub(crate) fn leading_to(self, backup: &Cataloged) -> Vec<&'a Chain> {
        let (own, mut chains) = (self.line_of(backup), Vec::<&Chain>::new());
        let up_to_it = self.backups_of(own).rev().skip_while(|other| other.id() != backup.id());
        chains.extend(up_to_it.map(|backup| &backup.chain));
        for line in self.catalog.lines[..backup.chain.line].iter().rev() {
            let is_below = |it: &Cataloged| {
                chains.last().is_some_and(|next| it.chain.furthest().revision <= next.base.revision)
            };
            if line.history == self.number && !line.is_set_back && self.backups_of(line).all(is_below) {
                chains.extend(self.backups_of(line).rev().map(|backup| &backup.chain));
            }
        }
        chains.reverse();
        chains
    }

    /// The first backup past a revision on the way to the newest, unless the cluster has reached that revision twice.
    pub(crate) fn first_after(self, revision: i64) -> Option<&'a Cataloged> {
        let chains = self.leading_to(self.newest_backup()?);
        let lines = BTreeSet::from_iter(chains.iter().map(|chain| chain.line));
        let is_reused = self
            .backups()
            .any(|it| !lines.contains(&it.chain.line) && it.chain.furthest().revision >= revision);
        let first = chains.iter().find(|chain| chain.base.revision > revision).filter(|_| !is_reused)?;
        self.catalog.get(&first.base.id)
    }

    /// The backups that retention may delete: those of its present cluster, and of the clusters that this tool rebuilt
    /// that from. One that only had the same addresses may have been another.
    pub(crate) fn prunable(self) -> impl Iterator<Item = &'a Cataloged> {
        let mut ids: BTreeSet<Id> = self.cluster_id().into_iter().collect();
        ids.extend(self.lines().next_back().and_then(|line| line.cluster_id));
        for line in self.lines().rev() {
            if line.cluster_id.is_some_and(|id| ids.contains(&id)) {
                ids.extend(line.replaces);
            }
        }
        self.backups()
            .filter(move |backup| self.line_of(backup).cluster_id.is_none_or(|id| ids.contains(&id)))
    }

    pub fn timeline(self) -> Timeline {
        Timeline::of(self.backups().map(|backup| &backup.chain))
    }
}

impl std::fmt::Display for History<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.cluster_id() {
            Some(id) => write!(f, "{id}")?,
            None => f.write_str("one whose files were imported")?,
        }
        self.identity().peer_urls().next().map_or(Ok(()), |url| write!(f, " at {url}"))
    }
}
