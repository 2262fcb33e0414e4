//! `init`, and what it leaves behind.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Command, Setup, State, product, tools, wait_until, workload};
use serde_json::Value;

use crate::deploy::lay_out_node;
use crate::site::{ETCD, Job, Site, ids_in, listing};

fn init(site: &Site, dir: &Path) -> Command {
    site.command("init").flag("--dir", dir).envs(etcdplus_tests::Site::VARIABLES)
}

fn files_in(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// A line that the product has printed, with none of the test's variables.
fn pasted(line: &str) -> Command {
    product().args(&shlex::split(line).unwrap()[1..]).envs(etcdplus_tests::Site::VARIABLES)
}

#[test]
fn a_tls_cluster_comes_back_on_new_hosts_from_the_store_and_what_init_said_to_keep() {
    let site = Site::on(Setup::members(3).tls().auth(), Backend::S3);
    let (dir, client) = (site.path("set up/Prod 1"), site.cluster.client());
    workload::seed(&client);
    let outcome = init(&site, &dir)
        .env("NO_PROXY", "example.org")
        .flag("--boot", ETCD.etcd_path())
        .arg("-wjson")
        .run()
        .ok()
        .never_mentions("AGE-SECRET")
        .json();
    assert_eq!(outcome["verified"], "drill");
    assert!(outcome["backup"]["data"]["encrypted"] == true && outcome["backup"]["signed_by"].is_string());
    assert_eq!(outcome["members_without_files"], Value::Array(Vec::new()));
    let written = files_in(&dir);
    assert!(written.keys().all(|path| path.metadata().unwrap().permissions().mode() & 0o077 == 0));

    let unit = outcome["job_file"].as_str().unwrap();
    assert_eq!(shlex::split(outcome["start"].as_str().unwrap()).unwrap().last().unwrap(), unit);
    let check = Command::new(tools::path("systemd", "systemd-analyze")).words("verify --man=no").arg(unit);
    check.run().ok().never_mentions("etcd-backup-prod-1.service");
    let unit = fs::read_to_string(unit).unwrap();
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let start = pasted(line.split(" --listen").next().unwrap());
    let mut job = Job::start(start.clone());
    job.wait_until_healthy();
    let revision = (0..20).map(|number| client.put(format!("/later/{number}"), "value")).max().unwrap();
    wait_until("the job has stored the writes", || job.metric("changes_stored_revision") >= revision as f64);
    job.wait_until_healthy();
    job.process.terminate().ok();
    let state = State::of(&client);

    let kept =
        outcome["keep"].as_array().unwrap().iter().map(|it| PathBuf::from(it["path"].as_str().unwrap()));
    let kept = Vec::from_iter(kept.map(|path| (written[&path].clone(), path)));
    site.cluster.destroy_all();
    fs::remove_dir_all(&dir).unwrap();
    files_in(site.cluster.pki().ca().parent().unwrap())
        .keys()
        .for_each(|file| fs::remove_file(file).unwrap());
    fs::create_dir(&dir).unwrap();
    kept.iter().for_each(|(content, path)| fs::write(path, content).unwrap());
    for line in outcome["restore"].as_array().unwrap() {
        pasted(line.as_str().unwrap()).arg("--yes").run().ok();
    }
    site.cluster.wait_healthy();
    State::of(&site.cluster.client()).assert_equals(&state);
    Job::start(start).wait_until_healthy();
}

#[test]
fn with_kubeadm_it_needs_no_other_flag_and_stores_the_nodes_files() {
    let site = Site::on(Setup::members(1).tls(), Backend::Directory);
    let (node, dir) = (site.path("node"), site.path("prod"));
    lay_out_node(&site, &node, &node);
    let manifest = node.join("etc/kubernetes/manifests/etcd.yaml");
    let init = product().arg("init").arg(format!("--kubeadm={}", manifest.display()));
    let init = init.flag("--store", site.store.url()).flag("--dir", &dir);
    init.clone().run().exits(1).mentions("kubelet");

    fs::create_dir_all(node.join("var/lib/kubelet/pki")).unwrap();
    for file in ["config.yaml", "kubeadm-flags.env", "pki/kubelet.key"] {
        fs::write(node.join("var/lib/kubelet").join(file), file).unwrap();
    }
    init.run().ok();
    let with_file = |words: &str| product().words(words).flag("--cluster", dir.join("cluster.toml"));
    Job::start(with_file("backup run")).wait_until_healthy();
    let files = with_file("backup files latest").flag("--identity", dir.join("backup.key"));
    files.run().ok().mentions("etc/kubernetes/pki/etcd/ca.crt").mentions("var/lib/kubelet/pki/kubelet.key");
}

#[test]
fn the_cluster_file_alone_reaches_the_other_providers_too() {
    for backend in [Backend::Azure, Backend::Gcs] {
        let site = Site::on(Setup::members(1), backend);
        let dir = site.path("prod");
        init(&site, &dir).run().ok();
        product().words("backup create").flag("--cluster", dir.join("cluster.toml")).run().ok();
        assert_eq!(ids_in(&site.store).len(), 2);
    }
}

#[test]
fn it_can_be_run_again_and_replaces_nothing() {
    let (site, other) = (Site::new(), Site::new());
    let dir = site.path("prod");
    init(&site, &dir).arg("--dry-run").run().ok().mentions("backup.key");
    init(&site, &dir).words("--schedule never").run().exits(2);
    init(&site, &Path::new(&site.store.url()).join("keys")).run().exits(3).mentions("inside the store");
    assert!(!dir.exists() && site.ids().is_empty());

    let boot = init(&site, &dir).flag("--boot", ETCD.etcd_path()).words("--keep-daily 3");
    boot.run().ok().mentions("A real etcd has started").mentions("Start the job:\n");
    let mut written = files_in(&dir);
    let settings = String::from_utf8(written[&dir.join("cluster.toml")].clone()).unwrap();
    assert!(settings.contains("keep-daily = 3\n") && !settings.contains("keep-hourly"), "{settings}");
    boot.run().ok();
    assert_eq!(files_in(&dir), written);

    init(&site, &dir).words("--keep-daily 4").run().exits(3).mentions("`keep-daily`");
    site.command_on(&other.store, "init").flag("--dir", &dir).run().exits(3).mentions("`store`");
    other.command_on(&site.store, "init").flag("--dir", &dir).run().exits(3).mentions("other-cluster");
    other
        .command_on(&site.store, "init")
        .flag("--dir", site.path("b"))
        .run()
        .exits(3)
        .mentions("other-cluster");
    init(&site, &site.path("c")).run().exits(3).mentions("another key has signed");
    assert_eq!((files_in(&dir), site.ids().len()), (written.clone(), 2));

    // The key has gone to a safe, and must not be made anew.
    fs::remove_file(dir.join("backup.key")).unwrap();
    written.remove(&dir.join("backup.key"));
    product().arg("init").flag("--dir", &dir).run().ok();
    assert_eq!(files_in(&dir), written);
}

#[test]
fn backups_that_the_store_holds_are_signed_only_when_asked_and_keep_their_recipients() {
    let site = Site::new();
    let ((_, public), dir) = (site.key("old.key", ""), site.path("prod"));
    site.create(&format!("--recipient {public}"));
    init(&site, &dir).run().exits(3).mentions("--allow unsigned");
    assert!(!dir.join("cluster.toml").exists());

    let outcome = init(&site, &dir).words("--allow unsigned -wjson").run().ok().json();
    assert!(outcome["backup"]["data"]["recipients"].as_array().unwrap().contains(&public.into()));
    let with_file = product().words("backup list -wjson").flag("--cluster", dir.join("cluster.toml"));
    let listed = with_file.run().ok().json();
    assert_eq!(listed.as_array().unwrap().iter().filter(|it| it["signed_by"].is_string()).count(), 2);
    assert!(!fs::read_to_string(dir.join("cluster.toml")).unwrap().contains("allow"));
    assert_eq!(listing(&site.store).len(), 2);
}

#[test]
fn a_store_that_refuses_leaves_no_cluster_file_and_the_users_own_files_stay() {
    let site = Site::on(Setup::members(1), Backend::S3);
    let (wrong, dir) = (site.store.with("AWS_SECRET_ACCESS_KEY", "hunter2"), site.path("prod"));
    site.command_on(&wrong, "init").flag("--dir", &dir).run().exits(1).never_mentions("hunter2");
    assert!(!dir.exists());
    fs::create_dir(&dir).unwrap();
    for name in ["values.yaml", "store.env"] {
        fs::write(dir.join(name), "mine").unwrap();
        init(&site, &dir).words("--for helm").run().exits(3).mentions(name);
        assert_eq!(fs::read_to_string(dir.join(name)).unwrap(), "mine");
        fs::remove_file(dir.join(name)).unwrap();
    }
    init(&site, &dir).run().ok();
    assert_eq!(ids_in(&site.store).len(), 1);
}
