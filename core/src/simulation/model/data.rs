//! A member's database, as a value and as a real bbolt file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};

use crc32c::crc32c_append;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Id;
use crate::bolt::Writer;
use crate::database::{Alarm, Database, KeyValue, KvHash, Member, Revision, Summary, bucket};
use crate::fuzz_target::file_of;
use crate::release::{Minor, Version};

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

/// The smallest that bbolt takes.
pub(crate) const PAGE_SIZE: usize = 1024;

/// No key is put twice or deleted, so a compaction removes no record.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Data {
    /// By revision.
    pub(crate) keys: BTreeMap<i64, String>,
    pub(crate) compact_revision: i64,
    pub(crate) raft_index: u64,
    pub(crate) members: Vec<Member>,
    pub(crate) removed: Vec<Id>,
    pub(crate) alarms: Vec<Alarm>,
    pub(crate) cluster_version: Option<Minor>,
    pub(crate) storage_version: Option<Minor>,
    pub(crate) downgrade: Option<Minor>,
}

/// What a raft entry holds.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Nothing,
    Put(String),
    Compact(i64),
    Raise(Alarm),
    Disarm(Alarm),
    /// Adds the member, or replaces the one with its ID.
    Member(Member),
    Remove(Id),
    ClusterVersion(Version),
    Downgrade(Option<Version>),
}

impl Data {
    pub(crate) fn revision(&self) -> i64 {
        self.keys.keys().next_back().copied().unwrap_or(1).max(self.compact_revision)
    }

    pub(crate) fn member(&self, id: Id) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub(crate) fn voters(&self) -> impl Iterator<Item = Id> {
        self.members.iter().filter(|member| !member.is_learner).map(|member| member.id)
    }

    pub(super) fn apply(&mut self, change: &Change) {
        self.raft_index += 1;
        match change.clone() {
            Change::Nothing => {}
            Change::Put(key) => drop(self.keys.insert(self.revision() + 1, key)),
            Change::Compact(revision) => self.compact_revision = self.compact_revision.max(revision),
            Change::Raise(alarm) => self.alarms.push(alarm),
            Change::Disarm(alarm) => self.alarms.retain(|other| *other != alarm),
            Change::Member(member) => {
                self.members.retain(|other| other.id != member.id);
                self.members.push(member);
            }
            Change::Remove(id) => {
                self.members.retain(|member| member.id != id);
                self.removed.push(id);
            }
            Change::ClusterVersion(version) => self.cluster_version = Some(version.minor),
            Change::Downgrade(target) => self.downgrade = target.map(|target| target.minor),
        }
    }

    fn records(&self, up_to: i64) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.keys.range(..=up_to).map(|(&at, key)| {
            let (key, mut bytes) = (key.as_bytes(), Vec::new());
            KeyValue { key, create_revision: at, mod_revision: at, version: 1, value: b"v", lease: 0 }
                .encode(&mut bytes);
            (Revision::mark(at).encode(), bytes)
        })
    }

    pub(super) fn hash(&self, revision: i64) -> KvHash {
        let add =
            |hash: u32, (key, value): (Vec<u8>, Vec<u8>)| crc32c_append(crc32c_append(hash, &key), &value);
        let hash = self.records(revision).fold(crc32c_append(0, bucket::KEY), add);
        KvHash { hash, revision, compact_revision: self.compact_revision }
    }

    pub(super) fn summary(&self) -> Summary {
        Summary {
            revision: self.revision(),
            compact_revision: self.compact_revision,
            raft_index: self.raft_index,
            cluster_version: self.cluster_version.map(Version::from),
            storage_version: self.storage_version.map(Version::from),
            downgrade_target: self.downgrade.map(Version::from),
            has_raft_state: false,
            members: self.members.clone(),
            removed_members: self.removed.clone(),
            alarms: self.alarms.clone(),
            auth_enabled: false,
            auth_revision: None,
            size: 16 * PAGE_SIZE as u64,
        }
    }

    pub(super) fn read(bytes: &[u8]) -> Self {
        let database = Database::of_file(&file_of(bytes).unwrap()).unwrap();
        let mut keys: BTreeMap<i64, String> = BTreeMap::new();
        let add = |at: Revision, record: &KeyValue<'_>| {
            keys.insert(at.main, record.key.escape_ascii().to_string());
            Ok(())
        };
        database.for_each_record(add).unwrap();
        let (summary, minor) = (database.summary, |version: Option<Version>| version.map(|it| it.minor));
        Self {
            keys,
            compact_revision: summary.compact_revision,
            raft_index: summary.raft_index,
            members: summary.members,
            removed: summary.removed_members,
            alarms: summary.alarms,
            cluster_version: minor(summary.cluster_version),
            storage_version: minor(summary.storage_version),
            downgrade: minor(summary.downgrade_target),
        }
    }

    /// Alarms, removed members and a downgrade are left out: a rebuild drops them.
    pub(super) fn bytes(&self) -> Vec<u8> {
        let version = |key: &str, minor: Option<Minor>| Some((key.into(), minor?.stored_form().into_bytes()));
        let mut meta = Entries::from([("consistent_index".into(), self.raft_index.to_be_bytes().into())]);
        meta.extend(version("storageVersion", self.storage_version));
        let mark = ("finishedCompactRev".into(), Revision::mark(self.compact_revision).encode());
        meta.extend((self.compact_revision > 0).then_some(mark));
        let member = |it: &Member| {
            let stored = json!({ "id": it.id.0, "name": it.name, "peerURLs": it.peer_urls, "isLearner": it.is_learner });
            (it.id.to_string().into_bytes(), stored.to_string().into_bytes())
        };
        let file = file_of(&[]).unwrap();
        let mut writer = Writer::create(&file, PAGE_SIZE);
        for (name, entries) in [
            (bucket::CLUSTER, Entries::from_iter(version("clusterVersion", self.cluster_version))),
            (bucket::KEY, self.records(i64::MAX).collect()),
            (bucket::MEMBERS, self.members.iter().map(member).collect()),
            (bucket::META, meta),
        ] {
            writer.write_entries(name, &entries).unwrap();
        }
        writer.commit().unwrap();
        bytes_of(&file)
    }
}

pub(crate) fn bytes_of(mut file: &File) -> Vec<u8> {
    let mut bytes: Vec<u8> = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    bytes
}
