//! Reads the catalog of a store that others write to and delete from meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use etcdplus_base::{Id, Result, parallel};
use etcdplus_client::ClusterIdentity;

use super::reading::Reading;
use super::untrusted::Untrusted;
use super::{Catalog, Cataloged, Flaw};
use crate::backup_id::BackupId;
use crate::changes::{Chain, SEGMENTS};
use crate::clock::is_plausible;
use crate::layout::{CLAIMS, Entry, MANIFESTS, Repository, data_key};
use crate::manifest::Manifest;
use crate::proof::{PROOFS, Proof, last_of};
use crate::rebuild::{REBUILDS, Rebuilt};
use crate::signing::Signatures;

/// A loss is believed once two readings in a row show it, and in any case after this many.
const MOST_READINGS: usize = 5;

impl Repository {
    pub fn catalog(&self) -> Result<Catalog> {
        let catalog = self.read_until_settled()?;
        catalog.complete().map(drop).map(|()| catalog)
    }

    /// Of every cluster. It fails only if the backups cannot be listed: no trouble with earlier ones may keep a new one out.
    pub fn catalog_for_writing(&self) -> Result<Catalog> {
        self.clone().of_every_cluster().read_until_settled()
    }

    /// The ID of the cluster whose backups the store holds, unless that is `ours`. A store that cannot be read shows
    /// nothing.
    pub fn other_cluster_than(&self, ours: &ClusterIdentity) -> Option<Id> {
        self.read_until_settled().ok()?.other_cluster(ours)?.cluster_id()
    }

    /// No listing is a snapshot. One that runs beside a merge or a job can miss a segment, and show the next.
    pub fn read_until_settled(&self) -> Result<Catalog> {
        let (mut earlier, mut readings): (BTreeSet<String>, usize) = Default::default();
        loop {
            readings += 1;
            let mut reading = self.listed_whole().read_once()?;
            let catalog = Catalog::of(self, &reading);
            // Segments that a prune is deleting look like ones that nobody has signed.
            if catalog.damage().is_empty() && (reading.untrusted_segments.is_empty() || readings > 1) {
                return Ok(catalog);
            }
            let has_new_backups = reading.note_flux(&self.entries()?);
            let catalog = if reading.in_flux.is_empty() { catalog } else { Catalog::of(self, &reading) };
            let losses = BTreeSet::from_iter(catalog.damage().into_iter().map(|(_, error)| error.message));
            if (losses.is_subset(&earlier) && !has_new_backups) || readings == MOST_READINGS {
                return Ok(catalog);
            }
            earlier = losses;
        }
    }

    /// Lists in the order opposite to that of writing: what an object relies on was there before it.
    fn read_once(&self) -> Result<Reading> {
        let objects = self.list(MANIFESTS)?;
        let entries = Vec::from_iter(objects.iter().filter_map(|it| Some((Entry::parse(&it.key)?, it.size))));
        let mut signatures = Signatures::among(&objects);
        let (((markers, segments), (sizes, rebuilds)), (manifests, (pins, proofs))) = parallel::both(
            || {
                parallel::both(
                    || (self.markers(), self.segments(SEGMENTS)),
                    || parallel::both(|| self.data_sizes(), || self.records(REBUILDS, Rebuilt::parse)),
                )
            },
            || {
                parallel::both(
                    || self.manifests(&entries, &signatures),
                    || parallel::both(|| self.pins(), || self.proofs_in(PROOFS)),
                )
            },
        );
        let essential =
            [markers.as_ref().err(), segments.as_ref().err(), sizes.as_ref().err(), rebuilds.as_ref().err()];
        let incomplete = essential.into_iter().flatten().next().cloned();
        let (unlisted_pins, unlisted_proofs) = (pins.as_ref().err().cloned(), proofs.as_ref().err().cloned());
        let (rebuilds, proofs) = (rebuilds.unwrap_or_default(), proofs.unwrap_or_default());
        let all_rebuilds = rebuilds.trusted.iter().chain(rebuilds.untrusted.iter().map(|(it, _)| it));
        let has_a_secret_rebuild = all_rebuilds.into_iter().any(|it| it.is_encrypted);
        let of_rebuilds = rebuilds.untrusted.into_iter().map(|(_, error)| error);
        [rebuilds.signatures, proofs.signatures].into_iter().for_each(|others| signatures.add(others));
        let mut reading = Reading {
            incomplete,
            unlisted_pins,
            unlisted_proofs,
            markers: markers.unwrap_or_default(),
            segments: segments.unwrap_or_default(),
            sizes: sizes.ok(),
            rebuilds: rebuilds.trusted,
            pins: pins.unwrap_or_default(),
            proofs: proofs.trusted,
            untrusted_records: of_rebuilds
                .chain(proofs.untrusted.into_iter().map(|(_, error)| error))
                .collect(),
            has_a_secret_rebuild,
            signatures,
            claims: self.listed.as_ref().and_then(|_| self.list(CLAIMS).ok()),
            ..Reading::default()
        };
        self.sort_out(&mut reading, entries.into_iter().map(|(entry, _)| entry).zip(manifests).collect());
        if self.trust.requires_signatures() {
            reading.incomplete = self.screen_chains(&mut reading).err().or(reading.incomplete);
            // Nobody signs a marker, so one alone must not pass for a lost backup.
            let Reading { markers, signers, segments, .. } = &mut reading;
            markers.retain(|it| signers.contains_key(&it.base) || segments.contains_key(&it.base));
        }
        Ok(reading)
    }
}

impl Catalog {
    pub(super) fn of(repository: &Repository, reading: &Reading) -> Self {
        let mut proofs: BTreeMap<BackupId, Vec<Proof>> = BTreeMap::new();
        reading
            .proofs
            .iter()
            .for_each(|proof| proofs.entry(proof.backup.clone()).or_default().push(proof.clone()));
        let present = || reading.manifests.iter().filter(|(entry, _)| !reading.in_flux.contains(&entry.id));
        let backup = |(entry, manifest): &(Entry, Result<Arc<Manifest>>)| Cataloged {
            signer: reading.signers.get(&entry.id).cloned(),
            distrust: reading.tolerated.get(&entry.id).cloned(),
            pinned: reading.pins.contains(&entry.id),
            proof: proofs.get(&entry.id).and_then(|proofs| last_of(proofs)).cloned(),
            has_its_files: manifest
                .as_deref()
                .ok()
                .and_then(|it| it.files.as_ref())
                .zip(reading.sizes.as_ref())
                .is_none_or(|(files, sizes)| sizes.get(&files.data.key) == Some(&files.data.size)),
            damage: manifest.as_ref().map_or_else(|error| Some(error.clone()), |it| reading.damage_of(it)),
            ..Cataloged::new(reading.chain(entry.clone(), manifest.as_deref().ok()), manifest.clone())
        };
        let untrusted = reading.untrusted.iter().filter(|(entry, ..)| !reading.in_flux.contains(&entry.id));
        let untrusted = Vec::from_iter(untrusted.map(|(entry, manifest, why)| Cataloged {
            pinned: reading.pins.contains(&entry.id),
            distrust: Some(why.clone()),
            flaws: vec![Flaw::Unsigned],
            ..Cataloged::new(reading.chain(entry.clone(), manifest.as_deref().ok()), manifest.clone())
        }));
        let is_encrypted = |entry: &Entry, manifest: &Result<Arc<Manifest>>| match manifest {
            Ok(manifest) => manifest.data.encrypted,
            Err(_) => {
                reading.sizes.as_ref().is_none_or(|sizes| sizes.contains_key(&data_key(&entry.id, true)))
            }
        };
        let ids = reading.manifests.iter().map(|(entry, _)| &entry.id);
        let orphans = reading.orphans();
        let other_ids = reading.rebuilds.iter().map(|it| &it.id).chain(orphans.iter().map(|it| &it.base.id));
        let untrusted_ids = untrusted.iter().map(Cataloged::id).filter(|id| is_plausible(id.time));
        Self {
            location: repository.location().to_owned(),
            whose: repository.whose.clone(),
            backups: present().filter(|(entry, _)| repository.covers(entry.cluster_id)).map(backup).collect(),
            lines: Vec::new(),
            rebuilds: reading
                .rebuilds
                .iter()
                .filter(|it| repository.covers(Some(it.cluster_id)))
                .cloned()
                .collect(),
            markers: reading.markers.clone(),
            proofs,
            newest_listed: ids.clone().max().cloned(),
            newest_id: ids.chain(other_ids).chain(untrusted_ids).max().cloned(),
            has_encrypted_data: present().any(|(entry, manifest)| is_encrypted(entry, manifest))
                || untrusted.iter().any(|it| is_encrypted(it.entry(), &it.manifest))
                || (present().next().is_none()
                    && reading.sizes.iter().flatten().any(|(key, _)| key.ends_with(".age")))
                || reading.has_a_secret_rebuild,
            untrusted: Untrusted {
                backups: untrusted
                    .into_iter()
                    .filter(|it| repository.covers(it.entry().cluster_id))
                    .collect(),
                segments: reading.untrusted_segments.clone(),
                records: reading.untrusted_records.clone(),
            },
            signatures: reading.signatures.clone(),
            orphans,
            claims: reading.claims.clone(),
            unlisted: reading.unlisted_pins.clone().or(reading.unlisted_proofs.clone()),
            unlisted_proofs: reading.unlisted_proofs.clone(),
            incomplete: reading.incomplete.clone(),
        }
        .judged()
    }
}

impl Cataloged {
    pub(super) fn new(chain: Chain, manifest: Result<Arc<Manifest>>) -> Self {
        Self {
            chain,
            manifest,
            signer: None,
            distrust: None,
            pinned: false,
            proof: None,
            damage: None,
            has_its_files: true,
            flaws: Vec::new(),
            is_discarded: false,
            auth_until: 0,
        }
    }
}
