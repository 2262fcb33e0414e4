//! `recover`: rebuilds a lost quorum from the newest state that is left.

use super::Auth;
use super::Rebuild;
use super::evidence::{Analysis, Criteria, ExaminedDisks};
use super::preflight::{Goal, Preflight, flag, without_flags};
use crate::cluster::{Cluster, Env};
use crate::operation::engine::{JournaledCluster, Origin, Prepared, Releases};
use crate::release::{self, Version};
use crate::restore::{DEFAULT_BUMP, checks};
use crate::source::Source;
use crate::{Error, Finding, Guard, Id, Plan, Result, files, shell};

#[derive(Debug, Default)]
pub struct Recovery {
    /// Take this member's disk, whatever the others and the store hold.
    pub from: Option<String>,
    pub etcd_binary: Option<String>,
    pub etcd_version: Option<Version>,
    pub without: Vec<String>,
    pub auth: Auth,
}

pub fn recover<'a>(env: Env<'a>, request: &Recovery) -> Result<Prepared<'a>> {
    let site = env.site;
    let Recovery { from, etcd_binary, etcd_version, without, auth } = request;
    from.as_deref().map(|name| site.file.member(name)).transpose()?;
    let command = format!(
        "recover{}{}{}{}{}",
        flag("from", from),
        flag("etcd-binary", etcd_binary),
        flag("etcd-version", etcd_version),
        without_flags(without),
        auth.flag()
    );
    let cluster = JournaledCluster::lock(env)?;
    if let Some(operation) = cluster.unfinished(&command)? {
        return super::resume(cluster, operation, None);
    }
    let mut preflight = Preflight::run(&cluster, Some(without))?;
    if let Some(member) = preflight
        .view
        .health
        .endpoints
        .iter()
        .find(|endpoint| endpoint.health.is_ok() || endpoint.has_leader())
    {
        return Err(Error::refused(format!("the cluster has a quorum: {} has a leader", member.url))
            .next("run `etcdctl-plus status`, which names any member that needs member replace"));
    }
    let mut findings: Vec<Finding> = Vec::from_iter(preflight.hidden_quorum().map(|message| {
        Finding::blocker(
            Guard::Health,
            message,
            "correct [client] in the cluster file, or run `etcdctl-plus cluster stop`",
        )
    }));
    findings.extend(etcd_binary.as_deref().and_then(|binary| check_binary(&preflight, binary)));
    let examined = ExaminedDisks::gather(&cluster, &preflight.reports);
    let largest =
        preflight.reports.iter().flatten().filter_map(|report| report.disk.as_ref()?.database.as_ref().ok());
    let temp_dir = &site.context.temp_dir;
    let size = largest.map(|database| database.size).max().unwrap_or(0);
    findings.extend(checks::disk_space(
        &temp_dir.display().to_string(),
        files::free_space(temp_dir)?,
        size,
        1,
    ));
    // These findings are enforced before the disks are replayed, which they would make fail or mislead.
    let mut findings = if findings.iter().all(|finding| cluster.allows(finding.check)) {
        findings
    } else {
        cluster.enforce(findings)?
    };

    let analysis = examined.analyze(Criteria {
        cluster_id: cluster.journal.cluster_id,
        from: from.as_deref(),
        etcd_binary: etcd_binary.as_deref(),
        ignores_space: cluster.allows(Guard::DiskSpace),
    })?;
    let latest = if from.is_some() { None } else { latest_in_store(&cluster, &mut findings) };
    let cluster_id =
        analysis.cluster_id().or_else(|| cluster_of_the_same_members(latest.as_ref()?, &analysis));
    let is_ours = |latest: &&Source| {
        latest.manifest().is_some_and(|it| cluster_id.is_some() && it.cluster_id == cluster_id)
    };
    let backup =
        latest.as_ref().filter(is_ours).filter(|latest| latest.manifest().is_some_and(|it| !it.suspect));
    let verdict = analysis.decide(backup)?;
    let summary = &verdict.db_file.database.summary;
    let foreign = latest.as_ref().filter(|latest| !is_ours(latest));
    findings.extend(foreign.and_then(|latest| {
        check_foreign(&cluster, latest, cluster_id, summary.revision, analysis.newest_member())
    }));

    preflight.distrusted.clone_from(&verdict.distrusted);
    let minor = release::restore_target(verdict.minor, *etcd_version)?.minor;
    let (mut rebuild, mut plan) = preflight.plan(Goal {
        origin: Origin::Survivors {
            cluster_id: cluster_id.unwrap_or(Id(0)),
            from: from.clone(),
            etcd_binary: etcd_binary.clone(),
            backup: backup.map(Source::name),
        },
        target: etcd_version.unwrap_or(minor.into()),
        hint: verdict.release,
        known: &Releases::new(),
        bump: DEFAULT_BUMP,
        summary: Some(summary),
        database: Some(&verdict.db_file.database),
        backup: backup.and_then(Source::manifest),
        auth: *auth,
    })?;
    rebuild.state.replaces = cluster_id.or(cluster.journal.cluster_id);
    rebuild.note_old_logs(preflight.included().map(|(_, report)| report));
    rebuild.planned_from = Some(verdict.from.clone());
    let unknown = findings.iter().filter(|finding| finding.check == Guard::MissingWrites);
    rebuild.state.caveats = unknown.map(|finding| finding.message.clone()).chain(verdict.caveats()).collect();

    let bump =
        format!("The revision is raised by {DEFAULT_BUMP} above the highest known, and marked compacted.");
    plan.notes.splice(0..0, verdict.notes.into_iter().chain([bump]));
    plan.findings.extend(findings.into_iter().chain(verdict.findings));
    let summary = format!("Recover {} from {}, on etcd {minor}", rebuild.names().join(", "), verdict.from);
    let findings = cluster
        .enforce(plan.findings)
        .inspect_err(|_| plan.notes.iter().for_each(|note| tracing::info!("{note}")))?;
    Ok(Prepared::new(
        cluster,
        command,
        Plan { summary, findings, ..plan },
        Rebuild { planned: Some(verdict.db_file), ..rebuild },
    ))
}

/// The logs can grow until the stop, so the binary may be needed even if the plan does without it. One host is enough.
fn check_binary(preflight: &Preflight<'_, '_>, binary: &str) -> Option<Finding> {
    let survivors = preflight.included().filter(|(_, report)| report.disk.is_some());
    let first_success = survivors.map(|(host, _)| host.check_binary(binary)).reduce(Result::or)?;
    let remedy = "put etcd there and correct --etcd-binary, or leave that flag out";
    first_success.err().map(|error| Finding::blocker(Guard::Release, error, remedy))
}

fn latest_in_store(cluster: &Cluster<'_>, findings: &mut Vec<Finding>) -> Option<Source> {
    let unknown = |error: &Error| {
        Finding::warning(
            Guard::MissingWrites,
            format!("the store cannot be compared: {error}"),
            "check that it holds nothing newer",
        )
    };
    Source::latest(cluster.site.repository.as_ref()?)
        .inspect_err(|error| findings.push(unknown(error)))
        .ok()?
}

/// Where no WAL is left to name the cluster, a backup of the same members does.
fn cluster_of_the_same_members(latest: &Source, analysis: &Analysis<'_>) -> Option<Id> {
    let (manifest, ids) = (latest.manifest()?, analysis.member_ids());
    manifest.cluster_id.filter(|_| manifest.members.iter().any(|member| ids.contains(&member.id)))
}

/// Whether `latest`, which is of another cluster, came after the disks' own.
fn check_foreign(
    cluster: &Cluster<'_>,
    latest: &Source,
    ours: Option<Id>,
    revision: i64,
    member: &str,
) -> Option<Finding> {
    let repository = cluster.site.repository.as_ref()?;
    let came_before =
        || repository.all_entries().is_ok_and(|entries| entries.iter().any(|entry| entry.cluster_id == ours));
    // On a host that was left out of a later rebuild, the journal is as old as the disk.
    let is_newer = latest.revision()? > revision
        || (ours.is_some()
            && (latest.manifest()?.succeeds == ours || (cluster.rebuilt_id != ours && came_before())));
    is_newer.then(|| {
        Finding::blocker(
            Guard::MixedClusters,
            format!("{latest} is of another cluster than the disk of {member}, and seems to be newer"),
            format!(
                "take it with `etcdctl-plus restore latest --cluster`, or the disk with --from {}",
                shell::quote(member)
            ),
        )
    })
}
