//! `recover`: rebuilds a lost quorum from the newest state that is left.

use super::Auth;
use super::Rebuild;
use super::evidence::{Analysis, Criteria, ExaminedDisks};
use super::preflight::{Goal, Preflight, flag, without_flags};
use crate::cluster::{Cluster, Env};
use crate::datadir::Disk;
use crate::operation::engine::{JournaledCluster, Origin, Prepared, Releases};
use crate::release::{self, Version};
use crate::repository::{Catalog, Cataloged, History};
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
    let catalog = cluster.catalog().filter(|_| from.is_none()).and_then(|catalog| {
        let catalog = catalog.as_ref().map_err(Error::clone).and_then(Catalog::complete);
        catalog.inspect_err(|error| findings.push(not_compared(error))).ok()
    });
    let history = catalog.and_then(|catalog| catalog.history_for(&preflight.identity()));
    let cluster_id = analysis.cluster_id().or_else(|| cluster_of_the_same_members(history?, &analysis));
    let on_disk = preflight.disks().filter_map(Disk::revision).max().unwrap_or(0);
    let stored =
        history.zip(cluster_id).map(|(history, id)| best_of(&cluster, history, id, on_disk)).transpose();
    let backup = stored.inspect_err(|error| findings.push(not_compared(error))).ok().flatten().flatten();
    let backup = backup.as_ref();
    let verdict = analysis.decide(backup)?;
    let summary = &verdict.db_file.database.summary;
    let (revision, member) = (summary.revision, analysis.newest_member());
    findings.extend(
        history.and_then(|history| check_beyond(&cluster, history, cluster_id, backup, revision, member)),
    );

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

fn not_compared(error: &Error) -> Finding {
    Finding::warning(
        Guard::MissingWrites,
        format!("the store cannot be compared: {error}"),
        "check that it holds nothing newer",
    )
}

/// Where no WAL is left to name the cluster, a backup of the same members does.
fn cluster_of_the_same_members(history: History<'_>, analysis: &Analysis<'_>) -> Option<Id> {
    let (mut manifests, ids) = (history.backups().filter_map(Cataloged::readable), analysis.member_ids());
    manifests
        .rfind(|it| it.cluster_id.is_some() && it.members.iter().any(|member| ids.contains(&member.id)))?
        .cluster_id
}

/// The best point of the disks' own cluster, whatever is wrong with a newer one. The checksums of one that the disks
/// have passed are left unread: it is only a witness.
fn best_of(
    cluster: &Cluster<'_>,
    history: History<'_>,
    cluster_id: Id,
    on_disk: i64,
) -> Result<Option<Source>> {
    let Some(repository) = &cluster.site.repository else { return Ok(None) };
    let points = history.points_of(cluster_id);
    let best = match points.first() {
        Some(first) if first.revision <= on_disk => Some(*first),
        _ => repository.best_whole(points)?,
    };
    best.map(|best| Source::of_point(repository, best)).transpose()
}

/// Whether the history goes on beyond the recovered `revision`: in a later cluster, or in a point that is not good.
/// `whole` is the best point that could be used.
fn check_beyond(
    cluster: &Cluster<'_>,
    history: History<'_>,
    ours: Option<Id>,
    whole: Option<&Source>,
    revision: i64,
    member: &str,
) -> Option<Finding> {
    let end = history.end()?;
    if ours.is_some() && end.backup.entry().cluster_id == ours {
        let why = match (end.revision > revision).then(|| history.require_good(&[]))? {
            Err(error) => error.to_string(),
            Ok(latest) if whole.and_then(Source::revision) < Some(latest.revision) => {
                format!("{latest} cannot be read whole")
            }
            Ok(_) => return None,
        };
        let message = format!("the cluster had reached revision {}, but {why}", end.revision);
        return Some(Finding::warning(
            Guard::MissingWrites,
            message,
            "look for a copy of the store that is whole",
        ));
    }
    // On a host that was left out of a later rebuild, the journal is as old as the disk.
    let came_before = ours.is_some_and(|ours| cluster.rebuilt_id != Some(ours) && history.has_cluster(ours));
    let is_successor = ours.is_some() && end.backup.readable().is_some_and(|it| it.succeeds == ours);
    (end.revision > revision || came_before || is_successor).then(|| {
        Finding::blocker(
            Guard::MixedClusters,
            format!("{end} is of another cluster than the disk of {member}, and seems to be newer"),
            format!(
                "take it with `etcdctl-plus restore latest --cluster`, or the disk with --from {}",
                shell::quote(member)
            ),
        )
    })
}
