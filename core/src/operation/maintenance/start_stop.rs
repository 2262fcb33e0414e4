//! `cluster start` and `cluster stop`. Both are safe to repeat from the start, so they need no journal.

use crate::cluster::{Cluster, Condition, Disks, Env, describes, quorum_of, releases};
use crate::cluster_file::MemberSpec;
use crate::database::{Member, Summary};
use crate::host::{Release, Report};
use crate::operation::engine::{Intent, JournaledCluster, Outcome, Prepared};
use crate::{Error, ErrorKind, Plan, Result};

const SEE_STATUS: &str =
    "`etcdctl-plus status` says whether to replace members, or to recover or restore the cluster";

/// Starts the members that have data, on the release that each ran last. One whose disk is lost or damaged is never started.
pub fn start(env: Env<'_>) -> Result<Prepared<'_>> {
    let cluster = JournaledCluster::lock(env)?;
    // Some members may hold the new data and some the old.
    if let Some(operation) =
        cluster.journal.operation.as_ref().filter(|operation| matches!(operation.intent, Intent::Rebuild(_)))
    {
        return Err(operation.in_the_way());
    }
    let reports = cluster.reports();
    let disks = Disks::examine(&cluster, &reports, &cluster.view_now());
    if let Some(conflict) = &disks.conflict {
        return Err(Error::refused(&conflict.message).next(format!(
            "stop any that run, and keep the longer history with `etcdctl-plus {}`",
            conflict.recovery
        )));
    }
    let summary = disks.newest;
    let (mut startable, mut missing): (Vec<(&str, Option<Release>)>, Vec<String>) = (Vec::new(), Vec::new());
    for ((spec, report), disk) in env.site.file.members.iter().zip(&reports).zip(&disks.members) {
        let is_listed = |member: &Member| describes(spec, member);
        match (&disk.condition, report) {
            _ if summary.is_some_and(|summary| !summary.members.iter().any(is_listed)) => {}
            (Condition::Unreachable(error), _) if error.kind == ErrorKind::Usage => return Err(error.clone()),
            (Condition::Running, _) => startable.push((&spec.name, None)),
            (Condition::Stopped, Ok(report)) => {
                startable.push((&spec.name, Some(release_for(spec, report)?)))
            }
            _ => missing.push(disk.describe()),
        }
    }
    let voters =
        summary.map_or(env.site.file.count_voters(), count_voters).min(startable.len() + missing.len());
    let votes = move |names: &[&str]| {
        names.iter().filter(|name| env.site.file.member(name).is_ok_and(|it| !it.is_standby())).count()
    };
    let able = votes(&Vec::from_iter(startable.iter().map(|(name, _)| *name)));
    if startable.is_empty() || (able < quorum_of(voters) && !cluster.view().health.has_quorum()) {
        return Err(Error::refused(format!(
            "too few members can be started for a quorum: {}",
            missing.join("; ")
        ))
        .next(SEE_STATUS));
    }
    let start_step = |(name, release): &(&str, Option<Release>)| {
        Some(format!("start {name} on etcd {}", release.as_ref()?.version))
    };
    let steps: Vec<String> = startable
        .iter()
        .filter_map(start_step)
        .chain(["verify that they are healthy and agree on HashKV".to_owned()])
        .collect();
    let plan =
        Plan { summary: "Start the cluster".to_owned(), notes: missing.clone(), findings: Vec::new(), steps };
    Ok(Prepared::plain(plan, false, move || {
        let changed = startable.iter().any(|(_, release)| release.is_some());
        // One by one: members that start together wait for each other in their initial corruption check.
        let started: Vec<Result<()>> = startable
            .iter()
            .map(|(name, release)| match release {
                Some(release) => cluster.start(name, release),
                None => cluster.host(name)?.undo_stop(),
            })
            .collect();
        missing.extend(started.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.message.clone())));
        let running: Vec<&str> = startable
            .iter()
            .zip(&started)
            .filter(|(_, outcome)| outcome.is_ok())
            .map(|((name, _), _)| *name)
            .collect();
        if votes(&running) < quorum_of(voters) && !cluster.view().health.has_quorum() {
            return Err(Error::failed(missing.join("; "))
                .state("too few members run for a quorum")
                .next(SEE_STATUS));
        }
        let voters = cluster.wait_for("a quorum", &running, |view| {
            view.require_quorum()?;
            let learners: Vec<String> = view
                .member_list
                .iter()
                .filter(|member| member.is_learner && !view.is_standby(member))
                .map(|member| view.name_of(member))
                .collect();
            Ok(running
                .iter()
                .copied()
                .filter(|name| !learners.iter().any(|learner| learner == name))
                .collect())
        });
        voters.and_then(|voters: Vec<&str>| cluster.wait_until_healthy(&voters)).map_err(|error| {
            error
                .state("the members that could be started were left running")
                .or_next("see `etcdctl-plus status`")
        })?;
        // An unfinished operation hands back when it ends.
        if cluster.journal.operation.is_none() {
            cluster
                .hand_back()
                .map_err(|error| error.state("the members run").or_next("run the command again"))?;
        }
        if !missing.is_empty() {
            return Err(Error::failed(missing.join("; "))
                .state("the other members run, and have a quorum")
                .next("`etcdctl-plus status` says what each needs; usually that is member replace"));
        }
        Ok(Outcome { summary: "The cluster is running".to_owned(), changed, ..Outcome::default() }
            .with_state_of(&cluster))
    }))
}

fn count_voters(summary: &Summary) -> usize {
    summary.members.iter().filter(|member| !member.is_learner).count()
}

pub(super) fn release_for(spec: &MemberSpec, report: &Report) -> Result<Release> {
    let disk = report.disk.as_ref().ok_or_else(|| Error::failed(format!("{} has no data", spec.name)))?;
    let summary = disk.database.as_ref().map_err(|error| error.clone().about(&spec.name))?;
    // A release that was remembered before an offline restore may not fit the data.
    let minor = summary.minor();
    let own = report
        .release
        .as_ref()
        .filter(|own| own.version.minor == minor || own.version.minor.previous() == Some(minor));
    Ok(releases::keep_or_choose(spec, own, own.map_or(minor.into(), |own| own.version), None))
}

pub fn stop(env: Env<'_>) -> Result<Prepared<'_>> {
    // No unfinished operation may stand in the way of a stop, so the journal is not read.
    let cluster = Cluster::lock(env)?;
    cluster.refuse_unless_all_can_restart()?;
    let reports = cluster.reports();
    let names: Vec<&str> = env
        .site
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
            .chain(cluster.describe_dependents(&names))
            .chain(["The members stay stopped, across reboots too, until `cluster start`.".to_owned()])
            .collect(),
        findings: Vec::new(),
        steps: vec![format!("stop {}, the leader last", names.join(", "))],
    };
    Ok(Prepared::plain(plan, true, move || {
        cluster
            .stop_all(&names)
            .map_err(|error| error.state("some members may be stopped").or_next("run the command again"))?;
        let view = cluster.view();
        if let Some(name) =
            names.iter().find(|name| view.endpoint(name).is_some_and(|endpoint| endpoint.status.is_some()))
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
