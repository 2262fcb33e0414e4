//! A cluster that lost its data, or was put back to an older state, and went on under its old addresses.

use serde::{Deserialize, Serialize};

use super::layout::{Entry, Repository};
use super::manifest::{BackupId, Manifest};
use crate::Result;

/// The last stored point from before the cluster went back. Each later backup of that cluster repeats it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    pub backup: BackupId,
    /// That the backup, or its changes, reach.
    pub revision: i64,
    /// The first backup that was taken afterwards.
    pub noticed_by: BackupId,
}

impl Manifest {
    /// Whether the cluster had just gone back, or had not yet made up for the revisions that it lost.
    pub fn is_set_back(&self) -> bool {
        self.setback
            .as_ref()
            .is_some_and(|setback| setback.noticed_by == self.id || self.revision < setback.revision)
    }
}

impl Repository {
    /// The words that name the stored point from before the cluster went back, if it had by `manifest`, and that
    /// point's revision. Older versions recorded no setback, so the revisions in the listing count too.
    pub(crate) fn better_than(&self, manifest: &Manifest) -> Result<Option<(String, i64)>> {
        let entries = self.all_entries()?;
        let recorded = manifest.setback.as_ref().and_then(|setback| {
            Some((entries.iter().find(|entry| entry.id == setback.backup)?, setback.revision))
        });
        let is_higher = |entry: &&Entry| {
            entry.id < manifest.id
                && entry.cluster_id.is_some()
                && entry.cluster_id == manifest.cluster_id
                && entry.revision > manifest.revision
        };
        let listed = entries.iter().filter(is_higher).max_by_key(|entry| entry.revision);
        let better = recorded.or(listed.map(|entry| (entry, entry.revision)));
        Ok(better.map(|(entry, revision)| (reference_to(entry, revision), revision)))
    }
}

/// As `restore` takes it.
pub(crate) fn reference_to(backup: &Entry, revision: i64) -> String {
    match revision > backup.revision {
        true => format!("{} --to-revision {revision}", backup.id),
        false => backup.id.to_string(),
    }
}
