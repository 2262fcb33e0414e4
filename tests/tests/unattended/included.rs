//! Files that travel with a backup.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use etcdplus_tests::{Cluster, Command, Etcd, Outcome, Setup, product, tools};

const SECRET: &str = "the key of the authority";

struct Node {
    cluster: Cluster,
    recipient: String,
}

impl Node {
    /// `pki/` holds a key, and a link to a file outside it.
    fn new() -> Self {
        let cluster = Setup::members(1).start(Etcd::V3_6);
        let (dir, keygen) = (cluster.dir(), Command::new(tools::path("age", "age-keygen")));
        keygen.clone().arg("-o").arg(dir.join("key")).run().ok();
        fs::create_dir(dir.join("pki")).unwrap();
        fs::write(dir.join("pki/ca key"), SECRET).unwrap();
        fs::set_permissions(dir.join("pki/ca key"), Permissions::from_mode(0o640)).unwrap();
        // Only root can give a file away.
        let _ = chown(dir.join("pki/ca key"), Some(54321), Some(54322));
        fs::write(dir.join("dated.pem"), "a certificate").unwrap();
        symlink("../dated.pem", dir.join("pki/current.pem")).unwrap();
        Self { recipient: keygen.arg("-y").arg(dir.join("key")).run().ok().stdout.trim().to_owned(), cluster }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.cluster.dir().join(name)
    }

    fn command(&self, words: &str) -> Command {
        let command = product().words(words).cwd(self.cluster.dir()).envs(self.cluster.access().variables());
        command.env("ETCDPLUS_STORE", self.path("store")).env("ETCDPLUS_IDENTITY", self.path("key"))
    }

    fn run(&self, words: &str) -> Outcome {
        self.command(words).env("ETCDPLUS_RECIPIENT", &self.recipient).run()
    }

    fn archives(&self, store: &str) -> Vec<PathBuf> {
        let objects = fs::read_dir(self.path(store).join("data")).unwrap().map(|entry| entry.unwrap().path());
        objects.filter(|path| path.to_str().unwrap().ends_with(".files.tar.age")).collect()
    }

    fn assert_written_under(&self, dir: &str) {
        let copy = self.path(dir).join(self.path("pki").strip_prefix("/").unwrap());
        let access = |path: &Path| path.metadata().map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
        assert_eq!(fs::read_to_string(copy.join("ca key")).unwrap(), SECRET);
        assert_eq!(access(&copy.join("ca key")), access(&self.path("pki/ca key")));
        assert_eq!(access(&copy), access(&self.path("pki")));
        assert!(copy.join("current.pem").is_symlink());
        assert_eq!(fs::read_to_string(copy.join("current.pem")).unwrap(), "a certificate");
    }
}

#[test]
fn files_come_back_with_their_modes_and_owners_by_this_tool_and_by_age_and_tar() {
    let node = Node::new();
    node.command("backup create --include pki").run().exits(2).mentions("only ever stored encrypted");
    node.run("backup create --include pki").ok();
    node.run("backup files latest").ok().mentions("pki/ca key").never_mentions(SECRET);
    node.run("backup files latest --to ours --dry-run").ok();
    assert!(!node.path("ours").exists());
    node.run("backup files latest --to ours").ok();
    node.assert_written_under("ours");

    let age = Command::new(tools::path("age", "age")).args(["-d", "-i"]).arg(node.path("key"));
    fs::create_dir(node.path("theirs")).unwrap();
    let archive = age.arg(&node.archives("store")[0]).run().ok().stdout_bytes;
    Command::new("tar").arg("-xp").cwd(node.path("theirs")).stdin(archive).run().ok();
    node.assert_written_under("theirs");

    let copy = node.path("ours").join(node.path("pki/ca key").strip_prefix("/").unwrap());
    fs::write(&copy, "newer").unwrap();
    node.run("backup files latest --to ours").exits(3).mentions("--overwrite");
    assert_eq!(fs::read_to_string(&copy).unwrap(), "newer");
    node.run("backup files latest --to ours --overwrite").ok();
    node.assert_written_under("ours");
}

#[test]
fn files_are_verified_copied_kept_and_deleted_with_their_backup() {
    let node = Node::new();
    let id = node.run("backup create --include pki -w json").ok().json()["id"].as_str().unwrap().to_owned();
    node.run("backup create --include pki --include mistyped")
        .exits(1)
        .mentions("mistyped")
        .mentions("etcd's data is stored");
    assert_eq!(node.run("backup files latest -w json").ok().json()["backup_id"], id);
    node.run("backup verify latest").ok().mentions("lacks files");
    node.run("backup create --keep-last 1").ok();
    assert_eq!(node.run("backup files latest -w json").ok().json()["backup_id"], id);
    node.run("backup copy latest --to second").ok();
    node.run("backup files latest --store second --to ours").ok();
    node.assert_written_under("ours");

    let [archive] = &node.archives("store")[..] else { panic!("one archive should be left") };
    let mut bytes = fs::read(archive).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(archive, bytes).unwrap();
    for words in ["verify", "verify --checksum-only", "files --to damaged"] {
        node.run(&format!("backup {words} {id}")).exits(4).mentions("files");
    }
    assert!(!node.path("damaged").exists());
    node.run(&format!("restore {id} --data-dir restored")).ok();
    node.run(&format!("backup delete {id} --yes")).ok();
    assert!(node.archives("store").is_empty());
}
