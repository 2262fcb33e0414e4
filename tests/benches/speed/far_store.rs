//! Many small segments, on an S3 server that is far away.

use std::time::Duration;

use etcdplus_tests::segments;
use etcdplus_tests::stores::{Backend, TestStore};

use crate::data;
use crate::measure::Cost;

pub(crate) fn run() {
    let (count, delay) = (600, Duration::from_millis(100));
    println!(
        "{count} segments, {delay:?} away, as a share of one round trip for each (the goal for reading is 0.05x):"
    );
    for (job, cost) in costs(count, delay) {
        let ratio = cost.seconds / (count as f64 * delay.as_secs_f64());
        println!("  {job}: {ratio:.3}x; {cost}");
    }
    println!("from 2,000 to 20,000 segments, 30 ms away:");
    let [few, many] = [2_000, 20_000].map(|count| costs(count, Duration::from_millis(30)));
    for ((job, few), (_, many)) in few.into_iter().zip(many) {
        println!("  {job}: {:.1}x; from {few} to {many}", many.seconds / few.seconds);
    }
}

fn costs(count: i64, delay: Duration) -> [(&'static str, Cost); 6] {
    let (cluster, near) = (data::server(), Backend::S3.store());
    let back_up = |store: &TestStore| data::create(store, &cluster).words("-w json").run().ok().json();
    // After the made-up changes, a backup would show that the cluster went backwards.
    let (backup, next) = (back_up(&near), back_up(&near));
    segments::write(near.open().as_ref(), &backup, count);
    let (proxy, far) = near.proxied();
    proxy.delay(delay);
    let (id, cost) = (backup["id"].as_str().unwrap(), |words: &str| Cost::of(data::on(&far, words)));
    [
        ("restore", data::cost_of_restore(data::on(&far, "restore latest --name m0"))),
        ("backup verify", cost("backup verify latest")),
        ("keys history", cost("keys history /k/1")),
        ("backup copy", cost(&format!("backup copy --to {}", far.at("copy").url()))),
        ("backup prune, which merges", {
            near.open().create(&format!("chains/{}", next["id"].as_str().unwrap()), b"").unwrap();
            cost("backup prune --keep-last 9 --yes")
        }),
        ("backup verify, once merged", cost(&format!("backup verify {id}"))),
    ]
}
