//! The running cluster, matched with the members of the cluster file.

use std::collections::BTreeSet;

use super::members::{Cluster, Site};
use crate::client::{self, Agreement, Connection, Connector, MemberStatus, Probe, Survey};
use crate::cluster_file::{MemberSpec, describe_none_of};
use crate::database::Member;
use crate::{Error, ErrorKind, Id, Result, wait};

pub(crate) struct Live<'a> {
    connector: &'a Connector,
    specs: &'a [MemberSpec],
    /// One probe for each member of the file, in its order, and then those of members that it lacks or has elsewhere.
    pub survey: Survey,
    /// The members that etcd lists. Empty if none answers.
    pub roster: Vec<Member>,
    /// The endpoints that serve for a cluster of their own. Their probes count as not healthy.
    pub separate: Vec<String>,
}

pub(crate) fn quorum_of(voters: usize) -> usize {
    voters / 2 + 1
}

impl<'a> Live<'a> {
    /// `expected` settles which cluster is meant, if the members are split between several.
    pub(super) fn take(site: &'a Site, endpoints: &[String], expected: Option<Id>) -> Self {
        let mut urls: Vec<String> = site.file.members.iter().map(|spec| spec.client_url.clone()).collect();
        let more: Vec<String> =
            endpoints.iter().filter(|endpoint| !urls.contains(endpoint)).cloned().collect();
        urls.extend(more);
        Self::at(&site.connector, &urls, &site.file.members, expected)
    }

    pub(crate) fn at(
        connector: &'a Connector,
        urls: &[String],
        specs: &'a [MemberSpec],
        expected: Option<Id>,
    ) -> Self {
        let mut live = Self {
            connector,
            specs,
            survey: Survey::take(connector, urls),
            roster: Vec::new(),
            separate: Vec::new(),
        };
        let healthy = live.survey.healthy();
        let weight = |status: &MemberStatus| {
            let allies = healthy
                .iter()
                .filter(|(_, other)| (other.cluster_id, other.leader) == (status.cluster_id, status.leader));
            (Some(status.cluster_id) == expected, allies.count(), status.revision, status.is_leader())
        };
        let witness = (live.survey.probes.iter().rev().filter_map(Probe::healthy))
            .max_by_key(|(_, status)| weight(status))
            .or_else(|| live.survey.witness());
        let Some((roster, witness, witness_endpoint)) = witness.map(|(member, status)| {
            (member.members().unwrap_or_default(), status.clone(), member.endpoint.clone())
        }) else {
            return live;
        };
        // One that is to move still serves at its old address, and may lead.
        let is_unmet = |member: &&Member| {
            !specs.iter().any(|spec| member.peer_urls.contains(&spec.peer_url))
                && !live.survey.probes.iter().any(|probe| probe.member_id() == Some(member.id))
        };
        let advertised = roster.iter().filter(is_unmet).filter_map(|member| member.client_urls.first());
        let others: BTreeSet<&String> = advertised.filter(|url| !urls.contains(url)).collect();
        let others: Vec<String> = others.into_iter().cloned().collect();
        live.survey.probes.extend(Survey::take(connector, &others).probes);
        let is_witness = |probe: &Probe| probe.endpoint == witness_endpoint;
        // Copies of one member have all IDs in common, but each has published its own name and client URLs.
        let is_copy = |probe: &Probe| {
            probe.healthy().is_some_and(|(member, status)| {
                status.member_id == witness.member_id
                    && !is_witness(probe)
                    && member.members().is_ok_and(|theirs| theirs != roster)
            })
        };
        for probe in live
            .survey
            .probes
            .iter_mut()
            .filter(|probe| probe.is_foreign_to(&witness, &roster) || is_copy(probe))
        {
            probe.health = Err(Error::failed("it belongs to another cluster").about(&probe.endpoint));
            live.separate.push(probe.endpoint.clone());
        }
        Self { roster, ..live }
    }

    pub(crate) fn probe(&self, name: &str) -> Option<&Probe> {
        self.specs.iter().zip(&self.survey.probes).find(|(spec, _)| spec.name == name).map(|(_, probe)| probe)
    }

    /// By its peer URL, or by its name, which also finds a member that is to move to another address.
    pub(crate) fn member(&self, spec: &MemberSpec) -> Option<&Member> {
        let by_url = self.roster.iter().find(|member| member.peer_urls.contains(&spec.peer_url));
        by_url.or_else(|| self.roster.iter().find(|member| describes(spec, member)))
    }

    pub(crate) fn spec_of(&self, member: &Member) -> Option<&'a MemberSpec> {
        self.specs.iter().find(|spec| self.member(spec).is_some_and(|found| found.id == member.id))
    }

    /// A member that has never started has no name of its own.
    pub(crate) fn name_of(&self, member: &Member) -> String {
        let own = Some(member.name.clone()).filter(|name| !name.is_empty());
        self.spec_of(member).map(|spec| spec.name.clone()).or(own).unwrap_or_else(|| member.id.to_string())
    }

    pub(crate) fn voters(&self) -> impl Iterator<Item = &Member> {
        self.roster.iter().filter(|member| !member.is_learner)
    }

    pub(crate) fn healthy(&self) -> Vec<&Connection> {
        self.survey.healthy().into_iter().map(|(member, _)| member).collect()
    }

    pub(crate) fn healthy_member(&self, id: Id) -> Option<(&Connection, &MemberStatus)> {
        self.survey.probes.iter().filter_map(Probe::healthy).find(|(_, status)| status.member_id == id)
    }

    /// Why a member is not healthy, if it is not.
    pub(crate) fn trouble(&self, member: &Member) -> Option<String> {
        let probe = self.spec_of(member).and_then(|spec| self.probe(&spec.name));
        let reason = match probe.map(|probe| &probe.health) {
            _ if self.healthy_member(member.id).is_some() => return None,
            Some(Err(error)) => error.message.clone(),
            Some(Ok(_)) => "its client-url leads to another member".to_owned(),
            None => "it is not healthy at the URL that it advertises".to_owned(),
        };
        Some(format!("{} is not healthy: {reason}", self.name_of(member)))
    }

    /// Whether etcd lists the member at a peer URL that leads nowhere, while it listens at the cluster file's.
    pub(crate) fn has_stale_peer_url(&self, spec: &MemberSpec, member: &Member) -> bool {
        self.probe(&spec.name).and_then(Probe::member_id) == Some(member.id)
            && spec.listens_in_place_of(member, self.connector)
    }

    /// The healthy members that differ from a majority of the voters. `None` if no majority agrees.
    pub(crate) fn outvoted(&self, agreement: &Agreement) -> Option<Vec<Id>> {
        let endpoints = agreement.outvoted(self.voters().count())?;
        let odd = self.survey.probes.iter().filter(|probe| endpoints.contains(&probe.endpoint.as_str()));
        Some(odd.filter_map(Probe::member_id).collect())
    }

    pub(crate) fn require_quorum(&self) -> Result<&MemberStatus> {
        match self.survey.healthy().first() {
            Some((_, status)) if !self.roster.is_empty() => Ok(status),
            _ => Err(self.survey.failure().about("no quorum can be seen")),
        }
    }

    /// As `require_quorum`, of the cluster that an operation was planned for.
    pub(crate) fn require_quorum_of(&self, planned: Id) -> Result<()> {
        match self.require_quorum()?.cluster_id {
            id if id == planned => Ok(()),
            id => Err(Error::damaged(format!(
                "this was planned for cluster {planned}, but cluster {id} answers"
            ))),
        }
    }

    /// For a guard: without a quorum, nothing is tried.
    pub(crate) fn refuse_without_quorum(&self) -> Result<&MemberStatus> {
        if let Some((member, status)) =
            self.survey.witness().filter(|_| describe_none_of(self.specs, &self.roster, self.connector))
        {
            return Err(Error::refused(format!(
                "{} is a member of cluster {}, which has none of the cluster file's members",
                member.endpoint, status.cluster_id
            ))
            .next("correct client-url and peer-url in the cluster file; `etcdctl-plus cluster discover` shows etcd's own"));
        }
        self.require_quorum().map_err(|error| {
            let next = "`etcdctl-plus status` says whether to start the members, or to recover or restore the cluster";
            let error = error.with_kind(ErrorKind::Refused).state("nothing was changed");
            if self.survey.has_wrong_settings() { error } else { error.next(next) }
        })
    }

    pub(crate) fn leader(&self) -> Result<(&Connection, &MemberStatus)> {
        self.require_quorum()?;
        self.survey
            .healthy()
            .into_iter()
            .find(|(_, status)| status.is_leader())
            .ok_or_else(|| Error::failed("the leader does not answer"))
    }

    pub(crate) fn leader_name(&self) -> Option<&'a str> {
        let is_leader = |probe: &Probe| probe.status.as_ref().is_some_and(MemberStatus::is_leader);
        self.specs
            .iter()
            .zip(&self.survey.probes)
            .find(|(_, probe)| is_leader(probe))
            .map(|(spec, _)| spec.name.as_str())
    }
}

pub(crate) fn describes(spec: &MemberSpec, member: &Member) -> bool {
    member.peer_urls.contains(&spec.peer_url) || member.name == spec.name
}

impl<'a> Cluster<'a> {
    /// Waits until `ready` accepts the live cluster. It fails at once if one of `running` has ended.
    pub(crate) fn wait_for<T>(
        &self,
        what: &str,
        running: &[&str],
        mut ready: impl FnMut(Live<'a>) -> Result<T>,
    ) -> Result<T> {
        wait::until(what, self.site.patience, || {
            self.on_each(running, |node| node.expect_running())?;
            match ready(self.live_now()) {
                // Members that disagree do not come to agree by waiting.
                Err(error) if error.kind == ErrorKind::Damaged => Err(error),
                outcome => Ok(outcome),
            }
        })
    }

    /// Waits until the named members are healthy voters under one leader, and all healthy members agree on HashKV.
    pub(crate) fn wait_until_sound(&self, names: &[&str]) -> Result<Live<'a>> {
        self.wait_until_sound_but_for(names, &[])
    }

    /// As `wait_until_sound`, where the members in `outvoted` are known to differ.
    pub(crate) fn wait_until_sound_but_for(&self, names: &[&str], outvoted: &[Id]) -> Result<Live<'a>> {
        self.wait_for(&format!("{} to be healthy", names.join(", ")), names, |live| {
            for name in names {
                live.probe(name)
                    .map_or(Ok(0), |probe| probe.health.clone())
                    .map_err(|error| error.about(name))?;
                let member = live
                    .member(self.site.file.member(name)?)
                    .ok_or_else(|| Error::failed(format!("{name} is not listed as a member")))?;
                live.trouble(member).map_or(Ok(()), |trouble| Err(Error::failed(trouble)))?;
            }
            let leader = live.leader()?.1.member_id;
            if live.survey.healthy().iter().any(|(_, status)| status.leader != Some(leader)) {
                return Err(Error::failed("the members do not follow one leader"));
            }
            let compared =
                live.survey.healthy().into_iter().filter(|(_, status)| !outvoted.contains(&status.member_id));
            client::compare_hashes(&compared.map(|(member, _)| member).collect::<Vec<&Connection>>())
                .require()?;
            Ok(live)
        })
    }

    /// Moves the leadership away from a member, to one of `preferred` if one is healthy. A lone voter keeps it.
    pub(crate) fn hand_over(&self, from: Id, preferred: impl Fn(&MemberStatus) -> bool) -> Result<()> {
        self.wait_for("the leadership to move", &[], |live| {
            let (leader, status) = live.leader()?;
            let others = live
                .survey
                .healthy()
                .into_iter()
                .map(|(_, status)| status)
                .filter(|status| status.member_id != from);
            match others.max_by_key(|status| (preferred(status), status.raft_applied_index)) {
                Some(successor) if status.member_id == from => leader.move_leader(successor.member_id),
                _ => Ok(()),
            }
        })
    }
}
