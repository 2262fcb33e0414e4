//! What the cluster acknowledged, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use etcdplus_tests::etcd_client::GetOptions;
use etcdplus_tests::{Bytes, Client, Entry, Layout, State};

use super::wal::{self, Log};

/// What a write changes, and what a doubt can name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Key(Bytes),
    Leases,
    Auth,
}

/// The cluster just after a write. A restore raises both numbers, so they never fall.
pub(super) struct Moment {
    pub(super) index: u64,
    pub(super) revision: i64,
    pub(super) changed: Vec<Subject>,
    /// The mod revision of each key.
    pub(super) keys: BTreeMap<Vec<u8>, i64>,
}

pub(super) struct Backup {
    pub(super) index: u64,
    pub(super) revision: i64,
    pub(super) manifest: PathBuf,
    pub(super) data: PathBuf,
    content: [Option<Vec<u8>>; 2],
}

impl Backup {
    pub(super) fn is_intact(&self) -> bool {
        self.content == [&self.manifest, &self.data].map(|path| fs::read(path).ok())
    }
}

#[derive(Default)]
pub(super) struct Truth {
    pub(super) state: State,
    /// Whether it works, for each user and each password that the user ever had.
    pub(super) passwords: BTreeMap<(String, String), bool>,
    pub(super) moments: Vec<Moment>,
    /// Oldest first.
    pub(super) backups: Vec<Backup>,
    /// The revision that each compaction names, by its index.
    pub(super) compactions: BTreeMap<u64, i64>,
    /// The revision that the restore gave, or 0.
    pub(super) restored_at: i64,
    pub(super) log: BTreeMap<u64, wal::Entry>,
    /// The owner of each member's log, before a restore and after it.
    pub(super) owners: Vec<Vec<Vec<u8>>>,
}

impl Truth {
    pub(super) fn last(&self) -> &Moment {
        self.moments.last().unwrap()
    }

    pub(super) fn at_revision(&self, revision: i64) -> Option<&Moment> {
        self.moments.iter().rfind(|moment| moment.revision <= revision)
    }

    pub(super) fn revision_at(&self, index: u64) -> i64 {
        self.moments.iter().rfind(|moment| moment.index <= index).map_or(0, |moment| moment.revision)
    }

    pub(super) fn changed_after(&self, index: u64) -> impl Iterator<Item = Subject> {
        self.moments.iter().filter(move |it| it.index > index).flat_map(|it| it.changed.clone())
    }

    /// Follows each write. It finds the changed keys by itself, and flushes no database.
    pub(super) fn note_write(&mut self, client: &Client, besides_keys: Option<Subject>) {
        let all = client.range([0], GetOptions::new().with_from_key());
        let entries = all.kvs().iter().map(|found| {
            let entry = Entry {
                value: Bytes(found.value().to_vec()),
                create_revision: found.create_revision(),
                mod_revision: found.mod_revision(),
                version: found.version(),
                lease: found.lease(),
            };
            (Bytes(found.key().to_vec()), entry)
        });
        let before = std::mem::replace(&mut self.state.keys, entries.collect());
        let keys = differing(&before, &self.state.keys).into_iter().cloned().map(Subject::Key);
        self.moments.push(Moment {
            index: client.status().raft_index(),
            revision: all.header().unwrap().revision(),
            changed: keys.chain(besides_keys).collect(),
            keys: self.state.keys.iter().map(|(key, entry)| (key.0.clone(), entry.mod_revision)).collect(),
        });
    }

    pub(super) fn note_password(&mut self, user: &str, password: &str) {
        self.passwords.iter_mut().filter(|((name, _), _)| name == user).for_each(|(_, works)| *works = false);
        self.passwords.insert((user.into(), password.into()), true);
    }

    /// Follows each command that may have stored a backup.
    pub(super) fn note_backups(&mut self, store: &Path) {
        let manifests = fs::read_dir(store.join("backups")).unwrap().map(|entry| entry.unwrap().path());
        for manifest in BTreeSet::from_iter(manifests) {
            if self.backups.iter().any(|known| known.manifest == manifest) {
                continue;
            }
            let name: Vec<&str> = manifest.file_stem().unwrap().to_str().unwrap().split('_').collect();
            let (data, revision) = (store.join(format!("data/{}.db.zst", name[0])), name[2].parse().unwrap());
            let content = [&manifest, &data].map(|path| Some(fs::read(path).unwrap()));
            let index = self.at_revision(revision).unwrap().index;
            self.backups.push(Backup { index, revision, manifest, data, content });
        }
    }

    /// Comes before a restore, and at the end.
    pub(super) fn note_logs(&mut self, layout: &Layout) {
        let logs: Vec<Log> = layout.members.iter().map(Log::of).collect();
        self.owners.push(logs.iter().map(|log| log.owner.clone()).collect());
        let last = self.last().index;
        let best = logs.into_iter().max_by_key(|log| log.entries.get(&last).map(|entry| entry.term)).unwrap();
        assert!(best.entries.contains_key(&last), "no log has the last write");
        self.log.extend(best.entries.into_iter().filter(|&(index, _)| index <= last));
    }
}

pub(super) fn differing<'a, K: Ord, V: PartialEq>(
    one: &'a BTreeMap<K, V>,
    other: &'a BTreeMap<K, V>,
) -> BTreeSet<&'a K> {
    one.keys().chain(other.keys()).filter(|key| one.get(key) != other.get(key)).collect()
}
