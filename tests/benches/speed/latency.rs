//! What a backup does to the writes of three members that compact, and that share its cores and its disk.

use std::thread;
use std::time::Duration;

use etcdplus_tests::Cluster;
use etcdplus_tests::stores::Backend;

use crate::data::{self, GB, SCATTERED};
use crate::measure::{quantile, verdict};
use crate::writer::write_times_during;

const ROUNDS: usize = 5;
const QUIET_SPELL: Duration = Duration::from_secs(3);

pub(crate) fn run() {
    let store = Backend::Directory.store();
    data::create(&store, &data::seeded(GB, SCATTERED)).run().ok();
    let mut cluster = Cluster::on(data::roomy(3).layout());
    for member in 0..3 {
        data::on(&store, "restore latest").args(cluster.restore_flags(member)).run().ok();
    }
    cluster.start_all(SCATTERED.etcd);
    let store = Backend::Directory.store();
    let create = || data::create(&store, &cluster);
    let follower = cluster.access_to(cluster.followers()[0]).flags();
    let save =
        SCATTERED.etcd.etcdctl().args(follower).words("snapshot save").arg(cluster.dir().join("snapshot.db"));
    let loads =
        [("etcdctl snapshot save", Some(save)), ("backup create", Some(create())), ("no backup", None)];
    let clients = [0, 1, 2].map(|member| cluster.client_of(member));
    let (mut times, mut longest) =
        (loads.each_ref().map(|_| Vec::new()), loads.each_ref().map(|_| Vec::new()));
    for _ in 0..ROUNDS {
        let revision = clients[0].put("/compacted", "");
        clients[0].compact(revision);
        // Asked again, a member answers once it is done.
        let physical = || Some(etcdplus_tests::etcd_client::CompactionOptions::new().with_physical());
        clients.iter().for_each(|client| {
            drop(client.try_call(async |mut etcd| etcd.compact(revision, physical()).await))
        });
        for (at, (_, load)) in loads.iter().enumerate() {
            rustix::fs::sync();
            let round = write_times_during(&clients, || match load {
                Some(command) => drop(command.run().ok()),
                None => thread::sleep(QUIET_SPELL),
            });
            longest[at].push(quantile(round.iter().copied(), 1.0));
            times[at].extend(round);
        }
    }
    let stalls = longest.map(|rounds| quantile(rounds, 0.5));
    for (((name, _), own), stall) in loads.iter().zip(&times).zip(stalls) {
        let [median, p99] = [0.5, 0.99].map(|share| quantile(own.iter().copied(), share));
        println!(
            "{name}: longest {stall:.0} ms, {:.1}x; p99 {p99:.1} ms, median {median:.1} ms",
            stall / stalls[0]
        );
    }
    println!("the goal of 1.5x is {}", verdict(stalls[1] <= 1.5 * stalls[0]));
}
