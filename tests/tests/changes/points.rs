//! Choosing the point to restore.

use std::time::{SystemTime, UNIX_EPOCH};

use etcdplus_tests::{Cluster, Command, Etcd, Setup, Site, State, install_script, wait_until, workload};

use crate::archive::{Archive, assert_same_keys};

/// The present in RFC 3339, in a zone far from UTC. It returns once the clock has moved on.
fn now() -> String {
    let clock = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let millis = clock();
    wait_until("the clock moves", || clock() > millis + 1);
    let date = Command::new("date").env("TZ", "XXX-05:30").arg(format!(
        "--date=@{}.{:03}",
        millis / 1000,
        millis % 1000
    ));
    date.arg("+%FT%T.%3N%:z").run().ok().stdout.trim().to_owned()
}

#[test]
fn a_time_gives_the_last_change_seen_by_then_and_one_that_is_not_known_is_refused() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let client = cluster.client();
    let too_early = now();
    let mut job = archive.follow(&cluster);
    let mut times: Vec<String> = Vec::new();
    for value in ["one", "two", "three"] {
        archive.wait_until_stored(client.put("key", value));
        times.push(now());
        if value == "two" {
            archive.back_up(&cluster);
        }
    }
    job.terminate().ok();
    let get = |time: &str| archive.command("keys get key --to-time").arg(time).run();
    assert_eq!([get(&times[0]).ok().stdout, get(&times[1]).ok().stdout], ["one", "two"]);
    let restored = archive.restore(&format!("latest --to-time {}", times[0]), Etcd::V3_6);
    assert_eq!(restored.client().value("key").as_deref(), Some("one"));
    get(&times[2]).exits(3).mentions("after the last point");
    get(&too_early).exits(3).mentions("before the first point");
    get("10m ago").exits(3).mentions("before the first point");
    get("2026-03-01T14:05:00").exits(2).mentions("needs a zone");
    get("yesterday").exits(2).mentions("10m ago");

    // What is written while no job runs is fetched later, but nobody knows when it was written.
    let unwatched = client.put("key", "four");
    let blind = now();
    client.put("key", "five");
    let mut job = archive.follow(&cluster);
    archive.wait_until_stored(unwatched + 1);
    let caught_up = now();
    client.put("key", "six");
    job.terminate().ok();
    get(&blind).exits(3).mentions("no job saw").mentions(&format!("revision {} (", unwatched - 1));
    assert_eq!(get(&caught_up).ok().stdout, "five");
    assert_eq!(archive.command(&format!("keys get key --to-revision {unwatched}")).run().ok().stdout, "four");
    archive.command("backup list").run().ok().mentions("by revision only");
}

#[test]
fn members_restored_to_one_point_form_a_cluster_and_another_point_gives_another_id() {
    let (source, archive) = (Setup::members(1).start(Etcd::V3_5), Archive::new());
    let mut job = archive.follow(&source);
    let revision = workload::seed(&source.client()) - 1;
    job.terminate().ok();

    let mut cluster = Cluster::on(Setup::members(3).layout());
    let restore = |revision: i64, index: usize| {
        let restore =
            archive.command(&format!("restore latest --to-revision {revision} --move-aside -w json"));
        restore.args(cluster.restore_flags(index)).run().ok().json()["cluster_id"].clone()
    };
    assert_ne!(restore(revision - 1, 0), restore(revision, 0));
    assert_eq!(restore(revision, 1), restore(revision, 2));
    cluster.start_all(Etcd::V3_5);
    assert_same_keys(&State::of(&cluster.client()), &State::at(&source.client(), revision));
    // The first compaction rebalances the tree that the replay has built.
    cluster.client().compact(cluster.client().delete_prefix("/seed/"));
    cluster.client_of(0).defragment();
    assert_eq!(cluster.client().count("/seed/"), 0);
}

#[test]
fn an_export_and_a_dump_hold_the_changes_and_etcdutl_restores_the_export() {
    let (source, archive, etcd) = (Setup::members(1).start(Etcd::V3_7), Archive::new(), Etcd::V3_7);
    workload::load(&source.client(), 3);
    let mut job = archive.follow(&source);
    let revision = workload::seed(&source.client());
    job.terminate().ok();

    let file = archive.file("snapshot.db");
    assert_eq!(
        archive.command("backup export latest -w json").arg(&file).run().ok().json()["revision"],
        revision
    );
    let mut cluster = Cluster::on(Setup::members(1).layout());
    etcd.etcdutl().words("snapshot restore").arg(&file).args(cluster.restore_flags(0)).run().ok();
    cluster.start(0, etcd);
    assert_eq!(cluster.client().hash_kv(revision).hash(), source.client().hash_kv(revision).hash());
    archive
        .command("backup verify --boot")
        .arg(etcd.etcd_path())
        .run()
        .ok()
        .mentions(&format!("revision {revision}"));

    let dump = archive.file("dump.jsonl");
    archive.command(&format!("dump latest --to-revision {} --out", revision - 1)).arg(&dump).run().ok();
    assert_eq!(archive.command("keys get").arg(&dump).arg("/seed/deleted").run().ok().stdout, "briefly");

    // An id alone is the full backup, and a file has no points.
    let id = &archive.ids()[0];
    let alone = archive
        .command(&format!("backup export {id} -w json"))
        .arg(archive.file("full.db"))
        .run()
        .ok()
        .json();
    assert_eq!(alone["revision"], archive.backups()[0]["revision"]);
    archive.try_restore("--to-revision 5").arg(&file).run().exits(2).mentions("is a file");
    archive
        .try_restore(&format!("latest --to-revision {}", revision + 1))
        .run()
        .exits(3)
        .mentions("after the last point");
}

#[test]
fn a_restore_to_an_early_point_is_raised_above_the_last_stored_change() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_4), Archive::new());
    let mut job = archive.follow(&cluster);
    let revision = workload::seed(&cluster.client());
    job.terminate().ok();
    let refusal = archive.try_restore("latest --to-revision 3 --bump-revision 2").run().exits(3);
    refusal.mentions("revision-rewind").mentions(&format!("shows revision {revision}"));
}

#[test]
fn a_whole_cluster_goes_back_to_a_revision_and_recover_takes_changes_that_the_survivor_lacks() {
    let (layout, archive) = (Setup::members(3).layout(), Archive::new());
    let site = Site::of(&layout);
    let run = |words: &str| site.command(words).envs(archive.store.variables()).run().ok();
    run("cluster create --etcd-version 3.6");
    let mut job = archive.follow(&layout);
    let good = layout.client().put("key", "good");
    archive.wait_until_stored(layout.client().put("key", "bad"));
    run(&format!("restore latest --to-revision {good}"));
    assert_eq!(layout.client().value("key").as_deref(), Some("good"));

    layout.wait_healthy();
    layout.members[0].stop();
    let last = layout.client_of(layout.wait_healthy_among(&[1, 2])).put("key", "after the survivor stopped");
    archive.wait_until_stored(last);
    job.terminate().ok();
    layout.kill_all();
    layout.members[1..].iter().for_each(|member| member.wipe());
    run("recover").mentions(&format!("The store reaches revision {last}"));
    assert_eq!(layout.client().value("key").as_deref(), Some("after the survivor stopped"));
}

#[test]
fn a_killed_restore_to_a_revision_is_finished_at_that_revision() {
    let (layout, archive) = (Setup::members(1).layout(), Archive::new());
    let site = Site::of(&layout).edit(|file| drop(file.insert("store".into(), archive.store.url().into())));
    site.run("cluster create --etcd-version 3.6").ok();
    let mut job = archive.follow(&layout);
    let good = layout.client().put("key", "good");
    archive.wait_until_stored(layout.client().put("key", "bad"));
    job.terminate().ok();
    layout.destroy_all();

    let restore = format!("restore latest --to-revision {good}");
    site.kill_at_step(&restore, 1);
    assert_eq!(site.json(&restore)["source_revision"], good);
    assert_eq!(layout.client().value("key").as_deref(), Some("good"));
}

#[test]
fn a_drill_of_a_named_backup_boots_its_changes_too_and_records_a_failure() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let mut job = archive.follow(&cluster);
    let revision = cluster.client().put("key", "value");
    job.terminate().ok();
    let drill = archive.command("backup verify -w json").arg(&archive.ids()[0]);
    let proof = drill.clone().flag("--boot", Etcd::V3_6.etcd_path()).run().ok().json();
    assert_eq!((&proof["revision"], &proof["drill"]["keys"]), (&revision.into(), &1.into()));

    let elsewhere = archive.file("etcd");
    let script =
        format!("#!/bin/sh\nexec '{}' \"$@\" --data-dir=elsewhere\n", Etcd::V3_6.etcd_path().display());
    install_script(&elsewhere, &script);
    drill.flag("--boot", elsewhere).run().exits(4).mentions("without its changes");
    assert_eq!(archive.backups()[0]["proof"]["passed"], false);
}
