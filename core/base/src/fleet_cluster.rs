//! The cluster of a fleet that a thread works on. Log lines name it, and advised commands carry its file.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

pub struct FleetCluster {
    pub name: String,
    pub file: PathBuf,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<FleetCluster>>> = const { RefCell::new(None) };
}

impl FleetCluster {
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Runs `work` with this as the thread's cluster.
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = work();
        CURRENT.set(outer);
        result
    }

    /// `work`, for another thread.
    pub(crate) fn inherited<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
        let cluster = Self::current();
        move || match cluster {
            Some(cluster) => cluster.enter(work),
            None => work(),
        }
    }
}
