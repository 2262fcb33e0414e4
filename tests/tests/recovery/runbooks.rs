//! The runbooks for disasters, run as they are written.

use etcdplus_tests::{Etcd, Runbook, Setup, Site, State, Writers};

use crate::damage::{flush_and_kill, put_keys, wal, zero_blocks_of};
use crate::scene::{
    assert_cluster_is, assert_voters_are, back_up_and_move_on, full, moved_aside, seeded,
    wait_until_leaderless,
};

const ALL: [usize; 3] = [0, 1, 2];

/// The reader answers every question with yes.
fn open(page: &str, site: &Site) -> Runbook {
    Runbook::open(&format!("runbooks/{page}.md"))
        .env("ETCDPLUS_CLUSTER", site.file())
        .env("ETCDPLUS_YES", "1")
        .envs(Site::VARIABLES)
}

#[test]
fn one_member_lost() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_7);
    let writers = Writers::start(&cluster.access());
    cluster.members[1].kill();
    cluster.wait_healthy_among(&[0, 2]);

    let mut runbook = open("one-member-lost", &site).env("MEMBER", "m1");
    runbook.run("Look").exits(1);
    runbook.run("Replace").ok();
    runbook.run("Check").ok();
    runbook.run("timer").ok().mentions("Every member is healthy");
    runbook.finish();
    assert_voters_are(&cluster, &ALL);
    writers.stop().assert_none_missing(&cluster.client_of(1));
    assert!(moved_aside(&site).is_empty());
}

#[test]
fn a_damaged_member() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    put_keys(&cluster.client(), 0..60);
    let state = flush_and_kill(&cluster);
    zero_blocks_of(&wal(&cluster.members[0]), 30);

    let mut first_page = open("etcd-is-broken", &site);
    first_page.run("Ask").exits(1).mentions("its disk is damaged");
    first_page.finish();
    let mut runbook = open("damaged-member", &site).env("DATA_DIR", &cluster.members[0].data_dir);
    runbook.run("Look").exits(1).mentions(".wal");
    runbook.run("Save").ok().mentions("pinned");
    runbook.run("See what").ok().mentions("nothing up to that revision is missing");
    runbook.run("Salvage").ok();
    runbook.finish();
    assert_cluster_is(&cluster, &[0], &state);
}

#[test]
fn quorum_lost() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_6);
    back_up_and_move_on(&cluster, &site);
    let state = State::of(&cluster.client_of(0));
    for member in &cluster.members[1..] {
        member.kill();
        member.wipe();
    }
    wait_until_leaderless(&cluster, 0);

    let mut runbook = open("quorum-lost", &site);
    runbook.run("Look").exits(1);
    runbook.run("Try to start").exits(3);
    runbook.run("Read the plan").ok().mentions("This is the newest disk");
    runbook.run("Recover").ok();
    runbook.run("Check").ok();
    runbook.finish();
    assert_cluster_is(&cluster, &ALL, &state);
}

#[test]
fn everything_lost() {
    let (cluster, site) = seeded(Setup::members(3).tls().auth(), Etcd::V3_6);
    let (_, state) = back_up_and_move_on(&cluster, &site);
    cluster.destroy_all();

    let mut runbook = open("everything-lost", &site);
    runbook.run("Choose").ok();
    runbook.run("Read the plan").ok().mentions("The data goes back to revision");
    runbook.run("Restore").ok();
    runbook.run("Check").ok();
    runbook.finish();
    assert_cluster_is(&cluster, &ALL, &state);
}

#[test]
fn power_cut() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_7);
    let writers = Writers::start_with_leases(&cluster.access());
    writers.wait_for_more(20);
    cluster.kill_all();
    let acknowledged = writers.stop();

    let mut runbook = open("power-cut", &site);
    runbook.run("Look").ok();
    runbook.run("Start").ok();
    runbook.run("Check").ok();
    assert_voters_are(&cluster, &ALL);
    acknowledged.assert_none_missing(&cluster.client());
    runbook.run("planned").ok();
    assert_eq!(cluster.running(), [0; 0]);
    runbook.finish();
}

#[test]
fn database_full() {
    let (cluster, site) = full(Etcd::V3_7);
    let mut runbook = open("database-full", &site)
        .program("etcdctl", Etcd::V3_7.etcdctl_path())
        .envs(cluster.access().variables())
        .env("PREFIX", "/filler/");
    runbook.run("Look").mentions("NOSPACE");
    runbook.run("See what").ok().mentions("/filler/");
    runbook.run("Back up").ok();
    runbook.run("Compact").exits(1).mentions("the NOSPACE alarm stays");
    runbook.run("Delete").ok();
    runbook.run("Check").ok();
    runbook.finish();
    assert_eq!(cluster.client().alarms(), []);
    cluster.client().put("/writable", "again");
}
