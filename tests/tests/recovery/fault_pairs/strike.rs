//! Does the faults to a cluster that has ended, and reboots it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use etcdplus_tests::{Cluster, Etcd, Port, wait_until};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::bolt::Database;
use super::evidence::Harm;
use super::faults::{Damage, Fault, File, Object};
use super::forge::forge;
use super::history::{History, copy, flush, kept_for};
use super::plan::Blow;
use crate::damage::{self, BLOCK};

/// A rebooted member that neither ends, serves nor campaigns for this long is left as it is.
const HANG: Duration = Duration::from_secs(10);
const VAIN_ELECTIONS: usize = 3;

/// Returns what it did inside the member's database, if it changed that in place.
pub(super) fn strike(
    blow: &Blow,
    History { cluster, site, truth, .. }: &mut History,
    etcd: Etcd,
    nowhere: &Port,
    random: &mut SmallRng,
) -> Option<Harm> {
    let (member, kept) = (&cluster.members[blow.member], kept_for(blow, cluster));
    let (disk, db) = (member.data_dir.clone(), member.db_path());
    let before = Database::read(&db);
    match blow.fault {
        Fault::Damaged(file, how) => spoil(files(&disk, file).last().unwrap(), how, random),
        Fault::FileFrom(file, _) => {
            files(&disk, file).iter().for_each(|path| fs::remove_file(path).unwrap());
            files(&kept, file).iter().for_each(|path| copy(path, &folder(&disk, file)));
        }
        Fault::Wrong(field) => forge(&db, field, nowhere, random),
        Fault::Wiped => member.wipe(),
        Fault::Blank => {
            member.wipe();
            cluster.launch(blow.member, etcd).wait();
        }
        Fault::DiskFrom(_) => replace(&disk, &kept),
        Fault::Swapped => {
            let other = &cluster.members[blow.peer].data_dir;
            for (from, to) in [(&disk, &kept), (other, &disk), (&kept, other)] {
                fs::rename(from, to).unwrap();
            }
        }
        Fault::FoundedEmpty => {
            member.wipe();
            let alone = format!("--initial-cluster={}={}", member.name, member.peer_url);
            found(cluster, blow.member, etcd, alone);
        }
        Fault::FoundedByForce => found(cluster, blow.member, etcd, "--force-new-cluster".into()),
        Fault::StoreGone => fs::remove_dir_all(site.store()).unwrap(),
        Fault::StoreFrom(_) => replace(&site.store(), &kept),
        Fault::NewestBackup(Object::Data, how) => spoil(&truth.backups.last().unwrap().data, how, random),
        Fault::NewestBackup(Object::Manifest, how) => {
            spoil(&truth.backups.last().unwrap().manifest, how, random)
        }
    }
    matches!(blow.fault, Fault::Damaged(File::Db, _) | Fault::Wrong(_))
        .then(|| Harm::between(&before.unwrap(), Database::read(&db)))
}

/// Launches every member, and waits until nothing more will come of it. Returns what became of each.
pub(super) fn reboot(cluster: &mut Cluster, etcd: Etcd) -> Vec<&'static str> {
    let members = 0..cluster.members.len();
    members.clone().for_each(|member| cluster.launch_as_at_first(member, etcd));
    let start = Instant::now();
    wait_until("the rebooted members settle", || {
        let fates = members.clone().map(|member| fate(cluster, member));
        fates.map(|fate| fate.or((start.elapsed() > HANG).then_some("hangs"))).collect::<Option<Vec<_>>>()
    })
}

fn fate(cluster: &mut Cluster, member: usize) -> Option<&'static str> {
    let process = cluster.process(member);
    if !process.is_running() {
        return Some("ended");
    }
    let log = process.stderr();
    if log.contains("ready to serve client requests") {
        return Some("serves");
    }
    (log.matches("is starting a new election").count() >= VAIN_ELECTIONS).then_some("campaigns")
}

fn found(cluster: &mut Cluster, member: usize, etcd: Etcd, flag: String) {
    cluster.members[member].extra_flags.push(flag);
    cluster.launch_as_at_first(member, etcd);
    cluster.members[member].extra_flags.pop();
    cluster.process(member).wait_for_line("ready to serve client requests");
    flush(cluster);
    cluster.members[member].kill();
}

fn replace(directory: &Path, by: &Path) {
    fs::remove_dir_all(directory).unwrap();
    fs::rename(by, directory).unwrap();
}

fn folder(disk: &Path, file: File) -> PathBuf {
    disk.join(if file == File::Wal { "member/wal" } else { "member/snap" })
}

/// Oldest first.
fn files(disk: &Path, file: File) -> Vec<PathBuf> {
    let is_wanted = |path: &PathBuf| match file {
        File::Db => path.ends_with("db"),
        File::Wal => path.extension().is_some_and(|it| it == "wal"),
        File::Snap => path.extension().is_some_and(|it| it == "snap"),
    };
    let all = fs::read_dir(folder(disk, file)).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<PathBuf> = all.filter(is_wanted).collect();
    paths.sort();
    paths
}

fn spoil(path: &Path, how: Damage, random: &mut SmallRng) {
    let bytes = damage::written(path);
    let at = place_in(path, &bytes, random);
    match how {
        Damage::Missing => fs::remove_file(path).unwrap(),
        Damage::Empty => damage::cut(path, 0),
        Damage::Cut => damage::cut(path, at),
        Damage::ZeroedBlock => {
            let start = at / BLOCK * BLOCK;
            damage::overwrite(path, start, &vec![0; BLOCK.min(bytes.len() - start)]);
        }
        Damage::FlippedBit => damage::overwrite(path, at, &[bytes[at] ^ 1 << random.random_range(0..8)]),
    }
}

/// A byte that is in use. None of a URL, or etcd could dial an address that is not the test's.
fn place_in(path: &Path, bytes: &[u8], random: &mut SmallRng) -> usize {
    const URL: usize = "http://127.0.0.1:12345".len();
    let pages = Database::read(path).map(|db| db.pages).unwrap_or_default();
    loop {
        let used = pages.choose(random).cloned().unwrap_or(0..bytes.len());
        let at = random.random_range(used);
        let is_in_a_url =
            || (at.saturating_sub(URL)..=at).any(|start| bytes[start..].starts_with(b"http://"));
        if at < bytes.len() && !is_in_a_url() {
            return at;
        }
    }
}
