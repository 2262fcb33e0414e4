use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use etcdplus_tests::Setup;
use etcdplus_tests::stores::{Backend, HttpFault, Seaweed, Step};
use serde_json::{Value, json};

use crate::site::{ETCD, Site, data_key, hours_ago, id, keys, manifest_key, redated, write};

#[test]
fn a_dry_run_gives_a_reason_for_each_backup_and_the_prune_does_the_same() {
    let site = Site::new();
    let newest = site.create("");
    let at = |time: &str| id(&site.forge(&newest, time.parse().unwrap(), json!({})));
    let [pinned, _, daily] = ["2024-03-01T08:00:00Z", "2024-03-02T08:00:00Z", "2024-03-02T09:00:00Z"].map(at);
    site.command("backup pin").arg(&pinned).run().ok();

    let planned = site.run("backup prune --keep-daily 2 --dry-run -w json").ok().json();
    let reasons: Vec<&Value> =
        planned["backups"].as_array().unwrap().iter().map(|one| &one["reasons"][0]).collect();
    assert_eq!(reasons, ["pinned", "no rule keeps it", "daily 2024-03-02", "newest good backup"]);
    site.run("backup prune --keep-daily 2").exits(3).mentions("--yes");
    for no_rule in ["", "--keep-last 0", "--keep-within 0s", "--timezone UTC"] {
        site.command("backup prune --yes").words(no_rule).run().exits(2);
    }
    assert_eq!(site.ids().len(), 4);

    site.run("backup prune --keep-daily 2 --yes").ok().mentions("deleted: 1; kept: 3");
    assert_eq!(site.ids(), [pinned, daily, id(&newest)]);
    assert_eq!(keys(&site.store, "data").len(), 3);
    site.run("backup verify --all").ok();
}

#[test]
fn create_prunes_without_asking_and_only_after_a_success() {
    let site = Site::new();
    let [oldest, middle] = [(); 2].map(|()| id(&site.create("")));
    let newest = site.create("--keep-last 2");
    assert_eq!(newest["pruned"]["deleted"], json!([oldest]));

    site.cluster.kill_all();
    site.run("backup create --keep-last 1").exits(1);
    assert_eq!(site.ids(), [middle, id(&newest)]);
}

#[test]
fn marked_and_damaged_backups_do_not_push_the_good_one_out() {
    let site = Site::new();
    let sample = site.create("");
    let forge = |hours: i64, changes: Value| site.forge(&sample, hours_ago(hours), changes);
    let (older, good) = (id(&forge(9, json!({}))), id(&forge(8, json!({}))));
    site.damage(&forge(7, json!({})));
    for (hours, mark) in [(6, "stale"), (5, "suspect"), (4, "safety")] {
        forge(hours, json!({ mark: true }));
    }
    write(&site.store, &data_key(&forge(3, json!({}))), b"cut short");
    let unreadable = manifest_key(&forge(2, json!({})));
    write(&site.store, &unreadable, b"{");
    site.store.open().delete(&data_key(&sample)).unwrap();

    let pruned = site.run("backup prune --keep-last 1 --yes -w json").ok().mentions("is damaged").json();
    let deleted = pruned["deleted"].as_array().unwrap();
    assert!(deleted.contains(&json!(older)) && !deleted.contains(&json!(good)), "{pruned}");
    site.command("backup verify").arg(good).run().ok();
    assert!(keys(&site.store, "backups").contains(&unreadable));
}

#[test]
fn backups_of_a_cluster_that_came_back_empty_do_not_push_out_the_last_real_one() {
    let mut site = Site::new();
    let real = site.create("");
    site.cluster.destroy_all();
    site.cluster.start_all(ETCD);
    let [_, empty] = [(); 2].map(|()| site.run("backup create --keep-last 1 -w json").exits(1).json());
    assert_eq!(empty["cluster_id"], real["cluster_id"]);
    assert_eq!(site.ids(), [id(&real), id(&empty)]);
    site.run("backup prune --keep-last 1 --dry-run").ok().mentions("the cluster has gone backwards since");
}

#[test]
fn another_clusters_backups_are_pruned_only_when_it_is_named() {
    let ours = Site::new();
    let theirs = Site { cluster: Setup::members(1).start(ETCD), store: ours.store.clone() };
    let [first, second] = [(); 2].map(|()| theirs.create(""));
    ours.create("--allow other-cluster");
    let own = ours.create("--keep-last 1");
    assert_eq!(ours.ids(), [id(&first), id(&second), id(&own)]);

    let third = theirs.create("");
    ours.run("backup prune --keep-last 1 --yes").exits(3).mentions("--cluster-id");
    let cluster_id = third["cluster_id"].as_str().unwrap();
    ours.command("backup prune --keep-last 1 --yes").flag("--cluster-id", cluster_id).run().ok();
    assert_eq!(ours.ids(), [id(&own), id(&third)]);
}

#[test]
fn only_old_leftovers_of_our_own_are_removed() {
    let site = Site::new();
    let (sample, root) = (site.create(""), site.store.url());
    let unnamed = |hours: i64| {
        let backup = redated(&sample, hours_ago(hours));
        write(&site.store, &data_key(&backup), b"data");
        backup
    };
    let [abandoned, being_copied, of_a_newer_format, uploading] = [90, 80, 70, 1].map(unnamed);
    write(&site.store, &format!("pending/{}_{}", id(&being_copied), id(&uploading)), b"");
    write(&site.store, &format!("backups/{}.v9", id(&of_a_newer_format)), b"");
    write(&site.store, "data/notes.txt", b"somebody else's");
    let [old, fresh] = ["old", "fresh"].map(|name| format!("{root}/data/.etcdplus-partial-{name}"));
    File::create(&old).unwrap().set_modified(SystemTime::now() - Duration::from_secs(48 * 3600)).unwrap();
    File::create(&fresh).unwrap();
    let mut expected = keys(&site.store, "data");
    expected.retain(|key| *key != data_key(&abandoned));

    assert_eq!(site.run("backup prune --keep-last 1 --yes -w json").ok().json()["leftovers_removed"], 2);
    assert_eq!(keys(&site.store, "data"), expected);
    assert_eq!([old, fresh].map(|path| fs::exists(path).unwrap()), [false, true]);
}

#[test]
fn data_whose_manifests_are_all_lost_is_not_taken_for_a_leftover() {
    let site = Site::new();
    site.forge(&site.create(""), hours_ago(100), json!({}));
    fs::remove_dir_all(format!("{}/backups", site.store.url())).unwrap();
    site.run("backup prune --keep-last 1 --yes").ok();
    assert_eq!(keys(&site.store, "data").len(), 2);
}

#[test]
fn an_archived_manifest_stays_and_stops_no_prune() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let [archived, spent, newest] = [(); 3].map(|()| id(&site.create("")));
    let (proxy, store) = site.store.proxied();
    let archive = |id: String| {
        let is_it = move |request: &etcdplus_tests::stores::Request| {
            request.path().contains(&format!("/backups/{id}"))
        };
        proxy.fail_if(
            move |request| request.step() == Step::Get && is_it(request),
            usize::MAX,
            HttpFault::Refuse(403, "InvalidObjectState"),
        );
    };
    archive(archived.clone());
    let prune = site.command_on(&store, "backup prune --keep-last 1 --yes -w json");
    assert_eq!(prune.run().ok().mentions(&archived).json()["deleted"], json!([spent]));

    archive(newest.clone());
    prune.run().exits(1).mentions("nothing was deleted");
    assert_eq!(site.ids(), [archived, newest]);
}

#[test]
fn credentials_that_cannot_delete_still_back_up_and_the_failed_prune_is_reported() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let (limited, file) =
        (site.store.with("AWS_ACCESS_KEY_ID", Seaweed::APPEND_ONLY), site.path("metrics.prom"));
    site.create("");
    let create =
        site.command_on(&limited, "backup create --keep-last 1 -w json").flag("--metrics-file", &file);
    assert!(create.run().ok().mentions("pruning failed").json()["prune_error"].is_object());
    assert!(fs::read_to_string(file).unwrap().contains("etcdplus_prune_failures_total 1"));
    site.command_on(&limited, "backup prune --keep-last 1 --yes").run().exits(1).mentions("0 of 1 backups");
    assert_eq!(site.run("backup verify --all -w json").ok().json().as_array().unwrap().len(), 2);

    site.run("backup prune --keep-last 1 --yes").ok();
    assert_eq!(site.ids().len(), 1);
}
