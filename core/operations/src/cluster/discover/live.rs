//! Describes a cluster from what its members and this host show.

use std::net::{IpAddr, UdpSocket};
use std::path::Path;

use etcdplus_base::Result;
use etcdplus_client::{ClusterHealth, ConnectOptions, Connector};
use etcdplus_disk::database::Member;
use etcdplus_disk::datadir::listen_urls;
use etcdplus_disk::release::{Origin, Version};
use etcdplus_hosts::cluster_file::{ClusterFile, MemberTable, SupervisorKind, host_of};
use etcdplus_hosts::processes::EtcdProcess;
use etcdplus_kube::Manifest;

use super::found::{Found, absolute};

const USUAL_DATA_DIR: &str = "/var/lib/etcd";

/// Goes by what the members list, and by the processes or the manifest on this host.
pub(super) fn find(connect: &ConnectOptions, kubeadm: Option<&Path>) -> Result<Found> {
    let connector = Connector::new(connect.clone())?;
    let health = ClusterHealth::take(&connector, connector.endpoints());
    health.require_one_cluster()?;
    let members = health.reference_member().ok_or_else(|| health.failure())?.0.members()?;
    let (manifest, processes) = (kubeadm.map(Manifest::read).transpose()?, EtcdProcess::all());
    // A manifest says whose host this is. An address can mislead, behind NAT or as a shared one.
    let own_name =
        manifest.as_ref().and_then(|it| it.container.settings.get("name")).filter(|it| !it.contains('$'));
    let (mut found, mut tables) = (Found::default(), Vec::new());
    for member in &members {
        let Some(table) = found.as_listed(member, own_name) else { continue };
        tables.push(match manifest.as_ref().zip(kubeadm) {
            Some((manifest, path)) => found.as_static_pod(table, manifest, path),
            None => found.as_running(table, &processes),
        });
    }
    found.separate_client_urls(&mut tables);
    if found.releases.is_empty() {
        found.guess("[releases] is empty: add each etcd version with the path of its binary");
    }
    Ok(Found { members: tables, ..found })
}

impl Found {
    /// Under k0s every member advertises the same loopback URL. The host of its peer URL is the best guess.
    fn separate_client_urls(&mut self, tables: &mut [MemberTable]) {
        let advertised: Vec<String> = tables.iter().map(|table| table.client_url.clone()).collect();
        let is_shared = |url: &String| advertised.iter().filter(|other| *other == url).count() > 1;
        for table in tables.iter_mut().filter(|table| is_shared(&table.client_url)) {
            self.guesses.push(format!(
                "{} advertises {}, as other members do; set its client-url to a URL that leads to it alone",
                table.name, table.client_url
            ));
            if let (Ok(mut url), Ok(peer)) =
                (url::Url::parse(&table.client_url), url::Url::parse(&table.peer_url))
                && url.set_host(peer.host_str()).is_ok()
            {
                table.client_url = url.as_str().trim_end_matches('/').to_owned();
            }
        }
    }

    /// `own_name` is that of the member on this host, if it is known.
    fn as_listed(&mut self, member: &Member, own_name: Option<&str>) -> Option<MemberTable> {
        let (Some(client_url), Some(peer_url)) = (member.client_urls.first(), member.peer_urls.first())
        else {
            self.guesses.push(format!("member {} has never started, and is left out", member.id));
            return None;
        };
        let is_remote =
            |host: &String| own_name.map_or_else(|| !is_this_host(host), |own| own != member.name);
        let table = MemberTable {
            name: member.name.clone(),
            client_url: client_url.clone(),
            peer_url: peer_url.clone(),
            other_client_urls: member.client_urls[1..].to_vec(),
            other_peer_urls: member.peer_urls[1..].to_vec(),
            learner: member.is_learner.then_some(true),
            data_dir: USUAL_DATA_DIR.to_owned(),
            supervisor: SupervisorKind::Systemd,
            ssh: host_of(peer_url).filter(is_remote).map(|host| format!("root@{host}")),
            ..MemberTable::default()
        };
        self.guesses.push(match &table.ssh {
            Some(ssh) => format!("{} is taken to be reachable with ssh {ssh}", member.name),
            None => {
                format!("{} is on this host; give it `ssh` before this file is used on another", member.name)
            }
        });
        if member.is_learner {
            self.guesses.push(format!("{} is a learner, and is taken to stay one", member.name));
        }
        Some(table)
    }

    fn as_running(&mut self, table: MemberTable, processes: &[EtcdProcess]) -> MemberTable {
        let is_it = |EtcdProcess { settings, .. }: &&EtcdProcess| {
            let peer_urls = settings.get("initial-advertise-peer-urls");
            settings.get("name").unwrap_or("default") == table.name
                && peer_urls.is_none_or(|urls| urls.split(',').any(|url| url == table.peer_url))
        };
        let Some(process) = processes.iter().find(is_it).filter(|_| table.ssh.is_none()) else {
            self.guesses
                .push(format!("the data-dir and the supervisor of {} cannot be seen from here", table.name));
            return table;
        };
        self.releases.extend(process.release().and_then(|it| Some((it.version, it.location?))));
        let named =
            process.settings.0.iter().filter(|it| it.name.ends_with("-file") && !it.value().is_empty());
        let named = named.map(|setting| setting.value()).chain(process.config_file.as_deref());
        let own = named.map(|path| process.absolute(path.trim_end_matches(".etcdctl-plus")));
        // The paths of an etcd in a container are not this host's.
        let is_here = process.uses(&process.absolute(&process.settings.data_dir()));
        self.member_files.extend(own.filter(|_| is_here));
        as_process(table, process, &mut self.guesses)
    }

    /// kubeadm lays every control plane node out alike.
    fn as_static_pod(&mut self, table: MemberTable, manifest: &Manifest, path: &Path) -> MemberTable {
        let image = manifest.container.image();
        self.releases.extend(Version::of_image(image).map(|version| (version, image.to_owned())));
        MemberTable {
            data_dir: manifest.data_dir().map_or(table.data_dir.clone(), |dir| dir.display().to_string()),
            wal_dir: manifest.wal_dir().map(|dir| dir.display().to_string()),
            supervisor: SupervisorKind::StaticPod,
            manifest: Some(absolute(path)),
            ..table
        }
    }
}

fn as_process(table: MemberTable, process: &EtcdProcess, guesses: &mut Vec<String>) -> MemberTable {
    let path = |path: &str| process.absolute(path).display().to_string();
    let table = MemberTable {
        data_dir: path(&process.settings.data_dir()),
        wal_dir: process.settings.wal_dir().map(path),
        ..table
    };
    if let Some(unit) = process.unit() {
        return MemberTable { unit: Some(unit), ..table };
    }
    if !process.uses(Path::new(&table.data_dir)) {
        guesses.push(format!(
            "{} runs in a container, so its paths are not this host's; use --container or --kubeadm, or the supervisor `command`",
            table.name
        ));
    }
    guesses.push(format!("{} is taken to be a plain process, which nothing restarts", table.name));
    // This tool starts a member on a copy of its file.
    let config_file = process.config_file.as_ref().map(|given| path(given.trim_end_matches(".etcdctl-plus")));
    let flags = if config_file.is_some() { Vec::new() } else { flags_of(&table, process, guesses) };
    let needs_working_dir = config_file.is_some() || flags.iter().any(|flag| may_hold_a_relative_path(flag));
    MemberTable {
        supervisor: SupervisorKind::Process,
        config_file,
        working_dir: needs_working_dir.then(|| path(".")),
        flags: Some(flags).filter(|flags| !flags.is_empty()),
        ..table
    }
}

/// The process's settings that the rest of `table` does not imply.
fn flags_of(table: &MemberTable, process: &EtcdProcess, guesses: &mut Vec<String>) -> Vec<String> {
    let client_urls = [std::slice::from_ref(&table.client_url), &table.other_client_urls].concat();
    let peer_urls = [std::slice::from_ref(&table.peer_url), &table.other_peer_urls].concat();
    let implied = [
        ("advertise-client-urls", client_urls.join(",")),
        ("listen-client-urls", listen_urls(&client_urls)),
        ("listen-peer-urls", listen_urls(&peer_urls)),
    ];
    let mut flags: Vec<String> = Vec::new();
    // Start scripts take variables such as ETCD_ROOT_PASSWORD, which are no flags, and must not be written down.
    let is_copied = |name: &str| {
        !(ClusterFile::is_reserved_flag(name)
            || name.starts_with("discovery")
            || name.contains("password")
            || name == "unsupported-arch")
    };
    for setting in process.settings.0.iter().filter(|setting| is_copied(&setting.name)) {
        if setting.origin == Origin::Variable && !process.knows(setting) {
            guesses.push(format!(
                "{} has the variable {setting}, which is no setting of its etcd, and is left out",
                table.name
            ));
        } else if setting.name.ends_with("-file") && !setting.value().is_empty() {
            flags.push(format!("--{}={}", setting.name, process.absolute(setting.value()).display()));
        } else if !implied.iter().any(|(name, value)| setting.name == *name && setting.value() == *value) {
            flags.push(setting.as_flag());
        }
    }
    flags
}

/// Flags that end in `-file` do not count, since their paths are made absolute.
fn may_hold_a_relative_path(flag: &str) -> bool {
    ["--log-output", "--auth-token=jwt", "--listen-"].iter().any(|start| flag.starts_with(start))
        && !flag.contains("=http")
}

/// Only an address of this host can be bound. Nothing is sent.
fn is_this_host(host: &str) -> bool {
    host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) || UdpSocket::bind((host, 0)).is_ok()
}
