//! Works out the newest state of a stopped cluster from its disks and its store, and says how sure that is.
//!
//! The logs say how far the cluster got. Each database is brought there, and the one that most agree on is taken.
//! Only copies are written to.

mod candidates;
mod choice;
mod route;
mod salvage;
mod stored;
mod survivors;
mod verdict;
mod vote;

use std::collections::BTreeSet;

use self::candidates::Replayer;
use self::route::Route;
use self::stored::Stored;
use self::survivors::{History, Survivor};
use crate::cluster::{Cluster, quorum_of};
use crate::datadir::Examination;
use crate::host::Report;
use crate::source::Source;
use crate::{Error, Id, Result, parallel};
pub(crate) use verdict::Verdict;

/// Every host's report and what its files hold, in the order of the hosts.
pub(super) struct ExaminedDisks<'a> {
    cluster: &'a Cluster<'a>,
    disks: Vec<Result<(&'a Report, Examination)>>,
}

/// Which disks to go by, and how.
#[derive(Clone, Copy)]
pub(super) struct Criteria<'q> {
    /// The cluster to prefer, if the disks are of several.
    pub cluster_id: Option<Id>,
    /// Take this member's disk, whatever the others hold.
    pub from: Option<&'q str>,
    pub etcd_binary: Option<&'q str>,
    pub ignores_space: bool,
}

/// The disks that a question is about.
pub(super) struct Analysis<'a> {
    examined: &'a ExaminedDisks<'a>,
    criteria: Criteria<'a>,
    history: History<'a>,
}

impl<'a> ExaminedDisks<'a> {
    /// Reads every page and record of every disk that can be reached.
    pub(super) fn gather(cluster: &'a Cluster<'a>, reports: &'a [Result<Report>]) -> Self {
        tracing::info!("examining the disks");
        let disks = parallel::map(cluster.hosts.iter().zip(reports), |(host, report)| {
            Ok((report.as_ref().map_err(Error::clone)?, host.examine()?))
        });
        Self { cluster, disks }
    }

    pub(super) fn analyze(&'a self, criteria: Criteria<'a>) -> Result<Analysis<'a>> {
        let readable = self.cluster.hosts.iter().zip(&self.disks).filter_map(|(host, disk)| {
            disk.as_ref().ok().map(|(report, files)| Survivor { host, report, files })
        });
        let survivors: Vec<Survivor<'a>> = readable.filter(|disk| disk.files.is_salvageable()).collect();
        let history = History::choose(&survivors, criteria.cluster_id, criteria.from).ok_or_else(|| {
            let whose =
                criteria.from.map_or("no member's disk".to_owned(), |name| format!("no disk of {name}"));
            Error::refused(format!("{whose} has a database or a WAL that can be read"))
                .next("restore a backup with `etcdctl-plus restore latest --cluster`")
        })?;
        Ok(Analysis { examined: self, criteria, history })
    }
}

impl<'a> Analysis<'a> {
    /// `None` if no WAL is left to name it.
    pub(super) fn cluster_id(&self) -> Option<Id> {
        self.history.newest.cluster_id()
    }

    pub(super) fn member_ids(&self) -> BTreeSet<Id> {
        self.history.disks.iter().flat_map(Survivor::member_ids).collect()
    }

    pub(super) fn newest_member(&self) -> &'a str {
        self.history.newest.name()
    }

    /// `latest` is the newest point of this cluster in the store.
    pub(super) fn decide(&self, latest: Option<&Source>) -> Result<Verdict> {
        let cluster = self.examined.cluster;
        let Criteria { etcd_binary, ignores_space, .. } = self.criteria;
        let replayer = Replayer::new(cluster, self.logs(), &self.history.disks, etcd_binary, ignores_space);
        let stored = latest.map(|source| Stored::new(cluster.site, source));
        let choice = self.choose(&replayer, stored.as_ref())?;
        self.conclude(choice, replayer.end(), stored)
    }

    /// The logs that entries are taken from, the best first. With a majority of whole ones, no other is needed.
    fn logs(&self) -> Vec<Survivor<'a>> {
        let (History { newest, disks, .. }, listed) = (&self.history, self.examined.cluster.hosts.len());
        let has_majority = self.history.whole_logs().len() >= quorum_of(self.history.voters(listed));
        let mut logs: Vec<Survivor<'a>> = match self.criteria.from {
            Some(_) => vec![*newest],
            None => disks.iter().filter(|disk| disk.has_whole_log() || !has_majority).copied().collect(),
        };
        logs.sort_by_key(|disk| {
            std::cmp::Reverse((disk.files.log.end, disk.has_whole_log(), disk.name() == newest.name()))
        });
        logs
    }
}

fn name_logs(replayer: &Replayer<'_>, route: &Route) -> String {
    let names: BTreeSet<&str> =
        route.parts.iter().map(|(position, _)| replayer.logs[*position].name()).collect();
    format!("the log of {}", Vec::from_iter(names).join(" and "))
}
