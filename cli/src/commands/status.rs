use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use etcdplus_base::{Doubt, Error, Result, prose};
use etcdplus_client::{Agreement, Certificate};
use etcdplus_hosts::cluster_file::ClusterFile;
use etcdplus_operations::cluster::{self, ClusterStatus, MemberReport, Restorable};
use etcdplus_operations::maintenance::HostsStatus;
use etcdplus_operations::status::Diagnosis;
use etcdplus_operations::verdict::{Check, Problem, Urgency};
use itertools::Itertools;

use super::hosts::hosts_text;
use crate::args::parse_span;
use crate::fleet::ONE_CLUSTER;
use crate::session::Session;
use crate::text::{self, or_dash};
use crate::{secrets, table};

#[derive(Args)]
pub(crate) struct StatusArgs {
    /// Show which clusters are protected, one for each NAME.toml in this folder; exit 1 unless all are
    #[arg(long, value_name = "DIR", conflicts_with_all = ONE_CLUSTER)]
    fleet: Option<PathBuf>,
    /// How long each of them and its store may take to answer
    #[arg(long, value_name = "DURATION", default_value = "8s", value_parser = parse_span, requires = "fleet")]
    time_limit: Duration,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    status: &'a ClusterStatus,
    /// With a cluster file.
    #[serde(flatten)]
    hosts: Option<&'a HostsStatus>,
    findings: &'a [Finding<'a>],
    in_doubt: &'a [Doubt],
    certificates: &'a [Certificate],
}

/// A problem, with its command as a whole shell line.
#[derive(serde::Serialize)]
struct Finding<'a> {
    check: Check,
    severity: Urgency,
    message: &'a str,
    command: Option<String>,
}

impl<'a> From<&'a Problem> for Finding<'a> {
    fn from(Problem { check, severity, message, command }: &'a Problem) -> Self {
        let command = command.as_ref().map(|command| secrets::hide(&command.to_string()));
        Self { check: *check, severity: *severity, message, command }
    }
}

pub(crate) fn run(args: &StatusArgs, session: &Session) -> Result<()> {
    if let Some(dir) = &args.fleet {
        return super::fleet_status::run(dir, args.time_limit, session);
    }
    let repository = session.optional_repository()?;
    let connector = session.connector_despite_expiry()?;
    let mut status = cluster::status(&connector, repository.as_ref());
    // The members' health is worth printing even if their hosts cannot be asked.
    let site = session.knows_hosts()?.then(|| session.site()).transpose();
    let Diagnosis { problems, in_doubt, hosts, certificates } = etcdplus_operations::status::diagnose(
        &mut status,
        &connector,
        site.as_ref().ok().and_then(Option::as_ref),
    );
    let problems = Vec::from_iter(problems.iter().map(Finding::from));
    let hosts_failure = site.err().or(hosts.as_ref().and_then(|hosts| hosts.as_ref().err().cloned()));
    let hosts = hosts.and_then(Result::ok);
    let said = findings(&problems).unwrap_or_default();
    let parts = [
        Some(members_text(&status, repository.is_some(), session.cluster_file().ok().flatten(), &said)),
        hosts.as_ref().map(|hosts| hosts_text(hosts, &said)),
        text::doubts(&in_doubt).map(|doubts| format!("In doubt:\n{doubts}")),
        Some(said).filter(|said| !said.is_empty()),
    ];
    let shown = parts.into_iter().flatten().join("\n\n");
    let (findings, in_doubt, certificates) = (&problems, &in_doubt, &certificates);
    let report = Report { status: &status, hosts: hosts.as_ref(), findings, in_doubt, certificates };
    session.output.result(&report, |_| shown.clone())?;
    match status.failure {
        Some(error) if session.output.is_text_beside_errors() => Err(without_repeats(error, &shown)),
        failure => failure.or(hosts_failure).map_or(Ok(()), Err),
    }
}

/// The error, less what the report right above it says.
fn without_repeats(mut error: Error, report: &str) -> Error {
    if error.message.split("; ").all(|part| part.rsplit(": ").take(1).any(|cause| report.contains(cause))) {
        "the cluster is not healthy, as shown above".clone_into(&mut error.message);
    }
    error.next.take_if(|next| report.contains(next.trim_start_matches("run `").trim_end_matches('`')));
    error
}

/// Only the first command is shown: the state is another once it has run.
fn findings(problems: &[Finding<'_>]) -> Option<String> {
    let each = problems.iter().map(|it| ((it.severity, it.check), text::sentence(it.message)));
    let line = |((severity, _), message): ((Urgency, Check), String)| {
        format!("\n  {}: {message}", format!("{severity:?}").to_lowercase())
    };
    let lines = String::from_iter(prose::merge_by_kind(each).into_iter().map(line));
    let first = problems.first()?.command.as_ref();
    let command = first.map(|command| format!("\n\nRun this, and then status again:\n  {command}"));
    Some(format!("Findings:{lines}{}", command.unwrap_or_default()))
}

fn members_text(
    status: &ClusterStatus,
    has_store: bool,
    file: Option<&ClusterFile>,
    findings: &str,
) -> String {
    let alarms = status.alarms.as_ref().map(|alarms| {
        let each: Vec<String> =
            alarms.iter().map(|alarm| format!("{} on {}", alarm.alarm, alarm.member_id)).collect();
        if each.is_empty() { "none".to_owned() } else { each.join(", ") }
    });
    let hashes = match &status.hash_agreement {
        Agreement::Agree(hash) => format!("the members that answer agree at revision {}", hash.revision),
        Agreement::Disagree { revision, .. } => format!("the members DISAGREE at revision {revision}"),
        Agreement::Unknown { reason } => format!("unknown: {reason}"),
    };
    let backup = match (&status.newest_backup, &status.store_error) {
        (Some(backup), _) => Some(format!(
            "{} (revision {}, {} ago)",
            backup.id,
            backup.revision,
            text::age(backup.created_at)
        )),
        (None, Some(error)) => Some(format!("unknown: {error}")),
        (None, None) => has_store.then(|| "none".to_owned()),
    };
    let health = match (status.healthy, status.has_quorum) {
        (true, _) => "healthy",
        (false, true) => "NOT HEALTHY, with a quorum",
        (false, false) if status.lost_quorum => "NO QUORUM",
        (false, false) => "UNKNOWN",
    };
    let facts = text::fields([
        ("Health", Some(health.to_owned())),
        ("Cluster", status.cluster_id.map(|id| id.to_string())),
        ("Cluster version", status.cluster_version.map(|version| version.minor.to_string())),
        ("Revision", status.revision.map(|revision| revision.to_string())),
        ("Alarms", Some(alarms.unwrap_or("unknown".to_owned()))),
        ("Hashes", Some(hashes)),
        ("Newest backup", backup),
        ("Restorable", status.restorable.as_ref().map(restorable)),
    ]);
    let header =
        ["NAME", "ID", "ENDPOINT", "STATE", "VERSION", "REVISION", "TERM", "INDEX", "DB SIZE", "IN USE"];
    let problems = text::causes(status.members.iter().filter_map(|member| member.error.as_ref()), findings);
    format!(
        "{facts}\n\n{}{problems}",
        table::text(
            &header,
            &["IN USE", "INDEX", "TERM", "ID", "DB SIZE", "REVISION"],
            status.members.iter().map(|member| row(member, file))
        )
    )
}

fn restorable(
    Restorable { reference, moment, lost_revisions, lacks_auth_changes, .. }: &Restorable,
) -> String {
    let revisions = lost_revisions.filter(|count| *count > 0).map(|count| prose::count(count, "revision"));
    let auth = lacks_auth_changes.then(|| "changes to users, roles or auth".to_owned());
    let loss = match revisions.into_iter().chain(auth).join(", and ") {
        losses if !losses.is_empty() => format!("; a restore would lose {losses}"),
        _ if lost_revisions.is_some() => "; a restore would lose nothing".to_owned(),
        _ => String::new(),
    };
    format!("revision {} ({} ago), as {reference}{loss}", moment.revision, text::age(moment.time))
}

fn row(member: &MemberReport, file: Option<&ClusterFile>) -> Vec<String> {
    let in_file = || file?.member_at(member.endpoint.as_ref()?);
    let status = member.status.as_ref();
    let state = match status {
        None => "no answer",
        Some(_) if !member.healthy => "unhealthy",
        Some(status) if status.is_leader() => "leader",
        Some(status) if status.is_learner => "learner",
        Some(_) => "follower",
    };
    vec![
        or_dash(member.name.as_deref().filter(|name| !name.is_empty()).or_else(in_file)),
        or_dash(member.id),
        or_dash(member.endpoint.as_ref()),
        state.to_owned(),
        or_dash(member.version),
        or_dash(status.map(|status| status.revision)),
        or_dash(status.map(|status| status.raft_term)),
        or_dash(status.map(|status| status.raft_index)),
        or_dash(status.map(|status| text::size(status.db_size))),
        or_dash(status.map(|status| text::size(status.db_size_in_use))),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_said_once_in_the_findings_and_neither_under_the_table_nor_in_the_error() {
        let errors = ["m0", "m1", "m2"].map(|name| format!("{name}: its disk is full"));
        let command = Some("etcdctl-plus cluster start".to_owned());
        let (check, severity) = (Check::DiskUnwritable, Urgency::Error);
        let problems =
            errors.each_ref().map(|message| Finding { check, severity, message, command: command.clone() });
        let report = findings(&problems).unwrap();
        assert!(report.starts_with("Findings:\n  error: m0, m1, m2: its disk is full\n\n"), "{report}");

        assert_eq!(text::causes(errors.iter(), ""), "\n  m0, m1, m2: its disk is full");
        assert_eq!(text::causes(errors.iter(), &report), "");

        let same = Error::failed(prose::join(&errors)).next("run `etcdctl-plus cluster start`");
        let same = without_repeats(same, &report);
        assert!(!same.message.contains("full") && same.next.is_none(), "{same:?}");
        let other =
            without_repeats(Error::failed("m0: no leader; m1: its disk is full").next("wait"), &report);
        assert!(other.message.contains("no leader") && other.next.is_some(), "{other:?}");
    }
}
