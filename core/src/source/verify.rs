//! Verifies a backup or a file, without etcd.

use std::fs::File;
use std::time::Duration;

use serde::Serialize;

use super::reference::Source;
use super::unpack::Unpacked;
use crate::database::KeyValue;
use crate::database::{Counts, KvHash, SnapshotStatus};
use crate::objects::{EncryptionConfig, KeyCensus, NeededKey, require_none_missing};
use crate::release::Version;
use crate::repository::Changes;
use crate::repository::{BackupId, Entry, LATEST, Listing, Manifest, Repository};
use crate::{Context, Error, Result};

#[derive(Debug, Clone, Serialize)]
pub struct Verification {
    /// Absent for a file.
    pub id: Option<BackupId>,
    pub revision: i64,
    /// How many of the revisions came from changes on top of the full backup.
    pub replayed_revisions: i64,
    pub etcd_version: Version,
    #[serde(flatten)]
    pub counts: Counts,
    /// Computed from the data.
    pub hash_kv: Option<KvHash>,
    /// Whether the source member's own HashKV was there to compare it with.
    pub hash_kv_compared: bool,
    pub suspect: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drill: Option<Drill>,
}

/// What the restored etcd said.
#[derive(Debug, Clone, Serialize)]
pub struct Drill {
    pub etcd_version: Version,
    pub keys: i64,
    pub seconds: f64,
    /// Whether the store now holds the proof. A file has no store.
    pub recorded: bool,
}

/// Verifies a stored backup together with all its changes, and says which of Kubernetes' encryption keys it needs.
/// It fails if `config` lacks one of them.
pub fn verify(
    context: &Context,
    source: &Source,
    config: Option<&EncryptionConfig>,
) -> Result<(Verification, Vec<NeededKey>)> {
    if let Source::Stored { repository, manifest, .. } = source {
        repository.read_files(manifest, &context.identities)?;
    }
    let (source, mut census) = (with_all_changes(source)?, KeyCensus::new(config));
    let unpacked = source.unpack(context, &context.scratch_file()?, false)?;
    let verification =
        verify_and_visit(&source, &unpacked, |record| census.observe(record.key, record.value))?;
    let keys = census.finish();
    require_none_missing(&keys).map_err(|error| error.about(&source))?;
    Ok((verification, keys))
}

/// Fails if the included files are damaged or a segment is missing, even if a restore could do without them. Unpacking
/// the result fails on any damaged segment.
pub(crate) fn with_all_changes(source: &Source) -> Result<Source> {
    let Source::Stored { repository, manifest, .. } = source else { return Ok(source.clone()) };
    let chain = repository.chain(&Entry::of(manifest))?;
    let end = chain.end().revision;
    if chain.require_whole().is_err() || end == manifest.revision {
        repository.check_segments(&chain)?;
    }
    repository.check_stored_files(manifest)?;
    let changes = chain.up_to(end).map(|changes| Box::new(Changes { is_strict: true, ..changes }));
    Ok(Source::Stored { repository: repository.clone(), manifest: manifest.clone(), changes })
}

/// Verifies only that the stored bytes are the ones that were written. It needs neither a key nor disk space.
pub fn verify_checksum(source: &Source) -> Result<&Manifest> {
    let Source::Stored { repository, manifest, .. } = source else {
        return Err(Error::usage(format!("{source} is a file, so no manifest holds its checksum"))
            .next("leave out --checksum-only"));
    };
    repository.check_stored(manifest).map_err(|error| source.with_source(error))?;
    repository.check_stored_files(manifest)?;
    repository.check_segments(&repository.chain(&Entry::of(manifest))?).map(|()| manifest.as_ref())
}

/// Leaves the database in `file`, for a caller that goes on to use it.
pub(crate) fn verify_into(
    context: &Context,
    source: &Source,
    file: &File,
) -> Result<(Unpacked, Verification)> {
    let unpacked = source.unpack(context, file, false)?;
    verify_unpacked(source, &unpacked).map(|verification| (unpacked, verification))
}

/// Checks every page and record, and compares the revision, the HashKV and the replayed keys with the recorded ones.
pub(crate) fn verify_unpacked(source: &Source, unpacked: &Unpacked) -> Result<Verification> {
    verify_and_visit(source, unpacked, |_| {})
}

fn verify_and_visit(
    source: &Source,
    unpacked: &Unpacked,
    visit: impl FnMut(&KeyValue<'_>),
) -> Result<Verification> {
    let (summary, manifest) = (&unpacked.database.summary, source.manifest());
    let recorded =
        manifest.filter(|manifest| !manifest.has_remembered_hash()).and_then(|manifest| manifest.hash_kv);
    let (revision, compact_revision) = recorded
        .map_or((summary.revision, summary.compact_revision), |hash| (hash.revision, hash.compact_revision));
    let (counts, hash_kv) = unpacked
        .database
        .check_and_hash(revision, compact_revision, visit)
        .map_err(|error| source.with_source(error))?;
    let mismatch = match (source.revision(), recorded.zip(hash_kv)) {
        (Some(expected), _) if expected != summary.revision => {
            Some(format!("its data is at revision {}, but its manifest says {expected}", summary.revision))
        }
        (_, Some((theirs, ours))) if theirs != ours => Some(format!(
            "its HashKV at revision {revision} is {}, but the source member's was {}",
            ours.hash, theirs.hash
        )),
        _ => None,
    };
    if let Some(mismatch) = mismatch {
        return Err(source.with_source(Error::damaged(mismatch)));
    }
    if let Source::Stored { repository, changes: Some(changes), .. } = source {
        changes
            .compare_keyspace(repository, &unpacked.database)
            .map_err(|error| source.with_source(error))?;
    }
    Ok(Verification {
        id: manifest.map(|manifest| manifest.id.clone()),
        revision: summary.revision,
        replayed_revisions: manifest.map_or(0, |manifest| summary.revision - manifest.revision),
        etcd_version: manifest.map_or(summary.minor().into(), |manifest| manifest.etcd_version),
        counts,
        hash_kv,
        hash_kv_compared: recorded.is_some() && hash_kv.is_some(),
        suspect: manifest.is_some_and(|manifest| manifest.suspect),
        drill: None,
    })
}

/// Runs `check` on every backup, oldest first. A manifest that cannot be read counts as a failure, and so does an
/// empty store.
pub fn verify_all<T>(
    repository: &Repository,
    check: impl Fn(&Source) -> Result<T>,
) -> Result<Vec<(BackupId, Result<T>)>> {
    let Listing { backups, unreadable, .. } = repository.list()?;
    let manifests = backups.into_iter().map(|backup| backup.manifest);
    let checked =
        manifests.map(|manifest| (manifest.id.clone(), check(&Source::stored(repository, manifest))));
    let mut results: Vec<_> =
        checked.chain(unreadable.into_iter().map(|(id, error)| (id, Err(error)))).collect();
    results.sort_by(|one, other| one.0.cmp(&other.0));
    if results.is_empty() {
        return Err(Error::failed(format!("{} holds no backup to verify", repository.location()))
            .next("check --store"));
    }
    Ok(results)
}

/// Fails if the backup that `reference` names is older than `limit`. For `latest`, only a good backup counts.
pub fn require_fresh(reference: &str, repository: Option<&Repository>, limit: Duration) -> Result<()> {
    if let Some(repository) = repository.filter(|_| reference == LATEST) {
        return repository.require_good_within(limit);
    }
    match Source::resolve(reference, repository, false)?.manifest() {
        Some(manifest) => manifest.require_younger_than(limit),
        None => Err(Error::usage("a file does not say when it was taken").next("leave out --max-age")),
    }
}

/// Like etcdutl, takes a bare database as it is. Unlike etcdutl, checks the checksum if there is one.
pub fn snapshot_status(context: &Context, source: &Source) -> Result<SnapshotStatus> {
    let status = || {
        let file = context.scratch_file()?;
        let digests = source.copy(context, &file, false)?;
        if digests.has_trailer() || !digests.size.is_multiple_of(512) {
            digests.require_matching_trailer()?;
        }
        Unpacked::open(&file, &digests)?.database.snapshot_status()
    };
    status().map_err(|error| source.with_source(error))
}
