//! What the members, their hosts, the journal and the store show, as plain values.

use super::store::{Store, StoreFacts};
use crate::client::{Agreement, Probe};
use crate::cluster::{Cluster, ClusterStatus, Conflict, Disks, Live, MemberDisk};
use crate::cluster_file::MemberSpec;
use crate::database::Member;
use crate::host::Report;
use crate::operation::engine::Intent;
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
    Roll,
    Defrag,
}

impl Facts {
    pub(super) fn gather(cluster: &Cluster<'_>, reports: &[Result<Report>], status: &ClusterStatus) -> Self {
        let store = Store::read(cluster.site);
        let live = cluster.live_now();
        let disks = Disks::examine(cluster, reports, &live);
        let serving = live.require_quorum().ok();
        // `status` compared every member that answered, and those of other clusters would spoil the vote.
        let agreement = match &status.hash_agreement {
            Agreement::Disagree { .. } => crate::client::compare_hashes(&live.healthy()),
            agreement => agreement.clone(),
        };
        let outvoted = live.outvoted(&agreement);
        let roster: &[Member] =
            if serving.is_some() { &live.roster } else { disks.newest.map_or(&[], |it| &it.members) };
        let specs = &cluster.site.file.members;
        let listed = |spec: &MemberSpec| {
            let by_url = roster.iter().find(|member| member.peer_urls.contains(&spec.peer_url));
            by_url.or_else(|| roster.iter().find(|member| member.name == spec.name))
        };
        let members =
            specs.iter().zip(&live.survey.probes).zip(&disks.members).map(|((spec, probe), disk)| {
                MemberFacts {
                    disk: disk.clone(),
                    answer: answer(&live, spec, probe, outvoted.as_deref().unwrap_or_default()),
                    is_member: roster.is_empty() || listed(spec).is_some(),
                    is_learner: listed(spec).is_some_and(|member| member.is_learner),
                    stale_peer_url: listed(spec)
                        .filter(|member| live.has_stale_peer_url(spec, member))
                        .map(|member| member.peer_urls.join(", ")),
                }
            });
        let is_unlisted =
            |member: &&Member| !specs.iter().filter_map(listed).any(|other| other.id == member.id);
        let unlisted =
            roster.iter().filter(is_unlisted).filter(|_| serving.is_some()).map(|member| Unlisted {
                id: member.id,
                description: format!("{} at {}", live.name_of(member), member.peer_urls.join(", ")),
                is_up: live.healthy_member(member.id).is_some()
                    || member.peer_urls.iter().any(|url| cluster.site.connector.accepts_connections(url)),
            });
        let alarms = || status.alarms.iter().flatten();
        let name = |id: Id| {
            roster.iter().find(|member| member.id == id).map_or(id.to_string(), |member| live.name_of(member))
        };
        let client_urls = || live.roster.iter().flat_map(|member| &member.client_urls);
        let revision = live.survey.probes.iter().filter_map(|probe| probe.health.clone().ok()).max();
        Self {
            members: members.collect(),
            unlisted: unlisted.collect(),
            voters: Some(roster.iter().filter(|member| !member.is_learner).count())
                .filter(|&count| count > 0)
                .unwrap_or(specs.len()),
            has_quorum: serving.is_some(),
            refusal: (serving.is_none() && live.survey.probes.iter().any(Probe::has_leader))
                .then(|| live.survey.failure().message),
            conflict: disks.conflict.clone(),
            operation: cluster.journal.operation.as_ref().map(|operation| Unfinished {
                command: operation.command.clone(),
                summary: operation.summary.clone(),
                kind: match operation.intent {
                    Intent::Rebuild(_) => OperationKind::Rebuild,
                    Intent::Membership(_) => OperationKind::Membership,
                    Intent::Roll(_) => OperationKind::Roll,
                    Intent::Defrag(_) => OperationKind::Defrag,
                },
            }),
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
            store: store.compare(
                disks.cluster_id,
                revision.or(disks.highest_revision),
                disks.members.iter().any(|disk| disk.holds_data),
            ),
        }
    }
}

fn answer(live: &Live<'_>, spec: &MemberSpec, probe: &Probe, outvoted: &[Id]) -> Answer {
    let owner = live
        .roster
        .iter()
        .find(|member| Some(member.id) == probe.member_id())
        .map(|member| live.name_of(member));
    match (&probe.status, &probe.health) {
        (Some(status), _) if live.separate.contains(&probe.endpoint) => Answer::Separate(status.revision),
        (Some(_), Ok(_)) if owner.as_ref().is_some_and(|owner| *owner != spec.name) => {
            Answer::AnotherMember(owner.unwrap_or_default())
        }
        (Some(status), Ok(_)) if outvoted.contains(&status.member_id) => Answer::Outvoted,
        (Some(status), _) if status.is_learner && status.leader.is_some() => Answer::Healthy,
        (_, Ok(_)) => Answer::Healthy,
        (_, Err(error)) => Answer::Unhealthy(error.message.clone()),
    }
}
