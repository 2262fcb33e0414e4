//! A real etcd cluster that the harness starts itself.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use etcd_client::MemberAddOptions;

use crate::{Command, Etcd, Layout, Process, wait_until};

/// A [`Layout`], all of whose methods it has, and the processes that were started on it.
pub struct Cluster {
    /// The latest process of each member. Dropped before the layout, so that a failing test prints their logs.
    processes: BTreeMap<usize, Process>,
    layout: Layout,
}

impl Cluster {
    /// Starts nothing yet.
    pub fn on(layout: Layout) -> Self {
        Self { processes: BTreeMap::new(), layout }
    }

    /// Starts every member on whatever its data directory holds, and waits until all are healthy.
    /// Empty directories make a new, empty cluster.
    #[track_caller]
    pub fn start_all(&mut self, etcd: Etcd) {
        let members = Vec::from_iter(0..self.members.len());
        for &index in &members {
            self.spawn(index, etcd, "new");
        }
        self.wait_until_serving(&members);
    }

    /// Starts one member on whatever its data directory holds, and waits until it is healthy, which takes a quorum.
    #[track_caller]
    pub fn start(&mut self, index: usize, etcd: Etcd) {
        self.launch(index, etcd);
        self.wait_until_serving(&[index]);
    }

    /// [`Cluster::start`] without the wait. An empty directory tries to join, and never makes a new cluster.
    #[track_caller]
    pub fn launch(&mut self, index: usize, etcd: Etcd) -> &mut Process {
        self.spawn(index, etcd, "existing");
        self.process(index)
    }

    /// Launches a member with the flags of its first start, as a supervisor does. An empty directory makes a new cluster.
    #[track_caller]
    pub fn launch_as_at_first(&mut self, index: usize, etcd: Etcd) {
        self.spawn(index, etcd, "new");
    }

    /// The member's latest process, running or not, for its log and its exit status.
    #[track_caller]
    pub fn process(&mut self, index: usize) -> &mut Process {
        self.processes.get_mut(&index).expect("the harness has not started this member")
    }

    /// Adds a voting member, starts it and waits until it is healthy. Returns its number.
    /// On 3.3 with auth this fails: the new member rejects every token.
    #[track_caller]
    pub fn add_member(&mut self, etcd: Etcd) -> usize {
        let peers = self.client();
        let index = self.announce(MemberAddOptions::new());
        self.launch(index, etcd);
        wait_until("the new member serves reads", || {
            self.process(index).assert_running();
            // A new member that got a raft snapshot above index 5000 refuses its own first request, as one too
            // many, until it has applied an entry. Listing alarms makes one.
            peers.alarms();
            self.probe(index)
        });
        index
    }

    /// Adds a learner, starts it and waits until it answers. It never counts as healthy.
    #[track_caller]
    pub fn add_learner(&mut self, etcd: Etcd) -> usize {
        let index = self.announce(MemberAddOptions::new().with_is_learner());
        self.launch(index, etcd);
        wait_until("the learner answers", || {
            self.process(index).assert_running();
            self.access_to(index).http_get("/version")
        });
        index
    }

    #[track_caller]
    fn announce(&mut self, options: MemberAddOptions) -> usize {
        let running = self.running();
        let client = self.client();
        let index = self.reserve_member();
        let url = &self.members[index].peer_url;
        let is_known_to =
            |client: &crate::Client| client.members().iter().any(|member| member.peer_urls().contains(url));
        // etcd refuses until its members have been connected for five seconds.
        wait_until("etcd accepts a new member", || {
            let added = client.try_call(async |mut etcd| etcd.member_add([url], Some(options.clone())).await);
            added.map(drop).or_else(|error| if is_known_to(&client) { Ok(()) } else { Err(error) })
        });
        // The new member exits if the peer that it asks has not heard of it.
        for peer in running.into_iter().map(|peer| self.client_of(peer)) {
            wait_until("every member knows the new one", || is_known_to(&peer));
        }
        index
    }

    #[track_caller]
    fn spawn(&mut self, index: usize, etcd: Etcd, state: &str) {
        let member = &self.layout.members[index];
        assert!(!member.is_running(), "{} is already running", member.name);
        if let Some(socket) = member.client_url.strip_prefix("unix://") {
            // etcd 3.4 does not start over the socket that a killed one has left.
            let _ = std::fs::remove_file(socket);
        }
        let known = |flag: &String| etcd > Etcd::V3_3 || !flag.starts_with("--bcrypt-cost");
        let mut process = Command::new(etcd.etcd_path())
            .flag("--initial-cluster", self.initial_cluster())
            .flag("--initial-cluster-state", state)
            .args(member.flags().into_iter().filter(known))
            .cwd(member.host_dir())
            .spawn();
        wait_until("etcd shows its command line", || member.is_running() || !process.is_running());
        self.processes.insert(index, process);
    }

    #[track_caller]
    fn wait_until_serving(&mut self, members: &[usize]) {
        for &index in members {
            wait_until(&format!("m{index} serves reads"), || {
                members.iter().for_each(|&index| self.process(index).assert_running());
                self.probe(index)
            });
        }
    }
}

impl Deref for Cluster {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Layout {
        &mut self.layout
    }
}
