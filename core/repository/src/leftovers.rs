//! Finds what killed writers and deleted backups have left in a store.
//!
//! Data that no manifest names may be a backup in the making. Its id tells when the writing began, except
//! for an import or a copy, which announce that in an object of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use etcdplus_base::{Result, runtime};

use crate::backup_id::BackupId;
use crate::layout::{DATA, MANIFESTS, Repository, data_keys};
use crate::proof::PROOFS;
use crate::signing::{Records, Signatures};

/// No upload is taken to last longer.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 3600);
const PENDING: &str = "pending";

pub struct Pending<'a> {
    repository: &'a Repository,
    key: String,
}

impl Pending<'_> {
    /// Where these credentials cannot delete, a prune will.
    pub fn finish(self) {
        let _ = self.repository.store.delete(&self.key);
    }
}

impl Repository {
    pub(crate) fn data_sizes(&self) -> Result<BTreeMap<String, u64>> {
        Ok(self.list(DATA)?.into_iter().map(|object| (object.key, object.size)).collect())
    }

    /// Comes before data is stored under an id from the past.
    pub fn announce(&self, id: &BackupId) -> Result<Pending<'_>> {
        let key = format!("{PENDING}/{id}_{}", BackupId::at(runtime::now()));
        self.store.create(&key, b"")?;
        Ok(Pending { repository: self, key })
    }

    /// Returns how many there were.
    pub(crate) fn sweep_uploads(&self) -> Result<usize> {
        Ok(self.store.sweep(ABANDONED_AFTER, &|key| id_of_data(key).is_some())?)
    }

    /// Unnamed data is given up only if it is older than `newest_good`, in case its manifest was lost.
    /// All that is left of the backups in `lost` stays.
    pub(crate) fn leftovers(&self, newest_good: Option<&BackupId>, lost: &[BackupId]) -> Result<Vec<String>> {
        // Listed against the order of writing, so that a writer at work shows in one of the later lists.
        let changes = self.change_objects()?;
        let (Records { trusted: proofs, signatures, .. }, data) =
            (self.proofs_in(PROOFS)?, self.data_sizes()?);
        let (pending, pins) = (self.store.list(PENDING)?, self.pins()?);
        // A manifest's name counts even if the rest of it is in a form that this version does not know.
        let manifests = self.store.list(MANIFESTS)?;
        let listed = manifests
            .iter()
            .filter(|object| !object.key.ends_with(".sig"))
            .filter_map(|object| leading_id(&object.key));
        let mut alive: BTreeSet<BackupId> = listed.chain(pins).chain(lost.iter().cloned()).collect();

        let is_old =
            |id: &BackupId| (runtime::now() - id.time).to_std().is_ok_and(|age| age > ABANDONED_AFTER);
        let mut leftovers: Vec<String> = Vec::new();
        for object in pending {
            let began = object.key.rsplit_once('_').and_then(|(_, began)| leading_id(began));
            match began.as_ref().is_some_and(is_old) {
                true => leftovers.push(object.key),
                false => alive.extend(leading_id(&object.key)),
            }
        }
        let is_given_up =
            |id: &BackupId| !alive.contains(id) && newest_good.is_some_and(|newest| id < newest);
        let is_abandoned = |id: BackupId| is_given_up(&id) && is_old(&id);
        leftovers.extend(data.into_keys().filter(|key| id_of_data(key).is_some_and(is_abandoned)));
        let of_manifests = Signatures::among(&manifests);
        let unused = of_manifests.objects().filter(|key| leading_id(key).is_some_and(is_abandoned));
        leftovers.extend(unused.flat_map(|key| of_manifests.keys(key)));
        leftovers.extend(changes.into_iter().filter(|(id, _)| is_given_up(id)).map(|(_, key)| key));
        // The last drills outlive their backups, since schedules and metrics are told by them.
        let last_drills = [proofs.last(), proofs.iter().rfind(|proof| proof.passed)];
        let spent = proofs
            .iter()
            .filter(|proof| !alive.contains(&proof.backup) && !last_drills.contains(&Some(proof)));
        leftovers.extend(spent.flat_map(|proof| [vec![proof.key()], signatures.keys(&proof.key())].concat()));
        Ok(leftovers)
    }
}

fn id_of_data(key: &str) -> Option<BackupId> {
    leading_id(key).filter(|id| data_keys(id).iter().any(|own| own == key))
}

/// The id at the start of an object's name.
fn leading_id(key: &str) -> Option<BackupId> {
    let name = key.rsplit('/').next()?;
    let end = name.find('-')? + "-ffffff".len();
    BackupId::try_from(name.get(..end)?.to_owned()).ok()
}
