//! A cluster with its store, and the ways in which these tests look at and meddle with them.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_tests::stores::{Backend, TestStore};
use etcdplus_tests::{Cluster, Command, Etcd, Outcome, Process, Setup, product, tools, wait_until};
use serde_json::{Value, json};

pub(crate) const ETCD: Etcd = Etcd::V3_6;

pub(crate) struct Site {
    pub cluster: Cluster,
    pub store: TestStore,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::on(Setup::members(1), Backend::Directory)
    }

    pub(crate) fn on(setup: Setup, backend: Backend) -> Self {
        let site = Self { cluster: setup.start(ETCD), store: backend.store() };
        site.cluster.client().put("/first", "value");
        site
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        self.command_on(&self.store, words)
    }

    pub(crate) fn command_on(&self, store: &TestStore, words: &str) -> Command {
        product().envs(self.cluster.access().variables()).envs(store.variables()).words(words)
    }

    #[track_caller]
    pub(crate) fn run(&self, words: &str) -> Outcome {
        self.command(words).run()
    }

    #[track_caller]
    pub(crate) fn create(&self, flags: &str) -> Value {
        self.command("backup create -w json").words(flags).run().ok().json()
    }

    #[track_caller]
    pub(crate) fn ids(&self) -> Vec<String> {
        ids_in(&self.store)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.cluster.dir().join(name)
    }

    /// A file with a second store's settings and credentials.
    pub(crate) fn env_file(&self, store: &TestStore) -> PathBuf {
        let file = self.path(&format!("{:x}.env", rand::random::<u32>()));
        let settings = store.variables().into_iter().filter(|(name, _)| name != "ETCDPLUS_STORE");
        std::fs::write(&file, settings.map(|(name, value)| format!("{name}={value}\n")).collect::<String>())
            .unwrap();
        file
    }

    /// A new key from stock age: the private key's file, and the public key.
    pub(crate) fn key(&self, name: &str, flags: &str) -> (PathBuf, String) {
        let (keygen, file) = (Command::new(tools::path("age", "age-keygen")), self.path(name));
        keygen.clone().words(flags).arg("-o").arg(&file).run().ok();
        let public = keygen.arg("-y").arg(&file).run().ok().stdout.trim().to_owned();
        (file, public)
    }

    /// A new key from stock ssh-keygen: the private key's file, and the public key.
    pub(crate) fn ssh_key(&self, name: &str) -> (PathBuf, String) {
        Self::ssh_key_in(self.cluster.dir(), name)
    }

    pub(crate) fn ssh_key_in(dir: &Path, name: &str) -> (PathBuf, String) {
        let (keygen, file) = (Command::new(tools::path("openssh", "ssh-keygen")), dir.join(name));
        keygen.words("-q -t ed25519").args(["-N", "", "-C", "a comment", "-f"]).arg(&file).run().ok();
        let public = std::fs::read_to_string(file.with_added_extension("pub")).unwrap();
        (file, public.trim().to_owned())
    }

    /// Stores `backup` once more, as if taken at `time`, with these fields of its manifest changed.
    pub(crate) fn forge(&self, backup: &Value, time: DateTime<Utc>, changes: Value) -> Value {
        let mut forged = redated(backup, time);
        forged.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        write(&self.store, &data_key(&forged), &read(&self.store, &data_key(backup)));
        write(&self.store, &manifest_key(&forged), forged.to_string().as_bytes());
        forged
    }

    /// Changes one bit, and not the length.
    pub(crate) fn damage(&self, backup: &Value) {
        let mut bytes = read(&self.store, &data_key(backup));
        *bytes.iter_mut().nth_back(20).unwrap() ^= 1;
        write(&self.store, &data_key(backup), &bytes);
    }

    pub(crate) fn job(&self, schedule: &str, flags: &str) -> Job {
        Job::start(self.command("backup run").flag("--schedule", schedule).words(flags))
    }
}

pub(crate) fn hours_ago(hours: i64) -> DateTime<Utc> {
    Utc::now() - TimeDelta::hours(hours)
}

pub(crate) fn redated(backup: &Value, time: DateTime<Utc>) -> Value {
    let mut forged = backup.clone();
    let new_id = format!("{}-abcdef", time.format("%Y%m%dT%H%M%S%.3fZ"));
    forged["data"]["key"] = json!(data_key(backup).replace(&id(backup), &new_id));
    forged["id"] = json!(new_id);
    forged["created_at"] = json!(time);
    forged
}

pub(crate) fn id(backup: &Value) -> String {
    backup["id"].as_str().unwrap().to_owned()
}

pub(crate) fn data_key(backup: &Value) -> String {
    backup["data"]["key"].as_str().unwrap().to_owned()
}

pub(crate) fn manifest_key(backup: &Value) -> String {
    format!("backups/{}_{}_{}.json", id(backup), backup["cluster_id"].as_str().unwrap(), backup["revision"])
}

#[track_caller]
pub(crate) fn listing(store: &TestStore) -> Vec<Value> {
    product()
        .envs(store.variables())
        .words("backup list -w json")
        .run()
        .ok()
        .json()
        .as_array()
        .unwrap()
        .clone()
}

#[track_caller]
pub(crate) fn ids_in(store: &TestStore) -> Vec<String> {
    listing(store).iter().map(id).collect()
}

pub(crate) fn keys(store: &TestStore, folder: &str) -> Vec<String> {
    store.open().list(folder).unwrap().into_iter().map(|object| object.key).collect()
}

pub(crate) fn read(store: &TestStore, key: &str) -> Vec<u8> {
    let mut bytes: Vec<u8> = Vec::new();
    store.open().read(key, 0, None).unwrap().read_to_end(&mut bytes).unwrap();
    bytes
}

pub(crate) fn write(store: &TestStore, key: &str, content: &[u8]) {
    let store = store.open();
    store.delete(key).and_then(|()| store.create(key, content)).unwrap();
}

/// The samples in Prometheus's text format, without the prefix of their names.
pub(crate) fn samples(text: &str) -> BTreeMap<String, f64> {
    let pairs = text.lines().filter_map(|line| line.strip_prefix("etcdplus_")?.rsplit_once(' '));
    pairs.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

/// A `backup run` that listens on a port of the kernel's choice.
pub(crate) struct Job {
    pub process: Process,
    pub address: String,
}

impl Job {
    #[track_caller]
    pub(crate) fn start(command: Command) -> Self {
        let mut process = command.arg("--listen=127.0.0.1:0").spawn();
        let line = process.wait_for_line("serving /healthz");
        let port: String =
            line.split("127.0.0.1:").nth(1).unwrap().chars().take_while(char::is_ascii_digit).collect();
        Self { process, address: format!("127.0.0.1:{port}") }
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    pub(crate) fn metric(&self, name: &str) -> f64 {
        samples(&self.get("/metrics").1)[name]
    }

    /// Waits for this status of `/healthz`, with `text` in its body.
    #[track_caller]
    pub(crate) fn wait_for_health(&self, status: u16, text: &str) {
        wait_until(&format!("/healthz gives {status} and {text:?}"), || match self.get("/healthz") {
            (found, body) if found == status && body.contains(text) => Ok(()),
            other => Err(format!("{other:?}")),
        });
    }

    #[track_caller]
    pub(crate) fn wait_until_healthy(&self) {
        self.wait_for_health(200, "ok");
    }
}
