//! One unbroken connection to one member. While it lasts, the cluster cannot have been restored.

use chrono::{DateTime, SubsecRound, Utc};

use crate::client::{Cause, ClusterHealth, Connector, GrpcClient, MemberApi};
use crate::repository::{BackupId, Manifest};
use crate::{Id, Result};

pub(super) struct Watched {
    pub member: GrpcClient,
    pub cluster_id: Id,
    since: DateTime<Utc>,
    /// The newest backup that was listed when the connection had been made.
    pub newest_before: Option<BackupId>,
}

/// Whether a backup is a past state of the cluster as it runs now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Same,
    Different,
    Unknown,
}

impl Watched {
    /// Picks a member that is part of a quorum: a follower, to spare the leader, and not `avoid` if there is a choice.
    pub(super) fn connect(connector: &Connector, avoid: Option<&str>) -> Result<Self> {
        let health = ClusterHealth::take(connector, connector.endpoints());
        health.require_one_cluster()?;
        let healthy = health.healthy().into_iter();
        let best = healthy
            .min_by_key(|(member, status)| (Some(member.endpoint.as_str()) == avoid, status.is_leader()));
        let member = connector.dial_once(&best.ok_or_else(|| health.failure())?.0.endpoint)?;
        let cluster_id = member.status()?.cluster_id;
        Ok(Self { member, cluster_id, since: Utc::now().trunc_subsecs(3), newest_before: None })
    }

    pub(super) fn judge(&self, backup: &Manifest) -> Result<Verdict> {
        if backup.cluster_id != Some(self.cluster_id)
            || self.member.linearizable_revision()? < backup.revision
        {
            return Ok(Verdict::Different);
        }
        let ours = match backup.hash_kv {
            None => None,
            Some(theirs) if backup.has_remembered_hash() => self.member.remembered_hash(theirs.revision),
            Some(_) => match self.member.hash_at(backup.revision) {
                Err(error) if error.cause == Cause::Compacted => None,
                hash => Some(hash?),
            },
        };
        let was_taken_meanwhile =
            backup.created_at >= self.since && Some(&backup.id) > self.newest_before.as_ref();
        Ok(match ours.zip(backup.hash_kv).filter(|(ours, theirs)| ours.is_comparable_with(theirs)) {
            Some((ours, theirs)) if ours != theirs => Verdict::Different,
            // A remembered hash says nothing of the revisions after it.
            Some((ours, _)) if ours.revision == backup.revision => Verdict::Same,
            _ if was_taken_meanwhile => Verdict::Same,
            _ => Verdict::Unknown,
        })
    }
}
