//! A digest of the keys that exist, kept up to date change by change.
//!
//! Unlike HashKV it does not depend on compactions, so one that was stored can be compared with a cluster later.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use sha2::{Digest, Sha256};

use super::{Database, KeyValue};
use crate::Result;

/// Holds 16 bytes for each key. Should two keys ever share a slot, the digest is wrong, and so matches nothing.
#[derive(Default)]
pub(crate) struct Keyspace {
    slots: RandomState,
    terms: HashMap<u64, u64>,
    sum: u64,
}

impl Keyspace {
    /// Returns whether the key existed.
    pub(crate) fn put(&mut self, record: &KeyValue<'_>) -> bool {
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
        let replaced = self.terms.insert(self.slots.hash_one(record.key), term);
        self.sum = self.sum.wrapping_add(term).wrapping_sub(replaced.unwrap_or(0));
        replaced.is_some()
    }

    /// Returns whether the key existed.
    pub(crate) fn delete(&mut self, key: &[u8]) -> bool {
        let removed = self.terms.remove(&self.slots.hash_one(key));
        self.sum = self.sum.wrapping_sub(removed.unwrap_or(0));
        removed.is_some()
    }

    pub(crate) fn contains(&self, key: &[u8]) -> bool {
        self.terms.contains_key(&self.slots.hash_one(key))
    }

    pub(crate) fn count(&self) -> u64 {
        self.terms.len() as u64
    }

    /// The sum is hashed again: the difference of two sums would let one guess at a single value.
    pub(crate) fn digest(&self) -> String {
        hex::encode(Sha256::digest([self.count().to_be_bytes(), self.sum.to_be_bytes()].concat()))
    }
}

impl Database {
    pub(crate) fn keyspace_at(&self, revision: i64) -> Result<Keyspace> {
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
