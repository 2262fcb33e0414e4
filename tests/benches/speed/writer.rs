//! One client that writes without a pause, and how long each write took.

use std::thread;
use std::time::Instant;

use etcdplus_tests::Client;

/// In milliseconds, from a write's first try to the answer that acknowledged it.
pub(crate) fn write_times_during(client: &Client, work: impl FnOnce() + Send) -> Vec<f64> {
    let value = vec![b'v'; 500];
    thread::scope(|scope| {
        let work = scope.spawn(work);
        let (mut times, mut start) = (Vec::new(), Instant::now());
        while !work.is_finished() {
            if client.try_call(async |mut etcd| etcd.put("/writer", value.as_slice(), None).await).is_ok() {
                times.push(start.elapsed().as_secs_f64() * 1000.0);
                start = Instant::now();
            }
        }
        times.push(start.elapsed().as_secs_f64() * 1000.0);
        times
    })
}
