//! Bounds how many clusters do a costly thing at once, in the order in which they ask.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcdplus_base::{Meter, Progress, Result, Stop, runtime};
use parking_lot::Mutex;

const POLL: Duration = Duration::from_millis(50);

/// When its work last moved. `None` while it waits.
type Moved = Arc<Mutex<Option<Instant>>>;

pub(super) struct Slots {
    size: usize,
    /// Work that has not moved for this long no longer counts, so that one that hangs holds up no other.
    patience: Duration,
    queue: Mutex<Vec<Moved>>,
}

pub(super) struct Slot<'a> {
    slots: &'a Slots,
    moved: Moved,
}

impl Slots {
    pub(super) fn new(size: usize, patience: Duration) -> Self {
        Self { size, patience, queue: Mutex::default() }
    }

    pub(super) fn take(&self, stop: &Stop) -> Result<Slot<'_>> {
        let slot = self.join();
        while !slot.try_to_begin() {
            stop.wait(POLL);
            stop.check()?;
        }
        Ok(slot)
    }

    fn join(&self) -> Slot<'_> {
        let moved = Moved::default();
        self.queue.lock().push(moved.clone());
        Slot { slots: self, moved }
    }
}

impl Slot<'_> {
    fn try_to_begin(&self) -> bool {
        let queue = self.slots.queue.lock();
        let earlier = queue.iter().take_while(|other| !Arc::ptr_eq(other, &self.moved));
        let counts = |other: &&Moved| other.lock().is_none_or(|at| runtime::since(at) < self.slots.patience);
        let may_begin = earlier.filter(counts).count() < self.slots.size;
        *self.moved.lock() = may_begin.then(runtime::instant);
        may_begin
    }

    /// Each byte that it is told of shows that the work moves.
    pub(super) fn watching(&self, progress: Arc<dyn Progress>) -> Arc<dyn Progress> {
        Arc::new(Watching { inner: progress, moved: self.moved.clone() })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.slots.queue.lock().retain(|other| !Arc::ptr_eq(other, &self.moved));
    }
}

struct Watching<T> {
    inner: T,
    moved: Moved,
}

impl Progress for Watching<Arc<dyn Progress>> {
    fn start(&self, label: &str, total_bytes: Option<u64>) -> Box<dyn Meter> {
        Box::new(Watching { inner: self.inner.start(label, total_bytes), moved: self.moved.clone() })
    }
}

impl Meter for Watching<Box<dyn Meter>> {
    fn advance(&self, bytes: u64) {
        *self.moved.lock() = Some(runtime::instant());
        self.inner.advance(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_go_in_order_and_past_work_that_hangs() {
        let slots = Slots::new(2, Duration::from_secs(60));
        let [first, second, third, fourth] = [(); 4].map(|()| slots.join());
        assert_eq!([&first, &second, &third, &fourth].map(Slot::try_to_begin), [true, true, false, false]);

        drop(first);
        assert_eq!([&fourth, &third].map(Slot::try_to_begin), [false, true]);

        *second.moved.lock() = Some(Instant::now() - slots.patience);
        assert!(fourth.try_to_begin());
    }
}
