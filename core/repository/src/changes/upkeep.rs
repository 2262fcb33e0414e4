//! Deleting and copying chains. Only a copy for other recipients needs a key.

use etcdplus_base::{Error, ErrorKind, Identities, Recipients, Result, parallel};

use super::chain::{Chain, Listed};
use super::merge::{FEWEST_TO_MERGE, in_order, stretches};
use super::name::{SEGMENTS, SegmentName};
use super::{Marker, Segment};
use crate::backup_id::BackupId;
use crate::layout::Repository;

impl Repository {
    /// The manifest must be gone already, since half a chain looks damaged.
    pub(crate) fn remove_changes(&self, base: &BackupId, markers: &[Marker]) -> Result<()> {
        let key = |key: &str| SegmentName::parse(key).map(|_| key.to_owned());
        self.delete_all(&self.parse_all(&format!("{SEGMENTS}/{base}"), key)?)?;
        self.delete_all(&Vec::from_iter(Marker::of(markers, base).iter().map(Marker::key)))
    }

    pub(crate) fn delete_all(&self, keys: &[String]) -> Result<()> {
        if keys.len() >= FEWEST_TO_MERGE && self.store.delete_together(keys) {
            return Ok(());
        }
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

    /// As `copy_chain`, but goes by revisions: what `there` holds in other objects, merged or another job's, is neither
    /// read nor stored again. So it costs no request while nothing is lacking.
    pub fn extend_chain(
        &self,
        to: &Self,
        chain: &Chain,
        there: Option<&Chain>,
        admit: impl Fn() -> Result<()>,
        errors: &mut Vec<Error>,
    ) -> Result<usize> {
        let (mut rest, mut twins) = (chain.clone(), Vec::<Listed>::new());
        if let Some(there) = there {
            let (end, end_with_auth) = (there.end().revision, there.end_with_auth());
            rest.segments.retain(|Listed { name, size }| {
                match there.segments.binary_search_by(|other| other.name.cmp(name)) {
                    Ok(at) if there.segments[at].size == *size => false,
                    Ok(at) => {
                        twins.push(there.segments[at].clone());
                        true
                    }
                    Err(_) => name.last > if name.lacks_auth_changes { end } else { end_with_auth },
                }
            });
        }
        self.copy_chain(to, &rest, &twins, admit, errors)
    }

    /// As `extend_chain`, but each segment is opened with `identities`, and stored for `recipients`. It ends at the first
    /// damage, so that the copy has no hole. Returns how many objects it has stored.
    pub fn rekey_chain(
        &self,
        to: &Self,
        chain: &Chain,
        there: Option<&Chain>,
        (identities, recipients): (&Identities, &Recipients),
    ) -> Result<usize> {
        let (id, reached) = (&chain.base.id, there.map_or(0, |there| there.end().revision));
        let lacking = Vec::from_iter(chain.segments.iter().filter(|it| it.name.last > reached).cloned());
        let stretches = stretches(&lacking);
        for stretch in &stretches {
            let mut parts: Vec<Segment> = Vec::new();
            self.fetch(id, stretch, |name, part| {
                let rekeyed = part?.rekeyed(identities, recipients);
                let mut part = rekeyed.map_err(|error| error.about(name.key(id)))?;
                part.sign_if_new(id, to.trust.key()).map(|()| parts.push(part))
            })?;
            to.store_merged(id, &in_order(parts))?;
        }
        Ok(stretches.len())
    }

    /// Writes in order, so that the copy has no hole at any moment. Many small segments are therefore merged on the way.
    /// Returns how many segments were copied. One that is damaged is left out, and added to `errors`. `admit` is asked
    /// before plaintext is stored.
    pub fn copy_chain(
        &self,
        to: &Self,
        chain: &Chain,
        there: &[Listed],
        admit: impl Fn() -> Result<()>,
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
            // What a prune has not yet deleted would lie behind a hole.
            if !damage.is_empty() && self.is_gone(&chain.base) {
                break;
            } else if parts.iter().any(|part| !part.encrypted)
                && let Err(refusal) = admit()
            {
                errors.push(refusal.about(format!("the changes of backup {id}")));
                break;
            }
            if damage.is_empty() && twin(&stretch[0]).is_some() {
                to.store.delete(&stretch[0].name.key(id))?;
            }
            match in_order(parts) {
                parts if parts.len() > 1 && damage.is_empty() => to.store_merged(id, &parts).map(drop)?,
                parts => parts.into_iter().try_for_each(|part| to.store_segment(id, part))?,
            }
            copied += stretch.len() - damage.len();
            errors.append(&mut damage);
        }
        Ok(copied)
    }
}
