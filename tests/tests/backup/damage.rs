//! Damage gives exit code 4 and its cause, and leaves nothing behind.

use std::fs;

use etcdplus_tests::{Etcd, Setup, product, workload};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::sample::{Sample, bolt_of, empty_bolt, gzip, replaced, restore_file, with_checksum, zip, zstd};
use crate::store::{Store, id};
use crate::tree::digests;

fn half(bytes: &[u8]) -> Vec<u8> {
    bytes[..bytes.len() / 2].to_vec()
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes[at] ^= 0x55;
    bytes
}

/// Each with a name, and the cause that must be given.
fn damaged_files(sample: &Sample) -> Vec<(&'static str, Vec<u8>, &'static str)> {
    let (plain, database) = (&sample.bytes[..], sample.database());
    let zeroed = [&database[..8192], &vec![0; database.len() - 8192]].concat();
    // The length of this key, made to reach past the end of its record.
    let malformed = replaced(database, b"\x0a\x0b/seed/empty", b"\x0a\x7f/seed/empty");
    vec![
        ("empty", Vec::new(), "empty"),
        ("text", b"<html>403 Forbidden</html>".to_vec(), "not an etcd snapshot"),
        ("zeros", vec![0; 8192], "not an etcd snapshot"),
        ("another program's", with_checksum(&empty_bolt(4096)), "not etcd's"),
        ("a few bytes", plain[..40].to_vec(), "cut short"),
        ("half", half(plain), "cut short"),
        ("last byte missing", plain[..plain.len() - 1].to_vec(), "cut short"),
        ("altered value", replaced(plain, b"second life", b"second wife"), "SHA-256"),
        ("altered checksum", flipped(plain, plain.len() - 1), "SHA-256"),
        ("zeroed pages", with_checksum(&zeroed), "page"),
        ("malformed record", with_checksum(&malformed), "malformed"),
        ("half a zstd", half(&zstd("-c", plain)), "cut short"),
        ("half a gzip", half(&gzip(plain)), "cut short"),
        ("half a zip", half(&zip(&[("db", plain)])), "cut short"),
        ("altered gzip", flipped(&gzip(plain), 300_000), "cannot be decoded"),
        ("gzip of half", gzip(&half(plain)), "cut short"),
        ("gzip of nothing", gzip(b""), "empty"),
        ("zip of two", zip(&[("a", plain), ("b", plain)]), "2 files"),
    ]
}

#[test]
fn every_command_names_the_damage_in_a_file_and_keeps_nothing_of_it() {
    let (layout, store) = (Setup::members(1).separate_wal().layout(), Store::new());
    let host = layout.members[0].host_dir();
    for (name, bytes, cause) in damaged_files(Sample::of(Etcd::V3_6)) {
        let file = store.beside("file");
        fs::write(&file, bytes).unwrap();
        for command in [
            restore_file(&file, &layout, 0),
            product().words("snapshot restore").arg(&file).args(layout.restore_flags(0)),
            product().words("snapshot status").arg(&file),
            product().words("backup verify").arg(&file),
            product().words("backup export").arg(&file).arg(host.join("exported")),
            store.command("backup import").arg(&file),
        ] {
            command.env("CASE", name).run().exits(4).mentions(cause);
            assert_eq!(fs::read_dir(host).unwrap().count(), 0, "{name}");
        }
    }
    assert!(digests(&store.path()).is_empty());
}

#[test]
fn a_damaged_file_leaves_the_old_member_untouched() {
    let (sample, layout) = (Sample::of(Etcd::V3_6), Setup::members(1).separate_wal().layout());
    let file = sample.write_in(layout.dir());
    restore_file(&file, &layout, 0).run().ok();
    let before = digests(layout.members[0].host_dir());
    for (name, bytes, _) in damaged_files(sample) {
        fs::write(&file, bytes).unwrap();
        restore_file(&file, &layout, 0).arg("--move-aside").run().exits(4);
        assert_eq!(digests(layout.members[0].host_dir()), before, "{name}");
    }
}

#[test]
fn random_damage_behind_a_valid_checksum_never_crashes_a_restore() {
    let (sample, layout) = (Sample::of(Etcd::V3_7), Setup::members(1).layout());
    let (file, mut random) = (layout.dir().join("file"), SmallRng::seed_from_u64(2));
    let mut diagnosed = 0;
    for _ in 0..if etcdplus_tests::full_matrix() { 400 } else { 40 } {
        let mut database = sample.database().to_vec();
        for _ in 0..20 {
            let page = random.random_range(0..database.len() / 4096);
            database[page * 4096 + random.random_range(0..64)] = random.random();
        }
        fs::write(&file, with_checksum(&database)).unwrap();
        let outcome = restore_file(&file, &layout, 0).run();
        if !outcome.status.success() {
            outcome.exits(4);
            assert!(!layout.members[0].data_dir.exists());
            diagnosed += 1;
        }
        layout.members[0].wipe();
    }
    assert!(diagnosed > 0);
}

#[test]
fn damage_in_the_store_is_found_and_hides_no_valid_backup() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_5), Store::new());
    workload::seed(&cluster.client());
    let (valid, victim) = (store.back_up(&cluster), store.back_up(&cluster));
    cluster.destroy_all();
    let (data, manifest) = (store.data_of(&victim), store.manifest_of(&victim));
    let (stored, recorded) = (fs::read(&data).unwrap(), fs::read(&manifest).unwrap());

    let is_found = |cause: &str| {
        store.command("backup verify").run().exits(4).mentions(cause).mentions(id(&victim));
        let all = store.command("backup verify --all -w json").run().exits(4).json();
        assert_eq!(
            (&all[0]["id"], &all[0]["ok"], &all[1]["ok"]),
            (&valid["id"], &true.into(), &false.into())
        );
    };
    fs::write(&data, half(&stored)).unwrap();
    is_found("cut short");
    fs::write(&data, flipped(&stored, stored.len() / 2)).unwrap();
    is_found("SHA-256");
    store.restore("latest", &cluster, 0).run().exits(4);
    assert!(!cluster.members[0].data_dir.exists());
    fs::remove_file(&data).unwrap();
    is_found("missing");
    fs::write(&data, stored).unwrap();

    let mut other_hash: serde_json::Value = serde_json::from_slice(&recorded).unwrap();
    other_hash["hash_kv"]["hash"] = (victim["hash_kv"]["hash"].as_u64().unwrap() ^ 1).into();
    fs::write(&manifest, other_hash.to_string()).unwrap();
    is_found("HashKV");
    fs::write(&manifest, half(&recorded)).unwrap();
    is_found("malformed");
    store.command("backup list").run().exits(4).mentions(id(&valid));

    store.command("backup delete --yes").arg(id(&victim)).run().ok();
    store.command("backup verify --all").run().ok();
}

#[test]
fn a_file_past_the_limits_of_size_is_refused_before_it_fills_the_disk() {
    let (sample, store) = (Sample::of(Etcd::V3_6), Store::new());
    let file = store.beside("file");
    let zeros = zstd("-c", &vec![0; 64 << 20]);
    // It would unpack to 64 GiB.
    fs::write(&file, [zstd("-c", sample.database()), zeros.repeat(1024)].concat()).unwrap();
    product().words("backup verify").arg(&file).run().exits(4).mentions("limit of 1 GiB");

    fs::write(&file, with_checksum(&bolt_of(4096, 1 << 29))).unwrap();
    product().words("backup verify").arg(&file).run().exits(4).mentions("limit of 1024 GiB");
}
