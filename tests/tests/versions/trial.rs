//! A cluster under writers, and what must hold of it after any change of version.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcdplus_tests::{
    Cluster, Command, Etcd, Layout, Outcome, Setup, Site, State, Writers, wait_within, workload,
};
use serde_json::Value;

/// A walk over several minors restarts every member several times.
const LONG: Duration = Duration::from_secs(600);

pub(crate) struct Trial {
    writers: Writers,
    seeded: State,
    pub site: Site,
    pub cluster: Cluster,
}

impl Trial {
    pub(crate) fn start(setup: Setup, etcd: Etcd) -> Self {
        Self::on(setup.start(etcd))
    }

    pub(crate) fn on(cluster: Cluster) -> Self {
        workload::seed_with_compaction(&cluster.client());
        let seeded = State::of(&cluster.client());
        let writers = Writers::start_with_leases(&cluster.access());
        Self { writers, seeded, site: Site::of(&cluster), cluster }
    }

    #[track_caller]
    pub(crate) fn run(&self, words: &str) -> Outcome {
        patient(&self.site, words).run()
    }

    #[track_caller]
    pub(crate) fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} -w json")).ok().json()
    }

    /// Every member serves on `etcd`, no operation is left, and nothing that was ever acknowledged is missing.
    #[track_caller]
    pub(crate) fn assert_intact_on(&self, etcd: Etcd) {
        assert_runs(&self.cluster, etcd);
        assert_eq!(self.json("operation status")["operation"], Value::Null);
        self.writers.wait_for_more(5);
        let acknowledged = self.writers.so_far();
        let mut state = State::of(&self.cluster.client());
        assert_eq!(acknowledged.missing_from(&state), Vec::<String>::new());
        state.keys.retain(|key, _| !key.0.starts_with(b"/writers/"));
        state.leases.retain(|id, _| self.seeded.leases.contains_key(id));
        state.assert_equals(&self.seeded);
    }

    /// The last revision that a writer was told of.
    pub(crate) fn acknowledged_revision(&self) -> i64 {
        self.writers.so_far().last_revision()
    }

    /// Does `work`, and fails if two members were ever seen stopped at once meanwhile.
    pub(crate) fn keeping_quorum<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Done<'a>(&'a AtomicBool);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let (layout, is_done): (&Layout, _) = (&self.cluster, AtomicBool::new(false));
        let mut known = pids(layout);
        let watch = || {
            let lives =
                |pid: u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
            for (pid, member) in known.iter_mut().zip(&layout.members) {
                *pid = pid.filter(|&pid| lives(pid)).or_else(|| member.pid());
            }
            let stopped: Vec<_> =
                layout.members.iter().zip(&known).filter(|(_, pid)| pid.is_none()).collect();
            // The members are looked at one after the other, so the first must still be stopped.
            assert!(stopped.len() < 2 || stopped[0].0.is_running(), "two members are stopped at once");
            is_done.load(Ordering::Relaxed)
        };
        std::thread::scope(|scope| {
            let _done = Done(&is_done);
            scope.spawn(|| wait_within(LONG, "the work is done", watch));
            work()
        })
    }
}

pub(crate) fn patient(site: &Site, words: &str) -> Command {
    site.command(words).words("--dial-timeout=30s --command-timeout=30s").patience(LONG)
}

#[track_caller]
pub(crate) fn assert_runs(layout: &Layout, etcd: Etcd) {
    assert_eq!(versions(layout), vec![etcd.version(); layout.members.len()]);
    layout.wait_healthy();
    layout.wait_for_cluster_version(etcd);
}

/// Of the running members, the oldest first.
pub(crate) fn versions(layout: &Layout) -> Vec<String> {
    let version = |index| layout.client_of(index).status().version().to_owned();
    let mut versions: Vec<String> = layout.running().into_iter().map(version).collect();
    versions.sort();
    versions
}

pub(crate) fn pids(layout: &Layout) -> Vec<Option<u32>> {
    layout.members.iter().map(|member| member.pid()).collect()
}

/// A rebuild changes it, and a roll does not.
pub(crate) fn cluster_id(layout: &Layout) -> u64 {
    layout.client().status().header().unwrap().cluster_id()
}

/// Restarts a member as somebody would without the product.
pub(crate) fn restart_by_hand(cluster: &mut Cluster, index: usize, etcd: Etcd) {
    if cluster.members[index].is_running() {
        cluster.members[index].stop();
    }
    cluster.start(index, etcd);
}

/// Changes one value in one member's database, behind etcd's back.
pub(crate) fn make_disagree(cluster: &mut Cluster, index: usize, etcd: Etcd) {
    const VALUE: &[u8] = b"the same on every member";
    cluster.client_of(index).put("/fragile", VALUE);
    cluster.members[index].stop();
    let path = cluster.members[index].db_path();
    let mut bytes = fs::read(&path).unwrap();
    let places: Vec<usize> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(VALUE)).collect();
    assert!(!places.is_empty(), "the value is not in the database");
    places.into_iter().for_each(|at| bytes[at] = b'T');
    fs::write(path, bytes).unwrap();
    cluster.start(index, etcd);
}
