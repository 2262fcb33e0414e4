//! `member heal`.

use etcdplus_tests::{Etcd, Setup, State};

use crate::scene::{assert_cluster_is, moved_aside, seeded};

#[test]
fn a_member_that_stays_unhealthy_is_replaced_but_not_again_and_again() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_6);
    let (state, old_id) = (State::of(&cluster.client()), cluster.member_id(2));
    assert_eq!(site.json("member heal --after 1s")["changed"], false);

    cluster.members[2].kill();
    cluster.members[2].wipe();
    cluster.wait_healthy_among(&[0, 1]);
    assert_eq!(site.json("member heal --after 1s")["changed"], true);
    assert_cluster_is(&cluster, &[0, 1, 2], &state);
    assert_ne!(cluster.member_id(2), old_id);

    cluster.members[2].kill();
    cluster.wait_healthy_among(&[0, 1]);
    site.run("member heal --after 0s").exits(3).mentions("already replaced");
    site.run("member heal --after 0s --cooldown 0s --dry-run").ok().mentions("Replace member m2");
}

#[test]
fn a_member_that_recovers_by_itself_is_left_alone() {
    let (mut cluster, site) = seeded(Setup::members(3), Etcd::V3_7);
    let follower = cluster.followers()[0];
    let id = cluster.member_id(follower);
    cluster.members[follower].stop();
    let mut heal = site.command("member heal --after 1h").spawn();
    heal.wait_for_line("watching it");
    cluster.start(follower, Etcd::V3_7);
    heal.wait().ok().mentions("recovered by itself");
    assert_eq!(cluster.member_id(follower), id);
    assert!(moved_aside(&site).is_empty());
}

#[test]
fn two_unhealthy_members_are_left_to_a_person() {
    let (cluster, site) = seeded(Setup::members(5), Etcd::V3_5);
    cluster.members[3..].iter().for_each(|member| member.kill());
    cluster.wait_healthy_among(&[0, 1, 2]);
    site.run("member heal --after 0s").exits(3).mentions("needs a person");
    assert_eq!(cluster.client_of(0).members().len(), 5);
}
