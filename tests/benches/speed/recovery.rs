//! Three members of 1 GB lose power under writes, and are recovered from their disks.

use std::env;

use etcdplus_tests::stores::{Backend, TestStore};
use etcdplus_tests::{Acknowledged, Command, Layout, Site, Writers, product};

use crate::data::{self, GB, NEWEST};
use crate::measure::{Cost, LONG, alternate};

const ROUNDS: usize = 3;

fn cluster() -> (Layout, Site, TestStore) {
    let (source, store) = (data::seeded(GB, data::PODS), Backend::Directory.store());
    data::create(&store, &source).run().ok();
    drop(source);
    let layout = data::roomy(3).layout();
    let site = Site::of(&layout).edit(|file| drop(file.insert("store".into(), store.url().into())));
    site.command(&format!("restore latest --etcd-version {NEWEST}")).patience(LONG).run().ok();
    (layout, site, store)
}

fn cut_the_power(layout: &Layout) -> Acknowledged {
    let writers = Writers::start(&layout.access());
    writers.wait_for_more(200);
    layout.kill_all();
    writers.stop()
}

/// `BASELINE` names the build to compare with. Without it, that is this one.
pub(crate) fn status() {
    let (layout, site, _store) = cluster();
    let baseline = || env::var_os("BASELINE").map_or_else(product, Command::new);
    let cost = |program: Command, words: &str, code: i32| {
        let command =
            program.words(words).flag("--cluster", site.file()).envs(Site::VARIABLES).patience(LONG);
        Cost::of_work(|| drop(command.run().exits(code)))
    };
    let compare = |state: &str, code: i32, words: &str| {
        let [ours, theirs] =
            alternate(ROUNDS, [&mut || cost(product(), "status", code), &mut || cost(baseline(), words, 0)]);
        println!("status, {state}: {:.2}x of the baseline's {words}", ours.ratio_to(&theirs));
        println!("  ours      {ours}\n  baseline  {theirs}");
    };
    compare("healthy", 0, "status");
    cut_the_power(&layout);
    compare("stopped", 1, "recover --dry-run");
}

/// `BASELINE` names another build of the product to compare with. Without it, there is one run.
pub(crate) fn run() {
    let (layout, site, _store) = cluster();
    let recover = |program: Command| {
        site.run("cluster clean --allow safety-backup").ok();
        let acknowledged = cut_the_power(&layout);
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
