//! Threads for the work, and one runtime for the network I/O beneath it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::thread::{self, Scope, ScopedJoinHandle};

use rustix::process::{Resource, getrlimit};
use tokio::runtime::{Builder, Runtime};

use crate::{FleetCluster, Result, failed};

/// All of this crate blocks. Only the etcd client and the stores enter this runtime.
pub fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    RUNTIME
        .get_or_init(|| Builder::new_multi_thread().worker_threads(2).enable_all().build())
        .as_ref()
        .map_err(|error| failed!("cannot start the I/O threads: {error}"))
}

/// Runs `work` on every item at once, and returns the results in the order of the items.
pub fn map<T: Send, R: Send>(items: impl IntoIterator<Item = T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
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
            items.into_iter().map(|item| spawn(scope, move || work(item))).collect();
        threads.into_iter().map(join).collect()
    })
}

/// The new thread works on the same [`FleetCluster`] as this one.
pub fn spawn<'s, R: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> R + Send + 's,
) -> ScopedJoinHandle<'s, R> {
    scope.spawn(FleetCluster::inherited(work))
}

/// Runs `work` on a thread that ends with it. A thread that lives on would keep all the stack that `work` has touched.
pub fn apart<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| join(spawn(scope, work)))
}

pub fn join<R>(thread: ScopedJoinHandle<'_, R>) -> R {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// How many requests to a store are under way at once.
const WINDOW: u64 = 128;
/// How many bytes they may bring, unless one alone brings more.
const WINDOW_LEN: u64 = 16 << 20;
/// Rust's default.
const STACK_LEN: u64 = 2 << 20;

/// `ulimit -d` counts each thread's whole stack. The window's stacks get a quarter of it.
fn window() -> usize {
    let limit = getrlimit(Resource::Data).current.unwrap_or(u64::MAX);
    (limit / 4 / STACK_LEN).min(WINDOW) as usize
}

/// Runs `work` on the items ahead of `consume`, which gets the results in order. It ends at the first error of `consume`.
pub fn ahead<'a, T: Sync, R: Send>(
    items: &'a [T],
    len: impl Fn(&T) -> u64,
    work: impl Fn(&T) -> R + Sync,
    mut consume: impl FnMut(&'a T, R) -> Result<()>,
) -> Result<()> {
    if items.len() < 2 || crate::runtime::current().order_of(1).is_some() {
        return items.iter().try_for_each(|item| consume(item, work(item)));
    }
    thread::scope(|scope| {
        let (mut waiting, work, window) = (items.iter().peekable(), &work, window());
        let (mut running, mut load): (VecDeque<(&T, ScopedJoinHandle<'_, R>)>, u64) = Default::default();
        loop {
            while let Some(item) = waiting.next_if(|item| {
                running.is_empty() || (running.len() < window && load.saturating_add(len(item)) <= WINDOW_LEN)
            }) {
                let thread =
                    thread::Builder::new().spawn_scoped(scope, FleetCluster::inherited(move || work(item)));
                // A container may allow only a few threads.
                let Ok(thread) = thread else {
                    running.drain(..).try_for_each(|(item, thread)| consume(item, join(thread)))?;
                    load = consume(item, work(item)).map(|()| 0)?;
                    continue;
                };
                load += len(item);
                running.push_back((item, thread));
            }
            let Some((item, thread)) = running.pop_front() else { return Ok(()) };
            load -= len(item);
            consume(item, join(thread))?;
        }
    })
}

/// Runs both at once.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    if crate::runtime::current().order_of(1).is_some() {
        return (first(), second());
    }
    thread::scope(|scope| {
        let first = spawn(scope, first);
        let second = second();
        (join(first), second)
    })
}
