//! What a check has seen, in the form that protection is judged by.

use std::time::Duration;

use chrono::{DateTime, Utc};
use etcdplus_base::{Error, Result, prose};
use etcdplus_client::{ClusterHealth, EndpointHealth};
use etcdplus_disk::database::Member;
use etcdplus_repository::{Catalog, Moment};

use crate::Lag;
use crate::follow::Role;
use crate::protection::{Check, Health, Holdings, Latest, Live, Sight};

/// Beyond the flush interval. It covers an election.
const LATE: Duration = Duration::from_secs(10);

/// `latest` comes with whether it lacks auth changes.
pub(super) fn sight_of(
    health: Result<&ClusterHealth>,
    members: &[Member],
    catalog: Result<&Catalog, &Error>,
    latest: Result<(Moment, bool)>,
) -> Sight {
    let endpoints = health.iter().flat_map(|health| &health.endpoints);
    let revision = endpoints.filter_map(|endpoint| endpoint.health.as_ref().ok()).max();
    Sight {
        latest: latest.map(|(moment, lacks_auth_changes)| Latest {
            moment,
            lost_revisions: revision.map(|now| (now - moment.revision).max(0)),
            lacks_auth_changes,
        }),
        cluster: health.map(|health| live(health, members)),
        store: catalog.map(Holdings::of).map_err(Error::clone),
        certificate: None,
        problems: Vec::new(),
    }
}

/// Adds what the follower has seen and stored since the check.
pub(super) fn bring_up_to_date(sight: &mut Sight, lag: &Lag, flush_interval: Duration, now: DateTime<Utc>) {
    let Ok(latest) = &mut sight.latest else { return };
    let stored = lag.own_last_segment().filter(|own| own.revision > latest.moment.revision);
    let unstored = lag.cluster_revision - stored.unwrap_or(latest.moment).revision;
    latest.lost_revisions =
        latest.lost_revisions.map(|seen| unstored.max(if stored.is_some() { 0 } else { seen }));
    latest.moment = stored.unwrap_or(latest.moment);
    let is_late = |since: &DateTime<Utc>| lag.role == Role::Storing && now > *since + flush_interval + LATE;
    if let Some(since) = lag.stored_until.filter(is_late)
        && sight.problems.iter().all(|(check, _)| *check != Check::ChangesLagging)
    {
        let problem = format!("the changes since {} may not be stored", since.format("%F %T UTC"));
        sight.problems.push((Check::ChangesLagging, problem));
    }
}

/// Only a backup compares the members' data.
fn live(health: &ClusterHealth, members: &[Member]) -> Live {
    let version = health.answering().map(|(_, status)| status.version).min();
    let is_unwell = |endpoint: &EndpointHealth| endpoint.working().is_none();
    let (voters, serving) = (members.iter().filter(|it| !it.is_learner).count(), health.healthy().len());
    let (health, trouble) = match health.require_one_cluster() {
        Err(error) => (Health::Damaged, Some(error.message)),
        Ok(()) if health.shows_lost_quorum() => (Health::NoQuorum, Some(health.failure().message)),
        Ok(()) if !health.has_quorum() => (Health::Unknown, Some(health.failure().with_next_step())),
        Ok(()) if health.endpoints.iter().any(is_unwell) => {
            (Health::Degraded, Some(health.failure().message))
        }
        Ok(()) if serving < voters => {
            let unseen = prose::count(voters - serving, "member");
            (Health::Degraded, Some(format!("{unseen} cannot be reached from here")))
        }
        Ok(()) => (Health::Healthy, None),
    };
    Live { health, trouble, version }
}
