//! A model of etcd, its hosts and a store, behind the traits that operations call. `contract` holds it to real etcd.

mod api;
mod data;
mod disk;
mod hosts;
pub(super) mod kubernetes;
mod raft;
mod store;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use data::{Change, Data, PAGE_SIZE, bytes_of};
pub(super) use disk::{Dir, Entry, Wal, WalFault};

use crate::host::Release;
use crate::release::Version;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Model {
    pub(super) machines: Vec<Machine>,
    /// If the members are pods.
    pub(super) kubernetes: Option<kubernetes::Kubernetes>,
    pub(super) store: BTreeMap<String, Arc<[u8]>>,
    /// How many entries have been proposed. It stands for the ID that makes each of etcd's requests unique.
    pub(super) requests: u64,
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

impl Process {
    pub(super) fn new(version: Version, dir: &Dir) -> Self {
        Self { version, data: dir.data.clone(), is_leader: false, has_reached_peers: false, is_ready: false }
    }
}

impl Machine {
    pub(super) fn running(&self) -> Option<(&Dir, &Process)> {
        self.dir.as_ref().zip(self.process.as_ref())
    }

    pub(super) fn flush(&mut self) {
        if let (Some(dir), Some(process)) = (&mut self.dir, &self.process) {
            dir.data.clone_from(&process.data);
        }
    }
}
