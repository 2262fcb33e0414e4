//! Whether each member can be started on its disk. `status` and `cluster start` judge alike.

use super::committed::Committed;
use super::members::Cluster;
use super::view::{ClusterView, quorum_of};
use crate::database::{Bootstrap, Summary};
use crate::datadir::{Disk, Examination, LogState};
use crate::host::{Host, Report, Supervision};
use crate::{Error, Guard, Id, Result, parallel, shell};

#[derive(Debug, Clone)]
pub(crate) enum Condition {
    Unreachable(Error),
    /// Its files are in use, so they are not examined.
    Running,
    Stopped,
    Lost,
    /// With what is wrong.
    Damaged(String),
    /// Its files are valid, but not those of a member of this cluster. With why not.
    Foreign(String),
}

/// What a member's host shows.
#[derive(Debug, Clone)]
pub(crate) struct MemberDisk {
    pub name: String,
    pub condition: Condition,
    pub supervision: Supervision,
    /// Whether `recover` could get anything from it.
    pub holds_data: bool,
    pub holds_v2_keys: bool,
    /// Of a member that does not run, as far as it can be read.
    pub log: Option<LogState>,
}

pub(crate) struct Disks<'r> {
    /// In the order of the hosts.
    pub members: Vec<MemberDisk>,
    /// The valid database that got furthest.
    pub newest: Option<&'r Summary>,
    pub cluster_id: Option<Id>,
    /// That the disks can reach, once their logs are applied. `None` if any is damaged or out of reach.
    pub highest_revision: Option<i64>,
    pub conflict: Option<Conflict>,
    /// The member with the newest disk, if one of another cluster is not known to be a leftover.
    pub disk_to_name: Option<String>,
}

/// The disks hold histories that etcd would take for one. Starting them together would lose the longer.
#[derive(Debug, Clone)]
pub(crate) struct Conflict {
    pub message: String,
    /// The command that keeps the longer history.
    pub recovery: String,
}

impl Conflict {
    fn keeping(member: &str, message: String) -> Self {
        Self { message, recovery: format!("recover --from {}", shell::quote(member)) }
    }
}

impl<'r> Disks<'r> {
    /// Reads every page and record of the members that do not run. `reports` are in the order of the hosts.
    pub(crate) fn examine(
        cluster: &Cluster<'_>,
        reports: &'r [Result<Report>],
        view: &ClusterView<'_>,
    ) -> Self {
        let mut members =
            parallel::map(cluster.hosts.iter().zip(reports), |(host, report)| examine_member(host, report));
        let is_usable =
            |member: &MemberDisk| matches!(member.condition, Condition::Running | Condition::Stopped);
        let disk = |report: &'r Result<Report>| report.as_ref().ok()?.disk.as_ref();
        let usable: Vec<&Disk> = members
            .iter()
            .zip(reports)
            .filter(|(member, _)| is_usable(member))
            .filter_map(|(_, report)| disk(report))
            .collect();
        let serving = view.require_quorum().ok().map(|status| status.cluster_id);
        let is_meant = |disk: &Disk| disk.cluster_id() == serving.or(cluster.rebuilt_id);
        // The disks of an abandoned rebuild have a raised revision. If they never had a leader, an old quorum is newer.
        let has_led = |disk: &Disk| disk.log.as_ref().is_ok_and(|log| log.last_term > Bootstrap::TERM);
        let peers = |disk: &Disk| usable.iter().filter(|it| it.cluster_id() == disk.cluster_id()).count();
        let has_quorum =
            |disk: &&Disk| has_led(disk) && peers(disk) >= quorum_of(cluster.site.file.count_voters());
        let counts = |disk: &&Disk| has_led(disk) || !usable.iter().any(has_quorum);
        let newest = usable.iter().copied().filter(|disk| disk.log.is_ok());
        let newest = newest.max_by_key(|disk| (is_meant(disk), counts(disk), disk.revision()));
        let cluster_id = serving.or(newest.and_then(Disk::cluster_id));
        let disk_to_name = newest.and_then(|newest| disk_to_name(cluster, reports, newest));
        let newest = newest.and_then(|disk| disk.database.as_ref().ok());

        for (member, report) in members.iter_mut().zip(reports) {
            let log = disk(report).and_then(|disk| disk.log.as_ref().ok());
            if let Some(log) = log.filter(|_| matches!(member.condition, Condition::Stopped)) {
                let is_removed = newest.is_some_and(|newest| newest.removed_members.contains(&log.member_id));
                if Some(log.cluster_id) != cluster_id {
                    member.condition = Condition::Foreign(format!(
                        "its data is that of another cluster, {}",
                        log.cluster_id
                    ));
                } else if is_removed {
                    member.condition = Condition::Foreign(format!(
                        "its data is that of member {}, which was removed",
                        log.member_id
                    ));
                }
            }
        }
        let logs: Vec<(&Host<'_>, &LogState)> = cluster
            .hosts
            .iter()
            .zip(reports)
            .zip(&members)
            .filter(|(_, member)| is_usable(member))
            .filter_map(|((host, report), _)| Some((host, disk(report)?.log.as_ref().ok()?)))
            .filter(|(_, log)| Some(log.cluster_id) == cluster_id)
            .collect();
        let voters =
            newest.into_iter().flat_map(|newest| &newest.members).filter(|member| !member.is_learner);
        let voters: Vec<Id> = voters.map(|member| member.id).collect();
        let conflict = find_conflict(&logs, &voters, &members, view)
            .or_else(|| compare_entries(&logs, &mut members, view))
            .or_else(|| check_damaged_logs(&logs, &voters, &members));
        let highest_revision = highest_revision(&members, reports);
        Self { conflict, disk_to_name, members, newest, cluster_id, highest_revision }
    }
}

/// A rebuild that was abandoned can leave disks of the old cluster and of the new.
fn disk_to_name(cluster: &Cluster<'_>, reports: &[Result<Report>], newest: &Disk) -> Option<String> {
    let all = cluster.hosts.iter().zip(reports);
    let disks =
        all.filter_map(|(host, report)| Some((&host.spec.name, report.as_ref().ok()?.disk.as_ref()?)));
    let (ours, others): (Vec<_>, Vec<_>) = disks
        .filter(|(_, disk)| disk.log.is_ok())
        .partition(|(_, disk)| disk.cluster_id() == newest.cluster_id());
    let is_leftover =
        |disk: &Disk| newest.cluster_id() == cluster.rebuilt_id && disk.revision() <= newest.revision();
    let log_end = |disk: &Disk| disk.log.as_ref().ok().map(|log| (log.last_term, log.last_index));
    let (name, _) = ours.into_iter().max_by_key(|(_, disk)| log_end(disk))?;
    others.iter().any(|(_, disk)| !is_leftover(disk)).then(|| name.clone())
}

fn examine_member(host: &Host<'_>, report: &Result<Report>) -> MemberDisk {
    let supervision: Supervision = host.supervision().unwrap_or_default();
    let files: Result<Option<Examination>> = match report {
        Ok(report) if report.running => Ok(None),
        Ok(_) => host.examine().map(Some),
        Err(error) => Err(error.clone()),
    };
    let has_disk = report.as_ref().is_ok_and(|report| report.disk.is_some());
    let condition = match &files {
        Err(error) => Condition::Unreachable(error.clone()),
        Ok(None) if has_disk => Condition::Running,
        Ok(None) => Condition::Lost,
        Ok(Some(files)) if files.is_empty() || !files.is_salvageable() => Condition::Lost,
        Ok(Some(files)) => match (files.faults(), &supervision.fatal_line) {
            (faults, _) if !faults.is_empty() => Condition::Damaged(faults.join("; ")),
            (_, Some(fatal)) if fatal.is_caused_by_the_data() => {
                Condition::Damaged("etcd does not start on it".to_owned())
            }
            _ => Condition::Stopped,
        },
    };
    let files = files.ok().flatten();
    MemberDisk {
        name: host.spec.name.clone(),
        condition,
        supervision,
        holds_data: files.as_ref().map_or(has_disk, Examination::is_salvageable),
        log: files.as_ref().and_then(|files| files.log.state_despite_damage()),
        holds_v2_keys: files.and_then(|files| files.v2).is_some_and(|v2| v2.holds_data()),
    }
}

fn is_stopped(members: &[MemberDisk], name: &str) -> bool {
    members.iter().any(|member| member.name == name && matches!(member.condition, Condition::Stopped))
}

/// Members that start on empty directories with their first flags get their old IDs again.
fn find_conflict(
    logs: &[(&Host<'_>, &LogState)],
    voters: &[Id],
    members: &[MemberDisk],
    view: &ClusterView<'_>,
) -> Option<Conflict> {
    let logs: Vec<(&String, &LogState)> = logs.iter().map(|(host, log)| (&host.spec.name, *log)).collect();
    let (winner, latest) = logs.iter().max_by_key(|(_, log)| (log.last_term, log.last_index))?;
    let (keep, longest) = logs.iter().max_by_key(|(_, log)| log.commit)?;
    let behind =
        logs.iter().filter(|(_, log)| voters.contains(&log.member_id) && log.last_index < longest.commit);
    let twins = logs.iter().find_map(|(name, log)| {
        logs.iter()
            .find(|(other, theirs)| other != name && theirs.member_id == log.member_id)
            .map(|(other, _)| (name, other))
    });
    // The logs of members that run are read at different moments, so only a stopped one sets the measure.
    let is_at_rest = is_stopped(members, keep);
    let message = if latest.would_undo(longest) {
        format!(
            "{winner} has the latest term, but lacks entries that {keep} has committed, as if it had started empty"
        )
    } else if is_at_rest && view.leader().is_ok_and(|(_, leader)| leader.raft_index < longest.commit) {
        format!("the members that run lack entries that {keep} has committed, as if they had started empty")
    } else if let Some((one, other)) = twins.filter(|_| !view.health.has_quorum()) {
        format!(
            "the disks of {one} and {other} both hold the same member, so they are copies or separate clusters"
        )
    } else if is_at_rest && behind.count() >= quorum_of(voters.len()) {
        format!(
            "a majority lacks entries that {keep} has committed, as if it had started empty or from old copies"
        )
    } else {
        return None;
    };
    Some(Conflict::keeping(keep, message))
}

/// A member with a damaged disk is not started, and its log may be the only one left with some committed entries.
fn check_damaged_logs(
    logs: &[(&Host<'_>, &LogState)],
    voters: &[Id],
    members: &[MemberDisk],
) -> Option<Conflict> {
    let (_, best) = logs.iter().max_by_key(|(_, log)| log.last_index)?;
    let damaged = members.iter().filter(|member| matches!(member.condition, Condition::Damaged(_)));
    let (name, _) = damaged
        .filter_map(|member| Some((&member.name, member.log?)))
        .find(|(_, log)| log.cluster_id == best.cluster_id && log.commit > best.last_index)?;
    let able = logs.iter().filter(|(_, log)| voters.contains(&log.member_id)).count();
    (able >= quorum_of(voters.len())).then(|| Conflict {
        message: format!("the disk of {name} is damaged, but has committed entries that all others lack, as if they were old copies"),
        recovery: format!("recover --allow {}", Guard::Salvage),
    })
}

/// An entry raises the revision by one at most.
fn highest_revision(members: &[MemberDisk], reports: &[Result<Report>]) -> Option<i64> {
    let bound = |(member, report): (&MemberDisk, &Result<Report>)| {
        let disk = report.as_ref().ok()?.disk.as_ref()?;
        let (database, log) = (disk.database.as_ref().ok()?, disk.log.as_ref().ok()?);
        let unapplied = i64::try_from(log.last_index.saturating_sub(database.raft_index)).ok()?;
        (!matches!(member.condition, Condition::Damaged(_)))
            .then(|| database.revision.saturating_add(unapplied))
    };
    let with_disks =
        members.iter().zip(reports).filter(|(member, _)| !matches!(member.condition, Condition::Lost));
    with_disks.map(bound).collect::<Option<Vec<i64>>>()?.into_iter().max()
}

/// Raft compares only terms and indexes, so etcd would let a member with other entries join.
/// While a quorum serves the longer history, such a member is merely `Foreign`.
fn compare_entries<'a>(
    logs: &[(&'a Host<'a>, &LogState)],
    members: &mut [MemberDisk],
    view: &ClusterView<'_>,
) -> Option<Conflict> {
    let keep = &logs.iter().max_by_key(|(_, log)| log.commit)?.0.spec.name;
    if !logs.iter().any(|(host, _)| is_stopped(members, &host.spec.name)) {
        return None;
    }
    let committed = Committed::read(&Vec::from_iter(logs.iter().map(|(host, log)| (*host, log.commit))));
    let is_served = view.health.has_quorum() && !is_stopped(members, keep);
    for member in members {
        let Some(message) = committed.contradiction(keep, &member.name) else { continue };
        if !is_served {
            return Some(Conflict::keeping(keep, message));
        } else if matches!(member.condition, Condition::Stopped) {
            member.condition = Condition::Foreign(message);
        }
    }
    None
}

impl MemberDisk {
    /// Why it does not run or cannot be started, with what etcd said last.
    pub(crate) fn describe(&self) -> String {
        let state = match &self.condition {
            Condition::Unreachable(error) => return error.message.clone(),
            Condition::Running => "it runs",
            Condition::Stopped => "it is stopped, and its disk is not damaged",
            Condition::Lost => "it has no data",
            Condition::Damaged(faults) => &format!("its disk is damaged: {faults}"),
            Condition::Foreign(why) => why,
        };
        let log_tail = self.supervision.fatal_line.as_ref().map(|fatal| match &fatal.cause {
            Some((_, cause)) => format!("; it ended because {cause}, and its log says: {}", fatal.line),
            None => format!("; its log says: {}", fatal.line),
        });
        format!("{}: {state}{}", self.name, log_tail.unwrap_or_default())
    }
}
