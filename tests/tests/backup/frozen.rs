//! What each format version stored, read by this build. The files in `tests/fixtures/format-*` never change.
//!
//! The history of format 1, on etcd 3.6: revisions 2 to 5 and a user `app`, a full backup, `/plain` put twice, an encrypted
//! full backup, `/secret` put, and `/plain` deleted. The dump is of revision 5.

use std::fs;
use std::path::PathBuf;

use etcdplus_tests::{Cluster, Command, Etcd, Setup, Site, State, checkout, product};
use serde_json::Value;

fn fixture(name: &str) -> PathBuf {
    checkout("tests/fixtures/format-1").join(name)
}

fn in_store(words: &str) -> Command {
    product().words(words).flag("--store", fixture("store")).flag("--identity", fixture("identity.txt"))
}

#[test]
fn every_point_of_the_store_and_the_dump_restore() {
    let mut cluster = Cluster::on(Setup::members(1).layout());
    let dump = product().arg("restore").arg(fixture("dump.jsonl"));
    for (restore, revision, plain, secret) in [
        (dump, 5, Some("one"), None),
        (in_store("restore plain"), 5, Some("one"), None),
        (in_store("restore latest --to-revision 6"), 6, Some("two"), None),
        (in_store("restore latest --to-revision 8"), 8, Some("three"), Some("four")),
        (in_store("restore latest"), 9, None, Some("four")),
    ] {
        cluster.destroy_all();
        restore.args(cluster.restore_flags(0)).words("--bump-revision 0").run().ok();
        cluster.start_all(Etcd::V3_6);
        let client = cluster.client();
        assert_eq!(client.revision(), revision);
        assert_eq!((client.value("/plain").as_deref(), client.value("/secret").as_deref()), (plain, secret));
        let state = State::of(&client);
        assert_eq!(state.leases[&state.get("/leased").unwrap().lease], 9000);
        assert!(state.users["app"].contains("reader") && state.roles["reader"].len() == 1);
    }
}

/// On etcd 3.6: a full backup, and a segment for each of the revisions 2 to 21, which put their number into `/count`.
#[test]
fn the_merged_segments_of_format_2_are_read() {
    let merged =
        |words: &str| product().words(words).flag("--store", checkout("tests/fixtures/format-2/store"));
    merged("backup verify").run().ok().mentions("20 revisions of changes");
    for revision in ["2", "11", "21"] {
        let value = merged("keys get /count").flag("--to-revision", revision).run().ok().stdout;
        assert_eq!(value.trim(), revision);
    }
}

#[test]
fn the_cluster_file_leads_to_the_store_with_its_label_pin_and_proof() {
    in_store("backup verify --all").run().ok();
    let list = || product().words("backup list").flag("--cluster", fixture("cluster.toml"));
    let backups = list().words("-w json").run().ok().json();
    assert_eq!((&backups[0]["label"], &backups[1]["revision"]), (&Value::from("plain"), &Value::from(7)));
    list().run().ok().mentions("pinned,proven").mentions("encrypted");
}

#[test]
fn the_journals_of_unfinished_operations_are_read() {
    let layout = Setup::members(1).layout();
    let work_dir = layout.members[0].data_dir.join("etcdctl-plus");
    fs::create_dir_all(&work_dir).unwrap();
    for (journal, command) in
        [("journal-upgrade.json", "upgrade run --to 3.7"), ("journal-restore.json", "restore latest")]
    {
        fs::copy(fixture(journal), work_dir.join("journal.json")).unwrap();
        let status = Site::of(&layout).json("operation status");
        assert_eq!(status["operation"]["command"], command);
        assert_eq!(status["upgrade"]["from"], "3.6.17");
    }
}
