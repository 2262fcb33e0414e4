//! Adding, removing and replacing one member, never at the cost of the quorum.

mod heal;
mod plan;

use std::fmt::{self, Display};
use std::path::PathBuf;

pub use heal::heal;
pub use plan::{add_member, remove_member, replace_member};
use serde::{Deserialize, Serialize};

use super::journal::{Intent, Journal};
use super::live::Live;
use super::runner::{Outcome, Procedure, Run};
use crate::database::Member;
use crate::host::{Launch, Release, Request};
use crate::{Error, Id, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Change {
    name: String,
    cluster_id: Id,
    /// The member that goes, if one does.
    leaving: Option<Id>,
    /// What the member that comes runs, if one does.
    joining: Option<Release>,
    /// False for a member that is removed while its host is out of reach.
    has_host: bool,
    is_healing: bool,
}

pub(super) struct Step(Action, String);

#[derive(Clone, Copy)]
enum Action {
    Remove,
    Stop,
    SetAside,
    AddLearner,
    Start,
    Promote,
    Prove,
}

impl Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.1;
        match self.0 {
            Action::Remove => {
                write!(f, "remove {name} from the cluster, after moving the leadership if it leads")
            }
            Action::Stop => write!(f, "stop {name}"),
            Action::SetAside => write!(f, "move any old data of {name} aside"),
            Action::AddLearner => write!(f, "add {name} as a learner"),
            Action::Start => write!(f, "start {name}"),
            Action::Promote => write!(f, "promote {name} once it has caught up"),
            Action::Prove => write!(f, "prove that {name} is healthy and agrees on HashKV"),
        }
    }
}

impl Procedure for Change {
    type Step = Step;

    fn intent(self) -> Intent {
        Intent::Membership(self)
    }

    /// Removal comes before the stop, which would cost a cluster of two its quorum.
    fn steps(&self) -> Vec<Step> {
        let parts: [(bool, &[Action]); 3] = [
            (self.leaving.is_some(), &[Action::Remove]),
            (self.has_host, &[Action::Stop, Action::SetAside]),
            (self.joining.is_some(), &[Action::AddLearner, Action::Start, Action::Promote, Action::Prove]),
        ];
        parts
            .iter()
            .filter(|(applies, _)| *applies)
            .flat_map(|(_, actions)| *actions)
            .map(|&action| Step(action, self.name.clone()))
            .collect()
    }

    fn perform(&mut self, step: &Step, run: &mut Run<'_>) -> Result<()> {
        match step.0 {
            Action::Remove => self.remove(run),
            Action::Stop | Action::SetAside if self.has_been_added(run)? => Ok(()),
            Action::Stop => run.cluster.node(&self.name)?.run(Request::Stop),
            Action::SetAside => run
                .cluster
                .node(&self.name)?
                .host()?
                .ask::<Option<PathBuf>>(Request::SetAside { tag: run.tag() })
                .map(drop),
            Action::AddLearner => self.add_learner(run),
            Action::Start => self.start(run),
            Action::Promote => self.promote(run),
            Action::Prove => run.cluster.wait_until_sound(&[&self.name]).map(drop),
        }
    }

    fn give_up(&mut self, error: Error, run: &mut Run<'_>) -> Error {
        let live = run.cluster.live();
        let quorum = if live.require_quorum().is_ok() {
            "the cluster has its quorum"
        } else {
            "no quorum can be seen"
        };
        let names: Vec<String> = live
            .roster
            .iter()
            .map(|member| live.name_of(member) + if member.is_learner { " (learner)" } else { "" })
            .collect();
        run.incomplete(error, format!("no data was lost; {quorum}, and its members are {}", names.join(", ")))
    }

    fn conclude(&self, journal: &mut Journal) -> Outcome {
        if self.is_healing {
            journal.healed.insert(self.name.clone(), chrono::Utc::now());
        }
        Outcome { summary: format!("{} member {}", self.verb().1, self.name), ..Outcome::default() }
    }
}

impl Change {
    /// In the present and the past.
    fn verb(&self) -> (&'static str, &'static str) {
        match (self.leaving, &self.joining) {
            (Some(_), Some(_)) => ("Replace", "Replaced"),
            (None, Some(_)) => ("Add", "Added"),
            (_, None) => ("Remove", "Removed"),
        }
    }

    /// Waits until `ready` accepts this very cluster. etcd refuses changes for 5 s after any member has connected.
    fn when_quorate<T>(
        &self,
        what: &str,
        running: &[&str],
        run: &Run<'_>,
        mut ready: impl FnMut(&Live<'_>) -> Result<T>,
    ) -> Result<T> {
        run.cluster.wait_for(what, running, |live| {
            live.require_quorum_of(self.cluster_id).and_then(|()| ready(&live))
        })
    }

    fn newcomer<'l>(&self, live: &'l Live<'_>, run: &Run<'_>) -> Option<&'l Member> {
        live.member(run.cluster.site.file.member(&self.name).ok()?)
            .filter(|member| Some(member.id) != self.leaving)
    }

    fn has_been_added(&self, run: &Run<'_>) -> Result<bool> {
        Ok(self.joining.is_some()
            && self.when_quorate("a quorum", &[], run, |live| Ok(self.newcomer(live, run).is_some()))?)
    }

    fn remove(&self, run: &Run<'_>) -> Result<()> {
        let Some(id) = self.leaving else { return Ok(()) };
        run.cluster.hand_over(id, |_| true)?;
        self.when_quorate("the removal", &[], run, |live| {
            let Some(member) = live.roster.iter().find(|member| member.id == id) else { return Ok(()) };
            plan::require_quorum_without(live, member)?;
            live.leader()?.0.remove_member(id)
        })
    }

    fn add_learner(&self, run: &Run<'_>) -> Result<()> {
        let peer_url = &run.cluster.site.file.member(&self.name)?.peer_url;
        self.when_quorate("etcd to accept the learner", &[], run, |live| match self.newcomer(live, run) {
            Some(_) => Ok(()),
            None => live.leader()?.0.add_learner(peer_url),
        })
    }

    fn start(&self, run: &Run<'_>) -> Result<()> {
        let Some(release) = self.joining.clone() else { return Ok(()) };
        // A newcomer gives up if the first peer that it asks lists other members than it was told.
        let initial_cluster = self.when_quorate("every member to know the learner", &[], run, |live| {
            let id = self.newcomer(live, run).ok_or_else(|| Error::failed("it is not listed"))?.id;
            for member in live.healthy() {
                if !member.members()?.iter().any(|known| known.id == id) {
                    return Err(Error::failed(format!("{} does not list it", member.endpoint)));
                }
            }
            let pairs = live.roster.iter().flat_map(|member| {
                member.peer_urls.iter().map(|url| format!("{}={url}", live.name_of(member)))
            });
            Ok(pairs.collect::<Vec<String>>().join(","))
        })?;
        let launch = Launch { release, initial_cluster, joining: true, patience: run.cluster.site.patience };
        run.cluster.node(&self.name)?.run(Request::Start(launch))
    }

    fn promote(&self, run: &Run<'_>) -> Result<()> {
        self.when_quorate("the learner to catch up", &[&self.name], run, |live| {
            match self.newcomer(live, run) {
                // It publishes its name through the log, which shows that it runs and applies entries.
                Some(member) if member.name.is_empty() => {
                    // After a snapshot it proposes nothing until it has applied one more entry. Listing alarms makes one.
                    live.leader()?.0.alarms().and(Err(Error::failed("it has not published its name yet")))
                }
                Some(member) if member.is_learner => live.leader()?.0.promote(member.id),
                Some(_) => Ok(()),
                None => Err(Error::failed("it is no longer listed")),
            }
        })
    }
}
