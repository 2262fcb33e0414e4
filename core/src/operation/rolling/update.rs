//! A change of release, one member at a time: an upgrade, etcd's own downgrade, and the ways back from both.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::checks::{self, Way};
use super::facts::Facts;
use crate::host::Release;
use crate::operation::engine::{Intent, Journal, Outcome, Procedure, Run, take_checkpoint};
use crate::operation::version::Releases;
use crate::release::Version;
use crate::repository::BackupId;
use crate::{Error, ErrorKind, Id, Result, guard};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Upgrade,
    Downgrade,
    /// Undoes one of the others. It takes no checkpoint, and mends members that are down.
    Return,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Roll {
    pub(crate) purpose: Purpose,
    pub(crate) cluster_id: Id,
    pub(crate) hops: Vec<Hop>,
    pub(crate) pauses: bool,
    pub(crate) takes_checkpoints: bool,
    /// The member that may be stopped, and what it ran before. Set before it is touched.
    pub(crate) in_flight: Option<(String, Release)>,
    /// Set once any member has been touched.
    pub(crate) has_begun: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Hop {
    pub to: Version,
    pub kind: HopKind,
    pub releases: Releases,
    #[serde(default)]
    pub is_checked: bool,
    pub checkpoint: Option<BackupId>,
    #[serde(default)]
    pub has_paused: bool,
    #[serde(default)]
    pub is_done: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HopKind {
    /// The cluster version stays.
    Level,
    Up,
    /// By etcd's Downgrade call.
    Down,
    /// Calls such a downgrade off.
    Cancel,
}

pub(crate) struct Step {
    action: Action,
    hop: usize,
    to: Version,
}

#[derive(Clone, Copy)]
enum Action {
    Check,
    Checkpoint,
    Announce,
    Cancel,
    Pause,
    Shift { nth: usize, of: usize, is_final: bool },
    Settle,
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (to, minor) = (self.to, self.to.minor);
        match self.action {
            Action::Check => write!(f, "run the checks again, for etcd {to}"),
            Action::Checkpoint => f.write_str("take a pinned checkpoint, and verify it"),
            Action::Announce => write!(
                f,
                "enable etcd's downgrade to {minor}, and wait until every member's storage is migrated"
            ),
            Action::Cancel => f.write_str("cancel etcd's downgrade"),
            Action::Pause => f.write_str("pause before the point of no return"),
            Action::Shift { nth, of, is_final } => {
                let who = if nth == of { "the last" } else { "a follower" };
                let warning =
                    if is_final { "; POINT OF NO RETURN: from here the way back is a downgrade" } else { "" };
                write!(
                    f,
                    "restart member {nth} of {of} ({who}) on etcd {to}, and wait until it has caught up and agrees{warning}"
                )
            }
            Action::Settle => write!(f, "wait until the cluster version is {minor} on every member"),
        }
    }
}

impl Hop {
    pub(crate) fn new(to: Version, kind: HopKind, releases: Releases) -> Self {
        Self { to, kind, releases, is_checked: false, checkpoint: None, has_paused: false, is_done: false }
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.releases.keys().map(String::as_str).collect()
    }
}

impl Roll {
    /// For when a member is replaced meanwhile. That needs all the others healthy, so none is left half moved.
    pub(crate) fn forget_member_in_flight(&mut self) {
        self.in_flight = None;
    }
}

impl Procedure for Roll {
    type Step = Step;

    fn intent(self) -> Intent {
        Intent::Roll(self)
    }

    fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        for (position, hop) in self.hops.iter().enumerate() {
            let (of, is_up) = (hop.releases.len(), hop.kind == HopKind::Up);
            let shift = |nth: usize| (true, Action::Shift { nth, of, is_final: is_up && nth == of });
            let opening = [
                (position > 0 && self.purpose == Purpose::Upgrade, Action::Check),
                (self.takes_checkpoints, Action::Checkpoint),
                (hop.kind == HopKind::Down, Action::Announce),
                (hop.kind == HopKind::Cancel, Action::Cancel),
            ];
            let closing = [
                (self.pauses && (is_up || self.hops.len() == 1), Action::Pause),
                shift(of),
                (true, Action::Settle),
            ];
            let actions =
                opening.into_iter().chain((1..of).map(shift)).chain(closing).filter(|(applies, _)| *applies);
            steps.extend(actions.map(|(_, action)| Step { action, hop: position, to: hop.to }));
        }
        steps
    }

    fn perform(&mut self, step: &Step, run: &mut Run<'_>) -> Result<()> {
        let mut hop = self.hops[step.hop].clone();
        match step.action {
            // A run that finds all the work done must still see the cluster healthy before it says so.
            Action::Settle if hop.is_done && step.hop + 1 == self.hops.len() => {
                return self.settle(&hop, run);
            }
            _ if hop.is_done => return Ok(()),
            Action::Shift { nth, .. } => return self.shift(&hop, nth, run),
            Action::Check if hop.is_checked => return Ok(()),
            Action::Check => {
                let facts = Facts::gather(&run.cluster.live(), Some(&run.cluster))?;
                guard::enforce(checks::run(&facts, &[hop.to], Way::Rolling), &run.operation.allowed)?;
                hop.is_checked = true;
            }
            // Once a member is on its way, a backup would no longer be from before this hop.
            Action::Checkpoint if hop.checkpoint.is_some() || self.in_flight.is_some() => return Ok(()),
            Action::Checkpoint => hop.checkpoint = take_checkpoint(run, self.purpose, hop.to)?,
            Action::Announce => return self.announce(&hop, run),
            Action::Cancel => return self.cancel(run),
            Action::Pause
                if hop.has_paused
                    || self.in_flight.is_some()
                    || self.pending(&hop, &run.cluster.live()).is_empty() =>
            {
                return Ok(());
            }
            Action::Pause => {
                self.hops[step.hop].has_paused = true;
                run.record(self)?;
                let paused = Error::failed(format!(
                    "paused before the last member moves to etcd {}, as asked",
                    hop.to
                ));
                return Err(paused.with_kind(ErrorKind::Incomplete).next("try the cluster out"));
            }
            Action::Settle => {
                // The first try reaches no one if the only member on the newer minor was stopped.
                if hop.kind == HopKind::Cancel {
                    self.cancel(run)?;
                }
                self.settle(&hop, run)?;
                hop.is_done = true;
            }
        }
        self.hops[step.hop] = hop;
        run.record(self)
    }

    fn give_up(&mut self, error: Error, run: &mut Run<'_>) -> Error {
        if !self.has_begun
            && error.kind != ErrorKind::Incomplete
            && self.purpose != Purpose::Return
            && run.close().is_ok()
        {
            return error.state("no member was touched");
        }
        let live = run.cluster.live();
        let versions = self
            .hops
            .iter()
            .flat_map(Hop::names)
            .collect::<std::collections::BTreeSet<&str>>()
            .into_iter()
            .map(|name| {
                let version =
                    live.probe(name).and_then(|probe| probe.healthy()).map(|(_, status)| status.version);
                version.map_or(format!("{name} is not healthy"), |version| format!("{name} runs {version}"))
            });
        let mut state = format!("no write was lost; {}", versions.collect::<Vec<String>>().join(", "));
        state.extend(self.hops.iter().filter_map(|hop| {
            Some(format!("; the checkpoint before etcd {} is {}", hop.to, hop.checkpoint.as_ref()?))
        }));
        let back = match self.purpose {
            Purpose::Upgrade => "go back with `etcdctl-plus upgrade rollback`",
            Purpose::Downgrade => "go back with `etcdctl-plus downgrade --cancel`",
            Purpose::Return => "see `etcdctl-plus operation status`",
        };
        let first = error.next.clone().unwrap_or("mend the cause".to_owned());
        let next = format!("{first}; then go on with `etcdctl-plus {}`, or {back}", run.operation.command);
        run.incomplete(error, state).next(next)
    }

    fn conclude(&self, journal: &mut Journal) -> Outcome {
        let verb = match self.purpose {
            Purpose::Upgrade => "Upgraded",
            Purpose::Downgrade => "Downgraded",
            Purpose::Return => "Went back",
        };
        match self.purpose {
            Purpose::Upgrade => journal.settle_upgrade(),
            Purpose::Downgrade => journal.upgrade = None,
            Purpose::Return => {}
        }
        Outcome {
            summary: self.hops.last().map(|hop| format!("{verb} to etcd {}", hop.to)).unwrap_or_default(),
            checkpoint_ids: self.hops.iter().filter_map(|hop| hop.checkpoint.clone()).collect(),
            ..Outcome::default()
        }
    }
}
