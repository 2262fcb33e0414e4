//! What three copies of the job that `init` sets up ask of a bucket in a day: between backups, and for each one.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Timelike, Utc};
use etcdplus_tests::Setup;
use etcdplus_tests::stores::{Backend, Request, Step};

use crate::data::{self, NEWEST};
use crate::measure::verdict;

/// The job's rarest reading comes once in this time.
const BETWEEN: Duration = Duration::from_secs(20 * 60);
/// It holds the backup, its prune and the merge, and the next looks of all copies.
const AROUND: Duration = Duration::from_secs(4 * 60);
const DAY: Duration = Duration::from_secs(24 * 3600);
const WARM_UP: Duration = Duration::from_secs(30);
/// About as many as the default rules keep.
const BACKUPS: usize = 43;
const GOAL: f64 = 26_000.0;
/// S3's prices in us-east-1, in dollars for a million. Deleting is free.
const PRICE_TO_WRITE_OR_LIST: f64 = 5.0;
const PRICE_TO_READ: f64 = 0.4;

pub(crate) fn run() {
    let (cluster, store) = (Setup::members(1).start(NEWEST), Backend::S3.store());
    let ((proxy, proxied), client, dir) = (store.proxied(), cluster.client(), cluster.dir().join("job"));
    let init = data::on(&proxied, &format!("init --keep-last {BACKUPS}")).args(cluster.access().flags());
    init.flag("--dir", &dir).run().ok();
    let with_file = |words: &str| data::product().words(words).flag("--cluster", dir.join("cluster.toml"));
    (1..BACKUPS).for_each(|_| drop(with_file("backup create").run().ok()));

    let due = Utc::now() + WARM_UP + BETWEEN + TimeDelta::seconds(20);
    let schedule = format!("{} {} * * * *", due.second(), due.minute());
    let _jobs = [(); 3].map(|()| with_file("backup run").flag("--schedule", &schedule).spawn());
    let requests_in = |spell: Duration| {
        proxy.heal();
        let start = Instant::now();
        while start.elapsed() < spell {
            client.put("/registry/leases/node", format!("{:?}", start.elapsed()));
            thread::sleep(Duration::from_millis(50));
        }
        proxy.all_requests()
    };
    let [_, between, around] = [WARM_UP, BETWEEN, AROUND].map(requests_in);
    let is_manifest = |request: &&Request| request.step() == Step::Put && request.path().ends_with(".json");
    assert_eq!([&between, &around].map(|all| all.iter().filter(is_manifest).count()), [0, 1]);
    data::wait_until_stored(&store, client.revision());
    assert!(store.open().list("changes").unwrap().len() < 100, "the segments should be merged");

    let often = (DAY - 24 * AROUND).div_duration_f64(BETWEEN);
    let daily = between.iter().map(|it| (it.step(), often)).chain(around.iter().map(|it| (it.step(), 24.0)));
    let (mut kinds, mut monthly) = (BTreeMap::<String, f64>::new(), 0.0);
    for (step, count) in daily {
        *kinds.entry(format!("{step:?}")).or_default() += count;
        monthly += 30.0 * count / 1e6
            * match step {
                Step::Delete | Step::Abort => 0.0,
                Step::Get | Step::Head => PRICE_TO_READ,
                _ => PRICE_TO_WRITE_OR_LIST,
            };
    }
    let all: f64 = kinds.values().sum();
    println!(
        "{all:.0} requests a day, goal {GOAL}: {}; ${monthly:.2} a month; {kinds:.0?}",
        verdict(all <= GOAL)
    );
}
