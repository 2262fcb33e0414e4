//! Hosts that are out of reach, and `--without`.

use etcdplus_tests::{Etcd, Setup, State, wait_until};

use crate::scene::{
    Outage, assert_cluster_is, back_up_and_move_on, cluster_id, pids, seeded, wait_until_leaderless,
};

#[test]
fn a_member_that_was_left_out_cannot_rejoin_with_its_old_data() {
    let (mut cluster, site) = seeded(Setup::members(3), Etcd::V3_5);
    let (_, state) = back_up_and_move_on(&cluster, &site);
    let outage = Outage::of(&site, &[2]);
    let before = pids(&cluster);
    outage.run("restore latest").exits(3).mentions("Connection refused").mentions("--without m2");
    outage.run("restore latest --without m2").exits(3).mentions("but it is running");
    assert_eq!(pids(&cluster), before);

    cluster.members[2].kill();
    cluster.wait_healthy_among(&[0, 1]);
    outage.run("restore latest --without m2").ok().mentions("can never rejoin");
    assert_cluster_is(&cluster, &[0, 1], &state);

    let old = cluster.launch(2, Etcd::V3_5);
    wait_until("its peers have turned it away", || old.stderr().contains("mismatch") || !old.is_running());
    assert_cluster_is(&cluster, &[0, 1], &state);

    site.run("member add m2").exits(3).mentions("--move-aside");
    site.run("member add m2 --move-aside").ok();
    assert_cluster_is(&cluster, &[0, 1, 2], &state);
    assert_eq!(cluster_id(&cluster, 2), cluster_id(&cluster, 0));
}

#[test]
fn leaving_out_a_possible_quorum_needs_an_allow_of_its_own() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_6);
    site.run("backup create").ok();
    let state = State::of(&cluster.client_of(0));
    cluster.members[1].kill();
    cluster.members[2].kill();
    wait_until_leaderless(&cluster, 0);
    let outage = Outage::of(&site, &[1, 2]);
    for words in ["restore latest", "recover"] {
        outage.run(&format!("{words} --without m1")).exits(3).mentions("--without m2");
        outage.run(&format!("{words} --without m1,m2")).exits(3).mentions("--allow left-out-quorum");
    }
    outage.run("recover --without m0,m1,m2").exits(3);
    outage.run("recover --without m1,m2 --allow left-out-quorum").ok().mentions("writes may be missing");
    assert_cluster_is(&cluster, &[0], &state);
}

#[test]
fn a_member_whose_host_is_gone_can_be_removed_but_not_replaced_there() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_7);
    let state = State::of(&cluster.client());
    cluster.members[2].kill();
    cluster.wait_healthy_among(&[0, 1]);
    let outage = Outage::of(&site, &[2]);
    outage.run("member replace m2").exits(3).mentions("bring the host back");
    assert_eq!(cluster.client_of(0).members().len(), 3);
    outage.run("member remove m2").ok().mentions("out of reach");
    assert_cluster_is(&cluster, &[0, 1], &state);
    outage.run("cluster stop").exits(1).mentions("the other members are stopped");
    assert_eq!(cluster.running(), [0; 0]);
}
