//! What a REF names: a backup in a store, or a file.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::catalog::LATEST;
use super::codec::{self, Digests, StoredReader};
use super::{BackupId, Manifest, Repository};
use crate::database::Database;
use crate::error::IoContext;
use crate::{Context, Error, ErrorKind, Result};

#[derive(Clone)]
pub enum Source {
    Stored { repository: Repository, manifest: Box<Manifest> },
    File { path: PathBuf, skip_hash_check: bool },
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
    /// The same for the same database, however it was wrapped.
    pub(crate) sha256: [u8; codec::DIGEST_LEN],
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

    /// The newest point that the store can restore.
    pub fn latest(repository: &Repository) -> Result<Option<Self>> {
        Ok(repository.latest()?.map(|manifest| Self::stored(repository, manifest)))
    }

    /// Finds a source again, in a later run.
    pub fn reopen(name: &SourceName, repository: Option<&Repository>) -> Result<Self> {
        match name {
            SourceName::Stored { id, .. } => Self::resolve(&id.to_string(), repository, false),
            SourceName::File { path, skip_hash_check } => Self::file(path, *skip_hash_check),
        }
    }

    pub fn name(&self) -> SourceName {
        match self {
            Self::Stored { manifest, .. } => {
                SourceName::Stored { id: manifest.id.clone(), revision: manifest.revision }
            }
            Self::File { path, skip_hash_check } => SourceName::File {
                path: std::path::absolute(path).unwrap_or_else(|_| path.clone()),
                skip_hash_check: *skip_hash_check,
            },
        }
    }

    /// The revision that it unpacks to, if that is known without unpacking it.
    pub fn revision(&self) -> Option<i64> {
        self.manifest().map(|manifest| manifest.revision)
    }

    pub fn stored(repository: &Repository, manifest: Manifest) -> Self {
        Self::Stored { repository: repository.clone(), manifest: Box::new(manifest) }
    }

    pub fn file(path: &Path, skip_hash_check: bool) -> Result<Self> {
        if path.metadata().cannot("open", path)?.is_dir() {
            return Err(Error::usage(format!("{} is a directory, not a snapshot file", path.display()))
                .next("for a store, give it as --store and name a backup; for a data directory, see `etcdctl-plus recover`"));
        }
        Ok(Self::File { path: path.to_owned(), skip_hash_check })
    }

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
            Unpacked::open(into, &digests)
        };
        unpack().map_err(|error| self.blame(error))
    }

    /// Names this source in an error about its content.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let error = error.about(self);
        match (error.kind, self) {
            (ErrorKind::Damaged, Self::Stored { .. }) => {
                error.or_next("find a sound one with `etcdctl-plus backup verify --all`")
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
            codec::copy_snapshot(
                &mut codec::unwrap_layers(input, &context.identities)?,
                into,
                keep,
                meter.as_ref(),
            )
        };
        match self {
            Self::File { path, .. } => codec::read_file(path, copy),
            Self::Stored { repository, manifest } => {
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
        Ok(Self { database: Database::of_file(file)?, sha256: digests.database_sha256 })
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored { manifest, .. } => write!(f, "backup {}", manifest.id),
            Self::File { path, .. } => path.display().fmt(f),
        }
    }
}
