use std::fs;

use etcdplus_tests::stores::Backend;
use etcdplus_tests::{ApiServer, Runbook, Setup, checkout, tools};
use serde_json::json;

use crate::site::{ETCD, Site, hours_ago, id, listing};

fn open(page: &str, site: &Site) -> Runbook {
    Runbook::open(page)
        .envs(site.cluster.access().variables())
        .envs(site.store.variables())
        .program("etcd", ETCD.etcd_path())
}

#[test]
fn setting_up_backups() {
    let (site, second) = (Site::on(Setup::members(1).tls(), Backend::Directory), Backend::Directory.store());
    let server = ApiServer::start(&site.cluster.access());
    let mut runbook = open("runbooks/set-up-backups.md", &site)
        .program("age-keygen", tools::path("age", "age-keygen"))
        .program("kubectl", tools::path("kubernetes", "kubectl"))
        .env("KUBECONFIG", server.kubeconfig())
        .env("DEPLOY", checkout("deploy"))
        .env("IMAGE", "images.test/etcdctl-plus:1")
        .env("SECOND_STORE", second.url());
    for section in ["Make a key", "Write the settings", "Take the first backup"] {
        runbook.run(section).ok();
    }
    runbook.run("Prove that it restores").ok().mentions("encrypted,proven");

    runbook.run("On Kubernetes").ok();
    let objects =
        server.kubectl().words("--namespace kube-system get cronjob,secret etcd-backup -o json").run();
    objects.ok().mentions("images.test/").mentions("ETCDPLUS_RECIPIENT").never_mentions("ETCDCTL_");
    // No test may start systemd. The settings are all that its unit gives the program.
    runbook.skip("With systemd");
    let settings = fs::read_to_string(runbook.directory().join("backup.env")).unwrap();
    let variables = settings.lines().map(|line| line.split_once('=').unwrap());
    etcdplus_tests::product().envs(variables).words("backup create").run().ok().mentions("encrypted");

    runbook.run("Notice when it stops").ok();
    runbook.run("Keep a second site").ok();
    assert_eq!(listing(&second), listing(&site.store));
    runbook.finish();
}

#[test]
fn mending_a_failing_backup_job() {
    let mut site = Site::on(Setup::members(2), Backend::Directory);
    let sample = site.create("");
    let [damaged, _] = [40, 30].map(|hours| site.forge(&sample, hours_ago(hours), json!({})));
    site.damage(&damaged);
    site.command("backup delete --yes").arg(id(&sample)).run().ok();
    site.cluster.members[1].kill();
    let job = site.job("@hourly", "--command-timeout 2s");
    job.wait_for_health(503, "stale");
    let mut runbook = open("runbooks/failing-backup-job.md", &site)
        .program("curl", tools::path("curl", "curl"))
        .env("JOB", &job.address)
        .env("ETCDCTL_COMMAND_TIMEOUT", "2s");

    runbook.run("See what is left").exits(1).mentions("too old");
    runbook.run("Ask the job").ok().mentions("quorum");
    runbook.run("Take a backup by hand").exits(3).mentions("--allow-stale");
    runbook.run("No quorum").ok().mentions("pinned,stale");
    site.cluster.start(1, ETCD);
    site.cluster.wait_healthy();
    runbook.set("ETCDCTL_COMMAND_TIMEOUT", "");
    runbook
        .run("A drill failed")
        .ok()
        .mentions(&format!("FAILED  backup {}", id(&damaged)))
        .mentions("agrees");
    runbook.set("KEEP", "--keep-last 1");
    runbook.run("The store is full").ok();
    assert!(!site.ids().contains(&id(&damaged)));
    runbook.run("Confirm").ok().mentions("ok\n");
    runbook.finish();
}
