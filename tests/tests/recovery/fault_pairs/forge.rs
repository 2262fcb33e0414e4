//! Makes one field of a database wrong, in place.

use std::path::Path;

use etcdplus_tests::Port;
use prost::Message;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use super::bolt::{Database, Name, big_endian, name};
use super::faults::Field;
use super::writes::{RANGE, ROLES, USER};
use crate::damage;

#[derive(Message)]
struct Lease {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(int64, tag = "2")]
    ttl: i64,
}

/// A wrong peer URL leads to `nowhere`.
pub(super) fn forge(path: &Path, field: Field, nowhere: &Port, random: &mut SmallRng) {
    let db = Database::read(path).unwrap();
    let name = record_with(field, &db, random);
    let mut value = db.get(&name).unwrap_or_else(|| panic!("no record has {field:?}")).to_vec();
    let after = |text: &[u8]| value.windows(text.len()).position(|it| it == text).unwrap() + text.len();
    let raised_by = |by: i64| big_endian(&value).saturating_add_signed(by).max(1).to_be_bytes().to_vec();
    let little_or_much = if random.random_bool(0.5) { random.random_range(1..6) } else { 100_000 };
    let (at, bytes) = match field {
        Field::KeyValue => (after(&db.key_value(&name).unwrap().value) - 1, b"X".to_vec()),
        Field::KeyName => (after(&db.key_value(&name).unwrap().key) - 1, b"X".to_vec()),
        Field::LeaseTtl => {
            let lease = Lease::decode(&value[..]).unwrap();
            // Still too long to expire, which would race with the advice.
            (0, Lease { ttl: lease.ttl / 2, ..lease }.encode_to_vec())
        }
        Field::RoleRange => (after(RANGE[1].as_bytes()) - 1, b"z".to_vec()),
        Field::UserRole => (after(ROLES[0].as_bytes()) - ROLES[0].len(), ROLES[1].into()),
        Field::PasswordHash => {
            let at = after(b"$2a$") + 40;
            (at, if value[at] == b'A' { b"B" } else { b"A" }.to_vec())
        }
        Field::AuthEnabled => (0, vec![value[0] ^ 1]),
        Field::IndexUp | Field::CompactionMark => (0, raised_by(little_or_much)),
        Field::IndexDown => (0, raised_by(-random.random_range(3..30))),
        Field::ClusterVersion => (2, vec![if random.random_bool(0.5) { value[2] - 1 } else { value[2] + 1 }]),
        Field::PeerUrl => (after(br#""peerURLs":["http://127.0.0.1:"#), nowhere.to_string().into()),
    };
    value[at..at + bytes.len()].copy_from_slice(&bytes);
    damage::overwrite(path, db.records[&name].start, &value);
}

fn record_with(field: Field, db: &Database, random: &mut SmallRng) -> Name {
    match field {
        Field::KeyValue | Field::KeyName => db.live().into_values().choose(random).unwrap().clone(),
        Field::LeaseTtl => db.names_in("lease").choose(random).unwrap().clone(),
        Field::RoleRange => name("authRoles", ROLES[0]),
        Field::UserRole | Field::PasswordHash => name("authUsers", USER),
        Field::AuthEnabled => name("auth", "authEnabled"),
        Field::IndexUp | Field::IndexDown => name("meta", "consistent_index"),
        Field::CompactionMark => name("meta", "finishedCompactRev"),
        Field::ClusterVersion => name("cluster", "clusterVersion"),
        Field::PeerUrl => db.names_in("members").choose(random).unwrap().clone(),
    }
}
