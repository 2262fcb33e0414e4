//! `restore --if-empty`, as each member's init container runs it.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Cluster, Command, Etcd, Layout, Setup, product};

use crate::sample::Sample;

const ETCD: Etcd = Etcd::V3_6;

fn tool(layout: &Layout, words: &str) -> Command {
    fs::create_dir_all(layout.dir().join("store")).unwrap();
    product().words(words).flag("--store", layout.dir().join("store"))
}

fn init(layout: &Layout, index: usize, reference: &str) -> Command {
    let member = &layout.members[index];
    let command = tool(layout, &format!("restore {reference} --if-empty -w json"));
    let command = command.env("ETCD_NAME", &member.name).env("ETCD_DATA_DIR", &member.data_dir);
    let peer = member
        .identity
        .iter()
        .flat_map(|it| [("ETCD_PEER_CERT_FILE", &it.cert), ("ETCD_PEER_KEY_FILE", &it.key)]);
    command
        .env("ETCD_INITIAL_CLUSTER", layout.initial_cluster())
        .env("ETCD_INITIAL_CLUSTER_TOKEN", "etcd-cluster")
        .envs(peer)
}

fn back_up(cluster: &Cluster, value: &str) -> String {
    cluster.client().put("/key", value);
    let backup = tool(cluster, "backup create -w json").args(cluster.access().flags()).run().ok().json();
    backup["id"].as_str().unwrap().to_owned()
}

#[test]
fn members_restore_one_point_whenever_they_start_and_never_beside_a_cluster_that_knew_them() {
    let mut cluster = Setup::members(3).tls().start(ETCD);
    let first = back_up(&cluster, "first");
    assert_eq!(init(&cluster, 0, "no-such-backup").run().ok().json()["reason"], "has_data");
    cluster.members[2].kill();
    cluster.members[2].wipe();
    for reference in ["latest", &first] {
        init(&cluster, 2, reference).run().exits(3).mentions("member replace m2");
    }
    assert!(!cluster.members[2].data_dir.exists());

    cluster.destroy_all();
    let restored = [0, 1].map(|index| init(&cluster, index, "latest").run().ok().json());
    [0, 1].into_iter().for_each(|index| _ = cluster.launch(index, ETCD));
    cluster.wait_healthy_among(&[0, 1]);
    // By now `latest` is another backup, at a higher revision.
    back_up(&cluster, "second");
    let late = init(&cluster, 2, "latest").run().ok().json();
    for member in restored.iter().chain([&late]) {
        assert_eq!(
            (&member["backup_id"], &member["cluster_id"]),
            (&first.as_str().into(), &late["cluster_id"])
        );
    }
    cluster.start(2, ETCD);
    assert_eq!(cluster.client_of(2).value("/key").unwrap(), "second");

    // The next loss is another restore, though the last was chosen a moment ago.
    cluster.destroy_all();
    let again = [2, 0, 1].map(|index| init(&cluster, index, "latest").run().ok().json());
    assert!(
        again.iter().all(|member| member["cluster_id"] == again[0]["cluster_id"]
            && member["cluster_id"] != late["cluster_id"])
    );
    cluster.start_all(ETCD);
    assert_eq!(cluster.client().value("/key").unwrap(), "second");
}

#[test]
fn no_two_restores_get_one_cluster_id_unless_that_is_allowed() {
    let layout = Setup::members(3).layout();
    let file = Sample::of(ETCD).write_in(layout.dir());
    let imported = tool(&layout, "backup import -w json").arg(&file).run().ok().json();
    let id = imported[0]["id"].as_str().unwrap();
    let restore_two = |reference: &str| {
        layout.destroy_all();
        let ids = [0, 1].map(|index| init(&layout, index, reference).run().ok().json()["cluster_id"].take());
        assert_eq!(ids[0], ids[1]);
        ids[0].clone()
    };
    let with_a_token = format!("{id} --initial-cluster-token mine");
    restore_two(&with_a_token);
    assert_ne!(restore_two(id), restore_two(id));

    layout.destroy_all();
    let read_only = format!("{id} --from-store {}", layout.dir().join("store").display());
    for reference in [&with_a_token, &read_only, &file.display().to_string()] {
        init(&layout, 0, reference).run().exits(3).mentions("--allow cluster-id");
        assert!(!layout.members[0].data_dir.exists());
    }
    restore_two(&format!("{} --allow cluster-id", file.display()));
}

#[test]
fn what_a_failed_start_has_left_is_no_data() {
    for etcd in super::minors(&[Etcd::V3_5]) {
        let mut cluster = Setup::members(1).start(etcd);
        back_up(&cluster, "kept");
        cluster.destroy_all();
        // It finds no cluster to join.
        cluster.launch(0, etcd).wait();
        let member = cluster.members[0].data_dir.join("member");
        assert!(cluster.members[0].db_path().is_file());

        fs::write(member.join("snap/0000000000000002-0000000000000009.snap"), "").unwrap();
        assert_eq!(init(&cluster, 0, "latest").run().ok().json()["reason"], "has_data");
        fs::remove_file(member.join("snap/0000000000000002-0000000000000009.snap")).unwrap();
        let restored = init(&cluster, 0, "latest").run().ok().json();
        assert!(restored["restored"] == true && restored["moved_aside"].is_null(), "{restored}");
        cluster.start_all(etcd);
        assert_eq!(cluster.client().value("/key").unwrap(), "kept");

        cluster.members[0].stop();
        fs::remove_dir_all(member.join("wal")).unwrap();
        files_but_the_database(&member).iter().for_each(|path| fs::remove_file(path).unwrap());
        assert_eq!(init(&cluster, 0, "latest").run().ok().json()["reason"], "has_data");
    }
}

fn files_but_the_database(member: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(member.join("snap")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| !path.ends_with("db")).collect()
}

#[test]
fn what_cannot_be_told_is_refused_and_leaves_the_directory_alone() {
    let layout = Setup::members(3).layout();
    init(&layout, 0, "latest").run().exits(3).mentions("--allow empty-store");
    assert_eq!(init(&layout, 0, "latest --allow empty-store").run().ok().json()["reason"], "empty_store");
    init(&layout, 0, "latest")
        .env("ETCD_INITIAL_CLUSTER", "")
        .run()
        .exits(2)
        .mentions("ETCD_INITIAL_CLUSTER");
    init(&layout, 0, "latest").env("ETCD_NAME", "$(POD)").run().exits(2).mentions("not expanded");

    let other = etcdplus_tests::checkout("tests/fixtures/format-1/store");
    init(&layout, 0, "latest")
        .flag("--from-store", other)
        .run()
        .exits(3)
        .mentions("another point on each member");
    let _silent = TcpListener::bind(layout.members[1].peer_url.trim_start_matches("http://")).unwrap();
    init(&layout, 0, "latest").run().exits(3).mentions("cannot be told whether a member runs");
    assert!(!layout.members[0].data_dir.exists());
}

#[test]
fn an_export_with_a_bump_is_restored_at_that_revision_by_etcds_own_tool() {
    for etcd in super::minors(&[Etcd::V3_5]) {
        let mut cluster = Setup::members(1).start(etcd);
        back_up(&cluster, "value");
        let (revision, file) = (cluster.client().revision(), cluster.dir().join("raised.db"));
        let exported =
            tool(&cluster, "backup export latest --bump-revision 1000 -w json").arg(&file).run().ok().json();
        assert_eq!(exported["revision"], revision + 1000);
        cluster.destroy_all();
        etcd.etcdutl().words("snapshot restore").arg(&file).args(cluster.restore_flags(0)).run().ok();
        cluster.start_all(etcd);
        let client = cluster.client();
        assert_eq!(
            (client.value("/key").unwrap(), client.put("/next", "")),
            ("value".to_owned(), revision + 1001)
        );
        let earlier = etcdplus_tests::etcd_client::GetOptions::new().with_revision(revision);
        assert!(
            client
                .try_call(async |mut etcd| etcd.get("/key", Some(earlier)).await)
                .unwrap_err()
                .to_string()
                .contains("compacted")
        );
    }
}
