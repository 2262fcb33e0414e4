//! The backups that an operation takes by itself: whether the store is this cluster's, and whom they are encrypted to.

use super::members::Cluster;
use super::view::ClusterView;
use crate::age_keys::Recipients;
use crate::cluster_file::ClusterFile;
use crate::repository::Repository;
use crate::{Error, Finding, Guard, Id, Plan, Result, parallel};

const NAME_A_RECIPIENT: &str = "set `recipients` in the cluster file, or ETCDPLUS_RECIPIENT";

impl ClusterFile {
    /// The ID of the cluster whose backups the store holds, if that has none of these members.
    pub fn other_cluster_in(&self, repository: &Repository) -> Option<Id> {
        repository.foreign_to(&self.peer_urls(), &[])?.cluster_id
    }
}

impl Cluster<'_> {
    /// Those that were given, or else those of the store's newest backup. Fails if that would mean plaintext in an
    /// encrypted store.
    pub(crate) fn recipients(&self) -> Result<Recipients> {
        let site = self.site;
        let Some(repository) = site.repository.as_ref().filter(|_| site.recipients.is_empty()) else {
            return Ok(site.recipients.clone());
        };
        let Some(encryption) = repository.encryption()? else { return Ok(Recipients::default()) };
        match Recipients::parse(&encryption.recipients) {
            Ok(recipients) if !recipients.is_empty() => Ok(recipients),
            _ if self.allows(Guard::Plaintext) => Ok(Recipients::default()),
            _ => Err(Error::refused(unknown_recipients(&encryption.backup)).next(NAME_A_RECIPIENT)),
        }
    }

    /// Notes and findings for the plan of an operation that takes backups. `needs_one_first` says that it does not
    /// go on without a safety backup or a checkpoint. `ids` are those that the members' disks show.
    pub(crate) fn check_own_backups(
        &self,
        view: &ClusterView<'_>,
        ids: &[Id],
        needs_one_first: bool,
    ) -> Plan {
        let mut plan = Plan::default();
        plan.findings.extend(self.check_whose_store(view, ids));
        let repository = self.site.repository.as_ref().filter(|_| self.site.recipients.is_empty());
        let Some(encryption) = repository.and_then(|repository| repository.encryption().ok()?) else {
            return plan;
        };
        let unknown = unknown_recipients(&encryption.backup);
        if Recipients::parse(&encryption.recipients).is_ok_and(|recipients| !recipients.is_empty()) {
            // A post-quantum key is two thousand characters long.
            let keys: Vec<String> = encryption.recipients.iter().map(|key| format!("{key:.62}")).collect();
            plan.notes.push(format!(
                "New backups are encrypted to the recipients of backup {}: {}.",
                encryption.backup,
                keys.join(", ")
            ));
        } else if needs_one_first || self.allows(Guard::Plaintext) {
            let message = format!("{unknown}, so a new backup would hold every secret in the clear");
            plan.findings.push(Finding::blocker(Guard::Plaintext, message, NAME_A_RECIPIENT));
        } else {
            let message = format!("{unknown}, so no backup is taken");
            plan.findings.push(Finding::warning(Guard::Plaintext, message, NAME_A_RECIPIENT));
        }
        plan
    }

    /// A store whose cluster has other addresses is either that of a cluster which is lost or has moved, or that of
    /// one which is still there.
    fn check_whose_store(&self, view: &ClusterView<'_>, ids: &[Id]) -> Option<Finding> {
        let repository = self.site.repository.as_ref()?;
        let answering = view.health.answering().map(|(_, status)| status.cluster_id);
        let ids: Vec<Id> = answering.chain(ids.iter().copied()).chain(self.rebuilt_id).collect();
        let mut peer_urls = self.site.file.peer_urls();
        peer_urls.extend(view.member_list.iter().flat_map(|member| &member.peer_urls).map(String::as_str));
        let ids: Vec<Id> = if ids.is_empty() { repository.clusters_at(&peer_urls) } else { ids };
        let foreign = repository.foreign_to(&peer_urls, &ids)?;
        let holds = format!(
            "{} holds the backups of cluster {}, which has none of these members",
            repository.location(),
            foreign.cluster_id?
        );
        let remedy = "give this cluster a store of its own; to copy the other's data, restore with its store as --from-store";
        let running = parallel::map(foreign.peer_urls(), |url| {
            self.site.connector.accepts_connections(url).then_some(url)
        });
        Some(match running.into_iter().flatten().next() {
            Some(url) => Finding::blocker(
                Guard::OtherCluster,
                format!("{holds} and still runs at {url}, so the backups of the two would mix"),
                format!("stop that cluster if this one replaces it, or {remedy}"),
            ),
            None => Finding::warning(
                Guard::OtherCluster,
                format!("{holds}, and this cluster's backups will follow them"),
                format!("unless this one replaces it, {remedy}"),
            ),
        })
    }
}

fn unknown_recipients(backup: &impl std::fmt::Display) -> String {
    format!("the store is encrypted, no recipient is given, and its newest backup, {backup}, names none")
}
