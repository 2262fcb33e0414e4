//! Decides which copy of the job stores a cluster's changes, while the others stand by.
//!
//! The copy with the highest claim stores. It renews nothing, since its segments show that it lives. Another takes over
//! once the store lacks a revision that it should have had by then. In doubt a copy stores, as segments may overlap.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use etcdplus_base::{Id, runtime};
use etcdplus_repository::{Catalog, SigningKey};
use etcdplus_storage::Object;
use sha2::{Digest, Sha256};
use tokio::sync::OwnedSemaphorePermit;

use super::Job;
use super::claim::{Claims, Holder};
use crate::follow::{MARGIN, Role, furthest_followed};

/// Claims to store a cluster's changes are in folders that start with this, and its ID.
pub(super) const CHANGES: &str = "changes";

#[derive(Default)]
pub(super) struct Succession {
    claims: Option<(Id, Claims)>,
    /// A revision that the other copy has yet to store.
    owed: Option<Owed>,
    stands_by_since: Option<Instant>,
    /// When that copy was last seen to store, since this one began to stand by.
    alive_at: Option<Instant>,
    /// When the cluster was last asked for its revision, for lack of a watch.
    asked_at: Option<Instant>,
    spare_watch: Option<OwnedSemaphorePermit>,
    has_compared_ranks: bool,
}

#[derive(Clone, Copy)]
struct Owed {
    revision: i64,
    time: DateTime<Utc>,
    since: Instant,
}

impl Job<'_> {
    pub(super) fn is_standing_by(&self) -> bool {
        self.state.lag.lock().role != Role::Storing
    }

    /// Whether it stands by for a copy that it has seen at work.
    pub(super) fn is_relieved(&self) -> bool {
        self.state.succession.try_lock().is_some_and(|it| it.alive_at.is_some()) && self.is_standing_by()
    }

    /// For how long it has stood by for a copy that it has not seen at work.
    pub(super) fn unsure_for(&self) -> Option<Duration> {
        let succession = self.state.succession.try_lock().filter(|it| it.alive_at.is_none())?;
        succession.stands_by_since.map(runtime::since)
    }

    /// Before each session.
    pub(super) fn claim_changes(&self, cluster_id: Id) {
        let Some(mut succession) = self.state.succession.try_lock() else { return };
        if succession.claims.as_ref().is_none_or(|(id, _)| *id != cluster_id) {
            let task = format!("{CHANGES}-{cluster_id}-{}", self.settings_digest());
            let claims = Claims::new(self.repository, &task, DateTime::UNIX_EPOCH, self.takeover_after);
            *succession = Succession { claims: Some((cluster_id, claims)), ..Succession::default() };
            self.state.lag.lock().role = Role::Storing;
            self.follow_claims(&mut succession, None);
        }
    }

    /// When the job ends, so that the next one stores at once.
    pub(super) fn release_changes(&self) {
        if let Some((_, claims)) = &self.state.succession.lock().claims {
            claims.release();
        }
    }

    /// Only jobs that store the same, as often and to the same places, can stand in for each other.
    fn settings_digest(&self) -> String {
        let mut recipients = self.routine.options.recipients.given().to_vec();
        recipients.sort();
        let key = self.repository.trust.key().map(SigningKey::fingerprint);
        let second = self.second.as_ref().map(|second| second.repository.location());
        let settings = serde_json::json!([recipients, key, second, self.continuous]);
        hex::encode(&Sha256::digest(settings.to_string())[..4])
    }

    fn time_to_store(&self) -> Duration {
        self.continuous.unwrap_or_default() + MARGIN
    }

    /// Notes what the other copy owes, and returns whether it is time to look for that in the store.
    pub(super) fn is_look_due(&self) -> bool {
        let Some(mut succession) = self.state.succession.try_lock().filter(|_| self.is_standing_by()) else {
            return false;
        };
        if let Some(owed) = succession.owed {
            return runtime::since(owed.since) >= self.time_to_store();
        }
        let pause = self.takeover_after.saturating_sub(self.time_to_store());
        let (lag, time) = (self.state.lag.lock().clone(), runtime::now());
        let holds_much = lag.holds_much && lag.role == Role::Watching;
        if succession.alive_at.is_some_and(|at| runtime::since(at) < pause) && !holds_much {
            return false;
        }
        let revision = match lag.role {
            Role::Waiting
                if succession.asked_at.is_some_and(|at| runtime::since(at) < self.takeover_after / 4) =>
            {
                None
            }
            Role::Waiting => {
                succession.asked_at = Some(runtime::instant());
                let health = self.reach().ok().map(|(_, health)| health);
                health.and_then(|it| it.endpoints.iter().filter_map(|it| it.health.clone().ok()).max())
            }
            _ => Some(lag.cluster_revision).filter(|_| lag.is_following),
        };
        match revision {
            Some(revision) if revision == lag.stored_revision && lag.role == Role::Waiting => {
                self.state.lag.lock().note_stored_until(time);
            }
            Some(revision) if revision > lag.stored_revision || lag.role == Role::Waiting => {
                succession.owed = Some(Owed { revision, time, since: runtime::instant() });
                self.state.lag.lock().cluster_revision = revision;
            }
            _ => {}
        }
        false
    }

    /// Takes over or stands down, by a catalog whose listing began at `listed_at`. `None` if the store cannot be read.
    pub(super) fn review_role(&self, catalog: Option<&Catalog>, listed_at: Instant) {
        let Some(mut succession) = self.state.succession.try_lock() else { return };
        let owed = succession.owed.take_if(|owed| listed_at >= owed.since + self.time_to_store());
        let Some((catalog, (cluster_id, _))) = catalog.zip(succession.claims.as_ref()) else { return };
        let followed = furthest_followed(catalog, *cluster_id, &self.routine.options.recipients);
        let reach = followed.map_or(0, |backup| backup.chain.end().revision);
        self.follow_claims(&mut succession, catalog.claims.as_deref());
        if !self.is_standing_by() {
            return;
        }
        self.state.lag.lock().stored_revision = reach;
        match owed {
            Some(owed) if reach >= owed.revision => self.note_alive(&mut succession, owed.time),
            Some(owed) => {
                tracing::info!("taking over: no other copy has stored revision {}", owed.revision);
                self.take_over(&mut succession);
            }
            None => {}
        }
    }

    fn note_alive(&self, succession: &mut Succession, stored_until: DateTime<Utc>) {
        succession.alive_at = Some(runtime::instant());
        // Each copy draws a rank for each cluster, so a new one gets an even share.
        let compares = self.limits.is_fleet && !std::mem::replace(&mut succession.has_compared_ranks, true);
        if compares && succession.claims.as_ref().is_some_and(|(_, claims)| claims.outranks_holder()) {
            tracing::info!("taking over, to share the clusters with the other copies");
            return self.take_over(succession);
        }
        if succession.spare_watch.is_none() {
            succession.spare_watch = self.limits.spare_watches.clone().try_acquire_owned().ok();
        }
        let mut lag = self.state.lag.lock();
        lag.note_stored_until(stored_until);
        lag.role = if succession.spare_watch.is_some() { Role::Watching } else { Role::Waiting };
    }

    fn follow_claims(&self, succession: &mut Succession, listed: Option<&[Object]>) {
        match succession.claims.as_mut().and_then(|(_, claims)| claims.holder(listed).ok()) {
            Some(Holder::Nobody) => self.take_over(succession),
            Some(Holder::Other) => self.set_role(succession, Role::Watching),
            Some(Holder::This) | None => {}
        }
    }

    fn take_over(&self, succession: &mut Succession) {
        let is_ours = succession.claims.as_mut().and_then(|(_, claims)| claims.take().ok()).unwrap_or(true);
        self.set_role(succession, if is_ours { Role::Storing } else { Role::Watching });
    }

    fn set_role(&self, succession: &mut Succession, role: Role) {
        if self.is_standing_by() == (role != Role::Storing) {
            return;
        }
        (succession.owed, succession.alive_at, succession.spare_watch) = (None, None, None);
        succession.stands_by_since = (role != Role::Storing).then(runtime::instant);
        self.state.lag.lock().role = role;
        match role {
            Role::Storing => tracing::info!("this copy now stores the changes"),
            _ => tracing::info!("standing by: another copy has claimed the changes"),
        }
    }
}

/// Whether a job has claimed the changes of this cluster, and has not stopped in good order since.
pub fn has_claimed_changes(claims: &[Object], cluster_id: Id) -> bool {
    Claims::is_any_held(claims, &format!("{CHANGES}-{cluster_id}-"))
}
