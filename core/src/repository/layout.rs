//! The layout of a store. Data is written first and the manifest last; deletion runs in reverse.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use etcdplus_storage::{Error as StoreError, Options, Store};

use super::included::{Included, files_key};
use super::logged::LoggedStore;
use super::manifest::{Backup, BackupId, Manifest};
use super::{CompressionLevel, Marker};
use crate::{Error, Id, Plan, Result, parallel};

pub(super) const MANIFESTS: &str = "backups";
pub(super) const DATA: &str = "data";
const PINS: &str = "pins";
const MAX_MANIFEST_LEN: u64 = 16 << 20;
pub(super) const PARALLEL_READS: usize = 16;

/// One cluster's history in one store.
#[derive(Clone)]
pub struct Repository {
    pub(crate) store: Arc<dyn Store>,
    /// Narrows a store that holds several clusters' backups to one.
    pub(crate) cluster_id: Option<Id>,
    pub(super) included: Option<Arc<Included>>,
    pub(crate) compression: CompressionLevel,
}

/// What a manifest's name repeats of it, so that a listing alone can order and filter backups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) id: BackupId,
    pub(crate) cluster_id: Option<Id>,
    pub(crate) revision: i64,
}

impl Entry {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        Self { id: manifest.id.clone(), cluster_id: manifest.cluster_id, revision: manifest.revision }
    }

    pub(crate) fn key(&self) -> String {
        let cluster = self.cluster_id.map_or("unknown".to_owned(), |id| id.to_string());
        format!("{MANIFESTS}/{}_{cluster}_{}.json", self.id, self.revision)
    }

    pub(crate) fn parse(key: &str) -> Option<Self> {
        let mut parts = key.strip_prefix(MANIFESTS)?.strip_prefix('/')?.strip_suffix(".json")?.split('_');
        let id = BackupId::try_from(parts.next()?.to_owned()).ok()?;
        Some(Self { id, cluster_id: parts.next()?.parse().ok(), revision: parts.next()?.parse().ok()? })
            .filter(|entry| entry.key() == key)
    }
}

/// Oldest first. A manifest that cannot be read is an error of its own, and hides no other.
pub struct Listing {
    pub backups: Vec<Backup>,
    pub unreadable: Vec<(BackupId, Error)>,
}

impl std::fmt::Debug for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.location())
    }
}

impl Repository {
    pub fn open(location: &str, options: &Options, cluster_id: Option<Id>) -> Result<Self> {
        let store = etcdplus_storage::open(location, options, parallel::runtime()?.handle())?;
        Ok(Self {
            store: Arc::new(LoggedStore(store)),
            cluster_id,
            included: None,
            compression: CompressionLevel::default(),
        })
    }

    #[cfg(test)]
    pub(crate) fn of_store(store: Arc<dyn Store>) -> Self {
        Self { store, cluster_id: None, included: None, compression: CompressionLevel::default() }
    }

    pub fn compressing(self, compression: CompressionLevel) -> Self {
        Self { compression, ..self }
    }

    pub fn of_every_cluster(self) -> Self {
        Self { cluster_id: None, ..self }
    }

    pub fn location(&self) -> &str {
        self.store.location()
    }

    /// Oldest first, and of every cluster.
    pub(crate) fn all_entries(&self) -> Result<Vec<Entry>> {
        Ok(self.store.list(MANIFESTS)?.iter().filter_map(|object| Entry::parse(&object.key)).collect())
    }

    /// Oldest first.
    pub(crate) fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = self.all_entries()?;
        entries.retain(|entry| self.covers(entry));
        Ok(entries)
    }

    pub(crate) fn covers(&self, entry: &Entry) -> bool {
        self.cluster_id.is_none() || entry.cluster_id == self.cluster_id
    }

    pub(crate) fn read_small(&self, key: &str) -> Result<Vec<u8>> {
        let mut bytes: Vec<u8> = Vec::new();
        let read = self.store.read(key, 0, Some(MAX_MANIFEST_LEN + 1))?.read_to_end(&mut bytes);
        match read.map_err(|error| Error::failed(format!("cannot read {key}: {error}")))? as u64 {
            0..=MAX_MANIFEST_LEN => Ok(bytes),
            _ => Err(Error::damaged(format!(
                "{key} is larger than the limit of {} MiB",
                MAX_MANIFEST_LEN >> 20
            ))),
        }
    }

    pub(crate) fn manifest(&self, entry: &Entry) -> Result<Manifest> {
        let read = || {
            Some(Manifest::decode(&self.read_small(&entry.key())?)?)
                .filter(|manifest| {
                    Entry::of(manifest) == *entry
                        && manifest.data.key == data_key(&entry.id, manifest.data.encrypted)
                        && manifest.files.as_ref().is_none_or(|files| files.data.key == files_key(&entry.id))
                })
                .ok_or_else(|| Error::damaged("its manifest does not match the name that it is stored under"))
        };
        read().map_err(|error| error.about(format!("backup {}", entry.id)))
    }

    /// In the order of `entries`.
    pub(crate) fn manifests(&self, entries: &[Entry]) -> Vec<Result<Manifest>> {
        let shares = entries.chunks(entries.len().div_ceil(PARALLEL_READS).max(1));
        let read = |share: &[Entry]| {
            share.iter().map(|entry| self.manifest(entry)).collect::<Vec<Result<Manifest>>>()
        };
        parallel::map(shares, read).into_iter().flatten().collect()
    }

    pub fn list(&self) -> Result<Listing> {
        let (entries, pins, mut proofs) = (self.entries()?, self.pins()?, self.last_proofs()?);
        let mut listing = Listing { backups: Vec::new(), unreadable: Vec::new() };
        for (manifest, entry) in self.manifests(&entries).into_iter().zip(entries) {
            match manifest {
                Ok(manifest) => listing.backups.push(Backup {
                    pinned: pins.contains(&entry.id),
                    proof: proofs.remove(&entry.id),
                    manifest,
                }),
                Err(error) => listing.unreadable.push((entry.id, error)),
            }
        }
        // What a prune has deleted meanwhile is no failure.
        if !listing.unreadable.is_empty() {
            let remaining = self.entries()?;
            listing.unreadable.retain(|(id, _)| remaining.iter().any(|entry| entry.id == *id));
        }
        Ok(listing)
    }

    pub fn show(&self, reference: &str) -> Result<Backup> {
        let manifest = self.manifest(&self.resolve(reference)?)?;
        let proof = self.last_proofs()?.remove(&manifest.id);
        Ok(Backup { pinned: self.pins()?.contains(&manifest.id), proof, manifest })
    }

    /// Makes a backup exist. Its data must be stored already.
    pub(crate) fn commit(&self, mut manifest: Manifest, pinned: bool) -> Result<Backup> {
        self.attach_files(&mut manifest);
        // The pin comes first, so that no prune ever sees this backup without it.
        if pinned {
            self.set_pinned(&manifest.id, true)?;
        }
        let json = serde_json::to_vec_pretty(&manifest).map_err(Error::failed)?;
        self.store.create(&Entry::of(&manifest).key(), &json)?;
        Ok(Backup { manifest, pinned, proof: None })
    }

    pub(crate) fn pins(&self) -> Result<BTreeSet<BackupId>> {
        let id_of = |key: &str| BackupId::try_from(key.rsplit('/').next()?.to_owned()).ok();
        Ok(self.store.list(PINS)?.iter().filter_map(|object| id_of(&object.key)).collect())
    }

    pub fn set_pinned(&self, id: &BackupId, pinned: bool) -> Result<()> {
        let key = format!("{PINS}/{id}");
        match if pinned { self.store.create(&key, b"") } else { self.store.delete(&key) } {
            Err(StoreError::AlreadyExists(_)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    /// A backup whose manifest is damaged can be deleted by its id, too.
    pub fn plan_deletion(&self, reference: &str) -> Result<(BackupId, Plan)> {
        let entry = self.resolve(reference)?;
        self.refuse_if_pinned(&entry.id)?;
        let note = match self.entries()?.as_slice() {
            [_] => Some("It is the only backup in this store."),
            [.., newest] if *newest == entry => Some("It is the newest backup in this store."),
            _ => None,
        };
        let chain = self.chain(&entry)?;
        let changes = chain.summary().map(|_| format!("delete its changes up to {}", chain.furthest()));
        let plan = Plan {
            summary: format!(
                "Delete backup {} (revision {}) from {}",
                entry.id,
                entry.revision,
                self.location()
            ),
            notes: note.into_iter().map(str::to_owned).collect(),
            findings: Vec::new(),
            steps: ["delete its manifest", "delete its data"]
                .map(str::to_owned)
                .into_iter()
                .chain(changes)
                .collect(),
        };
        Ok((entry.id, plan))
    }

    pub fn delete(&self, id: &BackupId) -> Result<()> {
        self.refuse_if_pinned(id)?;
        self.all_entries()?
            .iter()
            .filter(|entry| entry.id == *id)
            .try_for_each(|entry| self.remove(entry, &self.markers()?))
    }

    pub(super) fn remove(&self, entry: &Entry, markers: &[Marker]) -> Result<()> {
        let id = &entry.id;
        self.store.delete(&entry.key())?;
        let data = data_keys(id).iter().try_for_each(|key| self.store.delete(key));
        data.map_err(Error::from)
            .and_then(|()| self.remove_changes(entry, markers))
            .map_err(|error| error.state("the backup is no longer listed, but its data still takes up space"))
    }

    fn refuse_if_pinned(&self, id: &BackupId) -> Result<()> {
        match self.pins()?.contains(id) {
            true => Err(Error::refused(format!("backup {id} is pinned"))
                .next(format!("run `etcdctl-plus backup unpin {id}` first"))),
            false => Ok(()),
        }
    }
}

/// Every key that a backup can have in `data/`.
pub(crate) fn data_keys(id: &BackupId) -> [String; 3] {
    [data_key(id, false), data_key(id, true), files_key(id)]
}

pub(crate) fn data_key(id: &BackupId, encrypted: bool) -> String {
    format!("{DATA}/{id}.db.zst{}", if encrypted { ".age" } else { "" })
}
