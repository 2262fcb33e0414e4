//! A digest of the keys that exist, kept up to date change by change.
//!
//! Unlike HashKV it does not depend on compactions, so one that was stored can be compared with a cluster later.

use std::hash::{BuildHasher, RandomState};

use etcdplus_base::Result;
use sha2::{Digest, Sha256};

use super::{Database, KeyValue};

const SHARD_BITS: u32 = 13;

/// Holds 16 bytes for each key. Should two keys ever share a slot, the digest is wrong, and so matches nothing.
pub struct Keyspace {
    slots: RandomState,
    /// Each is sorted by slot. A hash table would need three times the room while it doubles.
    shards: Vec<Vec<(u64, u64)>>,
    count: u64,
    sum: u64,
}

impl Default for Keyspace {
    fn default() -> Self {
        Self { slots: RandomState::new(), shards: vec![Vec::new(); 1 << SHARD_BITS], count: 0, sum: 0 }
    }
}

impl Keyspace {
    /// Returns whether the key existed.
    pub fn put(&mut self, record: &KeyValue<'_>) -> bool {
        let mut sha = Sha256::new();
        for number in [
            record.create_revision,
            record.mod_revision,
            record.version,
            record.lease,
            record.key.len() as i64,
        ] {
            sha.update(number.to_be_bytes());
        }
        let digest = sha.chain_update(record.key).chain_update(record.value).finalize();
        let term = u64::from_be_bytes(digest.first_chunk().copied().unwrap_or_default());
        let (shard, slot, place) = self.find(record.key);
        let entries = &mut self.shards[shard];
        match place {
            Ok(at) => self.sum = self.sum.wrapping_sub(std::mem::replace(&mut entries[at].1, term)),
            Err(at) => {
                if entries.len() == entries.capacity() {
                    entries.reserve_exact(4 + entries.len() / 8);
                }
                entries.insert(at, (slot, term));
                self.count += 1;
            }
        }
        self.sum = self.sum.wrapping_add(term);
        place.is_ok()
    }

    /// Returns whether the key existed.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        let (shard, _, Ok(at)) = self.find(key) else { return false };
        (self.count, self.sum) = (self.count - 1, self.sum.wrapping_sub(self.shards[shard].remove(at).1));
        true
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.find(key).2.is_ok()
    }

    /// Its shard, its slot, and where that is or belongs.
    fn find(&self, key: &[u8]) -> (usize, u64, Result<usize, usize>) {
        let slot = self.slots.hash_one(key);
        let shard = (slot >> (64 - SHARD_BITS)) as usize;
        (shard, slot, self.shards[shard].binary_search_by_key(&slot, |entry| entry.0))
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn digest(&self) -> String {
        self.compact_digest().to_string()
    }

    pub fn compact_digest(&self) -> KeyspaceDigest {
        KeyspaceDigest { count: self.count, sum: self.sum }
    }
}

/// Cheap enough to keep for each revision. It is stored and compared as its text.
#[derive(Clone, Copy)]
pub struct KeyspaceDigest {
    count: u64,
    sum: u64,
}

/// The sum is hashed again: the difference of two sums would let one guess at a single value.
impl std::fmt::Display for KeyspaceDigest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(Sha256::digest([self.count.to_be_bytes(), self.sum.to_be_bytes()].concat())))
    }
}

impl Database {
    pub fn keyspace_at(&self, revision: i64) -> Result<Keyspace> {
        let mut keyspace = Keyspace::default();
        self.for_each_record(|at, record| {
            match at.is_tombstone {
                _ if at.main > revision => false,
                true => keyspace.delete(record.key),
                false => keyspace.put(record),
            };
            Ok(())
        })?;
        Ok(keyspace)
    }
}
