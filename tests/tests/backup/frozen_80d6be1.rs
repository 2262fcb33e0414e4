//! What release 80d6be1 stored, read by this build. The README beside those files gives their history.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Cluster, Command, Etcd, Setup, Site, checkout, product};
use tempfile::TempDir;

const FIRST: &str = "20270102T105431.319Z-e524c3";
const SECOND: &str = "20270102T105500.017Z-7db661";
const SAFETY: &str = "20270102T105505.412Z-2cb977";
const CLOSING: &str = "20270102T105506.556Z-38ef5a";
const BEFORE_THE_WIPE: &str = "20270102T105510.513Z-e00dce";
const CLOSING_REVISION: i64 = 1_000_000_023;

/// A copy, so that no command can write to the fixture.
struct Frozen(TempDir);

impl Frozen {
    fn new() -> Self {
        let copy = tempfile::tempdir().unwrap();
        Command::new("cp")
            .arg("-R")
            .arg(checkout("tests/fixtures/release-80d6be1/."))
            .arg(copy.path())
            .run()
            .ok();
        Self(copy)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, store: &str, words: &str) -> Command {
        product().words(words).flag("--store", self.path(store)).flag("--identity", self.path("identity.txt"))
    }
}

fn boot(restore: Command, cluster: &mut Cluster) {
    cluster.destroy_all();
    restore.args(cluster.restore_flags(0)).words("--bump-revision 0").run().ok();
    cluster.start_all(Etcd::V3_6);
}

#[test]
fn each_backup_and_each_kind_of_point_between_them_restores() {
    let (frozen, mut cluster) = (Frozen::new(), Cluster::on(Setup::members(1).layout()));
    for (point, revision, count) in [
        (format!("{FIRST} --to-revision 2"), 2, 2),
        (format!("{FIRST} --to-revision 11"), 11, 11),
        (format!("{SECOND} --to-revision 20"), 20, 20),
        (format!("{SECOND} --to-revision 22"), 22, 22),
        (SAFETY.to_owned(), 23, 23),
        (CLOSING.to_owned(), CLOSING_REVISION, 5),
        ("latest".to_owned(), CLOSING_REVISION, 5),
    ] {
        boot(frozen.command("store", "restore").words(&point), &mut cluster);
        let client = cluster.client();
        assert_eq!(
            (client.revision(), client.value("/count")),
            (revision, Some(count.to_string())),
            "{point}"
        );
    }
}

#[test]
fn every_revision_of_the_chain_is_there_and_so_are_the_marks() {
    let frozen = Frozen::new();
    for revision in 2..=22 {
        let base = if revision <= 20 { FIRST } else { SECOND };
        let get = frozen.command("store", &format!("keys get {base} /count --to-revision {revision}"));
        assert_eq!(get.run().ok().stdout.trim(), revision.to_string());
    }
    frozen.command("store", "backup verify --all").run().ok();
    let list = frozen.command("store", "backup list").run().ok().stdout;
    for (id, mark) in [(FIRST, "pinned"), (SECOND, "proven"), (SAFETY, "safety"), (CLOSING, "encrypted")] {
        assert!(list.lines().any(|line| line.starts_with(id) && line.contains(mark)), "{mark}: {list}");
    }
}

#[test]
fn the_backup_from_before_a_wipe_restores() {
    let (frozen, mut cluster) = (Frozen::new(), Cluster::on(Setup::members(1).layout()));
    boot(frozen.command("wiped-store", "restore").arg(BEFORE_THE_WIPE), &mut cluster);
    assert_eq!((cluster.client().revision(), cluster.client().count("/key/")), (30, 29));
    frozen.command("wiped-store", "backup list").run().ok().mentions("went-backwards");
}

#[test]
fn the_included_files_come_out() {
    let frozen = Frozen::new();
    frozen.command("store", "backup files").arg(FIRST).flag("--to", frozen.path("out")).run().ok();
    let file = |name: &str| frozen.path("out/srv/frozen").join(name);
    assert_eq!(fs::read_to_string(file("conf/pki/ca.key")).unwrap(), "the key\n");
    assert_eq!(file("conf/pki/ca.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_link(file("conf/current.crt")).unwrap(), Path::new("pki/ca.crt"));
    assert!(file("cluster.toml").is_file());
}

#[test]
fn the_journals_of_unfinished_operations_are_read() {
    let (frozen, layout) = (Frozen::new(), Setup::members(1).layout());
    let work_dir = layout.members[0].data_dir.join("etcdctl-plus");
    fs::create_dir_all(&work_dir).unwrap();
    for (journal, command) in [
        ("journals/upgrade.json", "upgrade run --to 3.7"),
        ("journals/restore.json", &format!("restore {FIRST}")),
    ] {
        fs::copy(frozen.path(journal), work_dir.join("journal.json")).unwrap();
        assert_eq!(Site::of(&layout).json("operation status")["operation"]["command"], command);
    }
}

#[test]
fn the_cluster_files_lead_to_their_store() {
    let frozen = Frozen::new();
    for file in ["statefulset.toml", "containers.toml"] {
        product()
            .words("backup list")
            .flag("--cluster", frozen.path(file))
            .run()
            .ok()
            .mentions(BEFORE_THE_WIPE);
    }
}
