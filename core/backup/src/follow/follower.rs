//! What a follower is given.

use std::time::Duration;

use etcdplus_base::{Context, Id, Result};
use etcdplus_client::Connector;
use etcdplus_repository::{BackupId, Repository};
use parking_lot::{Mutex, MutexGuard};

use super::buffers::Buffers;
use super::feed::Feed;
use super::lag::Lag;
use crate::CreateOptions;

/// Returns a full backup of the cluster with this ID that is newer than the one named, taking one if it must.
pub(super) type BackupAfter<'a> = dyn Fn(Id, Option<&BackupId>) -> Result<BackupId> + Sync + 'a;

/// Runs its argument once there is room for it.
pub(super) type InTurn<'a> = dyn Fn(&mut dyn FnMut()) -> Result<()> + Sync + 'a;

pub struct Follower<'a> {
    /// Its `stop` ends the following.
    pub(crate) context: &'a Context,
    pub(crate) repository: &'a Repository,
    pub(crate) options: &'a CreateOptions,
    pub(crate) flush_interval: Duration,
    /// Called for each session, so that renewed certificates are picked up.
    pub(crate) connect: &'a (dyn Fn() -> Result<Connector> + Sync),
    pub(crate) backup_after: &'a BackupAfter<'a>,
    /// Settles the role, before each session.
    pub(crate) claim: &'a (dyn Fn(Id) + Sync),
    pub(crate) read_keys: &'a InTurn<'a>,
    pub(crate) buffers: &'a Buffers,
    pub(crate) lag: &'a Mutex<Lag>,
    pub(crate) feed: &'a Feed,
}

impl Follower<'_> {
    pub(super) fn lag(&self) -> MutexGuard<'_, Lag> {
        self.lag.lock()
    }
}
