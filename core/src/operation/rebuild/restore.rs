//! `restore --cluster`.

use super::Origin;
use super::groundwork::{Goal, Groundwork, without_flags};
use crate::backup::Source;
use crate::operation::cluster::Cluster;
use crate::operation::revision::{self, DEFAULT_BUMP};
use crate::operation::runner::Image;
use crate::operation::version::Releases;
use crate::operation::{Prepared, Site, checks, flag};
use crate::release::{self, Version};
use crate::{Finding, Guard, Plan, Result};

#[derive(Debug, Default)]
pub struct ClusterRestore {
    /// The REF and the point as they were typed. The same words finish an interrupted restore, whatever they mean by then.
    pub reference: String,
    pub etcd_version: Option<Version>,
    pub bump: Option<u64>,
    pub without: Vec<String>,
}

/// `resolve` is not called for a restore that is being finished, which may no longer need its source.
pub fn restore_cluster<'a>(
    site: &'a Site,
    request: &ClusterRestore,
    resolve: impl FnOnce() -> Result<Source>,
) -> Result<Prepared<'a>> {
    let ClusterRestore { reference, etcd_version, bump, without } = request;
    let command = format!(
        "restore {reference}{}{}{}",
        flag("etcd-version", etcd_version),
        flag("bump-revision", bump),
        without_flags(without)
    );
    let cluster = Cluster::lock(site)?;
    match cluster.unfinished(&command)? {
        Some(operation) => Ok(Prepared::resume(cluster, operation)),
        None => plan(cluster, command, request, &resolve()?, &Releases::new()),
    }
}

pub(in crate::operation) fn plan<'a>(
    cluster: Cluster<'a>,
    command: String,
    request: &ClusterRestore,
    source: &Source,
    known: &Releases,
) -> Result<Prepared<'a>> {
    let site = cluster.site;
    let ground = Groundwork::lay(&cluster, Some(&request.without))?;
    let image = Image::of_source(site, source).map_err(|error| error.state("nothing was changed"))?;
    let summary = &image.database.summary;
    let minor = release::restore_target(summary.minor(), request.etcd_version)?.minor;
    let bump = request.bump.unwrap_or(DEFAULT_BUMP);
    let (mut rebuild, mut plan) = ground.design(Goal {
        origin: Origin::Backup { source: source.name() },
        target: request.etcd_version.unwrap_or(minor.into()),
        hint: source.manifest().map(|manifest| manifest.etcd_version),
        known,
        bump,
        summary: Some(summary),
    })?;
    rebuild.replaces = rebuild.replaces.or(source.manifest().and_then(|manifest| manifest.cluster_id));

    let seen = ground.highest_seen_revision();
    plan.notes.insert(0, checks::how_far_back(source, summary.revision, seen));
    plan.findings.extend(checks::source(source));
    if bump > 0 {
        let revision = revision::bumped(summary.revision.max(rebuild.highest_revision), bump)?;
        plan.notes.push(format!("The revision is raised to {revision}, and marked compacted."));
    } else if let Some(seen) = seen.filter(|&seen| seen > summary.revision) {
        let message = format!(
            "clients may have seen revision {seen}, and without a bump they will see time run backwards"
        );
        plan.findings.push(Finding::warning(Guard::RevisionRewind, message, "leave out --bump-revision 0"));
    }
    plan.findings.extend(ground.hidden_quorum().map(|message| {
        Finding::blocker(
            Guard::SafetyBackup,
            message,
            "correct [client] in the cluster file, so that one can be taken",
        )
    }));
    if rebuild.had_quorum {
        plan.notes.push(
            "The cluster still has a quorum, and is serving. To mend one member only, use `member replace`."
                .to_owned(),
        );
        rebuild.wants_safety_backup = site.repository.is_some();
        let message = "the cluster still has a quorum, and there is no store for a safety backup";
        plan.findings.extend(
            site.repository
                .is_none()
                .then(|| Finding::blocker(Guard::SafetyBackup, message, "set `store` in the cluster file")),
        );
    }
    let summary = format!("Restore {source} on {}, for etcd {minor}", rebuild.names().join(", "));
    let plan = Plan { summary, findings: site.context.enforce(plan.findings)?, ..plan };
    Ok(Prepared::new(cluster, command, plan, rebuild, Some(image)))
}
