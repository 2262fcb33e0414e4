//! The tool's commands, run on the model.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use etcdplus_backup::CreateOptions;
use etcdplus_backup::restore::DbFile;
use etcdplus_base::{
    Command, Context, Doubted, ErrorKind, Guard, Meter, Plan, Progress, Recipients, Result, Stop,
};
use etcdplus_client::{ConnectOptions, Connector};
use etcdplus_disk::datadir::InitialCluster;
use etcdplus_disk::release::Version;
use etcdplus_hosts::cluster_file::{ClusterFile, MemberSpec, StatefulSetSpec, SupervisorSpec};
use etcdplus_hosts::{Hosts, Release};
use etcdplus_kube::{ApiServer, Kubeconfig};
use etcdplus_operations::cluster::Site;
use etcdplus_operations::engine::{Outcome, Prepared};
use etcdplus_operations::maintenance::{self, HostsStatus};
use etcdplus_operations::membership;
use etcdplus_operations::rebuild::{self, ClusterRestore, Recovery};
use etcdplus_operations::status::Diagnosis;
use etcdplus_operations::verdict::{Check, Urgency};
use etcdplus_operations::version::{self, DowngradeMethod, UpgradeMethod};
use etcdplus_repository::Repository;
use etcdplus_repository::source::{Reference, Source};

use crate::model::{Change, Data, Dir, Entry, Machine, Model, Process, bytes_of, statefulset};
use crate::world::{Simulation, State};

const RELEASES: [&str; 4] = ["3.4.45", "3.5.36", "3.6.17", "3.7.4"];

pub(crate) const SECOND: &str = " --cluster /second.toml";

/// A model cluster, and a cluster file that describes it.
pub(crate) struct Operator {
    pub(crate) simulation: Simulation,
    pub(crate) site: Site,
    /// The hosts that the cluster can move to, or that stand by. `SECOND` names them in a command.
    pub(crate) second_file: Option<ClusterFile>,
    /// What led to the present state, for the message of a failure.
    pub(crate) history: RefCell<Vec<String>>,
    verified: RefCell<BTreeSet<String>>,
}

struct Unseen;

impl Progress for Unseen {
    fn start(&self, _: &str, _: Option<u64>) -> Box<dyn Meter> {
        Box::new(Self)
    }
}

impl Meter for Unseen {
    fn advance(&self, _: u64) {}
}

pub(crate) fn context() -> Context {
    Context {
        allowed: Vec::new(),
        temp_dir: std::env::temp_dir(),
        identities: Default::default(),
        progress: Arc::new(Unseen),
        rate_limit: None,
        stop: Stop::default(),
    }
}

/// With no store.
pub(crate) fn site_of(
    file: ClusterFile,
    connector: Connector,
    hosts: Arc<dyn Hosts>,
    wait: Duration,
) -> Site {
    Site {
        context: context(),
        file,
        connector,
        repository: None,
        recipients: Recipients::default(),
        compression: Default::default(),
        hosts,
        wait,
    }
}

fn diagnose(site: &Site) -> Diagnosis {
    let mut status = etcdplus_operations::cluster::status(&site.connector, site.repository.as_ref());
    etcdplus_operations::status::diagnose(&mut status, &site.connector, Some(site))
}

/// Adds the words that name a site, unless the command names one.
pub(crate) fn aimed(command: &str, site: &str) -> String {
    if command.contains(" --cluster ") { command.to_owned() } else { format!("{command}{site}") }
}

fn releases() -> impl Iterator<Item = (Version, String)> {
    let versions = RELEASES.into_iter().map(|text| text.parse::<Version>().unwrap());
    versions.map(|version| (version, format!("/opt/etcd-{}/etcd", version.minor)))
}

impl Operator {
    /// One host for each peer port. The first `members` run a new cluster, with the IDs that etcd would give it.
    pub(crate) fn new(peer_ports: &[u16], members: usize, etcd: Version) -> Self {
        let machine = |(at, port): (usize, &u16)| Machine {
            name: format!("m{at}"),
            client_url: format!("http://127.0.1.{at}:2379"),
            peer_url: format!("http://127.0.0.1:{port}"),
            ..Machine::default()
        };
        let mut machines: Vec<Machine> = peer_ports.iter().enumerate().map(machine).collect();
        let (version, location) = releases().find(|(version, _)| etcd.covers(*version)).unwrap();
        let initial_members = machines[..members].iter().map(|it| (it.name.as_str(), it.peer_url.as_str()));
        if let Ok(bootstrap) = InitialCluster::new(initial_members).map(|it| it.bootstrap("etcd-cluster", 0))
        {
            let data = Data { members: bootstrap.members.clone(), ..Data::default() };
            for machine in &mut machines[..members] {
                let id = bootstrap.members.iter().find(|member| member.name == machine.name).unwrap().id;
                let dir = Dir::new(&bootstrap, id, data.clone());
                (machine.process, machine.dir) = (Some(Process::new(version, &dir)), Some(dir));
                machine.release = Some(Release { version, location: Some(location.clone()) });
            }
        }
        let file = cluster_file(&machines);
        let simulation = Simulation::new(Model { machines, ..Model::default() });
        simulation.world().tick();
        let connector = Connector::new(file.connect.clone()).unwrap().with_api(Arc::new(simulation.clone()));
        let repository = Some(Repository::of_store(Arc::new(simulation.clone())));
        let site = Site {
            repository,
            ..site_of(file, connector, Arc::new(simulation.clone()), Duration::from_secs(10))
        };
        Self {
            simulation,
            site,
            second_file: None,
            history: RefCell::default(),
            verified: RefCell::default(),
        }
    }

    /// Gives the hosts from `first` on a cluster file of their own.
    pub(crate) fn split_off_a_second_site(&mut self, first: usize) {
        let machines = self.simulation.world().state.model.machines.clone();
        self.second_file =
            Some(ClusterFile { path: "/second.toml".into(), ..cluster_file(&machines[first..]) });
        self.site = self.site_at(&cluster_file(&machines[..first]), Vec::new());
    }

    pub(crate) fn site_at(&self, file: &ClusterFile, allowed: Vec<Guard>) -> Site {
        let connector = self.site.connector.with_endpoints(file.connect.endpoints.clone());
        Site {
            context: Context { allowed, ..context() },
            repository: self.site.repository.clone(),
            ..site_of(file.clone(), connector, self.site.hosts.clone(), self.site.wait)
        }
    }

    /// Each with the words that name it.
    pub(crate) fn sites(&self) -> Vec<(Site, &'static str)> {
        let files = [(&self.site.file, "")].into_iter().chain(self.second_file.iter().map(|it| (it, SECOND)));
        files.map(|(file, words)| (self.site_at(file, Vec::new()), words)).collect()
    }

    /// Makes the members, which must all run, the pods of a StatefulSet.
    pub(crate) fn move_into_a_statefulset(&mut self, policy: &str, is_bitnami: bool) {
        let statefulset = Arc::new(StatefulSetSpec {
            tool_resources: None,
            server: Arc::new(ApiServer::new(Kubeconfig::default(), String::new())),
            name: statefulset::NAME.to_owned(),
            container: "etcd".to_owned(),
            tool_image: String::new(),
            is_direct: true,
        });
        let members = &mut self.site.file.members;
        for (at, member) in members.iter_mut().enumerate() {
            member.supervisor = SupervisorSpec::StatefulSet {
                statefulset: statefulset.clone(),
                pod: format!("{}-{at}", statefulset::NAME),
            };
            member.data_dir = "/data".into();
            member.releases = releases().map(|(version, _)| (version, format!("etcd:{version}"))).collect();
        }
        let model = &mut self.simulation.world().state.model;
        let image = format!("etcd:{}", model.at(0).1.version);
        model.kubernetes = Some(statefulset::Kubernetes::new(members.len(), policy, &image, is_bitnami));
    }

    #[track_caller]
    pub(crate) fn require(&self, holds: bool, otherwise: impl FnOnce() -> String) {
        assert!(holds, "{}\n{}\n{}", otherwise(), self.history.borrow().join("\n"), self.describe(true));
    }

    /// Plans, confirms and runs. Panics if a promise is broken on the way.
    pub(crate) fn run(&self, words: &str) -> Result<Outcome> {
        self.simulation.world().begin();
        self.simulation.world().state.ledger.may_delete = words == "cluster clean";
        let command = words.strip_suffix(SECOND).unwrap_or(words);
        let (command, allowed) = command.split_once(" --allow ").unwrap_or((command, ""));
        let allowed = Guard::ALL.iter().filter(|guard| allowed.split(',').any(|name| name == guard.name()));
        let allowed: Vec<Guard> = allowed.copied().collect();
        let (file, other) = match &self.second_file {
            Some(second) if words.ends_with(SECOND) => (second, &self.site.file),
            second => (&self.site.file, second.as_ref().unwrap_or(&self.site.file)),
        };
        let (mut site, other) = (self.site_at(file, allowed.clone()), self.site_at(other, allowed));
        let arguments = Vec::from_iter(command.split_whitespace());
        let planned = match *arguments {
            ["cluster", "move", ..] => rebuild::move_cluster(&site, &other),
            ["restore", reference, "--from-store"] => {
                let (source, from) = (Reference::to(reference), site.repository.take());
                let reference = format!("{reference} --from-store");
                rebuild::restore_cluster(
                    &site,
                    &ClusterRestore { source, reference, from, ..Default::default() },
                )
            }
            // The first site abandons alone, as where the second's file cannot be read.
            ["operation", "abandon"] if words.ends_with(SECOND) => rebuild::abandon_move(&site, &other)
                .and_then(|on_both| on_both.map_or_else(|| maintenance::abandon(&site), Ok)),
            _ => self.plan(&site, &arguments),
        };
        let has_no_effect = || self.simulation.world().effects.is_empty();
        self.simulation.expect(has_no_effect(), "a dry run changes something");
        let result = planned.and_then(|prepared| {
            self.accept(words, &prepared.plan);
            prepared.run()
        });
        let is_refused = result.as_ref().is_err_and(|error| error.kind == ErrorKind::Refused);
        self.simulation.expect(!is_refused || self.has_only_journal_effects(), "a refusal changes something");
        let ending = result.as_ref().map_or_else(|error| format!("{error:?}"), |it| it.summary.clone());
        let effects = self.simulation.world().effects.join(" ");
        self.history.borrow_mut().push(format!("{words}: {ending}\n    {effects}"));
        let breach = self.simulation.world().broken_promise.take();
        self.require(breach.is_none(), || breach.clone().unwrap());
        result
    }

    fn has_only_journal_effects(&self) -> bool {
        self.simulation.world().effects.iter().all(|effect| effect.starts_with("journal"))
    }

    /// Takes from the plan what the operator agrees to lose. A recovery may give up only what no log has.
    fn accept(&self, words: &str, plan: &Plan) {
        let open = plan.in_doubt.iter().filter(|doubt| doubt.part == Doubted::Keys && doubt.last.is_none());
        let Some(named) = open.map(|doubt| doubt.first - 1).min().filter(|_| words != "cluster start") else {
            return;
        };
        let State { model, ledger } = &mut self.simulation.world().state;
        let dirs = model.machines.iter().filter_map(|machine| machine.dir.as_ref());
        let in_logs = dirs.filter(|_| words.starts_with("recover")).map(|Dir { wal, data, .. }| {
            let unapplied =
                (data.raft_index.max(wal.start) + 1..=wal.commit).filter_map(|index| wal.entry(index));
            data.revision() + unapplied.filter(|entry| matches!(entry.change, Change::Put(_))).count() as i64
        });
        ledger.give_up_after(in_logs.fold(named, i64::max));
    }

    fn plan<'a>(&self, site: &'a Site, words: &[&str]) -> Result<Prepared<'a>> {
        let to = |text: &str| text.parse::<Version>().unwrap();
        match *words {
            ["cluster", "create", "--etcd-version", etcd] => rebuild::create(site, to(etcd)),
            ["cluster", "start"] => maintenance::start(site),
            ["cluster", "stop"] => maintenance::stop(site),
            ["cluster", "restart"] => maintenance::restart(site),
            ["cluster", "clean"] => maintenance::clean(site),
            ["cluster", "defrag", "--compact"] => {
                maintenance::defrag(site, maintenance::DefragRequest { compact: true, if_free_above: None })
            }
            ["cluster", "disarm"] => membership::disarm(site),
            ["restore", reference] => {
                let (source, reference) = (Reference::to(reference), reference.to_owned());
                rebuild::restore_cluster(
                    site,
                    &ClusterRestore { source, reference, ..ClusterRestore::default() },
                )
            }
            ["recover"] => rebuild::recover(site, &Recovery::default()),
            ["recover", "--from", name] => {
                rebuild::recover(site, &Recovery { from: Some(name.to_owned()), ..Recovery::default() })
            }
            ["member", "add", name] => membership::add_member(site, name, false),
            ["member", "add", name, "--move-aside"] => membership::add_member(site, name, true),
            ["member", "remove", name] => membership::remove_member(site, name),
            ["member", "replace", name] => membership::replace_member(site, name),
            ["member", "update", name] => membership::update_member(site, name),
            ["member", "heal"] => membership::heal(site, Duration::ZERO, Duration::ZERO),
            ["upgrade", "run", "--to", etcd] => {
                version::upgrade(site, to(etcd), UpgradeMethod::Rolling, false)
            }
            ["upgrade", "run", "--to", etcd, "--method", "dump"] => {
                version::upgrade(site, to(etcd), UpgradeMethod::Dump, false)
            }
            ["upgrade", "rollback"] => version::rollback(site, false),
            ["upgrade", "rollback", "--to-checkpoint"] => version::rollback(site, true),
            ["downgrade", "--to", etcd] => version::downgrade(site, to(etcd), DowngradeMethod::Auto),
            ["downgrade", "--to", etcd, "--method", "dump"] => {
                version::downgrade(site, to(etcd), DowngradeMethod::Dump)
            }
            ["downgrade", "--cancel"] => version::cancel_downgrade(site),
            ["operation", "abandon"] => maintenance::abandon(site),
            _ => panic!("the simulation has no command {words:?}\n{}", self.history.borrow().join("\n")),
        }
    }

    pub(crate) fn back_up(&self) {
        let Site { context, connector, repository, .. } = &self.site;
        etcdplus_backup::create(context, connector, repository.as_ref().unwrap(), &CreateOptions::default())
            .unwrap();
    }

    /// Verifies each listed backup that has not been seen before.
    pub(crate) fn verify_backups(&self) {
        let repository = self.site.repository.as_ref().unwrap();
        let catalog = repository.catalog().unwrap();
        self.require(catalog.damage().is_empty(), || format!("the store is damaged: {:?}", catalog.damage()));
        for manifest in catalog.list().into_iter().map(|backup| backup.manifest) {
            if self.verified.borrow_mut().insert(format!("{} {}", manifest.id, manifest.sha256)) {
                let verified = etcdplus_repository::source::verify(
                    &self.site.context,
                    &Source::stored(repository, manifest),
                    None,
                );
                self.require(verified.is_ok(), || format!("a listed backup does not restore: {verified:?}"));
            }
        }
    }

    /// Fails if `cluster clean` would now delete the only copy of a write. It leaves the world as it is.
    pub(crate) fn require_no_write_only_aside(&self) {
        let before = self.simulation.world().now("clean");
        let is_held = |dirs: &[Dir], key: &String| {
            let is_it = |entry: &Entry| entry.change == Change::Put(key.clone());
            dirs.iter()
                .any(|dir| dir.wal.entries.iter().any(is_it) || dir.data.keys.values().any(|it| it == key))
        };
        let machines = || before.state.model.machines.iter();
        let aside = Vec::from_iter(machines().flat_map(|machine| machine.asides.values().cloned()));
        let present = Vec::from_iter(machines().filter_map(|machine| machine.dir.clone()));
        let mut only_aside = Vec::from_iter(
            before.state.ledger.keys().filter(|it| is_held(&aside, it) && !is_held(&present, it)),
        );
        if !only_aside.is_empty() && self.run("cluster clean").is_ok() {
            let repository = self.site.repository.as_ref().unwrap();
            for backup in repository.catalog().unwrap().list() {
                let stored =
                    DbFile::of_source(&self.site.context, &Source::stored(repository, backup.manifest));
                let keys = stored.map(|it| Data::read(&bytes_of(&it.file)).keys).unwrap_or_default();
                only_aside.retain(|key| !keys.values().any(|it| it == *key));
            }
            self.require(only_aside.is_empty(), || {
                format!("`cluster clean` deletes the only copy of {only_aside:?}")
            });
        }
        self.simulation.world().go_to(&before);
    }

    /// Of a site with an unfinished operation, if there is one.
    pub(crate) fn hosts_status(&self) -> HostsStatus {
        let all = self.sites().into_iter().map(|(site, _)| maintenance::hosts_status(&site).unwrap());
        all.min_by_key(|status| status.operation.is_none()).unwrap()
    }

    pub(crate) fn diagnose(&self) -> Diagnosis {
        diagnose(&self.site)
    }

    /// The command that `status` says to run. `None` if all is well.
    pub(crate) fn advice(&self) -> Option<String> {
        let mut is_in_use = true;
        for (site, words) in self.sites() {
            let worst = diagnose(&site).problems.into_iter().find(|it| it.severity != Urgency::Warning);
            let has_moved = worst
                .as_ref()
                .is_some_and(|it| it.check == Check::Moved && it.command != Some(Command::Stop));
            match worst.filter(|it| !has_moved && (is_in_use || it.check == Check::UnfinishedOperation)) {
                Some(worst) => {
                    self.require(worst.command.is_some(), || {
                        format!("`status` gives no command: {}", worst.message)
                    });
                    return Some(aimed(&worst.command?.words(), words));
                }
                None => is_in_use = has_moved,
            }
        }
        None
    }

    /// The members, and the keys that the scenario put. Without `details`, only what a kill must not change.
    pub(crate) fn describe(&self, details: bool) -> String {
        let world = self.simulation.world();
        let model = &world.state.model;
        let member = |machine: &Machine| {
            let Some((dir, process)) = machine.running() else {
                return format!(
                    "{} {}",
                    machine.name,
                    if machine.dir.is_some() { "stopped" } else { "empty" }
                );
            };
            let role = match process.data.member(dir.wal.member_id) {
                Some(member) if member.is_learner => " learner",
                _ if process.is_leader && details => " leader",
                _ => "",
            };
            format!("{} {}{role}", machine.name, process.version.minor)
        };
        let mut parts: Vec<String> = model.machines.iter().map(member).collect();
        if let Some(data) = model.serving().next().map(|leader| &model.at(leader).1.data) {
            let keys = data.keys.values().filter(|key| !key.starts_with("/client/"));
            parts.push(keys.fold("keys".to_owned(), |text, key| format!("{text} {key}")));
            parts.push(format!("{} members", data.members.len()));
            parts.extend(data.alarms.iter().map(|alarm| alarm.alarm.clone()));
        }
        parts.extend(model.kubernetes.as_ref().map(|it| it.describe()));
        let asides: usize = model.machines.iter().map(|machine| machine.asides.len()).sum();
        parts.extend((details && asides > 0).then(|| format!("{asides} aside")));
        parts.join(" | ")
    }
}

fn cluster_file(machines: &[Machine]) -> ClusterFile {
    let spec = |machine: &Machine| MemberSpec {
        name: machine.name.clone(),
        client_url: machine.client_url.clone(),
        peer_url: machine.peer_url.clone(),
        other_client_urls: Vec::new(),
        other_peer_urls: Vec::new(),
        is_learner: None,
        data_dir: machine.name.clone().into(),
        wal_dir: None,
        supervisor: SupervisorSpec::Process { flags: Vec::new(), config_file: None, directory: ".".into() },
        ssh: None,
        releases: releases().collect(),
    };
    let endpoints = machines.iter().map(|machine| machine.client_url.clone()).collect();
    ClusterFile {
        signers: Vec::new(),
        path: "/cluster.toml".into(),
        store: None,
        recipients: Vec::new(),
        connect: ConnectOptions { endpoints, ..ConnectOptions::default() },
        user: None,
        password_file: None,
        route: None,
        members: machines.iter().map(spec).collect(),
    }
}
