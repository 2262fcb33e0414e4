//! `cluster defrag`: gives free pages back, one member at a time, and clears NOSPACE once there is room.

use std::fmt::{self, Display};

use bytesize::ByteSize;

use super::start_stop::release_for;
use crate::client::{Connection, MemberStatus};
use crate::cluster::{Cluster, ClusterView, Env};
use crate::database::Alarm;
use crate::operation::engine::{
    DefragState, Intent, Journal, JournaledCluster, Outcome, Prepared, Procedure, Run,
};
use crate::release::DEFAULT_QUOTA;
use crate::restore::checks;
use crate::{Error, ErrorKind, Finding, Guard, Id, Plan, Result};

/// An alarm that is cleared with less room than this comes straight back.
const HEADROOM_PERCENT: u64 = 5;

struct Defrag {
    state: DefragState,
}

enum Step {
    Compact(i64),
    Defragment(Id, String),
    DefragmentLearner(String),
    ClearAlarms,
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compact(revision) => write!(f, "drop the history before revision {revision}"),
            Self::Defragment(_, name) => {
                write!(f, "defragment {name}, after moving the leadership if it leads")
            }
            Self::DefragmentLearner(name) => {
                write!(f, "stop the learner {name}, defragment its file, and start it")
            }
            Self::ClearAlarms => f.write_str("clear any NOSPACE alarm, if there is room again"),
        }
    }
}

pub(crate) fn defrag(env: Env<'_>, compact: bool) -> Result<Prepared<'_>> {
    // Only a learner is stopped for this.
    let has_learner = env.site.file.members.iter().any(|member| member.is_standby());
    let lock = if has_learner { JournaledCluster::lock } else { JournaledCluster::lock_in_any_setup };
    let (cluster, command) =
        (lock(env)?, format!("cluster defrag{}", if compact { " --compact" } else { "" }));
    if let Some(operation) = cluster.unfinished(&command)? {
        let Intent::Defrag(state) = operation.intent.clone() else { return Err(operation.in_the_way()) };
        return Ok(Prepared::resume(cluster, operation, Defrag { state }));
    }
    let view = cluster.view();
    let revision = view.refuse_without_quorum()?.revision;
    let unhealthy = view.voters().filter_map(|voter| view.health_error(voter));
    let mut findings: Vec<Finding> = unhealthy
        .map(|health_error| {
            Finding::blocker(
                Guard::Health,
                health_error,
                "fix it first, as `etcdctl-plus status` says: a member serves nothing while it is defragmented",
            )
        })
        .collect();
    let mut notes: Vec<String> = Vec::new();
    let (mut members, mut learners): (Vec<(bool, Id, String)>, Vec<String>) = (Vec::new(), Vec::new());
    for member in &view.member_list {
        let Some((_, status)) = view.working_member(member.id) else {
            notes.push(format!("{} is not healthy, and is left out.", view.name_of(member)));
            continue;
        };
        let name = view.name_of(member);
        notes.push(format!(
            "{name}: {}, of which {} are in use.",
            ByteSize(status.db_size),
            ByteSize(status.db_size_in_use)
        ));
        let report = cluster.host(&name).and_then(|host| host.report()).ok();
        findings.extend(report.as_ref().and_then(|report| {
            checks::disk_space(
                &format!("the data-dir of {name}"),
                report.free_bytes,
                status.db_size_in_use,
                1,
            )
        }));
        match (member.is_learner, report) {
            (false, _) => members.push((status.is_leader(), member.id, name)),
            (true, Some(_)) => learners.push(name),
            (true, None) => {
                notes.push(format!("The host of the learner {name} is out of reach, so it is left out."))
            }
        }
    }
    notes.extend(cluster.describe_dependents(&Vec::from_iter(learners.iter().map(String::as_str))));
    members.sort_by_key(|(leads, ..)| *leads);
    let state = DefragState {
        compact_at: compact.then_some(revision),
        members: members.into_iter().map(|(_, id, name)| (id, name)).collect(),
        learners,
    };
    let plan = Plan {
        summary: "Defragment the cluster".to_owned(),
        notes,
        findings: env.site.context.enforce(findings)?,
        steps: Vec::new(),
    };
    Ok(Prepared::new(cluster, command, plan, Defrag { state }))
}

impl Procedure for Defrag {
    type Step = Step;

    fn intent(&self) -> Intent {
        Intent::Defrag(self.state.clone())
    }

    fn steps(&self) -> Vec<Step> {
        let each = self.state.members.iter().map(|(id, name)| Step::Defragment(*id, name.clone()));
        // A learner cannot be asked whether it has compacted, so it comes last.
        let each = each.chain(self.state.learners.iter().cloned().map(Step::DefragmentLearner));
        self.state.compact_at.map(Step::Compact).into_iter().chain(each).chain([Step::ClearAlarms]).collect()
    }

    fn perform(&mut self, step: &Step, run: &mut Run<'_>) -> Result<()> {
        let view = self.wait_until_all_are_healthy(&run.cluster)?;
        match step {
            Step::Compact(revision) => view.leader()?.0.compact(*revision),
            Step::Defragment(id, name) => {
                run.cluster.transfer_leadership(*id, |_| true)?;
                let (member, _) = view
                    .healthy_member(*id)
                    .ok_or_else(|| Error::failed(format!("{name} is not healthy")))?;
                // Each member compacts in the background. Asked again, it answers once it is done.
                self.state.compact_at.map_or(Ok(()), |revision| member.compact(revision))?;
                member.defragment()
            }
            Step::DefragmentLearner(name) => defragment_learner(&run.cluster, name),
            Step::ClearAlarms => clear_alarms(&run.cluster, &view),
        }
    }

    /// Nothing is half done between two steps, so nothing is left in the way of the next command.
    fn give_up(&mut self, error: Error, run: &mut Run<'_>) -> Error {
        match run.close() {
            Ok(()) => error
                .with_kind(ErrorKind::Failed)
                .state("no key was changed; the members before this step are defragmented"),
            Err(_) => run.incomplete(error, "no key was changed"),
        }
    }

    fn conclude(&self, _: &mut Journal) -> Outcome {
        Outcome {
            summary: format!("Defragmented {} members", self.state.members.len() + self.state.learners.len()),
            ..Outcome::default()
        }
    }
}

impl Defrag {
    fn wait_until_all_are_healthy<'a>(&self, cluster: &Cluster<'a>) -> Result<ClusterView<'a>> {
        cluster.wait_for("every member to be healthy", &[], |view| {
            match self.state.members.iter().find(|(id, _)| view.healthy_member(*id).is_none()) {
                Some((_, name)) => Err(Error::failed(format!("{name} is not"))),
                None => view.leader().map(drop).map(|()| view),
            }
        })
    }
}

/// etcd takes no Defragment call on a learner. Its file is replaced atomically, so it can always be started again.
fn defragment_learner(cluster: &Cluster<'_>, name: &str) -> Result<()> {
    let host = cluster.host(name)?;
    let release = release_for(host.spec, &host.report()?)?;
    host.stop()?;
    let defragmented = host.defragment();
    cluster.start(name, &release).map_err(|error| error.next("run `etcdctl-plus cluster start`"))?;
    defragmented.and_then(|()| cluster.wait_until_healthy(&[name]).map(drop))
}

fn clear_alarms(cluster: &Cluster<'_>, view: &ClusterView<'_>) -> Result<()> {
    let leader = view.leader()?.0;
    let alarms: Vec<Alarm> = leader.alarms()?.into_iter().filter(|alarm| !alarm.is_corruption()).collect();
    for listed in view.member_list.iter().filter(|_| !alarms.is_empty()) {
        let Some((member, status)) = view.working_member(listed.id) else { continue };
        let name = view.name_of(listed);
        let quota = quota_of(cluster, &name, member, status);
        if !has_room(status.db_size, quota) {
            return Err(Error::failed(format!("{name} still takes {} of its quota of {}, so the NOSPACE alarm stays", ByteSize(status.db_size), ByteSize(quota)))
                .next("run `etcdctl-plus cluster defrag --compact`, after deleting keys if that was not enough, or raise --quota-backend-bytes"));
        }
    }
    alarms.iter().try_for_each(|alarm| leader.disarm(alarm))
}

pub(super) fn has_room(size: u64, quota: u64) -> bool {
    size <= quota / 100 * (100 - HEADROOM_PERCENT)
}

pub(super) fn quota_of(cluster: &Cluster<'_>, name: &str, member: &Connection, status: &MemberStatus) -> u64 {
    let by_metric = || {
        member.metric("etcd_server_quota_backend_bytes").map(|bytes| bytes as u64).filter(|&bytes| bytes > 0)
    };
    let by_settings = || cluster.host(name).and_then(|host| host.report()).ok()?.quota;
    status.db_size_quota.or_else(by_metric).or_else(by_settings).unwrap_or(DEFAULT_QUOTA)
}
