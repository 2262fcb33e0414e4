//! All that a job tells the outside: its metrics, its problems, and whether the cluster is protected.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use chrono::{DateTime, Utc};
use etcdplus_base::{Error, Result, failed};
use etcdplus_client::Connector;
use etcdplus_repository::{BackupId, Manifest, Proof, Repository, is_plausible};
use parking_lot::Mutex;

use super::metrics::{Metrics, Value, latest_plausible, seconds};
use super::schedule::Schedule;
use super::sight::bring_up_to_date;
use crate::Lag;
use crate::follow::Role;
use crate::protection::{Check, Expected, Protection, Sight};

pub(super) const BACKUP: &str = "backup";
pub(super) const LATEST: &str = "latest";
pub(super) const CHANGES: &str = "changes";
pub(super) const DRILL: &str = "drill";

/// It exists before anything else can fail, so that those failures show, too.
pub struct Monitor {
    pub(crate) metrics: Metrics,
    pub(super) file: Option<PathBuf>,
    last_good: Mutex<Option<BackupId>>,
    /// Once a job runs. The gauge says whether the cluster is protected.
    job: OnceLock<(Expected, Value)>,
    /// Why none runs.
    wrong_settings: Mutex<Option<Error>>,
    sight: Mutex<Sight>,
    /// With `--continuous`, what the follower knows now.
    pub(super) lag: Mutex<Option<Lag>>,
    /// Until when the last look vouches for the store.
    sight_expires_at: Mutex<Option<DateTime<Utc>>>,
}

impl Monitor {
    /// In a fleet, each metric has the label `cluster`.
    pub fn new(metrics_file: Option<PathBuf>, cluster: Option<&str>) -> Self {
        Self {
            metrics: Metrics::resume(metrics_file.as_deref(), cluster),
            file: metrics_file,
            last_good: Mutex::default(),
            job: OnceLock::new(),
            wrong_settings: Mutex::default(),
            sight: Mutex::new(Sight::of_nothing(&failed!("the job has not looked yet"))),
            lag: Mutex::default(),
            sight_expires_at: Mutex::default(),
        }
    }

    /// For a cluster whose job has not started. Its metrics are 0, so that alerts fire.
    pub fn without_job(cluster: &str) -> Self {
        let monitor = Self::new(None, Some(cluster));
        monitor.add_protected();
        monitor.note_wrong_settings(failed!("its job is starting"));
        monitor
    }

    /// A job that runs goes on with its earlier settings.
    pub fn note_wrong_settings(&self, error: Error) {
        *self.wrong_settings.lock() = Some(error);
    }

    fn add_protected(&self) -> Value {
        self.metrics.add("cluster_protected", "1 if this job can show that the cluster is protected")
    }

    pub(super) fn begin(&self, expected: Expected) {
        let metrics = &self.metrics;
        metrics.set_problem(BACKUP, Some("the first run is not over yet".to_owned()));
        metrics.backup_interval.set(expected.backups.longest_period().as_secs_f64());
        metrics
            .drill_interval
            .set(expected.drills.as_ref().map_or(0.0, |it| it.longest_period().as_secs_f64()));
        self.job.get_or_init(|| (expected, self.add_protected()));
    }

    pub fn failed(&self, error: &Error) {
        self.metrics.failures.inc();
        self.metrics.last_run_succeeded.set(0.0);
        self.metrics.set_problem(BACKUP, Some(error.in_one_line()));
        self.publish();
    }

    /// The last backup that was seen to be good, and of this very cluster.
    pub(super) fn last_good(&self) -> Option<BackupId> {
        self.last_good.lock().clone()
    }

    pub(super) fn succeeded(&self, manifest: &Manifest) {
        *self.last_good.lock() = Some(manifest.id.clone());
        self.metrics.note_good_backup(manifest);
        self.metrics.last_run_succeeded.set(1.0);
        self.metrics.set_problem(BACKUP, None);
        self.publish();
    }

    /// Takes up the drills that anyone has recorded, and returns the last.
    pub(super) fn observe_drills(&self, repository: &Repository) -> Result<Option<Proof>> {
        let mut proofs = repository.proofs()?;
        proofs.retain(|proof| is_plausible(proof.drilled_at));
        if let Some(passed) = proofs.iter().rfind(|proof| proof.passed) {
            self.metrics.last_proof.set(seconds(passed.drilled_at));
        }
        Ok(proofs.pop())
    }

    pub(super) fn observe_certificates(&self, connector: &Connector) {
        let certificates = connector.certificates_seen_by_clients();
        self.metrics.note_certificates(&certificates);
        self.sight.lock().note_certificates(&certificates);
    }

    /// A job that hangs must not go on showing what it once saw, so this holds only `for_at_most`.
    pub(super) fn observe(&self, seen: Sight, for_at_most: Duration) {
        let mut sight = self.sight.lock();
        *sight = Sight { certificate: sight.certificate.take(), ..seen };
        *self.sight_expires_at.lock() = Some(Utc::now() + for_at_most);
    }

    pub(super) fn publish(&self) {
        if let Some(Err(error)) = self.file.as_ref().map(|file| Metrics::write(&self.metrics_text(), file)) {
            tracing::warn!("the metrics file was not written: {error}");
        }
    }

    pub fn metrics_text(&self) -> String {
        if let Some((_, protected)) = self.job.get() {
            protected.set(f64::from(u8::from(self.protection("").protected)));
        }
        self.metrics.text()
    }

    /// `/healthz` fails while there are any.
    pub fn problems(&self) -> Vec<String> {
        let own = self.metrics.problems().into_iter().map(|(part, problem)| format!("{part}: {problem}"));
        let overdue = self.job.get().and_then(|(it, _)| overdue(&self.metrics, &it.backups, Utc::now()));
        let settings = self.wrong_settings.lock().as_ref().map(Error::in_one_line);
        own.chain(overdue).chain(settings).collect()
    }

    pub fn protection(&self, name: &str) -> Protection {
        let (settings, now) = (self.wrong_settings.lock().clone(), Utc::now());
        let Some((expected, _)) = self.job.get() else {
            return Protection::of_wrong_settings(
                name,
                &settings.unwrap_or_else(|| failed!("it has no job")),
            );
        };
        let mut sight = self.sight.lock().clone();
        sight.problems.extend(settings.map(|error| (Check::Settings, error.with_next_step())));
        for (part, problem) in self.metrics.problems().into_iter().filter(|(part, _)| *part != LATEST) {
            let check = if part == CHANGES { Check::ChangesLagging } else { Check::Job };
            sight.problems.push((check, format!("{part}: {problem}")));
        }
        if self.sight_expires_at.lock().is_some_and(|at| at < now) {
            let problem = "the job's look at the cluster and the store does not end";
            sight.problems.push((Check::Job, problem.to_owned()));
        }
        let lag = self.lag.lock().clone();
        if let Some((lag, flush_interval)) = lag.as_ref().zip(expected.flush_interval) {
            bring_up_to_date(&mut sight, lag, flush_interval, now);
        }
        let mut protection = sight.judge(name, expected, now);
        // A copy that stands by knows only when it last saw changes stored.
        protection
            .lost_revisions
            .take_if(|lost| *lost > 0 && lag.is_some_and(|lag| lag.role != Role::Storing));
        protection
    }
}

/// The run that is due may still be under way, but not the one before it. This goes by the clock alone,
/// so it also shows a job that hangs.
fn overdue(metrics: &Metrics, schedule: &Schedule, now: DateTime<Utc>) -> Option<String> {
    match schedule.at_or_before(now).and_then(|due| schedule.before(due)) {
        Ok(due) if (seconds(due)..=latest_plausible(now)).contains(&metrics.last_success.get()) => None,
        Ok(due) => Some(format!("no good backup is known since the one due at {}", due.format("%F %T UTC"))),
        Err(error) => Some(error.message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_reports_nothing_becomes_unhealthy_by_the_clock() {
        let (metrics, schedule) =
            (Metrics::resume(None, None), Schedule::parse("@hourly", chrono_tz::UTC).unwrap());
        let at = |time: &str| format!("2026-12-25T{time}Z").parse::<DateTime<Utc>>().unwrap();
        assert!(overdue(&metrics, &schedule, at("06:00:00")).is_some());
        metrics.last_success.set(seconds(at("06:00:01")));
        assert!(overdue(&metrics, &schedule, at("07:59:59")).is_none());
        assert!(overdue(&metrics, &schedule, at("08:00:00")).is_some());
        assert!(overdue(&metrics, &schedule, at("03:00:00")).is_some(), "the clock was set back");
    }
}
