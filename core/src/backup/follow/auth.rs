//! Users and roles are in no watch, so a change to them calls for a new full backup.
//!
//! It is read from the member's metrics. The calls that tell of auth go through raft, and a member that is too
//! old to know one of them stops when it meets it in the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Follower, lock};
use crate::Result;
use crate::client::{GrpcClient, MemberApi};
use crate::repository::Manifest;

const POLL: Duration = Duration::from_secs(5);
/// Auth changes keep the job taking backups for at most one part in this many of its time.
const REST_FACTOR: u32 = 20;
const MIN_REST: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct AuthState {
    revision: Option<u64>,
    /// Turning auth on moves no revision. It shows only in that a login is asked for.
    is_known_to_be_on: bool,
}

impl AuthState {
    fn of(member: &GrpcClient) -> Self {
        let revision = member.metric("etcd_debugging_auth_revision").map(|revision| revision as u64);
        Self { revision, is_known_to_be_on: member.has_logged_in() }
    }

    fn differs_from(self, backup: &Manifest) -> bool {
        self.revision.zip(backup.auth_revision).is_some_and(|(now, then)| now != then)
            || (self.is_known_to_be_on && !backup.auth_enabled)
    }
}

impl Follower<'_> {
    /// `member` is the one that is being followed, if any.
    pub(super) fn watch_auth(&self, member: &Mutex<Option<GrpcClient>>) {
        // Each state leads to one backup at most, even if members disagree on it.
        let mut dealt_with: Option<AuthState> = None;
        while !self.stop.is_requested() {
            let member = lock(member).clone();
            let mut rest = POLL;
            if let Some(state) =
                member.map(|member| AuthState::of(&member)).filter(|state| Some(*state) != dealt_with)
            {
                let began = Instant::now();
                match self.back_up_if_changed(state) {
                    Ok(false) => dealt_with = Some(state),
                    Ok(true) => {
                        (dealt_with, rest) = (Some(state), MIN_REST.max(REST_FACTOR * began.elapsed()))
                    }
                    Err(error) => {
                        self.note_failure(
                            "users and roles may have changed since the last full backup",
                            &error,
                        );
                        rest = MIN_REST;
                    }
                }
            }
            self.stop.wait(rest);
        }
    }

    fn back_up_if_changed(&self, state: AuthState) -> Result<bool> {
        let newest = self.repository.latest()?.filter(|newest| state.differs_from(newest));
        let Some((id, cluster_id)) = newest.and_then(|newest| Some((newest.id, newest.cluster_id?))) else {
            return Ok(false);
        };
        tracing::info!("taking a full backup, since users, roles or the use of auth have changed");
        (self.backup_after)(cluster_id, Some(&id)).map(|_| true)
    }
}
