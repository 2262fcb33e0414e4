//! Upstream's tools judge our files, and our `snapshot` commands stand in for theirs.

use std::fs;
use std::path::Path;

use etcdplus_tests::{Cluster, Command, Etcd, Setup, State, product, workload};

use crate::sample::{Sample, restore_file};
use crate::store::Store;
use crate::{cluster_id, minors};

fn status_by(tool: Command, file: &Path, format: &str) -> String {
    tool.words("snapshot status").arg(file).flag("--write-out", format).run().ok().stdout
}

#[test]
fn etcdutl_restores_our_export() {
    for etcd in Etcd::SUPPORTED {
        let (mut cluster, store) = (Setup::members(1).start(etcd), Store::new());
        workload::seed_with_compaction(&cluster.client());
        let (expected, file) = (State::of(&cluster.client()), store.beside("export.db"));
        store.back_up(&cluster);
        store.command("backup export latest").arg(&file).run().ok();
        cluster.destroy_all();
        etcd.etcdutl().words("snapshot restore").arg(&file).args(cluster.restore_flags(0)).run().ok();
        cluster.start_all(etcd);
        State::of(&cluster.client()).assert_equals(&expected);
    }
}

#[test]
fn snapshot_status_prints_what_etcdutl_prints() {
    let directory = tempfile::tempdir().unwrap();
    for source in Etcd::ALL {
        let file = Sample::of(source).write_in(directory.path());
        for format in ["json", "simple", "fields", "table"] {
            let theirs = status_by(Etcd::V3_6.etcdutl(), &file, format);
            assert_eq!(status_by(product(), &file, format), theirs, "a snapshot of {source}");
        }
        assert_eq!(status_by(product(), &file, "json"), status_by(Etcd::V3_7.etcdutl(), &file, "json"));
    }
}

#[test]
fn etcdutl_accepts_the_databases_that_we_write() {
    for etcd in Etcd::SUPPORTED {
        let (sample, [ours, theirs]) = (Sample::of(etcd), [(); 2].map(|()| Setup::members(1).layout()));
        restore_file(&sample.write_in(ours.dir()), &ours, 0).run().ok();
        let database = ours.members[0].db_path();
        // It runs bbolt's own consistency check first.
        status_by(etcd.etcdutl(), &database, "json");
        assert_eq!(
            status_by(product(), &database, "json"),
            status_by(Etcd::V3_7.etcdutl(), &database, "json")
        );
        let restore = etcd.etcdutl().words("snapshot restore --skip-hash-check").arg(database);
        restore.args(theirs.restore_flags(0)).run().ok();
        sample.assert_served_by(theirs, etcd);
    }
}

#[test]
fn snapshot_save_prints_and_writes_what_etcdctl_does() {
    for etcd in minors(&[Etcd::V3_6]) {
        let cluster = Setup::members(1).tls().auth().start(etcd);
        workload::seed(&cluster.client());
        let file = cluster.dir().join("snapshot.db");
        let save = |tool: Command| {
            let tool = tool.env("ETCDCTL_API", "3").args(cluster.access().flags());
            let printed = tool.words("--dial-timeout=1m snapshot save").arg(&file).run().ok().stdout;
            let status = Etcd::V3_7.etcdutl().words("snapshot status -w json").arg(&file).run().ok().json();
            (printed, status["revision"].clone(), status["totalKey"].clone())
        };
        let ours = save(product());
        fs::remove_file(&file).unwrap();
        assert_eq!(ours, save(Etcd::V3_6.etcdctl()));
        assert_eq!(ours, save(product()));
    }
}

#[test]
fn snapshot_restore_has_etcdutls_defaults_and_bump() {
    let sample = Sample::of(Etcd::V3_6);
    for flags in ["", "--bump-revision 777 --mark-compacted --initial-cluster-token other"] {
        let result_of = |tool: Command| {
            let layout = Setup::members(1).layout();
            let restore = tool.words("snapshot restore").arg(sample.write_in(layout.dir())).words(flags);
            let printed = restore.cwd(layout.dir()).run().ok().stdout;
            fs::rename(layout.dir().join("default.etcd"), &layout.members[0].data_dir).unwrap();
            let cluster = sample.assert_served_by(layout, Etcd::V3_6);
            (printed, cluster_id(&cluster, 0), cluster.member_id(0), cluster.client().revision())
        };
        assert_eq!(result_of(product()), result_of(Etcd::V3_6.etcdutl()), "{flags}");
    }
}

#[test]
fn snapshot_restore_warns_about_upstreams_defaults_and_refuses_what_upstream_refuses() {
    let layout = Setup::members(1).layout();
    let file = Sample::of(Etcd::V3_6).write_in(layout.dir());
    let restore = product().words("snapshot restore").arg(file).args(layout.restore_flags(0));
    for flags in ["--bump-revision 5", "--mark-compacted", "--name stranger"] {
        restore.clone().words(flags).run().exits(2);
    }
    restore.run().ok().mentions("--bump-revision").mentions("--initial-cluster-token");
    restore.run().exits(3);
}

#[test]
fn snapshot_restore_over_a_later_member_goes_back_only_if_asked_to() {
    let mut cluster = Setup::members(1).start(Etcd::V3_5);
    cluster.client().put("/key", "saved");
    let file = Sample::save(&cluster, Etcd::V3_5).write_in(cluster.dir());
    let (database, lagging) = (cluster.members[0].db_path(), cluster.dir().join("lagging.db"));
    cluster.members[0].stop();
    fs::copy(&database, &lagging).unwrap();
    cluster.start_all(Etcd::V3_5);
    let seen = cluster.client().put("/key", "later");
    cluster.members[0].stop();

    let restore = product().words("snapshot restore --move-aside --initial-cluster-token new").arg(file);
    let restore = restore.args(cluster.restore_flags(0));
    let assert_refused =
        || restore.run().exits(3).mentions("--allow revision-rewind").mentions("--mark-compacted");
    assert_refused();
    // The later write is now only in the log's tail, and then the log is all that is left.
    fs::rename(lagging, &database).unwrap();
    assert_refused();
    fs::remove_file(&database).unwrap();
    assert_refused();
    restore.clone().words("--bump-revision 0 --dry-run").run().ok().mentions("revision-rewind");
    restore.words("--bump-revision 1000 --mark-compacted").run().ok();
    cluster.start_all(Etcd::V3_5);
    assert!(cluster.client().revision() > seen);
}

#[test]
fn members_restored_by_etcdutl_and_by_us_form_one_cluster() {
    for etcd in minors(&[Etcd::V3_5, Etcd::V3_7]) {
        let (sample, layout) = (Sample::of(etcd), Setup::members(3).layout());
        let file = sample.write_in(layout.dir());
        for (index, tool) in [product(), etcd.etcdutl(), product()].into_iter().enumerate() {
            tool.words("snapshot restore").arg(&file).args(layout.restore_flags(index)).run().ok();
        }
        let cluster: Cluster = sample.assert_served_by(layout, etcd);
        cluster.client().put("/new", "write");
        assert!((0..3).all(|index| cluster.client_of(index).value("/new").is_some()));
        product().words("status --command-timeout 60s").args(cluster.access().flags()).run().ok();
    }
}
