//! Three members of 1 GB are lost, and restored: how long until they take a write.

use std::thread;
use std::time::{Duration, Instant};

use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Cluster, Layout, Site, wait_within};

use crate::data::{self, GB, SCATTERED};
use crate::measure::{Cost, LONG, Series, report};

const ROUNDS: usize = 5;
/// etcd's defaults.
const TIMING: [&str; 2] = ["--heartbeat-interval=100", "--election-timeout=1000"];

pub(crate) fn run() {
    let (source, backups, etcd) = (data::seeded(GB, SCATTERED), Backend::Directory.store(), SCATTERED.etcd);
    let plain = source.dir().join("snapshot.db");
    data::create(&backups, &source).run().ok();
    source.kill_all();
    data::on(&backups, "backup export latest").arg(&plain).run().ok();
    let layout = || TIMING.into_iter().fold(data::roomy(3), |setup, flag| setup.flag(flag)).layout();

    let [mut served, mut ended, mut theirs] = [(); 3].map(|()| Series::default());
    for round in 0..ROUNDS {
        let ours = layout();
        let restore = data::product()
            .words("restore latest --yes --log-format json")
            .flag("--cluster", Site::of(&ours).file());
        let restore = restore.flag("--from-store", backups.url()).patience(LONG);
        ended.0.push(Cost::of_work(|| {
            let (start, mut process) = (Instant::now(), restore.spawn());
            wait_for_a_write(&ours);
            served.0.push(Cost { seconds: start.elapsed().as_secs_f64(), peak: 0 });
            let run = process.wait().ok();
            if round == 0 {
                print_steps(&run.stderr);
            }
        }));
        drop(ours);

        let mut cluster = Cluster::on(layout());
        theirs.0.push(Cost::of_work(|| {
            let restore = |member| {
                etcd.etcdutl()
                    .words("snapshot restore")
                    .arg(&plain)
                    .args(cluster.restore_flags(member))
                    .spawn()
            };
            [0, 1, 2].map(restore).into_iter().for_each(|mut process| drop(process.wait().ok()));
            (0..3).for_each(|member| _ = cluster.launch(member, etcd));
            wait_for_a_write(&cluster);
        }));
    }
    report("restore --cluster, until the first write", 0.7, &served, &theirs, None);
    report("restore --cluster, until it ends", 1.2, &ended, &theirs, None);
}

fn wait_for_a_write(layout: &Layout) {
    let client = layout.client_of(0).with_deadline(Duration::from_millis(100));
    wait_within(LONG, "a write is served", || {
        // The harness would wait longer and longer between tries.
        (0..1000).any(|_| {
            client
                .try_call(async |mut etcd| etcd.put("/first", "", None).await)
                .inspect_err(|_| thread::sleep(Duration::from_millis(10)))
                .is_ok()
        })
    });
}

fn print_steps(log: &str) {
    for line in log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok()) {
        let (time, message) =
            (line["timestamp"].as_str().unwrap(), line["message"].as_str().unwrap_or_default());
        println!("  {} {:.60}", &time[14..23], message.lines().next().unwrap_or_default());
    }
}
