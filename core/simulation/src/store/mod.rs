//! The real jobs, prunes, copies and imports on a model of etcd and two stores. A seed decides what happens, and when.
//!
//! The oracle goes by the model's true history. CONTRIBUTING.md says what it checks, and how to repeat a seed.

mod api;
mod cast;
mod commands;
mod etcd;
mod events;
mod forger;
mod job_actions;
mod jobs;
mod ledger;
mod names;
mod objects;
mod oracle;
mod stored;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::cast::{Cast, Setting};

/// `counts` are those of `make test` and of `make test-full`.
fn seeds(counts: [u64; 2]) -> Range<u64> {
    let number = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let count = number("ETCDPLUS_SEEDS").unwrap_or(counts[usize::from(etcdplus_tests::full_matrix())]);
    match (number("ETCDPLUS_SEED"), number("ETCDPLUS_SEEDS")) {
        (Some(seed), None) => seed..seed + 1,
        (first, _) => first.unwrap_or(0)..first.unwrap_or(0) + count,
    }
}

/// Returns how often each thing happened.
fn search(seeds: Range<u64>, setting: Setting) -> BTreeMap<&'static str, u64> {
    let (mut counts, mut failures) = (BTreeMap::<&str, u64>::new(), Vec::<String>::new());
    for seed in seeds.clone() {
        let cast = Cast::new(seed, setting);
        let has_panicked = catch_unwind(AssertUnwindSafe(|| cast.play())).is_err();
        let world = cast.world.lock();
        world.counts.iter().for_each(|(name, count)| *counts.entry(name).or_default() += count);
        if let Some(broken) = world.broken.as_deref().or(has_panicked.then_some("a panic")) {
            if failures.is_empty() {
                println!("{}", world.log.join("\n"));
            }
            failures.push(format!("ETCDPLUS_SEED={seed}: {broken}"));
        }
    }
    println!("{} seeds: {counts:#?}", seeds.count());
    assert!(failures.is_empty(), "{} seeds fail:\n{}", failures.len(), failures.join("\n"));
    counts
}

#[test]
fn every_choice_agrees_with_the_true_history() {
    let seeds = seeds([100, 1000]);
    let counts = search(seeds.clone(), Setting::Plain);
    // A search that meets none of these proves nothing.
    for name in
        ["points restored", "latest given", "latest refused", "kills", "merges", "setbacks", "healthy"]
    {
        assert!(seeds.clone().count() < 100 || counts.contains_key(name), "no seed has {name}");
    }
}

#[test]
fn a_second_store_follows_the_jobs() {
    let seeds = seeds([30, 300]);
    let counts = search(seeds.clone(), Setting::Copied);
    for name in ["changes copied", "copies caught up"] {
        assert!(seeds.clone().count() < 30 || counts.contains_key(name), "no seed has {name}");
    }
}

#[test]
fn a_writer_without_the_key_changes_no_choice() {
    let seeds = seeds([30, 300]);
    let counts = search(seeds.clone(), Setting::Signed);
    for name in ["forge", "tamper", "forged objects", "latest given", "latest refused"] {
        assert!(seeds.clone().count() < 30 || counts.contains_key(name), "no seed has {name}");
    }
}

#[test]
fn jobs_that_stand_by_and_seldom_list_mix_nothing_up() {
    let seeds = seeds([30, 500]);
    let counts = search(seeds.clone(), Setting::Remote);
    for name in ["stood by", "merges", "latest given", "healthy"] {
        assert!(seeds.clone().count() < 30 || counts.contains_key(name), "no seed has {name}");
    }
}
