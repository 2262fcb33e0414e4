//! A cluster is protected only if all of that was seen. What could not be seen counts against it.

use chrono::{DateTime, Utc};
use etcdplus_base::Command;

use super::report::in_full;
use super::{Check, Expected, Finding, Health, Holdings, Protection, Sight};

impl Sight {
    pub fn judge(&self, name: &str, expected: &Expected, now: DateTime<Utc>) -> Protection {
        let others = self.problems.iter().map(|(check, message)| Finding::error(*check, message, None));
        let mut findings =
            Vec::from_iter(self.of_cluster().into_iter().chain(self.of_latest()).chain(others));
        if let Ok(holdings) = &self.store {
            findings.extend(holdings.of_backups(expected, now).filter(|_| self.latest.is_ok()));
            findings.extend(holdings.of_drills(expected, now));
        }
        let expiring = self.certificate.as_ref().filter(|certificate| certificate.expires_soon());
        findings.extend(expiring.map(|certificate| {
            let finding = Finding::error(Check::Certificate, format!("{certificate}; renew it"), None);
            if certificate.is_rejected() { finding } else { finding.into_warning() }
        }));
        findings.sort_by_key(|finding| finding.severity);
        let (live, holdings, latest) = (self.cluster.as_ref(), self.store.as_ref(), self.latest.as_ref());
        Protection {
            name: name.to_owned(),
            protected: !findings.iter().any(Finding::is_error),
            health: live.map_or(Health::Unknown, |live| live.health),
            version: live.ok().and_then(|live| live.version),
            restorable: latest.ok().map(|latest| latest.moment),
            lost_revisions: latest.ok().and_then(|latest| latest.lost_revisions),
            last_backup: holdings.ok().and_then(|holdings| holdings.newest_backup),
            last_proven_restore: holdings.ok().and_then(Holdings::last_proven_restore),
            first_certificate: self.certificate.clone(),
            findings,
            outline: holdings.map(|holdings| holdings.outline.clone()).unwrap_or_default(),
        }
    }

    fn of_cluster(&self) -> Option<Finding> {
        let (health, trouble) = match &self.cluster {
            Ok(live) => (live.health, live.trouble.clone().unwrap_or_default()),
            Err(error) => (Health::Unknown, in_full(error)),
        };
        let finding = |check: Check, what: &str| {
            Finding::error(check, format!("{what}: {trouble}"), Some(Command::Status))
        };
        match health {
            Health::Healthy => None,
            Health::Degraded => {
                Some(finding(Check::Unhealthy, "it serves, but is not healthy").into_warning())
            }
            Health::Damaged => Some(finding(Check::Unhealthy, "no backup of it can be trusted")),
            Health::NoQuorum => Some(finding(Check::Unhealthy, "it has no quorum")),
            Health::Unknown => Some(finding(Check::Unreachable, "it cannot be asked")),
        }
    }

    fn of_latest(&self) -> Option<Finding> {
        let serves = self.cluster.as_ref().is_ok_and(|live| live.health >= Health::Degraded);
        let (check, message, command) = match (&self.store, &self.latest) {
            (Err(error), _) => (
                Check::StoreUnreadable,
                format!("its store cannot be read: {}", in_full(error)),
                Command::ListBackups,
            ),
            (_, Err(error)) => (Check::NoGoodBackup, in_full(error), Command::Status),
            (_, Ok(latest)) if latest.lacks_auth_changes => {
                let message = "users, roles or the use of auth have changed since the last full backup";
                (Check::AuthChanges, message.to_owned(), Command::Backup)
            }
            (_, Ok(latest)) if serves && latest.lost_revisions.is_none() => {
                let message = "`latest` is not known to be a state of the cluster as it runs now";
                (Check::NoGoodBackup, message.to_owned(), Command::Status)
            }
            _ => return None,
        };
        Some(Finding::error(check, message, Some(command)))
    }
}

impl Holdings {
    fn last_proven_restore(&self) -> Option<DateTime<Utc>> {
        self.outline.drills.iter().rfind(|proof| proof.passed).map(|proof| proof.drilled_at)
    }

    fn of_backups(&self, expected: &Expected, now: DateTime<Utc>) -> Option<Finding> {
        let due = expected.backups.last_overdue(now).unwrap_or(now);
        let message = format!("it has no good full backup since the one due at {}", due.format("%F %T UTC"));
        (self.newest_backup < Some(due))
            .then(|| Finding::error(Check::BackupOverdue, message, Some(Command::RunJob)))
    }

    fn of_drills(&self, expected: &Expected, now: DateTime<Utc>) -> Option<Finding> {
        let finding =
            |check: Check, message: String| Finding::error(check, message, Some(Command::ListDrills));
        if let Some(failed) = self.outline.drills.last().filter(|proof| !proof.passed) {
            return Some(finding(
                Check::DrillFailed,
                format!("its last drill failed, of backup {}", failed.backup),
            ));
        }
        let due = expected.drills.as_ref()?.last_overdue(now).unwrap_or(now);
        let message = format!("no restore is proven since the drill due at {}", due.format("%F %T UTC"));
        (self.last_proven_restore() < Some(due)).then(|| finding(Check::DrillOverdue, message).into_warning())
    }
}
