//! The job that follows a cluster's changes into a store.
//!
//! It never reconnects in silence: each session has one connection, starts with a proof that the cluster
//! went through the last stored state, and ends at the first failure.

mod auth;
mod session;
mod ship;
mod start;
mod stream;
mod watched;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use self::session::Ended;
use self::start::{Start, Starter};
use self::watched::Watched;
use crate::age_keys::Recipients;
use crate::client::{Connector, GrpcClient};
use crate::repository::{BackupId, Manifest, Repository};
use crate::{Error, ErrorKind, Id, Result, Stop, wait};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// Histories that break one after another must not fill the store with full backups.
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(15 * 60);

/// How far the store is behind the cluster.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Lag {
    pub(crate) is_following: bool,
    pub(crate) cluster_revision: i64,
    pub(crate) stored_revision: i64,
    /// Every change that was written before this time is in the store.
    pub(crate) stored_until: Option<DateTime<Utc>>,
    pub(crate) histories_started: u64,
    pub(crate) failures: u64,
}

impl Lag {
    fn note_stored_until(&mut self, time: DateTime<Utc>) {
        // A time in the future is from before the clock was set back.
        self.stored_until = self.stored_until.filter(|known| *known <= Utc::now()).max(Some(time));
    }

    pub(crate) fn require_all_stored(&self) -> Result<()> {
        match self.cluster_revision > self.stored_revision {
            true => Err(unstored(
                Error::failed("the store did not take the last changes in time"),
                self.stored_revision + 1,
            )),
            false => Ok(()),
        }
    }
}

fn unstored(error: Error, first: i64) -> Error {
    error
        .state(format!("the changes from revision {first} on are not stored"))
        .next("fix the store and start the job again, before the cluster is compacted past that revision")
}

/// Returns a full backup of the cluster with this ID that is newer than the one named, taking one if it must.
type BackupAfter<'a> = dyn Fn(Id, Option<&BackupId>) -> Result<Manifest> + Sync + 'a;

pub(crate) struct Follower<'a> {
    pub(crate) repository: &'a Repository,
    pub(crate) recipients: &'a Recipients,
    pub(crate) flush_interval: Duration,
    /// Called for each session, so that renewed certificates are picked up.
    pub(crate) connect: &'a (dyn Fn() -> Result<Connector> + Sync),
    pub(crate) backup_after: &'a BackupAfter<'a>,
    pub(crate) stop: &'a Stop,
    pub(crate) lag: &'a Mutex<Lag>,
}

/// What one session leaves to the next.
#[derive(Default)]
struct Memory {
    failed_endpoint: Option<String>,
    /// Why the history that was being followed must not be continued.
    broken_by: Option<String>,
    /// When a backup was last taken to start from, and how long the next must wait after it.
    last_backup: Option<Instant>,
    rest: Duration,
}

impl Follower<'_> {
    /// Returns once it is asked to stop, and fails only if it then holds changes that it cannot store.
    pub(crate) fn run(&self) -> Result<()> {
        let member: Mutex<Option<GrpcClient>> = Mutex::default();
        thread::scope(|scope| {
            scope.spawn(|| self.watch_auth(&member));
            let _stop_all = self.stop.when_dropped();
            let (mut memory, mut next_pause) = (Memory::default(), wait::pauses(FIRST_RETRY, LAST_RETRY));
            while !self.stop.is_requested() {
                let stored_until = self.lag().stored_until;
                let outcome = self.connect_and_follow(&mut memory, &member);
                *lock(&member) = None;
                self.lag().is_following = false;
                match outcome {
                    Ok(()) => {}
                    Err(error) if error.kind == ErrorKind::Incomplete => {
                        return Err(error.with_kind(ErrorKind::Failed));
                    }
                    Err(error) if self.stop.is_requested() => tracing::warn!("{error}"),
                    Err(error) => {
                        if self.lag().stored_until != stored_until {
                            next_pause = wait::pauses(FIRST_RETRY, LAST_RETRY);
                        }
                        self.note_failure("changes are not being followed", &error);
                        self.stop.wait(next_pause());
                    }
                }
            }
            Ok(())
        })
    }

    fn connect_and_follow(&self, memory: &mut Memory, member: &Mutex<Option<GrpcClient>>) -> Result<()> {
        let mut watched = Watched::connect(&(self.connect)()?, memory.failed_endpoint.as_deref())?;
        memory.failed_endpoint = Some(watched.member.endpoint.clone());
        let start = self.start(&mut watched, memory)?;
        *lock(member) = Some(watched.member.clone());
        let Ended { stored, watched } = self.follow(&watched, start)?;
        // A chain that the store has lost shows in the next listing. Events that the watch has lost do not.
        let lost = watched.as_ref().err().filter(|error| error.kind == ErrorKind::Damaged);
        memory.broken_by = lost.map(|error| error.message.clone());
        stored.and(watched)
    }

    fn start(&self, watched: &mut Watched, memory: &mut Memory) -> Result<Start> {
        let entries = self.repository.entries()?;
        watched.newest_before = entries.last().map(|entry| entry.id.clone());
        let starter = Starter { repository: self.repository, watched, encrypts: !self.recipients.is_empty() };
        let reason =
            match memory.broken_by.clone().map_or_else(|| starter.resume(&entries), |why| Ok(Err(why)))? {
                Ok(start) => return Ok(start),
                Err(reason) => reason,
            };
        if memory.last_backup.is_some_and(|taken| taken.elapsed() < memory.rest) {
            return Err(Error::failed(format!(
                "{reason}; the next full backup is put off, since the last did not help"
            )));
        }
        tracing::info!("starting a new history with a full backup: {reason}");
        let backup = (self.backup_after)(watched.cluster_id, watched.newest_before.as_ref())?;
        let is_soon = memory.last_backup.is_some_and(|taken| taken.elapsed() < memory.rest + LONGEST_REST);
        memory.rest =
            if is_soon { (2 * memory.rest).clamp(FIRST_REST, LONGEST_REST) } else { Duration::ZERO };
        (memory.broken_by, memory.last_backup) = (None, Some(Instant::now()));
        starter.begin(&backup)?.inspect(|_| self.lag().histories_started += 1).map_err(Error::failed)
    }

    fn lag(&self) -> MutexGuard<'_, Lag> {
        lock(self.lag)
    }

    fn note_failure(&self, what: &str, error: &Error) {
        self.lag().failures += 1;
        let next = error.next.as_ref().map_or(String::new(), |next| format!(" ({next})"));
        tracing::warn!("{what}: {error}{next}");
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
