//! Deleting and copying chains, and which of them a prune must keep. None of it needs a key.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::chain::Chain;
use super::chain::Listed;
use super::merge::{FEWEST_TO_MERGE, in_order, stretches};
use super::name::{SEGMENTS, SegmentName};
use super::{Marker, Segment};
use crate::repository::layout::{Entry, Repository};
use crate::repository::manifest::BackupId;
use crate::{Error, ErrorKind, Result, parallel};

/// A job that stored changes this shortly before a backup may still be about to move on to it.
const HANDOVER: TimeDelta = TimeDelta::minutes(10);

impl Repository {
    /// The manifest must be gone already, since half a chain looks damaged. `markers` include any of this backup.
    pub(crate) fn remove_changes(&self, base: &Entry, markers: &[Marker]) -> Result<()> {
        let listed =
            self.store.list(&format!("{SEGMENTS}/{}", base.id))?.into_iter().map(|object| object.key);
        self.delete_all(&Vec::from_iter(listed.filter(|key| SegmentName::parse(key).is_some())))?;
        self.delete_all(&Vec::from_iter(
            markers.iter().filter(|marker| marker.base == base.id).map(Marker::key),
        ))
    }

    pub(crate) fn delete_all(&self, keys: &[String]) -> Result<()> {
        parallel::ahead(keys, |_| 0, |key| self.store.delete(key), |_, deleted| Ok(deleted?))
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
        let ((timeline, markers), (there, markers_there)) = parallel::both(
            || parallel::both(|| self.timeline(), || self.markers()),
            || parallel::both(|| to.segments(SEGMENTS), || to.markers()),
        );
        let (timeline, mut there, markers_there) = (timeline?, there?, markers_there?);
        for marker in
            markers?.iter().filter(|marker| backups.contains(&marker.base) && !markers_there.contains(marker))
        {
            to.create_once(&marker.key(), b"")?;
        }
        let mut copied: usize = 0;
        for chain in timeline.chains.into_iter().rev().filter(|chain| backups.contains(&chain.base.id)) {
            errors.extend(chain.require_whole().err());
            copied +=
                self.copy_chain(to, &chain, &there.remove(&chain.base.id).unwrap_or_default(), errors)?;
        }
        Ok(copied)
    }

    /// Of `there`, which this store lists, those that hold several of the chain's segments. One that is not as long as
    /// it should be is read, and deleted if it is damaged.
    fn whole_merged<'t>(&self, chain: &Chain, there: &'t [Listed]) -> Result<Vec<&'t Listed>> {
        let (id, mut whole) = (&chain.base.id, Vec::<&Listed>::new());
        for other in there
            .iter()
            .filter(|other| chain.segments.binary_search_by(|own| own.name.cmp(&other.name)).is_err())
        {
            let from = chain.segments.partition_point(|own| own.name.first < other.name.first);
            let begun = chain.segments[from..].iter().take_while(|own| own.name.first <= other.name.last);
            let sizes =
                Vec::from_iter(begun.filter(|own| own.name.last <= other.name.last).map(|own| own.size));
            if sizes.is_empty() {
                continue;
            }
            let is_plausible = other.size == Segment::merged_len(id, &other.name, sizes.into_iter())?;
            match (!is_plausible).then(|| self.read_segments(id, &other.name)) {
                Some(Err(error)) if error.kind == ErrorKind::Damaged => {
                    self.store.delete(&other.name.key(id))?
                }
                Some(Err(error)) => return Err(error),
                _ => whole.push(other),
            }
        }
        Ok(whole)
    }

    /// Writes in order, so that the copy has no hole at any moment. Many small segments are therefore merged on the way.
    fn copy_chain(
        &self,
        to: &Self,
        chain: &Chain,
        there: &[Listed],
        errors: &mut Vec<Error>,
    ) -> Result<usize> {
        let id = &chain.base.id;
        let twin = |listed: &Listed| {
            there.binary_search_by(|other| other.name.cmp(&listed.name)).ok().map(|at| &there[at])
        };
        let merged = to.whole_merged(chain, there)?;
        let is_lacking = |listed: &&Listed| match twin(listed) {
            Some(twin) => twin.size != listed.size,
            None => !merged
                .iter()
                .any(|other| other.name.holds(listed.name.first) && other.name.holds(listed.name.last)),
        };
        let lacking = Vec::from_iter(chain.segments.iter().filter(is_lacking).cloned());
        let is_repair = lacking.iter().any(|listed| twin(listed).is_some());
        let stretches = if is_repair || lacking.len() < FEWEST_TO_MERGE {
            lacking.chunks(1).collect()
        } else {
            stretches(&lacking)
        };
        let mut copied: usize = 0;
        for stretch in stretches {
            let (mut parts, mut damage): (Vec<Segment>, Vec<Error>) = Default::default();
            self.fetch(id, stretch, |_, part| match part {
                Err(error) if error.kind != ErrorKind::Damaged => Err(error),
                part => {
                    part.map_or_else(|error| damage.push(error), |part| parts.push(part));
                    Ok(())
                }
            })?;
            if damage.is_empty() && twin(&stretch[0]).is_some() {
                to.store.delete(&stretch[0].name.key(id))?;
            }
            match in_order(parts) {
                parts if parts.len() > 1 && damage.is_empty() => to.store_merged(id, &parts).map(drop)?,
                parts => {
                    parts.iter().try_for_each(|part| to.create_once(&part.name.key(id), &part.encode(id)?))?
                }
            }
            copied += stretch.len() - damage.len();
            // A prune may have taken the backup meanwhile.
            if !damage.is_empty() && self.all_entries()?.contains(&chain.base) {
                errors.append(&mut damage);
            }
        }
        Ok(copied)
    }
}
