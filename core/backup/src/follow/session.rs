//! One thread watches and packs segments, and another stores them, so that a slow store delays no event.
//!
//! The queue between them is short. Once it is full the watch is no longer read, and etcd holds the backlog.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use etcdplus_base::{ErrorKind, Result, failed, parallel, runtime, wait};
use etcdplus_repository::{Moment, SegmentName};

use super::lag::{MARGIN, unstored};
use super::pack::{Packer, QueuedSegment};
use super::run::{FIRST_RETRY, LAST_RETRY};
use super::ship::Shipper;
use super::{Follower, Lag, Memory, Role};

const QUEUE_LEN: usize = 4;
/// How often an idle job looks for a newer full backup.
const IDLE_CHECK: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);
/// What a copy that stands by holds at most. An eighth of it makes the job look at the store, and a takeover fetches
/// anything older from etcd.
const HELD_LEN: usize = 32 << 20;
/// How long a job that is asked to stop goes on catching up. It then needs time to store what it has.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Queue {
    unstored: AtomicUsize,
    unstored_len: AtomicUsize,
    is_abandoned: AtomicBool,
}

impl Follower<'_> {
    /// An error of the kind `Incomplete` ends the job.
    pub(super) fn follow(&self, mut packer: Packer, shipper: Shipper, memory: &mut Memory) -> Result<()> {
        let (queue, (sender, segments)) = (&Queue::default(), sync_channel::<QueuedSegment>(QUEUE_LEN));
        thread::scope(|scope| {
            let storing = parallel::spawn(scope, move || {
                self.store_all(shipper, &segments, queue)
                    .inspect_err(|_| queue.is_abandoned.store(true, Ordering::Relaxed))
            });
            let watched = self.watch(&mut packer, &sender, queue);
            let finished = packer.finish(self);
            let watched = watched.and(finished).and(hand_over(&mut packer, &sender, queue));
            drop(sender);
            self.note_end(memory, &watched);
            parallel::join(storing).and(watched)
        })
    }

    fn watch(&self, packer: &mut Packer, sender: &SyncSender<QueuedSegment>, queue: &Queue) -> Result<()> {
        let step = |packer: &mut Packer| {
            if queue.is_abandoned.load(Ordering::Relaxed) {
                return Err(failed!("nothing more can be stored"));
            }
            packer.step(self, queue.unstored.load(Ordering::Relaxed) == 0)?;
            hand_over(packer, sender, queue)
        };
        let (stop, mut share) = (&self.context.stop, self.buffers.share());
        while !stop.is_requested() {
            let unstored = queue.unstored_len.load(Ordering::Relaxed);
            if self.lag().role == Role::Waiting {
                return Ok(());
            } else if !share.is_full_at(packer.len() + unstored) || queue.is_abandoned.load(Ordering::Relaxed)
            {
                step(packer)?;
            } else if packer.len() > 0 {
                packer.finish(self)?;
                hand_over(packer, sender, queue)?;
            } else {
                stop.wait(POLL);
            }
        }
        let (target, began) = (packer.stream.ask_for_revision()?, Instant::now());
        while packer.stream.revision() < target {
            if began.elapsed() > CATCH_UP_LIMIT {
                return Err(failed!("stopping at revision {} of {target}", packer.stream.revision()));
            }
            step(packer)?;
        }
        Ok(())
    }

    fn store_all(
        &self,
        mut shipper: Shipper,
        segments: &Receiver<QueuedSegment>,
        queue: &Queue,
    ) -> Result<()> {
        let (mut held, mut looked_at) = (VecDeque::<QueuedSegment>::new(), Instant::now());
        loop {
            let received = segments.recv_timeout(POLL);
            let is_over = matches!(received, Err(RecvTimeoutError::Disconnected));
            let len = received.as_ref().ok().map(QueuedSegment::len);
            held.extend(received);
            let Lag { role, stored_revision, .. } = *self.lag();
            if role != Role::Storing {
                shipper.stand_by(&mut held, stored_revision, HELD_LEN);
                self.lag().holds_much = held.iter().map(QueuedSegment::len).sum::<usize>() > HELD_LEN / 8;
            }
            // When its watch ends, a copy that stands by may be the last that has these.
            if role == Role::Storing || (is_over && role == Role::Watching) {
                while let Some(queued) = held.pop_front() {
                    self.store(&mut shipper, &queued)?;
                    looked_at = Instant::now();
                }
            }
            if let Some(len) = len {
                queue.unstored.fetch_sub(1, Ordering::Relaxed);
                queue.unstored_len.fetch_sub(len, Ordering::Relaxed);
            }
            if is_over {
                return Ok(());
            } else if role == Role::Storing
                && (looked_at.elapsed() >= IDLE_CHECK || self.feed.has_other_backups())
            {
                looked_at = Instant::now();
                shipper
                    .ship(None)
                    .or_else(|error| if error.kind == ErrorKind::Damaged { Err(error) } else { Ok(()) })?;
            }
        }
    }

    /// Tries until it works, or once more after a request to stop.
    fn store(&self, shipper: &mut Shipper, queued: &QueuedSegment) -> Result<()> {
        let (stop, mut next_pause) = (&self.context.stop, wait::pauses(FIRST_RETRY, LAST_RETRY));
        loop {
            let is_last_try = stop.is_requested();
            match self.ship(shipper, queued) {
                Ok(()) => return Ok(()),
                Err(error) if is_last_try || (error.kind == ErrorKind::Damaged && stop.is_requested()) => {
                    return Err(unstored(error, queued.segment.name.first).with_kind(ErrorKind::Incomplete));
                }
                Err(error) if error.kind == ErrorKind::Damaged => return Err(error),
                Err(error) => self.note_failure("changes cannot be stored", &error),
            }
            stop.wait(next_pause());
        }
    }

    /// One try.
    pub fn ship(&self, shipper: &mut Shipper, queued: &QueuedSegment) -> Result<()> {
        if runtime::now() > queued.segment.name.seen_at + self.flush_interval + MARGIN {
            shipper.expect_another();
        }
        shipper.ship(Some(queued))?;
        let mut lag = self.lag();
        let SegmentName { last: revision, seen_at: time, .. } = queued.segment.name;
        (lag.stored_revision, lag.last_segment) = (revision, Some(Moment { revision, time }));
        lag.note_stored_until(queued.complete_until);
        Ok(())
    }
}

/// Blocks while the queue is full.
fn hand_over(packer: &mut Packer, sender: &SyncSender<QueuedSegment>, queue: &Queue) -> Result<()> {
    packer.ready.drain(..).try_for_each(|queued| {
        queue.unstored.fetch_add(1, Ordering::Relaxed);
        queue.unstored_len.fetch_add(queued.len(), Ordering::Relaxed);
        sender.send(queued).map_err(|_| failed!("nothing more can be stored"))
    })
}
