//! Damage to a stopped member's files, and clusters to do it to.

use std::fs::{self, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Client, Cluster, Etcd, Layout, Member, Setup, Site, State};

use crate::scene::seeded;

pub(crate) const BLOCK: usize = 4096;
/// The logs of these tests end long before the 64 MB that etcd allocates.
const WRITTEN: u64 = 4 << 20;

/// Under this a log no longer holds all that the database does, so it cannot stand in for it.
pub(crate) fn restored(members: usize, etcd: Etcd) -> (Cluster, Site) {
    let (cluster, site) = seeded(Setup::members(members), etcd);
    put_keys(&cluster.client(), 0..100);
    site.run("backup create").ok();
    site.run("restore latest").ok();
    fs::remove_dir_all(site.store()).unwrap();
    (cluster, site)
}

pub(crate) fn value(number: usize) -> String {
    format!("value-{number:04}-{}", "v".repeat(200))
}

pub(crate) fn put_keys(client: &Client, numbers: Range<usize>) {
    numbers.for_each(|number| _ = client.put(format!("/k/{number:04}"), value(number)));
}

/// Stops the members once each has written all to its database, and returns what they held.
pub(crate) fn flush_and_kill(layout: &Layout) -> State {
    let running = layout.running();
    let states: Vec<State> = running.iter().map(|&member| State::of(&layout.client_of(member))).collect();
    running.iter().for_each(|&member| layout.client_of(member).defragment());
    layout.kill_all();
    states.into_iter().next().unwrap()
}

pub(crate) fn files(member: &Member) -> Vec<PathBuf> {
    let list = |dir: &str| {
        fs::read_dir(member.data_dir.join(dir)).into_iter().flatten().map(|entry| entry.unwrap().path())
    };
    let mut all: Vec<PathBuf> = list("member/snap").chain(list("member/wal")).collect();
    all.retain(|path| path.extension().is_none_or(|extension| extension != "tmp"));
    all.sort();
    all
}

pub(crate) fn wal(member: &Member) -> PathBuf {
    files(member)
        .into_iter()
        .rfind(|path| path.extension().is_some_and(|extension| extension == "wal"))
        .unwrap()
}

/// Up to its last byte that is not zero.
pub(crate) fn written(path: &Path) -> Vec<u8> {
    let file = fs::File::open(path).unwrap();
    let mut bytes = vec![0; file.metadata().unwrap().len().min(WRITTEN) as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    bytes
}

#[track_caller]
pub(crate) fn find(path: &Path, text: &str) -> Vec<usize> {
    let bytes = written(path);
    let found: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(text.as_bytes())).collect();
    assert!(!found.is_empty(), "{} does not hold {text}", path.display());
    found
}

pub(crate) fn overwrite(path: &Path, at: usize, bytes: &[u8]) {
    OpenOptions::new().write(true).open(path).unwrap().write_all_at(bytes, at as u64).unwrap();
}

pub(crate) fn cut(path: &Path, len: usize) {
    OpenOptions::new().write(true).open(path).unwrap().set_len(len as u64).unwrap();
}

/// Every block that holds the value of this key.
pub(crate) fn zero_blocks_of(path: &Path, number: usize) {
    for at in find(path, &format!("value-{number:04}")) {
        overwrite(path, at / BLOCK * BLOCK, &[0; BLOCK]);
    }
}

/// One bit in the value of this key, which leaves the database well-formed.
pub(crate) fn flip_a_value(member: &Member, number: usize) {
    for at in find(&member.db_path(), &format!("value-{number:04}")) {
        overwrite(&member.db_path(), at, b"w");
    }
}
