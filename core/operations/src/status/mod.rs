//! What is wrong with a cluster, and the least destructive command that helps.

mod expiry;
mod survey;

use etcdplus_base::{Doubt, Error, ErrorKind, Result};
use etcdplus_client::{Agreement, Certificate, Connector};

use crate::cluster::{Cluster, ClusterStatus, Site};
use crate::engine::JournaledCluster;
use crate::maintenance::{HostsStatus, describe_hosts};
use crate::verdict::{self, Check, Problem, Reached, StoreFacts, Urgency};

pub use survey::Survey;

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// The worst first. Its command is the one to run now.
    pub problems: Vec<Problem>,
    /// What stays in doubt once those are put right.
    pub in_doubt: Vec<Doubt>,
    /// `None` without a cluster file, or a valid journal.
    pub hosts: Option<Result<HostsStatus>>,
    pub certificates: Vec<Certificate>,
}

/// With a `site` it also looks at the hosts, takes no lock, and corrects `status` by what they show.
pub fn diagnose(status: &mut ClusterStatus, connector: &Connector, site: Option<&Site>) -> Diagnosis {
    let client_urls: Vec<String> =
        status.members.iter().filter_map(|member| member.endpoint.clone()).collect();
    let peer_urls: Vec<String> =
        status.members.iter().filter_map(|it| it.peer_urls.first().cloned()).collect();
    let cluster = site.map(|site| Cluster::reach(site).with_catalog(status.catalog.clone()));
    let files = cluster.as_ref().map_or_else(|| connector.own_certificates(), Cluster::certificate_files);
    let certificates = connector.certificates(files, &client_urls, &peer_urls);

    let (mut diagnosis, store) = match cluster.map(JournaledCluster::read).transpose() {
        Ok(Some(cluster)) => with_hosts(cluster, status),
        other => without_hosts(status, other.err()),
    };
    (status.newest_backup, status.restorable, status.store_error) =
        (store.newest_backup, store.restorable, store.error);
    let problems = &mut diagnosis.problems;
    match problems.first().filter(|worst| worst.severity != Urgency::Warning) {
        Some(worst) => {
            let failure = status.failure.take().unwrap_or_else(|| match worst.check {
                Check::UnfinishedOperation | Check::Unhealthy | Check::Unreachable | Check::Certificate => {
                    Error::failed(&worst.message)
                }
                _ => Error::damaged(&worst.message),
            });
            (status.failure, status.healthy) = (Some(failure.next(worst.next_step())), false);
        }
        None => drop(problems.splice(0..0, seen_by_clients(status))),
    }
    expiry::add_problems(&certificates, status, problems);
    Diagnosis { certificates, ..diagnosis }
}

fn with_hosts(cluster: JournaledCluster<'_>, status: &ClusterStatus) -> (Diagnosis, StoreFacts) {
    let (reports, view) = (cluster.reports(), cluster.view_now());
    // `status` compared every member that answered, and those of other clusters would spoil the vote.
    let agreement =
        Some(status.hash_agreement.clone()).filter(|it| !matches!(it, Agreement::Disagree { .. }));
    let mut verdict = verdict::reach(&cluster, &view, &reports, agreement);
    verdict.note_alarms(&view, status.alarms.as_deref().unwrap_or_default());
    let diagnosis = Diagnosis {
        problems: verdict.problems(),
        in_doubt: verdict.doubts,
        hosts: verdict.journal_damage.is_none().then(|| Ok(describe_hosts(cluster, &reports))),
        certificates: Vec::new(),
    };
    (diagnosis, verdict.store)
}

/// `error` says why the hosts cannot be asked.
fn without_hosts(status: &mut ClusterStatus, error: Option<Error>) -> (Diagnosis, StoreFacts) {
    let seen = Reached {
        cluster_id: status.cluster_id,
        revision: status.revision.filter(|_| status.has_quorum),
        witness: status
            .witness
            .take()
            .filter(|_| !matches!(status.hash_agreement, Agreement::Disagree { .. })),
        needs_a_restore: false,
        repository: status.repository.as_ref(),
        identities: None,
    };
    let store = status.catalog.take().map(|catalog| StoreFacts::of(catalog, &seen)).unwrap_or_default();
    (
        Diagnosis {
            problems: store.warnings(status.has_quorum),
            hosts: error.map(Err),
            ..Diagnosis::default()
        },
        store,
    )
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
    Some(Problem { check, severity, message: failure.with_next_step(), command: None })
}
