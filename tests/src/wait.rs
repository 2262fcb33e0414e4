//! Waiting for a condition: the only place in the tests that polls.

use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take. It only ends tests that are already lost, so it allows for a crowded machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

/// What a condition returns: `bool`, `Option`, or a `Result` whose last error explains a timeout.
pub trait Attempt {
    type Value;

    fn into_result(self) -> Result<Self::Value, String>;
}

impl Attempt for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Attempt for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "not yet".to_owned())
    }
}

impl<T, E: Display> Attempt for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|error| error.to_string())
    }
}

/// Tries `condition` until it holds, and returns its value. `description` completes "waiting until ...".
#[track_caller]
pub fn wait_until<A: Attempt>(description: &str, condition: impl FnMut() -> A) -> A::Value {
    wait_within(PATIENCE, description, condition)
}

/// [`wait_until`], for work that may need more than [`PATIENCE`].
#[track_caller]
pub fn wait_within<A: Attempt>(
    limit: Duration,
    description: &str,
    mut condition: impl FnMut() -> A,
) -> A::Value {
    let start = Instant::now();
    loop {
        match condition().into_result() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > limit => {
                panic!("gave up after {limit:?} of waiting until {description}; last seen: {last}")
            }
            Err(_) => sleep((start.elapsed() / 10).clamp(SHORTEST_PAUSE, Duration::from_millis(100))),
        }
    }
}
