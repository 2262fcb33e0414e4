//! What a backup does to the writes of a cluster of three members that share its cores and its disk.

use std::thread;
use std::time::Duration;

use etcdplus_tests::Cluster;
use etcdplus_tests::stores::Backend;

use crate::data::{self, GB, NEWEST};
use crate::measure::quantile;
use crate::writer::write_times_during;

const ROUNDS: usize = 3;
const QUIET_SPELL: Duration = Duration::from_secs(3);

pub(crate) fn run() {
    let store = Backend::Directory.store();
    data::create(&store, &data::seeded(GB)).run().ok();
    let mut cluster = Cluster::on(data::roomy(3).layout());
    for member in 0..3 {
        data::on(&store, "restore latest").args(cluster.restore_flags(member)).run().ok();
    }
    cluster.start_all(NEWEST);

    let create = || data::create(&store, &cluster);
    let follower = cluster.access_to(cluster.followers()[0]).flags();
    let save = NEWEST.etcdctl().args(follower).words("snapshot save").arg(cluster.dir().join("snapshot.db"));
    let loads = [
        ("no backup", None),
        ("backup create", Some(create())),
        ("backup create --limit-rate 100MB", Some(create().words("--limit-rate 100MB"))),
        ("etcdctl snapshot save", Some(save)),
    ];
    let client = cluster.client_of(cluster.leader());
    let mut times = loads.each_ref().map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, load), times) in loads.iter().zip(&mut times) {
            rustix::fs::sync();
            times.extend(write_times_during(&client, || match load {
                Some(command) => drop(command.run().ok()),
                None => thread::sleep(QUIET_SPELL),
            }));
        }
    }
    let at = |times: &[f64], share| quantile(times.iter().copied(), share);
    for ((name, _), own) in loads.iter().zip(&times) {
        let (median, p99, longest) = (at(own, 0.5), at(own, 0.99), at(own, 1.0));
        println!(
            "{name}: p99 {p99:.1} ms, {:.1}x; median {median:.1} ms, longest {longest:.0} ms, {} writes",
            p99 / at(&times[0], 0.99),
            own.len()
        );
    }
}
