//! From the facts to the problems, in the order in which they can be put right.

use super::facts::{Answer, Facts, MemberFacts, OperationKind, Unfinished};
use super::{Check, Problem, Urgency};
use crate::Guard;
use crate::cluster::{Condition, quorum_of};
use crate::shell::quote;

const LATEST: &str = "latest";
const START: &str = "cluster start";
const ABANDON: &str = "operation abandon";

pub(super) fn problem(
    check: Check,
    severity: Urgency,
    message: impl Into<String>,
    command: Option<&str>,
) -> Problem {
    Problem {
        check,
        severity,
        message: message.into(),
        command: command.map(|words| format!("etcdctl-plus {words}")),
    }
}

pub(super) fn problems(facts: &Facts) -> Vec<Problem> {
    let mut all: Vec<Problem> = match (&facts.conflict, facts.has_quorum) {
        (Some(conflict), has_quorum) => {
            let message = format!(
                "{}; once all are stopped, `etcdctl-plus {}` keeps the longer history",
                conflict.message, conflict.recovery
            );
            let command = if has_quorum { "cluster stop".to_owned() } else { conflict.recovery.clone() };
            vec![problem(Check::SeparateClusters, Urgency::Critical, message, Some(&command))]
        }
        (None, true) => with_quorum(facts),
        (None, false) => without_quorum(facts),
    };
    let is_said = |warning: &Problem| {
        all.iter()
            .any(|it| it.check == warning.check || [Check::NoData, Check::OnlyTheStore].contains(&it.check))
    };
    let of_store =
        Vec::from_iter(facts.store.warnings(facts.has_quorum).into_iter().filter(|it| !is_said(it)));
    all.extend(of_store);
    if let Some(operation) = &facts.operation {
        all.insert(0, unfinished(facts, operation, all.first()));
    }
    if let Some(damage) = &facts.journal_damage {
        all.insert(0, problem(Check::UnfinishedOperation, Urgency::Warning, damage, Some(ABANDON)));
    }
    // What has to be done first is as urgent as what waits for it, and no later command would be accepted before it.
    let worst = all.iter().map(|problem| problem.severity).min();
    if let Some((first, rest)) = all.split_first_mut() {
        first.severity = worst.unwrap_or(first.severity);
        rest.sort_by_key(|problem| problem.severity);
        if facts.operation.is_some() || facts.journal_damage.is_some() {
            rest.iter_mut().for_each(|problem| problem.command.clone_from(&first.command));
        }
    }
    all
}

/// `otherwise` is what would be advised without it.
fn unfinished(facts: &Facts, operation: &Unfinished, otherwise: Option<&Problem>) -> Problem {
    let unhealthy = facts.members.iter().filter(|member| member.answer != Answer::Healthy).count();
    let advised = otherwise.filter(|problem| problem.severity != Urgency::Warning);
    let advised = advised
        .and_then(|problem| Some((problem.check, problem.command.as_ref()?.strip_prefix("etcdctl-plus ")?)));
    let command = match (operation.kind, advised) {
        (OperationKind::Rebuild, _) | (_, None) | (OperationKind::Defrag, Some((Check::Nospace, _))) => {
            &operation.command
        }
        // The member that is being changed is bound to look broken.
        (OperationKind::Membership, _) if facts.has_quorum && unhealthy <= 1 => &operation.command,
        (_, Some((_, START))) => START,
        (OperationKind::RollingUpdate, Some((_, replace))) if replace.starts_with("member replace ") => {
            replace
        }
        _ => ABANDON,
    };
    let message = match command {
        ABANDON => {
            format!("an operation is unfinished, and stands in the way of a repair: {}", operation.summary)
        }
        _ => format!("an operation is unfinished, or still running: {}", operation.summary),
    };
    problem(Check::UnfinishedOperation, Urgency::Warning, message, Some(command))
}

fn without_quorum(facts: &Facts) -> Vec<Problem> {
    let first = way_to_a_quorum(facts);
    let command = first.command.as_ref().and_then(|command| command.strip_prefix("etcdctl-plus "));
    let members = facts.members.iter().filter_map(|member| {
        Some(problem(disk_check(&member.disk.condition)?, Urgency::Error, member.disk.describe(), command))
    });
    [first.clone()].into_iter().chain(members).collect()
}

fn way_to_a_quorum(facts: &Facts) -> Problem {
    let critical = |check: Check, message: String, command: Option<&str>| {
        problem(check, Urgency::Critical, message, command)
    };
    let voters = || facts.members.iter().filter(|member| member.is_member && !member.is_learner);
    let count =
        |wanted: fn(&Condition) -> bool| voters().filter(|member| wanted(&member.disk.condition)).count();
    let stopped = count(|condition| matches!(condition, Condition::Stopped));
    let able = stopped + count(|condition| matches!(condition, Condition::Running));
    let (needed, total) = (quorum_of(facts.voters), facts.voters);
    let unreachable =
        facts.members.iter().filter(|member| matches!(member.disk.condition, Condition::Unreachable(_)));
    let without: String =
        unreachable.map(|member| format!(" --without {}", quote(&member.disk.name))).collect();
    let too_few = format!("no quorum: it takes {needed} of {total} members, and {able} can run");

    if let Some(refusal) = &facts.refusal {
        let message = format!(
            "the cluster has a leader, but cannot be asked: {refusal}; correct [client] in the cluster file"
        );
        return critical(Check::Unreachable, message, None);
    }
    if let Some(point) = facts.store.ahead.as_ref().filter(|_| able >= needed && !facts.store.is_set_back) {
        let message = format!("the disks are behind {}, as if they were old copies", point.name);
        return critical(Check::WentBackwards, message, Some("recover"));
    }
    if able >= needed && stopped > 0 {
        let check = if able == stopped { Check::Stopped } else { Check::NoQuorum };
        return critical(
            check,
            format!("no quorum: {stopped} of {total} members are stopped, and can be started"),
            Some(START),
        );
    }
    if able >= needed {
        let message = format!(
            "{able} of {total} members run, but no leader can be seen; check the network and the certificates between them and from here, and their logs"
        );
        return critical(Check::NoQuorum, message, None);
    }
    let has_data = facts.members.iter().any(|member| member.disk.holds_data);
    let is_damaged =
        facts.members.iter().any(|member| matches!(member.disk.condition, Condition::Damaged(_)));
    let from = facts.disk_to_name.as_ref().map(|name| format!(" --from {}", quote(name))).unwrap_or_default();
    let recover = format!(
        "recover{from}{without}{}",
        if is_damaged { format!(" --allow {}", Guard::Salvage) } else { String::new() }
    );
    let reference = facts.store.best.as_ref().map_or(LATEST, |point| &point.reference);
    let restore = format!("restore {reference}{without} --cluster");
    match (&facts.store.best, &facts.store.error) {
        _ if !without.is_empty() => {
            let way = if has_data { recover } else { restore };
            let message = format!(
                "{too_few}; bring back the hosts that cannot be reached, or power them off and run `etcdctl-plus {way}`"
            );
            critical(Check::NoQuorum, message, None)
        }
        _ if facts.members.iter().any(|member| member.disk.holds_v2_keys) => {
            let message = format!(
                "{too_few}; `etcdctl-plus {recover} --allow {}` brings back the v3 keys, but not the v2 keys that the disks hold too",
                Guard::V2Data
            );
            critical(Check::NoQuorum, message, None)
        }
        _ if has_data => critical(Check::NoQuorum, too_few, Some(&recover)),
        (Some(point), _) => {
            let message = format!("no member has data, and the store has {}", point.name);
            critical(Check::OnlyTheStore, message, Some(&restore))
        }
        (None, Some(error)) => critical(
            Check::NoData,
            format!("no member has data, and the store cannot be read: {error}"),
            None,
        ),
        (None, None) if facts.store.foreign.is_some() => {
            let message = format!(
                "no member has data, and the store's backups have none of these members; if the cluster is to move to these addresses, run `etcdctl-plus {restore}`"
            );
            critical(Check::OtherCluster, message, None)
        }
        (None, None) => {
            let message = "no member has data, and no backup is known; check that the disks are mounted, then restore a snapshot file if there is one, or start an empty cluster with `etcdctl-plus cluster create`";
            critical(Check::NoData, message.to_owned(), None)
        }
    }
}

fn disk_check(condition: &Condition) -> Option<Check> {
    match condition {
        Condition::Running => None,
        Condition::Stopped => Some(Check::Stopped),
        Condition::Lost => Some(Check::DiskLost),
        Condition::Damaged(_) => Some(Check::DiskDamaged),
        Condition::Foreign(_) => Some(Check::SeparateClusters),
        Condition::Unreachable(_) => Some(Check::Unreachable),
    }
}

/// etcd takes a new member only while all others are up and can be reached. So members are started first, then
/// wrong URLs and dead entries leave the list, and only then is one replaced or added.
fn with_quorum(facts: &Facts) -> Vec<Problem> {
    let is_down = |member: &&MemberFacts| {
        member.is_member && matches!(member.answer, Answer::Unhealthy(_) | Answer::Separate(_))
    };
    let is_stopped = |member: &&MemberFacts| matches!(member.disk.condition, Condition::Stopped);
    let mut all: Vec<Problem> = Vec::new();
    for member in facts.members.iter().filter(is_down).filter(is_stopped) {
        all.push(problem(Check::Stopped, Urgency::Error, member.disk.describe(), Some(START)));
    }
    all.extend(member_list(facts));
    if facts.is_split {
        let message = "the members hold different keys, and no majority agrees; after `etcdctl-plus cluster stop`, `etcdctl-plus recover` checks them against their logs and the store";
        all.push(problem(Check::Diverged, Urgency::Critical, message, None));
    }
    let broken: Vec<&MemberFacts> =
        facts.members.iter().filter(is_down).filter(|member| !is_stopped(member)).collect();
    // Of several that are down, all but the last have to leave the list before any can come back.
    all.extend(broken.iter().map(|member| unhealthy_member(facts, member, broken.len() > 1)));
    let others = facts
        .members
        .iter()
        .filter(|member| !is_down(member) && (member.answer != Answer::Healthy || !member.is_member));
    all.extend(others.map(|member| unhealthy_member(facts, member, false)));
    let first_repair = all
        .iter()
        .find(|problem| problem.severity != Urgency::Warning)
        .map(|problem| problem.command.clone());
    all.extend(alarms(facts).into_iter().map(|alarm| match &first_repair {
        Some(command) => Problem { command: command.clone(), ..alarm },
        None => alarm,
    }));
    all.extend(risks(facts));
    // A warning that nothing waits for comes last.
    all.sort_by_key(|problem| problem.severity == Urgency::Warning && problem.command.is_none());
    all
}

fn member_list(facts: &Facts) -> Vec<Problem> {
    let stale = facts.members.iter().filter_map(|member| {
        let (name, url) = (&member.disk.name, member.stale_peer_url.as_ref()?);
        let message = format!(
            "etcd lists {name} at the peer URL {url}, where it does not listen, so no member can join"
        );
        Some(problem(
            Check::MemberList,
            Urgency::Warning,
            message,
            Some(&format!("member {} {}", if member.is_learner { "replace" } else { "update" }, quote(name))),
        ))
    });
    let unlisted = facts.unlisted.iter().map(|member| {
        let lacks = format!("etcd lists the member {}, which the cluster file lacks", member.description);
        match member.is_up {
            true => problem(
                Check::MemberList,
                Urgency::Warning,
                format!("{lacks}; describe it there, or a restore leaves it out"),
                None,
            ),
            false => problem(
                Check::MemberList,
                Urgency::Error,
                format!("{lacks}, and it is down"),
                Some(&format!("member remove {}", member.id)),
            ),
        }
    });
    stale.chain(unlisted).collect()
}

fn unhealthy_member(facts: &Facts, member: &MemberFacts, others_are_down: bool) -> Problem {
    let (name, disk) = (&member.disk.name, &member.disk);
    let rejoin = match (member.is_member, &disk.condition) {
        (true, _) if others_are_down => format!("member remove {}", quote(name)),
        (true, _) => format!("member replace {}", quote(name)),
        (false, Condition::Lost) => format!("member add {}", quote(name)),
        (false, _) => format!("member add {} --move-aside", quote(name)),
    };
    let (check, severity, message, command) = match (&member.answer, &disk.condition) {
        (Answer::Separate(revision), _) if Some(*revision) > facts.revision => {
            let message = format!(
                "{name} is no member, but a cluster of its own, and is further than the others, at revision {revision}; save what it holds, and then run `etcdctl-plus {rejoin}`"
            );
            (Check::SeparateClusters, Urgency::Critical, message, None)
        }
        (Answer::Separate(revision), _) => {
            let message = format!(
                "{name} is no member, but a cluster of its own, at revision {revision}; what only it holds will be moved aside"
            );
            (Check::SeparateClusters, Urgency::Critical, message, Some(rejoin))
        }
        (Answer::AnotherMember(other), _) => {
            let message = format!(
                "the client-url of {name} leads to {other}, or to a copy of it; give each member its own URL in the cluster file"
            );
            (Check::SharedClientUrl, Urgency::Error, message, None)
        }
        (Answer::Outvoted, _) => (
            Check::Diverged,
            Urgency::Critical,
            format!("{name} holds other keys than the majority does"),
            Some(rejoin),
        ),
        (_, Condition::Unreachable(error)) => {
            let message =
                format!("{error}; bring its host back, or run `etcdctl-plus member remove {}`", quote(name));
            (Check::Unreachable, Urgency::Error, message, None)
        }
        _ if !member.is_member => (
            Check::MemberList,
            Urgency::Error,
            format!("{name} is in the cluster file, but is no member of the cluster"),
            Some(rejoin),
        ),
        (Answer::Unhealthy(error), Condition::Running) => {
            let message = format!(
                "{name} runs, but is not healthy: {error}; if its URLs are right and it stays so, run `etcdctl-plus {rejoin}`"
            );
            (Check::Unhealthy, Urgency::Error, message, None)
        }
        (_, condition) => {
            (disk_check(condition).unwrap_or(Check::Unhealthy), Urgency::Error, disk.describe(), Some(rejoin))
        }
    };
    problem(check, severity, message, command.as_deref())
}

fn alarms(facts: &Facts) -> Vec<Problem> {
    let corrupt = (!facts.corrupt.is_empty()).then(|| {
        let message = format!(
            "a CORRUPT alarm names member {}, so the cluster takes no writes",
            facts.corrupt.join(" and ")
        );
        problem(Check::Corrupt, Urgency::Critical, message, Some("cluster disarm"))
    });
    let nospace = facts.has_nospace_alarm.then(|| {
        let message =
            "a NOSPACE alarm is raised: the database has reached its quota, so the cluster takes no writes";
        problem(Check::Nospace, Urgency::Critical, message, Some("cluster defrag --compact"))
    });
    corrupt.into_iter().chain(nospace).collect()
}

/// What is wrong although the cluster is healthy.
fn risks(facts: &Facts) -> Vec<Problem> {
    let warning = |check: Check, message: String, command: Option<&str>| {
        problem(check, Urgency::Warning, message, command)
    };
    let mut all: Vec<Problem> = Vec::new();
    for MemberFacts { disk, .. } in facts.members.iter().filter(|member| member.answer == Answer::Healthy) {
        all.extend(match (&disk.condition, &disk.supervision.hold) {
            (Condition::Running, None) => None,
            (Condition::Running, Some(hold)) => {
                Some(warning(Check::Stopped, format!("{} runs, but a stop has left {hold}", disk.name), Some(START)))
            }
            (Condition::Unreachable(error), _) => Some(warning(Check::Unreachable, error.message.clone(), None)),
            _ => Some(warning(
                Check::DiskLost,
                format!("{} answers, but no etcd runs on data in its data-dir; correct its data-dir or ssh in the cluster file, or, if its files were deleted, run `etcdctl-plus member replace {}`", disk.name, quote(&disk.name)),
                None,
            )),
        });
    }
    all.extend(facts.shared_client_url.as_ref().map(|url| {
        warning(
            Check::SharedClientUrl,
            format!("several members advertise the client URL {url}, so only the cluster file leads to each"),
            None,
        )
    }));
    all
}
