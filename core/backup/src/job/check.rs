//! The job is healthy only while `latest` restores. It looks at that between its runs too, and takes a full backup where
//! that helps.

use std::time::Duration;

use etcdplus_base::{Error, Guard, Result, failed, runtime};
use etcdplus_client::ClusterHealth;
use etcdplus_repository::{Catalog, Flaw, Moment};

use super::Job;
use super::check_memory::{Outcome, Reason, Remedy};
use super::monitor::LATEST;
use super::sight::sight_of;
use crate::Lag;
use crate::follow::Role;

pub(super) const INTERVAL: Duration = Duration::from_secs(30);
/// How long a copy that stands by believes the names of new segments, where their signatures cost a request.
const BELIEF: Duration = Duration::from_secs(600);
pub(super) const FIRST_PAUSE: Duration = Duration::from_secs(1);
pub(super) const TICK: Duration = Duration::from_millis(200);
/// A store that keeps losing objects must not be filled with full backups.
pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(15 * 60);
/// Auth changes keep the job taking backups for at most one part in this many of its time.
pub(super) const AUTH_SHARE: u32 = 20;

impl Job<'_> {
    /// Runs until the job is stopped.
    pub(super) fn keep_checking(&self) -> Result<()> {
        let _stop_all = self.context.stop.when_dropped();
        while !self.context.stop.wait(TICK) {
            let Lag { auth, members, .. } = self.state.lag.lock().clone();
            let seen = (auth, members);
            // The job that this one replaces gives its claim up a moment after this one has started.
            let soon = self.unsure_for().map_or(Duration::MAX, |waited| (waited / 2).max(3 * FIRST_PAUSE));
            let is_due =
                |last: &Outcome| runtime::since(last.at) >= last.pause.min(soon) || last.seen != seen;
            let is_due = {
                let mut memory = self.state.check.lock();
                let is_called_for = std::mem::take(&mut memory.is_called_for);
                memory.last.as_ref().map_or(memory.has_failed_a_run, |last| is_called_for || is_due(last))
            };
            if is_due || self.is_look_due() {
                self.check();
            }
            self.mend();
            self.merge();
        }
        Ok(())
    }

    /// Of the checks while all is well. A copy that stands by also looks whenever the other owes a revision.
    fn interval(&self) -> Duration {
        match self.repository.store.is_remote() {
            false => INTERVAL,
            true if self.is_standing_by() => 4 * INTERVAL,
            true => 2 * INTERVAL,
        }
    }

    /// Once for each backup that the follower moves on to.
    fn merge(&self) {
        let base =
            self.state.feed.peek().map(|(_, base, _)| base.entry.id).filter(|_| !self.is_standing_by());
        if base.is_some()
            && std::mem::replace(&mut self.state.check.lock().merged_before, base.clone()) != base
        {
            let merged = self.repository.catalog().and_then(|catalog| self.repository.merge_closed(&catalog));
            merged.err().inspect(|error| tracing::warn!("segments were not merged: {error}"));
            // The last check saw the new backup before the changes were linked to it, which looks like a gap.
            self.state.check.lock().is_called_for = true;
        }
    }

    /// Returns whether `latest` restores, and tells `/healthz`.
    pub fn check(&self) -> bool {
        let is_recent = self.state.check.lock().verified_at.is_some_and(|at| runtime::since(at) < BELIEF);
        let may_believe = is_recent && self.is_relieved() && self.repository.trust.requires_signatures();
        (may_believe && self.look(true)) || self.look(false)
    }

    /// A look that `believes_names` can only confirm that all is well.
    fn look(&self, believes_names: bool) -> bool {
        // In this order, so that whatever is written in between makes neither seem to be behind.
        let (lag, listed_at) = (self.state.lag.lock().clone(), runtime::instant());
        let repository = self.repository.clone();
        let catalog =
            if believes_names { repository.believing_names() } else { repository }.catalog_for_writing();
        let catalog = catalog.and_then(|it| it.complete().map(drop).map(|()| it));
        self.review_role(catalog.as_ref().ok(), listed_at);
        if let Ok(catalog) = &catalog {
            let entries = Vec::from_iter(catalog.backups.iter().map(|backup| backup.entry().clone()));
            if std::mem::replace(&mut self.state.check.lock().entries, entries.clone()) != entries {
                self.state.feed.announce_backups();
            }
        }
        let reached = self.reach();
        let unreached = reached.as_ref().err().cloned();
        let (connector, health) = reached.ok().unzip();
        let mut health = health.unwrap_or(ClusterHealth { endpoints: Vec::new() });
        let members = self.state.lag.lock().members.clone();
        if let Some((connector, (cluster_id, members))) =
            connector.as_ref().zip(members.as_ref()).filter(|_| health.has_quorum())
        {
            let others = health.of_others(connector, *cluster_id, members);
            health.endpoints.extend(others.endpoints);
        }
        let catalog = catalog.map(|catalog| catalog.of_cluster(&health.identity()));
        let found =
            catalog.as_ref().map_err(Error::clone).and_then(|catalog| self.examine(catalog, &health, &lag));
        if believes_names && found.is_err() {
            return false;
        }
        let live = health.healthy().first().map(|(member, status)| ((*member).clone(), status.cluster_id));
        let mut remedy: Option<Remedy> = None;
        if let Some((catalog, (member, cluster_id))) = catalog.as_ref().ok().zip(live) {
            let members = members.as_ref().map_or(&[][..], |(_, members)| members);
            let ask = || connector?.connect_once(&member.endpoint).ok()?.auth_state(None).ok();
            let auth = lag.auth.filter(|_| lag.is_following).or_else(ask);
            let reason =
                Reason::of_outdated(catalog, cluster_id, auth, members, &self.routine.options.recipients).or(
                    found
                        .as_ref()
                        .err()
                        .filter(|it| !self.is_only_added_to(catalog, it, &lag))
                        .map(|_| Reason::Unrestorable),
                );
            let newest = catalog.backups.last().map(|backup| backup.id().clone());
            remedy = reason.map(|reason| Remedy { cluster_id, newest, reason });
            // A run that failed is made up for by any good backup, as after a restore.
            if found.is_ok() && self.state.check.lock().has_stored_a_doubtful_backup {
                let due = self.schedule.at_or_before(runtime::now());
                let is_over = due.and_then(|due| self.is_backed_up(catalog, &member, cluster_id, due));
                self.state.check.lock().has_stored_a_doubtful_backup = !is_over.unwrap_or(false);
            }
        }
        let problem = match &found {
            Err(error) => Some(error.in_one_line()),
            Ok(_) => remedy
                .as_ref()
                .filter(|remedy| remedy.reason == Reason::AuthChanged)
                .map(|remedy| format!("{} since the last full backup", remedy.reason.describe())),
        };
        let (is_healthy, interval) = (problem.is_none(), self.interval());
        let known = members.as_ref().map_or(&[][..], |(_, members)| members);
        let latest = found.clone().map(|moment| (moment, !is_healthy));
        let sight = sight_of(unreached.map_or(Ok(&health), Err), known, catalog.as_ref(), latest);
        self.monitor.observe(sight, 3 * interval);
        let mut memory = self.state.check.lock();
        memory.verified_at = if believes_names { memory.verified_at } else { Some(listed_at) };
        let unhealthy_for = memory.last.as_ref().filter(|last| !last.is_healthy).map(|last| last.pause);
        let pause = if is_healthy {
            interval
        } else {
            unhealthy_for.map_or(FIRST_PAUSE, |pause| interval.min(2 * pause))
        };
        memory.last =
            Some(Outcome { at: runtime::instant(), pause, seen: (lag.auth, members), remedy, is_healthy });
        drop(memory);
        problem
            .as_ref()
            .filter(|_| unhealthy_for.is_none())
            .inspect(|problem| tracing::warn!("`latest` cannot be restored: {problem}"));
        self.monitor.metrics.latest_is_good.set(f64::from(u8::from(is_healthy)));
        self.monitor.metrics.set_problem(LATEST, problem);
        self.monitor.publish();
        is_healthy
    }

    /// Whether `latest` is refused for an unsigned object, while all that this job has stored is there. Backups that a
    /// stranger can call for would push the older ones out.
    fn is_only_added_to(&self, catalog: &Catalog, refusal: &Error, lag: &Lag) -> bool {
        let end = catalog.own().ok().flatten().and_then(|history| history.end());
        refusal.findings.iter().any(|finding| finding.check == Guard::Unsigned)
            && end.is_some_and(|end| end.revision >= lag.stored_revision)
            && self.monitor.last_good().is_none_or(|id| catalog.get(&id).is_some())
    }

    fn examine(&self, catalog: &Catalog, health: &ClusterHealth, lag: &Lag) -> Result<Moment> {
        let history = catalog.own()?.filter(|history| catalog.check_latest(*history).is_none());
        let history =
            history.ok_or_else(|| failed!("{} holds no backup of this cluster", catalog.location()))?;
        let is_set_back =
            history.newest_backup().is_some_and(|newest| newest.flaws.contains(&Flaw::WentBackwards));
        self.monitor.metrics.went_backwards.set(f64::from(u8::from(is_set_back)));
        let latest = history.require_good(&[])?;
        let problem = match health
            .healthy()
            .first()
            .map(|(member, status)| (status.cluster_id, member.linearizable_revision()))
        {
            Some((id, _)) if history.cluster_id().is_some_and(|stored| stored != id) => {
                Some(format!("{latest} is from before the cluster got the ID {id}"))
            }
            Some((_, Ok(revision))) if revision < latest.revision => Some(format!(
                "the cluster went backwards: it is at revision {revision}, and {latest} at {}",
                latest.revision
            )),
            _ if lag.is_following && lag.role == Role::Storing && lag.stored_revision > latest.revision => {
                Some(format!(
                    "the store has lost the changes from revision {} to {}",
                    latest.revision + 1,
                    lag.stored_revision
                ))
            }
            _ => None,
        };
        problem.map_or_else(
            || self.read_back(latest).map(|()| latest.moment()),
            |problem| Err(Error::failed(problem)),
        )
    }

    /// Takes the full backup that the last check has called for, if it is time.
    pub fn mend(&self) {
        let mut memory = self.state.check.lock();
        // A run that fails is repeated anyway.
        let is_time = memory.backup_delay.left().is_none()
            && !memory.has_stored_a_doubtful_backup
            && !memory.has_failed_a_run;
        let Some(remedy) = memory.last.as_mut().and_then(|last| last.remedy.take_if(|_| is_time)) else {
            return;
        };
        drop(memory);
        tracing::info!("taking a full backup, since {}", remedy.reason.describe());
        let began = runtime::instant();
        if let Err(error) = self.backup_after(remedy.cluster_id, remedy.newest.as_ref()) {
            tracing::warn!(next = error.next, "no full backup was taken: {}", error.in_one_line());
        }
        let longest = match remedy.reason {
            Reason::AuthChanged => INTERVAL.max(AUTH_SHARE * runtime::since(began)),
            _ => LONGEST_DELAY,
        };
        self.state.check.lock().backup_delay.note(longest);
        self.check();
    }
}
