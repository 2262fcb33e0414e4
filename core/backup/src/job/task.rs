//! Repeats a task on its schedule, and retries it until it is done.

use std::time::Duration;

use chrono::{DateTime, Utc};
use etcdplus_base::{Error, Result, wait};

use super::Job;
use super::claim::Claims;
use super::schedule::Schedule;

pub(super) const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A sleep does not notice that the clock was set or the machine suspended.
pub(super) const CLOCK_CHECK: Duration = Duration::from_secs(15);

/// Something that the job does once for each moment of a schedule.
pub(super) trait Task {
    const NAME: &'static str;
    /// Between two attempts.
    const LONGEST_PAUSE: Duration;

    /// Returns whether the run that was due then is over, here or at another copy. If not, it is called again.
    fn attempt(&mut self, due: DateTime<Utc>, claims: &mut Option<Claims>) -> Result<bool>;

    fn failed(&self, error: &Error);
}

impl Job<'_> {
    /// Starts with the last moment that has passed, which catches up a missed run. Runs never overlap, and
    /// however many moments pass during one, a single run follows.
    pub(super) fn repeat<T: Task>(&self, schedule: &Schedule, mut task: T) -> Result<()> {
        let stop = &self.context.stop;
        // A job that has lost one of its threads must not live on.
        let _stop_all = stop.when_dropped();
        while !stop.is_requested() {
            let now = Utc::now();
            let (due, next) = (schedule.at_or_before(now)?.min(now), schedule.after(now)?);
            let mut claims: Option<Claims> = None;
            let mut next_pause = wait::pauses(FIRST_PAUSE, T::LONGEST_PAUSE);
            while self.is_between(due, next) {
                match task.attempt(due, &mut claims) {
                    Ok(true) => {
                        tracing::info!("the next {} is due at {}", T::NAME, next.format("%F %T UTC"));
                        break;
                    }
                    Ok(false) => self.sleep(next_pause().min(self.takeover_after / 4), next),
                    Err(_) if stop.is_requested() => break,
                    Err(error) => {
                        tracing::error!(
                            next = error.next,
                            "the {} failed, and will be tried again: {}",
                            T::NAME,
                            error.in_one_line()
                        );
                        task.failed(&error);
                        self.sleep(next_pause(), next);
                    }
                }
            }
            while self.is_between(due, next) {
                self.sleep(CLOCK_CHECK, next);
            }
        }
        Ok(())
    }

    /// A copy that stands by gives the one that stores a head start, which spares the store their race.
    pub(super) fn leaves_to_another(&self, schedule: &Schedule, due: DateTime<Utc>) -> Result<bool> {
        let half_a_period = ((schedule.after(due)? - due) / 2).to_std().unwrap_or_default();
        Ok(self.is_relieved() && Utc::now() < due + self.takeover_after.min(half_a_period))
    }

    /// False, too, once the job is stopped.
    fn is_between(&self, due: DateTime<Utc>, next: DateTime<Utc>) -> bool {
        (due..next).contains(&Utc::now()) && !self.context.stop.is_requested()
    }

    fn sleep(&self, pause: Duration, at_most_until: DateTime<Utc>) {
        self.context.stop.wait(pause.min((at_most_until - Utc::now()).to_std().unwrap_or_default()));
    }
}
