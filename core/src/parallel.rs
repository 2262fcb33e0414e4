//! Threads for the work, and one runtime for the network I/O beneath it.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::thread::{self, ScopedJoinHandle};

use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// All of this crate blocks. Only the etcd client and the stores enter this runtime.
pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    RUNTIME
        .get_or_init(|| Builder::new_multi_thread().worker_threads(2).enable_all().build())
        .as_ref()
        .map_err(|error| Error::failed(format!("cannot start the I/O threads: {error}")))
}

/// Runs `work` on every item at once, and returns the results in the order of the items.
pub(crate) fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<T> = items.into_iter().collect();
    if let Some(turns) = crate::runtime::current().order_of(items.len()) {
        let mut tasks: Vec<(usize, (usize, T))> =
            turns.into_iter().zip(items.into_iter().enumerate()).collect();
        tasks.sort_by_key(|(turn, _)| *turn);
        let results: BTreeMap<usize, R> = tasks.into_iter().map(|(_, (at, item))| (at, work(item))).collect();
        return results.into_values().collect();
    }
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<ScopedJoinHandle<'_, R>> =
            items.into_iter().map(|item| scope.spawn(move || work(item))).collect();
        threads.into_iter().map(join).collect()
    })
}

pub(crate) fn join<R>(thread: ScopedJoinHandle<'_, R>) -> R {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
