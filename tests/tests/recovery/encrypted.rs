//! An encrypted store, and commands that run in a shell which names no recipient.

use std::fs;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Cluster, Command, Etcd, Setup, Site, product, tools};
use serde_json::{Value, json};

struct Encrypted {
    cluster: Cluster,
    site: Site,
    key: PathBuf,
    recipient: String,
}

/// Returns the public key.
fn keygen(file: &Path) -> String {
    let keygen = Command::new(tools::path("age", "age-keygen"));
    keygen.clone().arg("-o").arg(file).run().ok();
    keygen.arg("-y").arg(file).run().ok().stdout.trim().to_owned()
}

impl Encrypted {
    fn new() -> Self {
        let cluster = Setup::members(1).start(Etcd::V3_5);
        let (site, key) = (Site::of(&cluster), cluster.dir().join("key.txt"));
        let recipient = keygen(&key);
        site.command("backup create").flag("--recipient", &recipient).run().ok();
        Self { cluster, site, key, recipient }
    }

    fn with_key(&self, words: &str) -> Command {
        self.site.command(words).flag("--identity", &self.key)
    }

    /// The `data` of each backup.
    fn stored(&self) -> Vec<Value> {
        self.site
            .json("backup list")
            .as_array()
            .unwrap()
            .iter()
            .map(|backup| backup["data"].clone())
            .collect()
    }

    fn discover(&self) -> Command {
        product().words("cluster discover").args(self.cluster.access().flags())
    }

    /// Leaves the manifests as versions that recorded no recipients wrote them.
    fn forget_recipients(&self) {
        for entry in fs::read_dir(self.site.store().join("backups")).unwrap() {
            let path = entry.unwrap().path();
            let mut manifest: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            manifest["data"].as_object_mut().unwrap().remove("recipients");
            fs::write(path, manifest.to_string()).unwrap();
        }
    }
}

#[test]
fn safety_backups_checkpoints_and_closing_backups_go_to_the_stores_recipients() {
    let store = Encrypted::new();
    store.with_key("restore latest").env("ETCDPLUS_RECIPIENT", "").run().ok().mentions(&store.recipient);
    store.site.run("upgrade run --to 3.6").ok();
    let recipients: Vec<Value> = store.stored().iter().map(|data| data["recipients"].clone()).collect();
    assert_eq!(recipients, vec![json!([store.recipient]); 4]);
    store.with_key("backup verify --all").run().ok();

    let line = format!("recipients = [\"{}\"]", store.recipient);
    store.discover().flag("--store", store.site.store()).run().ok().mentions(&line);
    store.discover().env("ETCDPLUS_RECIPIENT", &store.recipient).run().ok().mentions(&line);
    store.discover().env("ETCDPLUS_RECIPIENT", "").run().ok().never_mentions("recipients");
}

#[test]
fn unknown_recipients_block_all_but_a_restore_in_a_disaster() {
    let store = Encrypted::new();
    store.forget_recipients();
    store.discover().flag("--store", store.site.store()).run().ok().mentions("the store is encrypted");
    for words in ["restore latest", "upgrade check --to 3.6", "upgrade run --to 3.6", "downgrade --to 3.4"] {
        store.with_key(words).run().exits(3).mentions("plaintext");
    }
    store.cluster.destroy_all();
    let restored = store.with_key("restore latest -w json").run().ok().json();
    assert!(restored["warnings"].to_string().contains("--recipient"), "{restored}");
    assert_eq!(store.stored().len(), 1);

    store.with_key("restore latest --allow plaintext").run().ok().mentions("in the clear");
    assert_eq!(store.stored()[1]["encrypted"], false);
}

#[test]
fn a_backup_or_an_import_inherits_the_recipients_and_plaintext_comes_in_only_if_allowed() {
    let store = Encrypted::new();
    let writers = |name: &str| {
        let [file, source] = ["db", "store"].map(|kind| store.cluster.dir().join(format!("{name}.{kind}")));
        store.cluster.client().put(name, "imported");
        store.site.command("snapshot save").arg(&file).run().ok();
        store.cluster.client().put(name, "copied");
        store.site.command("backup create").flag("--store", &source).run().ok().never_mentions("encrypted");
        [
            store.site.command("backup import").arg(&file),
            product().words("backup copy").flag("--store", &source).flag("--to", store.site.store()),
            store.site.command("backup create"),
        ]
    };
    let [import, copy, create] = writers("first");
    import.run().ok();
    copy.run().exits(3).mentions("plaintext");
    create.run().ok();
    let recipients: Vec<Value> = store.stored().iter().map(|data| data["recipients"].clone()).collect();
    assert_eq!(recipients, vec![json!([store.recipient]); 3]);
    store.with_key("backup verify --all").run().ok();

    // With two sets of recipients, there is none to inherit.
    let another = keygen(&store.cluster.dir().join("another.txt"));
    store.site.command("backup create").flag("--recipient", another).run().ok();
    let writers = writers("second");
    writers.iter().for_each(|writer| drop(writer.run().exits(3).mentions("plaintext")));
    assert_eq!(fs::read_dir(store.site.store().join("data")).unwrap().count(), 4);
    writers.into_iter().for_each(|writer| drop(writer.words("--allow plaintext").run().ok()));
    assert_eq!(store.stored().iter().filter(|data| data["encrypted"] == false).count(), 3);
}

#[test]
fn salvage_asks_for_the_key_to_a_backup_that_it_needs() {
    let scene = Encrypted::new();
    let Encrypted { cluster, site, .. } = &scene;
    crate::damage::put_keys(&cluster.client(), 0..10);
    site.command("backup create").flag("--recipient", &scene.recipient).run().ok();
    scene.with_key("restore latest").run().ok();
    crate::damage::put_keys(&cluster.client(), 10..15);
    let state = crate::damage::flush_and_kill(cluster);
    fs::remove_file(cluster.members[0].db_path()).unwrap();
    site.run("recover --allow salvage").exits(2).mentions("--identity").mentions("--from");
    scene.with_key("recover --allow salvage").run().ok();
    crate::scene::assert_cluster_is(cluster, &[0], &state);
}

#[test]
fn a_backup_of_a_stopped_member_goes_to_the_stores_recipients() {
    let scene = Encrypted::new();
    scene.cluster.kill_all();
    let of_disk = scene.site.command("backup create").flag("--data-dir", &scene.cluster.members[0].data_dir);
    of_disk.run().ok();
    scene.site.run("recover").ok();
    let recipients: Vec<Value> = scene.stored().iter().map(|data| data["recipients"].clone()).collect();
    assert_eq!(recipients, vec![json!([scene.recipient]); 3]);
}
