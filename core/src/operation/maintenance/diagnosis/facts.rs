//! What the members, their hosts, the journal and the store show, as plain values.

use super::store::{self, Seen, StoreFacts};
use crate::client::{Agreement, EndpointHealth};
use crate::cluster::{ClusterStatus, ClusterView, Conflict, Disks, MemberDisk};
use crate::cluster_file::MemberSpec;
use crate::database::Member;
use crate::host::Report;
use crate::operation::engine::{Intent, JournaledCluster};
use crate::{Id, Result};

#[derive(Debug, Clone, Default)]
pub(super) struct Facts {
    /// Those of the cluster file.
    pub members: Vec<MemberFacts>,
    /// Those that only etcd lists.
    pub unlisted: Vec<Unlisted>,
    pub voters: usize,
    pub has_quorum: bool,
    /// Why no member can be asked, although one has a leader.
    pub refusal: Option<String>,
    pub conflict: Option<Conflict>,
    pub operation: Option<Unfinished>,
    /// Set if no copy of the journal is valid.
    pub journal_damage: Option<String>,
    /// The member whose disk to recover from, if the disks are of several clusters and `recover` has to be told.
    pub disk_to_name: Option<String>,
    /// The healthy members differ, and no majority agrees.
    pub is_split: bool,
    pub has_nospace_alarm: bool,
    /// The members that CORRUPT alarms name.
    pub corrupt: Vec<String>,
    /// A client URL that several members advertise.
    pub shared_client_url: Option<String>,
    pub revision: Option<i64>,
    pub store: StoreFacts,
}

#[derive(Debug, Clone)]
pub(super) struct MemberFacts {
    pub disk: MemberDisk,
    pub answer: Answer,
    /// Whether it is in etcd's member list, as a member or a database gives that.
    pub is_member: bool,
    pub is_learner: bool,
    /// Where etcd lists it, if it does not listen there.
    pub stale_peer_url: Option<String>,
}

/// At the client URL of the cluster file.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Answer {
    Healthy,
    /// With other keys than the majority has.
    Outvoted,
    /// For a cluster of its own, at this revision.
    Separate(i64),
    /// As this other member.
    AnotherMember(String),
    Unhealthy(String),
}

#[derive(Debug, Clone)]
pub(super) struct Unlisted {
    pub id: Id,
    /// Its name and peer URLs.
    pub description: String,
    pub is_up: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Unfinished {
    pub command: String,
    pub summary: String,
    pub kind: OperationKind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OperationKind {
    Rebuild,
    Membership,
    RollingUpdate,
    Defrag,
}

impl Facts {
    pub(super) fn gather(
        cluster: &JournaledCluster<'_>,
        reports: &[Result<Report>],
        status: &mut ClusterStatus,
    ) -> Self {
        let view = cluster.view_now();
        let disks = Disks::examine(cluster, reports, &view);
        let serving = view.require_quorum().ok();
        // `status` compared every member that answered, and those of other clusters would spoil the vote.
        let agreement = match &status.hash_agreement {
            Agreement::Disagree { .. } => crate::client::compare_hashes(&view.healthy()),
            agreement => agreement.clone(),
        };
        let outvoted = view.outvoted(&agreement);
        let member_list: &[Member] =
            if serving.is_some() { &view.member_list } else { disks.newest.map_or(&[], |it| &it.members) };
        let specs = &cluster.site.file.members;
        let listed = |spec: &MemberSpec| {
            let by_url = member_list.iter().find(|member| member.peer_urls.contains(&spec.peer_url));
            by_url.or_else(|| member_list.iter().find(|member| member.name == spec.name))
        };
        let members =
            specs.iter().zip(&view.health.endpoints).zip(&disks.members).map(|((spec, endpoint), disk)| {
                MemberFacts {
                    disk: disk.clone(),
                    answer: answer(&view, spec, endpoint, outvoted.as_deref().unwrap_or_default()),
                    is_member: member_list.is_empty() || listed(spec).is_some(),
                    is_learner: listed(spec).is_some_and(|member| member.is_learner),
                    stale_peer_url: listed(spec)
                        .filter(|member| view.has_stale_peer_url(spec, member))
                        .map(|member| member.peer_urls.join(", ")),
                }
            });
        let is_unlisted =
            |member: &&Member| !specs.iter().filter_map(listed).any(|other| other.id == member.id);
        let unlisted =
            member_list.iter().filter(is_unlisted).filter(|_| serving.is_some()).map(|member| Unlisted {
                id: member.id,
                description: format!("{} at {}", view.name_of(member), member.peer_urls.join(", ")),
                is_up: view.healthy_member(member.id).is_some()
                    || member.peer_urls.iter().any(|url| cluster.site.connector.accepts_connections(url)),
            });
        let alarms = || status.alarms.iter().flatten();
        let name = |id: Id| {
            member_list
                .iter()
                .find(|member| member.id == id)
                .map_or(id.to_string(), |member| view.name_of(member))
        };
        let client_urls = || view.member_list.iter().flat_map(|member| &member.client_urls);
        let revision = view.health.endpoints.iter().filter_map(|endpoint| endpoint.health.clone().ok()).max();
        Self {
            members: members.collect(),
            unlisted: unlisted.collect(),
            voters: Some(member_list.iter().filter(|member| !member.is_learner).count())
                .filter(|&count| count > 0)
                .unwrap_or(specs.len()),
            has_quorum: serving.is_some(),
            refusal: (serving.is_none() && view.health.endpoints.iter().any(EndpointHealth::has_leader))
                .then(|| view.health.failure().message),
            conflict: disks.conflict.clone(),
            operation: cluster.journal.operation.as_ref().map(|operation| Unfinished {
                command: operation.command.clone(),
                summary: operation.summary.clone(),
                kind: match operation.intent {
                    Intent::Rebuild(_) => OperationKind::Rebuild,
                    Intent::Membership(_) => OperationKind::Membership,
                    Intent::RollingUpdate(_) => OperationKind::RollingUpdate,
                    Intent::Defrag(_) => OperationKind::Defrag,
                },
            }),
            journal_damage: cluster.damage(),
            disk_to_name: disks.disk_to_name.clone(),
            is_split: outvoted.is_none(),
            has_nospace_alarm: alarms().any(|alarm| !alarm.is_corruption()),
            corrupt: alarms()
                .filter(|alarm| alarm.is_corruption())
                .map(|alarm| name(alarm.member_id))
                .collect(),
            shared_client_url: client_urls()
                .find(|url| client_urls().filter(|other| other == url).count() > 1)
                .cloned(),
            revision,
            store: store::compare(
                status,
                &Seen {
                    cluster_id: disks.cluster_id,
                    revision: revision.or(disks.highest_revision),
                    to_verify: cluster
                        .site
                        .repository
                        .as_ref()
                        .filter(|_| !disks.members.iter().any(|disk| disk.holds_data)),
                },
            ),
        }
    }
}

fn answer(view: &ClusterView<'_>, spec: &MemberSpec, endpoint: &EndpointHealth, outvoted: &[Id]) -> Answer {
    let owner = view
        .member_list
        .iter()
        .find(|member| Some(member.id) == endpoint.member_id())
        .map(|member| view.name_of(member));
    match (&endpoint.status, &endpoint.health) {
        (Some(status), _) if view.separate.contains(&endpoint.url) => Answer::Separate(status.revision),
        (Some(_), Ok(_)) if owner.as_ref().is_some_and(|owner| *owner != spec.name) => {
            Answer::AnotherMember(owner.unwrap_or_default())
        }
        (Some(status), Ok(_)) if outvoted.contains(&status.member_id) => Answer::Outvoted,
        (Some(status), _) if status.is_learner && status.leader.is_some() => Answer::Healthy,
        (_, Ok(_)) => Answer::Healthy,
        (_, Err(error)) => Answer::Unhealthy(error.message.clone()),
    }
}
