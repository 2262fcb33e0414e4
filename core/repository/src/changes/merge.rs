//! Merges the many small segments of a chain into a few objects. That needs no key: each goes in as it was stored.

use etcdplus_base::{ErrorKind, Result, failed};

use super::chain::Listed;
use super::name::{SEGMENTS, SegmentName};
use super::segment::Segment;
use crate::{BackupId, Catalog, Repository};

/// Of a merged object. It is held in memory a few times over.
const MERGED_LEN: u64 = 4 << 20;
/// Fewer are fetched in one go anyway.
pub(super) const FEWEST_TO_MERGE: usize = 16;

/// Cuts a listing into the stretches that can each become one object.
pub(super) fn stretches(segments: &[Listed]) -> Vec<&[Listed]> {
    let (mut stretches, mut rest): (Vec<&[Listed]>, &[Listed]) = (Vec::new(), segments);
    while let Some(first) = rest.first() {
        let (mut size, mut reached) = (first.size, first.name.last);
        let fits = |Listed { name, size: own }: &&Listed| {
            let follows = name.first - 1 <= reached && name.can_be_merged() && first.name.can_be_merged();
            (size, reached) = (size.saturating_add(*own), reached.max(name.last));
            follows && size <= MERGED_LEN
        };
        let (stretch, later) = rest.split_at(1 + rest[1..].iter().take_while(fits).count());
        stretches.push(stretch);
        rest = later;
    }
    stretches
}

/// Puts segments that were read from several objects into the order that merging needs.
pub(super) fn in_order(mut parts: Vec<Segment>) -> Vec<Segment> {
    parts.sort_by(|a, b| a.name.cmp(&b.name));
    parts.dedup_by(|a, b| a.name == b.name);
    parts
}

impl Repository {
    /// Merges in the chains that a job has moved on from. It does nothing where the
    /// credentials cannot delete, since all would then be stored twice.
    pub fn merge_closed(&self, catalog: &Catalog) -> Result<()> {
        let chains = Vec::from_iter(catalog.backups.iter().map(|backup| &backup.chain));
        let open = chains.iter().rposition(|chain| chain.is_followed).unwrap_or(0);
        for chain in chains[..open].iter().filter(|chain| chain.segments.len() >= FEWEST_TO_MERGE) {
            let (base, stretches) = (&chain.base.id, stretches(&chain.segments));
            if stretches.len() > chain.segments.len() / 2 {
                continue;
            } else if self.store.delete(&format!("{SEGMENTS}/{base}/probe")).is_err() {
                return Ok(());
            }
            for stretch in stretches.into_iter().filter(|stretch| stretch.len() > 1) {
                match self.merge(base, stretch) {
                    Err(_) if self.is_gone(&chain.base) => break,
                    Err(error) if error.kind == ErrorKind::Damaged => {
                        tracing::warn!("segments were not merged: {error}")
                    }
                    merged => merged?,
                }
            }
        }
        Ok(())
    }

    /// Nothing is deleted until the merged object has been read back. Only what was listed before it was written is
    /// deleted, so two runs at once cannot each take away the other's.
    fn merge(&self, base: &BackupId, stretch: &[Listed]) -> Result<()> {
        let (mut parts, mut others): (Vec<Segment>, Vec<Listed>) = Default::default();
        for listed in stretch {
            match self.spool().and_then(|spool| spool.read(base, listed)) {
                Some(own) => parts.extend(own),
                None => others.push(listed.clone()),
            }
        }
        self.fetch(base, &others, |_, part| part.map(|part| parts.push(part)))?;
        let name = self.store_merged(base, &in_order(parts))?;
        let spent = stretch.iter().filter(|listed| listed.name != name).map(|listed| listed.name.key(base));
        self.delete_all(&Vec::from_iter(spent))
    }

    /// Stores the parts as one object, and reads that back. A single one stays as it is.
    pub(crate) fn store_merged(&self, base: &BackupId, parts: &[Segment]) -> Result<SegmentName> {
        let (name, bytes) = match parts {
            [only] => (only.name.clone(), only.encode(base)?),
            _ => Segment::merge(base, parts)?,
        };
        self.create_exactly(&name.key(base), &bytes)?;
        match self.read_segments(base, &name)? {
            Some(_) => Ok(name),
            None => Err(failed!("{} is gone, just after it was written", name.key(base))),
        }
    }
}
