//! Taking a backup while things go wrong.

use std::fs;

use etcdplus_tests::Cluster;
use etcdplus_tests::etcd_client::AlarmType;
use etcdplus_tests::wait_until;
use etcdplus_tests::{Etcd, Fault, Setup, State, Writers, product, workload};
use serde_json::Value;

use crate::store::{Store, id, revision};
use crate::tree::digests;
use crate::{corrupt_a_follower, minors, raise_alarm};

#[test]
fn a_stream_that_is_cut_short_publishes_nothing() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    workload::seed(&cluster.client());
    let (proxy, endpoint) = cluster.members[0].client_proxy();
    let access = cluster.access().at(endpoint);
    proxy.fail_after(300_000, Fault::Cut);
    store.create(&access).run().exits(1).mentions("no backup was stored");
    assert!(digests(&store.path()).is_empty());

    let file = store.beside("yesterday.db");
    fs::write(&file, "precious").unwrap();
    product().words("snapshot save").arg(&file).args(access.flags()).run().exits(1);
    assert_eq!(fs::read(&file).unwrap(), b"precious");
    assert_eq!(digests(&store.beside("")).len(), 1);
}

#[test]
fn a_follower_is_preferred_and_another_member_stands_in_for_a_broken_stream() {
    let (cluster, store) = (Setup::members(3).start(Etcd::V3_5), Store::new());
    workload::seed(&cluster.client());
    let (leader, follower) = (cluster.leader(), cluster.followers()[0]);
    let (proxy, endpoint) = cluster.members[follower].client_proxy();
    let access = cluster.access().at(format!("{},{endpoint}", cluster.members[leader].client_url));
    let source = |backup: &serde_json::Value| backup["source_member_id"].as_str().unwrap().to_owned();
    assert_eq!(
        source(&store.create(&access).run().ok().json()),
        format!("{:x}", cluster.member_id(follower))
    );

    proxy.fail_after(300_000, Fault::Cut);
    let backup = store.create(&access).run().ok().mentions("trying another member").json();
    assert_eq!(source(&backup), format!("{:x}", cluster.member_id(leader)));
    store.command("backup verify --all").run().ok();
}

#[test]
fn a_store_that_cannot_be_written_is_not_blamed_on_a_member() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    fs::create_dir(store.path()).unwrap();
    fs::write(store.path().join("data"), "in the way").unwrap();
    let twice = cluster.access().at([&*cluster.members[0].client_url; 2].join(","));
    store.create(&twice).run().exits(1).mentions("cannot write").never_mentions("another member");
}

#[test]
fn a_member_that_is_cut_off_serves_a_backup_only_as_stale() {
    for etcd in minors(&[Etcd::V3_6]) {
        let (cluster, store) = (Setup::members(3).partitionable().start(etcd), Store::new());
        let old = cluster.client().put("/key", "old");
        let (leader, lonely) = (cluster.leader(), cluster.followers()[0]);
        cluster.client_of(lonely).revision();
        cluster.isolate(lonely);
        let new = cluster.client_of(leader).put("/key", "new");

        let access = cluster.access_to(lonely);
        store.create(&access).run().exits(3).mentions("--allow-stale");
        product().words("snapshot save never.db").args(access.flags()).run().exits(3);
        assert!(store.ids().is_empty());
        let current = store.back_up(&cluster);
        assert_eq!((revision(&current), &current["stale"]), (new, &false.into()));

        let stale = store.create(&access).arg("--allow-stale").run().ok().json();
        assert_eq!((revision(&stale), &stale["stale"]), (old, &true.into()));
        assert_eq!(store.command("backup show latest -w json").run().ok().json(), current);
    }
}

#[test]
fn a_backup_is_taken_with_a_member_down_and_as_stale_with_two_down() {
    let (cluster, store) = (Setup::members(3).start(Etcd::V3_7), Store::new());
    let (leader, followers) = (cluster.leader(), cluster.followers());
    cluster.members[followers[0]].kill();
    let last = cluster.client_of(leader).put("/key", "value");
    let backup = store.back_up(&cluster);
    assert!(backup["warnings"].to_string().contains(&cluster.members[followers[0]].client_url), "{backup}");

    cluster.members[followers[1]].kill();
    store.create(&cluster.access()).run().exits(3).mentions("--allow-stale");
    let stale = store.create(&cluster.access()).arg("--allow-stale").run().ok().json();
    assert_eq!((revision(&stale), &stale["stale"]), (last, &true.into()));
    cluster.destroy_all();
    store.restore(id(&stale), &cluster, 0).run().exits(3).mentions("no quorum confirmed");
    store.restore(id(&stale), &cluster, 0).words("--allow stale").run().ok();
    assert_eq!(store.restore("latest", &cluster, 1).run().ok().json()["backup_id"], backup["id"]);
}

#[test]
fn backups_and_saves_at_the_same_moment_do_not_collide() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    workload::seed(&cluster.client());
    let file = store.beside("same.db");
    let save =
        product().words("snapshot save --command-timeout 60s").arg(&file).args(cluster.access().flags());
    let runs = Vec::from_iter((0..4).flat_map(|_| [store.create(&cluster.access()).spawn(), save.spawn()]));
    runs.into_iter().for_each(|mut run| drop(run.wait().ok()));
    assert_eq!(store.ids().len(), 4);
    store.command("backup verify --all").run().ok();
    product().words("backup verify").arg(file).run().ok();
}

#[test]
fn the_revision_is_right_in_an_empty_store_and_after_a_compacted_tail() {
    for etcd in Etcd::SUPPORTED {
        let (mut cluster, store) = (Setup::members(1).start(etcd), Store::new());
        let client = cluster.client();
        assert_eq!(revision(&store.back_up(&cluster)), 1);
        client.put("/gone", "soon");
        client.compact(client.delete("/gone"));
        assert_eq!(revision(&store.back_up(&cluster)), 3);
        let tail = workload::seed(&client);
        client.compact(tail);
        let backup = store.back_up(&cluster);
        assert_eq!((revision(&backup), &backup["compact_revision"]), (tail, &tail.into()));
        let verified = store.command("backup verify --all -w json").run().ok().json();
        assert_eq!(verified[2]["hash_kv_compared"], true, "{etcd}");

        let expected = State::of(&client);
        cluster.destroy_all();
        store.restore("latest", &cluster, 0).words("--bump-revision 0").run().ok();
        cluster.start_all(etcd);
        assert_eq!(cluster.client().revision(), tail, "{etcd}");
        State::of(&cluster.client()).assert_equals(&expected);
    }
}

#[test]
fn compactions_during_backups_raise_no_false_alarm() {
    for etcd in minors(&[Etcd::V3_4, Etcd::V3_7]) {
        let (cluster, store) = (Setup::members(3).start(etcd), Store::new());
        let client = cluster.client();
        workload::seed(&client);
        let _writers = Writers::start(&cluster.access());
        for round in 0..8 {
            let mut backup = store.create(&cluster.access()).spawn();
            while backup.is_running() {
                let put = client.put("/churn", "value");
                let deleted = client.delete("/churn");
                client.compact(if round % 2 == 0 { put } else { deleted });
            }
            backup.wait().ok().never_mentions("disagree").never_mentions("differs");
        }
        store.command("backup verify --all").run().ok();
    }
}

#[test]
fn a_member_with_altered_data_is_outvoted_and_without_a_majority_the_backup_is_suspect() {
    let (mut cluster, store) = (Setup::members(3).start(Etcd::V3_6), Store::new());
    let victim = corrupt_a_follower(&mut cluster, Etcd::V3_6);
    let mut access = cluster.access();
    access.endpoints.swap(0, victim);
    let outvoted = store.create(&access).run().ok().mentions("HashKV differs").json();
    assert_ne!(outvoted["source_member_id"], format!("{:x}", cluster.member_id(victim)));
    assert_eq!(outvoted["suspect"], false);
    product().arg("status").args(access.flags()).run().exits(4).mentions("DISAGREE");

    let absent = cluster.followers().into_iter().find(|member| *member != victim).unwrap();
    cluster.members[absent].kill();
    assert_eq!(store.create(&access).run().exits(4).json()["suspect"], true);

    cluster.destroy_all();
    (0..3).for_each(|index| drop(store.restore(id(&outvoted), &cluster, index).run().ok()));
    cluster.start_all(Etcd::V3_6);
    assert_eq!(cluster.client_of(victim).value("/balance").as_deref(), Some("original-value"));
}

#[test]
fn a_backup_a_snapshot_or_a_dump_comes_from_another_member_if_the_only_endpoint_is_outvoted() {
    let (mut cluster, store) = (Setup::members(3).start(Etcd::V3_6), Store::new());
    let victim = corrupt_a_follower(&mut cluster, Etcd::V3_6);
    let alone = cluster.access_to(victim);
    let [saved, dumped] = ["saved.db", "dump.jsonl"].map(|name| store.beside(name));
    let save = product().words("snapshot save --command-timeout 60s").arg(&saved).args(alone.flags());
    let dump = product().words("dump --command-timeout 60s").flag("--out", &dumped).args(alone.flags());
    for command in [&store.create(&alone), &save, &dump] {
        command.run().ok().mentions("HashKV differs");
    }
    for reference in ["latest".as_ref(), saved.as_path(), &dumped] {
        store.command("keys get").arg(reference).arg("/balance").run().ok().mentions("original-value");
    }

    // One against one, and a file cannot be marked as suspect.
    let absent = cluster.followers().into_iter().find(|member| *member != victim).unwrap();
    cluster.members[absent].kill();
    for (command, file) in [(save, saved), (dump, dumped)] {
        fs::remove_file(&file).unwrap();
        command.run().exits(3).mentions("suspect-backup");
        assert!(!file.exists());
    }
}

#[test]
fn alarms_are_recorded_and_not_restored_and_corruption_marks_the_backup_suspect() {
    for etcd in minors(&[Etcd::V3_5]) {
        let (mut cluster, store) = (Setup::members(1).start(etcd), Store::new());
        let status = product().arg("status").args(cluster.access().flags());
        let older = store.back_up(&cluster);
        cluster.client().put("/newer", "");
        raise_alarm(&cluster, AlarmType::Nospace);
        let full = store.back_up(&cluster);
        assert_eq!((&full["alarms"][0]["alarm"], &full["suspect"]), (&"NOSPACE".into(), &false.into()));
        status.run().exits(1).mentions("NOSPACE");
        raise_alarm(&cluster, AlarmType::Corrupt);
        assert_eq!(store.create(&cluster.access()).run().exits(4).json()["suspect"], true);
        status.run().exits(4).mentions("CORRUPT");
        store.command("backup delete --yes").arg(id(&full)).run().ok();

        cluster.destroy_all();
        store.restore("latest", &cluster, 0).run().exits(3).mentions("suspect-backup").mentions(id(&older));
        store.restore("latest", &cluster, 0).words("--allow suspect-backup").run().ok();
        cluster.start_all(etcd);
        assert_eq!(cluster.client().alarms(), []);
        cluster.client().put("/takes", "writes");
    }
}

#[test]
fn v2_keys_are_warned_about() {
    let (cluster, store) = (Setup::members(1).flag("--enable-v2=true").start(Etcd::V3_4), Store::new());
    store.create(&cluster.access()).run().ok().never_mentions("v2 keys");
    let v2 = Etcd::V3_4.etcdctl().env("ETCDCTL_API", "2").args(cluster.access().flags());
    v2.words("--timeout 60s --total-timeout 60s set /old value").run().ok();
    store.create(&cluster.access()).run().ok().mentions("v2 keys");
}

#[test]
fn a_limited_rate_is_never_exceeded() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    workload::seed(&cluster.client());
    let limited = |rate: &str| store.create(&cluster.access()).flag("--limit-rate", rate).run();
    limited("50").exits(2).mentions("such as 50MB");

    let start = std::time::Instant::now();
    let size = limited("250kB/s").ok().json()["size"].as_f64().unwrap();
    assert!(start.elapsed().as_secs_f64() >= size / 250_000.0 - 0.1);
    store.command("backup verify").run().ok();
}

#[test]
fn a_majority_hashes_its_present_data_for_every_backup_even_right_after_a_compaction() {
    let (mut cluster, store) = (Setup::members(3).start(Etcd::V3_5), Store::new());
    let scans = |cluster: &Cluster| {
        [0, 1, 2].map(|member| metric(cluster, member, "etcd_mvcc_hash_rev_duration_seconds_count"))
    };
    let compact = |cluster: &Cluster| {
        let counts = || {
            [0, 1, 2].map(|member| {
                metric(cluster, member, "etcd_debugging_mvcc_db_compaction_total_duration_milliseconds_count")
            })
        };
        let before = counts();
        cluster.client().compact(cluster.client().put("/compacted", ""));
        wait_until("every member has compacted", || {
            counts().iter().zip(before).all(|(now, then)| *now > then)
        });
    };
    etcdplus_tests::workload::load(&cluster.client(), 16);
    compact(&cluster);
    store.back_up(&cluster);
    cluster.client().put("/later", "");
    let before = scans(&cluster);
    let second = store.back_up(&cluster);
    assert_eq!(scans(&cluster).iter().zip(before).filter(|(now, then)| *now > then).count(), 2);
    assert_eq!((&second["warnings"], second.get("setback")), (&Value::Array(Vec::new()), None));
    store.create(&cluster.access()).arg("--full-hash").run().ok();
    store.command("backup verify").run().ok().mentions("HashKV equals the source's");

    let victim = crate::corrupt_a_follower(&mut cluster, Etcd::V3_5);
    compact(&cluster);
    cluster.client().put("/later", "");
    let alone = cluster.access().at(&cluster.members[victim].client_url);
    let backup = store.create(&alone).run().ok().mentions("HashKV differs").json();
    assert_ne!(backup["source_member_id"], format!("{:x}", cluster.member_id(victim)));
}

fn metric(cluster: &Cluster, member: usize, name: &str) -> u64 {
    let page = cluster.access_to(member).http_get("/metrics").unwrap();
    page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

#[test]
fn a_stronger_compression_stores_less_of_the_same_snapshot() {
    let (cluster, store) = (Setup::members(1).start(Etcd::V3_6), Store::new());
    etcdplus_tests::workload::load_with(&cluster.client(), 1, etcdplus_tests::workload::scattered);
    let size = |level: &str| {
        store.create(&cluster.access()).flag("--compression", level).run().ok().json()["data"]["size"]
            .as_u64()
            .unwrap()
    };
    assert!(size("strong") < size("fast") / 10 * 9);
    store.command("backup verify --all").run().ok();
    store.create(&cluster.access()).words("--compression 20").run().exits(2).mentions("1 to 19");
}
