//! One of Gardener's deltas: a JSON array of watch events, and then its SHA-256.

use std::collections::HashMap;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer};
use sha2::{Digest, Sha256};

use crate::database::{Change, KeyValue, Keyspace};
use crate::repository::codec::{DIGEST_LEN, read_failure};
use crate::{Error, Result};

/// Gardener ends a delta at 10 MiB by default, and at 100 MiB as it is usually deployed.
const MAX_LEN: u64 = 512 << 20;
const DELETE: u8 = 1;

#[derive(Deserialize)]
pub(super) struct Event {
    #[serde(rename = "etcdEvent")]
    event: EtcdEvent,
    /// When Gardener received it.
    pub time: DateTime<Utc>,
}

#[derive(Deserialize)]
struct EtcdEvent {
    #[serde(rename = "type", default)]
    kind: u8,
    kv: Record,
}

/// Go leaves out what is zero.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Record {
    #[serde(deserialize_with = "base64_bytes")]
    key: Vec<u8>,
    #[serde(deserialize_with = "base64_bytes")]
    value: Vec<u8>,
    create_revision: i64,
    mod_revision: i64,
    version: i64,
    lease: i64,
}

fn base64_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl Event {
    /// Its lease's TTL is in no delta.
    pub(super) fn change(&self) -> Change<'_> {
        let Record { ref key, ref value, create_revision, mod_revision, version, lease } = self.event.kv;
        let is_delete = self.event.kind == DELETE;
        let record = match is_delete {
            true => KeyValue { key, ..KeyValue::default() },
            false => KeyValue { key, create_revision, mod_revision, version, value, lease },
        };
        Change { revision: mod_revision, is_delete, record, lease_ttl: 0 }
    }

    fn is_valid(&self) -> bool {
        let Record { key, create_revision, mod_revision, version, .. } = &self.event.kv;
        let is_put = self.event.kind == 0 && *version > 0 && (1..=*mod_revision).contains(create_revision);
        !key.is_empty() && (2..i64::MAX).contains(mod_revision) && (is_put || self.event.kind == DELETE)
    }
}

/// `input` is no longer compressed. The hash counts: a failed upload can leave valid gzip around cut data.
pub(super) fn read(input: impl Read) -> Result<Vec<Event>> {
    let mut bytes: Vec<u8> = Vec::new();
    if input.take(MAX_LEN + 1).read_to_end(&mut bytes).map_err(read_failure)? as u64 > MAX_LEN {
        return Err(Error::damaged(format!("it unpacks to more than the limit of {} MiB", MAX_LEN >> 20)));
    }
    let (json, digest) = bytes.split_at(bytes.len().saturating_sub(DIGEST_LEN));
    if Sha256::digest(json)[..] != *digest {
        return Err(Error::damaged("it does not match the SHA-256 checksum at its end"));
    }
    // The parser's own message could quote a value.
    let malformed = |error: serde_json::Error| {
        Error::damaged(format!("its JSON is malformed at byte {}", error.column()))
    };
    let events: Vec<Event> = serde_json::from_slice(json).map_err(malformed)?;
    match events.iter().find(|event| !event.is_valid()) {
        Some(event) => {
            Err(Error::damaged(format!("its event of revision {} is malformed", event.event.kv.mod_revision)))
        }
        None => Ok(events),
    }
}

/// The events after the revision `reached`. They must follow on from it, and from the keys as they were then.
pub(super) fn following<'e>(events: &'e [Event], reached: i64, keyspace: &Keyspace) -> Result<&'e [Event]> {
    let events = &events[events.iter().take_while(|event| event.change().revision <= reached).count()..];
    let (mut last, mut exists): (i64, HashMap<&[u8], bool>) = (reached, HashMap::new());
    for Change { revision, is_delete, record, .. } in events.iter().map(Event::change) {
        if revision - 1 != last && (revision != last || last == reached) {
            return Err(Error::damaged(format!("it has revision {revision} in place of {}", last + 1)));
        }
        let existed = exists.insert(record.key, !is_delete).unwrap_or_else(|| keyspace.contains(record.key));
        if existed != (is_delete || record.version > 1) {
            return Err(Error::damaged(format!(
                "its revision {revision} does not follow from the keys before it, so it is of another history"
            )));
        }
        last = revision;
    }
    Ok(events)
}
