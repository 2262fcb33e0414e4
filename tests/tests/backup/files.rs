//! Snapshot files as people have them.

use std::fs;

use etcdplus_tests::{Cluster, Etcd, Setup, product, workload};

use crate::DEFAULT_BUMP;
use crate::sample::{Sample, empty_bolt, gzip, restore_file, zip, zstd};
use crate::store::revision;
use crate::tree::digests;

#[test]
fn etcdctls_snapshot_of_each_minor_restores_for_that_minor() {
    for etcd in Etcd::SUPPORTED {
        let (sample, layout) = (Sample::of(etcd), Setup::members(1).layout());
        let restored = restore_file(&sample.write_in(layout.dir()), &layout, 0).run().ok().json();
        assert_eq!(restored["etcd_version"], etcd.minor());
        assert_eq!(sample.assert_served_by(layout, etcd).client().revision(), sample.revision + DEFAULT_BUMP);
    }
}

#[test]
fn a_compressed_snapshot_restores_as_the_plain_one_does_whatever_its_name() {
    let (sample, layout) = (Sample::of(Etcd::V3_6), Setup::members(1).layout());
    let (plain, member) = (&sample.bytes[..], &layout.members[0]);
    restore_file(&sample.write_in(layout.dir()), &layout, 0).run().ok();
    let expected = digests(&member.data_dir);
    let (first, second) = plain.split_at(100_000);
    for (name, bytes) in [
        ("snapshot.zst", zstd("-c", plain)),
        (
            "bolt-magic-in-place.zst",
            [b"\x50\x2a\x4d\x18\x0c\0\0\0", &plain[8..20], &zstd("-c", plain)].concat(),
        ),
        ("snapshot.gz", gzip(plain)),
        ("snapshot.zip", zip(&[("etcd-snapshot-node-1700000000", plain)])),
        ("in-a-folder.zip", zip(&[("backups/", b""), ("backups/snapshot.db", plain)])),
        ("two-members.gz", [gzip(first), gzip(second)].concat()),
        ("twice.gz.zst", zstd("-c", &gzip(plain))),
        ("gzip-named.db", gzip(plain)),
        ("zip-named.gz", zip(&[("db", plain)])),
        ("plain-named.zip", plain.to_vec()),
        ("zstd, with no ending", zstd("-c", plain)),
    ] {
        member.wipe();
        fs::write(layout.dir().join(name), bytes).unwrap();
        restore_file(name.as_ref(), &layout, 0).cwd(layout.dir()).run().ok();
        assert_eq!(digests(&member.data_dir), expected, "{name}");
    }
    sample.assert_served_by(layout, Etcd::V3_6);
}

#[test]
fn a_snapshot_of_a_cluster_that_etcdutl_bumped_restores() {
    for etcd in crate::minors(&[Etcd::V3_5]).into_iter().filter(|etcd| etcd.etcdutl_path().is_some()) {
        let (original, layout) = (Sample::of(etcd), Setup::members(1).layout());
        let bump = etcd.etcdutl().words("snapshot restore --bump-revision 5000 --mark-compacted");
        bump.arg(original.write_in(layout.dir())).args(layout.restore_flags(0)).run().ok();
        let source = original.assert_served_by(layout, etcd);
        let store = crate::store::Store::new();
        assert_eq!(revision(&store.back_up(&source)), original.revision + 5000);
        store.command("backup verify").run().ok();

        let (bumped, layout) = (Sample::save(&source, etcd), Setup::members(1).layout());
        restore_file(&bumped.write_in(layout.dir()), &layout, 0).run().ok();
        let restored = original.assert_served_by(layout, etcd);
        assert_eq!(restored.client().revision(), original.revision + 5000 + DEFAULT_BUMP);
    }
}

#[test]
fn a_snapshot_from_a_machine_with_larger_pages_restores() {
    const PAGE_SIZE: u32 = 65_536;
    let mut source = Cluster::on(Setup::members(1).layout());
    let database = source.members[0].db_path();
    fs::create_dir_all(database.parent().unwrap()).unwrap();
    fs::write(database, empty_bolt(PAGE_SIZE)).unwrap();
    source.start_all(Etcd::V3_5);
    source.wait_for_cluster_version(Etcd::V3_5);
    workload::seed(&source.client());
    let (sample, layout) = (Sample::save(&source, Etcd::V3_5), Setup::members(1).layout());
    assert_eq!(sample.bytes[24..28], PAGE_SIZE.to_le_bytes());

    restore_file(&sample.write_in(layout.dir()), &layout, 0).run().ok();
    sample.assert_served_by(layout, Etcd::V3_5).client().put("/new", "write");
}

#[test]
fn a_members_bare_database_restores_only_with_skip_hash_check() {
    for etcd in crate::minors(&[Etcd::V3_6]) {
        let source = Setup::members(1).start(etcd);
        workload::seed(&source.client());
        let (sample, layout) = (Sample::save(&source, etcd), Setup::members(1).layout());
        source.members[0].stop();
        let database = source.members[0].db_path();

        restore_file(&database, &layout, 0).run().exits(4).mentions("--skip-hash-check");
        product().words("backup verify --skip-hash-check").arg(&database).run().ok();
        restore_file(&database, &layout, 0).arg("--skip-hash-check").run().ok().mentions("only in the WAL");
        sample.assert_served_by(layout, etcd);
    }
}
