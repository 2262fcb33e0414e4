//! `cluster defrag` and `cluster clean`, and what all operations share: the prompt and `--dry-run`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Etcd, Layout, Setup, Site, State, product, wait_until};

use crate::scene::{assert_cluster_is, back_up_and_move_on, full, minors, moved_aside, pids, seeded};

#[test]
fn defrag_clears_nospace_only_once_there_is_room() {
    for etcd in minors(&[Etcd::V3_4]) {
        let (cluster, site) = full(etcd);
        let client = cluster.client();
        client.delete_prefix("/filler/");
        let state = State::of(&client);
        let leader = cluster.leader();
        let steps = site.steps("cluster defrag");
        assert!(steps[2].contains(&format!("m{leader}")) || cluster.leader() != leader, "{steps:?}");

        // The deleted values are still there, as history.
        site.run("cluster defrag").exits(1).mentions("--compact");
        site.run("cluster defrag --if-free-above 99").exits(1).mentions("the NOSPACE alarm stays");
        assert!(!client.alarms().is_empty());
        site.run("cluster defrag --compact").ok();
        assert_eq!(client.alarms(), []);
        assert!((0..3).all(|member| cluster.client_of(member).status().db_size() < 2_000_000));
        assert_cluster_is(&cluster, &[0, 1, 2], &state);
        client.put("/writable", "again");
    }
}

#[test]
fn defrag_with_only_an_endpoint_takes_the_members_with_enough_free_room() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_6);
    let client = cluster.client();
    (0..16).for_each(|n| _ = client.put(format!("/filler/{n}"), vec![0; 500_000]));
    let by_endpoint = |words: &str| {
        product()
            .words("cluster defrag --yes -w json")
            .words(words)
            .args(cluster.access_to(0).flags())
            .envs(Site::VARIABLES)
    };
    let revision = client.delete_prefix("/filler/");
    assert_eq!(site.json("cluster defrag --if-free-above 90")["changed"], false);
    assert_eq!(by_endpoint("--if-free-above 90%").run().ok().json()["changed"], false);
    client.compact(revision);
    wait_until("every member has freed its pages", || {
        (0..3).all(|member| {
            // Pages count as free only after later commits.
            client.put("/commit", "");
            let status = cluster.client_of(member).status();
            status.raft_used_db_size() < status.db_size() / 4
        })
    });
    cluster.client_of(1).defragment();
    assert_eq!(site.steps("cluster defrag --if-free-above 70").len(), 3);
    by_endpoint("--if-free-above 70").run().ok().mentions("Defragmented 2 members");
    assert!((0..3).all(|member| cluster.client_of(member).status().db_size() < 2_000_000));
    cluster.members[2].stop();
    cluster.leader();
    by_endpoint("").run().exits(3).mentions("m2 is not healthy");
}

#[test]
fn old_data_can_be_started_until_clean_deletes_it() {
    let (mut cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    back_up_and_move_on(&cluster, &site);
    let old = State::of(&cluster.client());
    site.run("restore latest").ok();
    let (new, asides) = (State::of(&cluster.client()), moved_aside(&site));
    site.run("status").ok().mentions(asides[0].to_str().unwrap());

    site.run("cluster stop").ok();
    site.run("cluster clean").exits(3).mentions("may still be needed");
    let data_dir = std::mem::replace(&mut cluster.members[0].data_dir, asides[0].clone());
    cluster.start(0, Etcd::V3_6);
    assert_cluster_is(&cluster, &[0], &old);
    cluster.kill_all();
    cluster.members[0].data_dir = data_dir;

    site.run("cluster start").ok();
    site.run("cluster clean").ok();
    assert!(!asides[0].exists());
    assert_eq!(site.json("cluster clean")["changed"], false);
    assert_cluster_is(&cluster, &[0], &new);
}

#[test]
fn nothing_changes_in_a_dry_run_or_without_a_confirmation() {
    let (mut cluster, site) = seeded(Setup::members(3), Etcd::V3_6);
    back_up_and_move_on(&cluster, &site);
    let state = State::of(&cluster.client());
    cluster.reserve_member();
    let larger = Site::of(&cluster);
    let check = |cluster: &Layout, site: &Site, words: &str, asks: bool| {
        site.file();
        let before = (pids(cluster), paths_in(cluster.dir()));
        assert!(!site.steps(words).is_empty());
        if asks {
            site.unconfirmed(words).run().exits(3).mentions("--yes");
        }
        assert_eq!((pids(cluster), paths_in(cluster.dir())), before, "after `{words}`");
    };
    for words in [
        "restore latest",
        "member replace m0",
        "member remove m0",
        "cluster stop",
        "cluster defrag --compact",
    ] {
        check(&cluster, &site, words, true);
    }
    check(&cluster, &larger, "member add m3", true);
    assert_cluster_is(&cluster, &[0, 1, 2], &state);

    cluster.kill_all();
    check(&cluster, &site, "recover", true);
    check(&cluster, &site, "cluster start", false);
    cluster.destroy_all();
    check(&cluster, &site, "cluster create --etcd-version 3.6", false);
}

/// But for those that etcd itself makes.
fn paths_in(directory: &Path) -> BTreeSet<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let with_children = |path: PathBuf| {
        let children = if path.ends_with("member") { BTreeSet::new() } else { paths_in(&path) };
        children.into_iter().chain([path])
    };
    entries.flat_map(with_children).collect()
}
