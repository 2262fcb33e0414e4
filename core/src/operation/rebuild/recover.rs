//! `recover`: rebuilds a lost quorum from the newest state that is left.

use super::Origin;
use super::groundwork::{Goal, Groundwork, without_flags};
use super::survivors::{self, Survivor};
use crate::backup::Source;
use crate::operation::cluster::Cluster;
use crate::operation::revision::DEFAULT_BUMP;
use crate::operation::version::Releases;
use crate::operation::{Prepared, Site, checks, flag};
use crate::release::{self, Version};
use crate::{Error, Finding, Guard, Id, Plan, Result, files};

#[derive(Debug, Default)]
pub struct Recovery {
    /// Take this member's disk, whatever the others and the store hold.
    pub from: Option<String>,
    pub etcd_binary: Option<String>,
    pub etcd_version: Option<Version>,
    pub without: Vec<String>,
}

pub fn recover<'a>(site: &'a Site, request: &Recovery) -> Result<Prepared<'a>> {
    let Recovery { from, etcd_binary, etcd_version, without } = request;
    from.as_deref().map(|name| site.file.member(name)).transpose()?;
    let command = format!(
        "recover{}{}{}{}",
        flag("from", from),
        flag("etcd-binary", etcd_binary),
        flag("etcd-version", etcd_version),
        without_flags(without)
    );
    let cluster = Cluster::lock(site)?;
    if let Some(operation) = cluster.unfinished(&command)? {
        return Ok(Prepared::resume(cluster, operation));
    }
    let ground = Groundwork::lay(&cluster, Some(without))?;
    if let Some(member) =
        ground.live.survey.probes.iter().find(|probe| probe.health.is_ok() || probe.has_leader())
    {
        return Err(Error::refused(format!("the cluster has a quorum: {} has a leader", member.endpoint))
            .next("mend single members with `etcdctl-plus member replace NAME`, or go back in time with `restore --cluster`"));
    }
    let disks = survivors::sound_disks(&cluster, &ground.reports);
    let mut findings: Vec<Finding> = Vec::new();
    findings.extend(ground.hidden_quorum().map(|message| {
        Finding::blocker(
            Guard::Health,
            message,
            "correct [client] in the cluster file, or run `etcdctl-plus cluster stop`",
        )
    }));
    let best = choose(&disks, cluster.journal.cluster_id, from.as_deref(), &mut findings)?;
    let backup = if from.is_some() { None } else { weigh_backup(&cluster, &best, &mut findings) };
    let cluster_id = best.log.cluster_id;
    let minor = release::restore_target(best.database.minor(), *etcd_version)?.minor;
    let (mut rebuild, mut plan) = ground.design(Goal {
        origin: Origin::Survivors {
            cluster_id,
            from: from.clone(),
            etcd_binary: etcd_binary.clone(),
            backup: backup.as_ref().map(Source::name),
        },
        target: etcd_version.unwrap_or(minor.into()),
        hint: best.release.map(|release| release.version),
        known: &Releases::new(),
        bump: DEFAULT_BUMP,
        summary: Some(best.database),
    })?;
    rebuild.replaces = Some(cluster_id);
    if best.tail_len() > 0 && etcd_binary.is_none() && best.binary().is_none() {
        return Err(Error::refused(format!(
            "the log of {} must be applied by a real etcd, and no binary is known on its host",
            best.spec.name
        ))
        .next(format!("put etcd {minor} on that host, and give its path with --etcd-binary")));
    }
    plan.notes.splice(0..0, describe(&ground, &best, backup.as_ref()));
    plan.findings.extend(findings.into_iter().chain(survivors::check_majority(
        &disks,
        &best,
        from.is_some(),
        site.file.members.len(),
    )));
    let caveats = plan.findings.iter().filter(|finding| finding.check == Guard::MissingWrites);
    rebuild.caveats = caveats.map(|finding| finding.message.clone()).collect();
    let temp_dir = &site.context.temp_dir;
    plan.findings.extend(checks::disk_space(
        &temp_dir.display().to_string(),
        files::free_space(temp_dir)?,
        best.database.size,
        1,
    ));
    let summary =
        format!("Recover {} from the newest state that is left, on etcd {minor}", rebuild.names().join(", "));
    let plan = Plan { summary, findings: site.context.enforce(plan.findings)?, ..plan };
    Ok(Prepared::new(cluster, command, plan, rebuild, None))
}

/// The best disk of the newest cluster: the one that the last rebuild made, or else the one that got furthest.
fn choose<'a>(
    disks: &[Survivor<'a>],
    rebuilt: Option<Id>,
    from: Option<&str>,
    findings: &mut Vec<Finding>,
) -> Result<Survivor<'a>> {
    let named = disks.iter().filter(|disk| from.is_none_or(|name| disk.spec.name == name));
    let newest = named.max_by_key(|disk| (Some(disk.log.cluster_id) == rebuilt, disk.database.revision));
    let best =
        newest.and_then(|disk| survivors::best(disks, disk.log.cluster_id, from)).ok_or_else(|| {
            Error::refused(format!(
                "{} has a sound database and WAL",
                from.map_or("no member".to_owned(), |name| format!("no disk of {name}"))
            ))
            .next("restore a backup with `etcdctl-plus restore latest --cluster FILE`")
        })?;
    if from.is_none() {
        let doubt = disks.iter().find_map(|other| doubt(&best, other, rebuilt));
        findings.extend(doubt.map(|message| {
            Finding::blocker(Guard::MixedClusters, message, "name the disk to take with --from")
        }));
    }
    Ok(best)
}

/// Why `other` may hold the newer history after all. The journal knows nothing of a rebuild that was done without it.
fn doubt(best: &Survivor<'_>, other: &Survivor<'_>, rebuilt: Option<Id>) -> Option<String> {
    let (ours, theirs) = (&best.spec.name, &other.spec.name);
    if best.log.would_undo(other.log) {
        return Some(format!(
            "{ours} has the latest term, but lacks entries that {theirs} has committed, as if it had started empty"
        ));
    }
    let is_leftover =
        Some(best.log.cluster_id) == rebuilt && other.database.revision <= best.database.revision;
    (other.log.cluster_id != best.log.cluster_id && !is_leftover).then(|| {
        format!("{ours} and {theirs} belong to different clusters, and only the revision says which is newer")
    })
}

/// The newest point in the store, if it continues the survivor's history and may be ahead of it.
fn weigh_backup(cluster: &Cluster<'_>, best: &Survivor<'_>, findings: &mut Vec<Finding>) -> Option<Source> {
    let repository = cluster.site.repository.as_ref()?;
    let unknown = |error: &Error| {
        Finding::warning(
            Guard::MissingWrites,
            format!("the store cannot be compared: {error}"),
            "check that it holds nothing newer",
        )
    };
    let latest = Source::latest(repository).inspect_err(|error| findings.push(unknown(error))).ok()??;
    let (manifest, ours) = (latest.manifest()?, Some(best.log.cluster_id));
    let is_ahead = latest.revision()? > best.database.revision;
    let came_before =
        || repository.all_entries().is_ok_and(|entries| entries.iter().any(|entry| entry.cluster_id == ours));
    if manifest.cluster_id == ours {
        return (is_ahead && !manifest.suspect).then_some(latest);
    }
    // On a host that was left out of a later rebuild, the journal is as old as the disk.
    if manifest.succeeds == ours || is_ahead || (cluster.journal.cluster_id != ours && came_before()) {
        let message = format!(
            "{latest} is of another cluster than the disk of {}, and seems to be newer",
            best.spec.name
        );
        let remedy = format!(
            "take it with `etcdctl-plus restore latest --cluster FILE`, or the disk with --from {}",
            best.spec.name
        );
        findings.push(Finding::blocker(Guard::MixedClusters, message, remedy));
    }
    None
}

fn describe(ground: &Groundwork<'_, '_>, best: &Survivor<'_>, backup: Option<&Source>) -> Vec<String> {
    let line = |(node, report): (&crate::operation::cluster::Node<'_>, &Result<crate::host::Report>)| {
        let state = match report
            .as_ref()
            .map(|report| report.disk.as_ref().map(|disk| (&disk.database, &disk.log)))
        {
            Err(_) => "cannot be reached".to_owned(),
            Ok(None) => "has no data".to_owned(),
            Ok(Some((Err(error), _) | (_, Err(error)))) => format!("cannot be used: {error}"),
            Ok(Some((Ok(database), Ok(log)))) => {
                let chosen = if node.spec.name == best.spec.name { " This is the newest disk." } else { "" };
                let (revision, cluster) = (database.revision, log.cluster_id);
                return format!(
                    "{}: cluster {cluster}, revision {revision} or more, log ends at term {}, index {}.{chosen}",
                    node.spec.name, log.last_term, log.last_index
                );
            }
        };
        format!("{}: {state}.", node.spec.name)
    };
    let mut notes: Vec<String> = ground.cluster.nodes.iter().zip(&ground.reports).map(line).collect();
    notes.extend(backup.and_then(|source| {
        Some(format!(
            "The store reaches revision {} ({source}). That is taken, unless the disk's log goes as far.",
            source.revision()?
        ))
    }));
    notes.push(format!(
        "The revision is raised by {DEFAULT_BUMP} above the highest known, and marked compacted."
    ));
    notes
}
