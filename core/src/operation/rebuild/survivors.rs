//! Which disk holds the newest state.

use crate::Id;
use crate::Result;
use crate::cluster_file::{MemberSpec, SupervisorSpec};
use crate::database::Summary;
use crate::datadir::{Disk, LogState};
use crate::host::{Release, Report};
use crate::operation::cluster::Cluster;

/// A member whose database and log can both be read.
#[derive(Clone, Copy)]
pub(super) struct Survivor<'a> {
    pub spec: &'a MemberSpec,
    pub database: &'a Summary,
    pub log: &'a LogState,
    pub release: Option<&'a Release>,
}

impl<'a> Survivor<'a> {
    /// The etcd that wrote this disk, if it is a program on the host.
    pub(super) fn binary(&self) -> Option<&'a str> {
        if matches!(self.spec.supervisor, SupervisorSpec::StaticPod { .. }) {
            return None;
        }
        let listed = |wanted: crate::release::Version| {
            self.spec
                .releases
                .iter()
                .rfind(|(version, _)| wanted.covers(**version))
                .map(|(_, path)| path.as_str())
        };
        let own = self.release.and_then(|release| listed(release.version).or(release.location.as_deref()));
        own.or_else(|| listed(self.database.minor().into()))
    }

    /// Entries that are in the log, and that the database does not show as applied.
    pub(super) fn tail_len(&self) -> u64 {
        self.log.last_index.saturating_sub(self.database.raft_index)
    }
}

/// `reports` are in the order of the cluster's nodes.
pub(super) fn sound_disks<'a>(cluster: &Cluster<'a>, reports: &'a [Result<Report>]) -> Vec<Survivor<'a>> {
    let survivor = |(spec, report): (&'a MemberSpec, &'a Result<Report>)| match report {
        Ok(Report { disk: Some(Disk { database: Ok(database), log: Ok(log) }), release, .. }) => {
            Some(Survivor { spec, database, log, release: release.as_ref() })
        }
        _ => None,
    };
    cluster.nodes.iter().map(|node| node.spec).zip(reports).filter_map(survivor).collect()
}

/// As raft votes: by the last term, and only then by length. A deposed leader's log can be the longest, and
/// lack acknowledged writes.
pub(super) fn best<'a>(disks: &[Survivor<'a>], cluster_id: Id, named: Option<&str>) -> Option<Survivor<'a>> {
    let candidates = disks
        .iter()
        .filter(|disk| disk.log.cluster_id == cluster_id && named.is_none_or(|name| disk.spec.name == name));
    candidates.max_by_key(|disk| (disk.log.last_term, disk.log.last_index, disk.database.raft_index)).copied()
}
