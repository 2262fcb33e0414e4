//! A model of etcd, its hosts and a store, behind the traits that operations call. `contract` holds it to real etcd.

mod api;
mod data;
mod hosts;
pub(super) mod kubernetes;
mod raft;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use data::{Change, Data, PAGE_SIZE, bytes_of};

use crate::Id;
use crate::database::Bootstrap;
use crate::host::Release;
use crate::release::Version;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Model {
    pub(super) machines: Vec<Machine>,
    /// If the members are pods.
    pub(super) kubernetes: Option<kubernetes::Kubernetes>,
    pub(super) store: BTreeMap<String, Arc<[u8]>>,
}

/// A host with room for one member.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Machine {
    pub(super) name: String,
    pub(super) client_url: String,
    pub(super) peer_url: String,
    pub(super) dir: Option<Dir>,
    pub(super) staged: Option<Dir>,
    /// By tag.
    pub(super) asides: BTreeMap<String, Dir>,
    pub(super) process: Option<Process>,
    /// What it runs, or ran last.
    pub(super) release: Option<Release>,
    /// A release that exits as soon as it is started here.
    pub(super) broken_release: Option<Version>,
    pub(super) journal: Option<String>,
    pub(super) is_locked: bool,
}

/// A member's directory.
#[derive(Clone, PartialEq)]
pub(super) struct Dir {
    pub(super) cluster_id: Id,
    pub(super) member_id: Id,
    term: u64,
    /// The index of the raft snapshot that the log starts after. No log is ever trimmed.
    start: u64,
    log: Vec<Entry>,
    commit: u64,
    /// It lags the log until it is flushed.
    pub(super) data: Data,
}

#[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
struct Entry {
    term: u64,
    change: Change,
}

/// A running etcd.
#[derive(Clone, PartialEq)]
pub(super) struct Process {
    pub(super) version: Version,
    pub(super) data: Data,
    pub(super) is_leader: bool,
    /// False from its start until time has passed.
    has_reached_peers: bool,
    /// It answers no client before it has had a leader.
    is_ready: bool,
}

impl Dir {
    pub(super) fn new(bootstrap: &Bootstrap, member_id: Id, data: Data) -> Self {
        let (cluster_id, start) = (bootstrap.cluster_id, bootstrap.raft_index);
        Self { cluster_id, member_id, term: Bootstrap::TERM, start, log: Vec::new(), commit: start, data }
    }

    /// The term and index of the last entry.
    fn end(&self) -> (u64, u64) {
        (self.log.last().map_or(Bootstrap::TERM, |entry| entry.term), self.start + self.log.len() as u64)
    }

    fn entry(&self, index: u64) -> Option<&Entry> {
        self.log.get(index.checked_sub(self.start + 1)? as usize)
    }

    pub(super) fn has_had_a_leader(&self) -> bool {
        !self.log.is_empty()
    }
}

impl Process {
    pub(super) fn new(version: Version, dir: &Dir) -> Self {
        Self { version, data: dir.data.clone(), is_leader: false, has_reached_peers: false, is_ready: false }
    }
}

impl Machine {
    pub(super) fn running(&self) -> Option<(&Dir, &Process)> {
        self.dir.as_ref().zip(self.process.as_ref())
    }

    fn flush(&mut self) {
        if let (Some(dir), Some(process)) = (&mut self.dir, &self.process) {
            dir.data.clone_from(&process.data);
        }
    }
}
