//! A directory store, and the commands that most tests run on it.

use std::path::PathBuf;

use etcdplus_tests::{Access, Command, Layout, product};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Store(TempDir);

impl Store {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.beside("store")
    }

    /// A path for a test's own file, outside the store.
    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        product().flag("--store", self.path()).words(words)
    }

    pub(crate) fn create(&self, access: &Access) -> Command {
        // The default deadlines are too short for a crowded machine.
        let patience = [("ETCDCTL_DIAL_TIMEOUT", "60s"), ("ETCDCTL_COMMAND_TIMEOUT", "60s")];
        self.command("backup create -w json").envs(patience).args(access.flags())
    }

    #[track_caller]
    pub(crate) fn back_up(&self, layout: &Layout) -> Value {
        self.create(&layout.access()).run().ok().json()
    }

    pub(crate) fn restore(&self, reference: &str, layout: &Layout, index: usize) -> Command {
        self.command("restore -w json").arg(reference).args(layout.restore_flags(index))
    }

    /// Oldest first.
    #[track_caller]
    pub(crate) fn ids(&self) -> Vec<String> {
        let list = self.command("backup list -w json").run().ok().json();
        list.as_array().unwrap().iter().map(|backup| id(backup).to_owned()).collect()
    }

    pub(crate) fn data_of(&self, backup: &Value) -> PathBuf {
        self.path().join(backup["data"]["key"].as_str().unwrap())
    }

    pub(crate) fn manifest_of(&self, backup: &Value) -> PathBuf {
        let cluster = backup["cluster_id"].as_str().unwrap_or("unknown");
        self.path().join(format!("backups/{}_{cluster}_{}.json", id(backup), backup["revision"]))
    }
}

pub(crate) fn id(backup: &Value) -> &str {
    backup["id"].as_str().unwrap()
}

pub(crate) fn revision(document: &Value) -> i64 {
    document["revision"].as_i64().unwrap()
}
