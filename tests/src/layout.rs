//! Where a cluster lives, and what can be seen of it from outside, whoever runs its members.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::StatusResponse;
use tempfile::TempDir;

use crate::{Access, Client, Etcd, Identity, Member, Pki, Setup, Signal, auth, procfs, wait_until};

/// Names, ports, directories and certificates. Members are numbered from 0 and named `m0`, `m1` and so on.
///
/// Dropping it kills every etcd with a data directory inside [`Layout::dir`], and deletes that directory.
/// Each member reserves 128 MB there for its WAL, so `TMPDIR` is best on a disk.
pub struct Layout {
    pub members: Vec<Member>,
    setup: Setup,
    tls: Option<(Pki, Identity)>,
    logs_in: AtomicBool,
    directory: TempDir,
}

impl Layout {
    pub(crate) fn new(setup: Setup) -> Self {
        let tls = setup.tls.then(Pki::generate).map(|pki| {
            let client = pki.client("client");
            (pki, client)
        });
        let directory = TempDir::with_prefix("etcdplus-").unwrap();
        let mut layout = Self { members: Vec::new(), logs_in: setup.auth.into(), setup, tls, directory };
        for _ in 0..layout.setup.members {
            layout.reserve_member();
        }
        layout
    }

    /// Makes room for one more member, of which etcd knows nothing yet. Returns its number.
    pub fn reserve_member(&mut self) -> usize {
        let index = self.members.len();
        let pki = self.tls.as_ref().map(|(pki, _)| pki);
        self.members.push(Member::new(format!("m{index}"), self.directory.path(), &self.setup, pki));
        index
    }

    /// Tests may keep their own files here too.
    pub fn dir(&self) -> &Path {
        self.directory.path()
    }

    #[track_caller]
    pub fn pki(&self) -> &Pki {
        &self.tls.as_ref().expect("the cluster was set up without TLS").0
    }

    pub fn initial_cluster(&self) -> String {
        let peers: Vec<_> =
            self.members.iter().map(|member| format!("{}={}", member.name, member.peer_url)).collect();
        peers.join(",")
    }

    /// The flags with which etcdutl and the product restore a snapshot as this member.
    pub fn restore_flags(&self, index: usize) -> Vec<String> {
        let member = &self.members[index];
        let mut flags = vec![
            format!("--name={}", member.name),
            format!("--data-dir={}", member.data_dir.display()),
            format!("--initial-cluster={}", self.initial_cluster()),
            format!("--initial-advertise-peer-urls={}", member.peer_url),
        ];
        flags.extend(member.wal_dir.as_ref().map(|path| format!("--wal-dir={}", path.display())));
        flags
    }

    /// All members, as root once auth is enabled.
    pub fn access(&self) -> Access {
        Access {
            endpoints: self.members.iter().map(|member| member.client_url.clone()).collect(),
            ca: self.tls.as_ref().map(|(pki, _)| pki.ca()),
            identity: self.tls.as_ref().map(|(_, client)| client.clone()),
            login: self.logs_in.load(Ordering::Relaxed).then_some(auth::ROOT),
        }
    }

    pub fn access_to(&self, index: usize) -> Access {
        self.access().at(&self.members[index].client_url)
    }

    pub fn client(&self) -> Client {
        self.access().client()
    }

    pub fn client_of(&self, index: usize) -> Client {
        self.access_to(index).client()
    }

    pub(crate) fn log_in_from_now_on(&self) {
        self.logs_in.store(true, Ordering::Relaxed);
    }

    /// Waits until every member serves linearizable reads under one leader.
    #[track_caller]
    pub fn wait_healthy(&self) {
        self.wait_healthy_among(&Vec::from_iter(0..self.members.len()));
    }

    /// Waits until these members serve linearizable reads and follow one of themselves. Returns that leader.
    #[track_caller]
    pub fn wait_healthy_among(&self, members: &[usize]) -> usize {
        wait_until(&format!("members {members:?} are healthy"), || self.leader_of(members))
    }

    /// The leader of the running members, none of which may be paused or isolated.
    #[track_caller]
    pub fn leader(&self) -> usize {
        self.wait_healthy_among(&self.running())
    }

    #[track_caller]
    pub fn followers(&self) -> Vec<usize> {
        let leader = self.leader();
        self.running().into_iter().filter(|&index| index != leader).collect()
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.members.len()).filter(|&index| self.members[index].is_running()).collect()
    }

    #[track_caller]
    pub fn member_id(&self, index: usize) -> u64 {
        id_in(&self.client_of(index).status())
    }

    /// Waits until all running members report this cluster version, and from 3.6 on this storage version.
    #[track_caller]
    pub fn wait_for_cluster_version(&self, etcd: Etcd) {
        let wanted = format!("{etcd}.0");
        for index in self.running() {
            wait_until(&format!("m{index} is at cluster version {wanted}"), || {
                let body = self.access_to(index).http_get("/version").map_err(|error| error.to_string())?;
                let versions: serde_json::Value =
                    serde_json::from_str(&body).map_err(|error| error.to_string())?;
                let stored = etcd < Etcd::V3_6 || versions["storage"] == wanted;
                if stored && versions["etcdcluster"] == wanted { Ok(()) } else { Err(body) }
            });
        }
    }

    /// A power cut: every member is frozen before the first is killed.
    pub fn kill_all(&self) {
        let pids = procfs::etcds_under(self.dir());
        pids.iter().for_each(|&pid| procfs::signal(pid, Signal::STOP));
        pids.iter().for_each(|&pid| procfs::end(pid, Signal::KILL));
    }

    /// Kills every member and deletes its data.
    pub fn destroy_all(&self) {
        self.kill_all();
        self.members.iter().for_each(Member::wipe);
    }

    /// Cuts a running member off from its peers, both ways, until [`Layout::reconnect`]. Clients still reach it.
    #[track_caller]
    pub fn isolate(&self, index: usize) {
        let pid = self.members[index].running_pid();
        for (other, member) in self.members.iter().enumerate() {
            let proxy = member.peer_proxy.as_ref().expect("the cluster was not set up as partitionable");
            let server = proxy.address();
            proxy.admit(move |client| {
                other != index && procfs::owns_connection(pid, client, server) == Some(false)
            });
        }
    }

    pub fn reconnect(&self) {
        self.members.iter().flat_map(|member| &member.peer_proxy).for_each(|proxy| proxy.heal());
    }

    /// The member's status, if it serves a linearizable read.
    pub(crate) fn probe(&self, index: usize) -> Result<StatusResponse, String> {
        let client = self.client_of(index).with_deadline(Duration::from_secs(5));
        let status = client.try_call(async |mut etcd| {
            etcd.get("health", None).await?;
            etcd.status().await
        });
        status.map_err(|error| format!("m{index}: {error}"))
    }

    fn leader_of(&self, members: &[usize]) -> Result<usize, String> {
        let mut views = Vec::new();
        for &index in members {
            let status = self.probe(index)?;
            views.push((index, id_in(&status), status.leader()));
        }
        let leader = views.iter().find(|(_, id, _)| views.iter().all(|(_, _, leader)| leader == id));
        leader.map(|(index, ..)| *index).ok_or_else(|| format!("(member, ID, leader) = {views:x?}"))
    }
}

fn id_in(status: &StatusResponse) -> u64 {
    status.header().expect("etcd sent no header").member_id()
}

impl Drop for Layout {
    fn drop(&mut self) {
        self.kill_all();
    }
}
