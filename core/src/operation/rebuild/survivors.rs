//! Which disk holds the newest state.

use crate::cluster_file::{MemberSpec, SupervisorSpec};
use crate::database::Summary;
use crate::datadir::{Disk, LogState};
use crate::host::{Release, Report};
use crate::operation::cluster::Cluster;
use crate::operation::live::quorum_of;
use crate::{Finding, Guard, Id, Result};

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

/// Every acknowledged write is in the logs of a majority, so the best log of any majority has them all.
pub(super) fn check_majority(
    disks: &[Survivor<'_>],
    best: &Survivor<'_>,
    is_named: bool,
    listed: usize,
) -> Option<Finding> {
    let voters: Vec<Id> =
        best.database.members.iter().filter(|member| !member.is_learner).map(|member| member.id).collect();
    let total = if voters.is_empty() { listed } else { voters.len() };
    let is_voter = |disk: &&Survivor<'_>| {
        disk.log.cluster_id == best.log.cluster_id
            && (voters.is_empty() || voters.contains(&disk.log.member_id))
    };
    let count = disks.iter().filter(is_voter).count();
    let end = |disk: &Survivor<'_>| (disk.log.last_term, disk.log.last_index);
    let message = match disks.iter().filter(is_voter).find(|disk| is_named && end(disk) > end(best)) {
        Some(newer) => {
            format!("the log of {} goes further, so acknowledged writes may be missing", newer.spec.name)
        }
        None if count < quorum_of(total) => format!(
            "only {count} of {total} disks can be read, fewer than a majority, so acknowledged writes may be missing"
        ),
        None => return None,
    };
    Some(Finding::warning(
        Guard::MissingWrites,
        message,
        "if another disk can be brought back, do that first",
    ))
}
