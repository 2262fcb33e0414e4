//! The write-ahead log: writes a new cluster's first segment, and finds where an existing log ends.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;
use serde::{Deserialize, Serialize};

use super::raft::{ConfState, Entry, HardState, Metadata, Record, SnapshotMark};
use super::v2::V2Request;
use crate::database::Founding;
use crate::error::IoContext;
use crate::{Error, Id, Result, files};

pub(super) const FIRST_SEGMENT: &str = "0000000000000000-0000000000000000.wal";

const METADATA: i64 = 1;
const ENTRY: i64 = 2;
const HARD_STATE: i64 = 3;
const CRC: i64 = 4;
const SNAPSHOT: i64 = 5;

const SECTOR_LEN: usize = 512;
const MAX_RECORD_LEN: u64 = 256 << 20;

/// Frames records: a length word, the record, and zeros up to a multiple of 8.
pub(super) struct Encoder {
    pub bytes: Vec<u8>,
    pub crc: u32,
}

impl Encoder {
    pub(super) fn push(&mut self, kind: i64, data: Option<Vec<u8>>) {
        self.crc = crc32c::crc32c_append(self.crc, data.as_deref().unwrap_or_default());
        let record = Record { kind, crc: self.crc, data }.encode_to_vec();
        let padding = record.len().next_multiple_of(8) - record.len();
        let padding_mark: u64 = if padding > 0 { (0x80 | padding as u64) << 56 } else { 0 };
        self.bytes.extend((record.len() as u64 | padding_mark).to_le_bytes());
        self.bytes.extend(record);
        self.bytes.extend(&[0; 8][..padding]);
    }
}

/// A log with no entries, which starts at the founding snapshot.
pub(super) fn founding_segment(founding: &Founding, member_id: Id) -> Vec<u8> {
    let (term, index) = (Founding::TERM, founding.raft_index);
    let conf_state = Some(ConfState { voters: founding.voters(), auto_leave: false });
    let mut log = Encoder { bytes: Vec::new(), crc: 0 };
    log.push(CRC, None);
    log.push(
        METADATA,
        Some(Metadata { member_id: member_id.0, cluster_id: founding.cluster_id.0 }.encode_to_vec()),
    );
    log.push(SNAPSHOT, Some(SnapshotMark::default().encode_to_vec()));
    log.push(HARD_STATE, Some(HardState { term, vote: 0, commit: index }.encode_to_vec()));
    log.push(SNAPSHOT, Some(SnapshotMark { index, term, conf_state }.encode_to_vec()));
    log.bytes
}

pub(super) fn segments(dir: &Path) -> Result<Vec<PathBuf>> {
    Ok(files::list(dir)?
        .into_iter()
        .filter(|path| path.extension().is_some_and(|ending| ending == "wal"))
        .collect())
}

/// Whether the log is a founding segment and nothing more. It then holds no data.
pub(super) fn is_unused(dir: &Path) -> bool {
    segments(dir).is_ok_and(|found| found == [dir.join(FIRST_SEGMENT)])
        && Log::read(dir)
            .is_ok_and(|log| log.is_some_and(|log| log.metadata.is_some() && log.last_entry == (0, 0)))
}

/// Whose log it is, and how far it goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogState {
    pub(crate) member_id: Id,
    pub(crate) cluster_id: Id,
    /// The term and index of the last entry, committed or not. Raft orders logs by them.
    pub(crate) last_term: u64,
    pub(crate) last_index: u64,
    pub(crate) commit: u64,
}

impl LogState {
    /// Whether this log would win an election over `other`, and yet lacks entries that `other` knows to be committed.
    /// Members that have started afresh from empty directories get the old cluster ID, and such logs.
    pub(crate) fn would_undo(&self, other: &Self) -> bool {
        self.cluster_id == other.cluster_id
            && self.last_term > other.last_term
            && self.last_index < other.commit
    }
}

/// A log, read to its end.
#[derive(Default)]
pub(super) struct Log {
    metadata: Option<Metadata>,
    hard_state: HardState,
    /// The term and index of the last entry.
    last_entry: (u64, u64),
    snapshots: Vec<SnapshotMark>,
    /// The last entries that hold a v2 request: one that etcd made for itself, and any other.
    pub last_v2_metadata: u64,
    pub last_v2_request: u64,
    crc: u32,
    /// Where the last whole record of the last segment ends.
    end: u64,
}

impl Log {
    /// `None` if there is no segment. A write that was torn at the very end is passed over, as etcd does.
    pub(super) fn read(dir: &Path) -> Result<Option<Self>> {
        let segments = segments(dir)?;
        let mut log = Self::default();
        for (position, path) in segments.iter().enumerate() {
            log.read_segment(path, position == 0, position + 1 == segments.len())?;
        }
        Ok(Some(log).filter(|_| !segments.is_empty()))
    }

    pub(super) fn state(&self) -> Result<LogState> {
        let metadata = self.metadata.as_ref().ok_or_else(|| Error::damaged("the WAL names no member"))?;
        // A snapshot from the leader replaces a log that is behind it, but counts only once committed.
        let snapshots = self.snapshots.iter().filter(|mark| mark.index <= self.hard_state.commit);
        let (last_term, last_index) =
            snapshots.map(|mark| (mark.term, mark.index)).fold(self.last_entry, Ord::max);
        Ok(LogState {
            member_id: Id(metadata.member_id),
            cluster_id: Id(metadata.cluster_id),
            last_term,
            last_index,
            commit: self.hard_state.commit,
        })
    }

    /// The index from which etcd replays the log at start.
    pub(super) fn replay_start(&self) -> u64 {
        self.snapshots
            .iter()
            .map(|mark| mark.index)
            .filter(|&index| index <= self.hard_state.commit)
            .max()
            .unwrap_or(0)
    }

    /// Appends a hard state that commits every entry to the log in `dir`, which is the one that was read.
    pub(super) fn commit_all(&self, dir: &Path) -> Result<()> {
        let LogState { last_term, last_index, .. } = self.state()?;
        let hard_state =
            HardState { term: self.hard_state.term.max(last_term), commit: last_index, ..self.hard_state };
        let mut tail = Encoder { bytes: Vec::new(), crc: self.crc };
        tail.push(HARD_STATE, Some(hard_state.encode_to_vec()));
        let path = segments(dir)?.pop().ok_or_else(|| Error::damaged("the WAL has no segment"))?;
        let file = File::options().write(true).open(&path).cannot("open", &path)?;
        file.set_len(self.end).and_then(|()| file.write_all_at(&tail.bytes, self.end)).cannot("write", &path)
    }

    fn accept_entry(&mut self, entry: &Entry) {
        self.last_entry = (entry.term, entry.index);
        match entry.data.as_deref().filter(|_| entry.kind == 0).and_then(V2Request::find) {
            Some(request) if request.is_metadata() => self.last_v2_metadata = entry.index,
            Some(_) => self.last_v2_request = entry.index,
            None => {}
        }
    }

    fn read_segment(&mut self, path: &Path, is_first: bool, is_last: bool) -> Result<()> {
        let file = File::open(path).cannot("read", path)?;
        let size = file.metadata().cannot("read", path)?.len();
        let mut reader = BufReader::with_capacity(1 << 16, file);
        let mut frame: Vec<u8> = Vec::new();
        self.end = 0;
        while self.end + 8 <= size {
            let mut word = [0; 8];
            reader.read_exact(&mut word).cannot("read", path)?;
            let len = u64::from_le_bytes(word) & (u64::MAX >> 8);
            let (start, padded_len) = (self.end + 8, len.next_multiple_of(8));
            let damaged = || Error::damaged(format!("{} is damaged at byte {}", path.display(), start - 8));
            if len == 0 || (is_last && len <= MAX_RECORD_LEN && start + padded_len > size) {
                break;
            }
            if len > MAX_RECORD_LEN || start + padded_len > size {
                return Err(damaged());
            }
            frame.resize(padded_len as usize, 0);
            reader.read_exact(&mut frame).cannot("read", path)?;
            match self.accept(&frame[..len as usize], is_first && self.end == 0) {
                Some(()) => self.end = start + padded_len,
                None if is_last && has_unwritten_sector(&frame, start) => break,
                None => return Err(damaged()),
            }
        }
        Ok(())
    }

    /// Takes in one record, or returns `None` if it is not sound. The first one sets the running CRC.
    fn accept(&mut self, bytes: &[u8], is_first: bool) -> Option<()> {
        let record = Record::decode(bytes).ok()?;
        let data = record.data.as_deref().unwrap_or_default();
        if record.crc != crc32c::crc32c_append(self.crc, data) && !(is_first && record.kind == CRC) {
            return None;
        }
        match record.kind {
            METADATA => self.metadata = Some(Metadata::decode(data).ok()?),
            // An entry with a lower index replaces all that followed it.
            ENTRY => self.accept_entry(&Entry::decode(data).ok()?),
            HARD_STATE => self.hard_state = HardState::decode(data).ok()?,
            SNAPSHOT => self.snapshots.push(SnapshotMark::decode(data).ok()?),
            CRC => {}
            _ => return None,
        }
        self.crc = record.crc;
        Some(())
    }
}

/// Segments are filled with zeros beforehand, so a write that a crash tore leaves a sector of them.
fn has_unwritten_sector(frame: &[u8], offset: u64) -> bool {
    let (first, rest) = frame.split_at((SECTOR_LEN - offset as usize % SECTOR_LEN).min(frame.len()));
    std::iter::once(first).chain(rest.chunks(SECTOR_LEN)).any(|sector| sector.iter().all(|&byte| byte == 0))
}
