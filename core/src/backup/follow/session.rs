//! One thread watches and packs segments, and another stores them, so that a slow store delays no event.
//!
//! The queue between them is short. Once it is full the watch is no longer read, and etcd holds the backlog.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use chrono::{DateTime, SubsecRound, Utc};

use super::ship::Shipper;
use super::start::Start;
use super::stream::{Batch, Stream, TICK};
use super::watched::Watched;
use super::{FIRST_RETRY, Follower, LAST_RETRY, unstored};
use crate::repository::SEGMENT_LEN;
use crate::repository::{Segment, SegmentName, is_plausible};
use crate::{Error, ErrorKind, Result, parallel, wait};

const QUEUE_LEN: usize = 4;
/// How often an idle job looks for a newer full backup.
const IDLE_CHECK: Duration = Duration::from_secs(30);
/// How long a job that is asked to stop goes on catching up. It then needs time to store what it has.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(5);

/// A segment, and the time before which nothing was written that is not in it or in earlier ones.
type Parcel = (Segment, DateTime<Utc>);

#[derive(Default)]
struct Queue {
    unstored: AtomicUsize,
    is_abandoned: AtomicBool,
}

pub(super) struct Ended {
    /// An error of the kind `Incomplete` ends the job.
    pub stored: Result<()>,
    pub watched: Result<()>,
}

impl Follower<'_> {
    pub(super) fn follow(&self, watched: &Watched, Start { base, mut at, keyspace }: Start) -> Result<Ended> {
        // A time from a clock that was ahead would be handed on to every change until then.
        if !is_plausible(at.time) {
            let known = self.lag().stored_until.filter(|known| is_plausible(*known));
            at.time = known.unwrap_or_else(Utc::now).trunc_subsecs(3);
        }
        let stream = Stream::open(&watched.member, at, keyspace)?;
        let mut lag = self.lag();
        (lag.is_following, lag.stored_revision) = (true, at.revision);
        lag.note_stored_until(at.time);
        drop(lag);
        tracing::info!(
            "following changes on {} after revision {}, for backup {}",
            watched.member.endpoint,
            at.revision,
            base.id
        );
        let shipper = Shipper::new(self.repository, watched, base, at.revision);
        let (queue, (sender, parcels)) = (&Queue::default(), sync_channel::<Parcel>(QUEUE_LEN));
        thread::scope(|scope| {
            let storing = scope.spawn(move || {
                self.store_all(shipper, &parcels, queue)
                    .inspect_err(|_| queue.is_abandoned.store(true, Ordering::Relaxed))
            });
            let watched =
                Packer { follower: self, stream, sender, queue, open: None, spare: Vec::new() }.run();
            self.lag().is_following = false;
            Ok(Ended { stored: parallel::join(storing), watched })
        })
    }

    fn store_all(&self, mut shipper: Shipper<'_>, parcels: &Receiver<Parcel>, queue: &Queue) -> Result<()> {
        loop {
            let (segment, complete_until) = match parcels.recv_timeout(IDLE_CHECK) {
                Ok(parcel) => parcel,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => match shipper.ship(None) {
                    Err(error) if error.kind == ErrorKind::Damaged => return Err(error),
                    _ => continue,
                },
            };
            self.store(&mut shipper, &segment)?;
            let mut lag = self.lag();
            lag.stored_revision = segment.name.last;
            lag.note_stored_until(complete_until);
            queue.unstored.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Tries until it works, or once more after a request to stop.
    fn store(&self, shipper: &mut Shipper<'_>, segment: &Segment) -> Result<()> {
        let mut next_pause = wait::pauses(FIRST_RETRY, LAST_RETRY);
        loop {
            let is_last_try = self.stop.is_requested();
            match shipper.ship(Some(segment)) {
                Ok(()) => return Ok(()),
                Err(error)
                    if is_last_try || (error.kind == ErrorKind::Damaged && self.stop.is_requested()) =>
                {
                    return Err(unstored(error, segment.name.first).with_kind(ErrorKind::Incomplete));
                }
                Err(error) if error.kind == ErrorKind::Damaged => return Err(error),
                Err(error) => self.note_failure("changes cannot be stored", &error),
            }
            self.stop.wait(next_pause());
        }
    }
}

struct Packer<'a> {
    follower: &'a Follower<'a>,
    stream: Stream,
    sender: SyncSender<Parcel>,
    queue: &'a Queue,
    /// The next segment, and when it was begun.
    open: Option<(Batch, Instant)>,
    /// The buffer of the last segment. Allocators hold on to large blocks that come and go.
    spare: Vec<u8>,
}

impl Packer<'_> {
    /// What is verified is sent on, however the stream ends.
    fn run(mut self) -> Result<()> {
        let watched = self.watch();
        self.close().and(watched)
    }

    fn watch(&mut self) -> Result<()> {
        while !self.follower.stop.is_requested() {
            self.step()?;
        }
        let (target, began) = (self.stream.ask_for_revision()?, Instant::now());
        while self.stream.revision() < target {
            if began.elapsed() > CATCH_UP_LIMIT {
                return Err(Error::failed(format!(
                    "stopping at revision {} of {target}",
                    self.stream.revision()
                )));
            }
            self.step()?;
        }
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        if self.queue.is_abandoned.load(Ordering::Relaxed) {
            return Err(Error::failed("nothing more can be stored"));
        }
        if let Some(batch) = self.stream.next_batch()? {
            self.add(batch)?;
        }
        // It is closed early enough to be in the store when the interval ends.
        let due = self.follower.flush_interval.mul_f32(0.9).saturating_sub(2 * TICK);
        // While the store is behind, segments fill up instead of piling up.
        let is_idle = self.queue.unstored.load(Ordering::Relaxed) == 0;
        if self.open.as_ref().is_some_and(|(open, began)| {
            open.plain.len() >= SEGMENT_LEN || (is_idle && began.elapsed() >= due)
        }) {
            self.close()?;
        }
        let mut lag = self.follower.lag();
        lag.cluster_revision = self.stream.cluster_revision.max(self.stream.revision());
        if lag.stored_revision == self.stream.revision() {
            lag.note_stored_until(self.stream.complete_until);
        }
        Ok(())
    }

    /// Changes that were seen late never share a segment with others.
    fn add(&mut self, mut batch: Batch) -> Result<()> {
        match &mut self.open {
            Some((open, _)) if open.late_since.is_some() == batch.late_since.is_some() => {
                open.plain.append(&mut batch.plain);
                (open.last, open.keyspace, open.complete_until) =
                    (batch.last, batch.keyspace, batch.complete_until);
            }
            _ => {
                self.close()?;
                self.spare.append(&mut batch.plain);
                self.open = Some((Batch { plain: std::mem::take(&mut self.spare), ..batch }, Instant::now()));
            }
        }
        Ok(())
    }

    /// Blocks while the queue is full.
    fn close(&mut self) -> Result<()> {
        let Some((Batch { first, last, mut plain, keyspace, late_since, complete_until }, _)) =
            self.open.take()
        else {
            return Ok(());
        };
        let name = SegmentName {
            first,
            last: last.revision,
            seen_at: last.time,
            plain_size: plain.len() as u64,
            late_since,
        };
        let segment = Segment::seal(
            name,
            keyspace,
            &plain,
            self.follower.recipients,
            self.follower.repository.compression,
        )?;
        plain.clear();
        plain.shrink_to(2 * SEGMENT_LEN);
        self.spare = plain;
        self.queue.unstored.fetch_add(1, Ordering::Relaxed);
        self.sender.send((segment, complete_until)).map_err(|_| Error::failed("nothing more can be stored"))
    }
}
