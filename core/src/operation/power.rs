//! `cluster start` and `cluster stop`. Both are safe to repeat from the start, so they need no journal.

use super::cluster::{Cluster, Node};
use super::journal::Intent;
use super::live::quorum_of;
use super::runner::Outcome;
use super::{Prepared, Site, releases};
use crate::database::Summary;
use crate::datadir::Disk;
use crate::host::{Release, Report};
use crate::{Error, ErrorKind, Id, Plan, Result};

const MEND_OR_RECOVER: &str =
    "if their data is lost, run `etcdctl-plus recover`, or `restore latest --cluster`";

/// Starts the members that have data, on the release that each ran last. One without data is never started.
pub fn start(site: &Site) -> Result<Prepared<'_>> {
    let cluster = Cluster::lock(site)?;
    // Some members may hold the new data and some the old.
    if let Some(operation) =
        cluster.journal.operation.as_ref().filter(|operation| matches!(operation.intent, Intent::Rebuild(_)))
    {
        return Err(operation.in_the_way());
    }
    let reports = cluster.reports();
    require_one_history(&cluster, &reports)?;
    let disks = || reports.iter().flatten().filter_map(|report| report.disk.as_ref());
    let newest = disks()
        .filter(|disk| disk.log.is_ok())
        .max_by_key(|disk| (disk.cluster_id() == cluster.journal.cluster_id, disk.revision()));
    let summary = newest.and_then(|disk| disk.database.as_ref().ok());
    let (mut startable, mut missing): (Vec<(&str, Option<Release>)>, Vec<String>) = (Vec::new(), Vec::new());
    for (node, report) in cluster.nodes.iter().zip(&reports) {
        let is_member = summary.is_none_or(|summary| {
            summary
                .members
                .iter()
                .any(|member| member.name == node.spec.name || member.peer_urls.contains(&node.spec.peer_url))
        });
        match judge(node, report, newest.and_then(Disk::cluster_id)) {
            _ if !is_member => {}
            Ok(release) => startable.push((&node.spec.name, release)),
            Err(error) if error.kind == ErrorKind::Usage => return Err(error),
            Err(error) => missing.push(error.message),
        }
    }
    let voters = summary.map_or(cluster.nodes.len(), count_voters).min(startable.len() + missing.len());
    if startable.is_empty() || (startable.len() < quorum_of(voters) && !cluster.live().survey.has_quorum()) {
        return Err(Error::refused(format!(
            "too few members can be started for a quorum: {}",
            missing.join("; ")
        ))
        .next(MEND_OR_RECOVER));
    }
    let start_step = |(name, release): &(&str, Option<Release>)| {
        Some(format!("start {name} on etcd {}", release.as_ref()?.version))
    };
    let steps: Vec<String> = startable
        .iter()
        .filter_map(start_step)
        .chain(["prove that they are healthy and agree on HashKV".to_owned()])
        .collect();
    let plan =
        Plan { summary: "Start the cluster".to_owned(), notes: missing.clone(), findings: Vec::new(), steps };
    Ok(Prepared::plain(plan, false, move || {
        let changed = startable.iter().any(|(_, release)| release.is_some());
        // One by one: members that start together wait for each other in their initial corruption check.
        let started: Vec<Result<()>> = startable
            .iter()
            .map(|(name, release)| release.as_ref().map_or(Ok(()), |release| cluster.start(name, release)))
            .collect();
        missing.extend(started.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.message.clone())));
        let running: Vec<&str> = startable
            .iter()
            .zip(&started)
            .filter(|(_, outcome)| outcome.is_ok())
            .map(|((name, _), _)| *name)
            .collect();
        if running.len() < quorum_of(voters) && !cluster.live().survey.has_quorum() {
            return Err(Error::failed(missing.join("; "))
                .state("too few members run for a quorum")
                .next(MEND_OR_RECOVER));
        }
        let voters = cluster.wait_for("a quorum", &running, |live| {
            live.require_quorum()?;
            let learners: Vec<String> = live
                .roster
                .iter()
                .filter(|member| member.is_learner)
                .map(|member| live.name_of(member))
                .collect();
            Ok(running
                .iter()
                .copied()
                .filter(|name| !learners.iter().any(|learner| learner == name))
                .collect())
        });
        voters.and_then(|voters: Vec<&str>| cluster.wait_until_sound(&voters)).map_err(|error| {
            error
                .state("the members that could be started were left running")
                .or_next("see `etcdctl-plus status`")
        })?;
        if !missing.is_empty() {
            return Err(Error::failed(missing.join("; "))
                .state("the other members run, and have a quorum")
                .next("run `etcdctl-plus member replace NAME`"));
        }
        Ok(Outcome { summary: "The cluster is running".to_owned(), changed, ..Outcome::default() }
            .with_state_of(&cluster))
    }))
}

/// Members that once started empty would outvote the one that has the data.
fn require_one_history(cluster: &Cluster<'_>, reports: &[Result<Report>]) -> Result<()> {
    let logs = || {
        cluster.nodes.iter().zip(reports).filter_map(|(node, report)| {
            Some((&node.spec.name, report.as_ref().ok()?.disk.as_ref()?.log.as_ref().ok()?))
        })
    };
    let Some((winner, latest)) = logs().max_by_key(|(_, log)| (log.last_term, log.last_index)) else {
        return Ok(());
    };
    match logs().find(|(_, log)| latest.would_undo(log)) {
        Some((other, _)) => Err(Error::refused(format!(
            "{winner} has the latest term, but lacks entries that {other} has committed, as if it had started empty"
        ))
        .next("stop any that run, and name the disk to keep with `etcdctl-plus recover --from NAME`")),
        None => Ok(()),
    }
}

fn count_voters(summary: &Summary) -> usize {
    summary.members.iter().filter(|member| !member.is_learner).count()
}

/// The release to start a member on, none if it runs, or why it cannot be started.
fn judge(node: &Node<'_>, report: &Result<Report>, cluster_id: Option<Id>) -> Result<Option<Release>> {
    let report = report.as_ref().map_err(Clone::clone)?;
    let failure = |why: &dyn std::fmt::Display| Error::failed(format!("{}: {why}", node.spec.name));
    let disk = report.disk.as_ref().ok_or_else(|| failure(&"it has no data"))?;
    let (summary, log) = (
        disk.database.as_ref().map_err(|error| failure(error))?,
        disk.log.as_ref().map_err(|error| failure(error))?,
    );
    if Some(log.cluster_id) != cluster_id {
        return Err(failure(&format_args!("its data is that of another cluster, {}", log.cluster_id)));
    }
    // A release that was remembered before an offline restore may not fit the data.
    let minor = summary.minor();
    let own = report
        .release
        .as_ref()
        .filter(|own| own.version.minor == minor || own.version.minor.previous() == Some(minor));
    let release = releases::keep_or_choose(node.spec, own, own.map_or(minor.into(), |own| own.version), None);
    Ok((!report.running).then_some(release))
}

pub fn stop(site: &Site) -> Result<Prepared<'_>> {
    let cluster = Cluster::lock_without_journal(site)?;
    let reports = cluster.reports();
    let names: Vec<&str> = site
        .file
        .members
        .iter()
        .zip(&reports)
        .filter(|(_, report)| report.is_ok())
        .map(|(spec, _)| spec.name.as_str())
        .collect();
    let unreachable: Vec<String> =
        reports.iter().filter_map(|report| Some(report.as_ref().err()?.message.clone())).collect();
    let changed = reports.iter().flatten().any(|report| report.running);
    let plan = Plan {
        summary: "Stop the cluster".to_owned(),
        notes: unreachable
            .iter()
            .cloned()
            .chain(["The members stay stopped, across reboots too, until `cluster start`.".to_owned()])
            .collect(),
        findings: Vec::new(),
        steps: vec![format!("stop {}, the leader last", names.join(", "))],
    };
    Ok(Prepared::plain(plan, true, move || {
        cluster
            .stop_all(&names)
            .map_err(|error| error.state("some members may be stopped").or_next("run the command again"))?;
        let live = cluster.live();
        if let Some(name) =
            names.iter().find(|name| live.probe(name).is_some_and(|probe| probe.status.is_some()))
        {
            return Err(Error::failed(format!("an etcd still answers at the client-url of {name}"))
                .state("whatever ran on the data directories is stopped")
                .next("correct its data-dir or ssh in the cluster file, or stop that etcd"));
        }
        match unreachable.is_empty() {
            true => {
                Ok(Outcome { summary: "The cluster is stopped".to_owned(), changed, ..Outcome::default() })
            }
            false => Err(Error::failed(unreachable.join("; "))
                .state("the other members are stopped")
                .next("bring that host back, and run the command again")),
        }
    }))
}
