//! What the jobs of one process share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::slots::Slots;
use crate::follow::Buffers;

/// A snapshot that brings no byte for this long makes room for the next.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(5);
/// An etcd that starts shows no progress.
const DRILL_PATIENCE: Duration = Duration::from_secs(600);
const KEY_READS: usize = 8;
const SPARE_WATCHES: usize = 16;

pub struct Limits {
    pub(super) snapshots: Slots,
    pub(super) drills: Slots,
    /// A follower reads all keys when it starts.
    pub(super) key_reads: Slots,
    /// For the clusters whose changes another copy stores.
    pub(super) spare_watches: Arc<Semaphore>,
    pub(super) buffers: Buffers,
    /// By store. Of two clusters that are given one empty store, the second must find the first's backup there.
    first_backups: Mutex<HashMap<String, Arc<Mutex<()>>>>,
    /// Whether its copies even out who stores which cluster's changes.
    pub(super) is_fleet: bool,
}

impl Limits {
    pub fn of_one_cluster() -> Self {
        Self { is_fleet: false, ..Self::of_fleet(1, 1) }
    }

    pub fn of_fleet(snapshots: usize, drills: usize) -> Self {
        Self {
            snapshots: Slots::new(snapshots, SNAPSHOT_PATIENCE),
            drills: Slots::new(drills, DRILL_PATIENCE),
            key_reads: Slots::new(KEY_READS, SNAPSHOT_PATIENCE),
            spare_watches: Arc::new(Semaphore::new(SPARE_WATCHES)),
            buffers: Buffers::default(),
            first_backups: Mutex::default(),
            is_fleet: true,
        }
    }

    pub(super) fn first_backup_in(&self, store: &str) -> Arc<Mutex<()>> {
        self.first_backups.lock().entry(store.to_owned()).or_default().clone()
    }
}
