//! A seeded search: two faults after a varied history, and then only the advice of `status`.
//!
//! `ETCDPLUS_DAMAGE_SEEDS=FIRST..END` runs other seeds, several at once, and `--nocapture` shows the counts.
//! A seed fixes the history and the faults, but not the layout of pages, or what a kill leaves unflushed.

mod bolt;
mod evidence;
mod faults;
mod forge;
mod history;
mod operator;
mod oracle;
mod plan;
mod strike;
mod truth;
mod wal;
mod writes;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;
use std::{env, thread};

use etcdplus_tests::{Port, full_matrix};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use evidence::Evidence;
use history::History;
use operator::{Stuck, follow_advice};
use oracle::{Ending, judge};
use plan::Plan;
use strike::{reboot, strike};

const THREADS: usize = 3;

#[test]
fn following_the_advice_after_two_faults_loses_nothing_silently() {
    let (seeds, threads) = match chosen_seeds() {
        Some(seeds) => (seeds, THREADS),
        None => (0..if full_matrix() { 40 } else { 4 }, 1),
    };
    let (seeds, endings) = (Mutex::new(seeds), Mutex::new(BTreeMap::new()));
    let next_seed = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let ending = run(seed);
            endings.lock().unwrap().insert(seed, ending);
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));

    let mut endings = endings.into_inner().unwrap();
    let count = |ending: Ending| endings.values().filter(|&&it| it == ending).count();
    println!(
        "exact {}, in doubt {} ({} of them exact), unknowable {}, served on {}, nothing left {}, wrong {}, stuck {}, not run {}",
        count(Ending::Exact),
        count(Ending::InDoubt) + count(Ending::InDoubtYetExact),
        count(Ending::InDoubtYetExact),
        count(Ending::Unknowable),
        count(Ending::ServedOn),
        count(Ending::NothingLeft),
        count(Ending::Wrong),
        count(Ending::Stuck),
        count(Ending::NotRun),
    );
    endings.retain(|_, ending| *ending >= Ending::Wrong);
    assert!(endings.is_empty(), "these seeds failed: {endings:?}");
}

#[test]
fn with_one_damaged_disk_of_three_recover_needs_no_flag_and_loses_nothing() {
    for seed in 0..if full_matrix() { 20 } else { 2 } {
        let (mut random, mut story, nowhere) = (SmallRng::seed_from_u64(seed), Vec::new(), Port::reserve());
        let plan = Plan::with_one_bad_file(&mut random);
        println!("seed {seed}: {plan:?}");
        let (history, evidence) = set_the_scene(&plan, &nowhere, &mut random, &mut story);
        assert_eq!(history.site.json("recover")["warnings"], serde_json::json!([]));
        let ending = judge(&history.cluster, &history.truth, &evidence, &[], &mut story);
        assert_eq!(ending, Ending::Exact, "{story:#?}");
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let range = env::var("ETCDPLUS_DAMAGE_SEEDS").ok()?;
    let (first, end) = range.split_once("..").expect("ETCDPLUS_DAMAGE_SEEDS is FIRST..END");
    Some(first.parse().unwrap()..end.parse().unwrap())
}

/// Prints one line, and the whole story if the seed fails.
fn run(seed: u64) -> Ending {
    let (start, mut random, nowhere) = (Instant::now(), SmallRng::seed_from_u64(seed), Port::reserve());
    let plan = Plan::with_a_pair(seed, &mut random);
    let mut story = vec![format!("{plan:?}")];
    let scene = attempt(&mut story, |story| set_the_scene(&plan, &nowhere, &mut random, story));
    let setting = start.elapsed();
    let ending = match scene {
        Some((history, evidence)) => match heal(&history, &evidence, &mut story) {
            Ending::Wrong if plan.members == 1 && plan.reboots && !story.iter().any(|it| is_a_repair(it)) => {
                Ending::ServedOn
            }
            ending => ending,
        },
        None => Ending::NotRun,
    };
    let faults = Vec::from_iter(plan.blows.iter().map(|blow| blow.fault));
    let mut report = format!(
        "seed {seed}: {ending:?} in {:.1?} ({setting:.1?} for the scene), {} of etcd {}, {faults:?}{}",
        start.elapsed(),
        plan.members,
        plan.etcd,
        if plan.reboots { ", rebooted" } else { "" },
    );
    if ending >= Ending::Wrong {
        report.extend(story.iter().map(|line| format!("\n    {line}")));
    }
    println!("{report}");
    ending
}

fn is_a_repair(line: &str) -> bool {
    line.starts_with("$ ") && !line.contains(" backup create") && !line.contains(" member update")
}

fn set_the_scene(
    plan: &Plan,
    nowhere: &Port,
    random: &mut SmallRng,
    story: &mut Vec<String>,
) -> (History, Evidence) {
    let (mut history, mut harms) = (History::live(plan, random), BTreeMap::new());
    let unharmed = Evidence::of(&history.cluster, &history.truth, &harms);
    assert!(unharmed.proof.is_some(), "the oracle misreads sound disks: {unharmed:?}");
    for blow in &plan.blows {
        harms.extend(strike(blow, &mut history, plan.etcd, nowhere, random).map(|harm| (blow.member, harm)));
    }
    if plan.reboots {
        story.push(format!("after the reboot: {:?}", reboot(&mut history.cluster, plan.etcd)));
    }
    // Only now, since rebooted members may have destroyed some of it.
    let evidence = Evidence::of(&history.cluster, &history.truth, &harms);
    story.push(format!("the last revision was {}; {evidence:?}", history.truth.last().revision));
    (history, evidence)
}

fn heal(history: &History, evidence: &Evidence, story: &mut Vec<String>) -> Ending {
    match attempt(story, |story| follow_advice(&history.site, story)) {
        Some(Ok(doubts)) => {
            story.push(format!("named as in doubt: {doubts:?}"));
            attempt(story, |story| judge(&history.cluster, &history.truth, evidence, &doubts, story))
                .unwrap_or(Ending::Wrong)
        }
        Some(Err(Stuck::NoAdvice)) if !evidence.is_anything_left => Ending::NothingLeft,
        Some(Err(Stuck::BadAdvice(why))) => {
            story.push(why);
            Ending::Stuck
        }
        Some(Err(Stuck::NoAdvice)) | None => Ending::Stuck,
    }
}

/// A panic goes into the story, so that the other seeds still run.
fn attempt<T>(story: &mut Vec<String>, step: impl FnOnce(&mut Vec<String>) -> T) -> Option<T> {
    let result = catch_unwind(AssertUnwindSafe(|| step(story)));
    let message = |panic: Box<dyn std::any::Any + Send>| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(other) => other.downcast_ref::<&str>().unwrap_or(&"a panic").to_string(),
    };
    result.map_err(|panic| story.push(message(panic))).ok()
}
