//! The guards of a membership change.

use super::Change;
use crate::database::Member;
use crate::host::{Release, Report};
use crate::operation::cluster::Cluster;
use crate::operation::live::{Live, quorum_of};
use crate::operation::{Prepared, Site, checks, releases};
use crate::{Error, ErrorKind, Finding, Plan, Result};

pub fn add_member<'a>(site: &'a Site, name: &str, move_aside: bool) -> Result<Prepared<'a>> {
    let spec = site
        .file
        .member(name)
        .map_err(|error| error.next("describe the new member in the cluster file first"))?;
    start_or_resume(site, format!("member add {name}"), |cluster, live, command| {
        match live.member(spec).map(|member| live.trouble(member)) {
            Some(None) => {
                return Ok(Prepared::nothing_to_do(cluster, format!("{name} is a healthy member already")));
            }
            Some(Some(trouble)) => {
                return Err(Error::refused(format!("{name} is a member already; {trouble}"))
                    .next(format!("run `etcdctl-plus member replace {name}`")));
            }
            None => {}
        }
        let report = cluster.node(name)?.report().map_err(unreachable)?;
        if !move_aside && (report.running || report.disk.is_some()) {
            return Err(Error::refused(format!("{name} runs, or holds a member's data"))
                .next("add --move-aside to stop it and keep that data aside"));
        }
        plan_joining(cluster, live, command, name, false)
    })
}

pub fn replace_member<'a>(site: &'a Site, name: &str) -> Result<Prepared<'a>> {
    site.file.member(name)?;
    start_or_resume(site, format!("member replace {name}"), |cluster, live, command| {
        plan_joining(cluster, live, command, name, false)
    })
}

/// `name` may also be the name or the ID of a member that the cluster file lacks.
pub fn remove_member<'a>(site: &'a Site, name: &str) -> Result<Prepared<'a>> {
    start_or_resume(site, format!("member remove {name}"), |cluster, live, command| {
        let leaving =
            live.roster.iter().find(|member| live.name_of(member) == name || member.id.to_string() == name);
        let Some(leaving) = leaving else {
            site.file
                .member(name)
                .map_err(|error| error.about(format!("the cluster has no member {name}")))?;
            return Ok(Prepared::nothing_to_do(cluster, format!("{name} is not a member")));
        };
        require_quorum_without(live, leaving)?;
        let name = live.name_of(leaving);
        let report = cluster.node(&name).and_then(|node| node.report()).ok();
        report.iter().try_for_each(|report| refuse_if_anothers(live, &name, report))?;
        let has_host = report.is_some();
        let change = Change {
            name,
            cluster_id: live.require_quorum()?.cluster_id,
            leaving: Some(leaving.id),
            joining: None,
            has_host,
            is_healing: false,
        };
        let mut notes = vec![tolerance(live.voters().filter(|voter| voter.id != leaving.id).count())];
        notes.extend((!has_host).then(|| {
            "Its host is out of reach, so it is not stopped there. It can never rejoin with its old data."
                .to_owned()
        }));
        notes.push("Take it out of the cluster file afterwards.".to_owned());
        let plan = Plan {
            summary: format!("Remove member {} ({})", change.name, leaving.id),
            notes,
            ..Plan::default()
        };
        Ok(Prepared::new(cluster, command, plan, change, None))
    })
}

fn start_or_resume<'a>(
    site: &'a Site,
    command: String,
    plan: impl FnOnce(Cluster<'a>, &Live<'a>, String) -> Result<Prepared<'a>>,
) -> Result<Prepared<'a>> {
    let cluster = Cluster::lock(site)?;
    if let Some(operation) = cluster.unfinished(&command)? {
        return Ok(Prepared::resume(cluster, operation));
    }
    let live = cluster.live();
    live.refuse_without_quorum()?;
    plan(cluster, &live, command)
}

/// Adds the member, after removing the one of that name if there is one.
pub(super) fn plan_joining<'a>(
    cluster: Cluster<'a>,
    live: &Live<'_>,
    command: String,
    name: &str,
    is_healing: bool,
) -> Result<Prepared<'a>> {
    let leaving = live.member(cluster.site.file.member(name)?);
    leaving.map_or(Ok(()), |member| require_quorum_without(live, member))?;
    // etcd would refuse the addition, and by then the old member would be gone.
    for other in live.roster.iter().filter(|other| Some(other.id) != leaving.map(|member| member.id)) {
        let trouble = if other.is_learner {
            Some(format!("{} is a learner", live.name_of(other)))
        } else {
            live.trouble(other)
        };
        if let Some(trouble) = trouble {
            return Err(Error::refused(format!("etcd takes no new member while {trouble}")).next(format!(
                "start it, or run `etcdctl-plus member remove {}` first and add it again later",
                live.name_of(other)
            )));
        }
    }
    let (release, findings) = check_host(&cluster, live, name)?;
    let notes = vec![
        format!("It will run etcd {}, and fetch its data from the others.", release.version),
        tolerance(
            live.voters().filter(|voter| Some(voter.id) != leaving.map(|member| member.id)).count() + 1,
        ),
    ];
    let change = Change {
        name: name.to_owned(),
        cluster_id: live.require_quorum()?.cluster_id,
        leaving: leaving.map(|member| member.id),
        joining: Some(release),
        has_host: true,
        is_healing,
    };
    let plan = Plan {
        summary: format!("{} member {name}", change.verb().0),
        notes,
        findings: cluster.site.context.enforce(findings)?,
        steps: Vec::new(),
    };
    Ok(Prepared::new(cluster, command, plan, change, None))
}

/// A newcomer runs what the oldest member runs, so that it never moves the cluster version.
fn check_host(cluster: &Cluster<'_>, live: &Live<'_>, name: &str) -> Result<(Release, Vec<Finding>)> {
    let node = cluster.node(name)?;
    let report = node.report().map_err(unreachable)?;
    refuse_if_anothers(live, name, &report)?;
    let healthy = live.survey.healthy();
    let oldest =
        healthy.iter().map(|(_, status)| status.version).min().unwrap_or(live.require_quorum()?.version);
    let release =
        releases::keep_or_choose(node.spec, report.release.as_ref(), oldest.minor.into(), Some(oldest));
    let size = healthy.iter().map(|(_, status)| status.db_size).max().unwrap_or(0);
    let mut findings = releases::check(node, &release);
    findings.extend(checks::disk_space(&format!("the data-dir of {name}"), report.free_bytes, size, 1));
    Ok((release, findings))
}

/// With two hosts or directories mixed up in the cluster file, a member that the quorum needs would be stopped.
fn refuse_if_anothers(live: &Live<'_>, name: &str, report: &Report) -> Result<()> {
    let on_disk = report.disk.as_ref().and_then(|disk| disk.log.as_ref().ok()).map(|log| log.member_id);
    let owner =
        live.roster.iter().find(|member| Some(member.id) == on_disk).map(|member| live.name_of(member));
    match owner {
        Some(owner) if owner != name => {
            Err(Error::refused(format!("the data-dir of {name} holds member {owner}"))
                .next("correct its data-dir or ssh in the cluster file"))
        }
        _ => Ok(()),
    }
}

fn unreachable(error: Error) -> Error {
    match error.kind {
        ErrorKind::Usage => error,
        _ => Error::refused(error).next("bring the host back, point this member at a new one in the cluster file, or run `etcdctl-plus member remove`"),
    }
}

pub(super) fn require_quorum_without(live: &Live<'_>, leaving: &Member) -> Result<()> {
    let staying: Vec<&Member> = live.voters().filter(|voter| voter.id != leaving.id).collect();
    let troubles: Vec<String> = staying.iter().filter_map(|voter| live.trouble(voter)).collect();
    let name = live.name_of(leaving);
    if staying.is_empty() {
        return Err(Error::refused(format!("{name} is the only voting member"))
            .next("add another first, or use `etcdctl-plus restore --cluster`"));
    }
    if staying.len() - troubles.len() < quorum_of(staying.len()) {
        return Err(Error::refused(format!(
            "without {name} there would be no quorum: {}",
            troubles.join("; ")
        ))
        .next("mend the unhealthy members first"));
    }
    Ok(())
}

fn tolerance(voters: usize) -> String {
    format!(
        "Afterwards, {} of {voters} voting members can fail without stopping the cluster.",
        voters - quorum_of(voters)
    )
}
