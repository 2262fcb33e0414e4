//! Each guard, on a cluster that has the fault.

use std::fs;

use etcdplus_tests::Etcd::{V3_4, V3_5, V3_6, V3_7};
use etcdplus_tests::{Cluster, Layout, Setup, Site, State, auth, product, wait_until, workload};
use serde_json::{Value, json};

use crate::trial::{assert_runs, make_disagree, patient, pids};

/// The messages of one check's findings with this severity.
fn messages(findings: &Value, check: &str, severity: &str) -> String {
    let all = findings.as_array().unwrap().iter();
    let found = all.filter(|finding| finding["check"] == check && finding["severity"] == severity);
    found.map(|finding| format!("{}\n", finding["message"].as_str().unwrap())).collect()
}

#[track_caller]
fn assert_finds(findings: &Value, check: &str, severity: &str, text: &str) {
    assert!(
        messages(findings, check, severity).contains(text),
        "no {severity} of {check} says {text:?}: {findings:#}"
    );
}

/// Both `upgrade check` and `upgrade run` must give every one of `blockers`, and touch no member.
#[track_caller]
fn assert_blocked(layout: &Layout, site: &Site, to: &str, blockers: &[(&str, &str)]) {
    let before = pids(layout);
    let report = site.run(&format!("upgrade check --to {to} -w json")).exits(3).json();
    let refusal = site.run(&format!("upgrade run --to {to} -w json")).exits(3).json();
    assert_eq!(report["ok"], false);
    for (check, text) in blockers {
        assert_finds(&report["findings"], check, "blocker", text);
        assert_finds(&refusal["error"]["findings"], check, "blocker", text);
    }
    assert_eq!(pids(layout), before);
    assert_eq!(site.json("operation status")["operation"], Value::Null);
}

#[test]
fn a_learner_a_member_down_and_a_lost_quorum_block() {
    let mut cluster = Setup::members(3).start(V3_5);
    let report = Site::of(&cluster).json("upgrade check --to 3.7");
    assert_eq!((&report["findings"], &report["not_checked"]), (&json!([]), &json!([])));
    assert_eq!(report["hops"], json!([V3_6.version(), V3_7.version()]));
    assert_blocked(&cluster, &Site::of(&cluster).only(&[0, 1]), "3.6", &[("hosts", "m2")]);

    cluster.add_learner(V3_5);
    cluster.members[1].stop();
    cluster.wait_healthy_among(&[0, 2]);
    let site = Site::of(&cluster);
    assert_blocked(&cluster, &site, "3.6", &[("learners", "m3"), ("health", "m1")]);
    cluster.members[2].kill();
    site.run("upgrade run --to 3.6 --allow health,learners").exits(3).mentions("quorum");
}

#[test]
fn the_check_of_a_dump_sees_that_there_is_no_room_to_rewrite_the_database() {
    let cluster = Setup::members(1).start(V3_5);
    let site = Site::of(&cluster);
    site.run("upgrade check --to 3.6 --method dump").ok();
    // It reports no free blocks.
    let report = site.run("upgrade check --to 3.6 --method dump --temp-dir /proc -w json").exits(3).json();
    assert_finds(&report["findings"], "disk-space", "blocker", "/proc");
}

#[test]
fn a_full_database_blocks() {
    let cluster = Setup::members(1).flag("--quota-backend-bytes=500000").start(V3_5);
    let client = cluster.client();
    wait_until("the quota is reached", || {
        let _ = client.try_call(async |mut etcd| etcd.put("/filler", vec![0; 200_000], None).await);
        !client.alarms().is_empty()
    });
    assert_blocked(&cluster, &Site::of(&cluster), "3.6", &[("alarms", "NOSPACE")]);
}

#[test]
fn members_that_disagree_block_both_directions() {
    let mut cluster = Setup::members(3).start(V3_5);
    make_disagree(&mut cluster, 1, V3_5);
    let site = Site::of(&cluster);
    assert_blocked(&cluster, &site, "3.6", &[("hash-agreement", "HashKV")]);
    site.run("downgrade --to 3.4").exits(3).mentions("hash-agreement");
}

#[test]
fn auth_on_3_4_blocks_a_rolling_upgrade_and_a_dump_gets_past_it() {
    let cluster = Setup::members(1).start(V3_4);
    let by_endpoints =
        || product().words("upgrade check --to 3.5 -w json").args(cluster.access().flags()).run();
    by_endpoints().ok();
    auth::enable_auth(&cluster);
    assert_finds(&by_endpoints().exits(3).json()["findings"], "auth", "blocker", "auth enabled");
    let site = Site::of(&cluster);
    assert_blocked(&cluster, &site, "3.5", &[("auth", "auth enabled")]);

    site.run("upgrade check --to 3.5 --method dump").ok();
    patient(&site, "upgrade run --to 3.5 --method dump").run().ok();
    assert_runs(&cluster, V3_5);
    auth::assert_auth_is_enforced(&cluster);
}

/// The 3.5 of the tests removes ghosts when it starts, so they are a warning one step ahead, and gone in time.
#[test]
fn ghost_members_left_by_an_old_restore_are_named_and_never_reach_3_6() {
    let (original, layout) = (Setup::members(1).start(V3_4), Setup::members(1).layout());
    let (snapshot, ghost) = (layout.dir().join("snapshot.db"), original.member_id(0));
    workload::seed(&original.client());
    V3_4.etcdctl().args(original.access().flags()).words("snapshot save").arg(&snapshot).run().ok();
    V3_4.etcdctl().words("snapshot restore").arg(&snapshot).args(layout.restore_flags(0)).run().ok();
    let mut cluster = Cluster::on(layout);
    cluster.start_all(V3_4);
    cluster.wait_for_cluster_version(V3_4);

    let site = Site::of(&cluster);
    let report = site.json("upgrade check --to 3.6");
    assert_finds(&report["findings"], "ghost-members", "warning", &format!("{ghost:x}"));
    patient(&site, "upgrade run --to 3.6").run().ok();
    assert_runs(&cluster, V3_6);
    assert_eq!(cluster.client().members().len(), 1);
    State::of(&cluster.client()).assert_equals(&State::of(&original.client()));
}

#[test]
fn v2_keys_block_in_the_wal_and_in_the_snap_until_allowed_by_name() {
    let mut cluster = Setup::members(1).flag("--enable-v2=true").flag("--snapshot-count=30").start(V3_5);
    let v2 = V3_5.etcdctl().env("ETCDCTL_API", "2").flag("--endpoints", &cluster.members[0].client_url);
    v2.words("set /forgotten value").run().ok();
    let blockers = [("v2-data", "serves v2 keys"), ("v2-data", "the WAL of m0"), ("flags", "--enable-v2")];
    assert_blocked(&cluster, &Site::of(&cluster), "3.6", &blockers);

    // With the v2 API off, only the files show them.
    (0..40).for_each(|n| _ = cluster.client().put(format!("/v3/{n}"), "kept"));
    cluster.members[0].stop();
    cluster.members[0].extra_flags.retain(|flag| !flag.starts_with("--enable-v2"));
    cluster.start(0, V3_5);
    let site = Site::of(&cluster);
    assert_blocked(&cluster, &site, "3.6", &[("v2-data", "the .snap of m0")]);
    assert_blocked(&cluster, &site, "3.6 --method dump", &[("v2-data", "does not carry over")]);
    site.run("downgrade --to 3.4").exits(3).mentions("v2-data");

    patient(&site, "upgrade run --to 3.6 --method dump --allow v2-data").run().ok();
    assert_runs(&cluster, V3_6);
    assert_eq!(cluster.client().count("/v3/"), 40);
}

#[test]
fn a_release_that_is_unlisted_missing_or_mislabelled_blocks_also_on_the_way() {
    let cluster = Setup::members(1).start(V3_5);
    let site = Site::of(&cluster);
    let unlisted =
        site.clone().edit(|file| drop(file["releases"].as_table_mut().unwrap().remove(V3_6.version())));
    assert_blocked(&cluster, &unlisted, "3.7", &[("release", "has no etcd 3.6")]);
    let missing = site.clone().release(V3_6, &cluster.dir().join("nowhere"));
    assert_blocked(&cluster, &missing, "3.6", &[("release", "nowhere")]);
    let mislabelled = site.clone().release(V3_6, &V3_7.etcd_path());
    assert_blocked(&cluster, &mislabelled, "3.6", &[("release", &format!("is etcd {}", V3_7.version()))]);

    site.run("upgrade run --to 3.4").exits(3).mentions("downgrade --to 3.4");
    site.run("downgrade --to 3.6").exits(3).mentions("upgrade run --to 3.6");
    site.run("upgrade run --to 3.99").exits(3).mentions("newer etcdctl-plus");
    site.run("downgrade --to 3.3").exits(3);
    site.unconfirmed("upgrade run --to 3.6").run().exits(3).mentions("--yes");
    assert_runs(&cluster, V3_5);
}

#[test]
fn no_member_is_touched_without_a_checkpoint() {
    let cluster = Setup::members(1).start(V3_5);
    let (site, before) = (Site::of(&cluster), pids(&cluster));
    let storeless = site.clone().edit(|file| drop(file.remove("store")));
    assert_blocked(&cluster, &storeless, "3.6", &[("checkpoint", "no store")]);

    let obstacle = cluster.dir().join("a-file");
    fs::write(&obstacle, "").unwrap();
    let unwritable =
        site.clone().edit(|file| file["store"] = obstacle.join("store").display().to_string().into());
    let outcome = unwritable.run("upgrade run --to 3.6");
    assert!(!outcome.status.success() && pids(&cluster) == before, "{outcome}");
    assert_eq!(site.json("operation status")["operation"], Value::Null);

    patient(&storeless, "upgrade run --to 3.6 --allow checkpoint").run().ok();
    storeless.run("upgrade rollback --to-checkpoint").exits(3).mentions("no checkpoint");
    assert_runs(&cluster, V3_6);
}

#[test]
fn a_flag_with_no_equivalent_blocks_and_allowing_it_is_journaled() {
    let cluster = Setup::members(2).flag("--enable-v2=true").start(V3_5);
    let site = Site::of(&cluster);
    assert_blocked(&cluster, &site, "3.6 --allow health", &[("flags", "no equivalent of --enable-v2")]);
    let findings = &site.json("upgrade check --to 3.6 --allow flags")["findings"];
    assert_finds(findings, "flags", "allowed", "--enable-v2");
    assert_finds(findings, "downtime", "warning", "a cluster of 2");

    patient(&site, "upgrade run --to 3.6 --allow flags --pause-before-last").run().exits(5);
    assert_eq!(site.json("operation status")["operation"]["allowed"], json!(["flags"]));
    patient(&site, "upgrade run --to 3.6").run().ok();
    assert_runs(&cluster, V3_6);
}

#[test]
fn with_only_endpoints_it_names_what_it_did_not_check() {
    let cluster = Setup::members(1).start(V3_5);
    let check =
        |words: &str| product().words("upgrade check").words(words).args(cluster.access().flags()).run();
    check("--to 3.6").ok().mentions("Not checked").mentions("ghost-members").never_mentions(": ready");
    let report = check("--to 3.6 -w json").ok().json();
    assert_finds(&report["findings"], "downtime", "warning", "a cluster of 1");
    for name in ["ghost-members", "v2-data", "flags", "release", "disk-space"] {
        assert!(report["not_checked"].as_array().unwrap().contains(&name.into()), "{report:#}");
    }
    assert_finds(
        &check("--to 3.6.2 -w json").exits(3).json()["findings"],
        "known-bad-release",
        "blocker",
        "3.6.2",
    );
}

#[test]
fn the_v2_read_behind_health_blocks_a_rolling_upgrade_but_no_dump() {
    let mut cluster = Setup::members(1).flag("--enable-v2=true").start(V3_5);
    cluster.access().http_get("/health").unwrap();
    cluster.members[0].stop();
    cluster.members[0].extra_flags.retain(|flag| !flag.starts_with("--enable-v2"));
    cluster.start(0, V3_5);
    let site = Site::of(&cluster);
    assert_blocked(&cluster, &site, "3.6", &[("v2-data", "holds v2 reads")]);
    patient(&site, "upgrade run --to 3.6 --method dump").run().ok();
    assert_runs(&cluster, V3_6);
}
