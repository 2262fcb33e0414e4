//! Verifying, pruning, deleting and copying backups that have changes.

use std::fs;
use std::time::Instant;

use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Etcd, Setup, Writers, wait_until};

use crate::archive::{Archive, FOLLOWING, NEW_HISTORY, following};

#[test]
fn a_damaged_or_missing_segment_fails_latest_and_names_the_last_good_point() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_5), Archive::new());
    let mut job = archive.follow(&cluster);
    for value in ["two", "three", "four"] {
        archive.wait_until_stored(cluster.client().put("key", value));
    }
    job.terminate().ok();
    let [first, middle, _] = <[_; 3]>::try_from(archive.segments()).unwrap();
    let mut flipped = fs::read(&middle).unwrap();
    *flipped.iter_mut().nth_back(40).unwrap() ^= 1;

    for content in [Some(flipped), Some(Vec::new()), Some(fs::read(first).unwrap()), None] {
        content.map_or_else(|| fs::remove_file(&middle), |bytes| fs::write(&middle, bytes)).unwrap();
        for command in ["backup verify", "backup verify --all", "backup verify --checksum-only"] {
            archive.command(command).run().exits(4);
        }
        for point in ["latest", "latest --to-revision 3", "latest --to-revision 4"] {
            archive.try_restore(point).run().exits(4).mentions("--to-revision 2");
        }
        assert_eq!(archive.command("keys get key --to-revision 2").run().ok().stdout, "two");
    }
    assert_eq!(archive.ranges(), [(1, 2)]);
    archive.command("backup list").run().exits(4).mentions("revision 3 to 3 are missing");
    archive.follow(&cluster).terminate().ok().mentions(NEW_HISTORY);
    assert_eq!(archive.command("keys get key").run().ok().stdout, "four");
}

#[test]
fn pruning_under_a_running_job_keeps_the_chain_whole_and_leaves_no_stray_segment() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let mut job =
        following(archive.job(&cluster.access()).args(["--schedule", "@every 2s", "--keep-last", "1"]));
    let writers = Writers::start_with_leases(&cluster.access());
    for _ in 0..3 {
        job.wait_for_line("changes now follow on from");
    }
    writers.stop();
    job.terminate().ok();
    assert_eq!(job.stderr().matches(FOLLOWING).count(), 1, "{}", job.stderr());

    archive.keyless("backup prune --keep-last 1 --yes").run().ok();
    let ids = archive.ids();
    assert!(ids.len() <= 2 && archive.ranges()[0].0 > 1, "{ids:?}");
    let is_owned = |path: &std::path::PathBuf| ids.iter().any(|id| path.parent().unwrap().ends_with(id));
    assert!(archive.segments().iter().all(is_owned));
    archive.assert_latest_equals(&cluster.client(), Etcd::V3_6);
}

#[test]
fn changes_that_outrun_a_newer_backup_are_latest_and_keep_their_own_backup() {
    let (cluster, archive, elsewhere) = (Setup::members(1).start(Etcd::V3_4), Archive::new(), Archive::new());
    let client = cluster.client();
    let mut job = archive.follow(&cluster);
    let followed_since = Instant::now();
    client.put("key", "in the newer backup");
    wait_until("the first backup is too old to be within a second", || {
        followed_since.elapsed().as_secs() > 1
    });
    let newer = elsewhere.back_up(&cluster);
    client.put("key", "only in the changes");
    job.terminate().ok();
    elsewhere.command("backup copy --to").arg(archive.store.url()).run().ok();

    let older = archive.ids()[0].clone();
    archive
        .command("backup prune --keep-within 1s --dry-run")
        .run()
        .ok()
        .mentions("its changes are within 1s");
    let second = Archive::new();
    archive.command("backup copy latest --to").arg(second.store.url()).run().ok();
    assert_eq!(second.command("keys get key").run().ok().stdout, "only in the changes");

    // As if a deletion had been killed after its first step.
    let store = second.store.open();
    store.delete(&store.list("backups").unwrap()[0].key).unwrap();
    second.command("backup prune --keep-last 1 --yes").run().ok();
    assert!(second.segments().is_empty() && store.list("chains").unwrap().is_empty());

    archive.command("backup prune --keep-last 1 --yes").run().ok();
    assert_eq!(archive.ids(), [older.clone(), newer]);
    assert_eq!(archive.command("keys get key").run().ok().stdout, "only in the changes");
    archive.command("backup delete --yes").arg(older).run().ok().mentions("changes up to revision 3");
    assert!(archive.segments().is_empty());
    assert_eq!(archive.command("keys get key").run().ok().stdout, "in the newer backup");
}

#[test]
fn a_job_whose_backup_is_deleted_starts_a_new_history() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_7), Archive::new());
    let _job = archive.follow(&cluster);
    archive.wait_until_stored(cluster.client().put("key", "one"));
    archive.command("backup delete latest --yes").run().ok();
    cluster.client().put("key", "two");
    wait_until("there is a backup again", || archive.backups().len() == 1);
    cluster.client().put("key", "three");
    archive.assert_latest_equals(&cluster.client(), Etcd::V3_7);
}

#[test]
fn a_copy_needs_no_key_and_brings_the_changes_that_came_since_the_last() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_7), Archive::new().encrypted());
    let second = Archive::on(Backend::Directory.store());
    let _job = archive.follow(&cluster);
    for value in ["one", "two"] {
        archive.wait_until_stored(cluster.client().put("key", value));
        let copied = archive.keyless("backup copy -w json --to").arg(second.store.url()).run().ok().json();
        assert_eq!(copied["segments"], 1);
        assert_eq!(
            second.command("keys get key --identity").arg(archive.file("key.txt")).run().ok().stdout,
            value
        );
    }
    let content =
        |archive: &Archive| Vec::from_iter(archive.segments().iter().map(|path| fs::read(path).unwrap()));
    assert_eq!((second.ranges(), content(&second)), (archive.ranges(), content(&archive)));
}
