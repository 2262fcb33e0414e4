//! Kills a command before and after each of its effects, and takes every way out. Then does the same under faults.

use std::ops::Range;

use etcdplus_base::{ErrorKind, Result};
use etcdplus_operations::cluster::Site;
use etcdplus_operations::engine::Outcome;
use etcdplus_operations::maintenance;

use crate::commands::{Operator, aimed};
use crate::world::KillPoint;

/// More commands than any state should need from `status`.
const MAX_ADVICE: usize = 6;

/// `ETCDPLUS_SEED` repeats one seed.
pub(crate) fn seeds() -> Range<u64> {
    match std::env::var("ETCDPLUS_SEED") {
        Ok(seed) => seed.parse().map(|seed: u64| seed..seed + 1).unwrap(),
        Err(_) if etcdplus_tests::full_matrix() => 1..301,
        Err(_) => 1..21,
    }
}

/// A command, and how it ends if nothing disturbs it.
struct Expectation<'a> {
    words: &'a str,
    succeeds: bool,
    state: String,
}

impl Operator {
    pub(crate) fn run_recording(&self, words: &str) -> (Result<Outcome>, Vec<KillPoint>) {
        self.simulation.world().kill_points = Some(Vec::new());
        let result = self.run(words);
        (result, self.simulation.world().kill_points.take().unwrap())
    }

    /// Leaves the world as the undisturbed run does.
    pub(crate) fn explore(&self, words: &str) -> Result<Outcome> {
        let start = self.simulation.world().now("start");
        let (result, mut points) = self.run_recording(words);
        let effects = self.simulation.world().effects.clone();
        self.settle();
        let (rng, end) =
            (etcdplus_base::runtime::current().random() as u64, self.simulation.world().now("end"));
        let expected = Expectation { words, succeeds: result.is_ok(), state: self.describe(false) };

        let kill_points = points.len();
        // Nothing happens between most effects, so the point after one is the point before the next.
        points.dedup_by(|one, other| one.state == other.state);
        let runs: usize = points.iter().map(|point| self.take_every_way_out(&expected, point)).sum();
        seeds().for_each(|seed| self.run_with_faults(&expected, &start, seed));
        println!("{words}: {kill_points} kill points, {runs} ways out, {} seeds", seeds().count());

        self.history.borrow_mut().clear();
        let mut world = self.simulation.world();
        world.go_to(&end);
        world.reseed(rng);
        world.effects = effects;
        result
    }

    /// After each kill a client writes, and one disk is lost. `status` must then lead to a healthy cluster with that
    /// write. Returns the number of kills, and leaves the world as it was.
    pub(crate) fn lose_a_disk_in(&self, words: &str) -> usize {
        let start = self.simulation.world().now("start");
        let mut points = self.run_recording(words).1;
        points.dedup_by(|one, other| one.state == other.state);
        let members = &self.site.file.members;
        for (point, member) in points.iter().flat_map(|point| members.iter().map(move |it| (point, it))) {
            let killed = format!("{words}: killed {}, and {} is lost", point.name, member.name);
            *self.history.borrow_mut() = vec![killed];
            self.simulation.world().go_to(point);
            self.settle();
            self.simulation.world().put_for_a_client();
            self.settle();
            ["crash", "wipe"].into_iter().for_each(|verb| self.arrange(verb, &[&member.name]));
            self.follow_advice();
        }
        self.simulation.world().go_to(&start);
        points.len()
    }

    fn take_every_way_out(&self, expected: &Expectation<'_>, point: &KillPoint) -> usize {
        let kill = || {
            let killed = format!("{}: killed {}, effect {}", expected.words, point.name, point.number);
            *self.history.borrow_mut() = vec![killed];
            self.simulation.world().go_to(point);
        };
        kill();
        self.simulation.world().state.clone_from(&point.state);
        let second = self.run("operation abandon");
        self.require(second.is_err_and(|error| error.kind == ErrorKind::Refused), || {
            "a second command runs while the first holds the cluster".to_owned()
        });

        kill();
        let others = self.other_ways_out(expected.words);
        let again = self.run(expected.words);
        self.settle();
        let is_finished = self.hosts_status().operation.is_none();
        // A command whose work is all done may have nothing left to act on.
        let is_as_before = again.as_ref().map_or_else(|error| error.kind == ErrorKind::Refused, |_| true);
        self.require(!expected.succeeds || (is_as_before && is_finished), || "it is not finished".to_owned());
        self.require_state(expected);

        for way in &others {
            kill();
            self.repair_releases();
            let taken = self.run(way);
            self.require(taken.is_ok() || taken.is_err_and(|error| error.kind == ErrorKind::Refused), || {
                "a way out fails".to_owned()
            });
            self.follow_advice();
        }
        1 + others.len()
    }

    /// Those that `operation status` lists for an unfinished operation.
    fn other_ways_out(&self, words: &str) -> Vec<String> {
        let of_site = |(site, aim): (Site, &'static str)| {
            let status = maintenance::hosts_status(&site).unwrap();
            let ways = status.ways_out.into_iter().filter(move |_| status.operation.is_some());
            ways.map(move |way| aimed(way.command.strip_prefix("etcdctl-plus ").unwrap(), aim))
        };
        self.sites().into_iter().flat_map(of_site).filter(|way| way != words).collect()
    }

    /// Up to three commands are killed at random, the later ones being any way out. Then the faults end.
    fn run_with_faults(&self, expected: &Expectation<'_>, start: &KillPoint, seed: u64) {
        *self.history.borrow_mut() = vec![format!("ETCDPLUS_SEED={seed}")];
        let world = || self.simulation.world();
        world().go_to(start);
        world().reseed(seed);
        let (mut words, mut has_left) = (expected.words.to_owned(), false);
        for round in 0..=seed % 3 {
            if round > 0 {
                let mut ways = self.other_ways_out(expected.words);
                ways.resize(2 * ways.len() + 1, expected.words.to_owned());
                words = world().pick(&ways).unwrap();
                has_left |= words != expected.words;
            }
            world().has_faults = true;
            let points = self.run_recording(&words).1;
            // A removal goes on without a host that is out of reach, and then leaves its data in place.
            has_left |= words.starts_with("member remove") && !world().lost_hosts.is_empty();
            self.strike(&points);
            // No advice can start a member that has been moved on to a release that is broken on its host.
            if words != expected.words && words.starts_with("upgrade run") {
                self.repair_releases();
            }
            world().has_faults = false;
            world().begin();
        }
        if !expected.succeeds {
            self.repair_releases();
        } else if !has_left && self.run(expected.words).is_ok_and(|outcome| outcome.changed) {
            self.settle();
            self.require_state(expected);
            return self.require_no_write_only_aside();
        }
        self.follow_advice();
        self.require_no_write_only_aside();
    }

    /// Mostly kills the command that has just run, and now and then cuts the power with it.
    fn strike(&self, points: &[KillPoint]) {
        let mut world = self.simulation.world();
        if let Some(point) = world.pick(points).filter(|_| world.chance(0.8)) {
            world.go_to(&point);
            self.history.borrow_mut().push(format!("killed {}, effect {}", point.name, point.number));
        }
        if world.chance(0.15) {
            world.state.model.machines.iter_mut().for_each(|machine| machine.process = None);
            self.history.borrow_mut().push("the power is cut".to_owned());
        }
        while world.chance(0.5) {
            world.tick();
            world.put_for_a_client();
        }
    }

    fn require_state(&self, expected: &Expectation<'_>) {
        self.require(self.describe(false) == expected.state, || {
            format!("it should end as {}", expected.state)
        });
        self.verify_backups();
    }

    /// Runs what `status` says, until it finds nothing wrong.
    pub(crate) fn follow_advice(&self) {
        for _ in 0..MAX_ADVICE {
            self.settle();
            // An abandoned `cluster create` leaves no cluster, and `status` never advises an empty one.
            if self.simulation.world().state.ledger.is_empty() && self.hosts_status().operation.is_none() {
                return;
            }
            let Some(command) = self.advice() else { return self.verify_backups() };
            // A failure is judged by what `status` says next.
            let _ = self.run(&command);
        }
        self.require(false, || "the advice of `status` leads nowhere".to_owned());
    }

    fn repair_releases(&self) {
        self.simulation.world().state.model.machines.iter_mut().for_each(|it| it.broken_release = None);
    }

    /// Lets the members finish what they do by themselves.
    pub(crate) fn settle(&self) {
        let mut world = self.simulation.world();
        (0..2).for_each(|_| world.tick());
        let breach = world.broken_promise.take();
        drop(world);
        self.require(breach.is_none(), || breach.clone().unwrap());
    }
}
