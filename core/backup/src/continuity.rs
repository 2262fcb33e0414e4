//! Whether a running cluster once had the state of a stored point.

use std::time::Duration;

use chrono::TimeDelta;
use etcdplus_base::{Identities, Result, runtime};
use etcdplus_client::{CallResult, Cause, ChangesApi, Match, MemberApi};
use etcdplus_disk::database::{Change, KeyValue, Keyspace};
use etcdplus_repository::{Listed, Manifest, Repository, StoredPoint};

const WATCH_WAIT: Duration = Duration::from_secs(2);
/// A job that runs stores changes more often than this.
const JOB_IS_FOLLOWING: TimeDelta = TimeDelta::minutes(1);
/// Reading all of its keys is cheap.
const SMALL_DATABASE: u64 = 16 << 20;

/// By HashKV, which cannot tell once the cluster is compacted further than the backup.
pub(crate) fn has_state_of(member: &dyn MemberApi, backup: &Manifest) -> Result<Match> {
    let status = member.status()?;
    if status.revision < backup.revision && member.linearizable_revision()? < backup.revision {
        return Ok(Match::Other);
    }
    // Releases differ in what they hash around a compaction.
    let is_comparable = !backup.has_remembered_hash()
        && (backup.compact_revision == 0 || backup.etcd_version == status.version);
    let Some(theirs) = backup.hash_kv.filter(|_| is_comparable) else { return Ok(Match::Unknown) };
    match member.hash_at(theirs.revision) {
        Ok(ours) if ours == theirs => Ok(Match::Same),
        Ok(ours) if ours.is_comparable_with(&theirs) => Ok(Match::Other),
        Err(error) if error.cause != Cause::Compacted => Err(error.into()),
        _ => Ok(Match::Unknown),
    }
}

/// Whether the cluster never had the state of `point`. It reads all keys only if nothing cheaper can tell.
pub fn has_lost(
    member: &dyn ChangesApi,
    repository: &Repository,
    identities: &Identities,
    point: StoredPoint<'_>,
) -> bool {
    let Some(backup) = point.backup.readable() else { return false };
    let segment = point.backup.chain.segments.iter().find(|it| it.name.holds(point.revision));
    let by_changes = |segment: &Listed| match backup.data.encrypted && identities.is_empty() {
        false => has_changes_of(member, repository, identities, point, segment),
        // A job that follows the cluster has checked this itself, if it still runs.
        true if runtime::now() - segment.name.seen_at < JOB_IS_FOLLOWING
            && member.status()?.db_size_in_use > SMALL_DATABASE =>
        {
            Ok(Match::Unknown)
        }
        true => has_keys_of(member, repository, point),
    };
    matches!(has_state_of(member, backup), Ok(Match::Other))
        || is_compacted_less(member, backup).unwrap_or(false)
        || has_older_auth(member, backup).unwrap_or(false)
        || matches!(
            segment.filter(|_| point.revision > backup.revision).map(by_changes),
            Some(Ok(Match::Other))
        )
}

/// A compaction is never undone. A restore that raises the revision compacts all before it.
fn is_compacted_less(member: &dyn ChangesApi, backup: &Manifest) -> Result<bool> {
    member.linearizable_revision()?;
    Ok(backup.compact_revision > 1 && member.require_uncompacted(backup.compact_revision - 1).is_ok())
}

/// Users and roles change without a revision. Members that once ran 3.4 count those changes differently.
fn has_older_auth(member: &dyn ChangesApi, backup: &Manifest) -> Result<bool> {
    let status = member.status()?;
    let is_comparable = backup.cluster_id == Some(status.cluster_id)
        && (backup.source_member_id == Some(status.member_id) || status.raft_index < backup.raft_index);
    Ok(is_comparable
        && member.auth_state(None)?.revision.zip(backup.auth_revision).is_some_and(|(now, then)| now < then))
}

/// By what the point's own revision changed. `segment` holds that.
fn has_changes_of(
    member: &dyn ChangesApi,
    repository: &Repository,
    identities: &Identities,
    point: StoredPoint<'_>,
    segment: &Listed,
) -> Result<Match> {
    let content = |change: &Change<'_>| {
        let KeyValue { key, value, version, .. } = change.record;
        let own = (change.is_delete, key.to_vec(), value.to_vec(), version);
        (change.revision == point.revision).then_some(own)
    };
    let (mut chain, mut stored) = (point.backup.chain.clone(), Vec::new());
    chain.segments = vec![segment.clone()];
    repository.scan_changes(&chain, identities, point.revision..=point.revision, |change, _| {
        stored.extend(content(change))
    })?;
    member.require_true_keys()?;
    // At the revision of a compaction, etcd may have dropped the deletes.
    member.require_uncompacted(point.revision - 1)?;
    let events = member.watch_all(point.revision)?.receive(WATCH_WAIT)?;
    let own = Vec::from_iter(events.iter().filter_map(|event| content(&event.change())));
    Ok(match own == stored {
        _ if own.is_empty() => Match::Unknown,
        true => Match::Same,
        false => Match::Other,
    })
}

/// Of a point at the end of a segment, by the digest of all keys. That reads them, and holds up no write.
pub(crate) fn has_keys_of(
    member: &dyn ChangesApi,
    repository: &Repository,
    point: StoredPoint<'_>,
) -> Result<Match> {
    let Some(stored) = repository.keyspace_at(&point.backup.chain, point.revision)? else {
        return Ok(Match::Unknown);
    };
    member.require_true_keys()?;
    Ok(if keys_at(member, point.revision)?.digest() == stored { Match::Same } else { Match::Other })
}

pub(crate) fn keys_at(member: &dyn ChangesApi, revision: i64) -> CallResult<Keyspace> {
    let mut keyspace = Keyspace::default();
    member.scan_all(revision, &mut |record| _ = keyspace.put(record)).map(|()| keyspace)
}
