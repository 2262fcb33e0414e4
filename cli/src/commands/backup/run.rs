//! `backup run`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, Command, FromArgMatches};
use etcdplus_backup::boot::Etcd;
use etcdplus_backup::job::{Drills, Job, JobState, Limits, Monitor, Schedule, SecondStore};
use etcdplus_backup::protection::Expected;
use etcdplus_base::{Context, Error, FleetCluster, Result, Stop, usage};
use etcdplus_repository::Repository;

use super::copy::second_options;
use super::options::RecipientArgs;
use super::routine::RoutineArgs;
use crate::args::{Options, Scope, parse_span};
use crate::page::Board;
use crate::session::Session;

const FLUSH_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Args)]
pub(crate) struct RunArgs {
    /// When to back up: five cron fields, @hourly, @daily, @weekly, or '@every 30m'
    #[arg(long, env = "ETCDPLUS_SCHEDULE", value_name = "CRON")]
    schedule: Option<String>,
    /// Store every change too, so that any revision or moment can be restored [default schedule: @hourly]
    #[arg(long, env = "ETCDPLUS_CONTINUOUS", value_parser = BoolishValueParser::new())]
    continuous: bool,
    /// How far the stored changes may be behind the cluster [default: 5s]
    #[arg(long, env = "ETCDPLUS_FLUSH_INTERVAL", value_name = "DURATION", value_parser = parse_flush_interval)]
    flush_interval: Option<Duration>,
    /// Serve a page, /healthz and /metrics here
    #[arg(long, env = "ETCDPLUS_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// When to restore the newest backup into a real etcd, as a drill; it lies decrypted in --temp-dir
    #[arg(long, env = "ETCDPLUS_DRILL_SCHEDULE", value_name = "CRON")]
    drill_schedule: Option<String>,
    /// The etcd program for those drills
    #[arg(long, env = "ETCDPLUS_BOOT", value_name = "ETCD_BINARY")]
    boot: Option<PathBuf>,
    /// Take over from another copy of the job that has been silent for this long
    #[arg(long, env = "ETCDPLUS_TAKEOVER_AFTER", default_value = "1m", value_name = "DURATION", value_parser = parse_span)]
    takeover_after: Duration,
    #[command(flatten)]
    second: SecondStoreArgs,
    #[command(flatten)]
    recipients: RecipientArgs,
    #[command(flatten)]
    routine: RoutineArgs,
}

#[derive(Args)]
struct SecondStoreArgs {
    /// A second store, which follows the first
    #[arg(long, env = "ETCDPLUS_COPY_TO", value_name = "STORE")]
    copy_to: Option<String>,
    /// Its own settings and credentials
    #[arg(long, env = "ETCDPLUS_COPY_TO_ENV_FILE", value_name = "FILE")]
    copy_to_env_file: Option<PathBuf>,
    /// Prune nothing in the second store
    #[arg(long, env = "ETCDPLUS_COPY_KEEP_ALL", value_parser = BoolishValueParser::new())]
    copy_keep_all: bool,
}

impl SecondStoreArgs {
    /// Contacts nothing, so a store that is down does not keep the job from starting.
    fn open(&self, session: &Session, first: &Repository) -> Result<Option<SecondStore>> {
        require(self.copy_to_env_file.is_some(), "copy-to-env-file", self.copy_to.is_some(), "copy-to")?;
        let Some(location) = &self.copy_to else { return Ok(None) };
        if location.is_empty() {
            return Err(usage!("--copy-to is empty")
                .next("give it a store, or leave it out and unset ETCDPLUS_COPY_TO"));
        }
        let options =
            second_options(session, first, ("--copy-to", location), self.copy_to_env_file.as_deref())?;
        let repository = session.open(location, &options, None)?;
        Ok(Some(SecondStore { repository, is_pruned: !self.copy_keep_all }))
    }
}

fn parse_flush_interval(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(100)..=Duration::from_secs(24 * 3600);
    let span = humantime::parse_duration(text).ok().filter(|span| range.contains(span));
    span.ok_or_else(|| "it should be a duration from 100ms to 24h, such as 5s".to_owned())
}

/// clap cannot check this, since either setting may come from the cluster file.
fn require(has_one: bool, one: &str, has_other: bool, other: &str) -> Result<()> {
    match has_one && !has_other {
        true => Err(usage!("--{one} goes with --{other}")
            .next("give both, as flags or under [backup] in the cluster file")),
        false => Ok(()),
    }
}

/// All that the job of one cluster takes, with the general options.
pub(crate) fn job_flags() -> Command {
    RunArgs::augment_args(Options::augment_args(Command::new("job")))
}

impl RunArgs {
    pub(crate) fn of_cluster(
        fleet: &Session,
        cluster: &FleetCluster,
        scope: Scope,
    ) -> Result<(Session, Self)> {
        let (session, matches) = fleet.for_cluster(cluster, job_flags(), scope)?;
        Ok((session, Self::from_arg_matches(&matches).map_err(Error::usage)?))
    }

    pub(super) fn listen(&self) -> Option<&str> {
        self.listen.as_deref()
    }

    /// In a fleet, each cluster's moments are its own.
    pub(crate) fn expected(&self) -> Result<Expected> {
        let schedule = |text: &str| -> Result<Schedule> {
            let schedule = Schedule::parse(text, self.routine.retention.policy().timezone)?;
            Ok(FleetCluster::current().iter().fold(schedule, |schedule, it| schedule.spread_by(&it.name)))
        };
        Ok(Expected {
            backups: schedule(self.schedule.as_deref().unwrap_or("@hourly"))?,
            drills: self.drill_schedule.as_deref().map(schedule).transpose()?,
            flush_interval: self.continuous.then(|| self.flush_interval.unwrap_or(FLUSH_INTERVAL)),
        })
    }

    /// Fails on a wrong setting, and otherwise hands over the job, which `stop` ends.
    pub(crate) fn with_job<T>(
        &self,
        session: &Session,
        limits: &Limits,
        stop: Stop,
        work: impl FnOnce(&Job<'_>, Arc<Monitor>) -> Result<T>,
    ) -> Result<T> {
        session.cluster_file()?;
        if self.schedule.is_none() && !self.continuous {
            return Err(usage!("nothing says when to back up").next(
                "give --schedule or --continuous, or set one of them under [backup] in the cluster file",
            ));
        }
        require(self.flush_interval.is_some(), "flush-interval", self.continuous, "continuous")?;
        require(self.drill_schedule.is_some(), "drill-schedule", self.boot.is_some(), "boot")?;
        require(self.boot.is_some(), "boot", self.drill_schedule.is_some(), "drill-schedule")?;
        let routine = self.routine.routine(self.recipients.options(session)?, session)?;
        let Expected { backups, drills, flush_interval } = self.expected()?;
        let drills = drills.zip(self.boot.as_deref().map(Etcd::at).transpose()?);
        let context = &Context { stop, ..self.routine.context(session)? };
        let repository = &session.repository_to_change()?.sparing_requests(context.temp_dir.clone());
        let name = FleetCluster::current().map(|cluster| cluster.name.clone());
        let monitor = Arc::new(Monitor::new(self.routine.metrics_file.clone(), name.as_deref()));
        let job = Job {
            schedule: backups,
            continuous: flush_interval,
            context,
            connect: &|| session.connector_anew(),
            repository,
            second: self.second.open(session, repository)?,
            monitor: &monitor,
            routine,
            drills: drills.map(|(schedule, etcd)| Drills { schedule, etcd }),
            limits,
            takeover_after: self.takeover_after,
            state: &JobState::default(),
        };
        job.prepare()?;
        work(&job, monitor.clone())
    }

    pub(super) fn run(&self, session: &Session) -> Result<()> {
        self.with_job(session, &Limits::of_one_cluster(), Stop::default(), |job, monitor| {
            job.context.stop.on_signals()?;
            Arc::new(Board::One(name_of(session.options.cluster.as_deref()), monitor))
                .serve(self.listen())?;
            job.run(|outcome| exit_with(outcome, session))
        })
    }
}

/// `init` calls every file cluster.toml, so its folder tells more.
pub(crate) fn name_of(file: Option<&Path>) -> String {
    let file = file.and_then(|file| std::path::absolute(file).ok()).unwrap_or_default();
    let name = file.file_stem().filter(|stem| *stem != "cluster").or_else(|| file.parent()?.file_name());
    name.map_or("etcd".to_owned(), |name| name.to_string_lossy().into_owned())
}

pub(super) fn say_stopped(session: &Session) -> Result<()> {
    session.output.result(&serde_json::json!({ "stopped": true }), |_| "Stopped".to_owned())
}

/// Ends the process without waiting for its threads.
pub(super) fn exit_with(outcome: Result<()>, session: &Session) {
    let outcome = outcome.and_then(|()| say_stopped(session));
    let outcome = outcome.inspect_err(|error| session.output.error(error, session.options.log_format));
    std::process::exit(outcome.is_err().into())
}
