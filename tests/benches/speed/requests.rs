//! What three copies of the job that `init` sets up ask of a bucket in a whole hour, with its backup, prune and merge.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use chrono::{TimeDelta, Timelike, Utc};
use etcdplus_tests::Setup;
use etcdplus_tests::stores::{Backend, Step};

use crate::data::{self, NEWEST};
use crate::measure::verdict;

const HOUR: Duration = Duration::from_secs(3600);
const WARM_UP: Duration = Duration::from_secs(30);
/// About as many as the default rules keep.
const BACKUPS: usize = 43;
const GOAL: usize = 26_000;
/// S3's prices in us-east-1, in dollars for a million. Deleting is free.
const PRICE_TO_WRITE_OR_LIST: f64 = 5.0;
const PRICE_TO_READ: f64 = 0.4;

pub(crate) fn run() {
    let (cluster, store) = (Setup::members(1).start(NEWEST), Backend::S3.store());
    let ((proxy, proxied), client, dir) = (store.proxied(), cluster.client(), cluster.dir().join("job"));
    // The backup comes near the end, so that almost an hour of segments is merged.
    let schedule = format!("{} * * * *", (Utc::now() - TimeDelta::minutes(1)).minute());
    let init = data::on(&proxied, &format!("init --keep-last {BACKUPS}")).args(cluster.access().flags());
    init.flag("--dir", &dir).flag("--schedule", schedule).run().ok();
    let with_file = |words: &str| data::product().words(words).flag("--cluster", dir.join("cluster.toml"));
    (1..BACKUPS).for_each(|_| drop(with_file("backup create").run().ok()));

    let _jobs = [(); 3].map(|()| with_file("backup run").spawn());
    let write_for = |spell: Duration| {
        let start = Instant::now();
        while start.elapsed() < spell {
            client.put("/registry/leases/node", format!("{:?}", start.elapsed()));
            thread::sleep(Duration::from_millis(50));
        }
    };
    write_for(WARM_UP);
    proxy.heal();
    write_for(HOUR);

    let (requests, mut daily) = (proxy.all_requests(), BTreeMap::<String, usize>::new());
    requests.iter().for_each(|request| *daily.entry(format!("{:?}", request.step())).or_default() += 24);
    let price = |step: Step| match step {
        Step::Delete | Step::Abort => 0.0,
        Step::Get | Step::Head => PRICE_TO_READ,
        _ => PRICE_TO_WRITE_OR_LIST,
    };
    let monthly = requests.iter().map(|request| price(request.step())).sum::<f64>() * 24.0 * 30.0 / 1e6;
    let all = requests.len() * 24;
    println!("{all} requests a day, goal {GOAL}: {}; ${monthly:.2} a month; {daily:?}", verdict(all <= GOAL));

    let manifests = requests.iter().filter(|it| it.step() == Step::Put && it.path().ends_with(".json"));
    assert_eq!(manifests.count(), 1, "the hour should have one full backup");
    data::wait_until_stored(&store, client.revision());
    println!("{} segments are left unmerged", store.open().list("changes").unwrap().len());
}
