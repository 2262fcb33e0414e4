//! The layout of a store. Data is written first and the manifest last; deletion runs in reverse.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::Arc;

use etcdplus_base::{Error, Id, Result, damaged, failed, parallel};
use etcdplus_client::ClusterIdentity;
use etcdplus_storage::{Error as StoreError, Object, Options, Store};
use parking_lot::Mutex;

use crate::backup_id::BackupId;
use crate::logged::LoggedStore;
use crate::manifest::Manifest;
use crate::signing::Trust;
use crate::thrift::Thrift;

pub(crate) const MANIFESTS: &str = "backups";
pub(crate) const DATA: &str = "data";
/// The copies of a job agree there on who does what.
pub const CLAIMS: &str = "claims";
const PINS: &str = "pins";
const MAX_MANIFEST_LEN: u64 = 16 << 20;
pub(crate) const PARALLEL_READS: usize = 16;

/// One cluster's history in one store.
#[derive(Clone)]
pub struct Repository {
    pub store: Arc<dyn Store>,
    /// Narrows a store that holds several clusters' backups to one.
    pub cluster_id: Option<Id>,
    /// The cluster that the command is about, as far as that is known.
    pub(crate) whose: ClusterIdentity,
    pub trust: Arc<Trust>,
    pub(crate) manifests: Arc<Mutex<KnownManifests>>,
    pub(crate) checked: Arc<Mutex<HashMap<String, Result<()>>>>,
    /// What spares a long-running job requests.
    pub(crate) thrift: Option<Arc<Thrift>>,
    /// All objects, where `list` is answered from one listing.
    pub(crate) listed: Option<Arc<[Object]>>,
    /// The names of segments pass without a look at their signatures.
    pub(crate) believes_names: bool,
}

/// By all that a listing shows of them and of their signatures.
type KnownManifests = HashMap<String, ReadManifest>;

#[derive(Clone)]
pub(crate) struct ReadManifest {
    pub manifest: Result<Arc<Manifest>>,
    /// A signer's fingerprint, or why there is none. `None` if there are no signers.
    pub signer: Option<Result<String>>,
}

/// What a manifest's name repeats of it, so that a listing alone can order and filter backups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub id: BackupId,
    pub cluster_id: Option<Id>,
    pub revision: i64,
}

impl Entry {
    pub fn of(manifest: &Manifest) -> Self {
        Self { id: manifest.id.clone(), cluster_id: manifest.cluster_id, revision: manifest.revision }
    }

    pub fn key(&self) -> String {
        let cluster = self.cluster_id.map_or("unknown".to_owned(), |id| id.to_string());
        format!("{MANIFESTS}/{}_{cluster}_{}.json", self.id, self.revision)
    }

    pub fn parse(key: &str) -> Option<Self> {
        let mut parts = key.strip_prefix(MANIFESTS)?.strip_prefix('/')?.strip_suffix(".json")?.split('_');
        let id = BackupId::try_from(parts.next()?.to_owned()).ok()?;
        Some(Self { id, cluster_id: parts.next()?.parse().ok(), revision: parts.next()?.parse().ok()? })
            .filter(|entry| entry.key() == key)
    }
}

impl std::fmt::Debug for Repository {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.location())
    }
}

impl Repository {
    /// For the simulation, which changes a manifest in place.
    pub fn forget_manifests(&self) {
        self.manifests.lock().clear();
        self.checked.lock().clear();
    }

    pub fn open(location: &str, options: &Options, cluster_id: Option<Id>) -> Result<Self> {
        let store = etcdplus_storage::open(location, options, parallel::runtime()?.handle())?;
        Ok(Self { cluster_id, ..Self::of_store(Arc::new(LoggedStore(store))) })
    }

    pub fn of_store(store: Arc<dyn Store>) -> Self {
        let (cluster_id, whose, trust, manifests, checked) = Default::default();
        Self {
            store,
            cluster_id,
            whose,
            trust,
            manifests,
            checked,
            thrift: None,
            listed: None,
            believes_names: false,
        }
    }

    pub fn trusting(self, trust: Trust) -> Self {
        Self { trust: Arc::new(trust), manifests: Arc::default(), checked: Arc::default(), ..self }
    }

    /// Of several histories in the store, `latest` is then about this cluster's.
    pub fn of_cluster(self, identity: &ClusterIdentity) -> Self {
        Self { whose: self.whose.clone().and(identity), ..self }
    }

    /// For a store that is read as another cluster's.
    pub fn of_another_cluster(self) -> Self {
        Self { whose: ClusterIdentity::default(), ..self }
    }

    pub fn of_every_cluster(self) -> Self {
        Self { cluster_id: None, ..self }
    }

    pub fn location(&self) -> &str {
        self.store.location()
    }

    pub(crate) fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let Some(all) = &self.listed else { return Ok(self.store.list(folder)?) };
        let folder = format!("{folder}/");
        Ok(all.iter().filter(|object| object.key.starts_with(&folder)).cloned().collect())
    }

    /// The objects in a folder whose names `parse` knows, in the order of their keys.
    pub(crate) fn parse_all<T>(&self, folder: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        Ok(self.list(folder)?.iter().filter_map(|object| parse(&object.key)).collect())
    }

    /// Oldest first, and of every cluster. No signature is checked.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        self.parse_all(MANIFESTS, Entry::parse)
    }

    pub(crate) fn covers(&self, cluster_id: Option<Id>) -> bool {
        self.cluster_id.is_none() || cluster_id == self.cluster_id
    }

    pub fn exists(&self, key: &str) -> Result<bool> {
        match self.store.read(key, 0, None) {
            Err(StoreError::NotFound(_)) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    /// Whether a backup that was listed has been deleted since, which explains any failure to read it.
    pub fn is_gone(&self, entry: &Entry) -> bool {
        matches!(self.exists(&entry.key()), Ok(false))
    }

    pub fn read_small(&self, key: &str) -> Result<Vec<u8>> {
        let mut bytes: Vec<u8> = Vec::new();
        let read = self.store.read(key, 0, Some(MAX_MANIFEST_LEN + 1))?.read_to_end(&mut bytes);
        match read.map_err(|error| failed!("cannot read {key}: {error}"))? as u64 {
            0..=MAX_MANIFEST_LEN => Ok(bytes),
            _ => Err(damaged!("{key} is larger than the limit of {} MiB", MAX_MANIFEST_LEN >> 20)),
        }
    }

    /// `signatures` are the IDs that a listing shows.
    pub(crate) fn manifest(&self, entry: &Entry, signatures: &[String]) -> ReadManifest {
        let (key, about) = (entry.key(), |error: Error| error.about(format!("backup {}", entry.id)));
        let bytes = self.read_small(&key);
        let bytes = || bytes.as_deref().map_err(Error::clone);
        let decode = |bytes: &[u8]| {
            Some(Manifest::decode(bytes)?)
                .filter(|manifest| {
                    Entry::of(manifest) == *entry
                        && manifest.data.key == data_key(&entry.id, manifest.data.encrypted)
                        && manifest.files.as_ref().is_none_or(|files| files.data.key == files_key(&entry.id))
                })
                .ok_or_else(|| damaged!("its manifest does not match the name that it is stored under"))
        };
        let signed_for = || self.store_signed_for(self.trust.signers()?, &key, signatures);
        let manifest = bytes().and_then(decode);
        let manifest =
            manifest.map(|it| Arc::new(Manifest { signed_for: signed_for().or(it.signed_for), ..it }));
        let signer = self.trust.signers().map(|signers| {
            let signer = self.signer_of(signers, &key, bytes()?, signatures)?;
            // A signed manifest that cannot be tied to this name may be another's.
            manifest.clone().map(|_| signer)
        });
        ReadManifest {
            manifest: manifest.map_err(about),
            signer: signer.map(|it| it.map_err(|error| error.about(&key))),
        }
    }

    /// Replaces an object that has other content, where signatures make that matter.
    pub(crate) fn create_exactly(&self, key: &str, content: &[u8]) -> Result<()> {
        match self.store.create(key, content) {
            Err(StoreError::AlreadyExists(_))
                if self.trust.signers().is_some() && !self.holds(key, content)? =>
            {
                self.store.delete(key)?;
                self.create_once(key, content)
            }
            Err(StoreError::AlreadyExists(_)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn holds(&self, key: &str, content: &[u8]) -> Result<bool> {
        let mut found: Vec<u8> = Vec::new();
        let read = self.store.read(key, 0, Some(content.len() as u64 + 1))?.read_to_end(&mut found);
        read.map(|_| found == content).map_err(|error| failed!("cannot read {key}: {error}"))
    }

    /// Makes a backup exist. Its data must be stored already.
    pub fn commit(&self, manifest: &Manifest, pinned: bool) -> Result<()> {
        // The pin comes first, so that no prune ever sees this backup without it.
        if pinned {
            self.set_pinned(&manifest.id, true)?;
        }
        let json = serde_json::to_vec_pretty(manifest).map_err(Error::failed)?;
        self.sign_object(&Entry::of(manifest).key(), &json)?;
        self.store.create(&Entry::of(manifest).key(), &json)?;
        // Where clocks are a day apart, a prune takes data that has no manifest yet for a leftover.
        if matches!(self.exists(&manifest.data.key), Ok(false)) {
            drop(self.store.delete(&Entry::of(manifest).key()));
            return Err(failed!("{} was deleted while the backup was taken", manifest.data.key)
                .state("no backup was stored")
                .next("check the clocks of the hosts that write to the store and prune it, and try again"));
        }
        Ok(())
    }

    pub(crate) fn pins(&self) -> Result<BTreeSet<BackupId>> {
        let id_of = |key: &str| BackupId::try_from(key.rsplit('/').next()?.to_owned()).ok();
        self.parse_all(PINS, id_of).map(BTreeSet::from_iter)
    }

    pub(crate) fn is_pinned(&self, id: &BackupId) -> Result<bool> {
        self.exists(&format!("{PINS}/{id}"))
    }

    pub fn set_pinned(&self, id: &BackupId, pinned: bool) -> Result<()> {
        let key = format!("{PINS}/{id}");
        match if pinned { self.store.create(&key, b"") } else { self.store.delete(&key) } {
            Err(StoreError::AlreadyExists(_)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}

/// Every key that a backup can have in `data/`.
pub(crate) fn data_keys(id: &BackupId) -> [String; 3] {
    [data_key(id, false), data_key(id, true), files_key(id)]
}

pub fn data_key(id: &BackupId, encrypted: bool) -> String {
    format!("{DATA}/{id}.db.zst{}", if encrypted { ".age" } else { "" })
}

pub(crate) fn files_key(id: &BackupId) -> String {
    format!("{DATA}/{id}.files.tar.age")
}
