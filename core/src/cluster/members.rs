//! The hosts of a cluster, held by one operation.

use std::time::Duration;

use super::releases;
use super::view::{Live, quorum_of};
use crate::age_keys::Recipients;
use crate::backup::{self, CreateOptions};
use crate::client::Connector;
use crate::cluster_file::ClusterFile;
use crate::host::{Agents, Host, Hosts, Launch, Release, Report};
use crate::operation::engine::{Journal, Operation};
use crate::repository::{Backup, Repository};
use crate::{Context, Error, Finding, Guard, Result, guard, parallel, shell, wait};

/// Two rounds at etcd's default timeout.
const ELECTION_PATIENCE: Duration = Duration::from_secs(4);

/// Everything that a command knows about a cluster before it has looked.
pub struct Site {
    pub context: Context,
    pub file: ClusterFile,
    pub connector: Connector,
    pub repository: Option<Repository>,
    pub recipients: Recipients,
    /// How long a member may take to start, or to catch up.
    pub patience: Duration,
}

/// A site, and the way to its members' hosts.
#[derive(Clone, Copy)]
pub(crate) struct Env<'a> {
    pub(crate) site: &'a Site,
    pub(crate) hosts: &'a dyn Hosts,
}

impl<'a> Env<'a> {
    pub(crate) fn real(site: &'a Site) -> Self {
        Self { site, hosts: &Agents }
    }
}

pub(crate) struct Cluster<'a> {
    pub site: &'a Site,
    pub nodes: Vec<Host<'a>>,
    pub journal: Journal,
    /// What `--allow` names, and what a way back has taken over from the operation that it undoes.
    pub allowed: Vec<Guard>,
}

impl<'a> Cluster<'a> {
    /// Reaches every host that can be reached, and takes no lock.
    pub(crate) fn visit(env: Env<'a>) -> Result<Self> {
        Self::reach(env).with_journal()
    }

    /// As `visit`, and holds those hosts until it is dropped.
    pub(crate) fn lock(env: Env<'a>) -> Result<Self> {
        Self::lock_without_journal(env)?.with_journal()
    }

    /// For what no unfinished operation may stand in the way of.
    pub(crate) fn lock_without_journal(env: Env<'a>) -> Result<Self> {
        let mut cluster = Self::reach(env);
        // One after the other, so that of two contenders exactly one wins.
        cluster.nodes.iter_mut().try_for_each(Host::lock)?;
        Ok(cluster)
    }

    fn reach(Env { site, hosts }: Env<'a>) -> Self {
        let nodes = parallel::map(&site.file.members, |spec| Host::connect(hosts, spec));
        Self { site, nodes, journal: Journal::default(), allowed: site.context.allowed.clone() }
    }

    /// Fails if no host can say whether it has one: an unfinished operation would go unseen.
    fn with_journal(mut self) -> Result<Self> {
        let read = |node: &Host<'_>| {
            let copy = node.is_reachable().then(|| node.read_journal())?;
            Some(copy.map(|copy| copy.map(|text| (node.spec.name.clone(), text))))
        };
        let copies: Vec<_> = parallel::map(&self.nodes, read).into_iter().flatten().collect();
        if let Some(Err(error)) = copies.first().filter(|_| copies.iter().all(Result::is_err)) {
            let error = error.clone().about("the journal cannot be read on any host");
            return Err(error.state("nothing was changed").or_next("mend or remove that file"));
        }
        self.journal = Journal::newest(copies.into_iter().flatten().flatten())?;
        Ok(self)
    }

    /// One copy is enough to go on with: a member whose disk is full or dead must not block its own repair.
    pub(crate) fn save_journal(&mut self) -> Result<()> {
        let text = self.journal.next_version()?;
        let written = parallel::map(&self.nodes, |node| node.write_journal(&text));
        written
            .into_iter()
            .reduce(Result::or)
            .unwrap_or(Ok(()))
            .map_err(|error| error.about("the journal cannot be written on any host"))
    }

    /// The unfinished operation, if `command` started it. Any other stands in the way.
    pub(crate) fn unfinished(&self, command: &str) -> Result<Option<Operation>> {
        match &self.journal.operation {
            Some(operation) if !shell::is_same_command(&operation.command, command) => {
                Err(operation.in_the_way())
            }
            operation => Ok(operation.clone()),
        }
    }

    /// An operation that is being finished keeps what its first run was allowed.
    pub(crate) fn allows(&self, guard: Guard) -> bool {
        self.allowed.contains(&guard)
            || self.journal.operation.as_ref().is_some_and(|operation| operation.allowed.contains(&guard))
    }

    pub(crate) fn enforce(&self, findings: impl IntoIterator<Item = Finding>) -> Result<Vec<Finding>> {
        guard::enforce(findings, &self.allowed)
    }

    pub(crate) fn node(&self, name: &str) -> Result<&Host<'a>> {
        let spec = self.site.file.member(name)?;
        self.nodes
            .iter()
            .find(|node| node.spec.name == spec.name)
            .ok_or_else(|| Error::failed(format!("{name} has no host")))
    }

    /// In the order of the nodes.
    pub(crate) fn reports(&self) -> Vec<Result<Report>> {
        parallel::map(&self.nodes, Host::report)
    }

    /// Does something for each of the named members at once. All are tried, and the first error is returned.
    pub(crate) fn on_each<T: Send>(
        &self,
        names: &[&str],
        work: impl Fn(&Host<'a>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        parallel::map(names, |name| work(self.node(name)?)).into_iter().collect()
    }

    /// Sits out an election, so that a cluster between two leaders does not pass for one that has lost its quorum.
    pub(crate) fn live(&self) -> Live<'a> {
        self.live_with(&[])
    }

    /// As `live`, and also asks at endpoints that the cluster file lacks.
    pub(super) fn live_with(&self, endpoints: &[String]) -> Live<'a> {
        let look = || Live::take(self.site, endpoints, self.journal.cluster_id);
        let settled = wait::until("an election", ELECTION_PATIENCE, || {
            let live = look();
            let is_electing =
                !live.survey.has_quorum() && live.survey.answering().count() >= quorum_of(self.nodes.len());
            Ok(if is_electing { Err(live.survey.failure()) } else { Ok(live) })
        });
        settled.unwrap_or_else(|_| look())
    }

    pub(crate) fn live_now(&self) -> Live<'a> {
        Live::take(self.site, &[], self.journal.cluster_id)
    }

    /// Followers first: a leader that stops among live followers spends seconds handing over.
    pub(crate) fn stop_all(&self, names: &[&str]) -> Result<()> {
        let leader = self.live_now().leader_name();
        let (last, first): (Vec<&str>, Vec<&str>) = names.iter().partition(|name| Some(**name) == leader);
        self.on_each(&first, |node| node.stop())?;
        self.on_each(&last, |node| node.stop()).map(drop)
    }

    /// Starts a member that has data. etcd then ignores the member list that it is given.
    /// The cluster file has the last word on where the release is, so a wrong path can be mended between two runs.
    pub(crate) fn start(&self, name: &str, release: &Release) -> Result<()> {
        self.start_exactly(name, &releases::locate(self.node(name)?.spec, release))
    }

    /// As `start`, whatever the cluster file says about that version.
    pub(crate) fn start_exactly(&self, name: &str, release: &Release) -> Result<()> {
        let members: Vec<String> =
            self.nodes.iter().map(|node| format!("{}={}", node.spec.name, node.spec.peer_url)).collect();
        let launch = Launch {
            release: release.clone(),
            initial_cluster: members.join(","),
            joining: false,
            patience: self.site.patience,
        };
        self.node(name)?.start(&launch)
    }

    /// Takes a backup from the healthy members.
    pub(crate) fn back_up(&self, options: CreateOptions) -> Result<Backup> {
        let site = self.site;
        let repository = site
            .repository
            .as_ref()
            .ok_or_else(|| Error::usage("there is no store").next("set `store` in the cluster file"))?;
        let live = self.live();
        live.require_quorum()?;
        let connector = site
            .connector
            .with_endpoints(live.healthy().iter().map(|member| member.endpoint.clone()).collect());
        let recipients =
            if options.recipients.is_empty() { self.recipients()? } else { options.recipients.clone() };
        backup::create(&site.context, &connector, repository, &CreateOptions { recipients, ..options })
    }
}
