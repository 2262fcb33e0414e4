//! What a database holds, in a form that is equal on all members at one raft index.
//!
//! HashKV leaves out leases and auth, and depends on how far a compaction has got.

use std::collections::BTreeMap;

use crc32c::{crc32c, crc32c_append};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::live_keys::LiveKeys;
use super::records::{self, Lease, User};
use super::{Database, KeyValue, Revision, bucket, summary};
use crate::Result;

/// Keys under further prefixes are counted together, under the empty one.
const MAX_PREFIXES: usize = 200;
const PREFIXES_SHOWN: usize = 8;

/// How many entries there are, and a sum that does not depend on their order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Tally {
    count: u64,
    sum: u64,
}

impl Tally {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        // A CRC is linear, so two changes could cancel each other in a sum of plain ones.
        let crc = u64::from(crc32c(key)) << 32 | u64::from(crc32c_append(crc32c(key), value));
        let mixed = (crc ^ crc >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (self.count, self.sum) = (self.count + 1, self.sum.wrapping_add(mixed ^ mixed >> 32));
    }
}

/// Keys, by their first two directories.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefixes(BTreeMap<String, Tally>);

impl Prefixes {
    pub(super) fn add(&mut self, key: &[u8], record: &[u8]) {
        let slashes = key.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/');
        let end = slashes.take(2).last().map_or(0, |(at, _)| at + 1);
        let prefix = key[..end.min(100)].escape_ascii().to_string();
        let has_room = self.0.len() < MAX_PREFIXES || self.0.contains_key(&prefix);
        self.0.entry(if has_room { prefix } else { String::new() }).or_default().add(key, record);
    }

    pub(crate) fn count(&self) -> u64 {
        self.0.values().map(|tally| tally.count).sum()
    }
}

/// As in "12 keys (/a/ 10, others 2)".
impl std::fmt::Display for Prefixes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut largest: Vec<(&String, u64)> = self
            .0
            .iter()
            .filter(|(prefix, _)| !prefix.is_empty())
            .map(|(prefix, tally)| (prefix, tally.count))
            .collect();
        largest.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        largest.truncate(PREFIXES_SHOWN);
        write!(f, "{} {}", self.count(), if self.count() == 1 { "key" } else { "keys" })?;
        let others = self.count() - largest.iter().map(|(_, count)| count).sum::<u64>();
        let mut parts: Vec<String> =
            largest.iter().map(|(prefix, count)| format!("{count} under {prefix}")).collect();
        if parts.is_empty() {
            return Ok(());
        }
        parts.extend((others > 0).then(|| format!("{others} elsewhere")));
        write!(f, " ({})", parts.join(", "))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) revision: i64,
    pub(crate) keys: Prefixes,
    leases: Tally,
    /// Users, roles, and whether auth is on.
    auth: Tally,
    /// The records that are not compacted, and the names of the buckets.
    history: Tally,
    /// 3.4 salts a password on each member anew.
    passwords: Tally,
    /// The first revision after the compaction that has no record.
    pub(crate) missing_revision: Option<i64>,
}

impl Content {
    /// Whether clients would read the same from both, now.
    pub(crate) fn has_the_data_of(&self, other: &Self) -> bool {
        self.differences(other).is_empty()
    }

    /// Of two with the same data: in how many of the parts that may differ on healthy members they agree.
    pub(crate) fn likeness(&self, other: &Self) -> usize {
        usize::from((self.revision, self.history) == (other.revision, other.history))
            + usize::from(self.passwords == other.passwords)
    }

    /// Names the parts that differ.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let (ours, theirs) = (&self.keys.0, &other.keys.0);
        let prefixes = ours.keys().chain(theirs.keys().filter(|prefix| !ours.contains_key(*prefix)));
        let keys = prefixes.filter(|prefix| ours.get(*prefix) != theirs.get(*prefix)).take(PREFIXES_SHOWN);
        keys.map(|prefix| if prefix.is_empty() { "keys".to_owned() } else { format!("keys under {prefix}") })
            .chain((self.leases != other.leases).then(|| "leases".to_owned()))
            .chain((self.auth != other.auth).then(|| "users or roles".to_owned()))
            .collect()
    }
}

impl Database {
    /// Does all that `check` does.
    pub(crate) fn content(&self) -> Result<Content> {
        let compacted = self.summary.compact_revision;
        let mut content = Content { revision: self.summary.revision, ..Content::default() };
        let mut previous = Revision::mark(compacted.max(1));
        self.for_each_live_record(|at, record, bytes, is_live| {
            if is_live {
                content.keys.add(record.key, bytes);
            }
            if at.main > compacted {
                content.history.add(&at.encode(), bytes);
                content.missing_revision =
                    content.missing_revision.or(previous.gap_before(at).map(|gap| *gap.start()));
                previous = at;
            }
        })?;
        self.bolt
            .bucket_names()
            .filter(|name| !bucket::ALL.contains(name))
            .for_each(|name| content.history.add(name, b""));
        self.bolt.for_each(bucket::LEASE, |key, value| {
            let lease = Lease { remaining_ttl: 0, ..records::decode("a lease", value)? };
            content.leases.add(key, &lease.encode_to_vec());
            Ok(())
        })?;
        self.bolt.for_each(bucket::AUTH_USERS, |key, value| {
            let mut user: User = records::decode("a user", value)?;
            content.passwords.add(key, &std::mem::take(&mut user.password_hash));
            user.options.take_if(|options| !options.no_password);
            content.auth.add(key, &user.encode_to_vec());
            Ok(())
        })?;
        summary::entries(&self.bolt, bucket::AUTH_ROLES)?
            .iter()
            .for_each(|(key, value)| content.auth.add(key, value));
        content.auth.add(summary::AUTH_ENABLED, &[u8::from(self.summary.auth_enabled)]);
        Ok(content)
    }

    /// The keys that were last written up to `revision`, and those written later.
    pub(crate) fn keys_around(&self, revision: i64) -> Result<(Prefixes, Prefixes)> {
        let (mut earlier, mut later) = (Prefixes::default(), Prefixes::default());
        self.for_each_live_record(|at, record, bytes, is_live| {
            if is_live {
                (if at.main <= revision { &mut earlier } else { &mut later }).add(record.key, bytes);
            }
        })?;
        Ok((earlier, later))
    }

    /// Checks the database, and then visits each record, with whether it is the newest of a key that exists.
    fn for_each_live_record(
        &self,
        mut visit: impl FnMut(Revision, &KeyValue<'_>, &[u8], bool),
    ) -> Result<()> {
        let mut live = LiveKeys::default();
        self.check_with(|at, record, _| live.observe(at, record.key))?;
        let (mut kept, mut position) = (live.into_positions().peekable(), 0);
        self.bolt.for_each(bucket::KEY, |key, value| {
            let (at, record) = records::decode_record(key, value)?;
            // What etcdutl adds for a revision bump is no key.
            visit(at, &record, value, kept.next_if_eq(&position).is_some() && !record.key.is_empty());
            position += 1;
            Ok(())
        })
    }
}
