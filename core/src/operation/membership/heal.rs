//! `member heal`, for a timer: replaces the one member that stays unhealthy. Anything worse is left to a person.

use std::time::Duration;

use super::plan::plan_joining;
use crate::cluster::{Cluster, Env, Live};
use crate::operation::engine::Prepared;
use crate::shell::quote;
use crate::{Error, Id, Result, runtime, wait};

const COMMAND: &str = "member heal";

/// The member is watched for `after` without the lock, so that a person can step in.
pub(crate) fn heal(env: Env<'_>, after: Duration, cooldown: Duration) -> Result<Prepared<'_>> {
    let cluster = Cluster::visit(env)?;
    let mut suspect: Option<(Id, String)> = None;
    if cluster.unfinished(COMMAND)?.is_none() {
        let Some((id, name)) = unhealthy_member(&cluster.live())? else {
            return Ok(Prepared::nothing_to_do(cluster, "Every member is healthy".to_owned()));
        };
        refuse_if_healed_lately(&cluster, &name, cooldown)?;
        tracing::info!("{name} is not healthy; watching it for {}", humantime::format_duration(after));
        if wait::until_true("it to recover", after, || Ok(cluster.live().healthy_member(id).is_some()))
            .is_ok()
        {
            return Ok(Prepared::nothing_to_do(cluster, format!("{name} has recovered by itself")));
        }
        suspect = Some((id, name));
    }
    drop(cluster);

    let cluster = Cluster::lock(env)?;
    if let Some(operation) = cluster.unfinished(COMMAND)? {
        return Ok(Prepared::resume(cluster, operation));
    }
    let live = cluster.live();
    match unhealthy_member(&live)?.filter(|now| Some(now) == suspect.as_ref()) {
        Some((_, name)) => {
            refuse_if_healed_lately(&cluster, &name, cooldown)?;
            plan_joining(cluster, &live, COMMAND.to_owned(), &name, true)
        }
        None => Ok(Prepared::nothing_to_do(cluster, "No member has stayed unhealthy".to_owned())),
    }
}

fn unhealthy_member(live: &Live<'_>) -> Result<Option<(Id, String)>> {
    live.refuse_without_quorum()?;
    let unhealthy: Vec<_> = live.voters().filter_map(|voter| Some((voter, live.trouble(voter)?))).collect();
    match unhealthy.as_slice() {
        [] => refuse_if_a_learner_is_down(live).map(|()| None),
        [(member, _)] if live.spec_of(member).is_some() => Ok(Some((member.id, live.name_of(member)))),
        [(_, trouble)] => {
            Err(Error::refused(format!("{trouble}, and the cluster file does not describe it"))
                .next("add it there, or remove it"))
        }
        several => Err(Error::refused(
            several.iter().map(|(_, trouble)| trouble.as_str()).collect::<Vec<&str>>().join("; "),
        )
        .next("more than one member is unhealthy, which needs a person: see `etcdctl-plus status`")),
    }
}

/// That is what an abandoned replacement leaves behind, and the cluster is then a voter short.
fn refuse_if_a_learner_is_down(live: &Live<'_>) -> Result<()> {
    let answers = |id: Id| live.survey.probes.iter().any(|probe| probe.member_id() == Some(id));
    match live.roster.iter().find(|member| member.is_learner && !answers(member.id)) {
        Some(learner) => {
            let name = live.name_of(learner);
            Err(Error::refused(format!("{name} is still a learner, and does not answer"))
                .next(format!("run `etcdctl-plus member replace {}`, or remove it", quote(&name))))
        }
        None => Ok(()),
    }
}

fn refuse_if_healed_lately(cluster: &Cluster<'_>, name: &str, cooldown: Duration) -> Result<()> {
    match cluster.journal.healed.get(name) {
        Some(&time) if (runtime::now() - time).to_std().unwrap_or_default() < cooldown => {
            Err(Error::refused(format!(
                "{name} is unhealthy again, and was already replaced at {}",
                time.format("%F %T UTC")
            ))
            .next(format!(
                "find out why it fails, and then run `etcdctl-plus member replace {}`",
                quote(name)
            )))
        }
        _ => Ok(()),
    }
}
