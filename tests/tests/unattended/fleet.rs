//! `backup run --fleet`, `status --fleet` and `backup drills --fleet`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Command, product, wait_until};
use serde_json::Value;
use tempfile::TempDir;

use crate::site::{ETCD, Job, Site, hours_ago, listing, manifest_key};

pub(crate) const CONTINUOUS: &str = "continuous = true\nflush-interval = '200ms'";

pub(crate) struct Fleet(TempDir);

impl Fleet {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn dir(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<str>) -> PathBuf {
        let (draft, file) = (self.dir().join(".draft"), self.dir().join(format!("{name}.toml")));
        fs::write(&draft, text.as_ref()).and_then(|()| fs::rename(draft, &file)).unwrap();
        file
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        product().words(words).flag("--fleet", self.dir())
    }

    /// The checks of each cluster's errors, with the worst cluster first.
    fn errors(&self, code: i32) -> Vec<(String, Vec<String>)> {
        let report =
            self.command("status -wjson --time-limit 1m --command-timeout 2s").run().exits(code).json();
        let row = |cluster: &Value| {
            let errors =
                cluster["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "error");
            let checks = Vec::from_iter(errors.map(|it| it["check"].as_str().unwrap().to_owned()));
            assert_eq!(cluster["protected"], checks.is_empty());
            (cluster["name"].as_str().unwrap().to_owned(), checks)
        };
        report["clusters"].as_array().unwrap().iter().map(row).collect()
    }
}

impl Job {
    pub(crate) fn of(&self, cluster: &str, metric: &str) -> Option<f64> {
        crate::site::samples(&self.get("/metrics").1)
            .get(&format!("{metric}{{cluster=\"{cluster}\"}}"))
            .copied()
    }

    #[track_caller]
    fn wait_until_it_stores(&self, cluster: &str, site: &Site) {
        let revision = site.cluster.client().put("/next", "value") as f64;
        wait_until(&format!("{cluster} is stored"), || {
            self.of(cluster, "changes_stored_revision") >= Some(revision)
        });
    }
}

#[test]
fn a_cluster_that_hangs_or_is_misconfigured_holds_up_no_other_and_the_folder_is_reread() {
    let (fleet, [well, hung, late]) = (Fleet::new(), [(); 3].map(|()| Site::new()));
    hung.cluster.members[0].pause();
    fleet.write("a-hung", hung.cluster_file(CONTINUOUS));
    fleet.write("b-wrong", late.cluster_file("keep-dayly = 1"));
    fs::create_dir(fleet.dir().join("c-folder.toml")).unwrap();
    fleet.write("well", well.cluster_file(CONTINUOUS));
    // What names one cluster must not reach the others.
    let run = fleet.command("backup run --parallel-backups 1 --log-format json");
    let mut job = Job::start(run.envs(late.cluster.access().variables()).envs(late.store.variables()));
    job.wait_until_it_stores("well", &well);
    wait_until("it is protected", || job.of("well", "cluster_protected") == Some(1.0));
    for name in ["a-hung", "b-wrong", "c-folder"] {
        assert_eq!(job.of(name, "cluster_protected"), Some(0.0));
        job.wait_for_health(503, &format!("{name}: "));
    }
    assert!(late.ids().is_empty() && !job.get("/healthz").1.contains("well: "));
    let line: Value = serde_json::from_str(&job.process.wait_for_line("keep-dayly")).unwrap();
    assert_eq!(line["cluster"], "b-wrong");

    fleet.write("b-wrong", late.cluster_file(CONTINUOUS));
    job.wait_until_it_stores("b-wrong", &late);
    fleet.write("well", "version = ");
    job.wait_for_health(503, "well: ");
    job.wait_until_it_stores("well", &well);

    // Its rule would leave one backup, and its schedule would apply that each second.
    let file = fleet.write("well", well.cluster_file("schedule = '@every 1s'\nkeep-last = 1"));
    wait_until("the new settings hold", || job.of("well", "backup_interval_seconds") == Some(1.0));
    fs::remove_file(file).unwrap();
    job.process.wait_for_line("its file is gone");
    wait_until("its metrics go", || job.of("well", "cluster_protected").is_none());
    let kept = [well.create(""), well.create("")].map(|backup| backup["id"].as_str().unwrap().to_owned());
    hung.cluster.members[0].resume();
    job.wait_until_it_stores("a-hung", &hung);
    job.process.terminate().ok();
    assert!(kept.iter().all(|id| well.ids().contains(id)));
    fleet.command("backup run --store x").run().exits(2).mentions("--store");
}

#[test]
fn of_two_clusters_with_one_store_only_one_gets_it() {
    let (fleet, one, mut other) = (Fleet::new(), Site::new(), Site::new());
    other.store = one.store.clone();
    fleet.write("one", one.cluster_file(CONTINUOUS));
    fleet.write("other", other.cluster_file(CONTINUOUS));
    let job = Job::start(fleet.command("backup run"));
    job.wait_for_health(503, "holds the backups of another cluster");
    wait_until("one is protected", || {
        ["one", "other"].iter().any(|it| job.of(it, "cluster_protected") == Some(1.0))
    });
    assert_eq!(one.ids().len(), 1);
    let errors = fleet.errors(1);
    assert_eq!((&errors[0].1[..], errors[1].1.len()), (&["no-good-backup".to_owned()][..], 0));
}

#[test]
fn copies_share_the_clusters_and_take_them_over() {
    let (fleet, sites) = (Fleet::new(), [(); 2].map(|()| Site::new()));
    let names = ["a", "b"];
    names.iter().zip(&sites).for_each(|(name, site)| drop(fleet.write(name, site.cluster_file(CONTINUOUS))));
    let mut jobs = Vec::from([(); 2].map(|()| Job::start(fleet.command("backup run --takeover-after 3s"))));
    for (name, site) in names.iter().zip(&sites) {
        jobs.iter().for_each(|job| job.wait_until_it_stores(name, site));
        wait_until("one copy stores", || {
            // A change of roles makes each copy look at the claims.
            let role = format!("{:x}", rand::random::<u32>());
            let storing = jobs.iter().filter_map(|job| job.of(name, "changes_storing")).sum::<f64>();
            (storing == 2.0)
                .then(|| site.cluster.client().call("add", async |mut etcd| etcd.role_add(&*role).await));
            storing == 1.0
        });
    }
    let holder = jobs.iter().position(|job| job.of("a", "changes_storing") == Some(1.0)).unwrap();
    jobs.remove(holder).process.kill();
    for (name, site) in names.iter().zip(&sites) {
        jobs[0].wait_until_it_stores(name, site);
        assert_eq!(site.run("backup list --ranges -wjson").ok().json().as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_cluster_is_protected_only_if_that_can_be_shown() {
    let fleet = Fleet::new();
    fleet.command("status").run().exits(1).mentions("no cluster file");
    let names = ["well", "crashed", "unstarted", "empty", "old", "rotten", "wiped", "hung"];
    let mut sites = BTreeMap::from(names.map(|name| (name, Site::new())));
    let run = |site: &Site| Job::start(site.command("backup run --continuous --flush-interval 200ms"));
    let [well, mut crashed] = [run(&sites["well"]), run(&sites["crashed"])];
    [&well, &crashed].iter().for_each(|job| job.wait_until_healthy());
    fleet.write("well", sites["well"].cluster_file(CONTINUOUS));
    sites["well"].cluster.client().put("/next", "value");
    assert_eq!(fleet.errors(0), [("well".to_owned(), Vec::new())]);

    crashed.process.kill();
    sites["crashed"].cluster.client().put("/next", "value");
    let backups = ["unstarted", "old", "rotten", "wiped", "hung"].map(|name| sites[name].create(""));
    sites["old"].forge(&backups[1], hours_ago(3), Value::Null);
    sites["old"].store.open().delete(&manifest_key(&backups[1])).unwrap();
    sites["rotten"].damage(&backups[2]);
    let wiped = &mut sites.get_mut("wiped").unwrap().cluster;
    wiped.destroy_all();
    wiped.start_all(ETCD);
    (0..3).for_each(|_| _ = wiped.client().put("/other", "value"));
    sites["hung"].cluster.members[0].pause();
    for (name, site) in &sites {
        let is_continuous = ["well", "crashed", "unstarted"].contains(name);
        fleet.write(name, site.cluster_file(if is_continuous { CONTINUOUS } else { "schedule = '@hourly'" }));
    }
    fleet.write("wrong", "version = 1\nendpoints = ['a:1']");
    // What has just been stored shows a job at work, so that has to age first.
    let errors = wait_until("the crash shows", || {
        Some(fleet.errors(1)).filter(|all| all.iter().filter(|(_, checks)| checks.is_empty()).count() == 1)
    });
    assert_eq!(errors.last().unwrap().0, "well");
    let errors = BTreeMap::from_iter(errors.iter().map(|(name, checks)| (name.as_str(), checks.join(" "))));
    for (name, check) in [
        ("crashed", "changes-lagging"),
        ("unstarted", "changes-lagging"),
        ("empty", "no-good-backup"),
        ("old", "backup-overdue"),
        ("rotten", "no-good-backup"),
        ("wiped", "no-good-backup"),
        ("hung", "unreachable"),
        ("wrong", "settings"),
    ] {
        assert_eq!(errors[name], check, "{name}");
    }
    assert_eq!(listing(&sites["empty"].store), Vec::<Value>::new());
}

#[test]
fn an_encrypted_store_is_compared_with_the_cluster_and_the_file_without_a_key() {
    let (fleet, mut site) = (Fleet::new(), Site::new());
    let [(_, recipient), (_, another)] = ["own.key", "other.key"].map(|name| site.key(name, ""));
    let (data, old) = (site.cluster.members[0].data_dir.clone(), site.path("old"));
    site.create(&format!("--recipient {recipient}"));
    site.cluster.members[0].stop();
    Command::new("cp").arg("-a").arg(&data).arg(&old).run().ok();
    site.cluster.start(0, ETCD);
    let mut job =
        Job::start(site.command("backup run --continuous --schedule @yearly --flush-interval 200ms"));
    let revision = site.cluster.client().put("/discarded", "value");
    wait_until("it is stored", || job.metric("changes_stored_revision") == revision as f64);
    job.process.kill();
    let file = site.cluster_file(CONTINUOUS);
    let checks_with = |key: &str, code: i32| {
        fleet.write("prod", format!("recipients = [{key:?}]\n{file}"));
        fleet.errors(code).remove(0).1
    };
    assert!(checks_with(&recipient, 0).is_empty());
    assert_eq!(checks_with(&another, 1), ["no-good-backup"]);

    site.cluster.members[0].kill();
    fs::remove_dir_all(&data).and_then(|()| fs::rename(&old, &data)).unwrap();
    site.cluster.start(0, ETCD);
    assert_eq!(site.cluster.client().put("/kept", "value"), revision);
    assert_eq!(checks_with(&recipient, 1), ["no-good-backup"]);
    site.run("status").ok().mentions("the cluster has lost");
}

#[test]
fn the_record_of_drills_names_every_cluster() {
    let (fleet, drilled, other) = (Fleet::new(), Site::new(), Site::new());
    let drills = format!("schedule = '@daily'\ndrill-schedule = '@daily'\nboot = {:?}", ETCD.etcd_path());
    fleet.write("drilled", drilled.cluster_file(&drills));
    fleet.write("other", other.cluster_file("schedule = '@daily'"));
    let job = Job::start(fleet.command("backup run"));
    wait_until("it is drilled", || job.of("drilled", "drill_last_success_timestamp_seconds") > Some(0.0));
    job.wait_until_healthy();
    let record = fleet.command("backup drills --since 1d -wjson").run().ok().json();
    assert!(record["clusters"][0]["drills"][0]["passed"] == true, "{record}");
    assert_eq!(record["clusters"][1], serde_json::json!({ "name": "other", "drills": [], "error": null }));
    fleet.command("status --time-limit 1m").run().ok().mentions("s ago").mentions("never");

    drop(job);
    fleet.write("other", other.cluster_file("").replace(&other.store.url(), &drilled.store.url()));
    fleet.command("backup drills").run().exits(1).mentions("of another cluster");
    fleet.write("other", other.cluster_file(""));
    fleet.write("wrong", "version = 1");
    fleet.command("backup drills").run().exits(2).mentions("none").mentions("unknown").mentions("passed");
}
