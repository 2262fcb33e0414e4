//! Reads etcd's database without the product's code.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use prost::Message;

use crate::damage::BLOCK;

const HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: usize = 1;
const LEAF: usize = 2;
const DEEPEST: usize = 8;
const REVISION_BYTES: usize = 17;

/// A bucket, and a key in it.
pub(super) type Name = (String, Vec<u8>);

#[derive(Clone, PartialEq, Message)]
pub(super) struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(super) mod_revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub(super) value: Vec<u8>,
}

pub(super) struct Database {
    bytes: Vec<u8>,
    /// Where each value is in the file.
    pub(super) records: BTreeMap<Name, Range<usize>>,
    /// The used part of each page that is in use.
    pub(super) pages: Vec<Range<usize>>,
}

impl Database {
    /// `None` unless it is well-formed.
    pub(super) fn read(path: &Path) -> Option<Self> {
        let mut db = Self { bytes: fs::read(path).ok()?, records: BTreeMap::new(), pages: Vec::new() };
        let (_, root) = db.meta(0)?.max(db.meta(BLOCK)?);
        db.page(root, None, 0)?;
        let decodes = |name: &Name| name.1.len() >= REVISION_BYTES && db.key_value(name).is_some();
        let is_well_formed = db.names_in("key").all(decodes);
        is_well_formed.then_some(db)
    }

    pub(super) fn get(&self, name: &Name) -> Option<&[u8]> {
        self.records.get(name).map(|place| &self.bytes[place.clone()])
    }

    pub(super) fn names_in(&self, bucket: &str) -> impl Iterator<Item = &Name> {
        self.records.keys().filter(move |name| name.0 == bucket)
    }

    pub(super) fn key_value(&self, name: &Name) -> Option<KeyValue> {
        KeyValue::decode(self.get(name)?).ok()
    }

    /// The newest record of each key that is not deleted.
    pub(super) fn live(&self) -> BTreeMap<Vec<u8>, &Name> {
        let newest = self.names_in("key").map(|name| (self.key_value(name).unwrap().key, name));
        let mut live = BTreeMap::from_iter(newest);
        live.retain(|_, name| name.1.len() == REVISION_BYTES);
        live
    }

    pub(super) fn revision(&self) -> i64 {
        self.names_in("key").last().map_or(0, |name| big_endian(&name.1) as i64)
    }

    pub(super) fn index(&self) -> u64 {
        self.get(&name("meta", "consistent_index")).map_or(0, big_endian)
    }

    fn number(&self, at: usize, width: usize) -> Option<usize> {
        let bytes = self.bytes.get(at..at + width)?;
        Some(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    /// Its transaction and its root page.
    fn meta(&mut self, page: usize) -> Option<(usize, usize)> {
        let at = page + HEADER;
        let fnv = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let checksum = self.bytes.get(at..at + 56)?.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        self.pages.push(page..at + 64);
        (self.number(at + 56, 8)? as u64 == checksum).then_some(())?;
        self.number(at + 48, 8).zip(self.number(at + 16, 8))
    }

    fn page(&mut self, id: usize, bucket: Option<&str>, depth: usize) -> Option<()> {
        let at = id.checked_mul(BLOCK).filter(|&at| at < self.bytes.len())?;
        (depth < DEEPEST && self.number(at, 8)? == id).then_some(())?;
        let end = self.node(at, bucket, depth)?;
        self.pages.push(at..end);
        Some(())
    }

    /// Returns where its content ends. Without a bucket, the node lists buckets.
    fn node(&mut self, at: usize, bucket: Option<&str>, depth: usize) -> Option<usize> {
        let kind = self.number(at + 8, 2).filter(|kind| [BRANCH, LEAF].contains(kind))?;
        let mut end = at + HEADER;
        for element in (0..self.number(at + 10, 2)?).map(|nth| at + HEADER + nth * ELEMENT) {
            if kind == BRANCH {
                end = element + self.number(element, 4)? + self.number(element + 4, 4)?;
                self.page(self.number(element + 8, 8)?, bucket, depth + 1)?;
                continue;
            }
            let key_at = element + self.number(element + 4, 4)?;
            let value_at = key_at + self.number(element + 8, 4)?;
            end = value_at + self.number(element + 12, 4)?;
            let key = self.bytes.get(key_at..end)?[..value_at - key_at].to_vec();
            if let Some(bucket) = bucket {
                let name = (bucket.to_owned(), key);
                self.records.last_key_value().is_none_or(|(last, _)| *last < name).then_some(())?;
                self.records.insert(name, value_at..end);
                continue;
            }
            let bucket = String::from_utf8(key).ok()?;
            match self.number(value_at, 8)? {
                0 => _ = self.node(value_at + 16, Some(&bucket), depth + 1)?,
                root => self.page(root, Some(&bucket), depth + 1)?,
            }
        }
        Some(end)
    }
}

pub(super) fn name(bucket: &str, key: &str) -> Name {
    (bucket.into(), key.into())
}

/// The number in the first eight bytes.
pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |first| u64::from_be_bytes(*first))
}
