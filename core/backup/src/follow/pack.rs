//! Packs a stream's batches into segments, each with the auth state that etcd had after its last revision.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use etcdplus_base::{Recipients, Result, runtime};
use etcdplus_disk::database::{AuthState, KeyspaceDigest};
use etcdplus_repository::{SEGMENT_LEN, Segment, SegmentName};

use super::Follower;
use super::buffers::OWN_LEN;
use super::stream::{Batch, Stream, TICK};
use super::watched::Watched;

/// How long a change may wait for a look at the auth state. If the member dies meanwhile, it is fetched from another.
const AUTH_CHECK: Duration = Duration::from_millis(500);
const IDLE_AUTH_CHECK: Duration = Duration::from_secs(2);
/// A look fails during an election. Changes wait this long for one that works.
const AUTH_TIMEOUT: Duration = Duration::from_secs(10);
const MEMBER_CHECK: Duration = Duration::from_millis(500);

pub struct QueuedSegment {
    pub(super) segment: Segment,
    pub(super) auth: AuthState,
    digests: Vec<KeyspaceDigest>,
    /// Nothing was written before this time that is not in it or in earlier ones.
    pub(super) complete_until: DateTime<Utc>,
}

impl QueuedSegment {
    pub(super) fn len(&self) -> usize {
        self.segment.stored_len() + size_of_val(self.digests.as_slice())
    }

    /// Of all keys, after one of its revisions.
    pub(super) fn digest_at(&self, revision: i64) -> Option<KeyspaceDigest> {
        self.digests.get(usize::try_from(revision - self.segment.name.first).ok()?).copied()
    }
}

pub struct Packer {
    pub(super) stream: Stream,
    watched: Arc<Watched>,
    recipients: Recipients,
    /// The last auth state, and when it was seen.
    auth: (AuthState, Instant),
    members_seen_at: Option<Instant>,
    /// What has come since then.
    unchecked: Vec<Batch>,
    /// The next segment.
    open: Option<Batch>,
    /// When the oldest change that is in no segment was seen.
    waiting_since: Option<Instant>,
    /// The buffer of the last segment. Allocators hold on to large blocks that come and go.
    spare: Vec<u8>,
    /// For the caller to take and store.
    pub ready: Vec<QueuedSegment>,
}

impl Packer {
    pub(super) fn new(
        stream: Stream,
        watched: Arc<Watched>,
        recipients: Recipients,
        auth: AuthState,
    ) -> Self {
        Self {
            stream,
            watched,
            recipients,
            auth: (auth, runtime::instant()),
            members_seen_at: None,
            unchecked: Vec::new(),
            open: None,
            waiting_since: None,
            spare: Vec::new(),
            ready: Vec::new(),
        }
    }

    /// The bytes that are in no segment yet.
    pub(super) fn len(&self) -> usize {
        self.open.iter().chain(&self.unchecked).map(|batch| batch.plain.len()).sum()
    }

    /// Waits for about a tick. While the store is not `idle`, segments fill up instead of piling up.
    pub fn step(&mut self, follower: &Follower<'_>, is_idle: bool) -> Result<()> {
        if let Some(batch) = self.stream.next_batch()? {
            self.unchecked.push(batch);
            self.waiting_since.get_or_insert_with(runtime::instant);
        }
        // A change is seen up to a tick late, and so is the end of this wait.
        let (due, len) = (follower.flush_interval.saturating_sub(2 * TICK), self.len());
        let is_due =
            len >= SEGMENT_LEN || (is_idle && self.waiting_since.is_some_and(|it| runtime::since(it) >= due));
        let (waited, slower) = (runtime::since(self.auth.1), slowing(follower));
        if waited >= slower * IDLE_AUTH_CHECK
            || (!self.unchecked.is_empty() && (is_due || waited >= slower * AUTH_CHECK))
        {
            match self.watched.member.auth_state(Some(self.auth.0)) {
                Ok(auth) => self.accept(follower, auth)?,
                Err(error)
                    if waited >= AUTH_TIMEOUT + (slower - 1) * IDLE_AUTH_CHECK || len >= 4 * SEGMENT_LEN =>
                {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        if is_due {
            self.close(follower)?;
        }
        self.report(follower);
        Ok(())
    }

    /// Closes what is verified, however the stream has ended.
    pub fn finish(&mut self, follower: &Follower<'_>) -> Result<()> {
        let auth = (!self.unchecked.is_empty()).then(|| self.watched.member.auth_state(Some(self.auth.0)));
        let accepted =
            auth.transpose().and_then(|auth| auth.map_or(Ok(()), |auth| self.accept(follower, auth)));
        self.close(follower).and(accepted)
    }

    fn report(&mut self, follower: &Follower<'_>) {
        let is_due =
            self.members_seen_at.is_none_or(|seen| runtime::since(seen) >= slowing(follower) * MEMBER_CHECK);
        let members = is_due.then(|| self.watched.member.members());
        self.members_seen_at = members.as_ref().map(|_| runtime::instant()).or(self.members_seen_at);
        let mut lag = follower.lag();
        if let Some(Ok(members)) = members {
            lag.members = Some((self.watched.cluster_id, members));
        }
        (lag.cluster_revision, lag.auth) =
            (self.stream.cluster_revision.max(self.stream.revision()), Some(self.auth.0));
        if lag.stored_revision == self.stream.revision() {
            lag.note_stored_until(self.stream.complete_until);
        }
    }

    /// Changes from before and after a new auth state never share a segment, nor do those that were seen late with others.
    fn accept(&mut self, follower: &Follower<'_>, auth: AuthState) -> Result<()> {
        if auth != self.auth.0 {
            self.close(follower)?;
        }
        self.auth = (auth, runtime::instant());
        for mut batch in std::mem::take(&mut self.unchecked) {
            self.waiting_since.get_or_insert_with(runtime::instant);
            match &mut self.open {
                Some(open) if open.late_since.is_some() == batch.late_since.is_some() => {
                    open.plain.append(&mut batch.plain);
                    open.digests.append(&mut batch.digests);
                    (open.last, open.complete_until) = (batch.last, batch.complete_until);
                }
                _ => {
                    let since = self.waiting_since;
                    self.close(follower)?;
                    self.spare.append(&mut batch.plain);
                    self.open = Some(Batch { plain: std::mem::take(&mut self.spare), ..batch });
                    self.waiting_since = since;
                }
            }
        }
        Ok(())
    }

    fn close(&mut self, follower: &Follower<'_>) -> Result<()> {
        let Some(Batch { first, last, mut plain, digests, late_since, complete_until }) = self.open.take()
        else {
            return Ok(());
        };
        self.waiting_since = self.waiting_since.filter(|_| !self.unchecked.is_empty());
        let (plain_size, seen_at) = (plain.len() as u64, last.time);
        let name = SegmentName {
            first,
            last: last.revision,
            seen_at,
            plain_size,
            late_since,
            lacks_auth_changes: false,
        };
        let keyspace = digests.last().map(ToString::to_string).unwrap_or_default();
        let segment = Segment::seal(name, keyspace, &plain, &self.recipients, follower.options.compression)?;
        plain.clear();
        plain.shrink_to(if plain_size as usize > OWN_LEN { 2 * SEGMENT_LEN } else { 0 });
        self.spare = plain;
        self.ready.push(QueuedSegment { segment, auth: self.auth.0, digests, complete_until });
        Ok(())
    }
}

/// By how much the looks at auth and members are spaced out. Each reads all of a member's metrics, so a process that follows
/// many clusters makes about as many as one that follows ten. Auth is still looked at before each segment.
fn slowing(follower: &Follower<'_>) -> u32 {
    (follower.buffers.count_shares() / 10).clamp(1, 10) as u32
}
