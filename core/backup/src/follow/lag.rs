//! How far the store is behind the cluster.

use std::time::Duration;

use chrono::{DateTime, Utc};
use etcdplus_base::{Error, Id, Result, failed, runtime};
use etcdplus_disk::database::{AuthState, Member};
use etcdplus_repository::Moment;

/// How much longer than the flush interval a copy may take to store a revision, before another takes over.
pub(crate) const MARGIN: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Role {
    #[default]
    Storing,
    /// Another copy stores the changes. This one holds each until the store is seen to have it.
    Watching,
    /// The same with no watch, so that a takeover fetches from etcd's history.
    Waiting,
}

/// What the follower knows: how far the store is behind the cluster, and how the cluster is.
#[derive(Debug, Clone, Default)]
pub struct Lag {
    pub(crate) role: Role,
    /// While it stands by, so that it should soon learn what is stored.
    pub(crate) holds_much: bool,
    pub(crate) is_following: bool,
    pub(crate) cluster_revision: i64,
    pub(crate) stored_revision: i64,
    /// Every change that was written before this time is in the store.
    pub(crate) stored_until: Option<DateTime<Utc>>,
    /// The end of the last segment that this session has stored.
    pub(crate) last_segment: Option<Moment>,
    pub(crate) histories_started: u64,
    pub(crate) failures: u64,
    /// The auth state that the member last showed.
    pub(crate) auth: Option<AuthState>,
    /// The cluster that was last reached, and its members.
    pub(crate) members: Option<(Id, Vec<Member>)>,
}

impl Lag {
    pub(crate) fn own_last_segment(&self) -> Option<Moment> {
        self.last_segment.filter(|_| self.is_following && self.role == Role::Storing)
    }

    pub(crate) fn note_stored_until(&mut self, time: DateTime<Utc>) {
        // A time in the future is from before the clock was set back.
        self.stored_until = self.stored_until.filter(|known| *known <= runtime::now()).max(Some(time));
    }

    pub(crate) fn require_all_stored(&self) -> Result<()> {
        match self.cluster_revision > self.stored_revision {
            true => Err(unstored(
                failed!("the store did not take the last changes in time"),
                self.stored_revision + 1,
            )),
            false => Ok(()),
        }
    }
}

pub(super) fn unstored(error: Error, first: i64) -> Error {
    error
        .state(format!("the changes from revision {first} on are not stored"))
        .next("fix the store and start the job again, before the cluster is compacted past that revision")
}
