//! Nothing that a restore replaces is lost.

use etcdplus_tests::{Etcd, Setup, State, Writers};

use crate::damage::flush_and_kill;
use crate::scene::{
    assert_cluster_is, minors, moved_aside, put_in_the_log_alone, seeded, text, with_lagging_databases,
};

#[test]
fn the_safety_backup_has_every_write_up_to_the_stop() {
    for etcd in minors(&[Etcd::V3_6]) {
        let (cluster, site) = seeded(Setup::members(3), etcd);
        site.run("backup create").ok();
        let writers = Writers::start_with_leases(&cluster.access());
        let restored = site.json("restore latest");
        let before_the_restore = writers.stop().up_to(crate::scene::BUMP);

        site.run("cluster clean").ok();
        site.run(&format!("restore {}", text(&restored["safety_backup_id"]))).ok();
        assert_eq!(before_the_restore.missing_from(&State::of(&cluster.client())), Vec::<String>::new());
    }
}

#[test]
fn a_safety_backup_from_the_log_alone_is_of_the_clusters_own_minor() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_7);
    site.run("backup create").ok();
    cluster.client().put("/later", "");
    let state = State::of(&cluster.client());
    cluster.kill_all();
    std::fs::remove_file(cluster.members[0].db_path()).unwrap();
    let safety_backup = text(&site.json("restore latest")["safety_backup_id"]);
    assert_eq!(site.json(&format!("restore {safety_backup}"))["etcd_version"], Etcd::V3_7.version());
    assert_cluster_is(&cluster, &[0], &state);
}

#[test]
fn a_restore_over_a_majority_that_started_empty_saves_the_disk_that_has_the_data() {
    let (mut cluster, site) = seeded(Setup::members(3), Etcd::V3_5);
    site.run("backup create").ok();
    site.run("restore latest").ok();
    cluster.client().put("/later", "");
    let state = flush_and_kill(&cluster);
    for at in 0..2 {
        cluster.members[at].wipe();
        cluster.launch_as_at_first(at, Etcd::V3_5);
    }
    cluster.wait_healthy_among(&[0, 1]);
    let safety_backup = text(&site.json("restore latest")["safety_backup_id"]);
    site.run(&format!("restore {safety_backup} --allow stale")).ok();
    assert_cluster_is(&cluster, &[0, 1, 2], &state);
}

#[test]
fn stopped_members_are_backed_up_from_their_logs_and_kept_without_that_backup() {
    let (cluster, site) = with_lagging_databases(Setup::members(1), Etcd::V3_5);
    site.run("backup create").ok();
    let state = put_in_the_log_alone(&cluster, &site, "last");
    cluster.kill_all();
    let safety_backup = text(&site.json("restore latest")["safety_backup_id"]);
    site.run("cluster clean --dry-run").ok();

    let file = cluster.dir().join("safety.db");
    site.command(&format!("backup export {safety_backup}")).arg(&file).run().ok();
    site.run(&format!("backup unpin {safety_backup}")).ok();
    site.run(&format!("backup delete {safety_backup}")).ok();
    site.run("cluster clean").exits(3).mentions("neither the cluster nor a backup has");
    assert_eq!(moved_aside(&site).len(), 1);

    site.command("restore").arg(&file).run().ok();
    assert_cluster_is(&cluster, &[0], &state);
}
