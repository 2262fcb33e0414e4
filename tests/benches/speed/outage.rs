//! Three members of 1 GB are lost, and restored: how long until they take a write.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};

use etcdplus_tests::stores::{Backend, TestStore};
use etcdplus_tests::{Cluster, Layout, Site, wait_within};

use crate::data::{self, GB, SCATTERED};
use crate::measure::{Cost, LONG, Series, report};
use crate::snapshots::copy_and_sync;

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

    let [mut served, mut ended, mut theirs, mut floor] = [(); 4].map(|()| Series::default());
    for round in 0..ROUNDS {
        let ours = layout();
        let restore = data::product()
            .words("restore latest --yes --log-format json")
            .flag("--cluster", Site::of(&ours).file());
        let restore = restore.flag("--from-store", backups.url()).patience(LONG);
        ended.0.push(Cost::of_work(|| {
            let (start, mut process) = (Instant::now(), restore.spawn());
            // Asking costs CPU, so on both sides it begins when the members start.
            process.wait_for_line("start m2 on");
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
        drop(cluster);
        floor.0.push(cost_of_copying_and_starting(Cluster::on(layout()), &backups));
    }
    report("restore --cluster, until the first write", 0.7, &served, &theirs, Some(&floor));
    report("restore --cluster, until it ends", 1.2, &ended, &theirs, None);
}

/// No restore can do less.
fn cost_of_copying_and_starting(mut cluster: Cluster, backups: &TestStore) -> Cost {
    let (finished, paths) =
        (&cluster.dir().join("finished.db"), [0, 1, 2].map(|member| cluster.members[member].db_path()));
    for (member, path) in paths.iter().enumerate() {
        data::on(backups, "restore latest").args(cluster.restore_flags(member)).run().ok();
        fs::rename(path, finished).unwrap();
    }
    Cost::of_work(|| {
        thread::scope(|scope| {
            for path in &paths {
                scope.spawn(move || copy_and_sync(finished, &File::create(path).unwrap()));
            }
        });
        (0..3).for_each(|member| _ = cluster.launch(member, SCATTERED.etcd));
        wait_for_a_write(&cluster);
    })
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
