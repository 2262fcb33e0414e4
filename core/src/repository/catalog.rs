//! Which backup a REF means.

use std::collections::BTreeMap;

use super::layout::{Entry, Repository};
use super::manifest::Manifest;
use crate::{Error, ErrorKind, Id, Result, shell};

pub(crate) const LATEST: &str = "latest";
const MAX_CANDIDATES_SHOWN: usize = 8;

impl Repository {
    pub(crate) fn resolve(&self, reference: &str) -> Result<Entry> {
        self.find(reference)?.ok_or_else(|| self.no_such_backup(reference))
    }

    pub(crate) fn no_such_backup(&self, reference: &str) -> Error {
        match reference {
            LATEST => Error::failed(format!("{} holds no backup that can be `latest`", self.location())),
            _ => Error::failed(format!("no backup in {} has the id or label {reference:?}", self.location())),
        }
        .next(format!(
            "check the store, and see what is there with `etcdctl-plus backup list --store {}`",
            shell::quote(self.location())
        ))
    }

    /// By `latest`, an id, the start of one, or a label.
    pub(crate) fn find(&self, reference: &str) -> Result<Option<Entry>> {
        if reference.is_empty() {
            return Err(
                Error::usage("the REF is empty").next("give a backup's id or label, `latest`, or a file")
            );
        }
        let entries = self.entries()?;
        if reference == LATEST {
            return Ok(self
                .latest_of(&entries)?
                .and_then(|latest| entries.into_iter().find(|entry| entry.id == latest.id)));
        }
        if let Some(exact) = entries.iter().find(|entry| entry.id.to_string() == reference) {
            return Ok(Some(exact.clone()));
        }
        let mut matches: Vec<Entry> = Vec::new();
        for (manifest, entry) in self.manifests(&entries).into_iter().zip(entries) {
            let label = manifest
                .inspect_err(|error| tracing::warn!("{error}"))
                .ok()
                .and_then(|manifest| manifest.label);
            if entry.id.to_string().starts_with(reference) || label.as_deref() == Some(reference) {
                matches.push(entry);
            }
        }
        if matches.len() > 1 {
            let newest: Vec<String> =
                matches.iter().rev().take(MAX_CANDIDATES_SHOWN).map(|entry| entry.id.to_string()).collect();
            return Err(Error::usage(format!(
                "{reference:?} is ambiguous: it matches {} backups",
                matches.len()
            ))
            .next(format!("give a whole id; the newest are {}", newest.join(", "))));
        }
        Ok(matches.pop())
    }

    /// The newest backup that a restore should take. It reads only as many manifests as it must.
    pub(crate) fn latest(&self) -> Result<Option<Manifest>> {
        self.latest_of(&self.entries()?)
    }

    pub(crate) fn latest_of(&self, entries: &[Entry]) -> Result<Option<Manifest>> {
        refuse_interleaved(entries)?;
        for (position, entry) in entries.iter().enumerate().rev() {
            let earlier = &entries[..position];
            let manifest = self.manifest(entry).map_err(|error| match error.kind {
                ErrorKind::Damaged => error.next(self.advise_on_damage(earlier)),
                _ => error,
            })?;
            let is_behind = || {
                earlier
                    .iter()
                    .any(|other| other.cluster_id == entry.cluster_id && other.revision > entry.revision)
            };
            if !(manifest.safety || (manifest.stale && is_behind())) {
                return Ok(Some(manifest));
            }
        }
        Ok(None)
    }

    /// The newest backup, if it is of a cluster that has none of these peer URLs, and no backup has one of these IDs.
    /// A store that cannot be read shows nothing.
    pub(crate) fn foreign_to(&self, peer_urls: &[&str], ids: &[Id]) -> Option<Manifest> {
        let entries = self.entries().ok()?;
        if entries.iter().any(|entry| entry.cluster_id.is_some_and(|id| ids.contains(&id))) {
            return None;
        }
        let newest = self.manifest(entries.iter().rfind(|entry| entry.cluster_id.is_some())?).ok()?;
        (!newest.has_peer_among(peer_urls)).then_some(newest)
    }

    /// The clusters whose newest backup has one of these peer URLs. They stand in where no disk names the cluster.
    pub(crate) fn clusters_at(&self, peer_urls: &[&str]) -> Vec<Id> {
        let entries = self.entries().unwrap_or_default();
        let newest: BTreeMap<Id, &Entry> =
            entries.iter().filter_map(|entry| Some((entry.cluster_id?, entry))).collect();
        let is_there =
            |entry: &Entry| self.manifest(entry).is_ok_and(|manifest| manifest.has_peer_among(peer_urls));
        newest.into_iter().filter(|(_, entry)| is_there(entry)).map(|(id, _)| id).collect()
    }

    /// The warning for a backup that was taken elsewhere, and would join those of an unrelated cluster.
    pub(crate) fn warning_for_foreign_backup(&self, new: &Manifest) -> Option<String> {
        let foreign = self.foreign_to(&new.peer_urls(), &Vec::from_iter(new.cluster_id))?;
        Some(format!(
            "{} holds the backups of another cluster, {}, which shares no member with backup {}; `latest` may now \
             mean either, so unless one cluster replaced the other, delete this backup there and use another store",
            self.location(),
            foreign.cluster_id?,
            new.id
        ))
    }

    /// Of the newest backup that has one.
    pub(crate) fn newest_cluster_id(&self) -> Option<Id> {
        self.entries().ok()?.iter().rev().find_map(|entry| entry.cluster_id)
    }

    /// The highest revision that any client of this history is known to have seen.
    pub(crate) fn highest_revision(&self) -> Result<Option<i64>> {
        let entries = self.all_entries()?;
        // The follower of a cluster that was since rewound may have got further than any after it.
        let of_changes = self.leading_chains(&entries)?.into_iter().map(|chain| chain.furthest().revision);
        Ok(entries.iter().map(|entry| entry.revision).chain(of_changes).max())
    }
}

/// One cluster following another is a restore. One that comes back after another is a second cluster.
pub(crate) fn refuse_interleaved(entries: &[Entry]) -> Result<()> {
    let mut runs: Vec<Id> = entries.iter().filter_map(|entry| entry.cluster_id).collect();
    runs.dedup();
    match (1..runs.len()).find(|&position| runs[..position].contains(&runs[position])) {
        None => Ok(()),
        Some(position) => Err(Error::refused(format!(
            "backups of the clusters {} and {} interleave in this store",
            runs[position],
            runs[position - 1]
        ))
        .next("pick one with --cluster-id, and give each cluster a store of its own")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::repository::BackupId;

    fn entries(clusters: &[u64]) -> Vec<Entry> {
        let entry = |&id: &u64| Entry {
            id: BackupId::at(chrono::Utc::now()),
            cluster_id: Some(Id(id)).filter(|_| id > 0),
            revision: 1,
        };
        clusters.iter().map(entry).collect()
    }

    #[test]
    fn clusters_may_follow_each_other_but_not_interleave() {
        assert!(refuse_interleaved(&entries(&[1, 0, 1, 2, 2, 3])).is_ok());
        assert!(refuse_interleaved(&entries(&[1, 2, 0, 1])).is_err());
    }
}
