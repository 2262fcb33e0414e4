//! Deleting and copying chains, and which of them a prune must keep. None of it needs a key.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::chain::Chain;
use super::name::{SEGMENTS, SegmentName};
use crate::repository::layout::{Entry, Repository};
use crate::repository::manifest::BackupId;
use crate::{Error, ErrorKind, Result, parallel};

const PARALLEL_DELETES: usize = 16;
/// A job that stored changes this shortly before a backup may still be about to move on to it.
const HANDOVER: TimeDelta = TimeDelta::minutes(10);

impl Repository {
    /// The manifest must be gone already, since half a chain looks damaged.
    pub(crate) fn remove_changes(&self, base: &Entry) -> Result<()> {
        let keys: Vec<String> =
            self.chain(base)?.segments.iter().map(|listed| listed.name.key(&base.id)).collect();
        for keys in keys.chunks(PARALLEL_DELETES) {
            parallel::map(keys, |key| self.store.delete(key)).into_iter().collect::<Result<(), _>>()?;
        }
        let markers = self.markers()?.into_iter().filter(|marker| marker.base == base.id);
        Ok(markers.into_iter().try_for_each(|marker| self.store.delete(&marker.key()))?)
    }

    /// Every segment and marker, with the backup that it belongs to. They are written after its manifest.
    pub(crate) fn change_objects(&self) -> Result<Vec<(BackupId, String)>> {
        let segments = self.store.list(SEGMENTS)?.into_iter();
        let segments = segments.filter_map(|object| Some((SegmentName::parse(&object.key)?.0, object.key)));
        Ok(segments
            .chain(self.markers()?.into_iter().map(|marker| (marker.base.clone(), marker.key())))
            .collect())
    }

    /// The backups that must stay for the sake of their changes, each with the reason.
    pub(crate) fn needed_by_changes(&self) -> Result<Vec<(BackupId, String)>> {
        let entries = self.entries()?;
        let Some(newest) = entries.iter().rfind(|entry| entry.cluster_id.is_some()) else {
            return Ok(Vec::new());
        };
        let mut needed: Vec<(BackupId, String)> = Vec::new();
        let taken_at = self.chain_of(newest.clone(), Vec::new()).began_at;
        let recent = self.recent_chains(&entries)?;
        for (age, chain) in recent.iter().rev().enumerate().filter(|(_, chain)| chain.base != *newest) {
            let end = chain.furthest();
            let newer = &recent[recent.len() - age..];
            let is_unmatched = newer
                .iter()
                .all(|newer| newer.furthest().revision < end.revision || chain.is_rewound_by(newer));
            let is_followed = age == 0 && end.time + HANDOVER > taken_at;
            if is_unmatched && end.revision > newest.revision {
                needed.push((chain.base.id.clone(), format!("its changes reach revision {}", end.revision)));
            } else if is_followed && chain.base.cluster_id == newest.cluster_id {
                needed.push((chain.base.id.clone(), "a job may still be adding changes to it".to_owned()));
            }
        }
        Ok(needed)
    }

    /// Copies what `to` lacks of the changes of these backups, whose manifests are there. Returns how many
    /// segments that was. One that is damaged is left out, and added to `errors`.
    pub(crate) fn copy_changes(
        &self,
        to: &Self,
        backups: &BTreeSet<&BackupId>,
        errors: &mut Vec<Error>,
    ) -> Result<usize> {
        let (timeline, mut there) = (self.timeline()?, to.segments(SEGMENTS)?);
        let markers_there = to.markers()?;
        for marker in self
            .markers()?
            .iter()
            .filter(|marker| backups.contains(&marker.base) && !markers_there.contains(marker))
        {
            to.create_once(&marker.key(), b"")?;
        }
        let mut copied: usize = 0;
        for chain in timeline.chains.into_iter().rev().filter(|chain| backups.contains(&chain.base.id)) {
            let id = chain.base.id.clone();
            let sizes: BTreeMap<SegmentName, u64> =
                there.remove(&id).into_iter().flatten().map(|listed| (listed.name, listed.size)).collect();
            errors.extend(chain.require_whole().err());
            let segments =
                chain.segments.into_iter().filter(|listed| sizes.get(&listed.name) != Some(&listed.size));
            let lacking = Chain { segments: segments.collect(), ..chain };
            // In order, so that the copy has no hole at any moment.
            self.fetch(&lacking, |listed, segment| {
                let key = listed.name.key(&id);
                match segment {
                    Ok(segment) => {
                        if sizes.contains_key(&listed.name) {
                            to.store.delete(&key)?;
                        }
                        to.create_once(&key, &segment.encode(&id)?)?;
                        copied += 1;
                    }
                    Err(error) if error.kind != ErrorKind::Damaged => return Err(error),
                    // A prune has taken the backup meanwhile.
                    Err(_) if !self.all_entries()?.contains(&lacking.base) => {}
                    Err(error) => errors.push(error),
                }
                Ok(())
            })?;
        }
        Ok(copied)
    }
}
