//! The job's continuous backup: the follower, and its metrics.

use std::thread;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use etcdplus_base::{Result, parallel};
use prometheus_client::metrics::counter::Counter;

use super::Job;
use super::metrics::{Metrics, Value, seconds};
use super::monitor::CHANGES;
use crate::follow::Role;
use crate::{Follower, Lag};

const REFRESH: Duration = Duration::from_millis(200);
/// How often the metrics file is written.
const PUBLISH: Duration = Duration::from_secs(15);
/// How much more than the flush interval the store may be behind before `/healthz` fails. It covers a failover.
const TOLERATED_LAG: Duration = Duration::from_secs(60);

impl Job<'_> {
    pub fn with_follower<T>(&self, flush_interval: Duration, work: impl FnOnce(&Follower<'_>) -> T) -> T {
        work(&Follower {
            context: self.context,
            repository: self.repository,
            options: &self.routine.options,
            flush_interval,
            connect: &|| self.reach().map(|(connector, _)| connector),
            backup_after: &|cluster_id, known| self.backup_after(cluster_id, known),
            claim: &|cluster_id| self.claim_changes(cluster_id),
            read_keys: &|read| self.limits.key_reads.take(&self.context.stop).map(|_slot| read()),
            buffers: &self.limits.buffers,
            lag: &self.state.lag,
            feed: &self.state.feed,
        })
    }

    /// Runs until the job is stopped.
    pub(super) fn follow(&self, flush_interval: Duration) -> Result<()> {
        let stop = &self.context.stop;
        let mut gauges = Gauges::register(&self.monitor.metrics);
        gauges.flush_interval.set(flush_interval.as_secs_f64());
        let mut report = || {
            let lag = self.state.lag.lock().clone();
            // A copy that stands by learns only now and then what is stored.
            let unseen = if lag.role == Role::Storing { Duration::ZERO } else { self.takeover_after };
            gauges.show(&lag, flush_interval + unseen, &self.monitor.metrics);
            *self.monitor.lag.lock() = Some(lag);
        };
        thread::scope(|scope| {
            let following = parallel::spawn(scope, || {
                let _stop_all = stop.when_dropped();
                let outcome = self.with_follower(flush_interval, |follower| follower.run());
                outcome.map(|()| self.release_changes())
            });
            let mut published = Instant::now();
            report();
            while !stop.wait(REFRESH) {
                report();
                if published.elapsed() >= PUBLISH {
                    self.monitor.publish();
                    published = Instant::now();
                }
            }
            parallel::join(following)
        })
    }
}

struct Gauges {
    following: Value,
    storing: Value,
    flush_interval: Value,
    lag_seconds: Value,
    lag_revisions: Value,
    stored_revision: Value,
    stored_until: Value,
    histories_started: Counter,
    failures: Counter,
    /// The last `stored_until`, and when it was first seen, by a clock that nobody can set.
    seen: (Option<DateTime<Utc>>, Instant),
}

impl Gauges {
    fn register(metrics: &Metrics) -> Self {
        Self {
            following: metrics.add("changes_following", "1 while a watch is open"),
            storing: metrics
                .add("changes_storing", "1 if this copy stores the changes, and 0 if it stands by"),
            flush_interval: metrics.add("changes_flush_interval_seconds", "How far the store may be behind"),
            lag_seconds: metrics.add("changes_lag_seconds", "For how long writes may have gone unstored"),
            lag_revisions: metrics
                .add("changes_lag_revisions", "Revisions that are known of, but not stored"),
            stored_revision: metrics
                .add("changes_stored_revision", "The last revision that this job has stored"),
            stored_until: metrics
                .add("changes_stored_until_timestamp_seconds", "Every write before this time is stored"),
            histories_started: metrics.add("changes_histories_started", "Starts from a new full backup"),
            failures: metrics
                .add("changes_failures", "Broken watches, and failed attempts to connect or store"),
            seen: (None, Instant::now()),
        }
    }

    fn show(&mut self, lag: &Lag, flush_interval: Duration, metrics: &Metrics) {
        if self.seen.0 != lag.stored_until {
            self.seen = (lag.stored_until, Instant::now());
        }
        let by_the_clock = lag.stored_until.and_then(|time| (Utc::now() - time).to_std().ok());
        let behind = by_the_clock.unwrap_or_default().max(self.seen.1.elapsed());
        self.following.set(f64::from(u8::from(lag.is_following)));
        self.storing.set(f64::from(u8::from(lag.is_following && lag.role == Role::Storing)));
        self.lag_seconds.set(behind.as_secs_f64());
        self.lag_revisions.set((lag.cluster_revision - lag.stored_revision).max(0) as f64);
        self.stored_revision.set(lag.stored_revision as f64);
        self.stored_until.set(lag.stored_until.map_or(0.0, |time| seconds(time.min(Utc::now()))));
        self.histories_started.inc_by(lag.histories_started - self.histories_started.get());
        self.failures.inc_by(lag.failures - self.failures.get());
        let problem = match lag.stored_until {
            None => Some("they are not being followed yet".to_owned()),
            Some(time) if behind > flush_interval.saturating_add(TOLERATED_LAG) => {
                Some(format!("those since {} may not be stored", time.format("%F %T UTC")))
            }
            Some(_) => None,
        };
        metrics.set_problem(CHANGES, problem);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_grows_after_the_clock_was_set_back() {
        let metrics = Metrics::resume(None, None);
        let mut gauges = Gauges::register(&metrics);
        let lag = Lag { stored_until: Some(Utc::now() + chrono::TimeDelta::days(1)), ..Lag::default() };
        gauges.show(&lag, Duration::ZERO, &metrics);
        assert!(metrics.problems().is_empty());

        let waited = TOLERATED_LAG + Duration::from_secs(1);
        gauges.seen.1 -= waited;
        gauges.show(&lag, Duration::ZERO, &metrics);
        assert!(gauges.lag_seconds.get() >= waited.as_secs_f64());
        assert!(gauges.stored_until.get() <= seconds(Utc::now()));
        assert_eq!(metrics.problems().len(), 1);
    }
}
