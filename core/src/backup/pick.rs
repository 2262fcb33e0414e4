//! Chooses the member that a snapshot is taken from.

use crate::client::{ClusterHealth, Connection, EndpointHealth, MemberStatus, Snapshot};
use crate::{Context, Error, ErrorKind, Finding, Guard, Result};

pub(super) struct Candidate<'a> {
    pub connection: &'a Connection,
    pub status: &'a MemberStatus,
    /// The revision of a linearizable read, which its snapshot must reach. A stale member has none.
    pub floor: Option<i64>,
}

/// The members worth trying, best first: followers, to spare the leader. Without a quorum, and only if
/// that is allowed, the one that got furthest. A learner has no HashKV, so it serves only if no voter does.
pub(super) fn candidates<'a>(context: &Context, health: &'a ClusterHealth) -> Result<Vec<Candidate<'a>>> {
    health.require_one_cluster()?;
    let candidate = |endpoint: &'a EndpointHealth| {
        endpoint.answering().map(|(connection, status)| Candidate {
            connection,
            status,
            floor: endpoint.health.clone().ok(),
        })
    };
    let mut candidates: Vec<Candidate<'a>> = health.endpoints.iter().filter_map(candidate).collect();
    if health.has_quorum() {
        candidates.retain(|candidate| candidate.floor.is_some());
        candidates.sort_by_key(|candidate| candidate.status.is_leader());
        return Ok(candidates);
    }
    let learners = || health.endpoints.iter().filter_map(EndpointHealth::following_learner);
    let confirmed = learners().filter(|(learner, _)| learner.is_current_by_its_health_page());
    let confirmed = confirmed.filter_map(|(connection, status)| {
        Some(Candidate { connection, status, floor: Some(connection.status().ok()?.revision) })
    });
    let confirmed: Vec<Candidate<'a>> = confirmed.collect();
    if !confirmed.is_empty() {
        return Ok(confirmed);
    }
    let failure = health.failure();
    if !health.shows_lost_quorum() && learners().next().is_none() {
        return Err(failure);
    }
    context.enforce_and_warn([Finding::blocker(
        Guard::Stale,
        format!("no member can confirm that it is part of a quorum, so its data may be old ({failure})"),
        match health.shows_lost_quorum() {
            true => "bring the quorum back, or back up a member that may be behind with --allow-stale",
            false => "give the endpoint of a voting member, or back up a learner that may be behind with --allow-stale",
        },
    )])?;
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.status.revision));
    Ok(candidates)
}

/// Where taking a snapshot went wrong.
pub(super) enum Failure {
    OfMember(Error),
    /// In the store, or on this machine. Another member cannot help.
    Elsewhere(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Elsewhere(error)
    }
}

/// Tries each in turn, until one serves. The error is the first one's.
pub(super) fn first_that_serves<T>(
    candidates: &[Candidate<'_>],
    mut take: impl FnMut(&Candidate<'_>) -> Result<T, Failure>,
) -> Result<T> {
    let mut first_error: Option<Error> = None;
    for (position, candidate) in candidates.iter().enumerate() {
        let error = match take(candidate) {
            Ok(taken) => return Ok(taken),
            Err(Failure::Elsewhere(error)) => return Err(error),
            Err(Failure::OfMember(error)) => error,
        };
        if position + 1 < candidates.len() {
            tracing::warn!("{error}; trying another member");
        }
        first_error.get_or_insert(error);
    }
    Err(first_error.unwrap_or_else(|| Error::failed("no member answers")))
}

impl Candidate<'_> {
    /// Hands the member's snapshot to `copy`. A broken stream and damage in what it sent are the member's fault.
    pub(super) fn read_snapshot<T>(
        &self,
        copy: impl FnOnce(&mut Snapshot) -> Result<T>,
    ) -> Result<T, Failure> {
        let mut snapshot = self.connection.snapshot().map_err(Failure::OfMember)?;
        copy(&mut snapshot).map_err(|error| match snapshot.has_broken {
            true => Failure::OfMember(error),
            false => self.attribute(error),
        })
    }

    pub(super) fn require_current(&self, snapshot_revision: i64) -> Result<(), Failure> {
        match self.floor {
            Some(floor) if snapshot_revision < floor => Err(self.failure(Error::failed(format!(
                "its snapshot ends at revision {snapshot_revision}, though it had served revision {floor}"
            )))),
            _ => Ok(()),
        }
    }

    /// Damage is the member's fault, and any other error is not.
    pub(super) fn attribute(&self, error: Error) -> Failure {
        if error.kind == ErrorKind::Damaged { self.failure(error) } else { Failure::Elsewhere(error) }
    }

    pub(super) fn failure(&self, error: Error) -> Failure {
        Failure::OfMember(error.about(&self.connection.endpoint))
    }
}
