//! Clients that write without a pause, and how long each write took.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use etcdplus_tests::Client;

/// In milliseconds, from a write's first try to the answer that acknowledged it.
pub(crate) fn write_times_during(clients: &[Client], work: impl FnOnce()) -> Vec<f64> {
    let (value, is_over) = (vec![b'v'; 500], AtomicBool::new(false));
    let write = |client: &Client| {
        let (mut times, mut start) = (Vec::new(), Instant::now());
        while !is_over.load(Ordering::Relaxed) {
            if client.try_call(async |mut etcd| etcd.put("/writer", value.as_slice(), None).await).is_ok() {
                times.push(start.elapsed().as_secs_f64() * 1000.0);
                start = Instant::now();
            }
        }
        times.push(start.elapsed().as_secs_f64() * 1000.0);
        times
    };
    thread::scope(|scope| {
        let writers = Vec::from_iter(clients.iter().map(|client| scope.spawn(|| write(client))));
        let worked = catch_unwind(AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        worked.unwrap();
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    })
}
