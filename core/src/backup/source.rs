//! What a REF names: a backup in a store, or a file.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::catalog::{LATEST, refuse_interleaved};
use super::changes::Chain;
use super::codec::{self, Content, Digests, StoredReader};
use super::repository::Entry;
use super::{BackupId, Changes, Manifest, Moment, Point, Repository};
use crate::database::Database;
use crate::error::IoContext;
use crate::{Context, Error, ErrorKind, Result};

#[derive(Clone)]
pub enum Source {
    /// A full backup, and the changes that lead from it to a later point.
    Stored {
        repository: Repository,
        manifest: Box<Manifest>,
        changes: Option<Box<Changes>>,
    },
    File {
        path: PathBuf,
        skip_hash_check: bool,
    },
}

/// A resolved source, as a journal records it. It never means "the latest".
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum SourceName {
    Stored { id: BackupId, revision: i64 },
    File { path: PathBuf, skip_hash_check: bool },
}

/// A source's database in a file, with its checksums proven. Its pages are not yet checked.
pub(crate) struct Unpacked {
    pub(crate) database: Database,
    /// The same for the same database, however it was wrapped, and for the same changes on top of it.
    pub(crate) sha256: [u8; codec::DIGEST_LEN],
    /// Changes were applied, so `sha256` is not the checksum of the file.
    pub(crate) is_replayed: bool,
}

impl Source {
    pub fn resolve(reference: &str, repository: Option<&Repository>, skip_hash_check: bool) -> Result<Self> {
        let path = Path::new(reference);
        let is_file = reference != LATEST && path.exists();
        let repository = match repository {
            _ if reference.contains('/') => return Self::file(path, skip_hash_check),
            None if is_file => return Self::file(path, skip_hash_check),
            None => {
                return Err(Error::usage(format!(
                    "{reference:?} is not a file, and there is no store to look for it in"
                ))
                .next("give --store, or the path of a snapshot file"));
            }
            Some(repository) if reference == LATEST => {
                return Self::latest(repository)?.ok_or_else(|| repository.no_such_backup(reference));
            }
            Some(repository) => repository,
        };
        match (repository.find(reference), is_file && !path.is_dir()) {
            (Ok(Some(entry)), false) => Ok(Self::stored(repository, repository.manifest(&entry)?)),
            (Ok(Some(entry)), true) => Err(Error::usage(format!(
                "{reference:?} is ambiguous: it is a file, and backup {}",
                entry.id
            ))
            .next(format!("write ./{reference} or the backup's id"))),
            (Ok(None), false) => Err(repository.no_such_backup(reference)),
            (Ok(None), true) => Self::file(path, skip_hash_check),
            // A store that is down must not stand between the user and a file.
            (Err(error), true) if error.kind == ErrorKind::Failed => {
                tracing::warn!("taking {reference} for a file, since the store cannot be read: {error}");
                Self::file(path, skip_hash_check)
            }
            (Err(error), _) => Err(error),
        }
    }

    /// As `resolve`, but stopping at `point`. `latest` then stands for the whole store, and a backup for
    /// itself and the history that goes on from it.
    pub fn resolve_at(
        context: &Context,
        reference: &str,
        repository: Option<&Repository>,
        skip_hash_check: bool,
        point: Point,
    ) -> Result<Self> {
        let (repository, from) = match repository {
            Some(repository) if reference == LATEST => {
                refuse_interleaved(&repository.entries()?)?;
                (repository.clone(), None)
            }
            _ => match Self::resolve(reference, repository, skip_hash_check)? {
                Self::Stored { repository, manifest, .. } => (repository, Some(manifest.id)),
                file => {
                    return Err(Error::usage(format!("{file} is a file, which has no changes to stop in"))
                        .next("leave out --to-revision and --to-time, or give --store and `latest`"));
                }
            },
        };
        let (manifest, changes) = repository.locate(&context.identities, point, from.as_ref())?;
        Ok(Self::Stored { repository, manifest: Box::new(manifest), changes: changes.map(Box::new) })
    }

    /// A file, or a backup taken after `revision` whose database may still hold the keys as they were then.
    /// For `latest` that is the first such backup, unless the cluster has passed that revision more than once.
    pub(crate) fn after(
        reference: &str,
        repository: Option<&Repository>,
        skip_hash_check: bool,
        revision: i64,
    ) -> Result<Option<Self>> {
        let source = match repository.filter(|_| reference == LATEST) {
            None => Self::resolve(reference, repository, skip_hash_check)?,
            Some(repository) => {
                let timeline = repository.timeline()?;
                let Some(newest) = timeline.chains.last() else { return Ok(None) };
                let (all, line) = (&timeline.chains, timeline.leading_to(&newest.base.id));
                let is_reused =
                    all[..all.len() - line.len()].iter().any(|chain| chain.furthest().revision >= revision);
                match line.iter().find(|chain| chain.base.revision > revision).filter(|_| !is_reused) {
                    Some(chain) => Self::stored(repository, repository.manifest(&chain.base)?),
                    None => return Ok(None),
                }
            }
        };
        let holds_it =
            |manifest: &Manifest| (manifest.compact_revision..manifest.revision).contains(&revision);
        Ok(Some(source).filter(|source| source.manifest().is_none_or(holds_it)))
    }

    /// The newest point that the store can restore.
    pub fn latest(repository: &Repository) -> Result<Option<Self>> {
        let entries = repository.entries()?;
        let Some(newest) = repository.latest_of(&entries)? else { return Ok(None) };
        let chain = repository.newest_chain(&entries, &newest)?;
        chain.require_whole()?;
        let manifest = if chain.base.id == newest.id { newest } else { repository.manifest(&chain.base)? };
        let revision = chain.end().revision;
        Ok(Some(Self::chained(repository, manifest, chain, revision)))
    }

    pub(crate) fn chained(repository: &Repository, manifest: Manifest, chain: Chain, revision: i64) -> Self {
        let changes = chain.up_to(revision).map(Box::new);
        Self::Stored { repository: repository.clone(), manifest: Box::new(manifest), changes }
    }

    /// Finds a source again, in a later run.
    pub fn reopen(name: &SourceName, repository: Option<&Repository>) -> Result<Self> {
        match name {
            SourceName::Stored { id, revision } => match Self::resolve(&id.to_string(), repository, false)? {
                Self::Stored { repository, manifest, .. } if manifest.revision != *revision => {
                    let chain = repository.chain(&Entry::of(&manifest))?;
                    if !(manifest.revision..=chain.end().revision).contains(revision) {
                        return Err(Error::damaged(format!(
                            "backup {id}: its changes no longer reach revision {revision}"
                        )));
                    }
                    Ok(Self::chained(&repository, *manifest, chain, *revision))
                }
                source => Ok(source),
            },
            SourceName::File { path, skip_hash_check } => Self::file(path, *skip_hash_check),
        }
    }

    pub fn name(&self) -> SourceName {
        match self {
            Self::Stored { manifest, .. } => SourceName::Stored {
                id: manifest.id.clone(),
                revision: self.revision().unwrap_or(manifest.revision),
            },
            Self::File { path, skip_hash_check } => SourceName::File {
                path: std::path::absolute(path).unwrap_or_else(|_| path.clone()),
                skip_hash_check: *skip_hash_check,
            },
        }
    }

    /// The revision that it unpacks to, if that is known without unpacking it.
    pub fn revision(&self) -> Option<i64> {
        self.moment().map(|moment| moment.revision)
    }

    /// That revision, and when it was seen.
    pub fn moment(&self) -> Option<Moment> {
        let of_backup =
            self.manifest().map(|manifest| Moment { revision: manifest.revision, time: manifest.created_at });
        self.changes().map(|changes| changes.until).or(of_backup)
    }

    /// About how large the database is, if that is known without unpacking it.
    pub(crate) fn size(&self) -> Option<u64> {
        self.manifest()
            .map(|manifest| manifest.size.saturating_add(self.changes().map_or(0, Changes::plain_size)))
    }

    pub(crate) fn changes(&self) -> Option<&Changes> {
        match self {
            Self::Stored { changes, .. } => changes.as_deref(),
            Self::File { .. } => None,
        }
    }

    pub fn stored(repository: &Repository, manifest: Manifest) -> Self {
        Self::Stored { repository: repository.clone(), manifest: Box::new(manifest), changes: None }
    }

    pub fn file(path: &Path, skip_hash_check: bool) -> Result<Self> {
        if path.metadata().cannot("open", path)?.is_dir() {
            return Err(Error::usage(format!("{} is a directory, not a snapshot file", path.display()))
                .next("for a store, give it as --store and name a backup; for a data directory, see `etcdctl-plus recover`"));
        }
        Ok(Self::File { path: path.to_owned(), skip_hash_check })
    }

    /// Of the full backup that it starts from.
    pub fn manifest(&self) -> Option<&Manifest> {
        match self {
            Self::Stored { manifest, .. } => Some(manifest),
            Self::File { .. } => None,
        }
    }

    /// Writes the database, without a trailer, into the empty file `into`.
    /// `keep` says that the caller is going to sync it.
    pub(crate) fn unpack(&self, context: &Context, into: &File, keep: bool) -> Result<Unpacked> {
        let unpack = || {
            let digests = self.copy(context, into, keep)?;
            self.check_digests(&digests)?;
            let unpacked = Unpacked::open(into, &digests)?;
            match self {
                Self::Stored { repository, changes: Some(changes), .. } => {
                    changes.apply(context, repository, into, &unpacked)
                }
                _ => Ok(unpacked),
            }
        };
        unpack().map_err(|error| self.blame(error))
    }

    /// Names this source in an error about its content.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let error = error.about(self);
        match (error.kind, self) {
            (ErrorKind::Damaged, Self::Stored { repository, manifest, changes }) => {
                let advice = error.next.clone().or_else(|| match changes {
                    // The full backup may be sound, with the damage in its changes.
                    Some(_) => Some(repository.advise_on_damage(&repository.entries().ok()?)),
                    None => repository.advise_if_latest(manifest),
                });
                Error { next: advice, ..error }
                    .or_next("find a sound one with `etcdctl-plus backup verify --all`")
            }
            (ErrorKind::Damaged, Self::File { .. }) => {
                error.or_next("fetch the file again, or use another backup")
            }
            _ => error,
        }
    }

    pub(super) fn copy(&self, context: &Context, into: &File, keep: bool) -> Result<Digests> {
        let meter = context.progress.start("reading", self.manifest().map(|manifest| manifest.size));
        let copy = |input: &mut dyn Read| {
            let (content, plain) = codec::unwrap_layers(input, &context.identities)?;
            let mut plain = context.stop.interrupting(plain);
            match content {
                Content::Database => codec::copy_snapshot(&mut plain, into, keep, meter.as_ref()),
                Content::Dump => codec::load_dump(&mut plain, into),
            }
        };
        match self {
            Self::File { path, .. } => codec::read_file(path, copy),
            Self::Stored { repository, manifest, .. } => {
                let mut stored = StoredReader::open(repository.store.as_ref(), &manifest.data)?;
                match copy(&mut stored) {
                    Err(error) if error.kind != ErrorKind::Damaged => Err(error),
                    // The stored checksum names the cause better than a decoder that tripped over it.
                    copied => stored.finish().and(copied),
                }
            }
        }
    }

    fn check_digests(&self, digests: &Digests) -> Result<()> {
        digests.require_whole()?;
        match (self, digests.require_matching_trailer()) {
            (Self::Stored { manifest, .. }, _) if hex::encode(digests.file_sha256) != manifest.sha256 => {
                Err(Error::damaged("its content does not match the SHA-256 checksum in its manifest"))
            }
            (Self::File { skip_hash_check: true, .. }, Err(error)) => {
                match digests.has_trailer() {
                    true => tracing::warn!("{self}: {error}; going on because of --skip-hash-check"),
                    false => tracing::warn!(
                        "{self} has no checksum; a copy of member/snap/db lacks the writes that were still only in the WAL"
                    ),
                }
                Ok(())
            }
            (_, Err(error)) if !digests.has_trailer() => {
                Err(error.next("for a copy of member/snap/db, add --skip-hash-check"))
            }
            (_, checked) => checked,
        }
    }
}

impl Unpacked {
    pub(super) fn open(file: &File, digests: &Digests) -> Result<Self> {
        file.set_len(digests.database_len()).cannot("write", "the database")?;
        Ok(Self { database: Database::of_file(file)?, sha256: digests.database_sha256, is_replayed: false })
    }
}

impl Display for SourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored { id, revision, .. } => write!(f, "backup {id} at revision {revision}"),
            Self::File { path, .. } => path.display().fmt(f),
        }
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored { manifest, changes: Some(changes), .. } => {
                write!(f, "backup {} with its changes up to revision {}", manifest.id, changes.until.revision)
            }
            Self::Stored { manifest, .. } => write!(f, "backup {}", manifest.id),
            Self::File { path, .. } => path.display().fmt(f),
        }
    }
}
