//! Most of these use `@yearly`, under which exactly one run is due: the one that was missed.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use chrono::{DateTime, Utc};
use etcdplus_tests::stores::{ALWAYS, Backend, FaultProxy, HttpFault, Seaweed, Step};
use etcdplus_tests::{Cluster, Fault, Setup, wait_until, workload};
use serde_json::{Value, json};

use crate::site::{ETCD, Job, Site, hours_ago, id, keys, listing};

const IDLE: &str = "the next backup is due";

fn spoil_data(proxy: &FaultProxy, fault: HttpFault) {
    proxy.fail_if(|request| request.step() != Step::Get && request.path().contains("/data/"), ALWAYS, fault);
}

#[test]
fn a_missed_run_is_caught_up_once() {
    let site = Site::new();
    let mut first = site.job("@yearly", "");
    first.wait_until_healthy();
    first.process.terminate().ok();

    let mut second = site.job("@yearly", "-w json");
    second.process.wait_for_line(IDLE);
    second.wait_until_healthy();
    assert_eq!(second.metric("backup_last_revision"), site.cluster.client().revision() as f64);
    assert_eq!(second.process.terminate().ok().json(), json!({ "stopped": true }));
    assert_eq!(site.ids().len(), 1);
    assert!(keys(&site.store, "claims").is_empty());
}

#[test]
fn no_stale_future_or_foreign_backup_passes_for_the_one_that_is_due() {
    let site = Site::new();
    let sample = site.create("");
    site.forge(&sample, hours_ago(-24), json!({}));
    site.forge(&sample, Utc::now(), json!({ "stale": true }));
    site.forge(&sample, hours_ago(-1), json!({ "cluster_id": "abc", "created_at": Utc::now() }));
    site.command("backup delete --yes").arg(id(&sample)).run().ok();

    let mut job = site.job("@yearly", "");
    job.process.wait_for_line("backup stored");
    job.wait_until_healthy();
}

#[test]
fn a_manifest_from_a_newer_version_does_not_end_backups() {
    let site = Site::new();
    site.forge(&site.create(""), Utc::now(), json!({ "format": 999 }));
    site.job("@yearly", "").process.wait_for_line("backup stored");
}

#[test]
fn it_follows_its_schedule_prunes_and_outlives_an_outage_of_etcd() {
    let mut site = Site::new();
    let mut job = site.job("@every 1s", "--keep-last 2");
    job.process.wait_for_line("pruned=1");
    job.wait_until_healthy();

    site.cluster.kill_all();
    job.wait_for_health(503, &site.cluster.members[0].client_url);
    assert!(job.metric("backup_failures_total") > 0.0);
    assert_eq!(job.metric("backup_last_run_succeeded"), 0.0);

    site.cluster.start_all(ETCD);
    let revision = site.cluster.client().put("/after", "the outage");
    wait_until("a backup has the new key", || job.metric("backup_last_revision") == revision as f64);
    job.wait_until_healthy();
    job.process.terminate().ok();
    assert_eq!(site.run("backup verify --all -w json").ok().json().as_array().unwrap().len(), 2);
}

#[test]
fn it_retries_through_an_outage_of_the_store() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let (proxy, store) = site.store.proxied();
    proxy.fail_if(|_| true, ALWAYS, HttpFault::Refuse(503, "ServiceUnavailable"));
    let flags = "--schedule @yearly --store-retries 0 --takeover-after 1h";
    let job = Job::start(site.command_on(&store, "backup run").words(flags));
    job.wait_for_health(503, "cannot list");

    proxy.heal();
    spoil_data(&proxy, HttpFault::CutRequest);
    proxy.fail_if(|request| request.path().ends_with("_released"), ALWAYS, HttpFault::CutRequest);
    job.wait_for_health(503, "/data/");
    assert_eq!(job.metric("backup_last_success_timestamp_seconds"), 0.0);
    proxy.heal();
    job.wait_until_healthy();
    assert_eq!(site.ids().len(), 1);
}

#[test]
fn a_renewed_certificate_is_picked_up_without_a_restart() {
    let site = Site::on(Setup::members(1).tls(), Backend::Directory);
    let (ours, renewed) = (site.cluster.pki().client("job"), site.cluster.pki().client("job"));
    let install = |from: &etcdplus_tests::Identity| {
        fs::copy(&from.cert, &ours.cert).and(fs::copy(&from.key, &ours.key)).unwrap();
    };
    let run = site.command("backup run").flag("--cert", &ours.cert).flag("--key", &ours.key);
    let job = Job::start(run.flag("--schedule", "@every 1s"));
    job.wait_until_healthy();
    install(&site.cluster.pki().expired_client("job"));
    job.wait_for_health(503, "expired");
    install(&renewed);
    job.wait_until_healthy();
}

#[test]
fn three_copies_that_cannot_delete_take_one_backup_for_each_run() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let store = site.store.with("AWS_ACCESS_KEY_ID", Seaweed::APPEND_ONLY);
    let start = |()| Job::start(site.command_on(&store, "backup run").flag("--schedule", "@every 2s"));
    let mut jobs = [(); 3].map(start);
    jobs.iter().for_each(Job::wait_until_healthy);
    wait_until("there are four backups", || keys(&site.store, "backups").len() >= 4);
    jobs.iter_mut().for_each(|job| drop(job.process.terminate().ok()));

    // On a crowded machine a run can start late, in the time of the next. It still had a claim of its own.
    let backups = listing(&site.store);
    let claims = keys(&site.store, "claims");
    let runs: BTreeSet<&str> = claims.iter().map(|key| key.split('_').next().unwrap()).collect();
    let time =
        |backup: &Value| serde_json::from_value::<DateTime<Utc>>(backup["created_at"].clone()).unwrap();
    assert!(backups.len() <= runs.len(), "{:?} for {runs:?}", backups.iter().map(time).collect::<Vec<_>>());
}

#[test]
fn a_slow_copy_keeps_its_run_and_a_killed_one_is_taken_over() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let (proxy, slow_store) = site.store.proxied();
    spoil_data(&proxy, HttpFault::StallRequest);
    let mut slow =
        Job::start(site.command_on(&slow_store, "backup run --schedule @yearly --takeover-after 1s"));
    proxy.wait_for_fault();
    let other = site.job("@yearly", "--takeover-after 8s");
    // Renewals come four times a second, so these outlast the other's patience.
    wait_until("the claim has been renewed for long", || keys(&site.store, "claims").len() > 44);
    assert_eq!((site.ids().len(), other.get("/healthz").0), (0, 503));

    slow.process.kill();
    other.wait_until_healthy();
    assert_eq!(site.ids().len(), 1);
}

#[test]
fn a_copy_that_fails_hands_its_run_over_at_once() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let (proxy, refusing) = site.store.proxied();
    spoil_data(&proxy, HttpFault::Refuse(403, "AccessDenied"));
    let flags = "--schedule @yearly --takeover-after 1h";
    let failing = Job::start(site.command_on(&refusing, "backup run").words(flags));
    failing.wait_for_health(503, "/data/");
    Job::start(site.command("backup run").words(flags)).wait_until_healthy();
    failing.wait_until_healthy();
    assert_eq!(site.ids().len(), 1);
}

#[test]
fn sigterm_during_a_backup_exits_0_and_lists_nothing() {
    let site = Site::new();
    workload::load(&site.cluster.client(), 4);
    let (proxy, endpoint) = site.cluster.members[0].client_proxy();
    proxy.fail_after(1 << 20, Fault::Stall);
    let mut job = site.job("@yearly", &format!("--endpoints {endpoint} --command-timeout 1h"));
    proxy.wait_for_fault();
    assert_eq!(job.get("/healthz").0, 503);
    job.process.terminate().ok();
    assert!(site.ids().is_empty());
}

#[test]
fn a_wrong_configuration_ends_the_job_at_once() {
    let site = Site::new();
    let (etcd, public) = (ETCD.etcd_path().display().to_string(), site.key("key", "").1);
    for (flags, cause) in [
        ("--schedule hourly", "is not a schedule"),
        ("--schedule @hourly --timezone Mars/Olympus", "IANA"),
        ("--schedule @hourly --cacert /nowhere", "/nowhere"),
        ("--schedule @hourly --store=", "no store"),
        ("--schedule @hourly --listen 127.0.0.1", "cannot listen"),
        ("--schedule @hourly --drill-schedule @daily", "--boot"),
        ("--schedule @hourly --drill-schedule @daily --boot /nowhere", "/nowhere"),
        (
            &format!("--schedule @hourly --drill-schedule @daily --boot {etcd} --recipient {public}"),
            "--identity",
        ),
    ] {
        site.command("backup run").words(flags).run().exits(2).mentions(cause);
    }
}

#[test]
fn the_backups_of_a_twin_with_the_same_id_do_not_make_the_job_healthy() {
    let site = Site::new();
    let revision = site.cluster.client().put("/who", "the first");
    let (first, mut twin) = (site.create(""), Cluster::on(Setup::members(1).partitionable().layout()));
    twin.members[0].peer_url = site.cluster.members[0].peer_url.clone();
    twin.start_all(ETCD);
    // First behind the other's backup, and then ahead of it.
    for writes in [1, revision] {
        (0..writes).for_each(|_| _ = twin.client().put("/whose", "the twin"));
        let store = Backend::Directory.store();
        site.command("backup copy").flag("--to", store.url()).run().ok();
        let run = site.command_on(&store, "backup run --schedule @yearly").args(twin.access().flags());
        let job = Job::start(run);
        job.wait_for_health(503, "went backwards");
        assert_eq!(listing(&store)[1]["cluster_id"], first["cluster_id"]);
        site.command_on(&store, "restore latest --data-dir unused --dry-run")
            .run()
            .exits(3)
            .mentions(&id(&first));
    }
}

#[test]
fn proofs_that_cannot_be_listed_stop_no_backup() {
    let site = Site::new();
    site.create("");
    let proofs = Path::new(&site.store.url()).join("proofs");
    std::os::unix::fs::symlink(&proofs, &proofs).unwrap();
    site.create("");
    let mut job = site.job("@every 1s", "");
    job.process.wait_for_line("backup stored");
    job.wait_until_healthy();
    let restore = site.command("restore latest --data-dir unused --dry-run");
    restore.run().exits(3).mentions("whether backup").mentions("has failed a drill");
    restore.words("--allow suspect-backup").run().ok();
}
