//! All that outlives a process of the tool, and what a process sees of it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_base::Id;
use etcdplus_base::runtime::{self, Runtime};
use etcdplus_client::{ConnectOptions, Connector};
use etcdplus_repository::SigningKey;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::etcd::{Cluster, Data};
use super::ledger::{Ledger, Taken, Writer, below, id_in, span_of};
use super::names::{MAIN, OTHER, OURS, TWIN};
use super::stored::{Objects, Stored};

pub(super) struct World {
    pub clusters: [Cluster; 3],
    pub stores: [Objects; 2],
    /// What else is in each store: signatures, and all that the forger has stored.
    pub unknown: [BTreeMap<String, Arc<[u8]>>; 2],
    pub signing_key: Option<SigningKey>,
    pub is_remote: bool,
    pub ledger: Ledger,
    pub clock: Duration,
    booted_at: Instant,
    pub rng: Xoshiro256PlusPlus,
    /// The chance that a store call is a process's last, or that its request or reply is lost.
    pub fault_rate: f64,
    pub is_restoring: bool,
    pub log: Vec<String>,
    pub counts: BTreeMap<&'static str, u64>,
    /// The first promise that did not hold.
    pub broken: Option<String>,
}

impl World {
    pub(super) fn now(&self) -> DateTime<Utc> {
        "2027-01-01T00:00:00Z".parse::<DateTime<Utc>>().unwrap() + self.clock
    }

    pub(super) fn count(&mut self, name: &'static str) {
        *self.counts.entry(name).or_default() += 1;
    }

    pub(super) fn note(&mut self, line: String) {
        if self.broken.is_none() {
            self.log.push(line);
        }
    }

    pub(super) fn expect(&mut self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds && self.broken.is_none() {
            self.broken = Some(otherwise());
        }
    }

    /// Replaces all of a cluster's members.
    pub(super) fn begin_life(
        &mut self,
        at: usize,
        id: Id,
        data: Data,
        parent: Option<(usize, i64)>,
        is_meant: bool,
    ) {
        let life = self.ledger.begin_life(at, id, &data, parent, is_meant);
        self.note(format!("life {life}: cluster {at} is {id} at revision {}", data.revision));
        let cluster = &mut self.clusters[at];
        (cluster.id, cluster.data, cluster.life, cluster.diverged) = (id, data, life, None);
        cluster.is_up.fill(true);
        cluster.restarts += 1;
    }

    pub(super) fn change(&mut self, at: usize, change: impl FnOnce(&mut Data)) {
        let cluster = &mut self.clusters[at];
        if cluster.has_quorum() {
            change(&mut cluster.data);
            self.ledger.note_state(cluster.life, &cluster.data);
            let Data { revision, compacted, auth, .. } = cluster.data;
            let auth = (auth.revision, auth.is_enabled);
            self.note(format!("  cluster {at}: revision {revision}, compacted {compacted}, auth {auth:?}"));
        }
    }
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let is_up = vec![true; if rng.random() { 1 } else { 3 }];
        let cluster = |site: u64| Cluster {
            id: Id(site),
            site,
            data: Data::empty(),
            is_up: is_up.clone(),
            diverged: None,
            life: 0,
            restarts: 0,
        };
        let mut world = World {
            clusters: [1, 2, 1].map(cluster),
            stores: Default::default(),
            unknown: Default::default(),
            signing_key: None,
            is_remote: false,
            ledger: Ledger::default(),
            clock: Duration::ZERO,
            booted_at: Instant::now(),
            rng,
            fault_rate: 0.0,
            is_restoring: false,
            log: Vec::new(),
            counts: BTreeMap::new(),
            broken: None,
        };
        for at in [OURS, OTHER, TWIN] {
            world.begin_life(at, world.clusters[at].id, Data::empty(), None, at != TWIN);
        }
        Self(Arc::new(Mutex::new(world)))
    }

    pub(super) fn process(&self, cluster: usize, skew: TimeDelta) -> Process {
        Process {
            world: self.clone(),
            cluster,
            skew,
            is_observer: false,
            is_forger: false,
            state: Arc::default(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What happens between two calls of a process.
pub(super) trait Scheduler {
    fn before_call(&self);

    fn after_effect(&self, store: usize);
}

thread_local! {
    pub(super) static SCHEDULER: RefCell<Option<Rc<dyn Scheduler>>> = RefCell::default();
}

/// One run of the tool, with its host's clock.
#[derive(Clone)]
pub(super) struct Process {
    pub world: Shared,
    pub cluster: usize,
    pub skew: TimeDelta,
    /// The oracle's: nothing disturbs it.
    pub is_observer: bool,
    pub is_forger: bool,
    pub state: Arc<Mutex<ProcessState>>,
}

#[derive(Default)]
pub(super) struct ProcessState {
    pub is_dead: bool,
    pub has_met_a_fault: bool,
    pub writer: Writer,
}

impl Process {
    pub(super) fn state(&self) -> MutexGuard<'_, ProcessState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn connector(&self) -> Connector {
        let members = self.world.lock().clusters[self.cluster].members();
        let endpoints = members.into_iter().flat_map(|member| member.client_urls).collect();
        let connector = Connector::new(ConnectOptions { endpoints, ..ConnectOptions::default() }).unwrap();
        connector.with_api(Arc::new(self.clone()))
    }

    /// One step, by this process's clock.
    pub(super) fn act<T>(&self, work: impl FnOnce() -> T) -> T {
        let now = self.world.lock().log.len();
        let outer = std::mem::replace(&mut self.state().writer.began, now);
        let result = runtime::enter(self.clone(), work);
        self.state().writer.began = outer;
        result
    }

    pub(super) fn scheduler(&self) -> Option<Rc<dyn Scheduler>> {
        SCHEDULER.with_borrow(Clone::clone).filter(|_| !self.is_observer)
    }

    /// Lets others act. Returns whether this process still lives.
    pub(super) fn yield_turn(&self) -> bool {
        let is_alive = !self.state().is_dead;
        self.scheduler().filter(|_| is_alive && !self.is_forger).inspect(|scheduler| scheduler.before_call());
        !self.state().is_dead
    }

    pub(super) fn note_snapshot(&self, life: usize, data: &Data) {
        self.state().writer.snapshot = Some((life, data.clone()));
    }

    pub(super) fn note_watch(&self, life: usize) {
        self.state().writer.watched = Some(life);
    }
}

impl Runtime for Process {
    fn now(&self) -> DateTime<Utc> {
        let mut world = self.world.lock();
        world.clock += Duration::from_millis(u64::from(!self.is_observer));
        world.now() + self.skew
    }

    fn instant(&self) -> Instant {
        let world = self.world.lock();
        world.booted_at + world.clock
    }

    /// Pauses are stretched, so that a claim runs out in a few.
    fn sleep(&self, pause: Duration) {
        self.world.lock().clock += pause.max(Duration::from_secs(1800));
    }

    fn random(&self) -> u128 {
        self.world.lock().rng.random()
    }

    fn order_of(&self, count: usize) -> Option<Vec<usize>> {
        Some(Vec::from_iter(0..count))
    }
}

impl World {
    pub(super) fn add(&mut self, store: usize, key: &str, content: &[u8], writer: &Writer) {
        self.note(format!("  + {store}:{key}"));
        let (ledger, objects) = (&mut self.ledger, &self.stores[store]);
        let folder = key.split('/').next().unwrap();
        let is_merged = folder == "changes" && {
            let (changes, (first, last)) = (format!("changes/{}/", id_in(key)), span_of(key));
            let parts = below(objects, &changes).map(|(key, _)| span_of(key));
            let parts = Vec::from_iter(parts.filter(|part| first <= part.0 && part.1 <= last));
            parts.len() > 1 && parts[0].0 == first && parts.iter().any(|part| part.1 == last)
        };
        // Only a wrong clock gives up data that a writer is about to name, and the writer must then fail.
        if folder == "backups"
            && ledger.has_wrong_clock
            && below(objects, &format!("data/{}", id_in(key))).count() == 0
        {
            ledger.has_damage = true;
            ledger.without_data.push(id_in(key));
        }
        // A prune can take a backup between a job's look at it and the next segment. Those changes then lead nowhere.
        let is_late = folder == "changes" && below(objects, &format!("backups/{}", id_in(key))).count() == 0;
        ledger.has_damage |= is_late;
        let seen = match (store, folder) {
            (MAIN, "backups") => {
                let ((life, data), manifest) =
                    (writer.snapshot.clone().unwrap(), serde_json::from_slice(content));
                let is = |mark: &str| manifest.as_ref().is_ok_and(|it: &Value| it[mark] == true);
                let (is_safety, is_doubtful) = (is("safety"), is("stale") || is("suspect"));
                let is_set_back = manifest.as_ref().is_ok_and(|it| it["setback"].is_object());
                let taken = Taken {
                    is_imported: key.contains("_unknown_"),
                    is_set_back,
                    life,
                    revision: data.revision,
                    auth: data.auth,
                    is_safety,
                    is_doubtful,
                };
                ledger.backups.insert(id_in(key), taken);
                ledger.has_doubt |= is_doubtful;
                let now = &self.clusters[ledger.lives[life].cluster];
                if now.life != life && now.id == ledger.lives[life].id && !key.contains("_unknown_") {
                    ledger.straddling.push(id_in(key));
                }
                Some(life).filter(|_| !is_doubtful && !is_safety)
            }
            (MAIN, "changes") if !is_merged => writer
                .watched
                .map(|life| *ledger.segments.entry((id_in(key), span_of(key).1)).or_insert(life)),
            _ => None,
        };
        match seen {
            Some(life) if writer.accepts_setback => {
                (ledger.lives[life].is_meant, ledger.lives[life].is_judged) = (true, true)
            }
            Some(life) if !ledger.lives[life].is_judged => ledger.judge(objects, life, writer),
            _ => {}
        }
        let is_plain =
            ["data", "changes"].contains(&folder) && !content.windows(14).any(|it| it == b"age-encryption");
        // A flush to a bucket is one request, so the job knows only of what its last check saw.
        let known_until = if self.is_remote && folder == "changes" { writer.checked } else { writer.began };
        let is_leak = is_plain
            && !is_merged
            && ledger.held(objects).iter().any(|it| it.is_encrypted && it.since < known_until);
        self.expect(!is_leak, || format!("plaintext goes into an encrypted store: {key}"));
        if is_late {
            self.count("segments after their backup was pruned");
        }
        if is_merged {
            self.count("merges");
        }
        let stored = Stored { bytes: content.into(), since: self.log.len(), is_intact: true };
        self.stores[store].insert(key.to_owned(), stored);
    }

    pub(super) fn delete(&mut self, store: usize, key: &str, writer: &Writer) {
        self.note(format!("  - {store}:{key}"));
        let held = self.ledger.held(&self.stores[store]);
        let wanted = [OURS, OTHER].map(|cluster| self.ledger.wanted(&held, cluster));
        let best = |world: &Self| wanted.map(|life| world.ledger.best(&world.stores[store], life?));
        let before = best(self);
        self.stores[store].remove(key);
        let after = best(self);
        // No prune can know of a segment that is stored after its listing. The job then stores it with a newer backup.
        let is_of_its_chain = |other: &str| other.starts_with("changes/") && id_in(other) == id_in(key);
        let has_grown = key.starts_with("backups/")
            && self.stores[store].iter().any(|(other, it)| is_of_its_chain(other) && it.since > writer.began);
        self.expect(before == after || has_grown || self.ledger.is_undecidable, || {
            format!("the best point goes with {key}: {before:?}, and then {after:?}")
        });
    }
}
