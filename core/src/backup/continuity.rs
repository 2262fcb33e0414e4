//! Whether a running cluster once had the state of a stored point.

use crate::Result;
use crate::client::{CallResult, Cause, ChangesApi, Match, MemberApi};
use crate::database::Keyspace;
use crate::repository::{Manifest, Repository, StoredPoint};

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

/// Of a point at the end of a segment, by the digest of all keys. That reads them, and holds up no write.
pub(super) fn has_keys_of(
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

pub(super) fn keys_at(member: &dyn ChangesApi, revision: i64) -> CallResult<Keyspace> {
    let mut keyspace = Keyspace::default();
    member.scan_all(revision, &mut |record| _ = keyspace.put(record)).map(|()| keyspace)
}
