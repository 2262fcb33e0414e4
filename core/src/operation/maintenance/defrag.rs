//! `cluster defrag`: gives free pages back, one member at a time, and clears NOSPACE once there is room.

use std::fmt::{self, Display};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::client::{Connection, MemberStatus};
use crate::cluster::{Cluster, Env, Live};
use crate::database::Alarm;
use crate::operation::engine::{Intent, Journal, Outcome, Prepared, Procedure, Run};
use crate::release::DEFAULT_QUOTA;
use crate::restore::checks;
use crate::{Error, ErrorKind, Finding, Guard, Id, Plan, Result};

/// An alarm that is cleared with less room than this comes straight back.
const HEADROOM_PERCENT: u64 = 5;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Defrag {
    /// The history up to this revision is dropped first.
    compact_at: Option<i64>,
    /// Followers first.
    members: Vec<(Id, String)>,
}

pub(crate) enum Step {
    Compact(i64),
    Defragment(Id, String),
    ClearAlarms,
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compact(revision) => write!(f, "drop the history before revision {revision}"),
            Self::Defragment(_, name) => {
                write!(f, "defragment {name}, after moving the leadership if it leads")
            }
            Self::ClearAlarms => f.write_str("clear any NOSPACE alarm, if there is room again"),
        }
    }
}

pub(crate) fn defrag(env: Env<'_>, compact: bool) -> Result<Prepared<'_>> {
    let (cluster, command) =
        (Cluster::lock(env)?, format!("cluster defrag{}", if compact { " --compact" } else { "" }));
    if let Some(operation) = cluster.unfinished(&command)? {
        return Ok(Prepared::resume(cluster, operation));
    }
    let live = cluster.live();
    let revision = live.refuse_without_quorum()?.revision;
    let unhealthy = live.voters().filter_map(|voter| live.trouble(voter));
    let mut findings: Vec<Finding> = unhealthy
        .map(|trouble| {
            Finding::blocker(
                Guard::Health,
                trouble,
                "mend it first, as `etcdctl-plus status` says: a member serves nothing while it is defragmented",
            )
        })
        .collect();
    let mut notes: Vec<String> = Vec::new();
    let mut members: Vec<(bool, Id, String)> = Vec::new();
    for (member, (_, status)) in
        live.voters().filter_map(|voter| Some((voter, live.healthy_member(voter.id)?)))
    {
        let name = live.name_of(member);
        notes.push(format!(
            "{name}: {}, of which {} are in use.",
            ByteSize(status.db_size),
            ByteSize(status.db_size_in_use)
        ));
        let report = cluster.node(&name).and_then(|node| node.report()).ok();
        findings.extend(report.and_then(|report| {
            checks::disk_space(
                &format!("the data-dir of {name}"),
                report.free_bytes,
                status.db_size_in_use,
                1,
            )
        }));
        members.push((status.is_leader(), member.id, name));
    }
    members.sort_by_key(|(leads, ..)| *leads);
    let defrag = Defrag {
        compact_at: compact.then_some(revision),
        members: members.into_iter().map(|(_, id, name)| (id, name)).collect(),
    };
    let plan = Plan {
        summary: "Defragment the cluster".to_owned(),
        notes,
        findings: env.site.context.enforce(findings)?,
        steps: Vec::new(),
    };
    Ok(Prepared::new(cluster, command, plan, defrag, None))
}

impl Procedure for Defrag {
    type Step = Step;

    fn intent(self) -> Intent {
        Intent::Defrag(self)
    }

    fn steps(&self) -> Vec<Step> {
        let each = self.members.iter().map(|(id, name)| Step::Defragment(*id, name.clone()));
        self.compact_at.map(Step::Compact).into_iter().chain(each).chain([Step::ClearAlarms]).collect()
    }

    fn perform(&mut self, step: &Step, run: &mut Run<'_>) -> Result<()> {
        let live = self.wait_until_all_are_healthy(&run.cluster)?;
        match step {
            Step::Compact(revision) => live.leader()?.0.compact(*revision),
            Step::Defragment(id, name) => {
                run.cluster.hand_over(*id, |_| true)?;
                let (member, _) = live
                    .healthy_member(*id)
                    .ok_or_else(|| Error::failed(format!("{name} is not healthy")))?;
                // Each member compacts in the background. Asked again, it answers once it is done.
                self.compact_at.map_or(Ok(()), |revision| member.compact(revision))?;
                member.defragment()
            }
            Step::ClearAlarms => clear_alarms(&run.cluster, &live),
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
        Outcome { summary: format!("Defragmented {} members", self.members.len()), ..Outcome::default() }
    }
}

impl Defrag {
    fn wait_until_all_are_healthy<'a>(&self, cluster: &Cluster<'a>) -> Result<Live<'a>> {
        cluster.wait_for("every member to be healthy", &[], |live| {
            match self.members.iter().find(|(id, _)| live.healthy_member(*id).is_none()) {
                Some((_, name)) => Err(Error::failed(format!("{name} is not"))),
                None => live.leader().map(drop).map(|()| live),
            }
        })
    }
}

fn clear_alarms(cluster: &Cluster<'_>, live: &Live<'_>) -> Result<()> {
    let leader = live.leader()?.0;
    let alarms: Vec<Alarm> = leader.alarms()?.into_iter().filter(|alarm| !alarm.is_corruption()).collect();
    for voter in live.voters().filter(|_| !alarms.is_empty()) {
        let Some((member, status)) = live.healthy_member(voter.id) else { continue };
        let name = live.name_of(voter);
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
    let by_settings = || cluster.node(name).and_then(|node| node.report()).ok()?.quota;
    status.db_size_quota.or_else(by_metric).or_else(by_settings).unwrap_or(DEFAULT_QUOTA)
}
