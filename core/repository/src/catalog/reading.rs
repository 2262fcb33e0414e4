//! What one pass over a store has found, before it is judged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use etcdplus_base::{Error, Result, damaged};
use etcdplus_storage::Object;

use crate::backup_id::BackupId;
use crate::changes::{Chain, Listed, Marker, Rejected};
use crate::layout::{Entry, data_keys};
use crate::manifest::Manifest;
use crate::proof::Proof;
use crate::rebuild::Rebuilt;
use crate::signing::Signatures;

#[derive(Default)]
pub(super) struct Reading {
    pub manifests: Vec<(Entry, Result<Arc<Manifest>>)>,
    /// The fingerprints of those who have signed them.
    pub signers: BTreeMap<BackupId, String>,
    /// Why others have no signer, where `--allow unsigned` lets them in.
    pub tolerated: BTreeMap<BackupId, Error>,
    /// The other manifests, each with the reason why it is not trusted.
    pub untrusted: Vec<(Entry, Result<Arc<Manifest>>, Error)>,
    pub untrusted_segments: Vec<(BackupId, Rejected)>,
    pub untrusted_records: Vec<Error>,
    /// The record of a rebuild from encrypted data keeps plaintext out, whoever has stored it.
    pub has_a_secret_rebuild: bool,
    pub signatures: Signatures,
    pub claims: Option<Vec<Object>>,
    pub markers: Vec<Marker>,
    pub segments: BTreeMap<BackupId, Vec<Listed>>,
    /// `None` if the data cannot be listed.
    pub sizes: Option<BTreeMap<String, u64>>,
    pub rebuilds: Vec<Rebuilt>,
    pub pins: BTreeSet<BackupId>,
    pub proofs: Vec<Proof>,
    /// The backups that were written or deleted during the pass.
    pub in_flux: BTreeSet<BackupId>,
    pub unlisted_pins: Option<Error>,
    pub unlisted_proofs: Option<Error>,
    /// Why data, changes or rebuilds are not known.
    pub incomplete: Option<Error>,
}

impl Reading {
    /// Of the manifests, trusted or not.
    fn ids(&self) -> BTreeSet<&BackupId> {
        let untrusted = self.untrusted.iter().map(|(entry, ..)| entry);
        self.manifests.iter().map(|(entry, _)| entry).chain(untrusted).map(|entry| &entry.id).collect()
    }

    /// `now` are the entries after the pass. Returns whether any of them is new.
    pub(super) fn note_flux(&mut self, now: &[Entry]) -> bool {
        let (before, now) = (self.ids(), BTreeSet::from_iter(now.iter().map(|entry| &entry.id)));
        let has_new_ones = !now.is_subset(&before);
        self.in_flux = before.symmetric_difference(&now).copied().cloned().collect();
        has_new_ones
    }

    pub(super) fn chain(&self, base: Entry, manifest: Option<&Manifest>) -> Chain {
        let own = Marker::of(&self.markers, &base.id);
        let follows = own.iter().filter_map(|it| it.follows.clone()).collect();
        let is_followed = !own.is_empty() || self.segments.contains_key(&base.id);
        let segments = self.segments.get(&base.id).cloned().unwrap_or_default();
        Chain { follows, is_followed, ..Chain::new(base, segments, || manifest.map(|it| it.created_at)) }
    }

    pub(super) fn damage_of(&self, manifest: &Manifest) -> Option<Error> {
        let (data, id) = (&manifest.data, &manifest.id);
        let problem = match self.sizes.as_ref()?.get(&data.key) {
            None => "is missing".to_owned(),
            Some(size) if *size == data.size => return None,
            Some(size) if *size < data.size => format!("is cut short: it has {size} of {} bytes", data.size),
            Some(size) => format!("has {size} bytes, and should have {}", data.size),
        };
        Some(damaged!("backup {id}: its data, {}, {problem}", data.key))
    }

    /// The backups that have no manifest, and something that is only written after it: a marker, segments, or a proof.
    pub(super) fn orphans(&self) -> Vec<Chain> {
        let listed = self.ids();
        // A proof also outlives a backup that was deleted, but its data does not.
        let has_data = |id: &&BackupId| {
            self.sizes.as_ref().is_some_and(|sizes| data_keys(id).iter().any(|key| sizes.contains_key(key)))
        };
        let drilled = self.proofs.iter().map(|proof| &proof.backup).filter(has_data);
        let ids = BTreeSet::from_iter(
            self.markers.iter().map(|marker| &marker.base).chain(self.segments.keys()).chain(drilled),
        );
        let lost = ids.difference(&listed).filter(|id| !self.in_flux.contains(id));
        lost.map(|&id| self.chain(Entry { id: id.clone(), cluster_id: None, revision: 0 }, None)).collect()
    }
}
