//! The rebuild: one database becomes a new cluster on every member. Creating, restoring, recovering and
//! changing version by dump differ only in where that database comes from.

mod convert;
mod create;
mod cutover;
mod evidence;
mod preflight;
mod recover;
mod restore;
mod roll_back;
mod stage;

use std::fmt::{self, Display};

pub(crate) use convert::{Conversion, FinalState, convert};
pub(crate) use create::create;
pub use recover::Recovery;
pub(crate) use recover::recover;
pub use restore::ClusterRestore;
pub(crate) use restore::plan_restore;
pub(crate) use restore::{clone_cluster, restore_cluster};
pub(crate) use roll_back::put_back;
use serde::{Deserialize, Serialize};

use crate::cluster::quorum_of;
use crate::database::{Founding, KvHash};
use crate::datadir::{Disk, LogState};
use crate::host::{Release, Report};
use crate::operation::engine::{Intent, Journal, Outcome, Procedure, Run, take_checkpoint};
use crate::operation::rolling::Purpose;
use crate::release::Version;
use crate::repository::{BackupId, Repository};
use crate::source::SourceName;
use crate::{Error, Id, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Rebuild {
    origin: Origin,
    target: Version,
    seats: Vec<Seat>,
    /// Its raft index is settled when the database is built.
    founding: Founding,
    replaces: Option<Id>,
    /// Added to the highest revision known. With 0, the source's revision is kept.
    bump: u64,
    highest_revision: i64,
    highest_raft_index: u64,
    had_quorum: bool,
    wants_safety_backup: bool,
    /// What is known about writes that may be missing. The result says it again.
    #[serde(default)]
    caveats: Vec<String>,

    safety_backup: Option<BackupId>,
    /// Set before the first member is stopped.
    has_stopped: bool,
    /// Set once the database is staged on every member.
    built: Option<Built>,
    /// Set while the old data is being put back. A run that finds it finishes that, and starts over.
    is_retreating: bool,
    backup: Option<BackupId>,
    /// Another cluster's store, which holds the source. Each run is given it anew.
    #[serde(skip)]
    source_store: Option<Repository>,
    /// Names the database that the plan worked out from the disks. It holds while each seat's `old_log` does.
    #[serde(skip)]
    planned_from: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Origin {
    Empty,
    Backup {
        source: SourceName,
    },
    /// The disks of `cluster_id`, which is 0 if nothing names it, unless `backup` turns out to be newer.
    Survivors {
        cluster_id: Id,
        from: Option<String>,
        etcd_binary: Option<String>,
        backup: Option<SourceName>,
    },
    /// The running cluster as it is when it has stopped.
    FinalState {
        cluster_id: Id,
        purpose: Purpose,
    },
}

/// A member of the new cluster.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Seat {
    name: String,
    release: Release,
    /// What a retreat puts it back on.
    release_before: Option<Release>,
    was_running: bool,
    /// Where its old log ended when the database was taken from the stopped cluster.
    old_log: Option<LogState>,
    /// Its old database is damaged or outvoted, so its revision means nothing.
    #[serde(default)]
    is_doubted: bool,
    /// It had a data directory when the database was taken from the stopped cluster.
    #[serde(default)]
    had_data: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Built {
    from: String,
    source_revision: i64,
    revision: i64,
    /// Of the source, where the new cluster can be asked for the same.
    hash: Option<KvHash>,
}

pub(super) enum Step {
    FinishRetreat,
    Stage(&'static str),
    SafetyBackup,
    Checkpoint(Purpose),
    Stop,
    Install(String),
    Start(String, Version),
    Prove,
    BackUp,
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FinishRetreat => f.write_str("finish putting the old data back"),
            Self::Stage(what) => write!(f, "stage {what} on every member"),
            Self::SafetyBackup => f.write_str("take a pinned safety backup of the running cluster"),
            Self::Checkpoint(_) => f.write_str("take a pinned checkpoint, and verify it"),
            Self::Stop => f.write_str("stop every member"),
            Self::Install(name) => write!(f, "move any old data of {name} aside, and install the new"),
            Self::Start(name, version) => write!(f, "start {name} on etcd {version}"),
            Self::Prove => {
                f.write_str("prove the result: one leader, these members, the same revision and HashKV")
            }
            Self::BackUp => f.write_str("back the new cluster up"),
        }
    }
}

impl Procedure for Rebuild {
    type Step = Step;

    fn intent(self) -> Intent {
        Intent::Rebuild(Box::new(self))
    }

    fn steps(&self) -> Vec<Step> {
        let mut steps: Vec<Step> = self.is_retreating.then_some(Step::FinishRetreat).into_iter().collect();
        let safety_backup = self.wants_safety_backup.then_some(Step::SafetyBackup);
        match self.origin {
            Origin::Empty => steps.extend([Step::Stage("an empty database"), Step::Stop]),
            Origin::Backup { .. } => {
                steps.extend([Step::Stage("the backup")].into_iter().chain(safety_backup).chain([Step::Stop]))
            }
            Origin::FinalState { purpose, .. } => {
                steps.extend(self.wants_safety_backup.then_some(Step::Checkpoint(purpose)));
                steps.extend([
                    Step::Stop,
                    Step::Stage("the final state, rewritten and compared with the source,"),
                ]);
            }
            Origin::Survivors { .. } => {
                steps.extend([Step::Stop, Step::Stage("the newest state, worked out on a copy,")])
            }
        }
        steps.extend(self.seats.iter().map(|seat| Step::Install(seat.name.clone())));
        steps.extend(self.seats.iter().map(|seat| Step::Start(seat.name.clone(), seat.release.version)));
        steps.push(Step::Prove);
        steps.extend((!matches!(self.origin, Origin::Empty)).then_some(Step::BackUp));
        steps
    }

    fn perform(&mut self, step: &Step, run: &mut Run<'_>) -> Result<()> {
        match step {
            Step::FinishRetreat => self.retreat(run),
            Step::Stage(_) => self.stage(run),
            Step::SafetyBackup => self.take_safety_backup(run),
            Step::Checkpoint(_) if self.safety_backup.is_some() || self.has_stopped => Ok(()),
            Step::Checkpoint(purpose) => {
                self.safety_backup = take_checkpoint(run, *purpose, self.target)?;
                run.record(self)
            }
            Step::Stop => self.stop(run),
            Step::Install(name) => self.install(name, run),
            Step::Start(name, _) => run.cluster.start(name, &self.seat(name)?.release),
            Step::Prove => self.prove(run),
            Step::BackUp => self.back_up(run),
        }
    }

    fn give_up(&mut self, error: Error, run: &mut Run<'_>) -> Error {
        self.go_back_if_safe(error, run)
    }

    fn conclude(&self, journal: &mut Journal) -> Outcome {
        journal.cluster_id = Some(self.founding.cluster_id);
        let from = self.built.as_ref().map_or("", |built| &built.from);
        let summary = match self.origin {
            Origin::Empty => "Created the cluster".to_owned(),
            Origin::Backup { .. } => format!("Restored {from}"),
            Origin::Survivors { .. } => format!("Recovered the cluster from {from}"),
            Origin::FinalState { .. } => {
                format!("Moved the cluster to etcd {}, with every write", self.target)
            }
        };
        match self.purpose() {
            Some(Purpose::Upgrade) => journal.settle_upgrade(),
            Some(Purpose::Downgrade) => journal.upgrade = None,
            _ => {}
        }
        let (checkpoint, safety_backup) = match self.purpose() {
            Some(_) => (self.safety_backup.clone(), None),
            None => (None, self.safety_backup.clone()),
        };
        Outcome {
            summary,
            source_revision: self.built.as_ref().map(|built| built.source_revision),
            backup_id: self.backup.clone(),
            safety_backup_id: safety_backup,
            checkpoint_ids: checkpoint.into_iter().collect(),
            warnings: self.caveats.clone(),
            ..Outcome::default()
        }
    }
}

impl Rebuild {
    /// Of a change of version.
    pub(super) fn purpose(&self) -> Option<Purpose> {
        if let Origin::FinalState { purpose, .. } = self.origin { Some(purpose) } else { None }
    }

    fn note_upgrade(&self, journal: &mut Journal, has_moved: bool) {
        if self.purpose() == Some(Purpose::Upgrade) {
            self.seats.iter().for_each(|seat| journal.note_upgrade_of(&seat.name, has_moved));
        }
    }

    fn names(&self) -> Vec<&str> {
        self.seats.iter().map(|seat| seat.name.as_str()).collect()
    }

    fn seat(&self, name: &str) -> Result<&Seat> {
        self.seats
            .iter()
            .find(|seat| seat.name == name)
            .ok_or_else(|| Error::failed(format!("{name} is not part of this rebuild")))
    }

    /// In the order of the seats.
    fn reports(&self, run: &Run<'_>) -> Result<Vec<Report>> {
        run.cluster.on_each(&self.names(), |node| node.report())
    }

    fn is_installed(&self, report: &Report) -> bool {
        !report.is_staged
            && report.disk.as_ref().is_some_and(|disk| disk.cluster_id() == Some(self.founding.cluster_id))
    }

    /// The member whose old data is gone, if the new database may now be the only copy of some writes.
    fn lost_source(&self, reports: &[Report], tag: &str) -> Option<&str> {
        let is_lost = |(seat, report): &(&Seat, &Report)| {
            let is_there = |disk: &Disk| {
                disk.cluster_id() != Some(self.founding.cluster_id)
                    && (seat.old_log.is_none() || disk.log.is_ok())
            };
            (seat.had_data || seat.old_log.is_some())
                && !report.asides.iter().any(|aside| aside.path.ends_with(tag))
                && !report.disk.as_ref().is_some_and(is_there)
        };
        let lost: Vec<(&Seat, &Report)> = self.seats.iter().zip(reports).filter(is_lost).collect();
        // A change of version starts from a healthy cluster, where any majority has every write.
        let has_majority =
            self.purpose().is_some() && self.seats.len() - lost.len() >= quorum_of(self.seats.len());
        lost.first().filter(|_| !has_majority).map(|(seat, _)| seat.name.as_str())
    }

    /// Whether the swap has begun on this member.
    fn is_touched(&self, report: &Report, tag: &str) -> bool {
        report.asides.iter().any(|aside| aside.path.ends_with(tag))
            || report.disk.as_ref().is_some_and(|disk| disk.cluster_id() == Some(self.founding.cluster_id))
    }
}
