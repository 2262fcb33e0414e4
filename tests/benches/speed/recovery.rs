//! Three members of 1 GB lose power under writes, and are recovered from their disks.

use std::env;

use etcdplus_tests::stores::Backend;
use etcdplus_tests::{Command, Site, Writers, product};

use crate::data::{self, GB, NEWEST};
use crate::measure::{Cost, LONG, alternate};

const ROUNDS: usize = 3;

/// `BASELINE` names another build of the product to compare with. Without it, there is one run.
pub(crate) fn run() {
    let (source, store) = (data::seeded(GB, data::PODS), Backend::Directory.store());
    data::create(&store, &source).run().ok();
    drop(source);
    let layout = data::roomy(3).layout();
    let site = Site::of(&layout).edit(|file| drop(file.insert("store".into(), store.url().into())));
    site.command(&format!("restore latest --etcd-version {NEWEST}")).patience(LONG).run().ok();

    let recover = |program: Command| {
        site.run("cluster clean").ok();
        let writers = Writers::start(&layout.access());
        writers.wait_for_more(200);
        layout.kill_all();
        let acknowledged = writers.stop();
        let cost = Cost::without_children(
            program.words("recover --yes").flag("--cluster", site.file()).envs(Site::VARIABLES),
        );
        acknowledged.assert_none_missing(&layout.client());
        cost
    };
    let Some(baseline) = env::var_os("BASELINE") else {
        return println!("recover: {}", recover(product()));
    };
    let [ours, theirs] =
        alternate(ROUNDS, [&mut || recover(product()), &mut || recover(Command::new(&baseline))]);
    println!(
        "recover: {:.2}x of the baseline\n  ours      {ours}\n  baseline  {theirs}",
        ours.ratio_to(&theirs)
    );
}
