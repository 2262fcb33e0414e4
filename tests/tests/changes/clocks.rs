//! Stores in which some host's clock was ahead, and the recent history that a prune leaves.

use std::fs;
use std::path::Path;

use chrono::{Datelike, SecondsFormat, Utc};
use etcdplus_tests::{Etcd, Port, Setup, wait_until};

use crate::archive::{Archive, following, metric};

/// Dates every backup four years later, as a host whose clock is ahead would have.
fn postdate(archive: &Archive) {
    let year = Utc::now().year();
    let later = |text: &str| {
        let text = text.replace(&format!("\"{year}-"), &format!("\"{}-", year + 4));
        let day = Utc::now().format("%m%dT");
        text.replace(&format!("{year}{day}"), &format!("{}{day}", year + 4))
    };
    for folder in ["backups", "data"] {
        for entry in fs::read_dir(Path::new(&archive.store.url()).join(folder)).unwrap() {
            let path = entry.unwrap().path();
            if folder == "backups" {
                fs::write(&path, later(&fs::read_to_string(&path).unwrap())).unwrap();
            }
            fs::rename(&path, path.with_file_name(later(path.file_name().unwrap().to_str().unwrap())))
                .unwrap();
        }
    }
}

#[test]
fn a_backup_from_the_future_neither_spoils_later_times_nor_hides_lag() {
    let (cluster, archive, port) = (Setup::members(1).start(Etcd::V3_5), Archive::new(), Port::reserve());
    let client = cluster.client();
    archive.back_up(&cluster);
    postdate(&archive);
    archive.try_restore("latest").run().ok().mentions("is dated in the future");
    archive.online("backup create", &cluster).run().ok().mentions("in the future");

    let job = || following(archive.job(&cluster.access()).flag("--listen", port.address().to_string()));
    let mut first = job();
    archive.wait_until_stored(client.put("key", "before"));
    let moment = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);
    archive.wait_until_stored(client.put("key", "after"));
    assert_eq!(archive.command("keys get key --to-time").arg(moment).run().ok().stdout, "before");
    first.terminate().ok();

    let _second = job();
    let folder = archive.segments()[0].parent().unwrap().to_owned();
    fs::rename(&folder, archive.file("aside")).unwrap();
    fs::write(&folder, "").unwrap();
    client.put("key", "never stored");
    wait_until("the lag shows", || metric(&port, "lag_seconds") > 3.0);
    assert!(metric(&port, "stored_until_timestamp_seconds") < Utc::now().timestamp() as f64);
}

#[test]
fn the_moment_before_a_delete_survives_a_backup_by_hand_and_an_hourly_prune() {
    let (cluster, archive) = (Setup::members(1).start(Etcd::V3_6), Archive::new());
    let (client, mut job) = (cluster.client(), archive.follow(&cluster));
    let good = client.put("key", "good");
    client.put("key", "spoilt");
    for _ in 0..2 {
        archive.back_up(&cluster);
        client.put("later", "value");
        job.wait_for_line("changes now follow on from");
    }
    job.terminate().ok();
    archive.keyless("backup prune --keep-hourly 24 --keep-daily 14 --yes").run().ok();
    assert_eq!(archive.command("keys get key --to-revision").arg(good.to_string()).run().ok().stdout, "good");
}

#[test]
fn after_a_wipe_the_plan_names_the_last_change_from_before_it() {
    let (mut cluster, archive) = (Setup::members(1).start(Etcd::V3_7), Archive::new());
    let mut job = archive.follow(&cluster);
    let last = ["one", "two", "three"].map(|value| cluster.client().put("key", value))[2];
    job.terminate().ok();
    cluster.destroy_all();
    cluster.start_all(Etcd::V3_7);
    cluster.client().put("other", "value");

    archive.online("backup create --keep-last 1", &cluster).run().exits(1).mentions("went backwards");
    let point = format!("{} --to-revision {last}", archive.ids()[0]);
    archive.try_restore("latest").run().exits(3).mentions(&point);
    assert_eq!(
        archive.command("keys get").words(&point.replace(" --", " key --")).run().ok().stdout,
        "three"
    );
}
