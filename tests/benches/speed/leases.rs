//! Whether the job keeps up with three members that take a new lease for each key, as fast as they can.

use std::time::{Duration, Instant};

use etcdplus_tests::block_on;
use etcdplus_tests::etcd_client::PutOptions;
use etcdplus_tests::stores::Backend;
use futures_util::future::try_join_all;

use crate::data::{self, SCATTERED};
use crate::measure::LONG;

const WRITERS: usize = 64;
const SPELL: Duration = Duration::from_secs(20);

pub(crate) fn run() {
    let (cluster, store) = (data::roomy(3).start(SCATTERED.etcd), Backend::Directory.store());
    let (client, _job) = (cluster.client_of(cluster.leader()), data::follow(&store, &cluster));
    let (etcd, start) = (client.call("connect", async |etcd| Ok(etcd)), Instant::now());
    let write = async |_| {
        let mut etcd = etcd.clone();
        while start.elapsed() < SPELL {
            let lease = etcd.lease_grant(3600, None).await?.id();
            etcd.put(
                format!("/registry/events/team/{lease}"),
                vec![b'e'; 500],
                Some(PutOptions::new().with_lease(lease)),
            )
            .await?;
        }
        Ok(())
    };
    block_on(LONG, try_join_all((0..WRITERS).map(write))).unwrap();
    let (written, ranges) =
        (client.revision(), data::on(&store, "backup list --ranges -w json").run().ok().json());
    let stored = ranges[0]["to"]["revision"].as_f64().unwrap();
    data::wait_until_stored(&store, written);
    data::assert_one_full_backup(&store);
    println!(
        "{:.0} keys a second; {:.0}% were stored when the writes ended, and all {:.1} s later",
        written as f64 / SPELL.as_secs_f64(),
        100.0 * stored / written as f64,
        (start.elapsed() - SPELL).as_secs_f64()
    );
}
