//! One member's place in a layout, and the etcd that runs there, whoever started it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Identity, Pki, Port, Proxy, Setup, Signal, procfs};

pub struct Member {
    pub name: String,
    pub client_url: String,
    pub peer_url: String,
    pub data_dir: PathBuf,
    pub wal_dir: Option<PathBuf>,
    /// Every etcd flag that does not follow from the fields above: listeners behind a proxy, TLS and tuning.
    pub extra_flags: Vec<String>,
    /// Its certificate as a server and as a peer.
    pub identity: Option<Identity>,
    pub(crate) peer_proxy: Option<Proxy>,
    /// etcd 3.4 takes a socket only as `host:port`, a file in its working directory.
    listen_client_url: String,
    client_port: Port,
    _peer_port: Port,
}

impl Member {
    /// Each member has a directory of its own under `root`, which stands for its host.
    pub(crate) fn new(name: String, root: &Path, setup: &Setup, pki: Option<&Pki>) -> Self {
        let host = root.join(&name);
        fs::create_dir(&host).unwrap();
        let (client_port, peer_port) = (Port::reserve(), Port::reserve());
        let scheme = if setup.tls { "https" } else { "http" };
        let url = |address| format!("{scheme}://{address}");
        let (client_url, listen_client_url) = if setup.unix_sockets {
            (format!("unix://{}/etcd.sock:0", host.display()), "unix://etcd.sock:0".to_owned())
        } else {
            (url(client_port.address()), url(client_port.address()))
        };

        let mut extra_flags = setup.tuning();
        let peer_proxy = setup.partitionable.then(|| Proxy::to(peer_port.address()));
        if peer_proxy.is_some() {
            extra_flags.push(format!("--listen-peer-urls={}", url(peer_port.address())));
        }
        let identity = pki.map(|pki| pki.server(&name));
        if let (Some(pki), Some(Identity { cert, key })) = (pki, &identity) {
            for side in ["", "peer-"] {
                extra_flags.extend([
                    format!("--{side}cert-file={}", cert.display()),
                    format!("--{side}key-file={}", key.display()),
                    format!("--{side}trusted-ca-file={}", pki.ca().display()),
                    format!("--{side}client-cert-auth=true"),
                ]);
            }
        }
        extra_flags.extend(setup.flags.iter().cloned());

        Self {
            name,
            client_url,
            peer_url: url(peer_proxy.as_ref().map_or(peer_port.address(), Proxy::address)),
            data_dir: host.join("data"),
            wal_dir: setup.separate_wal.then(|| host.join("wal")),
            extra_flags,
            identity,
            peer_proxy,
            listen_client_url,
            client_port,
            _peer_port: peer_port,
        }
    }

    /// The directory that holds `data_dir` and `wal_dir`, and in which etcd runs.
    pub fn host_dir(&self) -> &Path {
        self.data_dir.parent().unwrap()
    }

    pub fn db_path(&self) -> PathBuf {
        self.data_dir.join("member/snap/db")
    }

    /// All of etcd's flags, but for `--initial-cluster` and its state.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = vec![
            format!("--name={}", self.name),
            format!("--data-dir={}", self.data_dir.display()),
            format!("--listen-client-urls={}", self.listen_client_url),
            format!("--advertise-client-urls={}", self.listen_client_url),
            format!("--initial-advertise-peer-urls={}", self.peer_url),
        ];
        flags.extend(self.peer_proxy.is_none().then(|| format!("--listen-peer-urls={}", self.peer_url)));
        flags.extend(self.wal_dir.as_ref().map(|path| format!("--wal-dir={}", path.display())));
        flags.extend(self.extra_flags.iter().cloned());
        flags
    }

    /// A new proxy in front of the client port, and the endpoint that goes through it.
    pub fn client_proxy(&self) -> (Proxy, String) {
        let address = self.client_port.address();
        let scheme =
            self.client_url.strip_suffix(&address.to_string()).expect("a proxy needs a TCP client URL");
        let proxy = Proxy::to(address);
        let endpoint = format!("{scheme}{}", proxy.address());
        (proxy, endpoint)
    }

    /// The etcd that runs on this member's data directory.
    pub fn pid(&self) -> Option<u32> {
        procfs::etcds_under(&self.data_dir).pop()
    }

    pub fn is_running(&self) -> bool {
        self.pid().is_some()
    }

    /// Sends SIGTERM and waits.
    #[track_caller]
    pub fn stop(&self) {
        procfs::end(self.running_pid(), Signal::TERM);
    }

    /// Sends SIGKILL and waits.
    #[track_caller]
    pub fn kill(&self) {
        procfs::end(self.running_pid(), Signal::KILL);
    }

    /// Freezes it with SIGSTOP: connections stay open, and nothing answers.
    #[track_caller]
    pub fn pause(&self) {
        procfs::pause(self.running_pid());
    }

    #[track_caller]
    pub fn resume(&self) {
        procfs::signal(self.running_pid(), Signal::CONT);
    }

    /// Deletes the data and WAL directories of a stopped member.
    #[track_caller]
    pub fn wipe(&self) {
        assert!(!self.is_running(), "{} must be stopped before it is wiped", self.name);
        for directory in self.wal_dir.iter().chain([&self.data_dir]).filter(|path| path.exists()) {
            fs::remove_dir_all(directory).unwrap();
        }
    }

    #[track_caller]
    pub(crate) fn running_pid(&self) -> u32 {
        let Some(pid) = self.pid() else { panic!("{} is not running", self.name) };
        pid
    }
}
