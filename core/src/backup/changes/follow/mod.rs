//! The job that follows a cluster's changes into a store.
//!
//! It never reconnects in silence: each session has one connection, starts with a proof that the cluster
//! went through the last stored state, and ends at the first failure.

mod auth;
mod session;
mod ship;
mod start;
mod stream;
mod witness;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use self::start::{Start, Starter};
use self::witness::Witness;
use crate::backup::{Backup, Recipients, Repository};
use crate::client::{Connection, Connector};
use crate::{Error, ErrorKind, Result};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// After a full backup that could not be followed, since another is likely to fare no better.
const BACKUP_RETRY: Duration = Duration::from_secs(60);

/// How far the store is behind the cluster.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lag {
    pub is_following: bool,
    pub cluster_revision: i64,
    pub stored_revision: i64,
    /// Every change that was written before this time is in the store.
    pub stored_until: Option<DateTime<Utc>>,
    pub histories_started: u64,
    pub failures: u64,
}

pub struct Follower<'a> {
    pub repository: &'a Repository,
    pub recipients: &'a Recipients,
    pub flush_interval: Duration,
    /// Called for each session, so that renewed certificates are picked up.
    pub connector: &'a (dyn Fn() -> Result<Connector> + Sync),
    /// Takes a full backup into the same store.
    pub back_up: &'a (dyn Fn() -> Result<Backup> + Sync),
    pub is_stopping: &'a (dyn Fn() -> bool + Sync),
    pub lag: &'a Mutex<Lag>,
}

/// What one session leaves to the next.
#[derive(Default)]
struct Memory {
    failed_endpoint: Option<String>,
    /// Why the history that was being followed must not be continued.
    broken_by: Option<String>,
    /// Until then, no further backup is taken to start from.
    no_backup_before: Option<Instant>,
}

impl Follower<'_> {
    /// Returns once it is asked to stop, and fails only if it then holds changes that it cannot store.
    pub fn run(&self) -> Result<()> {
        let member: Mutex<Option<Connection>> = Mutex::default();
        thread::scope(|scope| {
            scope.spawn(|| self.watch_auth(&member));
            let (mut memory, mut backoff) = (Memory::default(), Backoff::default());
            while !(self.is_stopping)() {
                let stored_until = self.lag().stored_until;
                let outcome = self.connect_and_follow(&mut memory, &member);
                *lock(&member) = None;
                self.lag().is_following = false;
                match outcome {
                    Ok(()) => {}
                    Err(error) if error.kind == ErrorKind::Incomplete => {
                        return Err(error.with_kind(ErrorKind::Failed));
                    }
                    Err(error) => {
                        if self.lag().stored_until > stored_until {
                            backoff = Backoff::default();
                        }
                        self.note_failure("changes are not being followed", &error);
                        self.pause(backoff.next());
                    }
                }
            }
            Ok(())
        })
    }

    fn connect_and_follow(&self, memory: &mut Memory, member: &Mutex<Option<Connection>>) -> Result<()> {
        let mut witness = Witness::connect(&(self.connector)()?, memory.failed_endpoint.as_deref())?;
        memory.failed_endpoint = Some(witness.member.endpoint.clone());
        let start = self.start(&mut witness, memory)?;
        *lock(member) = Some(witness.member.clone());
        self.follow(&witness, start).inspect_err(|error| {
            memory.broken_by = (error.kind == ErrorKind::Damaged).then(|| error.message.clone());
        })
    }

    fn start(&self, witness: &mut Witness, memory: &mut Memory) -> Result<Start> {
        let entries = self.repository.entries()?;
        witness.newest_before = entries.last().map(|entry| entry.id.clone());
        let starter = Starter { repository: self.repository, witness, encrypts: !self.recipients.is_empty() };
        let reason =
            match memory.broken_by.clone().map_or_else(|| starter.resume(&entries), |why| Ok(Err(why)))? {
                Ok(start) => return Ok(start),
                Err(reason) => reason,
            };
        if memory.no_backup_before.is_some_and(|time| Instant::now() < time) {
            return Err(Error::failed(reason));
        }
        tracing::info!("starting a new history with a full backup: {reason}");
        let backup = (self.back_up)()?.manifest;
        memory.broken_by = None;
        // A compaction just after the backup is bad luck, and worth another try soon.
        let started = starter
            .begin(&backup)
            .inspect_err(|_| memory.no_backup_before = Some(Instant::now() + LAST_RETRY / 5))?;
        started.inspect(|_| self.lag().histories_started += 1).map_err(|reason| {
            memory.no_backup_before = Some(Instant::now() + BACKUP_RETRY);
            Error::failed(reason)
        })
    }

    fn lag(&self) -> MutexGuard<'_, Lag> {
        lock(self.lag)
    }

    fn note_failure(&self, what: &str, error: &Error) {
        self.lag().failures += 1;
        let next = error.next.as_ref().map_or(String::new(), |next| format!(" ({next})"));
        tracing::warn!("{what}: {error}{next}");
    }

    /// Ends early on a request to stop.
    fn pause(&self, span: Duration) {
        let began = Instant::now();
        while began.elapsed() < span && !(self.is_stopping)() {
            thread::sleep(stream::TICK);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    fn next(&mut self) -> Duration {
        self.0 = (2 * self.0).clamp(FIRST_RETRY, LAST_RETRY);
        self.0
    }
}
