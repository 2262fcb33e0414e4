use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use etcdplus_tests::stores::Backend;
use etcdplus_tests::{ApiServer, Runbook, Setup, checkout, product, tools, wait_until};
use serde_json::{Value, json};

use crate::site::{ETCD, Job, Site, hours_ago, id, listing};

fn open(page: &str, site: &Site) -> Runbook {
    Runbook::open(page)
        .envs(site.cluster.access().variables())
        .envs(site.store.variables())
        .program("etcd", ETCD.etcd_path())
}

#[test]
fn setting_up_backups() {
    let (site, second) = (Site::on(Setup::members(1).tls(), Backend::S3), Backend::Directory.store());
    let (server, dir) = (ApiServer::start(&site.cluster.access()), site.path("prod"));
    let mut runbook = open("runbooks/set-up-backups.md", &site)
        .program("helm", tools::path("helm", "helm"))
        .env("KUBECONFIG", server.kubeconfig())
        .env("DEPLOY", checkout("deploy"))
        .env("IMAGE", "images.test/etcdctl-plus:1")
        .env("STORE", site.store.url())
        .env("DIR", &dir)
        .env("SECOND_STORE", second.url())
        .replace("--fleet fleet", "--fleet fleet --time-limit 1m --command-timeout 20s");
    runbook.run("Run init").ok().mentions("etcd-backup-prod.service");
    runbook.run("Keep what it lists").ok().mentions("healthy");
    fs::remove_file(dir.join("backup.key")).unwrap();
    // No test may start systemd. `init.rs` runs the unit's command.
    runbook.skip("With systemd");
    runbook.run("On Kubernetes").ok();

    // The job gets what a pod would: the Secret's files in one folder, and no variable.
    let secrets =
        server.kubectl().words("--namespace etcd-backup get secrets --field-selector type=Opaque -o json");
    let (secrets, mounted) = (secrets.run().ok().json(), site.path("mounted"));
    fs::create_dir(&mounted).unwrap();
    for (name, content) in
        secrets["items"].as_array().unwrap().iter().flat_map(|it| it["data"].as_object().unwrap())
    {
        let text = String::from_utf8(BASE64_STANDARD.decode(content.as_str().unwrap()).unwrap()).unwrap();
        let text = text.replace("/usr/local/bin/etcd", ETCD.etcd_path().to_str().unwrap());
        fs::write(mounted.join(name), text.replace("@daily", "@every 2s")).unwrap();
    }
    let mut job =
        Job::start(product().words("backup run --fleet").arg(&mounted).envs(etcdplus_tests::Site::VARIABLES));
    job.wait_until_healthy();
    let revision = site.cluster.client().put("/after", "the first backup");
    // The API server writes too, so no drill need end at that very revision.
    wait_until("the job has stored that change, and drilled it", || {
        let drills = site.run("backup drills -w json").ok().json();
        let is_late_enough =
            |drill: &Value| drill["passed"] == true && drill["revision"].as_i64() >= Some(revision);
        drills.as_array().unwrap().iter().any(is_late_enough)
    });
    runbook.run("See that it is protected").ok();
    job.process.terminate().ok();

    runbook.run("Notice when it stops").ok();
    runbook.run("Keep a second site").ok();
    assert_eq!(listing(&second), listing(&site.store));
    runbook.finish();
}

#[test]
fn fixing_a_failing_backup_job() {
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
