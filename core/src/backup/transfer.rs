//! Plain snapshot files, in and out.

use std::fs::File;
use std::io::{IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::create::CreateOptions;
use super::destination::{Destination, is_standard_stream};
use super::pace::paced;
use super::pick;
use crate::client::{ClusterHealth, Connector, Snapshot};
use crate::database::{self, Database};
use crate::error::IoContext;
use crate::repository::{Backup, BackupId, Entry, Manifest, Repository, codec, data_key, not_encrypted};
use crate::source::{Source, Unpacked, verify_into};
use crate::{Context, Error, Result};

#[derive(Debug, Serialize)]
pub struct Exported {
    pub path: PathBuf,
    pub revision: i64,
    pub size: u64,
}

/// Writes the very file that `etcdctl snapshot save` would have. It appears only once it is verified.
/// `-` is standard output.
pub fn export(context: &Context, source: &Source, path: &Path, overwrite: bool) -> Result<Exported> {
    export_raised(context, source, path, overwrite, Ok)
}

/// As `export`. `raise` is given the source's revision. A higher one that it returns is marked compacted in the file.
pub(crate) fn export_raised(
    context: &Context,
    source: &Source,
    path: &Path,
    overwrite: bool,
    raise: impl FnOnce(i64) -> Result<i64>,
) -> Result<Exported> {
    let draft = Destination::open(context, path, overwrite)?;
    let (mut unpacked, verification) = verify_into(context, source, draft.file())?;
    let minor = unpacked.database.summary.minor();
    if unpacked.is_replayed && minor.is_unknown() {
        minor.traits().map_err(|error| {
            error.next("export the full backup alone, by its id, or install a newer etcdctl-plus")
        })?;
    }
    let revision = raise(verification.revision)?;
    if revision > verification.revision {
        minor.is_unknown().then(|| minor.traits()).transpose()?;
        let database = database::raise_revision(draft.file(), &unpacked.database, revision)?;
        database.check()?;
        unpacked = Unpacked { database, is_replayed: true, ..unpacked };
    }
    let size = append_trailer(draft.file(), &unpacked).cannot("write", path)?;
    draft.publish()?;
    Ok(Exported { path: path.to_owned(), revision, size })
}

/// Returns the file's new length.
fn append_trailer(mut file: &File, unpacked: &Unpacked) -> std::io::Result<u64> {
    let sha256 = if unpacked.is_replayed { checksum_of(file)? } else { unpacked.sha256 };
    file.seek(std::io::SeekFrom::End(0))?;
    file.write_all(&sha256)?;
    file.stream_position()
}

pub(super) fn checksum_of(mut file: &File) -> std::io::Result<[u8; codec::DIGEST_LEN]> {
    let (mut sha, mut chunk) = (Sha256::new(), vec![0; 1 << 20]);
    file.rewind()?;
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(sha.finalize().into()),
            read => sha.update(&chunk[..read]),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Imported {
    #[serde(flatten)]
    pub backup: Backup,
    /// The store had this very snapshot before, so nothing was added.
    pub already_stored: bool,
}

/// The file's modification time becomes the backup's. `-` is standard input.
pub fn import(
    context: &Context,
    repository: &Repository,
    path: &Path,
    skip_hash_check: bool,
    options: &CreateOptions,
) -> Result<Imported> {
    let path = if is_standard_stream(path) { standard_input()? } else { path };
    let mut file = context.scratch_file()?;
    let (unpacked, _) = verify_into(context, &Source::file(path, skip_hash_check)?, &file)?;
    let size = append_trailer(&file, &unpacked).cannot("write in", &context.temp_dir)?;
    file.rewind().cannot("read in", &context.temp_dir)?;
    let summary = unpacked.database.summary;

    let entries = repository.all_entries()?;
    let metadata = path.metadata().cannot("examine", path)?;
    // The time of a pipe says nothing about what came through it.
    let modified = metadata.is_file().then(|| metadata.modified()).transpose().cannot("examine", path)?;
    let created_at = modified.map_or_else(Utc::now, DateTime::<Utc>::from).min(Utc::now());
    let id = BackupId::at(place_in_history(&entries, created_at, summary.revision));
    let pending = repository.announce(&id)?;
    let key = data_key(&id, !options.recipients.is_empty());
    let meter = context.progress.start("importing", Some(size));
    let encoded =
        codec::encode(&mut file, repository.store.as_ref(), key, &options.recipients, meter.as_ref())?;
    let mut manifest = Manifest {
        label: options.label.clone().map(|label| label.0),
        imported_from: path.file_name().map(|name| name.to_string_lossy().into_owned()),
        ..Manifest::describing(id, created_at, summary, &encoded)
    };

    let same_revision: Vec<Entry> =
        entries.into_iter().filter(|entry| entry.revision == manifest.revision).collect();
    let is_twin = |other: &Manifest| {
        (&other.sha256, other.data.encrypted) == (&manifest.sha256, manifest.data.encrypted)
            && (manifest.label.is_none() || other.label == manifest.label)
    };
    let is_valid = |other: &Manifest| {
        codec::StoredReader::open(repository.store.as_ref(), &other.data)
            .and_then(codec::StoredReader::finish)
            .is_ok()
    };
    let Some(twin) = repository
        .manifests(&same_revision)
        .into_iter()
        .flatten()
        .find(|other| is_twin(other) && is_valid(other))
    else {
        if !manifest.data.encrypted && repository.encryption().is_ok_and(|found| found.is_some()) {
            tracing::warn!("{}", not_encrypted("the imported backup"));
        }
        manifest.warnings.extend(repository.warning_for_foreign_backup(&manifest));
        manifest.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let backup = repository.commit(manifest, options.pin)?;
        pending.finish();
        return Ok(Imported { backup, already_stored: false });
    };
    pending.finish();
    if let Err(error) = repository.store.delete(&encoded.stored.key) {
        tracing::warn!("{error}");
    }
    if options.pin {
        repository.set_pinned(&twin.id, true)?;
    }
    Ok(Imported { backup: repository.show(&twin.id.to_string())?, already_stored: true })
}

fn standard_input() -> Result<&'static Path> {
    match std::io::stdin().is_terminal() {
        true => Err(Error::usage("- is standard input, which is a terminal")
            .next("send a snapshot into the command, or give a file's name")),
        false => Ok(Path::new(codec::STANDARD_INPUT)),
    }
}

/// A copy of an old file looks new. It is still put before every backup that holds a higher revision,
/// or it would become `latest`.
fn place_in_history(entries: &[Entry], modified: DateTime<Utc>, revision: i64) -> DateTime<Utc> {
    let first_higher = entries.iter().find(|entry| entry.revision > revision);
    first_higher.map_or(modified, |entry| modified.min(entry.id.time - TimeDelta::milliseconds(1)))
}

#[derive(Debug, Serialize)]
pub struct Saved {
    pub path: PathBuf,
    pub revision: i64,
    pub size: u64,
    /// The storage version, which servers report from 3.6 on.
    pub version: String,
}

/// Replaces `path`, as etcdctl does, but only with a whole and current snapshot. `-` is standard output.
pub fn save_snapshot(context: &Context, connector: &Connector, path: &Path) -> Result<Saved> {
    Destination::check(path, true)?;
    let health = ClusterHealth::take(connector, connector.endpoints());
    let (draft, saved) = pick::first_that_serves(&pick::candidates(context, &health)?, |source| {
        let draft = Destination::open(context, path, true)?;
        let (database, version) = source.read_snapshot(|snapshot| {
            Ok((
                download(context, snapshot, draft.file(), draft.is_kept())?,
                snapshot.storage_version.clone(),
            ))
        })?;
        let (revision, size) =
            (database.summary.revision, draft.file().metadata().cannot("examine", path)?.len());
        source.require_current(revision)?;
        Ok((draft, Saved { path: path.to_owned(), revision, size, version }))
    })
    .map_err(|error| match is_standard_stream(path) {
        true => error.state("nothing was written to standard output"),
        false => error.state(format!("{} was not touched", path.display())),
    })?;
    draft.publish().map(|()| saved)
}

/// Copies a member's snapshot, trailer and all, into the empty `file`.
pub(crate) fn download(
    context: &Context,
    snapshot: &mut Snapshot,
    file: &File,
    keep: bool,
) -> Result<Database> {
    let meter = context.progress.start("saving", Some(snapshot.size));
    let digests = codec::copy_snapshot(&mut paced(context, snapshot), file, keep, meter.as_ref())?;
    let database = digests.require_matching_trailer().and_then(|()| Database::of_file(file));
    database.map_err(|error| error.about("the snapshot"))
}
