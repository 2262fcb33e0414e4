use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chrono::Utc;
use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Command, Etcd, Setup, Signal, wait_until, workload};
use serde_json::json;

use crate::site::{ETCD, Job, Site, hours_ago, id, keys, listing};

impl Site {
    fn scratch(&self) -> PathBuf {
        // Longer than the path of a socket may be.
        let dir = self.path(&"scratch".repeat(16));
        fs::create_dir_all(&dir).unwrap();
        dir
    }

    fn drill(&self, etcd: &Path) -> Command {
        self.command("backup verify").flag("--boot", etcd).flag("--temp-dir", self.scratch())
    }

    /// A script that runs `prelude`, and then etcd with the arguments that are left.
    fn etcd_behind(&self, prelude: &str) -> PathBuf {
        let (script, etcd) = (self.path("wrapped-etcd"), ETCD.etcd_path());
        let text = format!(
            "#!/bin/sh\nif [ \"$1\" != --version ]; then\n{prelude}\nfi\n{} \"$@\"\n",
            etcd.display()
        );
        // Another program writes it: a file that this process has open may be busy in a child that is being forked.
        Command::new("install").words("-m 700 /dev/stdin").arg(&script).stdin(text).run().ok();
        script
    }

    /// The processes that work in the scratch directory.
    fn drill_processes(&self) -> Vec<PathBuf> {
        let (scratch, processes) =
            (self.scratch(), fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()));
        processes
            .filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(&scratch)))
            .collect()
    }

    fn is_clean(&self) -> bool {
        self.drill_processes().is_empty() && fs::read_dir(self.scratch()).unwrap().next().is_none()
    }
}

#[test]
fn a_drill_needs_no_login_and_is_not_fooled_by_expiring_leases_on_any_minor() {
    for etcd in Etcd::SUPPORTED {
        let site = Site { cluster: Setup::members(1).auth().start(etcd), store: Backend::Directory.store() };
        let client = site.cluster.client();
        workload::seed_with_compaction(&client);
        // Where the backup ends at the compaction point, no earlier revision can be asked for.
        client.compact(client.put_leased("/short-lived", "value", client.grant_lease(2)));
        let backup = site.create("");
        site.cluster.kill_all();

        let drill = site.drill(&etcd.etcd_path()).words("-w json").env("ETCDCTL_USER", "");
        let proven = drill.env("ETCD_CONFIG_FILE", "/nowhere").env("ETCD_NAME", "other").run().ok().json();
        assert_eq!((&proven["revision"], &proven["users"]), (&backup["revision"], &json!(3)), "{etcd}");
        assert_eq!(proven["drill"]["etcd_version"], etcd.version());
        assert_eq!(listing(&site.store)[0]["proof"]["passed"], true);
        site.run("backup list").ok().mentions("proven");
        assert!(site.is_clean());
    }
}

#[test]
fn a_drill_of_an_encrypted_backup_needs_the_key_and_says_where_the_plaintext_lies() {
    let site = Site::new();
    let (key, public) = site.key("key", "");
    site.create(&format!("--recipient {public}"));
    site.drill(&ETCD.etcd_path()).run().exits(2).mentions("--identity").never_mentions("lies decrypted");
    assert!(listing(&site.store)[0]["proof"].is_null() && site.is_clean());

    let outcome = site.drill(&ETCD.etcd_path()).flag("--identity", key).run();
    outcome.ok().mentions(&format!("lies decrypted in {}", site.scratch().display()));
    assert!(site.is_clean());
}

#[test]
fn a_drill_goes_by_what_etcd_says() {
    let site = Site::new();
    let backup = site.create("");
    let empty = site.etcd_behind("set -- \"$@\" --data-dir=elsewhere");
    site.drill(&empty).run().exits(4).mentions("its revision is 1, and should be 2");
    site.run("backup list").ok().mentions("drill-failed").never_mentions("proven");
    let restore = site.command("restore latest --dry-run").flag("--data-dir", site.path("new"));
    restore.run().exits(3).mentions("failed its last drill");
    site.run("backup verify --max-age 1h").exits(1).mentions("no good backup");

    // At the same revision, only the hash tells the two apart.
    let other = Site::new();
    site.cluster.client().put("/second", "ours");
    other.cluster.client().put("/second", "theirs");
    site.create("");
    let restore = other.command(
        "restore latest --name drill --bump-revision 0 --initial-cluster drill=unix://127.0.0.1:2380",
    );
    other.create("");
    restore.flag("--data-dir", other.path("restored")).run().ok();
    let swapped = site.etcd_behind(&format!("set -- \"$@\" --data-dir={}", other.path("restored").display()));
    site.drill(&swapped).run().exits(4).mentions("its HashKV is");

    site.drill(&ETCD.etcd_path()).arg(id(&backup)).run().ok();
    assert_eq!(listing(&site.store)[0]["proof"]["passed"], true);
}

#[test]
fn a_backup_is_blamed_for_a_crash_only_if_etcd_runs_without_it() {
    let site = Site::new();
    site.create("");
    site.drill(Path::new("true")).run().exits(2).mentions("does not say that it is etcd");
    let broken = site.etcd_behind("echo 'cannot start here' >&2; exit 7");
    site.drill(&broken).run().exits(1).mentions("code 7").mentions("cannot start here");
    assert!(keys(&site.store, "proofs").is_empty());

    let crashing = site.etcd_behind("if [ -d data/member ]; then echo 'panic: bad page' >&2; exit 2; fi");
    site.drill(&crashing).run().exits(4).mentions("panic: bad page");
    assert_eq!(listing(&site.store)[0]["proof"]["passed"], false);
    assert!(site.is_clean());
}

#[test]
fn a_drill_opens_no_port_and_leaves_nothing_behind_when_it_is_killed() {
    let site = Site::new();
    site.create("");
    // etcd serves on another socket, so the drill keeps waiting for it.
    let unreachable = site.etcd_behind("set -- \"$@\" --listen-client-urls=unix://elsewhere:1");
    for signal in [Signal::TERM, Signal::KILL] {
        let mut drill = site.drill(&unreachable).spawn();
        let sandbox = wait_until("etcd listens", || {
            let mut sandboxes = fs::read_dir(site.scratch()).unwrap().map(|entry| entry.unwrap().path());
            sandboxes.find(|sandbox| sandbox.join("elsewhere:1").exists())
        });
        assert_eq!(fs::metadata(sandbox).unwrap().permissions().mode() & 0o777, 0o700);
        let files =
            site.drill_processes().into_iter().flat_map(|process| fs::read_dir(process.join("fd")).unwrap());
        let files: Vec<PathBuf> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
        let tcp = ["/proc/net/tcp", "/proc/net/tcp6"]
            .map(|table| fs::read_to_string(table).unwrap_or_default())
            .concat();
        let mut inodes = tcp.lines().filter_map(|line| line.split_whitespace().nth(9));
        assert!(
            !files.is_empty() && !inodes.any(|inode| files.contains(&format!("socket:[{inode}]").into()))
        );

        drill.signal(signal);
        drill.wait();
        wait_until("etcd and its files are gone", || site.is_clean());
    }
    assert!(keys(&site.store, "proofs").is_empty());
}

#[test]
fn a_drill_that_would_fill_the_disk_is_refused() {
    let site = Site::new();
    site.forge(&site.create(""), Utc::now(), json!({ "size": 1u64 << 60 }));
    site.drill(&ETCD.etcd_path()).run().exits(3).mentions("disk-space");
    assert!(keys(&site.store, "proofs").is_empty() && site.is_clean());
}

#[test]
fn what_a_power_cut_left_is_removed_by_the_next_drill() {
    let site = Site::new();
    site.create("");
    fs::create_dir_all(site.scratch().join("etcdctl-plus-sandbox-old/data/member")).unwrap();
    site.drill(&ETCD.etcd_path()).run().ok();
    assert!(site.is_clean());
}

#[test]
fn a_file_can_be_drilled_and_proofs_go_with_their_backups_but_for_the_last() {
    let site = Site::new();
    let newest = site.create("");
    site.command("backup export latest").arg(site.path("file.db")).run().ok();
    let proven = site.drill(&ETCD.etcd_path()).arg(site.path("file.db")).words("-w json").run().ok().json();
    assert_eq!((&proven["drill"]["keys"], &proven["drill"]["recorded"]), (&json!(1), &json!(false)));

    for hours in [2, 1] {
        site.drill(&ETCD.etcd_path()).arg(id(&site.forge(&newest, hours_ago(hours), json!({})))).run().ok();
    }
    let last = keys(&site.store, "proofs").pop().unwrap();
    site.run("backup prune --keep-last 1 --yes").ok();
    assert_eq!(keys(&site.store, "proofs"), [last]);
}

#[test]
fn every_drill_is_listed_for_an_auditor_even_after_its_backup_is_pruned() {
    let site = Site::new();
    let drills = |flags: &str| site.command("backup drills -w json").words(flags).run();
    assert_eq!(drills("").ok().json(), json!([]));
    let (valid, damaged) = (site.create(""), site.create(""));
    site.damage(&damaged);
    site.drill(&ETCD.etcd_path()).arg(id(&valid)).run().ok();
    site.drill(&ETCD.etcd_path()).arg(id(&damaged)).run().exits(4);
    site.create("");
    site.drill(&ETCD.etcd_path()).run().ok();
    site.run("backup prune --keep-last 1 --yes").ok();

    let all = drills("--since 2000-01-01").ok().json();
    for (drill, backup, passed) in [(&all[0], &valid, true), (&all[1], &damaged, false)] {
        let facts = json!([drill["backup"], drill["revision"], drill["etcd_version"], drill["passed"]]);
        assert_eq!(facts, json!([backup["id"], backup["revision"], ETCD.version(), passed]));
        assert!(drill["seconds"].as_f64().unwrap() > 0.0 && drill["error"].is_null() == passed, "{drill}");
    }
    assert_eq!(
        drills(&format!("--since {}", all[2]["drilled_at"].as_str().unwrap())).ok().json(),
        json!([all[2]])
    );
    site.run("backup drills --since 1h")
        .ok()
        .mentions("failed")
        .mentions(&id(&valid))
        .mentions(ETCD.version());

    crate::site::write(&site.store, &keys(&site.store, "drills")[0], b"{}");
    assert_eq!(drills("").exits(4).json()[0]["passed"], false);
}

fn drilling_job(site: &Site, schedule: &str) -> Job {
    let run = site.command("backup run --schedule @yearly").flag("--drill-schedule", schedule);
    Job::start(run.flag("--boot", ETCD.etcd_path()).flag("--temp-dir", site.scratch()))
}

#[test]
fn copies_of_the_job_share_one_drill() {
    let site = Site::new();
    let jobs = [(); 2].map(|()| drilling_job(&site, "@yearly"));
    for mut job in jobs {
        job.process.wait_for_line("the next drill is due");
        assert!(job.metric("drill_last_success_timestamp_seconds") > 0.0);
        job.wait_until_healthy();
    }
    assert_eq!((site.ids().len(), keys(&site.store, "proofs").len()), (1, 1));
}

#[test]
fn a_failed_drill_makes_the_job_unhealthy_until_one_passes() {
    let site = Site::new();
    site.damage(&site.create(""));
    let mut job = drilling_job(&site, "@every 2s");
    job.wait_for_health(503, "drill");
    wait_until("the failure is counted", || job.metric("drill_failures_total") > 0.0);
    assert_eq!(job.metric("drill_last_success_timestamp_seconds"), 0.0);

    site.create("");
    job.wait_until_healthy();
    job.process.terminate().ok();
    assert!(site.is_clean());
}

#[test]
fn a_backup_whose_manifest_is_lost_is_missed_if_it_was_drilled() {
    let site = Site::new();
    let older = site.create("");
    site.cluster.client().put("/newer", "");
    let lost = site.create("");
    site.drill(&ETCD.etcd_path()).run().ok();
    site.store.open().delete(&crate::site::manifest_key(&lost)).unwrap();
    site.run("backup verify latest").exits(4).mentions("manifest is missing").mentions(&id(&older));
}
