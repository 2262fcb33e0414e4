//! Turns a watch into batches of revisions that are verified to be complete, with their times and their leases' TTLs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use etcdplus_base::{Error, Result, damaged, failed, runtime};
use etcdplus_client::{Cause, ChangesApi, Event, Watch};
use etcdplus_disk::database::{Change, Keyspace, KeyspaceDigest};
use etcdplus_repository::{Moment, append_change, clock};

use super::watched::Watched;

/// How long events gather before they are verified.
pub(super) const TICK: Duration = Duration::from_millis(100);
const BATCH_LEN: usize = 1 << 20;
/// What may wait for a proof that compactions keep putting off.
const MAX_UNPROVEN_LEN: usize = 64 << 20;
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a watch may stay quiet while the cluster is ahead of it.
const STALL: Duration = Duration::from_secs(30);
/// A change that may be older than this when it is seen has no time of its own.
const MAX_DELAY: TimeDelta = TimeDelta::seconds(10);
/// An ID can be granted again, with another TTL.
const TTL_MEMORY: Duration = Duration::from_secs(1);

/// Whole revisions, as a segment holds them.
pub(super) struct Batch {
    pub first: i64,
    pub last: Moment,
    pub plain: Vec<u8>,
    /// Of all keys, after each revision.
    pub digests: Vec<KeyspaceDigest>,
    pub late_since: Option<DateTime<Utc>>,
    /// Whatever was written before this time is in it, or in an earlier one.
    pub complete_until: DateTime<Utc>,
}

pub(super) struct Stream {
    member: Arc<dyn ChangesApi>,
    endpoint: String,
    watch: Box<dyn Watch>,
    keyspace: Keyspace,
    received: Moment,
    proven: i64,
    unproven: Vec<(Event, DateTime<Utc>)>,
    digests: Vec<KeyspaceDigest>,
    ttls: (Instant, HashMap<i64, i64>),
    /// Revisions up to this one were written before the watch began.
    backlog_end: i64,
    /// The cluster's revision as of a time, which the watch has yet to reach.
    ahead: Option<Moment>,
    /// Everything that was written before this time has been handed out.
    pub complete_until: DateTime<Utc>,
    pub cluster_revision: i64,
    last_heartbeat: Instant,
    missed_a_heartbeat: bool,
    quiet_since: Option<Instant>,
}

impl Stream {
    /// `keyspace` is as of `from`.
    pub(super) fn open(
        Watched { member, endpoint, .. }: &Watched,
        from: Moment,
        keyspace: Keyspace,
    ) -> Result<Self> {
        let watch = member.watch_all(from.revision + 1)?;
        let now = Moment { time: runtime::now(), revision: member.linearizable_revision()? };
        Ok(Self {
            member: member.clone(),
            endpoint: endpoint.clone(),
            watch,
            keyspace,
            received: from,
            proven: from.revision,
            unproven: Vec::new(),
            digests: Vec::new(),
            ttls: (runtime::instant(), HashMap::new()),
            backlog_end: now.revision,
            ahead: Some(now),
            complete_until: from.time,
            cluster_revision: now.revision,
            last_heartbeat: runtime::instant(),
            missed_a_heartbeat: false,
            quiet_since: None,
        })
    }

    pub(super) fn revision(&self) -> i64 {
        self.proven
    }

    /// Waits for about a tick. An error of the kind `Damaged` says that the watch has lost events.
    pub(super) fn next_batch(&mut self) -> Result<Option<Batch>> {
        if runtime::since(self.last_heartbeat) >= HEARTBEAT {
            self.heartbeat()?;
        }
        self.note_progress();
        self.gather()?;
        if self.unproven.is_empty() || !self.verify()? {
            return Ok(None);
        }
        self.ask_for_ttls()?;
        let is_late = self.proven < self.backlog_end || self.received.time - self.complete_until > MAX_DELAY;
        let mut plain: Vec<u8> = Vec::with_capacity(self.unproven_len());
        for (event, seen_at) in std::mem::take(&mut self.unproven) {
            let change = event.change();
            let lease_ttl = self.ttls.1.get(&change.record.lease).copied().unwrap_or(0);
            append_change(&mut plain, &Change { lease_ttl, ..change }, seen_at);
        }
        let first = std::mem::replace(&mut self.proven, self.received.revision) + 1;
        let late_since = is_late.then_some(self.complete_until);
        self.note_progress();
        Ok(Some(Batch {
            first,
            last: self.received,
            plain,
            digests: std::mem::take(&mut self.digests),
            late_since,
            complete_until: self.complete_until,
        }))
    }

    /// The revision that the cluster has reached by now.
    pub(super) fn ask_for_revision(&self) -> Result<i64> {
        Ok(self.member.linearizable_revision()?)
    }

    fn note_progress(&mut self) {
        if let Some(reached) = self.ahead.take_if(|ahead| ahead.revision <= self.proven) {
            self.complete_until = reached.time.trunc_subsecs(3);
        }
    }

    /// A watch on a member that is cut off stays open and quiet, but a linearizable read there fails.
    /// One failure is put down to an election.
    fn heartbeat(&mut self) -> Result<()> {
        let time = runtime::now();
        let outcome = self.member.linearizable_revision();
        self.last_heartbeat = runtime::instant();
        let missed_before = std::mem::replace(&mut self.missed_a_heartbeat, outcome.is_err());
        match outcome {
            // Only a proxy keeps a connection open across a restore.
            Ok(revision) if revision < self.cluster_revision => {
                Err(failed!("the cluster is back at revision {revision}").about(&self.endpoint))
            }
            Ok(revision) => {
                self.cluster_revision = revision;
                self.ahead = self
                    .ahead
                    .filter(|ahead| ahead.revision > self.proven)
                    .or(Some(Moment { revision, time }));
                Ok(())
            }
            Err(error) if missed_before => Err(error.into()),
            Err(_) => Ok(()),
        }
    }

    fn gather(&mut self) -> Result<()> {
        let (began, before) = (runtime::instant(), self.received.revision);
        let mut len: usize = 0;
        while let Some(timeout) = TICK.checked_sub(runtime::since(began)).filter(|_| len < BATCH_LEN) {
            let events = self.watch.receive(timeout)?;
            len += events.iter().map(Event::size).sum::<usize>();
            self.accept(events)?;
            // The backlog has no times, and what follows it should.
            if before < self.backlog_end && self.received.revision >= self.backlog_end {
                break;
            }
        }
        let is_quiet = self.received.revision == before && before < self.cluster_revision;
        self.quiet_since = is_quiet.then(|| self.quiet_since.unwrap_or(began));
        if self.quiet_since.is_some_and(|since| runtime::since(since) > STALL) {
            let message = format!(
                "the watch stays at revision {before}, though the cluster is at {}",
                self.cluster_revision
            );
            // Opening it again would only start the same work over.
            let error =
                if self.watch.is_fragmented() { Error::damaged(message) } else { Error::failed(message) };
            return Err(error.about(&self.endpoint));
        }
        Ok(())
    }

    fn accept(&mut self, events: Vec<Event>) -> Result<()> {
        let time = clock::advance(self.received.time, runtime::now().trunc_subsecs(3));
        let mut is_within_a_revision = false;
        for event in events {
            let Change { revision, is_delete, record, .. } = event.change();
            let reached = self.received.revision;
            if revision != reached + 1 && !(is_within_a_revision && revision == reached) {
                return Err(self.lost(format!("it went from revision {reached} to {revision}")));
            }
            let existed =
                if is_delete { self.keyspace.delete(record.key) } else { self.keyspace.put(&record) };
            if existed != (is_delete || record.version > 1) {
                return Err(self.lost(format!("revision {revision} does not follow from those before it")));
            }
            self.digests.pop_if(|_| revision == reached);
            self.digests.push(self.keyspace.compact_digest());
            (self.received, is_within_a_revision) = (Moment { revision, time }, true);
            self.unproven.push((event, time));
        }
        Ok(())
    }

    /// Old releases silently drop the deletes of the revision at which they were just compacted. So either no
    /// compaction has come near these revisions, or the keys are counted: a lost delete leaves one too many.
    /// Returns false if a compaction has passed them, so that only a later revision can be counted.
    fn verify(&mut self) -> Result<bool> {
        let counted = match self.member.require_uncompacted(self.proven) {
            Err(error) if error.cause == Cause::Compacted => self.member.count_keys(self.received.revision),
            outcome => return Ok(outcome.map(|()| true)?),
        };
        match counted {
            Ok(count) if count == self.keyspace.count() => Ok(true),
            Ok(_) => Err(self.lost(format!("a compaction took deletes after revision {}", self.proven))),
            Err(error) if error.cause == Cause::Compacted && self.unproven_len() < MAX_UNPROVEN_LEN => {
                Ok(false)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn unproven_len(&self) -> usize {
        self.unproven.iter().map(|(event, _)| event.size()).sum()
    }

    fn ask_for_ttls(&mut self) -> Result<()> {
        if runtime::since(self.ttls.0) > TTL_MEMORY {
            self.ttls = (runtime::instant(), HashMap::new());
        }
        let mut unknown: Vec<i64> =
            self.unproven.iter().map(|(event, _)| event.change().record.lease).collect();
        unknown.sort_unstable();
        unknown.dedup();
        // The leader answers, and it may be a moment behind this member: so a lease that seems gone is asked for twice.
        for _ in 0..2 {
            unknown.retain(|lease| *lease != 0 && !self.ttls.1.contains_key(lease));
            self.ttls.1.extend(self.member.lease_ttls(&unknown)?);
        }
        Ok(())
    }

    fn lost(&self, how: String) -> Error {
        damaged!("the watch has lost events: {how}").about(&self.endpoint)
    }
}
