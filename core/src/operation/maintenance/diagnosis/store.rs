//! What the store says about the cluster.

use super::rules::problem;
use super::{Check, Problem, Urgency};
use crate::backup::has_state_of;
use crate::client::{Agreement, ClusterIdentity, Match};
use crate::cluster::{ClusterStatus, Restorable};
use crate::repository::{Catalog, Flaw, History, LATEST, Repository, StoredPoint};
use crate::{Error, Id, Result};

/// A point that can be restored.
#[derive(Debug, Clone)]
pub(super) struct NamedPoint {
    /// As `restore` takes it.
    pub reference: String,
    pub name: String,
}

#[derive(Debug, Clone, Default)]
pub(super) struct StoreFacts {
    /// A point that the cluster once reached, and has lost.
    pub ahead: Option<NamedPoint>,
    /// The store has backups from after that loss.
    pub is_set_back: bool,
    /// The best good point. Where no disk has data, its checksums hold too.
    pub best: Option<NamedPoint>,
    /// The cluster whose backups it holds, if it holds none of this one.
    pub foreign: Option<String>,
    /// Why `latest` cannot be restored.
    pub refusal: Option<String>,
    pub error: Option<String>,
}

/// What is seen of the cluster besides its members' answers.
#[derive(Default)]
pub(super) struct Seen<'a> {
    pub cluster_id: Option<Id>,
    /// The highest that the cluster can be at.
    pub revision: Option<i64>,
    /// The store, if no disk has data.
    pub to_verify: Option<&'a Repository>,
}

/// Also fills in what `status` says of the store.
pub(super) fn compare(status: &mut ClusterStatus, seen: &Seen<'_>) -> StoreFacts {
    let identity = ClusterIdentity::default().with_ids(seen.cluster_id);
    let Some(catalog) = status.catalog.take() else { return StoreFacts::default() };
    catalog.and_then(|catalog| compare_with(&catalog.of_cluster(&identity), status, seen)).unwrap_or_else(
        |error| {
            status.store_error = Some(error.message.clone());
            StoreFacts { error: Some(error.message), ..StoreFacts::default() }
        },
    )
}

fn compare_with(catalog: &Catalog, status: &mut ClusterStatus, seen: &Seen<'_>) -> Result<StoreFacts> {
    let history = match catalog.own() {
        Ok(Some(history)) if catalog.check_latest(history).is_none() => history,
        Ok(None) => {
            let refusal = Some(format!("{} holds no backup", catalog.location()));
            return Ok(StoreFacts { refusal, ..StoreFacts::default() });
        }
        Err(Error { message, .. }) if status.cluster_id.or(seen.cluster_id).is_none() => {
            return Ok(StoreFacts { refusal: Some(message), ..StoreFacts::default() });
        }
        _ => {
            let foreign = catalog.histories().next_back().as_ref().map(History::to_string);
            return Ok(StoreFacts { foreign, ..StoreFacts::default() });
        }
    };
    let latest = history.require_good(&[]);
    let points = latest.iter().copied().chain(history.good_points());
    let best = match seen.to_verify {
        Some(repository) => repository.best_whole(points)?,
        None => points.into_iter().next(),
    };
    let name = |point: StoredPoint<'_>| {
        let is_latest = latest
            .as_ref()
            .is_ok_and(|it| (it.backup.id(), it.revision) == (point.backup.id(), point.revision));
        NamedPoint {
            reference: if is_latest { LATEST.to_owned() } else { point.reference() },
            name: point.to_string(),
        }
    };
    let newest = history.newest_backup();
    let is_set_back = newest.is_some_and(|newest| newest.flaws.contains(&Flaw::WentBackwards));
    let witness =
        status.witness.take().filter(|_| !matches!(status.hash_agreement, Agreement::Disagree { .. }));
    let asked = witness.zip(best.and_then(|best| best.backup.readable()));
    // A cluster that was wiped can have made up its revision since.
    let has_forked = asked.as_ref().is_some_and(|(member, backup)| {
        !is_set_back && matches!(has_state_of(member.as_ref(), backup), Ok(Match::Other))
    });
    let lacks_auth_changes = asked.is_some_and(|(member, backup)| {
        member.auth_state(None).is_ok_and(|now| now.is_newer_than(backup.auth()))
    });
    let is_ahead = |best: &StoredPoint<'_>| {
        seen.revision.is_some_and(|now| is_set_back || has_forked || now < best.revision)
    };
    status.newest_backup = newest.and_then(|newest| newest.readable()).cloned();
    status.restorable = best.map(|best| Restorable {
        reference: name(best).reference,
        backup_id: best.backup.id().clone(),
        moment: best.moment(),
        lacks_auth_changes,
        lost_revisions: (status.revision.filter(|_| !is_ahead(&best)))
            .filter(|_| best.backup.entry().cluster_id.is_none_or(|id| Some(id) == status.cluster_id))
            .map(|now| (now - best.revision).max(0)),
    });
    Ok(StoreFacts {
        ahead: best.filter(is_ahead).map(|best| NamedPoint {
            name: format!("revision {} in backup {}", best.revision, best.backup.id()),
            ..name(best)
        }),
        is_set_back,
        best: best.map(name),
        refusal: latest
            .as_ref()
            .err()
            .map(|error| format!("{error}; {}", error.next.as_deref().unwrap_or_default())),
        ..StoreFacts::default()
    })
}

impl StoreFacts {
    /// None of these is about the cluster's health. `serves` says that a command may count on a quorum.
    pub(super) fn warnings(&self, serves: bool) -> Vec<Problem> {
        let warning = |check: Check, message: String, command: Option<&str>| {
            problem(check, Urgency::Warning, message, command.filter(|_| serves))
        };
        let ahead = self.ahead.as_ref().filter(|_| serves).map(|point| {
            let message = format!(
                "the cluster has lost {}, as if it had started empty or from an old copy; if its present state is the one \
                 to keep, run `etcdctl-plus backup create --allow went-backwards`",
                point.name
            );
            warning(Check::WentBackwards, message, Some(&format!("restore {} --cluster", point.reference)))
        });
        let refusal = self.refusal.as_ref().filter(|_| ahead.is_none()).map(|why| {
            let command = Some("backup create").filter(|_| !self.is_set_back);
            warning(Check::NoGoodBackup, format!("`latest` cannot be restored: {why}"), command)
        });
        let foreign = self.foreign.as_ref().map(|other| {
            let message = format!(
                "the store holds no backup of this cluster, but those of another: {other}; check --store and \
                 ETCDPLUS_STORE, and give each cluster a store of its own"
            );
            warning(Check::OtherCluster, message, None)
        });
        let unreadable = self.error.as_ref().map(|error| {
            warning(Check::StoreUnreadable, format!("it is not known what can be restored: {error}"), None)
        });
        [ahead, refusal, foreign, unreadable].into_iter().flatten().collect()
    }
}
