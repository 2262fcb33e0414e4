//! One seeded fault in any file of one disk. `ETCDPLUS_DAMAGE_SEEDS=FIRST..END` runs other seeds, and counts them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs};

use etcdplus_tests::{Cluster, Etcd, Member, Setup, Site, State, full_matrix};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::damage::{self, BLOCK, put_keys};
use crate::scene::{assert_cluster_is, seeded};

fn seeds() -> Range<u64> {
    match env::var("ETCDPLUS_DAMAGE_SEEDS") {
        Ok(range) => {
            range.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap()).unwrap()
        }
        Err(_) => 0..if full_matrix() { 20 } else { 3 },
    }
}

/// A cluster after a power cut, what it held, and what was done to one of its disks.
fn damaged(members: usize, seed: u64) -> (Cluster, Site, State, String) {
    let mut random = SmallRng::seed_from_u64(seed);
    let etcd = [Etcd::V3_4, Etcd::V3_7][seed as usize % 2];
    let (cluster, site) = seeded(Setup::members(members).flag("--snapshot-count=60"), etcd);
    let (client, victim) = (cluster.client(), &cluster.members[random.random_range(0..members)]);
    put_keys(&client, 0..80);
    // Half of the logs do not reach back to an empty database, and half of those have a backup to go on from.
    if random.random_bool(0.5) {
        site.run("backup create").ok();
        site.run("restore latest").ok();
        if random.random_bool(0.5) {
            fs::remove_dir_all(site.store()).unwrap();
        }
    }
    put_keys(&client, 60..140);
    victim.pause();
    let older: BTreeMap<PathBuf, Vec<u8>> =
        damage::files(victim).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    victim.resume();
    put_keys(&client, 120..200);
    client.delete_prefix("/k/001");
    let state = State::of(&client);
    cluster.kill_all();
    let done = spoil(victim, &older, &mut random);
    let label = format!("seed {seed}, etcd {}, {done}", etcd.minor());
    println!("{label}");
    (cluster, site, state, label)
}

fn spoil(member: &Member, older: &BTreeMap<PathBuf, Vec<u8>>, random: &mut SmallRng) -> String {
    let snaps: Vec<PathBuf> = damage::files(member)
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == "snap"))
        .collect();
    let path: &Path = match random.random_range(0..5) {
        0 => &snaps[random.random_range(0..snaps.len())],
        1 | 2 => &member.db_path(),
        _ => &damage::wal(member),
    };
    let bytes = damage::written(path);
    let at = random.random_range(0..bytes.len());
    let done = match (random.random_range(0..5), older.get(path)) {
        (0, _) => {
            ("a flipped bit", damage::overwrite(path, at, &[bytes[at] ^ 1 << random.random_range(0..8)]))
        }
        (1, _) => ("a zeroed block", damage::overwrite(path, at / BLOCK * BLOCK, &[0; BLOCK])),
        (2, _) => ("a cut", damage::cut(path, at)),
        (3, Some(older)) => ("an older copy", fs::write(path, older).unwrap()),
        _ => ("removed", fs::remove_file(path).unwrap()),
    };
    format!("{}: {}", path.extension().map_or("db".into(), |it| it.to_string_lossy()), done.0)
}

#[test]
fn with_one_damaged_disk_of_three_no_flag_is_needed_and_nothing_is_lost() {
    for seed in seeds() {
        let (cluster, site, state, label) = damaged(3, seed);
        assert_eq!(site.json("recover")["warnings"], serde_json::json!([]), "{label}");
        assert_cluster_is(&cluster, &[0, 1, 2], &state);
        println!("three: exact, {label}");
    }
}

#[test]
fn a_damaged_lone_member_comes_back_exact_or_says_what_is_in_doubt() {
    for seed in seeds() {
        let (cluster, site, state, label) = damaged(1, seed);
        let first = site.run("recover -w json");
        let needs_salvage = !first.status.success();
        let outcome = match needs_salvage {
            true => {
                first.exits(3).mentions("--allow salvage");
                site.json("recover --allow salvage")
            }
            false => first.json(),
        };
        cluster.wait_healthy();
        let differences = State::of(&cluster.client()).differences(&state);
        let warnings = outcome["warnings"].to_string();
        let is_in_doubt = ["may be", "are missing", "cannot be ruled out", "is cut off"]
            .iter()
            .any(|it| warnings.contains(it));
        assert!(differences.is_empty() || is_in_doubt, "{label}: {warnings}\n{differences:#?}");
        let result = if differences.is_empty() { "exact" } else { "in doubt" };
        println!("lone: {result}, salvage {needs_salvage}, {label}");
    }
}
