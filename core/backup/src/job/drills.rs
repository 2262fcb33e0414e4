//! The job's drills.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_base::{Command, Error, ErrorKind, Result, failed, usage};
use etcdplus_repository::LATEST;
use etcdplus_repository::source::{Reference, Source};

use super::Job;
use super::claim::Claims;
use super::monitor::DRILL;
use super::settings::Drills;
use super::task::Task;
use crate::boot::drill;

pub(super) const BACKUP_AWAITED: TimeDelta = TimeDelta::minutes(10);

impl Drills {
    pub(super) fn check(&self, job: &Job<'_>) -> Result<()> {
        if !job.routine.options.recipients.is_empty() && job.context.identities.is_empty() {
            return Err(usage!("a drill of encrypted backups needs a private key").next(format!(
                "give --identity, or drill on another host with `{}`",
                Command::Verify.with(["--boot", "etcd"])
            )));
        }
        job.context.scratch_file().map(drop)
    }

    pub(super) fn task<'a>(&'a self, job: &'a Job<'a>) -> impl Task {
        Drilling { job, drills: self }
    }
}

pub(super) struct Drilling<'a> {
    job: &'a Job<'a>,
    drills: &'a Drills,
}

impl Drilling<'_> {
    /// Whether anyone has recorded a drill since `due`. One that failed is over as well, and stays a problem.
    fn is_drilled(&self, due: DateTime<Utc>) -> Result<bool> {
        let monitor = self.job.monitor;
        let last = monitor.observe_drills(self.job.repository)?.filter(|proof| proof.drilled_at >= due);
        if let Some(proof) = &last {
            let problem = (!proof.passed).then(|| format!("backup {} failed its drill", proof.backup));
            monitor.metrics.set_problem(DRILL, problem);
            monitor.publish();
        }
        Ok(last.is_some())
    }

    fn drill(&self, source: &Source) -> Result<()> {
        let _slot = self.job.limits.drills.take(&self.job.context.stop)?;
        let verification =
            drill(self.job.context, source, &self.drills.etcd, None).map(|(verification, _)| verification)?;
        if verification.drill.is_some_and(|drill| !drill.recorded) {
            return Err(failed!("{source} passed, but the proof could not be recorded"));
        }
        tracing::info!("{source} passed its drill");
        Ok(())
    }
}

impl Task for Drilling<'_> {
    const NAME: &'static str = DRILL;
    const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

    fn attempt(&mut self, due: DateTime<Utc>, claims: &mut Option<Claims>) -> Result<bool> {
        let job = self.job;
        if job.leaves_to_another(&self.drills.schedule, due)? {
            return Ok(false);
        } else if self.is_drilled(due)? {
            job.state.check.lock().is_called_for = true;
            return Ok(true);
        }
        if job.repository.entries()?.is_empty() {
            return Ok(false);
        }
        let own = job
            .repository
            .clone()
            .of_cluster(&job.reach().map(|(_, health)| health.identity()).unwrap_or_default());
        let source = Source::resolve(job.context, &Reference::to(LATEST), Some(&own))?;
        // Where a backup is due at the same moment, that is the one to drill.
        let awaited = job.schedule.at_or_before(due)?;
        if source.moment().is_some_and(|moment| moment.time < awaited) && Utc::now() < due + BACKUP_AWAITED {
            return Ok(false);
        }
        let task = job.repository.cluster_id.map_or(DRILL.to_owned(), |id| format!("{DRILL}-{id}"));
        let claims =
            claims.get_or_insert_with(|| Claims::new(job.repository, &task, due, job.takeover_after));
        let drill = || if self.is_drilled(due)? { Ok(()) } else { self.drill(&source) };
        let outcome = claims.try_holding(drill, |()| true);
        job.state.check.lock().is_called_for |= !matches!(outcome, Ok(None));
        match outcome {
            Ok(None) => Ok(false),
            Err(error) if error.kind != ErrorKind::Damaged => Err(error),
            Err(error) if !self.is_drilled(due)? => Err(error),
            Err(error) => {
                tracing::error!(next = error.next, "the drill failed: {error}");
                self.failed(&error);
                Ok(true)
            }
            Ok(Some(())) => self.is_drilled(due),
        }
    }

    fn failed(&self, error: &Error) {
        let monitor = self.job.monitor;
        monitor.metrics.drill_failures.inc();
        monitor.metrics.set_problem(DRILL, Some(error.message.clone()));
        monitor.publish();
    }
}
