//! Three members of 1 GB go down the minors by dump, and come back up one member at a time.

use std::time::Duration;

use chrono::DateTime;
use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Etcd, Outcome, Site, workload};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::data::{self, GB, NEWEST};
use crate::measure::{Cost, LONG, Series, quantile, verdict};
use crate::writer::write_times_during;

/// How many keys are put into the older etcd in each round.
const SAMPLE: usize = 10_000;
/// etcd's default.
const ELECTION_TIMEOUT_MS: f64 = 1000.0;
/// A request that a leader drops as it hands over is never answered, so a client has to give up on it.
const TRY_DEADLINE: Duration = Duration::from_millis(100);

pub(crate) fn run() {
    let (source, store) = (data::seeded(GB, data::PODS), Backend::Directory.store());
    let keys = source.client().count("/") as f64;
    data::create(&store, &source).run().ok();
    drop(source);
    let layout = data::roomy(3).flag(format!("--election-timeout={ELECTION_TIMEOUT_MS}")).layout();
    let site = Site::of(&layout).edit(|file| drop(file.insert("store".into(), store.url().into())));
    let operate = |words: &str| site.command(words).words("--log-format json").patience(LONG);
    println!(
        "restore onto three members: {}",
        Cost::of(operate(&format!("restore latest --etcd-version {NEWEST}")))
    );

    let [mut ours, mut theirs, mut outage] = [(); 3].map(|()| Series::default());
    for older in [Etcd::V3_6, Etcd::V3_5, Etcd::V3_4] {
        operate("cluster clean").run().ok();
        let (cost, run) =
            Cost::with_outcome(operate(&format!("downgrade --method dump --to {older} -w json")));
        ours.0.push(Cost { seconds: seconds_between(&run, "rewriting", "sending"), ..cost });
        outage.0.push(Cost { seconds: run.json()["outage_seconds"].as_f64().unwrap(), peak: 0 });
        theirs.0.push(put_one_by_one(older).times(keys / SAMPLE as f64));
    }
    let speed = theirs.ratio_to(&ours);
    println!("rewrite of {keys} keys: {speed:.0}x faster; the goal of 30x is {}", verdict(speed >= 30.0));
    println!("  ours      {ours}\n  etcd      {theirs}, scaled from {SAMPLE} keys\n  outage    {outage}");

    operate("cluster clean").run().ok();
    let client = [layout.client().with_deadline(TRY_DEADLINE)];
    let stalls = [Etcd::V3_5, Etcd::V3_6, Etcd::V3_7].map(|newer| {
        let upgrade = operate(&format!("upgrade run --to {newer}"));
        let times = write_times_during(&client, || drop(upgrade.run().ok()));
        let longest = quantile(times.iter().copied(), 1.0);
        println!("  to {newer}: the longest of {} writes took {longest:.0} ms", times.len());
        longest
    });
    let ratio = quantile(stalls, 0.5) / ELECTION_TIMEOUT_MS;
    println!(
        "longest stall: {ratio:.2}x of the election timeout; the goal of 0.3x is {}",
        verdict(ratio <= 0.3)
    );
}

/// From the first line of the log that holds `from`, to the next that holds `to`. The plan does not count.
fn seconds_between(run: &Outcome, from: &str, to: &str) -> f64 {
    let mut lines = run.stderr.lines().skip_while(|line| !line.contains("step 1/"));
    let mut time_of = |text: &str| {
        let line = lines.find(|line| line.contains(text)).unwrap_or_else(|| panic!("no {text:?} in {run}"));
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        DateTime::parse_from_rfc3339(line["timestamp"].as_str().unwrap()).unwrap()
    };
    let start = time_of(from);
    (time_of(to) - start).as_seconds_f64()
}

/// Into a single member, which is the quickest.
fn put_one_by_one(etcd: Etcd) -> Cost {
    let target = data::roomy(1).start(etcd);
    let (client, mut random) = (target.client(), SmallRng::seed_from_u64(1));
    let pods = Vec::from_iter((0..SAMPLE).map(|n| workload::pod("team", &format!("web-{n}"), &mut random)));
    Cost::of_work(|| {
        for (n, pod) in pods.iter().enumerate() {
            client.put(format!("/bulk/pods/team/web-{n}"), pod);
        }
    })
}
