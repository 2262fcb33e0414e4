//! When each part of the copy runs, and runs again after a failure.

use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use etcdplus_base::{Error, ErrorKind, Stop, parallel, wait};
use etcdplus_repository::Entry;

use super::changes::Relay;
use super::copier::Copier;
use super::gauges::Gauges;
use crate::job::check::{INTERVAL, TICK};

/// How long a stored segment may go unnoticed.
const SEGMENT_TICK: Duration = Duration::from_millis(20);
/// How often the first store's backups are listed, for those that others take.
const BACKUP_POLL: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(10);
/// Damage shows only when a whole backup has been sent, and seldom goes away.
const LAST_RETRY_OF_DAMAGE: Duration = Duration::from_secs(15 * 60);

/// Pauses that double for as long as attempts fail.
struct Retry {
    next_pause: Box<dyn FnMut() -> Duration>,
    not_before: Instant,
}

impl Retry {
    fn now() -> Self {
        Self {
            next_pause: Box::new(wait::pauses(FIRST_RETRY, LAST_RETRY_OF_DAMAGE)),
            not_before: Instant::now(),
        }
    }

    fn is_due(&self) -> bool {
        Instant::now() >= self.not_before
    }

    fn put_off(&mut self, error: Option<&Error>) {
        let longest = match error.map(|error| error.kind) {
            None | Some(ErrorKind::Failed) => LAST_RETRY,
            Some(ErrorKind::Damaged) => LAST_RETRY_OF_DAMAGE,
            Some(_) => INTERVAL,
        };
        self.not_before = Instant::now() + (self.next_pause)().min(longest);
    }
}

impl<'a> Copier<'a> {
    /// Backups are copied until the job is stopped, and changes until `all_stored`, and once more.
    pub(in crate::job) fn start<'s>(
        self,
        scope: &'s Scope<'s, '_>,
        all_stored: &'s Stop,
    ) -> Vec<ScopedJoinHandle<'s, ()>>
    where
        'a: 's,
    {
        tracing::info!("copying to {}", self.to.location());
        self.status().behind_since = Some(Instant::now());
        let gauges = Gauges::register(&self.job.monitor.metrics);
        vec![
            parallel::spawn(scope, move || self.keep_copying_changes(all_stored)),
            parallel::spawn(scope, move || self.keep_copying_newest()),
            parallel::spawn(scope, move || self.keep_copying_older()),
            parallel::spawn(scope, move || {
                while !self.job.context.stop.wait(TICK) {
                    gauges.show(self);
                }
            }),
        ]
    }

    fn keep_copying_changes(self, all_stored: &Stop) {
        let news = || {
            let session = self.job.state.feed.peek().map(|(session, base, _)| (session, base));
            let status = self.status();
            (session, status.is_admitted, status.is_failing, status.newest.clone())
        };
        let (mut relay, mut retry, mut seen) = (Relay::default(), Retry::now(), news());
        while !all_stored.wait(SEGMENT_TICK) {
            if std::mem::replace(&mut seen, news()) != seen {
                retry = Retry::now();
            }
            match (retry.is_due() && !self.job.is_relieved()).then(|| self.copy_changes(&mut relay)) {
                None => {}
                Some(Ok(true)) => retry = Retry::now(),
                Some(Ok(false)) => retry.put_off(None),
                Some(Err(error)) => {
                    self.note_failure("changes", &error);
                    retry.put_off(None);
                }
            }
        }
        if self.job.state.feed.waiting_since().is_some() && !matches!(self.copy_changes(&mut relay), Ok(true))
        {
            tracing::warn!("the last changes are not in {}; the next start copies them", self.to.location());
        }
    }

    fn keep_copying_newest(self) {
        let (job, metrics) = (self.job, &self.job.monitor.metrics);
        let (mut entries, mut listed_at): (Vec<Entry>, Option<Instant>) = Default::default();
        let (mut retry, mut seen) = (Retry::now(), None);
        while !job.context.stop.wait(TICK) {
            // The copy of the job that stores the changes does all the copying.
            if job.is_relieved() {
                let mut status = self.status();
                (status.is_relaying, seen) = (false, None);
                status.behind_since.get_or_insert_with(Instant::now);
                continue;
            }
            let own = (
                job.monitor.last_good(),
                job.state.feed.peek().map(|(_, base, _)| base),
                (metrics.last_proof.get(), metrics.drill_failures.get()),
                self.identity().is_some(),
                self.status().is_relaying,
            );
            let has_news = seen.replace(own.clone()) != Some(own);
            let is_listed = !has_news && listed_at.is_some_and(|at| at.elapsed() < BACKUP_POLL);
            let listed = (!is_listed).then(|| {
                listed_at = Some(Instant::now());
                self.from.entries().ok()
            });
            let has_other_backups =
                listed.flatten().is_some_and(|now| std::mem::replace(&mut entries, now) != entries);
            if !has_news && !has_other_backups && !retry.is_due() {
                continue;
            }
            let was_failing = self.status().is_failing;
            match self.copy_newest() {
                Ok(true) => {
                    if was_failing {
                        tracing::info!("{} has caught up", self.to.location());
                    }
                    retry = Retry { not_before: Instant::now() + INTERVAL, ..Retry::now() };
                }
                Ok(false) => retry.put_off(None),
                Err(error) => {
                    self.note_failure("backups", &error);
                    retry.put_off(Some(&error));
                }
            }
        }
    }

    fn keep_copying_older(self) {
        let (mut retry, mut seen) = (Retry::now(), None);
        while !self.job.context.stop.wait(TICK) {
            let older = self.status().older;
            if std::mem::replace(&mut seen, older) == older && !retry.is_due() || self.job.is_relieved() {
                continue;
            }
            match self.copy_older() {
                Ok(()) => retry = Retry::now(),
                Err(error) => {
                    self.note_failure("older backups", &error);
                    retry.put_off(Some(&error));
                }
            }
        }
    }

    fn note_failure(self, what: &str, error: &Error) {
        if !self.job.context.stop.is_requested() {
            self.status().failures += 1;
            let next = error.findings.first().map(|finding| finding.remedy.clone()).or(error.next.clone());
            tracing::warn!(
                next,
                "{what} are not being copied to {}: {}",
                self.to.location(),
                error.in_one_line()
            );
        }
    }
}
