//! `backup create --data-dir`.

use etcdplus_tests::{Etcd, Setup, product};

use crate::damage::{flush_and_kill, put_keys, wal, zero_blocks_of};
use crate::scene::{assert_cluster_is, minors, put_in_the_log_alone, seeded, text, with_lagging_databases};

#[test]
fn a_backup_of_a_stopped_member_holds_what_is_in_its_log_alone_or_fails_and_is_marked() {
    for etcd in minors(&[Etcd::V3_5]) {
        let (cluster, site) = with_lagging_databases(Setup::members(1).separate_wal(), etcd);
        let state = put_in_the_log_alone(&cluster, &site, "last");
        let data_dir = &cluster.members[0].data_dir;
        let create = site.command("backup create").flag("--data-dir", data_dir);
        create.run().exits(3).mentions("an etcd runs on");
        cluster.kill_all();

        let without_etcd =
            product().words("backup create").flag("--data-dir", data_dir).flag("--store", site.store());
        without_etcd.run().exits(1).mentions("may be missing").mentions("--wal-dir");
        let without_etcd = without_etcd.flag("--wal-dir", cluster.members[0].wal_dir.as_ref().unwrap());
        let lacking = without_etcd.words("-w json").run().exits(1);
        let lacking = lacking.mentions("are not in this backup").mentions("again with --etcd-binary").json();
        for reference in ["latest", &text(&lacking["id"])] {
            site.run(&format!("restore {reference} --allow stale")).exits(3).mentions("missing-writes");
        }
        create.run().ok().never_mentions("warning");
        site.run("backup verify latest").ok();
        cluster.members[0].wipe();
        site.run("restore latest").ok();
        assert_cluster_is(&cluster, &[0], &state);
    }
}

#[test]
fn a_damaged_database_or_a_wrong_directory_gives_no_backup() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_7);
    put_keys(&cluster.client(), 0..50);
    flush_and_kill(&cluster);
    zero_blocks_of(&cluster.members[0].db_path(), 25);
    let create = |dir| site.command("backup create").flag("--data-dir", dir).run();
    create(cluster.members[0].data_dir.as_path())
        .exits(4)
        .mentions("--allow salvage")
        .mentions("no backup was stored");
    create(cluster.dir()).exits(2).mentions("holds no etcd member");
}

#[test]
fn a_backup_of_a_member_with_a_damaged_wal_fails_and_points_to_salvage() {
    let (cluster, site) = seeded(Setup::members(1), Etcd::V3_6);
    put_keys(&cluster.client(), 0..60);
    flush_and_kill(&cluster);
    zero_blocks_of(&wal(&cluster.members[0]), 30);
    let create = site.command("backup create").flag("--data-dir", &cluster.members[0].data_dir);
    create
        .run()
        .exits(1)
        .mentions("marked lacks-writes")
        .mentions("--allow salvage")
        .never_mentions("--etcd-binary");
}
