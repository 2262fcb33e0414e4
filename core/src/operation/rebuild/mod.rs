//! The rebuild: one database becomes a new cluster on every member. Creating, restoring, recovering and
//! changing version by dump differ only in where that database comes from.

mod convert;
mod create;
mod groundwork;
mod recover;
mod restore;
mod retreat;
mod stage;
mod survivors;

use std::fmt::{self, Display};
use std::path::PathBuf;

pub(super) use convert::{Conversion, FinalState, convert};
pub use create::create;
pub use recover::{Recovery, recover};
pub(super) use restore::plan as plan_restore;
pub use restore::{ClusterRestore, restore_cluster};
use serde::{Deserialize, Serialize};

use super::journal::{Intent, Journal};
use super::runner::{Outcome, Procedure, Run};
use super::version::{self, Purpose};
use crate::backup::{BackupId, CreateOptions, SourceName};
use crate::database::{Founding, KvHash};
use crate::datadir::LogState;
use crate::host::{Release, Report, Request};
use crate::release::Version;
use crate::{Error, Guard, Id, Result};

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
    /// What the plan said about writes that may be missing. The result says it again.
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
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Origin {
    Empty,
    Backup {
        source: SourceName,
    },
    /// The best disk of `cluster_id`, unless `backup` turns out to be newer.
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
                self.safety_backup = version::take_checkpoint(run, *purpose, self.target)?;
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
        if self.purpose() == Some(Purpose::Downgrade) {
            journal.upgrade = None;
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

    /// Whether the swap has begun on this member.
    fn is_touched(&self, report: &Report, tag: &str) -> bool {
        report.asides.iter().any(|aside| aside.path.ends_with(tag))
            || report.disk.as_ref().is_some_and(|disk| disk.cluster_id() == Some(self.founding.cluster_id))
    }

    /// A later run takes another, since the old cluster may have served all the time in between.
    fn take_safety_backup(&mut self, run: &mut Run<'_>) -> Result<()> {
        let old_cluster_serves = || {
            run.cluster
                .live()
                .require_quorum()
                .is_ok_and(|status| status.cluster_id != self.founding.cluster_id)
        };
        if self.has_stopped && !old_cluster_serves() {
            return Ok(());
        }
        match run.cluster.back_up(CreateOptions { pin: true, safety: true, ..CreateOptions::default() }) {
            Ok(backup) => self.safety_backup = Some(backup.manifest.id),
            // The members may only have been on their way down.
            Err(error) if self.has_stopped && self.safety_backup.is_some() => {
                run.warn(format!("the safety backup is that of the earlier run: {error}"))
            }
            Err(error) if run.allows(Guard::SafetyBackup) => {
                run.warn(format!("no safety backup was taken: {error}"))
            }
            Err(error) => {
                return Err(error
                    .about("the safety backup failed")
                    .next("mend the store, or go without with --allow safety-backup"));
            }
        }
        run.record(self)
    }

    fn stop(&mut self, run: &mut Run<'_>) -> Result<()> {
        let reports = self.reports(run)?;
        self.has_stopped = true;
        run.record(self)?;
        if self.purpose().is_some() && !reports.iter().any(|report| self.is_touched(report, &run.tag())) {
            run.final_state = self.take_final_state(run)?;
        }
        let old = self.names().into_iter().zip(&reports).filter(|(_, report)| !self.is_installed(report));
        run.cluster.stop_all(&old.map(|(name, _)| name).collect::<Vec<&str>>())
    }

    fn install(&self, name: &str, run: &mut Run<'_>) -> Result<()> {
        // Every member is looked at before the first is touched, while going back is still trivial.
        let reports = self.reports(run)?;
        let untouched =
            self.seats.iter().zip(&reports).filter(|(_, report)| !self.is_touched(report, &run.tag()));
        untouched.into_iter().try_for_each(|(seat, report)| self.require_no_later_writes(seat, report))?;
        if self
            .seats
            .iter()
            .zip(&reports)
            .any(|(seat, report)| seat.name == name && self.is_installed(report))
        {
            return Ok(());
        }
        run.cluster.node(name)?.host()?.ask::<Option<PathBuf>>(Request::Install { tag: run.tag() }).map(drop)
    }

    /// The old cluster may have run on since the database was built: before the stop, or started by somebody after it.
    fn require_no_later_writes(&self, seat: &Seat, report: &Report) -> Result<()> {
        let (Some(disk), Some(built)) = (&report.disk, &self.built) else { return Ok(()) };
        let end = |log: &LogState| (log.last_term, log.last_index);
        if seat.old_log.as_ref().zip(disk.log.as_ref().ok()).is_some_and(|(then, now)| end(then) != end(now))
        {
            return Err(Error::failed(format!("{} has run again since its state was taken", seat.name))
                .next("run the command again"));
        }
        match disk.revision() {
            Some(revision) if self.bump > 0 && revision >= built.revision => Err(Error::failed(format!(
                "{} has reached revision {revision} meanwhile, which the bump does not clear",
                seat.name
            ))
            .next("run the command again with a larger --bump-revision")),
            _ => Ok(()),
        }
    }

    fn prove(&self, run: &mut Run<'_>) -> Result<()> {
        let live = run.cluster.wait_until_sound(&self.names())?;
        let mut ids: Vec<u64> = live.roster.iter().map(|member| member.id.0).collect();
        ids.sort_unstable();
        let floor = self.built.as_ref().map_or(1, |built| built.revision);
        for seat in &self.seats {
            let status = live.probe(&seat.name).and_then(|probe| probe.status.as_ref());
            let problem = match status {
                Some(status)
                    if status.cluster_id != self.founding.cluster_id || ids != self.founding.voters() =>
                {
                    format!("answers for cluster {}, which is not the rebuilt one", status.cluster_id)
                }
                Some(status) if status.revision < floor => {
                    format!("is at revision {}, below the rebuilt {floor}", status.revision)
                }
                Some(status) if !seat.release.version.covers(status.version) => {
                    format!("runs etcd {}, not {}", status.version, seat.release.version)
                }
                Some(_) => continue,
                None => "does not answer".to_owned(),
            };
            return Err(Error::failed(format!("{} {problem}", seat.name))
                .next("check its client-url and its supervisor's configuration"));
        }
        // A client may have compacted that revision away by now. The staged file was proven in any case.
        let expected = self.built.as_ref().and_then(|built| built.hash);
        match expected.and_then(|ours| Some((ours, live.leader().ok()?.0.hash_at(ours.revision).ok()?))) {
            Some((ours, theirs)) if ours.is_comparable_with(&theirs) && ours != theirs => {
                Err(Error::damaged(format!(
                    "the new cluster's HashKV at revision {} is not the source's",
                    ours.revision
                )))
            }
            _ => Ok(()),
        }
    }

    /// The cluster is back, so a store that refuses is only worth a warning.
    fn back_up(&mut self, run: &mut Run<'_>) -> Result<()> {
        if self.backup.is_some() {
            return Ok(());
        }
        match run.cluster.back_up(CreateOptions { succeeds: self.replaces, ..CreateOptions::default() }) {
            Ok(backup) => self.backup = Some(backup.manifest.id),
            Err(error) => run.warn(format!(
                "the new cluster has no backup yet: {error}; take one with `etcdctl-plus backup create`"
            )),
        }
        run.record(self)
    }
}
