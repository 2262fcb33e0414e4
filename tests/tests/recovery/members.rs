//! `member add`, `remove` and `replace`.

use etcdplus_tests::{Etcd, Setup, Site, State, Writers};

use crate::scene::{
    assert_cluster_is, assert_voters_are, is_unfinished, minors, pids, seeded, wait_until_leaderless,
};
use crate::trap::Trap;

#[test]
fn a_lost_member_is_replaced_on_a_new_host_from_a_raft_snapshot_and_no_write_is_lost() {
    for etcd in minors(&[Etcd::V3_4]) {
        let (mut cluster, _) = seeded(Setup::members(3), etcd);
        let site = Site::of(&cluster);
        // After a rebuild the log does not reach back to the start, so a new member needs a snapshot.
        cluster.kill_all();
        site.run("recover").ok();
        let writers = Writers::start_with_leases(&cluster.access());
        cluster.members[1].kill();
        cluster.members[1].wipe();
        cluster.wait_healthy_among(&[0, 2]);

        let new_host = cluster.reserve_member();
        cluster.members[new_host].name = "m1".to_owned();
        Site::of(&cluster).only(&[0, 2, new_host]).run("member replace m1").ok();
        assert_voters_are(&cluster, &[0, 2, new_host]);
        writers.wait_for_more(5);
        writers.stop().assert_none_missing(&cluster.client_of(new_host));
    }
}

#[test]
fn no_change_is_made_that_would_cost_the_quorum() {
    let (mut cluster, _) = seeded(Setup::members(3), Etcd::V3_6);
    cluster.reserve_member();
    let site = Site::of(&cluster);
    assert_eq!(site.json("member add m0")["changed"], false);
    assert_eq!(site.json("member remove m3")["changed"], false);
    site.run("member replace m9").exits(2);
    let data_dir = |member: usize| cluster.members[member].data_dir.display().to_string();
    let mixed_up = site.clone().set(0, "data-dir", data_dir(1)).set(1, "data-dir", data_dir(0));
    for words in ["member remove m0", "member replace m0"] {
        mixed_up.run(words).exits(3).mentions("holds member m1");
    }

    cluster.members[2].kill();
    cluster.wait_healthy_among(&[0, 1]);
    let before = pids(&cluster);
    for words in ["member remove m0", "member replace m1"] {
        site.run(words).exits(3).mentions("there would be no quorum");
    }
    site.run("member add m3").exits(3).mentions("m2 is not healthy");
    site.run("member add m2").exits(3).mentions("member replace m2");
    site.run("cluster defrag").exits(3).mentions("--allow health");
    assert_eq!(pids(&cluster), before);

    cluster.members[1].kill();
    wait_until_leaderless(&cluster, 0);
    for words in ["member remove m2", "member replace m2", "member add m3", "member heal --after 0s"] {
        site.run(words).exits(3).mentions("no quorum").mentions("recover");
    }
    assert_eq!(cluster.client_of(0).status().leader(), 0);
    assert!(!is_unfinished(&site));
}

#[test]
fn a_new_member_that_crashes_stays_a_learner_and_costs_no_quorum() {
    let (mut cluster, _) = seeded(Setup::members(1).flag("--election-timeout=1500"), Etcd::V3_7);
    cluster.reserve_member();
    let trap = Trap::crashing(&cluster, Etcd::V3_7);
    let site = Site::of(&cluster).release_on(1, Etcd::V3_7, &trap.path());
    for words in ["member remove m0", "member replace m0"] {
        site.run(words).exits(3).mentions("the only voting member");
    }

    site.run("member add m1").exits(5).mentions("the cluster has its quorum").mentions("m1 (learner)");
    cluster.client_of(0).put("/still", "writable");
    let state = State::of(&cluster.client_of(0));
    site.run("operation abandon").ok();
    site.run("member heal --after 0s").exits(3).mentions("m1 is still a learner");
    trap.disarm();
    site.run("member replace m1").ok();
    assert_cluster_is(&cluster, &[0, 1], &state);
}

#[test]
fn the_leader_is_replaced_on_a_new_host_while_it_still_runs_on_the_old() {
    let (mut cluster, _) = seeded(Setup::members(3), Etcd::V3_5);
    let (state, leader, followers) = (State::of(&cluster.client()), cluster.leader(), cluster.followers());
    let (new_host, name) = (cluster.reserve_member(), cluster.members[leader].name.clone());
    cluster.members[new_host].name = name.clone();
    let members = [followers[0], followers[1], new_host];
    Site::of(&cluster).only(&members).run(&format!("member replace {name}")).ok();
    assert_cluster_is(&cluster, &members, &state);
}
