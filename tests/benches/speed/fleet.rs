//! One job for a hundred small clusters under writes, ten of which hang. All is encrypted and signed, in a bucket.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use etcdplus_tests::stores::{Backend, TestStore};
use etcdplus_tests::{Access, Cluster, Command, Port, Setup, State, tools, wait_within};

use crate::data::{self, NEWEST};
use crate::measure::{LONG, verdict};

const CLUSTERS: usize = 100;
const HUNG: usize = 10;
const KEYS: usize = 200;
const SPELL: Duration = Duration::from_secs(150);
const SECOND: Duration = Duration::from_secs(1);

/// The revisions that a cluster has acknowledged, and when.
type Written = Mutex<Vec<(i64, Instant)>>;

pub(crate) fn run() {
    let (scratch, bucket) = (tempfile::tempdir().unwrap(), Backend::S3.store());
    let (dir, identity) = (scratch.path(), scratch.path().join("backup.key"));
    let setup = || {
        Setup::members(1)
            .flag("--unsafe-no-fsync")
            .flag("--heartbeat-interval=100")
            .flag("--election-timeout=1000")
    };
    let clusters = Vec::from_iter((0..CLUSTERS).map(|_| setup().start(NEWEST)));
    write_files(dir, &clusters, &bucket);
    let command = |words: &str| data::on(&bucket, words).flag("--fleet", dir);
    let port = Port::reserve();
    let start = || command("backup run").flag("--listen", port.address().to_string()).spawn();
    let page = Access {
        endpoints: vec![format!("http://{}", port.address())],
        ca: None,
        identity: None,
        login: None,
    };
    let metric = |name: &str| {
        let (text, prefix) =
            (page.http_get("/metrics").unwrap_or_default(), format!("etcdplus_{name}{{cluster=\"c"));
        let sample = |line: &str| {
            let (number, value) = line.strip_prefix(&prefix)?.split_once("\"} ")?;
            number.parse::<usize>().ok().zip(value.parse::<f64>().ok())
        };
        BTreeMap::from_iter(text.lines().filter_map(sample))
    };
    let seconds_until_all_store = |from: usize| {
        let began = Instant::now();
        wait_within(LONG, "all are stored", || {
            thread::sleep(SECOND / 2);
            metric("changes_storing").range(from..).filter(|(_, value)| **value == 1.0).count()
                == CLUSTERS - from
        });
        began.elapsed().as_secs_f64()
    };

    let (written, is_over) =
        (Vec::from_iter(clusters.iter().map(|_| Written::default())), AtomicBool::new(false));
    let mut job = thread::scope(|scope| {
        for (number, (cluster, written)) in clusters.iter().zip(&written).enumerate().skip(HUNG) {
            let (client, is_over) = (cluster.client(), &is_over);
            scope.spawn(move || {
                thread::sleep(SECOND * number as u32 / CLUSTERS as u32);
                while !is_over.load(Ordering::Relaxed) {
                    let revision = client.put(format!("/key/{}", rand::random_range(0..KEYS)), [b'v'; 1000]);
                    written.lock().unwrap().push((revision, Instant::now()));
                    thread::sleep(SECOND);
                }
            });
        }
        let mut job = start();
        println!("from empty stores, all are followed after {:.0} s", seconds_until_all_store(0));
        clusters[..HUNG].iter().for_each(|cluster| cluster.members[0].pause());
        let (began, cpu, mut worst) = (Instant::now(), cpu_seconds(job.pid()), Duration::ZERO);
        while began.elapsed() < SPELL {
            let now = Instant::now();
            for (number, stored) in metric("changes_stored_revision") {
                let all = written[number].lock().unwrap();
                let unstored = all.iter().find(|(revision, at)| *revision as f64 > stored && *at > began);
                worst =
                    worst.max(unstored.map_or(Duration::ZERO, |(_, at)| now.saturating_duration_since(*at)));
            }
            thread::sleep(SECOND / 2);
        }
        let cores = (cpu_seconds(job.pid()) - cpu) / SPELL.as_secs_f64();
        println!(
            "the furthest behind: {:.1} s, goal 10: {}; the job takes {cores:.2} cores",
            worst.as_secs_f64(),
            verdict(worst < 10 * SECOND)
        );

        let asked = Instant::now();
        let report = command("status -wjson").run().exits(1).json();
        let (took, rows) = (asked.elapsed(), report["clusters"].as_array().unwrap());
        let protected = rows.iter().filter(|row| row["protected"] == true).count();
        let is_met = took < 10 * SECOND && protected == CLUSTERS - HUNG;
        println!(
            "status --fleet: {:.1} s, {protected} protected, goal 10 s: {}",
            took.as_secs_f64(),
            verdict(is_met)
        );
        let unexpected =
            rows.iter().filter(|row| row["protected"] == false && row["name"].as_str().unwrap().len() > 2);
        unexpected.take(3).for_each(|row| println!("  {}: {}", row["name"], row["findings"]));
        if let Some(file) = std::env::var_os("PAGE") {
            fs::write(file, page.http_get("/").unwrap()).unwrap();
        }

        let first_peak = job.peak_memory();
        job.kill();
        let job = start();
        let seconds = seconds_until_all_store(HUNG);
        println!(
            "after SIGKILL, all are stored again after {seconds:.0} s, goal 60: {}",
            verdict(seconds < 60.0)
        );
        clusters[..HUNG].iter().for_each(|cluster| cluster.members[0].resume());
        clusters[..HUNG].iter().for_each(|cluster| _ = cluster.client().put("/after", "the hang"));
        seconds_until_all_store(0);
        let peak = first_peak.max(job.peak_memory()) >> 10;
        println!("peak memory: {peak} MiB, goal 400: {}", verdict(peak <= 400));
        is_over.store(true, Ordering::Relaxed);
        job
    });
    job.terminate().ok();

    for (number, cluster) in clusters.into_iter().enumerate() {
        let (state, mut restored) = (State::of(&cluster.client()), Cluster::on(setup().layout()));
        let restore = data::on(&bucket.at(&format!("c{number}")), "restore latest --bump-revision 0");
        restore.flag("--identity", &identity).args(restored.restore_flags(0)).run().ok();
        drop(cluster);
        restored.start_all(NEWEST);
        State::of(&restored.client()).assert_equals(&state);
    }
    println!("all {CLUSTERS} restore exactly");
}

fn write_files(dir: &Path, clusters: &[Cluster], bucket: &TestStore) {
    let keygen = Command::new(tools::path("age", "age-keygen")).cwd(dir);
    keygen.clone().words("-o backup.key").run().ok();
    let recipient = keygen.words("-y backup.key").run().ok().stdout.trim().to_owned();
    let ssh_keygen = Command::new(tools::path("openssh", "ssh-keygen")).cwd(dir);
    ssh_keygen.words("-q -t ed25519 -f signing.key").args(["-N", ""]).run().ok();
    for (number, cluster) in clusters.iter().enumerate() {
        let (client, store) = (cluster.client(), bucket.at(&format!("c{number}")).url());
        (0..KEYS).for_each(|key| _ = client.put(format!("/key/{key}"), [b'v'; 1000]));
        let text = format!(
            "version = 1\nstore = {store:?}\nendpoints = {:?}\nrecipients = [{recipient:?}]\n\n\
             [backup]\ncontinuous = true\nkeep-hourly = 24\nsigning-key = 'signing.key'\n",
            cluster.access().endpoints
        );
        fs::write(dir.join(format!("c{number}.toml")), text).unwrap();
    }
}

fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}
