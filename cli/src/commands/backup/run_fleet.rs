//! `backup run --fleet`: a job for each file in a folder. All that a cluster needs happens on its own threads, even
//! reading its file, so that one that hangs holds up no other.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use clap::Args;
use etcdplus_backup::job::{LONGEST_STOP, Limits, Monitor};
use etcdplus_base::{Error, FleetCluster, Result, Stop, failed, parallel, wait};
use parking_lot::Mutex;

use super::run::{RunArgs, exit_with, say_stopped};
use crate::args::Scope as Settings;
use crate::commands::failures::fail_with_last;
use crate::fleet::{self, ONE_CLUSTER};
use crate::page::Board;
use crate::session::Session;

const REREAD: Duration = Duration::from_secs(1);
/// What is wrong may lie outside the file, as a key that is missing does.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(crate) struct JobArgs {
    /// Back up a cluster for each NAME.toml here; a file wins over flags
    #[arg(long, value_name = "DIR", conflicts_with_all = ONE_CLUSTER, conflicts_with_all = ["copy_to", "ping_url", "metrics_file"])]
    fleet: Option<PathBuf>,
    /// How many of them are backed up at once
    #[arg(long, value_name = "N", default_value = "4", requires = "fleet")]
    parallel_backups: NonZeroUsize,
    /// How many are drilled at once
    #[arg(long, value_name = "N", default_value = "1", requires = "fleet")]
    parallel_drills: NonZeroUsize,
    #[command(flatten)]
    each: RunArgs,
}

struct Fleet<'a> {
    session: &'a Session,
    limits: Limits,
    board: Arc<Board>,
    stop: Stop,
    /// Of the jobs that could not store their last changes.
    errors: Mutex<Vec<Error>>,
}

/// A thread, which is stopped when this is dropped.
struct Running<'s> {
    stop: Stop,
    thread: ScopedJoinHandle<'s, ()>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.stop.request();
    }
}

pub(super) fn run(args: &JobArgs, session: &Session) -> Result<()> {
    session.reject_dry_run()?;
    let limits = || Limits::of_fleet(args.parallel_backups.get(), args.parallel_drills.get());
    match &args.fleet {
        Some(dir) => run_all(dir, limits(), args.each.listen(), session)?,
        None => args.each.run(session)?,
    }
    say_stopped(session)
}

fn run_all(dir: &Path, limits: Limits, listen: Option<&str>, session: &Session) -> Result<()> {
    if fleet::clusters_in(dir)?.is_empty() {
        tracing::warn!("{} holds no cluster file yet", dir.display());
    }
    fleet::allow_many_connections();
    let board = Arc::new(Board::Fleet(Mutex::default()));
    let fleet = &Fleet { session, limits, board, stop: Stop::default(), errors: Mutex::default() };
    fleet.stop.on_signals()?;
    fleet.board.serve(listen)?;
    thread::scope(|scope| {
        let (is_at_work, all_done) = mpsc::channel::<()>();
        fleet.follow_folder(dir, scope, is_at_work);
        if all_done.recv_timeout(LONGEST_STOP + REREAD) == Err(mpsc::RecvTimeoutError::Timeout) {
            exit_with(fleet.outcome(), session);
        }
    });
    fleet.outcome()
}

impl<'a> Fleet<'a> {
    fn outcome(&self) -> Result<()> {
        fail_with_last(std::mem::take(&mut self.errors.lock()))
    }

    /// Until the process is stopped. While the folder cannot be read, every job goes on.
    fn follow_folder<'s>(&'s self, dir: &Path, scope: &'s Scope<'s, '_>, is_at_work: mpsc::Sender<()>) {
        let mut running: BTreeMap<String, (Arc<FleetCluster>, Running<'s>)> = BTreeMap::new();
        let mut trouble: Option<String> = None;
        loop {
            let listed = fleet::clusters_in(dir);
            let now = listed.as_ref().err().map(|error| error.message.clone());
            if let Some(message) = now.as_ref().filter(|_| now != trouble) {
                tracing::warn!("{message}; the clusters that it had are still backed up");
            }
            trouble = now;
            if let Ok(listed) = listed {
                for (_, (gone, _)) in
                    running.extract_if(.., |name, _| listed.iter().all(|it| it.name != *name))
                {
                    gone.enter(|| {
                        tracing::warn!("its file is gone: it gets no more backups, and none is pruned")
                    });
                    self.board.set(&gone, None);
                }
                for cluster in listed {
                    running.entry(cluster.name.clone()).or_insert_with(|| {
                        self.board.add(&cluster);
                        let (own, stop, is_at_work) = (cluster.clone(), Stop::default(), is_at_work.clone());
                        let leave = stop.clone();
                        let thread = scope.spawn(move || {
                            own.enter(|| self.follow_file(&own, &leave));
                            drop(is_at_work);
                        });
                        (cluster, Running { stop, thread })
                    });
                }
            }
            if self.stop.wait(REREAD) {
                return;
            }
        }
    }

    /// Starts the cluster's job, and another in its place whenever the file has changed and is right.
    fn follow_file(&self, cluster: &Arc<FleetCluster>, leave: &Stop) {
        let read = || std::fs::read(Some(&cluster.file).filter(|file| file.is_file())?).ok();
        thread::scope(|scope| {
            let mut job: Option<(Running<'_>, Arc<Monitor>)> = None;
            let (mut text, mut tried) = (read(), None);
            let (mut retry_at, mut next_pause) = (None::<Instant>, wait::pauses(REREAD, LONGEST_RETRY));
            loop {
                // A file that is being written can be right, and lack a rule that keeps backups.
                let is_settled = std::mem::replace(&mut text, read()) == text;
                if job.take_if(|(job, _)| job.thread.is_finished()).is_some() {
                    retry_at = Some(Instant::now() + next_pause());
                }
                let is_new = tried.as_ref() != Some(&text);
                if is_settled && (is_new || retry_at.is_some_and(|at| at <= Instant::now())) {
                    (tried, retry_at) = (Some(text.clone()), None);
                    match self.start(cluster, scope) {
                        Ok(started) => {
                            self.board.set(cluster, Some(started.1.clone()));
                            job = Some(started);
                        }
                        Err(error) => {
                            retry_at = Some(Instant::now() + next_pause());
                            self.note_wrong_settings(cluster, job.as_ref().map(|(_, it)| it), error, is_new);
                        }
                    }
                }
                if leave.wait(REREAD) {
                    return;
                }
            }
        })
    }

    fn note_wrong_settings(
        &self,
        cluster: &Arc<FleetCluster>,
        running: Option<&Arc<Monitor>>,
        error: Error,
        is_new: bool,
    ) {
        if is_new {
            let result = if running.is_some() { "its earlier settings stay" } else { "it is not backed up" };
            tracing::error!(next = error.next, "{}; {result}", error.in_one_line());
        }
        let monitor = running.cloned().unwrap_or_else(|| Arc::new(Monitor::without_job(&cluster.name)));
        monitor.note_wrong_settings(error);
        self.board.set(cluster, Some(monitor));
    }

    fn start<'s>(
        &'s self,
        cluster: &'s FleetCluster,
        scope: &'s Scope<'s, '_>,
    ) -> Result<(Running<'s>, Arc<Monitor>)> {
        let (stop, (started, outcome)) = (Stop::default(), mpsc::channel::<Result<Arc<Monitor>>>());
        let own = stop.clone();
        let note = |outcome: Result<()>| {
            let error = outcome.err().inspect(|error| tracing::error!(next = error.next, "{error}"));
            let error = error.filter(|_| self.stop.is_requested());
            self.errors.lock().extend(error.map(|error| error.about(&cluster.name)));
        };
        let run = move || {
            let ran = parallel::apart(|| RunArgs::of_cluster(self.session, cluster, Settings::Job)).and_then(
                |(session, args)| {
                    args.with_job(&session, &self.limits, own, |job, monitor| {
                        drop(started.send(Ok(monitor)));
                        note(job.run(note));
                        Ok(())
                    })
                },
            );
            ran.unwrap_or_else(|error| drop(started.send(Err(error))));
        };
        let running = Running { stop, thread: parallel::spawn(scope, run) };
        outcome.recv().map_err(|_| failed!("its job has ended at once"))?.map(|monitor| (running, monitor))
    }
}
