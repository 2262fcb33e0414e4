//! What the tests of operations share.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use etcdplus_tests::etcd_client::AlarmType;
use etcdplus_tests::{
    Bytes, Cluster, Command, Entry, Etcd, Layout, Outcome, Port, Setup, Site, State, full_matrix, tools,
    wait_until, workload,
};
use serde_json::Value;

pub(crate) const BUMP: i64 = 1_000_000_000;

/// Every supported minor in a full run, and otherwise these.
pub(crate) fn minors(usual: &[Etcd]) -> Vec<Etcd> {
    if full_matrix() { Etcd::SUPPORTED.to_vec() } else { usual.to_vec() }
}

/// A running cluster with some data.
pub(crate) fn seeded(setup: Setup, etcd: Etcd) -> (Cluster, Site) {
    let cluster = setup.start(etcd);
    workload::seed_with_compaction(&cluster.client());
    let site = Site::of(&cluster);
    (cluster, site)
}

pub(crate) fn restart_with(cluster: &mut Cluster, etcd: Etcd, flag: &str) {
    cluster.kill_all();
    cluster.members.iter_mut().for_each(|member| member.extra_flags.push(flag.to_owned()));
    cluster.start_all(etcd);
    cluster.wait_for_cluster_version(etcd);
}

/// As [`seeded`], but the databases then stay as they are, so that later puts are in the log alone.
pub(crate) fn with_lagging_databases(setup: Setup, etcd: Etcd) -> (Cluster, Site) {
    let (mut cluster, site) = seeded(setup, etcd);
    let commit = |cluster: &Cluster| {
        for client in cluster.running().into_iter().map(|member| cluster.client_of(member)) {
            client.revision();
            client.defragment();
        }
    };
    commit(&cluster);
    restart_with(&mut cluster, etcd, "--backend-batch-interval=1h");
    commit(&cluster);
    (cluster, site)
}

pub(crate) fn highest_revision_in_a_database(site: &Site) -> i64 {
    let status = site.json("operation status");
    status["hosts"].as_array().unwrap().iter().filter_map(|host| host["revision"].as_i64()).max().unwrap()
}

/// Puts a value that no lagging database has, and returns the state with it. [`State::of`] would flush them.
pub(crate) fn put_in_the_log_alone(layout: &Layout, site: &Site, value: &str) -> State {
    let (client, key) = (layout.client(), "/only-in-the-log");
    let mut state = State::of(&client);
    wait_until("a put is not flushed", || client.put(key, value) > highest_revision_in_a_database(site));
    let found = client.get(key).unwrap();
    let entry = Entry {
        value: Bytes(value.into()),
        create_revision: found.create_revision(),
        mod_revision: found.mod_revision(),
        version: found.version(),
        lease: 0,
    };
    state.keys.insert(Bytes(key.into()), entry);
    state
}

/// Three members that have raised NOSPACE, since the keys under `/filler/` exceed their quota.
pub(crate) fn full(etcd: Etcd) -> (Cluster, Site) {
    let (mut cluster, _) = seeded(Setup::members(3), etcd);
    for n in 0..8 {
        cluster.client().put(format!("/filler/{n}"), vec![1; 500_000]);
    }
    restart_with(&mut cluster, etcd, "--quota-backend-bytes=4000000");
    let client = cluster.client();
    wait_until("etcd raises NOSPACE", || {
        let put = client.try_call(async |mut etcd| etcd.put("/filler/more", "x", None).await);
        put.is_err() && client.alarms().iter().any(|(_, alarm)| *alarm == AlarmType::Nospace)
    });
    let site = Site::of(&cluster);
    (cluster, site)
}

/// Takes a backup, and then writes a key that it lacks. Returns the backup's ID and what it holds.
pub(crate) fn back_up_and_move_on(layout: &Layout, site: &Site) -> (String, State) {
    let state = State::of(&layout.client());
    let id = text(&site.json("backup create")["id"]);
    layout.client().put("/after-the-backup", "lost by a restore");
    (id, state)
}

#[track_caller]
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

pub(crate) fn cluster_id(layout: &Layout, member: usize) -> u64 {
    layout.client_of(member).status().header().unwrap().cluster_id()
}

pub(crate) fn pids(layout: &Layout) -> Vec<Option<u32>> {
    layout.members.iter().map(|member| member.pid()).collect()
}

pub(crate) fn is_unfinished(site: &Site) -> bool {
    !site.json("operation status")["operation"].is_null()
}

pub(crate) fn moved_aside(site: &Site) -> Vec<PathBuf> {
    let status = site.json("operation status");
    status["moved_aside"].as_array().unwrap().iter().map(|aside| text(&aside["path"]).into()).collect()
}

/// Checks that exactly these members are the cluster's, all as voters, and that each holds `state`.
#[track_caller]
pub(crate) fn assert_cluster_is(layout: &Layout, members: &[usize], state: &State) {
    assert_voters_are(layout, members);
    members.iter().for_each(|&member| State::of(&layout.client_of(member)).assert_equals(state));
}

#[track_caller]
pub(crate) fn assert_voters_are(layout: &Layout, members: &[usize]) {
    let leader = layout.wait_healthy_among(members);
    let listed = layout.client_of(leader).members();
    let listed: BTreeMap<&str, bool> =
        listed.iter().map(|member| (member.name(), member.is_learner())).collect();
    assert_eq!(listed, members.iter().map(|&member| (layout.members[member].name.as_str(), false)).collect());
}

/// Waits until a running member has noticed that it is alone.
pub(crate) fn wait_until_leaderless(layout: &Layout, member: usize) {
    wait_until("the member has no leader", || {
        let metrics = layout.access_to(member).http_get("/metrics");
        metrics.is_ok_and(|page| page.contains("\netcd_server_has_leader 0"))
    });
}

/// A site some of whose hosts are out of reach: their ssh leads to a closed loopback port.
pub(crate) struct Outage {
    site: Site,
    _port: Port,
}

impl Outage {
    pub(crate) fn of(site: &Site, members: &[usize]) -> Self {
        let port = Port::reserve();
        let options = ["-F", "/dev/null", "-p", &port.to_string()].map(str::to_owned).to_vec();
        let cut_off = |site: Site, &member: &usize| {
            site.set(member, "ssh", "127.0.0.1").set(member, "ssh-options", options.clone())
        };
        Self { site: members.iter().fold(site.clone(), cut_off), _port: port }
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        let ssh = tools::path("openssh", "ssh");
        let path = format!("{}:{}", ssh.parent().unwrap().display(), env::var("PATH").unwrap());
        self.site.command(words).env("PATH", path)
    }

    #[track_caller]
    pub(crate) fn run(&self, words: &str) -> Outcome {
        self.command(words).run()
    }
}
