use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc::{self, Receiver};

use etcdplus_tests::{Port, Setup, stores::Backend};
use serde_json::Value;

use crate::site::{ETCD, Site, samples};

const TOKEN: &str = "secret-token-of-the-switch";

/// Answers every request with `status`. Returns its URL, and the paths that were asked for.
fn dead_mans_switch(status: u16) -> (String, Receiver<String>) {
    let (listener, (sender, paths)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/{TOKEN}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = sender.send(head[0].split(' ').nth(1).unwrap().to_owned());
            let _ =
                write!(stream, "HTTP/1.1 {status} Status\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    (url, paths)
}

#[test]
fn the_metrics_file_keeps_the_last_success_through_failures() {
    let site = Site::new();
    let file = site.path("etcd.prom");
    let create = site.command("backup create -w json").flag("--metrics-file", &file);
    let metrics = || samples(&fs::read_to_string(&file).unwrap());
    create.clone().words("--cacert /nowhere").run().exits(2);
    assert_eq!(
        (metrics()["backup_last_success_timestamp_seconds"], metrics()["backup_failures_total"]),
        (0.0, 1.0)
    );

    site.create("");
    site.command("backup verify --boot").arg(ETCD.etcd_path()).run().ok();
    let (backup, mut expected) = (create.run().ok().json(), metrics());
    let taken: chrono::DateTime<chrono::Utc> = serde_json::from_value(backup["created_at"].clone()).unwrap();
    assert_eq!(expected["backup_last_success_timestamp_seconds"] as i64, taken.timestamp());
    assert_eq!(Some(expected["backup_last_revision"]), backup["revision"].as_f64());
    assert_eq!(Some(expected["backup_last_size_bytes"]), backup["size"].as_f64());
    assert_eq!(expected["backup_last_run_succeeded"], 1.0);
    assert!(
        expected["backup_last_duration_seconds"] > 0.0
            && expected["drill_last_success_timestamp_seconds"] > 0.0
    );
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o644);

    site.cluster.kill_all();
    create.run().exits(1);
    expected
        .extend([("backup_last_run_succeeded".to_owned(), 0.0), ("backup_failures_total".to_owned(), 2.0)]);
    assert_eq!(metrics(), expected);
}

#[test]
fn only_a_good_backup_is_pinged() {
    let site = Site::on(Setup::members(2), Backend::Directory);
    let ((url, paths), file) = (dead_mans_switch(200), site.path("etcd.prom"));
    let create = site.command("backup create").env("ETCDPLUS_PING_URL", url).flag("--metrics-file", &file);
    create.run().ok().never_mentions(TOKEN);
    assert_eq!(paths.try_iter().collect::<Vec<String>>(), [format!("/{TOKEN}")]);

    site.cluster.members[1].kill();
    let create = create.words("--command-timeout 2s");
    create.run().exits(3);
    create.arg("--allow-stale").run().ok().mentions("stale");
    assert_eq!(paths.try_iter().count(), 0);
    assert_eq!(samples(&fs::read_to_string(file).unwrap())["backup_last_run_succeeded"], 0.0);
}

#[test]
fn a_ping_that_fails_leaves_the_backup_and_never_shows_the_url() {
    let (site, closed) = (Site::new(), Port::reserve());
    for url in [dead_mans_switch(500).0, format!("http://user:{TOKEN}@{}/{TOKEN}", closed.address())] {
        let outcome = site.command("backup create").flag("--ping-url", url).run();
        outcome.ok().mentions("cannot reach --ping-url").never_mentions(TOKEN);
    }
    assert_eq!(site.ids().len(), 2);
    site.command("backup create").flag("--ping-url", TOKEN).run().exits(2).never_mentions(TOKEN);
    site.command("backup create --help").env("ETCDPLUS_PING_URL", TOKEN).run().ok().never_mentions(TOKEN);
}

#[test]
fn with_json_logs_every_line_is_json_the_last_error_too() {
    let site = Site::new();
    let lines = |stderr: String| -> Vec<Value> {
        stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let mut job = site.job("@yearly", "--log-format json");
    job.process.wait_for_line("the next backup is due");
    let log = lines(job.process.terminate().ok().stderr);
    let stored = log.iter().find(|line| line["message"] == "backup stored").unwrap();
    assert_eq!((&stored["id"], &stored["level"]), (&site.ids()[0].clone().into(), &"INFO".into()));
    assert!(stored["timestamp"].is_string());
    assert_eq!(lines(site.run("backup delete latest --yes --log-format json").ok().stderr).len(), 1);

    site.cluster.kill_all();
    let last = lines(site.run("backup create --log-format json").exits(1).stderr).pop().unwrap();
    assert_eq!((&last["level"], &last["state"]), (&"ERROR".into(), &"no backup was stored".into()));
}
