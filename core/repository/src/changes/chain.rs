//! A full backup and its segments, as listings show them.

use std::collections::BTreeMap;
use std::io::Read;

use chrono::{DateTime, SecondsFormat, Utc};
use derive_more::Display;
use etcdplus_base::{Result, damaged, failed};
use etcdplus_storage::Error as StoreError;
use serde::Serialize;

use super::name::{MARKERS, Marker, SEGMENTS, SegmentName};
use super::segment::{MAX_STORED_LEN, Segment};
use crate::backup_id::BackupId;
use crate::clock;
use crate::layout::{Entry, Repository};

/// A revision, and a time by which it had been written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display)]
#[display("revision {revision} ({})", exact(*time))]
pub struct Moment {
    pub revision: i64,
    pub time: DateTime<Utc>,
}

/// The time in a form that `--to-time` takes, with nothing rounded.
pub(super) fn exact(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listed {
    pub name: SegmentName,
    pub size: u64,
}

#[derive(Debug, Clone)]
pub struct Chain {
    pub base: Entry,
    /// When its backup was taken.
    pub(crate) began_at: DateTime<Utc>,
    pub(crate) follows: Vec<BackupId>,
    /// Whether it has a marker or a segment.
    pub is_followed: bool,
    /// Of the catalog. Within one, a revision means one state.
    pub line: usize,
    /// The revisions of that line after this one were discarded by a restore.
    pub kept_until: i64,
    /// By first revision. They overlap where several jobs ran.
    pub segments: Vec<Listed>,
}

/// What `backup list` and `backup show` say about a backup's changes.
#[derive(Debug, Clone, Serialize)]
pub struct ChainSummary {
    /// The last revision that can be restored, and when it was seen.
    pub revision: i64,
    pub time: DateTime<Utc>,
    pub segments: usize,
    pub size: u64,
    /// A segment is missing, so that those after it are of no use.
    pub broken: bool,
}

/// The part of a chain that a source applies to its backup.
#[derive(Debug, Clone)]
pub struct Changes {
    pub(crate) chain: Chain,
    pub until: Moment,
    /// Whether a damaged segment is an error even if others hold its revisions.
    pub(crate) is_strict: bool,
}

impl Chain {
    /// IDs never go back, so once a clock was ahead, those of later backups are ahead too. Only then is `created_at`
    /// asked for the manifest's time.
    pub(crate) fn new(
        base: Entry,
        segments: Vec<Listed>,
        created_at: impl FnOnce() -> Option<DateTime<Utc>>,
    ) -> Self {
        let first_seen = segments.first().map(|segment| segment.name.seen_at);
        let is_valid = |time: &DateTime<Utc>| {
            clock::is_plausible(*time) && first_seen.is_none_or(|seen| clock::is_in_order(*time, seen))
        };
        let began_at =
            Some(base.id.time).filter(is_valid).or_else(|| created_at().filter(is_valid)).or(first_seen);
        Self {
            began_at: began_at.unwrap_or(base.id.time),
            base,
            follows: Vec::new(),
            is_followed: false,
            line: 0,
            kept_until: i64::MAX,
            segments,
        }
    }

    pub fn start(&self) -> Moment {
        Moment { revision: self.base.revision, time: self.began_at }
    }

    /// The last point that the segments reach without a hole.
    pub fn end(&self) -> Moment {
        let reach =
            |end: Moment, Listed { name, .. }: &Listed| match name.holds(end.revision.saturating_add(1)) {
                true => Moment { revision: name.last, time: clock::advance(end.time, name.seen_at) },
                false => end,
            };
        self.segments.iter().filter(|segment| segment.size > 0).fold(self.start(), reach)
    }

    /// The last revision at which a job saw the users, the roles and the auth state that the backup has.
    pub(crate) fn end_with_auth(&self) -> i64 {
        let names = self.segments.iter().map(|segment| &segment.name);
        let confirmed = names.filter(|name| !name.lacks_auth_changes).map(|name| name.last).max();
        confirmed.unwrap_or(0).clamp(self.base.revision, self.end().revision)
    }

    /// The last point that was ever stored, whether or not it can be reached.
    pub fn furthest(&self) -> Moment {
        let last = self.segments.iter().map(|segment| &segment.name).max_by_key(|name| name.last);
        let last = last.filter(|name| name.last > self.base.revision);
        last.map_or(self.start(), |name| Moment { revision: name.last, time: name.seen_at })
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.furthest().revision > self.end().revision
    }

    pub fn require_whole(&self) -> Result<()> {
        let (id, end) = (&self.base.id, self.end().revision);
        match self.segments.iter().find(|segment| segment.name.last > end) {
            None => Ok(()),
            Some(later) => Err(damaged!(
                "backup {id}: its changes from revision {} to {} are missing",
                end + 1,
                if later.size > 0 { later.name.first - 1 } else { later.name.last }
            )
            .next(format!("the last point before that is `{id} --to-revision {end}`"))),
        }
    }

    pub(crate) fn summary(&self) -> Option<ChainSummary> {
        let Moment { revision, time } = self.end();
        let size = self.segments.iter().fold(0, |sum: u64, segment| sum.saturating_add(segment.size));
        let segments = self.segments.len();
        (segments > 0).then(|| ChainSummary { revision, time, segments, size, broken: self.is_broken() })
    }

    /// The changes up to a revision that it reaches. The time is that of the segment, so it may be a little late.
    pub(crate) fn up_to(mut self, revision: i64) -> Option<Changes> {
        self.segments.retain(|segment| segment.name.first <= revision);
        let holders = self.segments.iter().filter(|segment| segment.name.holds(revision));
        let time = holders.map(|segment| segment.name.seen_at).min()?;
        (revision > self.base.revision).then_some(Changes {
            chain: self,
            until: Moment { revision, time },
            is_strict: false,
        })
    }
}

impl Changes {
    /// About how much they add to the database.
    pub(crate) fn plain_size(&self) -> u64 {
        let (mut reached, mut size): (i64, u64) = (self.chain.base.revision, 0);
        for Listed { name, .. } in &self.chain.segments {
            if name.last > reached {
                (reached, size) = (name.last, size.saturating_add(name.plain_size));
            }
        }
        size
    }
}

impl Repository {
    pub fn markers(&self) -> Result<Vec<Marker>> {
        self.parse_all(MARKERS, Marker::parse)
    }

    /// The segments below `folder`, by backup.
    pub(crate) fn segments(&self, folder: &str) -> Result<BTreeMap<BackupId, Vec<Listed>>> {
        let mut chains: BTreeMap<BackupId, Vec<Listed>> = BTreeMap::new();
        for object in self.list(folder)? {
            if let Some((base, name)) = SegmentName::parse(&object.key) {
                chains.entry(base).or_default().push(Listed { name, size: object.size });
            }
        }
        Ok(chains)
    }

    /// One backup's segments as they are now, without what a catalog adds.
    pub fn chain(&self, base: &Entry) -> Result<Chain> {
        let list = || {
            let mut listed = self.segments(&format!("{SEGMENTS}/{}", base.id))?;
            let mut segments = listed.remove(&base.id).unwrap_or_default();
            self.screen(&base.id, &mut segments)?;
            let created_at = || Some(self.manifest(base, &[]).manifest.ok()?.created_at);
            Ok(Chain::new(base.clone(), segments, created_at))
        };
        // A listing that runs beside a job can miss one new segment and show the next.
        list().and_then(|chain: Chain| if chain.is_broken() { list() } else { Ok(chain) })
    }

    /// Reads a stored object whole, and verifies its checksum and its signatures. That needs no private key. `None` if it is gone.
    pub(super) fn read_segments(&self, base: &BackupId, name: &SegmentName) -> Result<Option<Vec<Segment>>> {
        let key = name.key(base);
        let verify = |parts: Vec<Segment>| match self.trust.required() {
            Some(signers) => parts.into_iter().map(|part| part.verified(signers)).collect(),
            None => Ok(parts),
        };
        let read = || {
            let input = match self.store.read(&key, 0, None) {
                Err(StoreError::NotFound(_)) => return Ok(None),
                input => input?,
            };
            let mut bytes: Vec<u8> = Vec::new();
            let read = input.take(MAX_STORED_LEN + 1).read_to_end(&mut bytes);
            match read.map_err(|error| failed!("cannot read it: {error}"))? as u64 {
                0..=MAX_STORED_LEN => Segment::decode(base, name, bytes).and_then(verify).map(Some),
                _ => Err(damaged!("it is larger than the limit of {} GiB", MAX_STORED_LEN >> 30)),
            }
        };
        read().map_err(|error| error.about(&key))
    }

    /// Adds a segment to the chain of `base`.
    pub fn store_segment(&self, base: &BackupId, mut segment: Segment) -> Result<()> {
        segment.sign_if_new(base, self.trust.key())?;
        let bytes = segment.encode(base)?;
        self.create_exactly(&segment.name.key(base), &bytes)?;
        self.spool().inspect(|spool| spool.add(base, &segment.name, &bytes));
        Ok(())
    }

    /// A name says what the object holds, so one that is there already is as good as ours.
    pub fn create_once(&self, key: &str, content: &[u8]) -> Result<()> {
        match self.store.create(key, content) {
            Err(StoreError::AlreadyExists(_)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
