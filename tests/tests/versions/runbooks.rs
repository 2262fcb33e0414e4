//! The runbooks, run as they are written.

use etcdplus_tests::Etcd::{V3_4, V3_5, V3_6};
use etcdplus_tests::{Runbook, Setup, Site, tools};

use crate::binaries::{crashing_after, kill_with_a_member_stopped};
use crate::trial::{Trial, patient, versions};

fn open(page: &str, site: &Site) -> Runbook {
    Runbook::open(page).env("ETCDPLUS_CLUSTER", site.file()).program("jq", tools::path("jq", "jq"))
}

#[test]
fn upgrade() {
    let trial = Trial::start(Setup::members(3), V3_5);
    let mut runbook = open("runbooks/upgrade.md", &trial.site);
    runbook.run("Check").ok().mentions("ready");
    runbook.run("all but one").ok();
    assert_eq!(versions(&trial.cluster), [V3_5.version(), V3_6.version(), V3_6.version()]);
    runbook.run("Try it out").ok().mentions("not past the point of no return");
    runbook.run("Finish").ok();
    trial.assert_intact_on(V3_6);
    runbook.run("Release the checkpoint").ok();
    assert_eq!(trial.json("backup list")[0]["pinned"], false);
    runbook.finish();
}

#[test]
fn stuck_upgrade() {
    let trial = Trial::start(Setup::members(1), V3_5);
    let mut runbook = open("runbooks/stuck-upgrade.md", &trial.site);
    let crashing = crashing_after(&trial.cluster, &V3_6.etcd_path(), 0);
    patient(&trial.site.clone().release(V3_6, &crashing), "upgrade run --to 3.6").run().exits(5);
    runbook.run("where it stands").ok().mentions("UNFINISHED").mentions("by swapping binaries");
    runbook.run("Go back").ok();
    trial.assert_intact_on(V3_5);

    kill_with_a_member_stopped(&trial.cluster, &trial.site, V3_6, "upgrade run --to 3.6");
    runbook.run("Go on").ok();
    trial.assert_intact_on(V3_6);
    runbook.run("last resort").ok().mentions("discards");
    assert_eq!(versions(&trial.cluster), [V3_5.version()]);
    runbook.finish();
}

#[test]
fn rollback_from_a_script() {
    let trial = Trial::start(Setup::members(1), V3_5);
    let run = |site: &Site, smoke_test: &str| {
        let mut runbook = open("runbooks/rollback-from-a-script.md", site).env("SMOKE_TEST", smoke_test);
        let outcome = runbook.run("The script");
        runbook.finish();
        outcome
    };
    let with_target = |binary: &std::path::Path| trial.site.clone().release(V3_6, binary);
    run(&with_target(&V3_5.etcd_path()), "true").exits(3).mentions("release: ").never_mentions("rolled back");
    let rolled_back = format!("rolled back to {}", V3_5.version());
    run(&with_target(&crashing_after(&trial.cluster, &V3_6.etcd_path(), 0)), "true")
        .exits(1)
        .mentions(&rolled_back);
    run(&trial.site, "false").exits(1).mentions(&rolled_back);
    trial.assert_intact_on(V3_5);
    run(&trial.site, "true").ok().mentions(&format!("upgraded to {}", V3_6.version()));
    // With nothing to upgrade, a failing test must not undo the upgrade before.
    run(&trial.site, "false").ok().never_mentions("rolled back");
    trial.assert_intact_on(V3_6);
}

#[test]
fn downgrade_weeks_later() {
    let trial = Trial::start(Setup::members(3), V3_6);
    let mut runbook = open("runbooks/downgrade.md", &trial.site).env("VERSION", "3.4");
    runbook.run("Read the plan").ok().mentions("by dump");
    runbook.run("2. Downgrade").ok();
    runbook.run("Check").ok();
    runbook.run("Free the space").ok();
    trial.assert_intact_on(V3_4);
    assert_eq!(trial.json("operation status")["moved_aside"], serde_json::json!([]));
    runbook.finish();
}
