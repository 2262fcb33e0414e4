//! Runs each of the job's tasks on a thread of its own, until it is asked to stop.

use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use etcdplus_base::{Result, Stop, parallel};
use etcdplus_repository::Included;

use super::task::CLOCK_CHECK;
use super::{Job, backups};
use crate::protection::Expected;

/// Below the 30 s that Kubernetes allows between SIGTERM and SIGKILL.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a job that is through with its own store waits for the second to take the last changes.
const COPY_TIMEOUT: Duration = Duration::from_secs(2);
/// From the request to stop until a job has ended, or has called `abandon`.
pub const LONGEST_STOP: Duration = STOP_TIMEOUT.saturating_add(COPY_TIMEOUT);

impl Job<'_> {
    /// Fails on a wrong configuration.
    pub fn prepare(&self) -> Result<()> {
        (self.connect)()?;
        self.drills.as_ref().map(|drills| drills.check(self)).transpose()?;
        if self.routine.options.files.is_some() && self.routine.options.recipients.is_empty() {
            let is_encrypted =
                self.repository.catalog_for_writing().map_or(true, |catalog| catalog.is_encrypted());
            (!is_encrypted)
                .then(|| Included::require_encryption(&self.routine.options.recipients))
                .transpose()?;
        }
        self.monitor.begin(Expected {
            backups: self.schedule.clone(),
            drills: self.drills.as_ref().map(|drills| drills.schedule.clone()),
            flush_interval: self.continuous,
        });
        Ok(())
    }

    /// Runs until it is stopped. `abandon` is called when a run does not heed the stop, as when the store hangs. Unless
    /// that ends the process, this goes on waiting.
    pub fn run(&self, abandon: impl FnOnce(Result<()>)) -> Result<()> {
        let all_stored = &Stop::default();
        thread::scope(|scope| {
            let copying = self.copier().map(|copier| copier.start(scope, all_stored)).unwrap_or_default();
            let end_copying = all_stored.when_dropped();
            let mut loops: Vec<ScopedJoinHandle<'_, Result<()>>> = vec![
                parallel::spawn(scope, || self.repeat(&self.schedule, backups::Backups(self))),
                parallel::spawn(scope, || self.keep_checking()),
            ];
            if let Some(drills) = &self.drills {
                loops.push(parallel::spawn(scope, || self.repeat(&drills.schedule, drills.task(self))));
            }
            if let Some(flush_interval) = self.continuous {
                loops.push(parallel::spawn(scope, move || self.follow(flush_interval)));
            }
            while !self.context.stop.wait(CLOCK_CHECK) {}

            if !end_within(&loops, STOP_TIMEOUT) {
                tracing::warn!("abandoning the run that is under way; no listed backup is harmed");
                abandon(self.state.lag.lock().require_all_stored());
                return Ok(());
            }
            let outcome = loops.into_iter().try_for_each(parallel::join);
            drop(end_copying);
            if !end_within(&copying, COPY_TIMEOUT) {
                tracing::warn!("abandoning the copy that is under way; the next start takes it up");
                abandon(outcome.clone());
            }
            outcome
        })
    }
}

fn end_within<T>(threads: &[ScopedJoinHandle<'_, T>], limit: Duration) -> bool {
    let deadline = Instant::now() + limit;
    while !threads.iter().all(ScopedJoinHandle::is_finished) {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(10));
    }
    true
}
