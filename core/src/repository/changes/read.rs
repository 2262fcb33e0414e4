//! Reads a chain's changes in order, each once, in bounded memory.

use std::collections::VecDeque;

use chrono::{DateTime, Utc};
use crc32c::crc32c_append;

use super::chain::{Chain, Changes, Listed};
use super::segment::Segment;
use crate::age_keys::Identities;
use crate::database::{Change, Database};
use crate::repository::layout::Repository;
use crate::{Error, ErrorKind, Result, parallel};

const PARALLEL_READS: usize = 16;
/// How many stored bytes are fetched at once, unless one segment is larger.
const READ_AHEAD: u64 = 16 << 20;

/// How a job saw a change.
#[derive(Clone, Copy)]
pub(crate) struct Seen {
    pub(crate) time: DateTime<Utc>,
    /// The change may be much older than `time`.
    pub(crate) is_late: bool,
    /// An earlier segment of the chain holds it too.
    pub(crate) is_repeat: bool,
}

impl Repository {
    /// Hands over the segments in order, each as it was read or with the reason why it could not be.
    pub(super) fn fetch(
        &self,
        chain: &Chain,
        mut visit: impl FnMut(&Listed, Result<Segment>) -> Result<()>,
    ) -> Result<()> {
        let mut rest = chain.segments.as_slice();
        while !rest.is_empty() {
            let mut size: u64 = 0;
            let fits = |listed: &&Listed| {
                size = size.saturating_add(listed.size);
                size <= READ_AHEAD
            };
            let (batch, later) =
                rest.split_at(rest.iter().take(PARALLEL_READS).take_while(fits).count().max(1));
            let segments = parallel::map(batch, |listed| self.segment(&chain.base.id, &listed.name));
            batch.iter().zip(segments).try_for_each(|(listed, segment)| visit(listed, segment))?;
            rest = later;
        }
        Ok(())
    }

    /// Visits the changes up to `last` that were seen from `since` on. It skips holes, and visits overlaps twice.
    pub(crate) fn scan_changes(
        &self,
        chain: &Chain,
        identities: &Identities,
        last: i64,
        since: Option<DateTime<Utc>>,
        mut visit: impl FnMut(&Change<'_>, Seen),
    ) -> Result<()> {
        let (mut chain, mut reached): (Chain, i64) = (chain.clone(), 0);
        chain.segments.retain(|Listed { name, .. }| name.first <= last && Some(name.seen_at) >= since);
        self.fetch(&chain, |Listed { name, .. }, segment| {
            let read = segment?.for_each(identities, |change, time| {
                if change.revision <= last && Some(time) >= since {
                    visit(
                        change,
                        Seen {
                            time,
                            is_late: name.late_since.is_some(),
                            is_repeat: change.revision <= reached,
                        },
                    );
                }
                Ok(())
            });
            reached = reached.max(name.last);
            read.map_err(|error| error.about(name.key(&chain.base.id)))
        })
    }

    /// Verifies the checksum of every segment, and that none is missing. That needs no key.
    pub(crate) fn check_segments(&self, chain: &Chain) -> Result<()> {
        self.fetch(chain, |_, segment| segment.map(drop))
            .map_err(|error| error.about(format!("backup {}", chain.base.id)))?;
        chain.require_whole()
    }
}

impl Changes {
    /// Visits each change after the backup's revision once, with the time at which it was seen.
    /// A damaged segment is skipped if others hold its revisions.
    pub(crate) fn for_each(
        &self,
        repository: &Repository,
        identities: &Identities,
        mut visit: impl FnMut(&Change<'_>, DateTime<Utc>) -> Result<()>,
    ) -> Result<()> {
        let Self { chain, until } = self;
        let mut reached = chain.base.revision;
        let mut overlap = Overlap::default();
        let mut damage: Option<Error> = None;
        repository.fetch(chain, |Listed { name, .. }, segment| {
            let segment = match segment {
                Err(error) if error.kind == ErrorKind::Damaged => {
                    tracing::warn!("{error}");
                    damage = Some(error);
                    return Ok(());
                }
                _ if name.first - 1 > reached => return Err(self.cut_off(reached, damage.take())),
                segment => segment?,
            };
            let mut checksums: Vec<u32> = Vec::new();
            let read = segment.for_each(identities, |change, seen_at| {
                checksums.resize((change.revision - name.first) as usize + 1, 0);
                if let Some(checksum) = checksums.last_mut() {
                    *checksum = with_change(*checksum, change);
                }
                match change.revision > reached && change.revision <= until.revision {
                    true => visit(change, seen_at),
                    false => Ok(()),
                }
            });
            read.and_then(|()| overlap.compare(name.first, &checksums))
                .map_err(|error| error.about(name.key(&chain.base.id)))?;
            reached = reached.max(name.last);
            Ok(())
        })?;
        if reached < until.revision { Err(self.cut_off(reached, damage)) } else { Ok(()) }
    }

    fn cut_off(&self, reached: i64, damage: Option<Error>) -> Error {
        damage
            .unwrap_or_else(|| Error::damaged(format!("its changes after revision {reached} are missing")))
            .next(format!("the last point before that is `{} --to-revision {reached}`", self.chain.base.id))
    }

    /// Compares the keys in `replayed` with what the job knew the cluster to hold, at the end of the last whole, valid segment.
    pub(crate) fn compare_keyspace(&self, repository: &Repository, replayed: &Database) -> Result<()> {
        let names = self.chain.segments.iter().map(|segment| &segment.name);
        let mut whole: Vec<_> = names.filter(|name| name.last <= self.until.revision).collect();
        whole.sort_by_key(|name| name.last);
        for name in whole.into_iter().rev() {
            let expected = match repository.segment(&self.chain.base.id, name) {
                // The replay has warned of it, and has found its revisions in another segment.
                Err(error) if error.kind == ErrorKind::Damaged => continue,
                segment => segment?.keyspace,
            };
            if expected == replayed.keyspace_at(name.last)?.digest() {
                break;
            }
            let revision = name.last;
            return Err(Error::damaged(format!(
                "its keys at revision {revision} are not those that the cluster had"
            )));
        }
        Ok(())
    }
}

fn with_change(checksum: u32, Change { record, .. }: &Change<'_>) -> u32 {
    let numbers =
        [record.create_revision, record.version, record.lease, record.key.len() as i64].map(i64::to_be_bytes);
    [numbers.as_flattened(), record.key, record.value].into_iter().fold(checksum, crc32c_append)
}

/// A checksum of each revision that a segment still to come may hold again.
#[derive(Default)]
struct Overlap {
    first: i64,
    checksums: VecDeque<u32>,
}

impl Overlap {
    /// Segments come by first revision, and without a hole.
    fn compare(&mut self, first: i64, checksums: &[u32]) -> Result<()> {
        self.checksums.drain(..self.checksums.len().min((first - self.first) as usize));
        self.first = first;
        if let Some(position) = self.checksums.iter().zip(checksums).position(|(ours, theirs)| ours != theirs)
        {
            let revision = first + position as i64;
            return Err(Error::damaged(format!("it differs from another segment at revision {revision}"))
                .next(format!(
                    "restore to an earlier point, or from a backup taken after revision {revision}"
                )));
        }
        self.checksums.extend(checksums.iter().skip(self.checksums.len()));
        Ok(())
    }
}
