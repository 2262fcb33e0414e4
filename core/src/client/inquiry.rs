//! The calls that ask a member about itself and its cluster.

use etcd_client::{AlarmAction, AlarmType, GetOptions};
use serde::Serialize;

use super::Connection;
use super::connection::SCAN_TIMEOUT;
use crate::database::{Alarm, KvHash, Member};
use crate::release::Version;
use crate::{Error, Id, Result};

/// What a member says about itself. It needs no quorum to say it.
#[derive(Debug, Clone, Serialize)]
pub struct MemberStatus {
    pub member_id: Id,
    pub cluster_id: Id,
    pub version: Version,
    pub storage_version: Option<Version>,
    pub leader: Option<Id>,
    pub is_learner: bool,
    pub revision: i64,
    pub raft_term: u64,
    /// The last entry that it knows to be committed.
    pub raft_index: u64,
    pub raft_applied_index: u64,
    pub db_size: u64,
    pub db_size_in_use: u64,
    pub db_size_quota: Option<u64>,
    /// Set while etcd's own downgrade is under way.
    pub downgrade_target: Option<Version>,
}

impl MemberStatus {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.member_id)
    }
}

impl Connection {
    pub(crate) fn status(&self) -> Result<MemberStatus> {
        let reply = self.call("Status", |mut client| async move { client.status().await })?.0;
        let header = reply.header.unwrap_or_default();
        let size = |bytes: i64| u64::try_from(bytes).unwrap_or(0);
        Ok(MemberStatus {
            member_id: Id(header.member_id),
            cluster_id: Id(header.cluster_id),
            version: reply.version.parse().map_err(|why: String| Error::failed(why).about(&self.endpoint))?,
            storage_version: reply.storage_version.parse().ok(),
            leader: Some(Id(reply.leader)).filter(|leader| leader.0 != 0),
            is_learner: reply.is_learner,
            revision: header.revision,
            raft_term: reply.raft_term,
            raft_index: reply.raft_index,
            raft_applied_index: reply.raft_applied_index,
            db_size: size(reply.db_size),
            db_size_in_use: size(reply.db_size_in_use),
            db_size_quota: Some(size(reply.db_size_quota)).filter(|&quota| quota > 0),
            downgrade_target: reply
                .downgrade_info
                .filter(|info| info.enabled)
                .and_then(|info| info.target_version.parse().ok()),
        })
    }

    /// Proves that this member is part of a quorum and has applied every acknowledged write.
    pub(crate) fn linearizable_revision(&self) -> Result<i64> {
        let read = self.call("a linearizable read", |mut client| async move {
            client.get("health", Some(GetOptions::new().with_count_only())).await
        });
        match read {
            Ok(reply) => Ok(reply.0.header.unwrap_or_default().revision),
            Err(error) if is_answer_to_a_read(&error) => self.status().map(|status| status.revision),
            Err(error) => Err(error),
        }
    }

    /// Whether etcd knows who we are, or does not ask. It tries a read that needs no quorum.
    pub(super) fn accepts_login(&self) -> bool {
        let read = self.call("a local read", |mut client| async move {
            client.get("health", Some(GetOptions::new().with_count_only().with_serializable())).await
        });
        read.err().is_none_or(|error| is_answer_to_a_read(&error))
    }

    /// As this member knows them.
    pub(crate) fn members(&self) -> Result<Vec<Member>> {
        let reply = self.call("MemberList", |mut client| async move { client.member_list().await })?;
        let mut members: Vec<Member> = reply.0.members.into_iter().map(member_from).collect();
        members.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        Ok(members)
    }

    /// Needs a quorum.
    pub(crate) fn alarms(&self) -> Result<Vec<Alarm>> {
        let reply = self.call("listing alarms", |mut client| async move {
            client.alarm(AlarmAction::Get, AlarmType::None, None).await
        })?;
        Ok(reply.0.alarms.iter().map(|alarm| Alarm::new(alarm.member_id, alarm.alarm)).collect())
    }

    /// HashKV at a revision that this member has reached. The member applies no write until it has read its
    /// whole database, so members must be asked one after the other.
    pub(crate) fn hash_at(&self, revision: i64) -> Result<KvHash> {
        let ask = |at: i64| {
            self.call_within("HashKV", SCAN_TIMEOUT, |mut client| async move { client.hash_kv(at).await })
        };
        // At the compaction point, 3.4 refuses a named revision and later minors answer from a cache.
        // Revision 0 has neither problem, and is exact if nothing was written meanwhile.
        let current = (self.status()?.revision == revision).then(|| ask(0)).transpose()?;
        let reply = match current
            .filter(|reply| reply.header().is_some_and(|header| header.revision() == revision))
        {
            Some(reply) => reply.0,
            None => ask(revision)?.0,
        };
        Ok(KvHash { hash: reply.hash, revision, compact_revision: reply.compact_revision.max(0) })
    }
}

fn member_from(member: etcd_client::proto::PbMember) -> Member {
    Member {
        id: Id(member.id),
        name: member.name,
        peer_urls: member.peer_ur_ls,
        client_urls: member.client_ur_ls,
        is_learner: member.is_learner,
    }
}

/// etcd gives these refusals only after it has identified the user and, if asked to, caught up.
fn is_answer_to_a_read(error: &Error) -> bool {
    ["permission denied", "corrupt cluster"].iter().any(|text| error.message.contains(text))
}
