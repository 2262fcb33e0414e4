//! What a REF names: a backup in a store, or a file.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::IoContext;
use crate::repository::{
    BackupId, Chain, Changes, Entry, LATEST, Manifest, Moment, Point, Repository, is_plausible,
    refuse_interleaved,
};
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

    /// The words that name the stored point from before its cluster went backwards, and that point's revision.
    pub(crate) fn better_point(&self) -> Option<(String, i64)> {
        let Self::Stored { repository, manifest, .. } = self else { return None };
        repository.better_than(manifest).ok()?
    }

    pub(crate) fn is_dated_in_the_future(&self) -> bool {
        self.moment().is_some_and(|moment| !is_plausible(moment.time))
    }

    /// Of the full backup that it starts from.
    pub fn manifest(&self) -> Option<&Manifest> {
        match self {
            Self::Stored { manifest, .. } => Some(manifest),
            Self::File { .. } => None,
        }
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
