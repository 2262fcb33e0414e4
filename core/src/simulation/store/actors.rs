//! What operators, jobs, clients and accidents do. Any of it can come between two calls of any process.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use age::x25519;
use chrono::{DateTime, TimeDelta, Utc};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::etcd::{Cluster, Data};
use super::jobs::RunningJob;
use super::objects::Stored;
use super::oracle::{Oracle, restore};
use super::world::{COPY, MAIN, OTHER, OURS, Process, SCHEDULER, Scheduler, Shared, TWIN};
use crate::age_keys::{Identities, Recipients};
use crate::backup::{self, Copying, CreateOptions};
use crate::client::ClusterIdentity;
use crate::repository::{Flaw, LATEST, Policy, RebuiltFrom, Repository};
use crate::simulation::commands::context;
use crate::source::{Reference, Source, verify, verify_all};
use crate::{Context, Error, Guard, Id, Result};

const STEPS: usize = 30;
const BUMP: i64 = 1_000_000_000;

type Action = fn(&Cast) -> Result<()>;

/// With their weights. Each seed leaves out about half of those after the first six.
const ACTIONS: [(&str, u32, Action); 23] = [
    ("write", 14, Cast::write),
    ("wait", 6, Cast::wait),
    ("create", 6, |cast| cast.create(OURS, CreateOptions::default())),
    ("follow", 16, Cast::follow),
    ("run what is due", 5, |cast| cast.job().run_due()),
    ("check", 5, Cast::check),
    ("write for long", 2, Cast::write_for_long),
    ("compact", 4, Cast::compact),
    ("change auth", 4, Cast::change_auth),
    ("prune", 8, Cast::prune),
    ("copy", 6, Cast::copy),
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
    oracle: Oracle,
    key: (Recipients, Identities),
    actions: Vec<(&'static str, u32, Action)>,
    /// The chances that a writer is given a recipient, that a clock is wrong, and that others act before a call.
    encryption: f64,
    wrong_clocks: f64,
    overlap: Cell<f64>,
    allowed: Vec<Guard>,
    jobs: RefCell<[Option<Rc<RunningJob>>; 2]>,
    /// Snapshot files, with their times.
    saved: RefCell<Vec<(Cluster, DateTime<Utc>)>>,
    /// How many actions are under way, and how many have begun.
    depth: Cell<usize>,
    steps: Cell<usize>,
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
    pub(super) fn new(seed: u64) -> Rc<Self> {
        let (shared, key) = (Shared::new(seed), x25519::Identity::generate());
        let key =
            (Recipients::parse(&[key.to_public().to_string()]).unwrap(), Identities(vec![Arc::new(key)]));
        let observer = Process { is_observer: true, ..shared.process(OURS, TimeDelta::zero()) };
        let oracle = Oracle::new(observer, Context { identities: key.1.clone(), ..context() });
        let mut world = shared.lock();
        let mut one_of = |chances: &[f64]| *chances.choose(&mut world.rng).unwrap();
        let (encryption, wrong_clocks) = (one_of(&[0.0, 0.0, 0.0, 0.3]), one_of(&[0.0, 0.3]));
        let (overlap, fault_rate) = (one_of(&[0.0, 0.005, 0.02]), one_of(&[0.0, 0.002, 0.006]));
        world.fault_rate = fault_rate;
        let allowed =
            [Guard::OtherCluster, Guard::Stale].into_iter().filter(|_| world.rng.random_bool(0.25)).collect();
        let chosen = ACTIONS.into_iter().enumerate().filter(|(at, _)| *at < 6 || world.rng.random());
        let actions = chosen.map(|(_, action)| action).collect();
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

    fn chance(&self, chance: f64) -> bool {
        self.world.lock().rng.random_bool(chance)
    }

    fn number(&self, range: Range<usize>) -> usize {
        self.world.lock().rng.random_range(range)
    }

    fn cluster(&self, at: usize) -> Cluster {
        self.world.lock().clusters[at].clone()
    }

    fn process(&self, cluster: usize) -> Process {
        let hours = [-72, -2, 2, 72, 9000][self.number(0..5)] * i64::from(self.chance(self.wrong_clocks));
        if hours != 0 {
            self.world.lock().ledger.has_wrong_clock = true;
            self.world.lock().note(format!("  a clock is off by {hours} h"));
        }
        self.world.process(cluster, TimeDelta::hours(hours))
    }

    fn context(&self) -> Context {
        Context { allowed: self.allowed.clone(), identities: self.key.1.clone(), ..context() }
    }

    fn options(&self, options: CreateOptions) -> CreateOptions {
        CreateOptions {
            recipients: Some(self.key.0.clone()).filter(|_| self.chance(self.encryption)).unwrap_or_default(),
            ..options
        }
    }

    fn policy(&self) -> Policy {
        match self.number(0..4) {
            0 => Policy { within: Some(Duration::from_secs(3600)), ..Policy::default() },
            1 => Policy { daily: 1, ..Policy::default() },
            count => Policy { last: count as u32 - 1, ..Policy::default() },
        }
    }

    /// As a command with a cluster file sees it.
    fn repository(&self, process: &Process, store: usize) -> Repository {
        process
            .repository(store)
            .of_cluster(&ClusterIdentity::of(None, &self.cluster(process.cluster).members()))
    }

    /// Fails the seed if a command that met no fault has found fault with a sound store.
    fn expect_no_alarm(&self, process: &Process, alarm: Option<&Error>) {
        let mut world = self.world.lock();
        let is_excused = world.ledger.has_damage || process.state().has_met_a_fault;
        let alarm = alarm.filter(|alarm| !is_excused && alarm.kind == crate::ErrorKind::Damaged);
        world.expect(alarm.is_none(), || format!("a false alarm: {}", alarm.unwrap()));
    }

    fn write_to(&self, cluster: usize) {
        let (key, is_put) = (format!("/{}", self.number(0..5)), self.chance(0.8));
        let mut world = self.world.lock();
        let value = format!("{}", world.log.len());
        world.change(cluster, |data| data.write(key, is_put.then_some(value)));
    }

    fn write(&self) -> Result<()> {
        (0..self.number(1..5)).for_each(|_| self.write_to(OURS));
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        let seconds = [1, 60, 1200, 7200, 200_000][self.number(0..5)];
        self.world.lock().clock += Duration::from_secs(seconds);
        Ok(())
    }

    /// A cluster that went backwards, caught up and was compacted, all between two backups, cannot always be told.
    fn compact(&self) -> Result<()> {
        let (cluster, back) = (self.cluster(OURS), self.number(0..3) as i64);
        let mut world = self.world.lock();
        if world.ledger.lives[cluster.life].is_judged && cluster.data.revision - back > cluster.data.compacted
        {
            world.change(OURS, |data| data.compact(data.revision - back));
        }
        Ok(())
    }

    /// Turning auth on is the one change that leaves its revision.
    fn change_auth(&self) -> Result<()> {
        let toggles = self.chance(0.5);
        self.world.lock().change(OURS, |Data { auth, .. }| {
            auth.is_enabled ^= toggles;
            auth.revision = auth.revision.map(|it| it + u64::from(!(toggles && auth.is_enabled)));
        });
        Ok(())
    }

    fn stop_or_start(&self) -> Result<()> {
        let (member, stops) = (self.number(0..self.cluster(OURS).is_up.len()), self.chance(0.6));
        let mut world = self.world.lock();
        let cluster = &mut world.clusters[OURS];
        if stops {
            (cluster.is_up[member], cluster.restarts) = (false, cluster.restarts + 1);
        } else {
            cluster.is_up.fill(true);
        }
        let line = format!("  up: {:?}", cluster.is_up);
        world.note(line);
        Ok(())
    }

    fn diverge(&self) -> Result<()> {
        let (cluster, member) = (self.cluster(OURS), self.number(0..3));
        let record = cluster.data.keys().into_values().next().filter(|_| cluster.is_up.len() == 3);
        let mut world = self.world.lock();
        world.clusters[OURS].diverged = cluster.diverged.or(record.map(|record| (member, record.revision)));
        // A member reads what is on its disk when it starts.
        world.clusters[OURS].restarts += 1;
        Ok(())
    }

    fn move_members(&self) -> Result<()> {
        let mut world = self.world.lock();
        world.ledger.is_undecidable |= !world.ledger.lives[world.clusters[OURS].life].is_judged;
        let cluster = &mut world.clusters[OURS];
        (cluster.site, cluster.restarts) = (cluster.site + 2, cluster.restarts + 1);
        Ok(())
    }

    /// A wipe, or a restore by etcd's own tools.
    fn go_backwards(&self) -> Result<()> {
        let saved = self.saved.borrow().iter().rev().map(|it| it.0.clone()).find(|it| it.site != 2);
        let (saved, has_new_token) = (saved.filter(|_| self.chance(0.7)), self.chance(0.25));
        let mut world = self.world.lock();
        let id =
            Id(if has_new_token { 100 + world.ledger.lives.len() as u64 } else { world.clusters[OURS].site });
        let parent = saved.as_ref().map(|saved| (saved.life, saved.data.revision));
        world.begin_life(OURS, id, saved.map_or_else(Data::empty, |saved| saved.data), parent, false);
        // Nothing ties a cluster with a new ID to a store that has never seen its addresses.
        let url = world.clusters[OURS].members().remove(0).peer_urls.remove(0);
        let names_it =
            |object: &Stored| object.is_intact && object.bytes.escape_ascii().to_string().contains(&url);
        let newest =
            world.stores[MAIN].iter().rfind(|(key, _)| key.starts_with("backups/") && !key.contains("_2_"));
        world.ledger.is_undecidable |=
            world.clusters[OURS].site != 1 && !newest.is_some_and(|(_, it)| names_it(it));
        world.ledger.has_accident = true;
        Ok(())
    }

    fn damage(&self) -> Result<()> {
        let (store, kind) = (usize::from(self.chance(0.2)), self.number(0..3));
        let mut world = self.world.lock();
        let keys = Vec::from_iter(world.stores[store].keys().cloned());
        // A command that is under way may have checked the object just before.
        let Some(key) = keys.choose(&mut world.rng).filter(|_| self.depth.get() == 1) else { return Ok(()) };
        let object = world.stores[store].get_mut(key).unwrap();
        let mut bytes = object.bytes.to_vec();
        match (kind, bytes.len()) {
            (0, _) | (_, 0) => drop(world.stores[store].remove(key)),
            (_, len) => {
                if kind == 1 || key.starts_with("backups/") {
                    bytes.truncate(len / 2)
                } else {
                    bytes[len / 2] = bytes[len / 2].wrapping_add(1)
                }
                (object.bytes, object.is_intact) = (bytes.into(), false);
            }
        }
        world.ledger.has_damage = true;
        world.note(format!("  {} {store}:{key}", ["lost", "cut short", "changed"][kind]));
        drop(world);
        self.oracle.forget_manifests();
        self.oracle.check(store);
        Ok(())
    }

    fn create(&self, cluster: usize, options: CreateOptions) -> Result<()> {
        let (process, options) = (self.process(cluster), self.options(options));
        process.state().writer.accepts_setback = options.accepts_setback;
        let create =
            || backup::create(&self.context(), &process.connector(), &process.repository(MAIN), &options);
        let backup = process.act(create)?;
        let (id, mut world) = (backup.manifest.id.to_string(), self.world.lock());
        let is_true = !world.ledger.without_data.contains(&id) || process.state().has_met_a_fault;
        world.expect(is_true, || format!("backup {id} is reported as stored, without its data"));
        if backup.flaws.contains(&Flaw::WentBackwards) {
            world.count("setbacks");
        }
        backup.require_good(&[])
    }

    fn write_and_create(&self, cluster: usize) -> Result<()> {
        (0..self.number(1..9)).for_each(|_| self.write_to(cluster));
        self.create(cluster, CreateOptions::default())
    }

    fn back_up_the_twin(&self) -> Result<()> {
        self.world.lock().ledger.has_accident = true;
        self.write_and_create(TWIN)
    }

    /// One of the two, which is started if it does not run.
    fn job(&self) -> Rc<RunningJob> {
        let at = usize::from(self.chance(0.25));
        let running =
            self.jobs.borrow()[at].clone().filter(|job| !job.process.state().is_dead && !self.chance(0.03));
        self.world.lock().note(format!("  job {at}{}", if running.is_none() { " starts" } else { "" }));
        let job = running.unwrap_or_else(|| {
            let retention = if self.chance(0.4) { self.policy() } else { Policy::default() };
            let (context, options) = (
                Context { identities: Identities::default(), ..self.context() },
                self.options(CreateOptions::default()),
            );
            Rc::new(RunningJob::new(self.process(OURS), context, options, retention))
        });
        self.jobs.borrow_mut()[at] = Some(job.clone());
        job
    }

    fn follow(&self) -> Result<()> {
        let job = self.job();
        if self.chance(0.6) {
            self.write_to(OURS);
        }
        job.watch().and(if self.chance(0.8) { job.ship() } else { Ok(()) })
    }

    /// Enough segments for a merge.
    fn write_for_long(&self) -> Result<()> {
        let job = self.job();
        (0..21).try_for_each(|_| {
            self.write_to(OURS);
            job.watch().and_then(|()| job.ship())
        })
    }

    /// The job is healthy only while `latest` restores.
    fn check(&self) -> Result<()> {
        let (job, steps) = (self.job(), self.steps.get());
        self.world.lock().clock += Duration::from_secs(120);
        if job.is_healthy() && steps == self.steps.get() && self.cluster(OURS).has_quorum() {
            let latest = self.oracle.latest(OURS);
            let mut world = self.world.lock();
            world.count("healthy");
            world.expect(latest.is_ok(), || format!("the job is healthy, but: {}", latest.unwrap_err()));
        }
        job.mend()
    }

    fn prune(&self) -> Result<()> {
        let (process, policy) = (self.process(OURS), self.policy());
        let repository = self.repository(&process, usize::from(self.chance(0.2)));
        let pruned = process.act(|| repository.prune(&repository.plan_prune(&policy, None)?));
        self.expect_no_alarm(&process, pruned.as_ref().err());
        pruned.map(drop)
    }

    fn copy(&self) -> Result<()> {
        let (process, context) = (self.process(OURS), self.context());
        let references = Vec::from_iter(self.chance(0.3).then(|| LATEST.to_owned()));
        let (from, to) = (self.repository(&process, MAIN), process.repository(COPY));
        let copied = process.act(|| Copying::prepare(&context, &from, &to, &references)?.run());
        let copied = copied.and_then(|copied| copied.errors.into_iter().next().map_or(Ok(()), Err));
        self.expect_no_alarm(&process, copied.as_ref().err());
        copied
    }

    fn verify(&self) -> Result<()> {
        let (process, context) = (self.process(OURS), self.context());
        let repository = process.repository(usize::from(self.chance(0.2)));
        let verified = process.act(|| verify_all(&repository, |source| verify(&context, source, None)));
        let verified = verified.and_then(|all| all.into_iter().try_for_each(|(_, result)| result.map(drop)));
        self.expect_no_alarm(&process, verified.as_ref().err());
        verified
    }

    fn save(&self) -> Result<()> {
        let cluster = self.cluster(if self.chance(0.2) { OTHER } else { OURS });
        self.saved.borrow_mut().push((cluster, self.world.lock().now()));
        Ok(())
    }

    /// Of a file with the time at which it was saved, or of a copy with today's.
    fn import(&self) -> Result<()> {
        let Some((saved, time)) = self.saved.borrow().choose(&mut self.world.lock().rng).cloned() else {
            return Ok(());
        };
        if !self.world.lock().ledger.lives[saved.life].is_meant {
            return Ok(());
        }
        let (process, mut file) = (self.process(OURS), tempfile::NamedTempFile::new().unwrap());
        file.write_all(&saved.data.snapshot(&saved.members())).unwrap();
        let time = if self.chance(0.5) { time } else { self.world.lock().now() };
        file.as_file().set_modified(time.into()).unwrap();
        process.note_snapshot(saved.life, &saved.data);
        self.world
            .lock()
            .note(format!("  life {} at revision {}, dated {time}", saved.life, saved.data.revision));
        let (repository, options) = (process.repository(MAIN), self.options(CreateOptions::default()));
        process.act(|| backup::import(&self.context(), &repository, file.path(), false, &options)).map(drop)
    }

    /// What `restore` and `recover` do to a store. The cluster's lock keeps two from overlapping.
    fn restore(&self) -> Result<()> {
        if self.depth.get() > 1 && self.world.lock().is_restoring {
            return Ok(());
        }
        self.world.lock().is_restoring = true;
        let outcome = self.rebuild(&self.process(OURS));
        self.world.lock().is_restoring = false;
        outcome
    }

    fn rebuild(&self, process: &Process) -> Result<()> {
        let (context, repository) =
            (Context { allowed: Vec::new(), ..self.context() }, self.repository(process, MAIN));
        let back_up = |options: CreateOptions| {
            let options = self.options(CreateOptions { owns_the_store: true, ..options });
            process.act(|| backup::create(&context, &process.connector(), &repository, &options))
        };
        let stored = process.act(|| {
            let catalog = repository.catalog()?;
            let points =
                catalog.own()?.filter(|it| catalog.check_latest(*it).is_none()).map(|it| it.good_points());
            let source = match points.unwrap_or_default().get(self.number(0..4)) {
                Some(point) => Source::of_point(&repository, *point)?,
                None if self.chance(0.5) => {
                    Source::resolve(&context, &Reference::to(LATEST), Some(&repository))?
                }
                None => return Ok(None),
            };
            source.require_good(&context)?;
            restore(&context, &source).map(|data| Some((source.manifest().unwrap().id.clone(), data)))
        })?;
        drop(back_up(CreateOptions { safety: true, pin: true, ..CreateOptions::default() }));
        let (old, mut world) = (self.cluster(OURS), self.world.lock());
        let (from, life, data) = match stored {
            _ if process.state().is_dead => return Ok(()),
            Some((id, data)) => {
                let life = world.ledger.life_of(&id.to_string(), data.revision);
                (RebuiltFrom::Stored(id, data.revision), life, data)
            }
            None if world.ledger.lives[old.life].is_meant => (RebuiltFrom::Members, old.life, old.data),
            None => return Ok(()),
        };
        let highest =
            world.ledger.lives.iter().filter_map(|life| life.states.keys().next_back()).max().unwrap();
        let (id, parent, revision) =
            (Id(100 + world.ledger.lives.len() as u64), (life, data.revision), highest + BUMP);
        world.begin_life(OURS, id, data.raised_to(revision), Some(parent), true);
        drop(world);
        drop(process.act(|| repository.record_rebuild(id, Some(old.id), from, false)));
        let is_the_same = self.cluster(OURS).id == id && self.chance(0.8);
        is_the_same
            .then(|| back_up(CreateOptions { succeeds: Some(old.id), ..CreateOptions::default() }))
            .transpose()
            .map(drop)
    }

    /// Once the faults are over, a job brings the store up to date, whatever state that is in.
    fn settle(&self) -> Result<()> {
        self.overlap.set(0.0);
        let mut world = self.world.lock();
        (world.fault_rate, world.clusters[OURS].diverged) = (0.0, None);
        world.clusters[OURS].is_up.fill(true);
        let has_accident = world.ledger.has_accident;
        drop(world);
        let process = || self.world.process(OURS, TimeDelta::zero());
        let context = Context { allowed: vec![Guard::OtherCluster], ..self.context() };
        let recipients = Some(self.key.0.clone()).filter(|_| self.encryption > 0.0).unwrap_or_default();
        let options = CreateOptions { recipients, ..CreateOptions::default() };
        if has_accident {
            let (process, options) = (process(), CreateOptions { accepts_setback: true, ..options.clone() });
            process.state().writer.accepts_setback = true;
            drop(
                process.act(|| {
                    backup::create(&context, &process.connector(), &process.repository(MAIN), &options)
                }),
            );
        }
        let job = RunningJob::new(process(), context, options, self.policy());
        let settled = (0..4).any(|_| {
            self.write_to(OURS);
            self.world.lock().clock += Duration::from_secs(1200);
            let steps = [job.run_due(), job.watch(), job.watch(), job.ship()];
            self.world
                .lock()
                .note(format!("  {:?}", steps.map(|step| step.err().map(|it| it.in_one_line()))));
            let live = self.cluster(OURS).data;
            let is_current = |latest: Data| {
                (latest.revision, latest.auth, latest.keys()) == (live.revision, live.auth, live.keys())
            };
            (job.is_healthy() && self.oracle.latest(OURS).is_ok_and(is_current)) || job.mend().is_err()
        });
        let latest = self.oracle.latest(OURS).map(|latest| latest.revision);
        let mut world = self.world.lock();
        world.expect(settled, || format!("the job does not catch up: `latest` is {latest:?}"));
        if world.ledger.is_undecidable {
            world.count("undecidable");
        }
        Ok(())
    }
}
