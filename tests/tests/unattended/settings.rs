//! A cluster file with `endpoints` and `[backup]`.

use std::fs;
use std::path::PathBuf;

use etcdplus_tests::{Command, product, wait_until};

use crate::site::{Job, Site};

impl Site {
    pub(crate) fn cluster_file(&self, settings: &str) -> String {
        let (store, endpoints) = (self.store.url(), self.cluster.access().endpoints);
        format!("version = 1\nstore = {store:?}\nendpoints = {endpoints:?}\n\n[backup]\n{settings}\n")
    }
}

fn with_file(site: &Site, settings: &str) -> (PathBuf, impl Fn(&str) -> Command) {
    let file = site.path("cluster.toml");
    fs::write(&file, site.cluster_file(settings)).unwrap();
    (file.clone(), move |words| product().words(words).flag("--cluster", &file))
}

#[test]
fn the_file_is_all_that_the_job_needs_and_flags_and_variables_beat_it() {
    let site = Site::new();
    site.ssh_key("signing.key");
    let settings = "continuous = true\nflush-interval = '200ms'\nkeep-last = 1\nsigning-key = 'signing.key'";
    let (_, command) = with_file(&site, settings);
    for (job, interval) in [
        (command("backup run"), 0.2),
        (command("backup run").env("ETCDPLUS_FLUSH_INTERVAL", "300ms"), 0.3),
        (command("backup run --flush-interval 400ms").env("ETCDPLUS_FLUSH_INTERVAL", "300ms"), 0.4),
    ] {
        let mut job = Job::start(job);
        job.wait_until_healthy();
        let revision = site.cluster.client().put("/next", "value");
        wait_until("it is stored", || job.metric("changes_stored_revision") == revision as f64);
        assert_eq!(job.metric("changes_flush_interval_seconds"), interval);
        job.process.terminate().ok();
    }

    // One backup by hand is signed like the job's, and prunes nothing.
    let (first, second) =
        (command("backup create -wjson").run().ok().json(), command("backup create").run().ok());
    assert!(first["signed_by"].is_string() && !second.stdout.contains("deleted") && site.ids().len() == 3);
    command("backup prune --dry-run").run().ok().mentions("delete backup");
    command("status").run().ok().mentions("a restore would lose nothing");
    command("keys get latest /next").run().ok().mentions("value");
    command("restore latest --yes").run().exits(2).mentions("[[members]]");

    fs::remove_file(site.path("signing.key")).unwrap();
    command("backup verify").run().ok();
    command("backup create").run().exits(2).mentions("signing.key");
}

#[test]
fn a_wrong_setting_is_named_with_its_line_and_never_quoted() {
    let site = Site::new();
    for (setting, expected) in [
        ("keep_daily = 3", "line 6, key `keep_daily`: write it as `keep-daily`"),
        ("keep-dayly = 3", "has no such setting"),
        ("keep-daily = 'hunter2'", "line 6, key `keep-daily`"),
        ("keep-daily = -1", "key `keep-daily`"),
        ("keep-daily = 1.5", "a whole number"),
        ("flush-interval = 5", "such as 5s"),
        ("schedule = ['@daily', '@hourly']", "one value"),
        ("recipients = ['hunter2']", "`recipients` at the top"),
        ("password = 'hunter2'", "no such setting"),
        ("yes = true", "no such setting"),
        ("signing-key = '~/key'", "not expanded"),
        ("keep-daily = 3", "nothing says when"),
        ("schedule = '@daily'\nflush-interval = '1s'", "goes with --continuous"),
        ("continuous = true\ndrill-schedule = '@daily'", "goes with --boot"),
    ] {
        with_file(&site, setting).1("backup run").run().exits(2).mentions(expected).never_mentions("hunter2");
    }
    assert!(site.ids().is_empty());
}
