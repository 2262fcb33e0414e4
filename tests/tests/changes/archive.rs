//! A store, the job that fills it, and what most tests ask of both.

use std::path::{Path, PathBuf};

use etcdplus_tests::stores::{Backend, TestStore};
use etcdplus_tests::{
    Access, Client, Cluster, Command, Etcd, Layout, Process, Setup, State, product, tools, wait_until,
};
use serde_json::Value;
use tempfile::TempDir;

/// The default deadlines are too short for a crowded machine.
pub(crate) const PATIENT: &str = "--dial-timeout 60s --command-timeout 60s";
pub(crate) const FOLLOWING: &str = "following changes on";
pub(crate) const NEW_HISTORY: &str = "starting a new history";

pub(crate) struct Archive {
    pub(crate) store: TestStore,
    scratch: TempDir,
    /// The job gets only the public key, and a restore the private one.
    pub(crate) recipient: Option<String>,
}

impl Archive {
    pub(crate) fn new() -> Self {
        Self::on(Backend::Directory.store())
    }

    pub(crate) fn on(store: TestStore) -> Self {
        Self { store, scratch: tempfile::tempdir().unwrap(), recipient: None }
    }

    pub(crate) fn encrypted(self) -> Self {
        let keygen = || Command::new(tools::path("age", "age-keygen"));
        keygen().arg("-o").arg(self.file("key.txt")).run().ok();
        let recipient = keygen().arg("-y").arg(self.file("key.txt")).run().ok().stdout.trim().to_owned();
        Self { recipient: Some(recipient), ..self }
    }

    /// A path for a test's own file.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub(crate) fn keyless(&self, words: &str) -> Command {
        product().envs(self.store.variables()).words(words)
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        self.keyless(words).envs(self.recipient.as_ref().map(|_| ("ETCDPLUS_IDENTITY", self.file("key.txt"))))
    }

    pub(crate) fn online(&self, words: &str, layout: &Layout) -> Command {
        self.command(words).words(PATIENT).args(layout.access().flags())
    }

    /// Returns the backup's id.
    #[track_caller]
    pub(crate) fn back_up(&self, layout: &Layout) -> String {
        self.online("backup create -w json", layout).run().ok().json()["id"].as_str().unwrap().to_owned()
    }

    /// Its schedule asks for one backup, and no second while a test lasts.
    pub(crate) fn job(&self, access: &Access) -> Command {
        // As variables, so that a test can give other values as flags.
        self.keyless("backup run --continuous")
            .envs([
                ("ETCDPLUS_FLUSH_INTERVAL", "300ms"),
                ("ETCDPLUS_TAKEOVER_AFTER", "4s"),
                ("ETCDPLUS_SCHEDULE", "0 0 29 2 *"),
            ])
            .envs([("ETCDCTL_DIAL_TIMEOUT", "60s"), ("ETCDCTL_COMMAND_TIMEOUT", "60s")])
            .args(access.flags())
            .envs(self.recipient.as_ref().map(|recipient| ("ETCDPLUS_RECIPIENT", recipient)))
    }

    /// Returns once the scheduled run is over too, so that every later backup is one that following asked for.
    #[track_caller]
    pub(crate) fn follow(&self, layout: &Layout) -> Process {
        let job = following(self.job(&layout.access()));
        wait_until("the scheduled run is over", || job.stderr().contains("the next backup is due"));
        job
    }

    #[track_caller]
    pub(crate) fn backups(&self) -> Vec<Value> {
        self.keyless("backup list -w json").run().ok().json().as_array().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn ids(&self) -> Vec<String> {
        self.backups().iter().map(|backup| backup["id"].as_str().unwrap().to_owned()).collect()
    }

    /// The first and last revision of each range that is offered.
    #[track_caller]
    pub(crate) fn ranges(&self) -> Vec<(i64, i64)> {
        let ranges = self.keyless("backup list --ranges -w json").run().ok().json();
        let ends = |range: &Value| range["from"]["revision"].as_i64().zip(range["to"]["revision"].as_i64());
        ranges.as_array().unwrap().iter().filter_map(ends).collect()
    }

    #[track_caller]
    pub(crate) fn wait_until_stored(&self, revision: i64) {
        wait_until(&format!("revision {revision} is stored"), || match self.ranges() {
            ranges if ranges.iter().any(|(_, last)| *last >= revision) => Ok(()),
            ranges => Err(format!("{ranges:?}")),
        });
    }

    /// The segments of a directory store, in order.
    pub(crate) fn segments(&self) -> Vec<PathBuf> {
        let keys = self.store.open().list("changes").unwrap();
        keys.iter().map(|object| Path::new(&self.store.url()).join(&object.key)).collect()
    }

    /// For a restore that is going to be refused, or need not be started.
    pub(crate) fn try_restore(&self, point: &str) -> Command {
        self.command("restore --dry-run --name m").words(point).flag("--data-dir", self.file("unused"))
    }

    /// A new cluster with the revisions of the old one. `point` is the REF and its flags.
    #[track_caller]
    pub(crate) fn restore(&self, point: &str, etcd: Etcd) -> Cluster {
        let mut cluster = Cluster::on(Setup::members(1).layout());
        self.command("restore --bump-revision 0").words(point).args(cluster.restore_flags(0)).run().ok();
        cluster.start(0, etcd);
        cluster
    }

    /// For a source that was never compacted, where one HashKV covers every record of every revision.
    #[track_caller]
    pub(crate) fn assert_latest_equals(&self, source: &Client, etcd: Etcd) {
        let revision = source.revision();
        self.wait_until_stored(revision);
        let restored = self.restore("latest", etcd);
        assert_eq!(restored.client().revision(), revision);
        assert_eq!(restored.client().hash_kv(revision).hash(), source.hash_kv(revision).hash());
        assert_same_keys(&State::of(&restored.client()), &State::of(source));
        self.command("backup verify --all").run().ok();
    }
}

#[track_caller]
pub(crate) fn following(job: Command) -> Process {
    let mut job = job.spawn();
    job.wait_for_line(FOLLOWING);
    job
}

/// Leases without keys are in no watch, so only the others are compared.
#[track_caller]
pub(crate) fn assert_same_keys(restored: &State, source: &State) {
    let in_use = |state: &State| {
        let mut state = state.clone();
        state.leases.retain(|lease, _| state.keys.values().any(|entry| entry.lease == *lease));
        state
    };
    in_use(restored).assert_equals(&in_use(source));
}

/// A value from the `/metrics` of a job that was started with `--listen`.
#[track_caller]
pub(crate) fn metric(port: &etcdplus_tests::Port, name: &str) -> f64 {
    let page = Access::default().at(format!("http://{}", port.address())).http_get("/metrics").unwrap();
    let value = page.lines().find_map(|line| line.strip_prefix(&format!("etcdplus_changes_{name} ")));
    value.unwrap_or_else(|| panic!("no {name} in {page}")).parse().unwrap()
}
