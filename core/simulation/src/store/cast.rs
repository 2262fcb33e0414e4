//! Draws a seed's setting and its actions. Any action can come between two calls of any process.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use age::x25519;
use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_backup::CreateOptions;
use etcdplus_base::{Context, Guard, Identities, Recipients, Result};
use etcdplus_client::ClusterIdentity;
use etcdplus_repository::{Policy, Repository};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::etcd::Cluster;
use super::forger::signing_key;
use super::jobs::RunningJob;
use super::names::{OTHER, OURS};
use super::oracle::Oracle;
use super::world::{Process, SCHEDULER, Scheduler, Shared};
use crate::commands::context;

const STEPS: usize = 30;
const COPYING: &str = "follow and copy";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setting {
    Plain,
    /// The jobs have `--copy-to`.
    Copied,
    /// Every command has the signing key, and somebody without it writes to the store.
    Signed,
    /// The stores are buckets, which a job lists seldom, and jobs stand by for each other.
    Remote,
}

type Action = fn(&Cast) -> Result<()>;

/// With their weights. Each seed leaves out about half of those after the first six.
const ACTIONS: [(&str, u32, Action); 24] = [
    ("write", 14, Cast::write),
    ("wait", 6, Cast::wait),
    ("create", 6, |cast| cast.create(OURS, CreateOptions::default())),
    ("follow", 16, Cast::follow),
    ("run what is due", 5, Cast::run_what_is_due),
    ("check", 5, Cast::check),
    ("write for long", 2, Cast::write_for_long),
    ("compact", 4, Cast::compact),
    ("change auth", 4, Cast::change_auth),
    ("prune", 8, Cast::prune),
    ("copy", 6, Cast::copy),
    (COPYING, 12, Cast::follow_and_copy),
    ("verify", 3, Cast::verify),
    ("save", 3, Cast::save),
    ("import", 3, Cast::import),
    ("restore", 4, Cast::restore),
    ("go backwards", 4, Cast::go_backwards),
    ("accept", 2, |cast| cast.create(OURS, CreateOptions { accepts_setback: true, ..Default::default() })),
    ("back up another cluster", 4, |cast| cast.write_and_create(OTHER)),
    ("back up a twin", 2, Cast::back_up_the_twin),
    ("stop or start a member", 5, Cast::stop_or_start),
    ("diverge", 2, Cast::diverge),
    ("move", 2, Cast::move_members),
    ("damage", 4, Cast::damage),
];

pub(super) struct Cast {
    pub world: Shared,
    pub oracle: Oracle,
    pub key: (Recipients, Identities),
    actions: Vec<(&'static str, u32, Action)>,
    /// The chances that a writer is given a recipient, that a clock is wrong, and that others act before a call.
    pub encryption: f64,
    wrong_clocks: f64,
    pub overlap: Cell<f64>,
    allowed: Vec<Guard>,
    pub setting: Setting,
    pub jobs: RefCell<[Option<Rc<RunningJob>>; 2]>,
    /// Snapshot files, with their times.
    pub saved: RefCell<Vec<(Cluster, DateTime<Utc>)>>,
    /// How many actions are under way, and how many have begun.
    pub depth: Cell<usize>,
    pub steps: Cell<usize>,
}

impl Scheduler for Cast {
    fn before_call(&self) {
        if self.depth.get() < 3 && self.steps.get() < 3 * STEPS && self.chance(self.overlap.get()) {
            self.world.lock().count("overlaps");
            (0..self.number(1..4)).for_each(|_| self.step());
        }
    }

    fn after_effect(&self, store: usize) {
        self.world.lock().count("effects");
        self.oracle.check(store);
    }
}

impl Cast {
    #[expect(deprecated, reason = "a classic key is quicker")]
    pub(super) fn new(seed: u64, setting: Setting) -> Rc<Self> {
        let (shared, key) = (Shared::new(seed), x25519::Identity::generate());
        let key = (Recipients::parse(&[key.to_public().to_string()]).unwrap(), Identities::of(key));
        shared.lock().signing_key = (setting == Setting::Signed).then(signing_key);
        shared.lock().is_remote = setting == Setting::Remote;
        let observer = Process { is_observer: true, ..shared.process(OURS, TimeDelta::zero()) };
        let oracle = Oracle::new(observer, Context { identities: key.1.clone(), ..context() });
        let mut world = shared.lock();
        let mut one_of = |chances: &[f64]| *chances.choose(&mut world.rng).unwrap();
        let (encryption, wrong_clocks) = (one_of(&[0.0, 0.0, 0.0, 0.3]), one_of(&[0.0, 0.3]));
        let (overlap, fault_rate) = (one_of(&[0.0, 0.005, 0.02]), one_of(&[0.0, 0.002, 0.006]));
        world.fault_rate = fault_rate;
        let allowed =
            [Guard::OtherCluster, Guard::Stale].into_iter().filter(|_| world.rng.random_bool(0.25)).collect();
        let possible =
            ACTIONS.into_iter().filter(|(name, ..)| setting == Setting::Copied || *name != COPYING);
        let chosen = possible.enumerate().filter(|(at, _)| *at < 6 || world.rng.random());
        let mut actions = Vec::from_iter(chosen.map(|(_, action)| action));
        if setting == Setting::Signed {
            actions.retain(|(name, ..)| *name != "back up a twin");
            actions.extend::<[(_, _, Action); 2]>([("forge", 8, Cast::forge), ("tamper", 4, Cast::tamper)]);
        }
        drop(world);
        Rc::new(Self {
            world: shared,
            oracle,
            key,
            actions,
            encryption,
            wrong_clocks,
            overlap: Cell::new(overlap),
            allowed,
            setting,
            jobs: RefCell::default(),
            saved: RefCell::default(),
            depth: Cell::new(0),
            steps: Cell::new(0),
        })
    }

    pub(super) fn play(self: &Rc<Self>) {
        SCHEDULER.set(Some(self.clone()));
        self.run("write", Self::write);
        while self.steps.get() < STEPS && self.world.lock().broken.is_none() {
            self.step();
        }
        self.run("settle", Self::settle);
        SCHEDULER.take();
    }

    fn step(&self) {
        let (name, _, action) = *self.actions.choose_weighted(&mut self.world.lock().rng, |it| it.1).unwrap();
        self.run(name, action);
    }

    fn run(&self, name: &'static str, action: Action) {
        let depth = self.depth.replace(self.depth.get() + 1);
        self.steps.set(self.steps.get() + 1);
        self.world.lock().note(format!("{} {name}", ">".repeat(depth + 1)));
        self.world.lock().count(name);
        let outcome = action(self).map_or_else(|error| error.in_one_line(), |()| "ok".to_owned());
        self.world.lock().note(format!("{} {outcome}", "<".repeat(depth + 1)));
        self.depth.set(depth);
    }

    pub(super) fn chance(&self, chance: f64) -> bool {
        self.world.lock().rng.random_bool(chance)
    }

    pub(super) fn number(&self, range: Range<usize>) -> usize {
        self.world.lock().rng.random_range(range)
    }

    pub(super) fn cluster(&self, at: usize) -> Cluster {
        self.world.lock().clusters[at].clone()
    }

    pub(super) fn process(&self, cluster: usize) -> Process {
        let hours = [-72, -2, 2, 72, 9000][self.number(0..5)] * i64::from(self.chance(self.wrong_clocks));
        if hours != 0 {
            self.world.lock().ledger.has_wrong_clock = true;
            self.world.lock().note(format!("  a clock is off by {hours} h"));
        }
        self.world.process(cluster, TimeDelta::hours(hours))
    }

    pub(super) fn context(&self) -> Context {
        Context { allowed: self.allowed.clone(), identities: self.key.1.clone(), ..context() }
    }

    pub(super) fn options(&self, options: CreateOptions) -> CreateOptions {
        CreateOptions {
            recipients: Some(self.key.0.clone()).filter(|_| self.chance(self.encryption)).unwrap_or_default(),
            ..options
        }
    }

    pub(super) fn policy(&self) -> Policy {
        match self.number(0..4) {
            0 => Policy { within: Some(Duration::from_secs(3600)), ..Policy::default() },
            1 => Policy { daily: 1, ..Policy::default() },
            count => Policy { last: count as u32 - 1, ..Policy::default() },
        }
    }

    /// The store, as a command with a cluster file sees it.
    pub(super) fn repository(&self, process: &Process, store: usize) -> Repository {
        process
            .repository(store)
            .of_cluster(&ClusterIdentity::of(None, &self.cluster(process.cluster).members()))
    }
}
