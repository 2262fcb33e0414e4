//! `recover --allow salvage` on a lone member.

use std::fs;

use etcdplus_tests::{Cluster, Etcd, Member, Setup, Site, State};

use crate::damage::{self, BLOCK, flip_a_value, flush_and_kill, put_keys, restored, wal, zero_blocks_of};
use crate::scene::{assert_cluster_is, minors, moved_aside, seeded};

/// Returns what the refusal said.
#[track_caller]
fn salvage(cluster: &Cluster, site: &Site) -> String {
    let contents =
        |member: &Member| damage::files(member).iter().map(|path| damage::written(path)).collect::<Vec<_>>();
    let before = contents(&cluster.members[0]);
    let refusal = site.run("recover").exits(3).mentions("salvage gets").stderr;
    assert!(refusal.lines().last().unwrap().contains("--allow salvage"), "{refusal}");
    assert!(contents(&cluster.members[0]) == before, "the refusal changed the member's files");
    site.run("recover --allow salvage").ok().mentions("salvage gets");
    assert_eq!(moved_aside(site).last().map(|aside| aside.exists()), Some(true));
    refusal
}

#[test]
fn a_whole_database_is_enough_whatever_became_of_the_wal() {
    let kinds: [fn(&Member); 3] = [
        |member| zero_blocks_of(&wal(member), 130),
        |member| damage::cut(&wal(member), 0),
        |member| fs::remove_dir_all(member.data_dir.join("member/wal")).unwrap(),
    ];
    for etcd in minors(&[Etcd::V3_4]) {
        let (cluster, site) = restored(1, etcd);
        let site = site.edit(|file| _ = file.remove("store"));
        for damage in kinds {
            put_keys(&cluster.client(), 100..160);
            let state = flush_and_kill(&cluster);
            damage(&cluster.members[0]);
            salvage(&cluster, &site);
            assert_cluster_is(&cluster, &[0], &state);
        }
    }
}

#[test]
fn a_log_that_reaches_the_start_stands_in_for_the_database() {
    let kinds: [fn(&Member); 2] =
        [|member| fs::remove_file(member.db_path()).unwrap(), |member| flip_a_value(member, 5)];
    for (etcd, damage) in minors(&[Etcd::V3_4, Etcd::V3_7]).into_iter().zip(kinds.into_iter().cycle()) {
        let (cluster, site) = seeded(Setup::members(1), etcd);
        put_keys(&cluster.client(), 0..20);
        let state = flush_and_kill(&cluster);
        damage(&cluster.members[0]);
        let site = site.set(0, "flags", cluster.members[0].extra_flags.clone());
        let version = format!("--etcd-version {}", etcd.minor());
        site.run(&format!("recover {version}")).exits(3).mentions("applied from its start");
        site.run(&format!("recover {version} --allow salvage")).ok();
        assert_cluster_is(&cluster, &[0], &state);
    }
}

#[test]
fn a_log_that_reaches_a_backup_stands_in_for_the_database() {
    let (cluster, site) = restored(1, Etcd::V3_6);
    site.run("backup create").ok();
    put_keys(&cluster.client(), 100..120);
    let state = flush_and_kill(&cluster);
    damage::cut(&cluster.members[0].db_path(), 3 * BLOCK);
    assert!(salvage(&cluster, &site).contains("nothing up to that revision is missing"));
    assert_cluster_is(&cluster, &[0], &state);
}

#[test]
fn a_database_without_its_meta_pages_gives_every_record() {
    let (cluster, site) = restored(1, Etcd::V3_7);
    let state = flush_and_kill(&cluster);
    damage::overwrite(&cluster.members[0].db_path(), 0, &[0; 2 * BLOCK]);
    salvage(&cluster, &site);
    assert_cluster_is(&cluster, &[0], &state);
}

#[test]
fn a_lost_page_costs_its_keys_alone_and_their_revisions_are_named() {
    let (cluster, site) = restored(1, Etcd::V3_5);
    let state = flush_and_kill(&cluster);
    zero_blocks_of(&cluster.members[0].db_path(), 50);
    let refusal = salvage(&cluster, &site);
    assert!(refusal.contains("under /k/"), "{refusal}");
    let named = refusal.split("at revisions ").nth(1).unwrap().split(" may be lost").next().unwrap();
    let named: Vec<i64> = named.split(" to ").map(|revision| revision.parse().unwrap()).collect();

    let (mut expected, salvaged) = (state.clone(), State::of(&cluster.client()));
    expected.keys.retain(|key, entry| {
        salvaged.keys.contains_key(key) || !(named[0]..=named[1]).contains(&entry.mod_revision)
    });
    salvaged.assert_equals(&expected);
    assert!((1..40).contains(&(state.keys.len() - salvaged.keys.len())));
}

#[test]
fn the_revision_does_not_go_back_with_only_the_log_of_a_restored_cluster() {
    let (cluster, site) = restored(1, Etcd::V3_6);
    put_keys(&cluster.client(), 200..210);
    let seen = cluster.client().revision();
    flush_and_kill(&cluster);
    fs::remove_file(cluster.members[0].db_path()).unwrap();
    _ = fs::remove_dir_all(site.store());
    salvage(&cluster, &site);
    assert!(cluster.client().revision() > seen);
}
