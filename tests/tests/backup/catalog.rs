//! The commands that manage a store, and which backup a REF means.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use etcdplus_tests::{Etcd, Setup, product, workload};
use serde_json::json;

use crate::sample::{Sample, gzip, zstd};
use crate::store::{Store, id, revision};
use crate::tree;

#[test]
fn a_backup_is_listed_shown_pinned_and_deleted() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    assert!(store.ids().is_empty());
    store.command("backup verify --all").run().exits(1);
    let first = store.create(&cluster.access()).words("--label first --pin").run().ok().json();
    cluster.client().put("/key", "value");
    let second = store.back_up(&cluster);
    assert_eq!(store.command("backup list -w json").run().ok().json(), json!([first, second]));
    store.command("backup list").run().ok().mentions(id(&second)).mentions("pinned");
    store.command("backup show first").run().ok().mentions(Etcd::V3_6.version());

    store.command("backup delete first --yes").run().exits(3).mentions("unpin");
    assert_eq!(store.command("backup pin latest -w json").run().ok().json()["pinned"], true);
    store.command("backup delete latest --yes").run().exits(3);
    assert_eq!(store.command("backup unpin first -w json").run().ok().json()["pinned"], false);
    store.command("backup delete first").run().exits(3).mentions("--yes");
    assert_eq!(
        store.command("backup delete first --dry-run --yes -w json").run().ok().json()["dry_run"],
        true
    );
    assert_eq!(store.ids().len(), 2);

    let deleted = store.command("backup delete first --yes -w json").run().ok().json();
    assert_eq!(deleted, json!({ "id": first["id"], "deleted": true }));
    assert_eq!(store.ids(), [id(&second)]);
    assert!(!store.data_of(&first).exists());
}

#[test]
fn a_ref_is_an_id_a_prefix_a_label_or_latest_and_never_ambiguous() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_7), Store::new());
    let labelled = |label| store.create(&cluster.access()).flag("--label", label).run().ok().json();
    let backups = ["once", "twice", "twice"].map(labelled);
    let meant =
        |reference: &str| store.command("backup verify -w json").arg(reference).cwd(store.beside("")).run();
    let whole = id(&backups[1]);
    for (reference, index) in [("once", 0), (whole, 1), (&whole[..whole.len() - 3], 1), ("latest", 2)] {
        assert_eq!(meant(reference).ok().json()["id"], backups[index]["id"], "{reference}");
    }
    meant("twice").exits(2).mentions("ambiguous").mentions(whole);
    meant(&whole[..2]).exits(2).mentions("ambiguous");
    store.command("backup delete twice --yes").run().exits(2);
    store.command("backup delete --yes").arg("").run().exits(2);
    assert_eq!(meant("never").exits(1).json()["error"]["kind"], "failed");

    fs::write(store.beside("once"), &Sample::of(Etcd::V3_6).bytes).unwrap();
    meant("once").exits(2).mentions("./once");
    assert_eq!(meant("./once").ok().json()["etcd_version"], "3.6");
}

#[test]
fn latest_is_refused_once_two_clusters_interleave() {
    let [ours, theirs] = [(); 2].map(|()| Setup::members(1).start(Etcd::V3_6));
    let store = Store::new();
    store.back_up(&ours);
    store.create(&theirs.access()).run().exits(3).mentions("other-cluster");
    let foreign = store.create(&theirs.access()).words("--allow other-cluster").run().ok().json();
    store.back_up(&ours);
    store.command("backup show latest").run().exits(3).mentions("--cluster-id");
    let picked =
        store.command("backup show latest -w json").flag("--cluster-id", crate::cluster_id(&theirs, 0));
    assert_eq!(picked.run().ok().json(), foreign);

    let both = format!("{},{}", ours.members[0].client_url, theirs.members[0].client_url);
    store.create(&ours.access().at(both)).run().exits(4).mentions("one cluster");
}

#[test]
fn there_is_no_default_store() {
    let store = Store::new();
    product().words("backup list").run().exits(2).mentions("--store");
    let file = Sample::of(Etcd::V3_6).write_in(&store.beside(""));
    product().words("backup import").arg(file).env("ETCDPLUS_STORE", store.path()).run().ok();
    let list = store.command("backup list -w json").env("ETCDPLUS_STORE", store.beside("other"));
    assert_eq!(list.run().ok().json().as_array().unwrap().len(), 1);
}

#[test]
fn an_import_is_stored_and_exported_as_the_very_file_that_etcdctl_saved() {
    let (sample, store) = (Sample::of(Etcd::V3_5), Store::new());
    let (packed, broken, exported) = (store.beside("a.gz"), store.beside("broken"), store.beside("out.db"));
    fs::write(&packed, gzip(&sample.bytes)).unwrap();
    fs::write(&broken, "").unwrap();
    let backup = &store.command("backup import -w json").args([&broken, &packed]).run().exits(4).json()[0];
    assert_eq!((revision(backup), &backup["etcd_version"]), (sample.revision, &json!("3.5")));
    assert_eq!(backup["sha256"], tree::sha256(&sample.bytes));
    assert!(zstd("-dc", &fs::read(store.data_of(backup)).unwrap()) == sample.bytes);
    assert_eq!(
        store.command("backup import -w json").arg(&packed).run().ok().json()[0]["already_stored"],
        true
    );
    assert_eq!(store.ids().len(), 1);

    fs::write(&exported, "precious").unwrap();
    let export = store.command("backup export latest").arg(&exported);
    export.run().exits(3).mentions("--overwrite");
    assert_eq!(fs::read(&exported).unwrap(), b"precious");
    export.arg("--overwrite").run().ok();
    assert!(fs::read(&exported).unwrap() == sample.bytes);
}

#[test]
fn a_fresh_copy_of_an_old_file_does_not_become_latest() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    let old = Sample::save(&cluster, Etcd::V3_6);
    cluster.client().put("/key", "newer");
    let newest = store.back_up(&cluster);
    store.command("backup import").arg(old.write_in(cluster.dir())).run().ok();
    assert_eq!(store.command("backup show latest -w json").run().ok().json(), newest);
}

#[test]
fn whatever_is_created_is_private() {
    let (cluster, store) = (Setup::members(1).separate_wal().start(Etcd::V3_6), Store::new());
    workload::seed(&cluster.client());
    store.create(&cluster.access()).arg("--pin").run().ok();
    let files = ["exported", "saved"].map(|name| store.beside(name));
    store.command("backup export latest").arg(&files[0]).run().ok();
    product().words("snapshot save").arg(&files[1]).args(cluster.access().flags()).run().ok();
    cluster.destroy_all();
    store.restore("latest", &cluster, 0).run().ok();
    store.restore("latest", &cluster, 0).arg("--move-aside").run().ok();

    let member = &cluster.members[0];
    let roots =
        files.into_iter().chain([store.path(), member.data_dir.clone(), member.wal_dir.clone().unwrap()]);
    for path in roots.flat_map(|root| tree::paths(&root)) {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
    }
}

#[test]
fn an_empty_variable_counts_as_unset_but_never_as_no_encryption() {
    let store = Store::new();
    let import = store.command("backup import").arg(Sample::of(Etcd::V3_6).write_in(&store.beside("")));
    import.clone().env("ETCDPLUS_RECIPIENT", "").run().exits(2);
    assert!(store.ids().is_empty());
    let names = ["CLUSTER_ID", "IDENTITY", "KUBEADM", "PASSWORD_FILE", "TEMP_DIR", "WRITE_OUT", "YES"];
    import.envs(names.map(|name| (format!("ETCDPLUS_{name}"), ""))).run().ok();
}

#[test]
fn an_export_does_not_take_the_place_of_a_pipe() {
    let store = Store::new();
    let (file, pipe) = (Sample::of(Etcd::V3_6).write_in(&store.beside("")), store.beside("pipe"));
    etcdplus_tests::Command::new("mkfifo").arg(&pipe).run().ok();
    product().words("backup export --overwrite").args([&file, &pipe]).run().exits(2).mentions("regular file");
    assert!(!pipe.is_file());
}

#[test]
fn a_backup_that_has_lost_its_manifest_is_unpinned_and_deleted_by_its_id() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    let kept = store.back_up(&cluster);
    let lost = store.create(&cluster.access()).arg("--pin").run().ok().json();
    // As a continuous job marks the backup that it follows.
    fs::create_dir(store.path().join("chains")).unwrap();
    fs::write(store.path().join("chains").join(id(&lost)), "").unwrap();
    fs::remove_file(store.manifest_of(&lost)).unwrap();

    let delete = store.command("backup delete --yes").arg(id(&lost));
    store.command("backup verify latest").run().exits(4).mentions("manifest is missing");
    delete.run().exits(3).mentions("backup unpin");
    store.command("backup unpin").arg(id(&lost)).run().ok();
    delete.run().ok();
    assert!(tree::paths(&store.path()).iter().all(|path| !path.to_string_lossy().contains(id(&lost))));
    assert_eq!(store.command("backup verify latest -w json").run().ok().json()["id"], kept["id"]);
}
