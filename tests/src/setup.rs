//! Describes the cluster that a test wants.

use crate::{Cluster, Etcd, Layout};

/// `Setup::members(3).tls().auth().start(Etcd::V3_6)`
#[derive(Clone, Debug, Default)]
#[must_use = "nothing happens before `start` or `layout`"]
pub struct Setup {
    pub(crate) members: usize,
    pub(crate) tls: bool,
    pub(crate) auth: bool,
    pub(crate) separate_wal: bool,
    pub(crate) unix_sockets: bool,
    pub(crate) partitionable: bool,
    pub(crate) flags: Vec<String>,
}

impl Setup {
    pub fn members(members: usize) -> Self {
        Self { members, ..Self::default() }
    }

    /// Mutual TLS, for clients and peers. The client's certificate names no etcd user.
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Clients log in as root. [`Setup::start`] also calls [`crate::auth::enable_auth`].
    pub fn auth(self) -> Self {
        Self { auth: true, ..self }
    }

    pub fn separate_wal(self) -> Self {
        Self { separate_wal: true, ..self }
    }

    /// Clients connect through unix sockets, without TLS. etcd must run in [`crate::Member::host_dir`].
    pub fn unix_sockets(self) -> Self {
        Self { unix_sockets: true, ..self }
    }

    /// Peers talk through proxies, which [`Layout::isolate`] needs.
    pub fn partitionable(self) -> Self {
        Self { partitionable: true, ..self }
    }

    /// An etcd flag for every member, as `--name=value`. It replaces the harness's own tuning of that name.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Reserves everything and starts nothing.
    pub fn layout(self) -> Layout {
        assert!(!(self.tls && self.unix_sockets), "unix sockets are set up without TLS");
        Layout::new(self)
    }

    /// Starts a new cluster, and waits until it is healthy and has settled on its version.
    #[track_caller]
    pub fn start(self, etcd: Etcd) -> Cluster {
        let auth = self.auth;
        let mut cluster = Cluster::on(self.layout());
        cluster.start_all(etcd);
        cluster.wait_for_cluster_version(etcd);
        if auth {
            crate::auth::enable_auth(&cluster);
        }
        cluster
    }

    /// Syncs stay on, since crashes are under test. A long election timeout rides out a crowded machine,
    /// while a lone member only has to wait for it at each start.
    pub(crate) fn tuning(&self) -> Vec<String> {
        let (heartbeat, election) = if self.members == 1 { (50, 500) } else { (100, 1500) };
        [("--heartbeat-interval=", heartbeat), ("--election-timeout=", election), ("--bcrypt-cost=", 4)]
            .into_iter()
            .filter(|(name, _)| !self.flags.iter().any(|flag| flag.starts_with(name)))
            .map(|(name, value)| format!("{name}{value}"))
            .collect()
    }
}
