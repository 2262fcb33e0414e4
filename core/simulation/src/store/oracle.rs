//! Holds what the catalog says of a store to the ledger.

use std::cell::RefCell;
use std::collections::BTreeMap;

use etcdplus_base::{Context, ErrorKind, Result, failed, runtime};
use etcdplus_client::ClusterIdentity;
use etcdplus_repository::source::{Source, verify_into};
use etcdplus_repository::{BackupId, Catalog, Flaw, Repository, StoredPoint};

use super::etcd::Data;
use super::ledger::Held;
use super::names::{MAIN, OTHER, OURS};
use super::world::{Process, World};

pub(super) struct Oracle {
    process: Process,
    context: Context,
    repositories: RefCell<[Repository; 2]>,
    /// By a point, and the objects that it is made of.
    restored: RefCell<BTreeMap<String, Result<Data>>>,
}

pub(super) fn restore(context: &Context, source: &Source) -> Result<Data> {
    let file = context.scratch_file()?;
    verify_into(context, source, &file).map(|_| Data::read(&file))
}

impl Oracle {
    pub(super) fn new(process: Process, context: Context) -> Self {
        let repositories = RefCell::new([0, 1].map(|store| process.repository(store)));
        Self { process, context, repositories, restored: RefCell::default() }
    }

    /// A repository takes manifests to stay as they are.
    pub(super) fn forget_manifests(&self) {
        self.repositories.replace([0, 1].map(|store| self.process.repository(store)));
    }

    pub(super) fn check(&self, store: usize) {
        runtime::enter(self.process.clone(), || {
            let catalog = self.repositories.borrow()[store].catalog().unwrap();
            self.check_alarms(&catalog);
            for point in catalog.histories().flat_map(|history| history.good_points()) {
                drop(self.check_point(store, point));
                drop(
                    self.check_point(store, StoredPoint { revision: point.backup.entry().revision, ..point }),
                );
            }
            for (cluster, knows_the_id) in [(OURS, true), (OURS, false), (OTHER, true)] {
                drop(self.check_latest(store, &catalog, cluster, knows_the_id));
            }
        });
    }

    /// What `restore latest` gives a cluster that runs.
    pub(super) fn latest(&self, cluster: usize) -> Result<Data> {
        self.latest_in(MAIN, cluster)
    }

    pub(super) fn latest_in(&self, store: usize, cluster: usize) -> Result<Data> {
        runtime::enter(self.process.clone(), || {
            let catalog = self.repositories.borrow()[store].catalog()?;
            self.check_latest(store, &catalog, cluster, true)
        })
    }

    fn check_alarms(&self, catalog: &Catalog) {
        let mut world = self.process.world.lock();
        // Where a twin passes for the cluster, what a prune has half deleted of the other one passes for a loss.
        let is_excused = |id: &BackupId| {
            world.ledger.has_damage || (world.ledger.is_undecidable && catalog.get(id).is_none())
        };
        let damage = catalog.damage().iter().find(|(id, _)| !is_excused(id)).cloned();
        world.expect(damage.is_none(), || format!("a sound store is called damaged: {}", damage.unwrap().1));
        let set_back = catalog
            .backups
            .iter()
            .find(|it| it.flaws == [Flaw::WentBackwards] && it.entry().cluster_id.is_some());
        let is_false = set_back.is_some() && !world.ledger.has_accident && !world.ledger.has_diverged;
        world.expect(!is_false, || format!("nothing went backwards before {}", set_back.unwrap().id()));
    }

    /// A good point restores to a state that its cluster had. Damage that no listing shows may only make it fail.
    fn check_point(&self, store: usize, point: StoredPoint<'_>) -> Result<Data> {
        let (id, revision) = (point.backup.id().to_string(), point.revision);
        let world = self.process.world.lock();
        let objects = world.stores[store].iter().filter(|(key, _)| key.contains(&format!("/{id}")));
        let has_changes = revision > point.backup.entry().revision;
        let used = objects
            .filter(|(key, _)| key.starts_with("data/") || (has_changes && key.starts_with("changes/")));
        let forged = world.unknown[store].keys().filter(|key| key.starts_with(&format!("changes/{id}")));
        let used = used.map(|(key, object)| (key.clone(), object.is_intact));
        let used = Vec::from_iter(used.chain(forged.filter(|_| has_changes).map(|key| (key.clone(), false))));
        drop(world);
        let name = format!("{revision} {used:?}");
        if let Some(known) = self.restored.borrow().get(&name) {
            return known.clone();
        }
        let restored = restore(&self.context, &Source::of_point(&self.repositories.borrow()[store], point)?);
        let mut world = self.process.world.lock();
        let holds = match &restored {
            Ok(_) if world.ledger.straddling.contains(&id) && world.ledger.has_diverged => true,
            Ok(data) => {
                data.revision == revision && world.ledger.lives[world.ledger.life_of(&id, revision)].had(data)
            }
            Err(error) if world.ledger.straddling.contains(&id) && error.message.contains("its HashKV") => {
                true
            }
            Err(error) => error.kind == ErrorKind::Damaged && used.iter().any(|(_, is_intact)| !is_intact),
        };
        world.count("points restored");
        world.expect(holds, || format!("{point} is called good, and restores as {restored:?}"));
        self.restored.borrow_mut().insert(name, restored.clone());
        restored
    }

    fn check_latest(
        &self,
        store: usize,
        catalog: &Catalog,
        cluster: usize,
        knows_the_id: bool,
    ) -> Result<Data> {
        let running = self.process.world.lock().clusters[cluster].clone();
        let identity = ClusterIdentity::of(knows_the_id.then_some(running.id), &running.members());
        let catalog = catalog.clone().of_cluster(&identity);
        let history = catalog.own().and_then(|own| {
            own.filter(|own| catalog.check_latest(*own).is_none()).ok_or_else(|| failed!("none is its own"))
        });
        let latest = history.clone().and_then(|history| history.require_good(&[]));
        let held = {
            let world = self.process.world.lock();
            world.ledger.held(&world.stores[store])
        };
        let point = latest.inspect_err(|refusal| {
            let only_lacks_auth =
                history.and_then(|it| it.latest()).is_ok_and(|it| it.flaws() == [Flaw::LacksAuthChanges]);
            let mut world = self.process.world.lock();
            let ledger = &world.ledger;
            let shows_it = |it: &Held| {
                !it.taken.is_safety && !it.taken.is_imported && ledger.lives[it.taken.life].id == running.id
            };
            let is_due = store == MAIN && knows_the_id && held.iter().any(shows_it);
            let is_sound =
                !ledger.has_damage && !ledger.has_accident && !ledger.has_doubt && !ledger.has_diverged;
            world.expect(!(is_due && is_sound) || only_lacks_auth, || {
                format!("a sound store refuses: {refusal}")
            });
            world.count("latest refused");
        })?;
        let restored = self.check_point(store, point);
        let mut world = self.process.world.lock();
        let fault = fault_of(&world, store, &held, cluster, point, restored.as_ref().ok());
        world.count("latest given");
        world.expect(fault.is_none(), || {
            format!("in store {store}, `latest` of cluster {cluster} is {point}, {}", fault.unwrap())
        });
        restored
    }
}

/// Why a point is not the best that a store has of a cluster.
fn fault_of(
    world: &World,
    store: usize,
    held: &[Held],
    cluster: usize,
    point: StoredPoint<'_>,
    data: Option<&Data>,
) -> Option<String> {
    let (ledger, revision) = (&world.ledger, point.revision);
    let life = &ledger.lives[ledger.life_of(&point.backup.id().to_string(), revision)];
    if life.owner() != cluster {
        return Some("which is another cluster's".to_owned());
    }
    // Whoever imports a file from before a wipe, under today's date, has chosen it.
    let is_chosen = ledger.has_accident && point.backup.entry().cluster_id.is_none();
    if is_chosen || ledger.straddling.contains(&point.backup.id().to_string()) {
        return None;
    }
    let shown = ledger.wanted(held, cluster).filter(|_| !ledger.is_undecidable)?;
    let is_recorded = |later: &usize| {
        let name = format!("_{}_{}_plain_2", ledger.lives[*later].id, ledger.lives[shown].id);
        ledger.lives[*later].is_meant && world.stores[store].keys().any(|key| key.contains(&name))
    };
    let wanted = (shown + 1..ledger.lives.len()).rfind(is_recorded).unwrap_or(shown);
    let is_superseded = world.stores[store].keys().filter(|key| key.starts_with("rebuilds/")).any(|key| {
        ledger.lives[wanted + 1..].iter().any(|later| key.split('_').nth(1) == Some(&later.id.to_string()))
    });
    if is_superseded {
        return None;
    } else if !ledger.lives[wanted].had_keys(revision, &life.states[&revision].0) {
        return Some(format!("which life {wanted} never went through"));
    }
    let own = || {
        held.iter()
            .filter(|it| !it.taken.is_safety && !it.taken.is_set_back && it.end.1 == wanted)
            .filter(|it| !(it.taken.is_imported && ledger.has_accident))
    };
    let has_newer_auth = |it: &&Held| {
        it.taken.revision == revision
            && !it.taken.is_doubtful
            && data.is_some_and(|data| it.taken.auth.is_newer_than(data.auth))
    };
    let better =
        own().find(|it| it.end.0 > revision).or_else(|| own().filter(|it| it.is_whole).find(has_newer_auth));
    better.map(|better| format!("though backup {} goes further", better.id))
}
