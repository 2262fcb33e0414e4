//! `cluster create`, `start` and `stop`.

use etcdplus_tests::{Etcd, Setup, Site, Writers};

use crate::scene::{pids, seeded};

#[test]
fn start_never_starts_an_empty_member() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_5);
    let writers = Writers::start(&cluster.access());
    writers.wait_for_more(10);
    cluster.kill_all();
    let acknowledged = writers.stop();
    cluster.members[0].wipe();
    site.run("cluster start").exits(1).mentions("m0: it has no data").mentions("member replace");
    assert_eq!(cluster.running(), [1, 2]);
    acknowledged.assert_none_missing(&cluster.client_of(1));

    cluster.kill_all();
    cluster.members[1].wipe();
    site.run("cluster start").exits(3).mentions("recover");
    site.run("cluster create --etcd-version 3.5").exits(3).mentions("holds a member's data");
    cluster.members[2].wipe();
    site.run("cluster start").exits(3);
    assert_eq!(cluster.running(), [0; 0]);
    assert!(cluster.members.iter().all(|member| !member.data_dir.exists()));
}

#[test]
fn start_brings_back_a_cluster_that_has_a_learner() {
    let (mut cluster, _) = seeded(Setup::members(1), Etcd::V3_6);
    cluster.add_learner(Etcd::V3_6);
    let site = Site::of(&cluster);
    site.run("cluster stop").ok();
    site.run("cluster start --wait 60s").ok();
    assert_eq!(cluster.running(), [0, 1]);
}

#[test]
fn a_wrong_data_dir_in_the_file_never_passes_for_success() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    site.run("backup create").ok();
    let before = pids(&cluster);
    let site = site.set(0, "data-dir", cluster.dir().join("mistyped").display().to_string());
    site.run("restore latest").exits(3).mentions("correct its data-dir");
    site.run("cluster stop").exits(1).mentions("still answers");
    assert_eq!(pids(&cluster), before);
}
