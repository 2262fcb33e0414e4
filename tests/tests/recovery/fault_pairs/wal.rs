//! Reads etcd's log without the product's code. No log here outgrows its first file.

use std::collections::BTreeMap;

use etcdplus_tests::Member;
use prost::Message;

use crate::damage;

const METADATA: i64 = 1;
const ENTRY: i64 = 2;
const LONGEST_RECORD: usize = 1 << 16;

#[derive(Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(uint32, tag = "2")]
    crc: u32,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Entry {
    #[prost(uint64, tag = "2")]
    pub(super) term: u64,
    #[prost(uint64, tag = "3")]
    index: u64,
    #[prost(bytes = "vec", tag = "4")]
    data: Vec<u8>,
}

/// A log, up to its first bad record.
#[derive(Default)]
pub(super) struct Log {
    /// The IDs of its member and its cluster.
    pub(super) owner: Vec<u8>,
    pub(super) entries: BTreeMap<u64, Entry>,
    /// Nothing follows a bad record, so it may just be torn.
    pub(super) looks_whole: bool,
}

impl Log {
    pub(super) fn of(member: &Member) -> Self {
        let mut log = Self::default();
        let is_wal = |path: &std::path::PathBuf| path.extension().is_some_and(|it| it == "wal");
        let Some(path) = damage::files(member).into_iter().find(is_wal) else { return log };
        let mut bytes = damage::written(&path);
        let written = bytes.len();
        bytes.resize(written + 2 * LONGEST_RECORD, 0);
        let (mut at, mut crc) = (0, 0);
        while at < written {
            let frame = u64::from_le_bytes(*bytes[at..].first_chunk().unwrap());
            let (length, padding) = ((frame << 8 >> 8) as usize, (frame >> 56 & 7) as usize);
            at += 8;
            if !(1..LONGEST_RECORD).contains(&length) {
                break;
            }
            let record = Record::decode(&bytes[at..at + length]).ok();
            at += length + padding;
            let Some(record) = record.filter(|it| it.crc == crc32c(crc, &it.data)) else { break };
            crc = record.crc;
            match (record.kind, Entry::decode(&record.data[..])) {
                (METADATA, _) => log.owner = record.data,
                (ENTRY, Ok(entry)) => {
                    log.entries.split_off(&entry.index);
                    log.entries.insert(entry.index, entry);
                }
                _ => {}
            }
        }
        log.looks_whole = at >= written;
        log
    }
}

fn crc32c(previous: u32, bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!previous, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}
