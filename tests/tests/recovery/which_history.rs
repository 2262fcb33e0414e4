//! `recover` among disks and backups that tell different stories.

use etcdplus_tests::{Cluster, Etcd, Setup, Site, State, workload};

use crate::scene::{Outage, assert_cluster_is, cluster_id, seeded, text};

#[test]
fn a_backup_that_is_newer_than_the_disk_wins_and_an_older_one_does_not() {
    let (cluster, site) = seeded(Setup::members(3), Etcd::V3_7);
    cluster.members[0].stop();
    cluster.wait_healthy_among(&[1, 2]);
    cluster.client_of(1).put("/missed-by-m0", "x");
    let backup = text(&site.json("backup create")["id"]);
    let state = State::of(&cluster.client_of(1));
    cluster.kill_all();
    cluster.members[1..].iter().for_each(|member| member.wipe());
    assert!(text(&site.json("recover")["summary"]).contains(&backup));
    assert_cluster_is(&cluster, &[0, 1, 2], &state);

    cluster.client().put("/in-no-backup", "x");
    let state = State::of(&cluster.client());
    cluster.kill_all();
    site.run("recover").ok().mentions("from the disk of");
    assert_cluster_is(&cluster, &[0, 1, 2], &state);
}

/// A stopped cluster that the product created, so that every host has a journal which names it.
fn created_and_stopped() -> (Cluster, Site) {
    let cluster = Cluster::on(Setup::members(3).layout());
    let site = Site::of(&cluster);
    site.run("cluster create --etcd-version 3.6").ok();
    workload::seed(&cluster.client());
    site.run("backup create").ok();
    cluster.client_of(2).put("/only-in-the-first-cluster", "x");
    cluster.kill_all();
    (cluster, site)
}

#[test]
fn the_disk_of_a_replaced_cluster_is_not_taken_for_the_newest_state() {
    let (cluster, site) = created_and_stopped();
    Outage::of(&site, &[2]).run("restore latest --without m2").ok();
    cluster.kill_all();
    site.run("recover --dry-run").ok().never_mentions("mixed-clusters");

    cluster.members[..2].iter().for_each(|member| member.wipe());
    site.run("recover").exits(3).mentions("mixed-clusters").mentions("restore latest");
    site.run("recover --from m2").ok();
    assert!(cluster.client().get("/only-in-the-first-cluster").is_some());
}

#[test]
fn members_that_were_restored_one_by_one_are_not_skipped_for_a_leftover() {
    let (mut cluster, site) = created_and_stopped();
    for member in 0..2 {
        site.command("restore latest --move-aside").args(cluster.restore_flags(member)).run().ok();
        cluster.launch(member, Etcd::V3_6);
    }
    let leader = cluster.wait_healthy_among(&[0, 1]);
    cluster.client_of(leader).put("/only-in-the-second-cluster", "x");
    let state = State::of(&cluster.client_of(leader));
    cluster.kill_all();

    site.run("recover").exits(3).mentions("mixed-clusters");
    site.run(&format!("recover --from m{leader}")).ok();
    assert_cluster_is(&cluster, &[0, 1, 2], &state);
}

#[test]
fn members_that_came_back_empty_under_the_same_cluster_id_do_not_win_by_their_term() {
    let (mut cluster, site) = seeded(Setup::members(3), Etcd::V3_5);
    let client = cluster.client_of(0);
    for n in 0..100 {
        client.put("/counter", n.to_string());
    }
    let (state, old_id, old_term) =
        (State::of(&client), cluster_id(&cluster, 0), client.status().raft_term());
    cluster.kill_all();
    let (data_dir, unplugged) = (cluster.members[0].data_dir.clone(), cluster.dir().join("unplugged"));
    std::fs::rename(&data_dir, &unplugged).unwrap();
    cluster.destroy_all();
    loop {
        cluster.start_all(Etcd::V3_5);
        let (id, term) = (cluster_id(&cluster, 1), cluster.client_of(1).status().raft_term());
        cluster.client_of(1).put("/in-the-empty-cluster", "x");
        cluster.kill_all();
        assert_eq!(id, old_id);
        if term > old_term {
            break;
        }
    }
    cluster.members[0].wipe();
    std::fs::rename(&unplugged, &data_dir).unwrap();

    site.run("recover").exits(3).mentions("mixed-clusters");
    site.run("cluster start").exits(3).mentions("recover");
    site.run("recover --from m0").ok();
    assert_cluster_is(&cluster, &[0, 1, 2], &state);
}
