//! A database as JSON Lines, with nothing in it that depends on an etcd version. docs/dump.md specifies the lines.

mod load;
mod write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use load::{load, looks_like_dump};

use crate::Id;
use crate::release::Version;

const KIND: &str = "etcdctl-plus-dump";
const FORMAT: u32 = 1;
const AUTH_REVISION: &[u8] = b"authRevision";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Line {
    Header(Header),
    Lease {
        id: Id,
        ttl: i64,
        remaining_ttl: i64,
    },
    /// `no_password` is null for a user that was made before that option existed.
    User {
        name: String,
        password_hash: String,
        roles: Vec<String>,
        no_password: Option<bool>,
    },
    Role {
        name: String,
        permissions: Vec<Permission>,
    },
    Put {
        revision: i64,
        sub: i64,
        key: Bytes,
        value: Bytes,
        create_revision: i64,
        version: i64,
        lease: Option<Id>,
    },
    Delete {
        revision: i64,
        sub: i64,
        key: Bytes,
    },
    /// The checksum is of all lines before it, each without the white space around it and ended by one LF.
    Trailer {
        leases: u64,
        users: u64,
        roles: u64,
        records: u64,
        sha256: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Header {
    kind: String,
    format: u32,
    /// What a restore writes for, unless it is told otherwise.
    etcd_version: Version,
    revision: i64,
    compact_revision: i64,
    raft_index: u64,
    auth_enabled: bool,
    auth_revision: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Permission {
    access: Access,
    key: Bytes,
    range_end: Bytes,
}

/// In the order of etcd's numbers.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Access {
    Read,
    Write,
    ReadWrite,
}

/// Base64 in the file.
struct Bytes(Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// The stored form of a put. The record that etcdutl adds for a bump has no key, and no revision of its own.
fn put_record<'a>(
    revision: i64,
    key: &'a [u8],
    value: &'a [u8],
    create_revision: i64,
    version: i64,
    lease: Option<Id>,
) -> super::KeyValue<'a> {
    let mod_revision = if key.is_empty() { 0 } else { revision };
    super::KeyValue {
        key,
        create_revision,
        mod_revision,
        version,
        value,
        lease: lease.map_or(0, |id| id.0.cast_signed()),
    }
}
