//! What the check of `latest` has found so far.

use std::time::{Duration, Instant};

use etcdplus_base::wait::Backoff;
use etcdplus_base::{Id, Recipients};
use etcdplus_client::{ClusterIdentity, Match};
use etcdplus_disk::database::{AuthState, Member};
use etcdplus_repository::{BackupId, Catalog, Entry};

#[derive(Default)]
pub(super) struct Memory {
    /// Another would be no better, until the next run.
    pub has_stored_a_doubtful_backup: bool,
    /// And has not finished one since.
    pub has_failed_a_run: bool,
    /// Something has happened that the next check should not wait to see.
    pub is_called_for: bool,
    /// The backups of the last catalog.
    pub(super) entries: Vec<Entry>,
    /// When the signatures of the newest segments were last checked.
    pub(super) verified_at: Option<Instant>,
    /// The backup that was followed when the chains before it were last merged.
    pub(super) merged_before: Option<BackupId>,
    /// `None` until the first attempt at a run is over.
    pub(super) last: Option<Outcome>,
    /// When the checksums were last read, and how long until that is paid for.
    pub(super) read: Option<(Instant, Duration)>,
    /// The same, for a long chain in a bucket.
    pub(super) long_read: Option<(Instant, Duration)>,
    /// The backup whose checksums did not hold.
    pub(super) damaged: Option<BackupId>,
    pub(super) backup_delay: Backoff,
}

pub(super) struct Outcome {
    pub(super) at: Instant,
    /// Until the next check. Trouble that passes soon is seen to pass soon.
    pub(super) pause: Duration,
    /// A change to either calls for a check at once.
    pub(super) seen: (Option<AuthState>, Option<(Id, Vec<Member>)>),
    pub(super) remedy: Option<Remedy>,
    pub(super) is_healthy: bool,
}

/// A full backup of this cluster, newer than any that the store had.
#[derive(Clone)]
pub(super) struct Remedy {
    pub(super) cluster_id: Id,
    pub(super) newest: Option<BackupId>,
    pub(super) reason: Reason,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Unrestorable,
    AuthChanged,
    Moved,
    NewRecipients,
}

impl Reason {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::Unrestorable => "`latest` cannot be restored",
            Self::AuthChanged => "users, roles or the use of auth have changed",
            Self::Moved => "every member has moved",
            Self::NewRecipients => "no backup is encrypted to the present recipients",
        }
    }

    /// Users and roles are in no watch. And with the cluster down, only a backup's members tell whose it is.
    pub(super) fn of_outdated(
        catalog: &Catalog,
        cluster_id: Id,
        auth: Option<AuthState>,
        members: &[Member],
        recipients: &Recipients,
    ) -> Option<Self> {
        let newest = catalog.newest_good_of(cluster_id)?.readable()?;
        let (then, now) = (ClusterIdentity::of(None, &newest.members), ClusterIdentity::of(None, members));
        // Any backup is enough, or two jobs with different recipients would take turns for ever.
        let mut own = catalog.backups.iter().filter(|it| it.entry().cluster_id == Some(cluster_id));
        let has_one = own.any(|it| it.readable().is_some_and(|it| it.data.is_for(recipients)));
        match auth {
            Some(seen) if seen.is_newer_than(newest.auth()) => Some(Self::AuthChanged),
            _ if !has_one => Some(Self::NewRecipients),
            _ => (then.compare(&now) == Match::Other).then_some(Self::Moved),
        }
    }
}
