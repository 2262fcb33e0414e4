//! Runs a plan: journals its intent, takes its steps in order, and says where things stand if one fails.

use std::fmt::Display;
use std::fs::File;
use std::path::PathBuf;

use serde::Serialize;

use super::cluster::Cluster;
use super::journal::{Intent, Journal, Operation};
use super::rebuild::FinalState;
use crate::backup::BackupId;
use crate::database::Database;
use crate::release::Version;
use crate::{Error, ErrorKind, Guard, Id, Plan, Result};

/// An operation that has passed its guards and holds the cluster. Nothing has changed yet.
pub struct Prepared<'a> {
    pub plan: Plan,
    /// Whether it stops a member or deletes something.
    pub needs_confirmation: bool,
    work: Box<dyn FnOnce() -> Result<Outcome> + 'a>,
}

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    pub summary: String,
    /// False if there was nothing to do.
    pub changed: bool,
    pub cluster_id: Option<Id>,
    pub revision: Option<i64>,
    /// The lowest release that a member runs.
    pub etcd_version: Option<Version>,
    pub members: Vec<MemberOutcome>,
    /// Before the bump.
    pub source_revision: Option<i64>,
    /// Of the cluster as it is now.
    pub backup_id: Option<BackupId>,
    pub safety_backup_id: Option<BackupId>,
    pub checkpoint_ids: Vec<BackupId>,
    pub moved_aside: Vec<MovedAside>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct MemberOutcome {
    pub name: String,
    pub id: Id,
    pub healthy: bool,
    pub version: Option<Version>,
}

#[derive(Debug, Clone, Serialize)]
pub struct MovedAside {
    pub member: String,
    pub path: PathBuf,
    pub size: u64,
}

/// A kind of operation. Its value is the intent that the journal holds.
pub(super) trait Procedure: Clone {
    type Step: Display;

    fn intent(self) -> Intent;

    fn steps(&self) -> Vec<Self::Step>;

    /// Looks at the real state first: the step may have been done, or half done, by a run that was killed.
    fn perform(&mut self, step: &Self::Step, run: &mut Run<'_>) -> Result<()>;

    /// Makes things safe after a failed step, and adds to the error how they stand.
    fn give_up(&mut self, error: Error, run: &mut Run<'_>) -> Error;

    /// Notes in the journal what later operations need to know.
    fn conclude(&self, journal: &mut Journal) -> Outcome;
}

/// A database on this machine.
pub(super) struct Image {
    pub file: File,
    pub database: Database,
}

pub(super) struct Run<'a> {
    pub cluster: Cluster<'a>,
    pub operation: Operation,
    /// What planning has already unpacked and verified.
    pub image: Option<Image>,
    /// What the stop has taken from the leader.
    pub final_state: Option<FinalState>,
    warnings: Vec<String>,
}

impl<'a> Prepared<'a> {
    pub fn run(self) -> Result<Outcome> {
        (self.work)()
    }

    /// For work that is safe to repeat from the start, and so needs no journal.
    pub(super) fn plain(
        plan: Plan,
        needs_confirmation: bool,
        work: impl FnOnce() -> Result<Outcome> + 'a,
    ) -> Self {
        Self { plan, needs_confirmation, work: Box::new(work) }
    }

    pub(super) fn nothing_to_do(cluster: Cluster<'a>, summary: String) -> Self {
        let plan = Plan { summary: summary.clone(), ..Plan::default() };
        Self::plain(
            plan,
            false,
            move || Ok(Outcome { summary, ..Outcome::default() }.with_state_of(&cluster)),
        )
    }

    /// The plan's steps are filled in from the procedure.
    pub(super) fn new<P: Procedure + 'a>(
        cluster: Cluster<'a>,
        command: String,
        plan: Plan,
        procedure: P,
        image: Option<Image>,
    ) -> Self {
        let operation =
            Operation::new(command, plan.summary.clone(), &cluster.allowed, procedure.clone().intent());
        Self::of(Run { image, ..Run::new(cluster, operation) }, plan, procedure)
    }

    pub(super) fn resume(cluster: Cluster<'a>, mut operation: Operation) -> Self {
        let note = format!(
            "This was started at {} on {}. Steps that are done are passed over.",
            operation.id.time.format("%F %T UTC"),
            operation.started_on
        );
        let plan = Plan {
            summary: format!("Finish an unfinished operation: {}", operation.summary),
            notes: vec![note],
            ..Plan::default()
        };
        let newly_allowed: Vec<Guard> = cluster
            .site
            .context
            .allowed
            .iter()
            .copied()
            .filter(|guard| !operation.allowed.contains(guard))
            .collect();
        operation.allowed.extend(newly_allowed);
        let intent = operation.intent.clone();
        let run = Run::new(cluster, operation);
        match intent {
            Intent::Rebuild(procedure) => Self::of(run, plan, *procedure),
            Intent::Membership(procedure) => Self::of(run, plan, procedure),
            Intent::Roll(procedure) => Self::of(run, plan, procedure),
            Intent::Defrag(procedure) => Self::of(run, plan, procedure),
        }
    }

    fn of<P: Procedure + 'a>(run: Run<'a>, plan: Plan, procedure: P) -> Self {
        let steps = procedure.steps();
        let plan = Plan { steps: steps.iter().map(ToString::to_string).collect(), ..plan };
        Self::plain(plan, true, move || run.execute(procedure, &steps))
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(cluster: Cluster<'a>, operation: Operation) -> Self {
        Self { cluster, operation, image: None, final_state: None, warnings: Vec::new() }
    }

    fn execute<P: Procedure>(mut self, mut procedure: P, steps: &[P::Step]) -> Result<Outcome> {
        self.record(&procedure).map_err(|error| error.state("nothing was changed"))?;
        for (step, number) in steps.iter().zip(1..) {
            tracing::info!("step {number}/{}: {step}", steps.len());
            if let Err(error) = procedure.perform(step, &mut self) {
                return Err(procedure.give_up(error, &mut self));
            }
        }
        let mut outcome = Outcome { changed: true, ..procedure.conclude(&mut self.cluster.journal) };
        outcome.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        outcome.warnings.append(&mut self.warnings);
        let outcome =
            Outcome { moved_aside: self.cluster.moved_aside(), ..outcome }.with_state_of(&self.cluster);
        self.close().map_err(|error| {
            self.incomplete(error, "every step is done, but the journal still says otherwise")
        })?;
        Ok(outcome)
    }

    /// Saves the intent. A fact is saved before anything is done that depends on it.
    pub(super) fn record(&mut self, procedure: &impl Procedure) -> Result<()> {
        self.operation.intent = procedure.clone().intent();
        self.cluster.journal.operation = Some(self.operation.clone());
        self.cluster.save_journal()
    }

    pub(super) fn close(&mut self) -> Result<()> {
        self.cluster.journal.operation = self.cluster.journal.suspended.take();
        self.cluster.save_journal()
    }

    pub(super) fn tag(&self) -> String {
        self.operation.id.to_string()
    }

    pub(super) fn allows(&self, guard: Guard) -> bool {
        self.operation.allowed.contains(&guard)
    }

    pub(super) fn warn(&mut self, warning: String) {
        tracing::warn!("{warning}");
        self.warnings.push(warning);
    }

    /// The operation stays in the journal.
    pub(super) fn incomplete(&self, error: Error, state: impl Display) -> Error {
        let first = error.next.as_ref().map_or("mend the cause".to_owned(), Clone::clone);
        let next = format!(
            "{first}; then run `etcdctl-plus {}` again. `etcdctl-plus operation status` shows the other ways out",
            self.operation.command
        );
        error.with_kind(ErrorKind::Incomplete).state(state).next(next)
    }
}

impl Outcome {
    pub(super) fn with_state_of(self, cluster: &Cluster<'_>) -> Self {
        let live = cluster.live();
        let member = |member: &crate::database::Member| {
            let version = live.healthy_member(member.id).map(|(_, status)| status.version);
            MemberOutcome { name: live.name_of(member), id: member.id, healthy: version.is_some(), version }
        };
        let members: Vec<MemberOutcome> = live.roster.iter().map(member).collect();
        let status = live.require_quorum().ok();
        Self {
            cluster_id: status.map(|status| status.cluster_id),
            revision: status.map(|status| status.revision),
            etcd_version: members.iter().filter_map(|member| member.version).min(),
            members,
            ..self
        }
    }
}

impl Cluster<'_> {
    /// On the hosts that can be reached.
    pub(super) fn moved_aside(&self) -> Vec<MovedAside> {
        let reports = self
            .nodes
            .iter()
            .zip(self.reports())
            .filter_map(|(node, report)| Some((&node.spec.name, report.ok()?)));
        let of_member = |(member, report): (&String, crate::host::Report)| {
            let member = member.clone();
            report.asides.into_iter().map(move |aside| MovedAside {
                member: member.clone(),
                path: aside.path,
                size: aside.size,
            })
        };
        reports.flat_map(of_member).collect()
    }
}
