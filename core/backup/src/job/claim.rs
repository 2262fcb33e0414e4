//! Lets one of several copies of a job do a run, with nothing but create-only objects.
//!
//! Whoever creates the next number for a run has it. The holder goes on creating numbers while it works, and
//! the others take over when none has come for a while, by their own clocks. At worst a run is done twice.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use etcdplus_base::{Result, Stop, parallel, runtime};
use etcdplus_repository::{CLAIMS, Repository};
use etcdplus_storage::{Error as StoreError, Object, Store};
use itertools::Itertools;

const RELEASED: &str = "_released";
/// Longer than another copy takes from finding a claim free to writing it.
const SETTLING: Duration = Duration::from_secs(2);

const MAX_CLAIM_LEN: u64 = 1024;

/// Who has the highest claim.
pub(super) enum Holder {
    Nobody,
    This,
    Other,
}

/// One copy's view of the claims to one run.
pub struct Claims {
    store: Arc<dyn Store>,
    folder: String,
    /// Of the keys of this run's claims.
    prefix: String,
    /// The content of this copy's claims. It is unique, since it tells whose write a store has kept.
    holder: String,
    takeover_after: Duration,
    /// The highest number, and since when it has been that.
    seen: Option<(u32, Instant)>,
    /// The last number that this copy held. During an outage the store does not learn that it is released.
    held: Option<u32>,
}

impl Claims {
    pub(super) fn new(
        repository: &Repository,
        task: &str,
        due: DateTime<Utc>,
        takeover_after: Duration,
    ) -> Self {
        let folder = format!("{CLAIMS}/{task}");
        let prefix = format!("{folder}/{}_", due.format("%Y%m%dT%H%M%SZ"));
        let host = runtime::host_name();
        let holder = format!("{host} {} {:016x}\n", std::process::id(), rand::random::<u64>());
        Self {
            store: repository.store.clone(),
            folder,
            prefix,
            holder,
            takeover_after,
            seen: None,
            held: None,
        }
    }

    pub(super) fn is_for(&self, task: &str) -> bool {
        self.folder == format!("{CLAIMS}/{task}")
    }

    /// Runs `work`, unless another copy is at it. `is_done` says whether the others need no longer try.
    pub(super) fn try_holding<T>(
        &mut self,
        work: impl FnOnce() -> Result<T>,
        is_done: impl FnOnce(&T) -> bool,
    ) -> Result<Option<T>> {
        let Some(mut number) = self.next_free()? else { return Ok(None) };
        if !self.create(number)? || !self.stays_ours(number)? {
            return Ok(None);
        }
        let finished = Stop::default();
        let outcome = std::thread::scope(|scope| {
            let renewer = parallel::spawn(scope, || {
                while !finished.wait(self.takeover_after / 4) {
                    match self.create(number + 1) {
                        Ok(true) => number += 1,
                        Ok(false) => return,
                        Err(_) => {}
                    }
                }
            });
            let outcome = {
                let _finish = finished.when_dropped();
                work()
            };
            parallel::join(renewer);
            outcome
        });
        self.held = Some(number);
        match outcome.as_ref().is_ok_and(is_done) {
            // Without the right to delete, these few bytes stay.
            true => drop(self.clear()),
            false => self.release(),
        }
        outcome.map(Some)
    }

    /// For a task with no end, whose holder renews nothing. `listed` may be from before this copy's own claim.
    pub(super) fn holder(&mut self, listed: Option<&[Object]>) -> Result<Holder> {
        let number = |found: Option<(u32, bool)>| found.map(|(number, _)| number);
        let found = match listed.map(|objects| highest(objects, &self.prefix)) {
            Some(found) if number(found) >= self.held => found,
            _ => highest(&self.store.list(&self.folder)?, &self.prefix),
        };
        self.held = self.held.filter(|held| found == Some((*held, false)));
        self.seen = number(found).map(|number| (number, runtime::instant()));
        Ok(match found {
            None | Some((_, true)) => Holder::Nobody,
            _ if self.held.is_some() => Holder::This,
            _ => Holder::Other,
        })
    }

    /// Claims the number after the one that `holder` saw. Returns false if another copy was quicker.
    pub(super) fn take(&mut self) -> Result<bool> {
        let last = self.seen.map_or(0, |(number, _)| number);
        if self.create(last + 1)? && self.stays_ours(last + 1)? {
            self.held = Some(last + 1);
            for key in [self.key(last), self.key(last) + RELEASED].iter().filter(|_| last > 0) {
                // Without the right to delete, it stays.
                drop(self.store.delete(key));
            }
        }
        Ok(self.held.is_some())
    }

    pub(super) fn release(&self) {
        self.held.inspect(|number| drop(self.store.create(&(self.key(*number) + RELEASED), b"")));
    }

    /// By the random numbers that end the claims.
    pub(super) fn outranks_holder(&self) -> bool {
        let theirs = self.seen.and_then(|(number, _)| self.read(number).ok()?);
        theirs.is_some_and(|theirs| theirs.rsplit(' ').next() < self.holder.rsplit(' ').next())
    }

    /// Of the tasks whose names have this start.
    pub(super) fn is_any_held(objects: &[Object], start: &str) -> bool {
        let own = objects.iter().filter(|object| object.key.starts_with(&format!("{CLAIMS}/{start}")));
        let mut prefixes = own.filter_map(|object| object.key.split_inclusive('_').next()).dedup();
        prefixes.any(|prefix| matches!(highest(objects, prefix), Some((_, false))))
    }

    fn next_free(&mut self) -> Result<Option<u32>> {
        let Some((highest, is_released)) = highest(&self.store.list(&self.folder)?, &self.prefix) else {
            return Ok(Some(1));
        };
        let since =
            self.seen.filter(|(seen, _)| *seen == highest).map_or_else(runtime::instant, |(_, since)| since);
        self.seen = Some((highest, since));
        let is_ours = self.held == Some(highest);
        Ok((is_released || is_ours || runtime::since(since) >= self.takeover_after).then_some(highest + 1))
    }

    fn key(&self, number: u32) -> String {
        format!("{}{number:06}", self.prefix)
    }

    /// Where copies that write at the same moment all succeed, the one whose content stays has the claim.
    fn stays_ours(&self, number: u32) -> Result<bool> {
        if self.store.creates_atomically() {
            return Ok(true);
        }
        std::thread::sleep(SETTLING);
        Ok(self.read(number)?.as_ref() == Some(&self.holder))
    }

    fn read(&self, number: u32) -> Result<Option<String>> {
        match self.store.read(&self.key(number), 0, Some(MAX_CLAIM_LEN)) {
            Ok(claim) => Ok(std::io::read_to_string(claim).ok()),
            Err(StoreError::NotFound(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn create(&self, number: u32) -> Result<bool> {
        match self.store.create(&self.key(number), self.holder.as_bytes()) {
            Ok(()) => Ok(true),
            Err(StoreError::AlreadyExists(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Removes the claims to this run and to earlier ones. Whoever claims one again finds it done.
    fn clear(&self) -> Result<()> {
        let objects = self.store.list(&self.folder)?;
        let mut spent =
            objects.iter().filter(|object| object.key < self.prefix || object.key.starts_with(&self.prefix));
        Ok(spent.try_for_each(|object| self.store.delete(&object.key))?)
    }
}

/// The highest number of the claims with this prefix, and whether that one is released.
fn highest(objects: &[Object], prefix: &str) -> Option<(u32, bool)> {
    let claims = objects.iter().filter_map(|object| {
        let name = object.key.strip_prefix(prefix)?;
        let number: u32 = name.trim_end_matches(RELEASED).parse().ok().filter(|&n| n < u32::MAX / 2)?;
        Some((number, name.ends_with(RELEASED)))
    });
    claims.max()
}
