//! What the job is given, and what its threads share.

use std::time::Duration;

use etcdplus_base::{Context, Result};
use etcdplus_client::{ClusterHealth, Connector};
use etcdplus_repository::Repository;
use parking_lot::Mutex;

use super::check_memory::Memory;
use super::copy_status::CopyStatus;
use super::limits::Limits;
use super::monitor::Monitor;
use super::role::Succession;
use super::routine::Routine;
use super::schedule::Schedule;
use crate::Lag;
use crate::boot::Etcd;
use crate::follow::Feed;

pub struct Job<'a> {
    /// Its `stop` ends the job.
    pub context: &'a Context,
    /// Called for each run, so that renewed certificates and passwords are picked up.
    pub connect: &'a (dyn Fn() -> Result<Connector> + Sync),
    pub repository: &'a Repository,
    pub routine: Routine,
    pub monitor: &'a Monitor,
    pub schedule: Schedule,
    pub drills: Option<Drills>,
    /// With a flush interval, changes are followed too.
    pub continuous: Option<Duration>,
    pub second: Option<SecondStore>,
    pub limits: &'a Limits,
    /// How long another copy of the job may be silent before its run is taken over.
    pub takeover_after: Duration,
    pub state: &'a JobState,
}

/// What the job's threads share.
#[derive(Default)]
pub struct JobState {
    /// Held while a full backup is taken.
    pub(super) backing_up: Mutex<()>,
    pub(crate) lag: Mutex<Lag>,
    pub(super) check: Mutex<Memory>,
    /// Held during requests, so nothing waits for it but the end of the job.
    pub(super) succession: Mutex<Succession>,
    pub(super) feed: Feed,
    pub(super) copy: Mutex<CopyStatus>,
}

impl Job<'_> {
    /// The endpoints that are given, or if none is healthy, the members that the cluster was last seen to have.
    pub(crate) fn reach(&self) -> Result<(Connector, ClusterHealth)> {
        let connector = (self.connect)()?;
        let health = ClusterHealth::take(&connector, connector.endpoints());
        let known = self.state.lag.lock().members.clone().filter(|_| !health.has_quorum());
        let moved = known.map(|(cluster_id, members)| health.of_others(&connector, cluster_id, &members));
        let (connector, health) = match moved.filter(ClusterHealth::has_quorum) {
            Some(moved) => {
                (connector.with_endpoints(moved.endpoints.iter().map(|it| it.url.clone()).collect()), moved)
            }
            None => (connector, health),
        };
        if let Some((Ok(members), status)) =
            health.healthy().first().map(|(member, status)| (member.members(), status))
        {
            self.state.lag.lock().members = Some((status.cluster_id, members));
        }
        Ok((connector, health))
    }
}

/// A store that follows the job's own.
pub struct SecondStore {
    pub repository: Repository,
    /// Whether the job's retention rules apply there too.
    pub is_pruned: bool,
}

pub struct Drills {
    pub schedule: Schedule,
    pub etcd: Etcd,
}
