//! Checks one `[[members]]` table.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcdplus_base::{Error, Result};
use etcdplus_disk::datadir::InitialCluster;
use etcdplus_disk::release::{Settings, Version};
use etcdplus_kube::{Manifest, ordinal_of};
use toml::Spanned;

use super::parser::{Parser, flaw_of_path};
use super::schema::Releases;
use super::{ClusterFile, MemberSpec, MemberTable, SshSpec, StatefulSetSpec, SupervisorKind, SupervisorSpec};

const DEFAULT_UNIT_DIR: &str = "/etc/systemd/system";
/// The kubelet's `fileCheckFrequency`.
const DEFAULT_KUBELET_DELAY: &str = "20s";
/// The tool gives these to etcd itself, or they would defeat it.
const RESERVED_FLAGS: [&str; 9] = [
    "name",
    "data-dir",
    "wal-dir",
    "initial-advertise-peer-urls",
    "initial-cluster",
    "initial-cluster-state",
    "initial-cluster-token",
    "force-new-cluster",
    "config-file",
];

impl ClusterFile {
    pub fn is_reserved_flag(name: &str) -> bool {
        RESERVED_FLAGS.contains(&name)
    }
}

/// One `[[members]]` table, and what surrounds it.
struct MemberParser<'a> {
    file: &'a Parser,
    table: &'a MemberTable,
    span: Range<usize>,
    statefulset: Option<&'a Arc<StatefulSetSpec>>,
}

impl Parser {
    pub(super) fn member(
        &self,
        table: &Spanned<MemberTable>,
        shared_releases: &Releases,
        statefulset: Option<&Arc<StatefulSetSpec>>,
    ) -> Result<MemberSpec> {
        MemberParser { file: self, table: table.get_ref(), span: table.span(), statefulset }
            .parse(shared_releases)
    }
}

impl MemberParser<'_> {
    fn parse(&self, shared_releases: &Releases) -> Result<MemberSpec> {
        let (table, name) = (self.table, self.table.name.trim());
        if name.is_empty() || name.contains(|c: char| c == ',' || c == '=' || c.is_control()) {
            return Err(self.error("name", "a name is not empty, and holds no comma or equals sign"));
        }
        self.check_urls("client-url", &table.client_url, &table.other_client_urls)?;
        self.check_urls("peer-url", &table.peer_url, &table.other_peer_urls)?;
        if let Some(key) = misplaced_key(table) {
            return Err(self.error(key, "it does not apply to this member's supervisor, or it needs `ssh`"));
        }
        let trimmed = |urls: &[String]| urls.iter().map(|url| url.trim().to_owned()).collect();
        Ok(MemberSpec {
            name: name.to_owned(),
            client_url: table.client_url.trim().to_owned(),
            peer_url: table.peer_url.trim().to_owned(),
            other_client_urls: trimmed(&table.other_client_urls),
            other_peer_urls: trimmed(&table.other_peer_urls),
            is_learner: table.learner,
            supervisor: self.supervisor()?,
            ssh: table.ssh.as_deref().map(|destination| self.ssh(destination.trim())).transpose()?,
            releases: shared_releases
                .iter()
                .chain(&table.releases)
                .map(|it| self.release(it))
                .collect::<Result<_>>()?,
            data_dir: self.path("data-dir", &table.data_dir)?,
            wal_dir: self.optional_path("wal-dir", &table.wal_dir)?,
        })
    }

    fn error(&self, key: &str, why: impl Display) -> Error {
        self.file.error_in(self.span.clone(), key, why)
    }

    fn required(&self, key: &str, value: &Option<String>) -> Result<String> {
        value.clone().ok_or_else(|| self.error(key, "this supervisor needs it"))
    }

    fn check_urls(&self, key: &str, url: &String, others: &[String]) -> Result<()> {
        let (name, others_key) = (self.table.name.trim(), format!("other-{key}s"));
        if url.contains(',') {
            return Err(self.error(key, format!("it is one URL; list the others in `{others_key}`")));
        }
        InitialCluster::new([(name, url.as_str())]).map_err(|why| self.error(key, why))?;
        let all = others.iter().chain([url]).map(|url| (name, url.as_str()));
        InitialCluster::new(all).map(drop).map_err(|why| self.error(&others_key, why))
    }

    fn path(&self, key: &str, text: &str) -> Result<PathBuf> {
        let is_relative = Path::new(text).is_relative();
        let why = match flaw_of_path(text) {
            Some(flaw) => flaw,
            None if is_relative && self.table.ssh.is_some() => "a path on another host must be absolute",
            None if is_relative && self.statefulset.is_some() => {
                "it is the absolute path inside etcd's container"
            }
            None => return Ok(self.file.directory.join(text).components().collect()),
        };
        Err(self.error(key, why))
    }

    fn optional_path(&self, key: &str, text: &Option<String>) -> Result<Option<PathBuf>> {
        text.as_deref().map(|text| self.path(key, text)).transpose()
    }

    fn supervisor(&self) -> Result<SupervisorSpec> {
        let table = self.table;
        let directory = if table.ssh.is_some() { PathBuf::from("/") } else { self.file.directory.clone() };
        Ok(match table.supervisor {
            SupervisorKind::Statefulset => self.pod()?,
            _ if self.statefulset.is_some() => {
                let why = "with the table [statefulset], it is \"statefulset\" for every member";
                return Err(self.error("supervisor", why));
            }
            SupervisorKind::Container => SupervisorSpec::Container {
                engine: table.engine.unwrap_or_default(),
                name: container_name(self.required("container", &table.container)?.trim()).ok_or_else(
                    || self.error("container", "it is the container's name, as `docker ps` shows it"),
                )?,
            },
            SupervisorKind::Process => SupervisorSpec::Process {
                flags: flags(table).map_err(|why| self.error("flags", why))?,
                config_file: self.optional_path("config-file", &table.config_file)?,
                directory: self.optional_path("working-dir", &table.working_dir)?.unwrap_or(directory),
            },
            SupervisorKind::Systemd => SupervisorSpec::Systemd {
                unit: unit_name(table.unit.as_deref().unwrap_or("etcd"))
                    .ok_or_else(|| self.error("unit", "it is not a unit's name"))?,
                unit_dir: self.path("unit-dir", table.unit_dir.as_deref().unwrap_or(DEFAULT_UNIT_DIR))?,
            },
            SupervisorKind::StaticPod => SupervisorSpec::StaticPod {
                manifest: self.path("manifest", table.manifest.as_deref().unwrap_or(Manifest::USUAL_PATH))?,
                delay: humantime::parse_duration(
                    table.kubelet_delay.as_deref().unwrap_or(DEFAULT_KUBELET_DELAY),
                )
                .map_err(|why| self.error("kubelet-delay", why))?,
            },
            SupervisorKind::Command => SupervisorSpec::Command {
                start: self.required("start-command", &table.start_command)?,
                stop: self.required("stop-command", &table.stop_command)?,
                status: table.status_command.clone(),
                directory,
            },
        })
    }

    fn pod(&self) -> Result<SupervisorSpec> {
        let statefulset =
            self.statefulset.ok_or_else(|| self.error("supervisor", "it needs the table [statefulset]"))?;
        let pod = self.table.pod.as_ref().unwrap_or(&self.table.name).trim().to_owned();
        if ordinal_of(&pod, &statefulset.name).is_none() {
            return Err(
                self.error("pod", format!("give the name of its pod, such as {}-0", statefulset.name))
            );
        }
        Ok(SupervisorSpec::StatefulSet { statefulset: statefulset.clone(), pod })
    }

    fn ssh(&self, destination: &str) -> Result<SshSpec> {
        if destination.is_empty() || destination.starts_with('-') || destination.contains(' ') {
            return Err(
                self.error("ssh", "it is one destination, such as root@cp1; options go in `ssh-options`")
            );
        }
        Ok(SshSpec {
            destination: destination.to_owned(),
            options: self.table.ssh_options.clone().unwrap_or_default(),
            sudo: self.table.sudo.unwrap_or(false),
            tool: self.table.tool.clone(),
        })
    }

    fn release(&self, (key, value): (&String, &Spanned<toml::Value>)) -> Result<(Version, String)> {
        let version = key.parse::<Version>().ok().filter(|version| version.patch.is_some());
        let location = value.get_ref().as_str().map(str::trim).filter(|location| !location.is_empty());
        let (version, location) = version.zip(location).ok_or_else(|| {
            let why = "write a whole version in quotes, as in \"3.5.30\" = \"/opt/etcd\"";
            self.file.error_at(value.span().start, "releases", why)
        })?;
        let path: PathBuf = self.file.directory.join(location).components().collect();
        let is_local_file = match self.table.supervisor {
            _ if self.table.ssh.is_some() || !location.contains('/') => false,
            SupervisorKind::StaticPod | SupervisorKind::Statefulset | SupervisorKind::Container => false,
            SupervisorKind::Command => !looks_like_an_image(location) || path.exists(),
            SupervisorKind::Process | SupervisorKind::Systemd => true,
        };
        Ok((version, if is_local_file { path.display().to_string() } else { location.to_owned() }))
    }
}

/// An image has a tag or a digest, or starts with the host of its registry.
fn looks_like_an_image(location: &str) -> bool {
    let first = location.split('/').next().unwrap_or_default();
    !location.starts_with(['/', '.'])
        && (location.contains([':', '@']) || first.contains('.') || first == "localhost")
}

/// A key that would be ignored. Somebody who wrote it expects it to work.
fn misplaced_key(table: &MemberTable) -> Option<&'static str> {
    let is = |kind: SupervisorKind| table.supervisor == kind;
    let keys = [
        ("flags", table.flags.as_ref().is_some_and(|flags| !flags.is_empty()), is(SupervisorKind::Process)),
        ("config-file", table.config_file.is_some(), is(SupervisorKind::Process)),
        ("working-dir", table.working_dir.is_some(), is(SupervisorKind::Process)),
        ("unit", table.unit.is_some(), is(SupervisorKind::Systemd)),
        ("unit-dir", table.unit_dir.is_some(), is(SupervisorKind::Systemd)),
        ("manifest", table.manifest.is_some(), is(SupervisorKind::StaticPod)),
        ("kubelet-delay", table.kubelet_delay.is_some(), is(SupervisorKind::StaticPod)),
        ("start-command", table.start_command.is_some(), is(SupervisorKind::Command)),
        ("stop-command", table.stop_command.is_some(), is(SupervisorKind::Command)),
        ("status-command", table.status_command.is_some(), is(SupervisorKind::Command)),
        ("pod", table.pod.is_some(), is(SupervisorKind::Statefulset)),
        ("container", table.container.is_some(), is(SupervisorKind::Container)),
        ("engine", table.engine.is_some(), is(SupervisorKind::Container)),
        ("ssh", table.ssh.is_some(), !is(SupervisorKind::Statefulset)),
        ("ssh-options", table.ssh_options.is_some(), table.ssh.is_some()),
        ("sudo", table.sudo == Some(true), table.ssh.is_some()),
        ("tool", table.tool.is_some(), table.ssh.is_some()),
    ];
    keys.into_iter().find(|(_, given, applies)| *given && !applies).map(|(key, ..)| key)
}

fn flags(table: &MemberTable) -> Result<Vec<String>, String> {
    let flags = table.flags.clone().unwrap_or_default();
    let settings = Settings::parse(&flags, []);
    if flags.first().is_some_and(|first| !first.trim().starts_with('-'))
        || settings.0.iter().any(|setting| setting.name.contains(' '))
    {
        return Err("write each as \"--name=value\"".to_owned());
    }
    match settings.0.iter().find(|setting| ClusterFile::is_reserved_flag(&setting.name)) {
        Some(setting) => Err(format!("{setting} is set by etcdctl-plus itself; leave it out")),
        None if table.config_file.is_some() && !flags.is_empty() => {
            Err("etcd ignores flags beside a config file; put them in that file".to_owned())
        }
        None => Ok(flags),
    }
}

fn container_name(text: &str) -> Option<String> {
    let is_valid = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    is_valid.then(|| text.to_owned())
}

fn unit_name(text: &str) -> Option<String> {
    let is_valid = !text.is_empty()
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c));
    is_valid.then(|| format!("{}.service", text.trim_end_matches(".service")))
}
