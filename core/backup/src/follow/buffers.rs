//! Bounds the changes that all followers of a process hold and have not stored.

use std::sync::atomic::{AtomicUsize, Ordering};

const TOTAL_LEN: usize = 96 << 20;
/// What each may hold whatever the others do, so that a store that hangs holds up no other.
pub(super) const OWN_LEN: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Buffers {
    len: AtomicUsize,
    shares: AtomicUsize,
}

/// One follower's part.
pub(super) struct Share<'a> {
    all: &'a Buffers,
    len: usize,
}

impl Buffers {
    pub(super) fn share(&self) -> Share<'_> {
        self.shares.fetch_add(1, Ordering::Relaxed);
        Share { all: self, len: 0 }
    }

    pub(super) fn count_shares(&self) -> usize {
        self.shares.load(Ordering::Relaxed)
    }
}

impl Share<'_> {
    /// Notes how much the follower holds, and returns whether it must store some before it takes more.
    pub(super) fn is_full_at(&mut self, len: usize) -> bool {
        let total = self.all.len.fetch_add(len, Ordering::Relaxed) + len - self.len;
        self.all.len.fetch_sub(std::mem::replace(&mut self.len, len), Ordering::Relaxed);
        len > OWN_LEN && total > TOTAL_LEN
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.is_full_at(0);
        self.all.shares.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_that_fills_the_buffers_leaves_the_others_their_own_part() {
        let buffers = Buffers::default();
        let (mut stuck, mut other) = (buffers.share(), buffers.share());
        assert!(!stuck.is_full_at(TOTAL_LEN));
        assert!(!other.is_full_at(OWN_LEN));
        assert!(other.is_full_at(OWN_LEN + 1));
        drop(stuck);
        assert!(!other.is_full_at(TOTAL_LEN));
    }
}
