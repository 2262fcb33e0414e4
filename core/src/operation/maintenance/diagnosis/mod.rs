//! What is wrong with a cluster, and the least destructive command that helps.

mod expiry;
mod facts;
mod rules;
mod store;
#[cfg(test)]
mod tests;

use serde::Serialize;

use super::unfinished::{HostsStatus, describe_hosts};
use crate::client::Agreement;
use crate::client::{Certificate, Connector};
use crate::cluster;
use crate::cluster::{Cluster, ClusterStatus, Env};
use crate::operation::engine::JournaledCluster;
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Clone, Serialize)]
pub struct Problem {
    pub check: Check,
    pub severity: Urgency,
    pub message: String,
    /// A shell line, but for the options that say which cluster is meant. `None` if only a person can act.
    pub command: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    UnfinishedOperation,
    SeparateClusters,
    NoQuorum,
    OnlyTheStore,
    NoData,
    Stopped,
    DiskLost,
    DiskDamaged,
    Diverged,
    Corrupt,
    Nospace,
    MemberList,
    SharedClientUrl,
    WentBackwards,
    OtherCluster,
    NoGoodBackup,
    StoreUnreadable,
    Unreachable,
    Unhealthy,
    Certificate,
}

/// The worst is the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Urgency {
    /// The cluster does not serve, or serves wrong data.
    Critical,
    /// It serves, with fewer members than it should.
    Error,
    /// It is healthy.
    Warning,
}

#[derive(Debug)]
pub struct Diagnosis {
    /// The worst first. Its command is the one to run now.
    pub problems: Vec<Problem>,
    /// `None` without a cluster file, or a valid journal.
    pub hosts: Option<Result<HostsStatus>>,
    pub certificates: Vec<Certificate>,
}

/// With an `env` it also looks at the hosts, takes no lock, and corrects `status` by what they show.
pub fn diagnose(status: &mut ClusterStatus, connector: &Connector, env: Option<Env<'_>>) -> Diagnosis {
    let mut problems: Vec<Problem> = Vec::new();
    let client_urls: Vec<String> =
        status.members.iter().filter_map(|member| member.endpoint.clone()).collect();
    let peer_urls: Vec<String> =
        status.members.iter().filter_map(|member| member.peer_urls.first().cloned()).collect();
    let cluster = env.map(Cluster::reach);
    let certificates = cluster::certificates(connector, cluster.as_ref(), &client_urls, &peer_urls);
    let look = |cluster: Cluster<'_>| {
        let cluster = JournaledCluster::read(cluster)?;
        let reports = cluster.reports();
        problems = rules::problems(&facts::Facts::gather(&cluster, &reports, status));
        Ok(cluster.damage().is_none().then(|| describe_hosts(cluster, &reports)))
    };
    let hosts = cluster.map(look).and_then(Result::transpose);
    if status.catalog.is_some() {
        let seen =
            store::Seen { revision: status.revision.filter(|_| status.has_quorum), ..store::Seen::default() };
        problems.extend(store::compare(status, &seen).warnings(status.has_quorum));
    }
    match problems.first().filter(|worst| worst.severity != Urgency::Warning) {
        Some(worst) => {
            let failure = status.failure.take().unwrap_or_else(|| Error::damaged(&worst.message));
            status.failure = Some(match &worst.command {
                Some(command) => failure.next(format!("run `{command}`")),
                None => failure.next(&worst.message),
            });
            status.healthy = false;
        }
        None => drop(problems.splice(0..0, seen_by_clients(status))),
    }
    expiry::add_problems(&certificates, status, &mut problems);
    Diagnosis { problems, hosts, certificates }
}

/// Every command that repairs needs a cluster file, so none is given.
fn seen_by_clients(status: &ClusterStatus) -> Option<Problem> {
    let failure = status.failure.as_ref()?;
    let answers = || status.members.iter().filter_map(|member| member.status.as_ref());
    let alarm = status.alarms.iter().flatten().max_by_key(|alarm| alarm.is_corruption());
    let endpoints = || status.members.iter().filter_map(|member| member.endpoint.as_ref());
    let has_disagreement = matches!(status.hash_agreement, Agreement::Disagree { .. });
    let (check, severity) = match alarm {
        _ if failure.kind == ErrorKind::Damaged && alarm.is_none() && !has_disagreement => {
            (Check::SeparateClusters, Urgency::Critical)
        }
        _ if has_disagreement && answers().all(|each| Some(each.cluster_id) == status.cluster_id) => {
            (Check::Diverged, Urgency::Critical)
        }
        _ if has_disagreement => (Check::SeparateClusters, Urgency::Critical),
        _ if !status.has_quorum && answers().all(|each| each.is_learner && each.leader.is_some()) => {
            (Check::Unreachable, Urgency::Critical)
        }
        _ if !status.has_quorum => (Check::NoQuorum, Urgency::Critical),
        Some(alarm) if alarm.is_corruption() => (Check::Corrupt, Urgency::Critical),
        Some(_) => (Check::Nospace, Urgency::Critical),
        None if endpoints().any(|url| endpoints().filter(|other| *other == url).count() > 1) => {
            (Check::SharedClientUrl, Urgency::Error)
        }
        None => (Check::Unhealthy, Urgency::Error),
    };
    let message = [Some(&failure.message), failure.next.as_ref()].into_iter().flatten().cloned();
    Some(Problem { check, severity, message: message.collect::<Vec<String>>().join("; "), command: None })
}
