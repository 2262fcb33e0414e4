//! The job reads `latest` against its checksums now and then.

use std::time::{Duration, Instant};

use etcdplus_base::{ErrorKind, Result, damaged, runtime};
use etcdplus_repository::StoredPoint;

use super::Job;
use super::check::INTERVAL;

/// Reading `latest` against its checksums costs the store no more than this each second, on average.
const BYTES_PER_SECOND: u64 = 32 << 10;
/// What a request counts for in that: a second, or five minutes where it may be charged for.
const REQUEST_LEN: u64 = BYTES_PER_SECOND;
const REMOTE_REQUEST_LEN: u64 = 300 * BYTES_PER_SECOND;
const MOST_REMOTE_SEGMENTS: usize = 16;

impl Job<'_> {
    /// For the damage that no listing shows. The larger the point, the less often it is read.
    pub(super) fn read_back(&self, latest: StoredPoint<'_>) -> Result<()> {
        let is_remote = self.repository.store.is_remote();
        if is_remote && self.is_relieved() {
            return Ok(());
        }
        let chain = &latest.backup.chain.segments;
        let is_long = is_remote && chain.len() > MOST_REMOTE_SEGMENTS;
        let least = if is_remote { REMOTE_REQUEST_LEN } else { REQUEST_LEN };
        let cost_with = |segments: usize| {
            let stored = latest.backup.readable().map(|manifest| manifest.data.size);
            let sizes = stored.into_iter().chain(chain.iter().take(segments).map(|segment| segment.size));
            // The manifest, its signature and their listing.
            let sizes = sizes.chain([0; 3].into_iter().filter(|_| is_remote));
            Duration::from_secs(sizes.map(|size| size.max(least)).sum::<u64>() / BYTES_PER_SECOND)
        };
        let mut memory = self.state.check.lock();
        let is_damaged = memory.damaged.take_if(|id| id == latest.backup.id()).is_some();
        // A long chain is paid for apart, so that it does not hold up the reading of the full backup.
        let budget = if is_long { &mut memory.long_read } else { &mut memory.read };
        let latest = if spend(budget, cost_with(chain.len())) || is_damaged {
            latest
        } else if is_long && spend(&mut memory.read, cost_with(0)) {
            StoredPoint { revision: latest.backup.entry().revision, ..latest }
        } else {
            return Ok(());
        };
        drop(memory);
        let error = match self.repository.check_point(latest) {
            Ok(whole) if whole.revision == latest.revision => return Ok(()),
            Ok(whole) => damaged!(
                "backup {}: its changes after revision {} are damaged",
                latest.backup.id(),
                whole.revision
            ),
            Err(_) if self.repository.is_gone(latest.backup.entry()) => return Ok(()),
            Err(error) => error,
        };
        self.state.check.lock().damaged =
            (error.kind == ErrorKind::Damaged).then(|| latest.backup.id().clone());
        Err(error)
    }
}

/// Whether the last reading is paid for. If so, one of this `cost` takes its place.
fn spend(last: &mut Option<(Instant, Duration)>, cost: Duration) -> bool {
    let next = (runtime::instant(), cost.saturating_sub(INTERVAL));
    let (since, unpaid) = *last.get_or_insert(next);
    let is_paid = runtime::since(since) >= unpaid;
    if is_paid {
        *last = Some(next);
    }
    is_paid
}
