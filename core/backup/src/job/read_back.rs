//! The job reads `latest` against its checksums now and then.

use std::time::Duration;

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
        // A segment of a long chain is read back once it is merged.
        let is_long = is_remote && latest.backup.chain.segments.len() > MOST_REMOTE_SEGMENTS;
        let latest =
            if is_long { StoredPoint { revision: latest.backup.entry().revision, ..latest } } else { latest };
        let least = if is_remote { REMOTE_REQUEST_LEN } else { REQUEST_LEN };
        let mut memory = self.state.check.lock();
        let is_damaged = memory.damaged.take_if(|id| id == latest.backup.id()).is_some();
        let stored = latest.backup.readable().map(|manifest| manifest.data.size);
        let segments = latest.backup.chain.segments.iter().filter(|_| !is_long).map(|segment| segment.size);
        // The manifest, its signature and their listing.
        let sizes = stored.into_iter().chain(segments).chain([0; 3].into_iter().filter(|_| is_remote));
        let cost = Duration::from_secs(sizes.map(|size| size.max(least)).sum::<u64>() / BYTES_PER_SECOND);
        let (since, unpaid) = *memory.read.get_or_insert((runtime::instant(), cost.saturating_sub(INTERVAL)));
        if !is_damaged && runtime::since(since) < unpaid {
            return Ok(());
        }
        memory.read = Some((runtime::instant(), cost.saturating_sub(INTERVAL)));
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
