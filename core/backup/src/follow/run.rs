//! Starts following, and starts again after each failure.

use std::sync::Arc;
use std::time::Duration;

use chrono::SubsecRound;
use etcdplus_base::wait::{self, Backoff};
use etcdplus_base::{Error, ErrorKind, Recipients, Result, failed, runtime};
use etcdplus_client::ClusterIdentity;
use etcdplus_repository::is_plausible;

use super::pack::Packer;
use super::ship::Shipper;
use super::start::{Start, Starter};
use super::stream::Stream;
use super::watched::Watched;
use super::{Follower, Lag, Role};
use crate::prior;

pub(super) const FIRST_RETRY: Duration = Duration::from_millis(200);
pub(super) const LAST_RETRY: Duration = Duration::from_secs(10);
/// Histories that break one after another must not fill the store with full backups.
pub(super) const LONGEST_BACKUP_DELAY: Duration = Duration::from_secs(15 * 60);

/// What one session leaves to the next.
#[derive(Default)]
pub struct Memory {
    failed_endpoint: Option<String>,
    /// Why the chain that was being followed must not be continued.
    broken_by: Option<String>,
    pub(crate) backup_delay: Backoff,
}

impl Follower<'_> {
    /// Returns once it is asked to stop, and fails only if it then holds changes that it cannot store.
    pub(crate) fn run(&self) -> Result<()> {
        let stop = &self.context.stop;
        let (mut memory, mut next_pause) = (Memory::default(), wait::pauses(FIRST_RETRY, LAST_RETRY));
        while !stop.is_requested() {
            let Lag { stored_until, role, .. } = *self.lag();
            if role == Role::Waiting {
                stop.wait(FIRST_RETRY);
                continue;
            }
            let outcome = self
                .open(&mut memory)
                .and_then(|(packer, shipper)| self.follow(packer, shipper, &mut memory));
            self.lag().is_following = false;
            match outcome {
                Ok(()) => {}
                Err(error) if error.kind == ErrorKind::Incomplete => {
                    return Err(error.with_kind(ErrorKind::Failed));
                }
                Err(error) if stop.is_requested() => tracing::warn!("{error}"),
                Err(error) => {
                    if self.lag().stored_until != stored_until {
                        next_pause = wait::pauses(FIRST_RETRY, LAST_RETRY);
                    }
                    self.note_failure("changes are not being followed", &error);
                    stop.wait(next_pause());
                }
            }
        }
        Ok(())
    }

    /// Begins a session. The packer turns the watch into segments, and the shipper stores them.
    pub fn open(&self, memory: &mut Memory) -> Result<(Packer, Shipper)> {
        let mut watched = Watched::connect(&(self.connect)()?, memory.failed_endpoint.as_deref())?;
        memory.failed_endpoint = Some(watched.endpoint.clone());
        let (Start { base, mut at, keyspace }, recipients) = self.start(&mut watched, memory)?;
        (self.claim)(watched.cluster_id);
        // A time from a clock that was ahead would be handed on to every change until then.
        if !is_plausible(at.time) {
            let known = self.lag().stored_until.filter(|known| is_plausible(*known));
            at.time = known.unwrap_or_else(runtime::now).trunc_subsecs(3);
        }
        let (stream, auth) = (Stream::open(&watched, at, keyspace)?, watched.member.auth_state(None)?);
        let mut lag = self.lag();
        (lag.is_following, lag.stored_revision, lag.auth) = (true, at.revision, Some(auth));
        (lag.cluster_revision, lag.last_segment) = (stream.cluster_revision, None);
        lag.note_stored_until(at.time);
        drop(lag);
        tracing::info!(
            "following changes on {} after revision {}, for backup {}",
            watched.endpoint,
            at.revision,
            base.id
        );
        let watched = Arc::new(watched);
        let shipper = Shipper::new(self, watched.clone(), base, at.revision, auth, recipients.clone());
        Ok((Packer::new(stream, watched, recipients, auth), shipper))
    }

    /// A chain that the store has lost shows in the next listing. Events that the watch has lost do not.
    pub fn note_end(&self, memory: &mut Memory, watched: &Result<()>) {
        self.lag().is_following = false;
        let lost = watched.as_ref().err().filter(|error| error.kind == ErrorKind::Damaged);
        memory.broken_by = lost.map(|error| error.message.clone());
    }

    fn start(&self, watched: &mut Watched, memory: &mut Memory) -> Result<(Start, Recipients)> {
        let catalog = self.repository.catalog_for_writing()?;
        let identity = ClusterIdentity::of(Some(watched.cluster_id), &watched.member.members()?);
        let recipients =
            prior::recipients(self.context, catalog.complete()?, &self.options.recipients, &identity)?;
        watched.newest_before = catalog.backups.last().map(|backup| backup.id().clone());
        let starter = Starter {
            repository: self.repository,
            watched,
            recipients: &recipients,
            in_turn: self.read_keys,
        };
        let reason =
            match memory.broken_by.clone().map_or_else(|| starter.resume(&catalog), |why| Ok(Err(why)))? {
                Ok(start) => return Ok((start, recipients)),
                Err(reason) => reason,
            };
        if let Some(left) = memory.backup_delay.left() {
            let left = left.as_secs() + 1;
            return Err(failed!("{reason}; the history broke again, so the next full backup is in {left} s"));
        }
        tracing::info!("starting a new history with a full backup: {reason}");
        let id = (self.backup_after)(watched.cluster_id, watched.newest_before.as_ref())?;
        memory.broken_by = None;
        memory.backup_delay.note(LONGEST_BACKUP_DELAY);
        let catalog = self.repository.catalog_for_writing()?;
        let start = starter.begin(&catalog, catalog.resolve(&id.to_string())?)?.map_err(Error::failed)?;
        self.lag().histories_started += 1;
        Ok((start, prior::recipients(self.context, &catalog, &self.options.recipients, &identity)?))
    }

    pub(super) fn note_failure(&self, what: &str, error: &Error) {
        self.lag().failures += 1;
        let next = error.next.as_ref().map_or(String::new(), |next| format!(" ({next})"));
        tracing::warn!("{what}: {}{next}", error.in_one_line());
    }
}
