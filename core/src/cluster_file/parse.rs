//! Checks a cluster file. Every error gives the line and the key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::Spanned;

use super::schema::{Document, MemberTable, Releases, SupervisorKind};
use super::{ClusterFile, MemberSpec, SshSpec, SupervisorSpec};
use crate::client::{ConnectOptions, kubeadm};
use crate::datadir::InitialCluster;
use crate::error::IoContext;
use crate::release::{Settings, Version};
use crate::{Error, Result, files};

const FORMAT: u32 = 1;
const DEFAULT_UNIT_DIR: &str = "/etc/systemd/system";
/// The kubelet's `fileCheckFrequency`.
const DEFAULT_KUBELET_DELAY: Duration = Duration::from_secs(20);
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
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path)
            .map_err(|error| error.or_next("write one with `etcdctl-plus cluster discover`"))?;
        let directory = std::path::absolute(files::parent_of(path)).cannot("find", path)?;
        Parser { path, text: &text, directory }.parse()
    }

    pub(crate) fn is_reserved_flag(name: &str) -> bool {
        RESERVED_FLAGS.contains(&name)
    }
}

struct Parser<'a> {
    path: &'a Path,
    text: &'a str,
    directory: PathBuf,
}

impl Parser<'_> {
    fn parse(&self) -> Result<ClusterFile> {
        let document: Document = toml::from_str(self.text).map_err(|error| self.syntax_error(&error))?;
        if *document.version.get_ref() != FORMAT {
            return Err(self.error_at(
                document.version.span().start,
                "version",
                format!("this tool reads version {FORMAT} only"),
            ));
        }
        let mut members: Vec<MemberSpec> = Vec::new();
        for table in &document.members {
            let member = self.member(table, &document.releases)?;
            if let Some((other, key)) = members.iter().find_map(|other| Some((other, clash(other, &member)?)))
            {
                return Err(self.error_in(
                    table.span(),
                    key,
                    format!("it is the same as that of member {}", other.name),
                ));
            }
            members.push(member);
        }
        if members.is_empty() {
            return Err(self.error_in(0..0, "members", "there is none"));
        }
        if let Some(last) = document.members.last().filter(|_| members.iter().all(MemberSpec::is_standby)) {
            return Err(self.error_in(last.span(), "learner", "at least one member must vote"));
        }
        if let Some(flaw) = document.store.as_deref().and_then(flaw_of_path) {
            return Err(self.error_in(0..0, "store", flaw));
        }
        let client = document.client.unwrap_or_default();
        let local = |path: Option<String>| path.map(|path| self.directory.join(path));
        let store = document.store.map(|store| match store.contains("://") {
            true => store,
            false => self.directory.join(store).display().to_string(),
        });
        Ok(ClusterFile {
            path: self.path.to_owned(),
            store,
            recipients: document.recipients,
            connect: ConnectOptions {
                endpoints: members.iter().map(|member| member.client_url.clone()).collect(),
                cacert: local(client.cacert),
                cert: local(client.cert),
                key: local(client.key),
                ..ConnectOptions::default()
            },
            user: client.user,
            password_file: local(client.password_file),
            members,
        })
    }

    fn member(&self, spanned: &Spanned<MemberTable>, shared_releases: &Releases) -> Result<MemberSpec> {
        let table = spanned.get_ref();
        let error = |key: &str, why: &dyn std::fmt::Display| self.error_in(spanned.span(), key, why);
        let name = table.name.trim();
        if name.is_empty() || name.contains(|c: char| c == ',' || c == '=' || c.is_control()) {
            return Err(error("name", &"a name is not empty, and holds no comma or equals sign"));
        }
        for (key, url, others_key, others) in [
            ("client-url", &table.client_url, "other-client-urls", &table.other_client_urls),
            ("peer-url", &table.peer_url, "other-peer-urls", &table.other_peer_urls),
        ] {
            if url.contains(',') {
                return Err(error(key, &format_args!("it is one URL; list the others in `{others_key}`")));
            }
            InitialCluster::new([(name, url.as_str())]).map_err(|why| error(key, &why))?;
            InitialCluster::new(others.iter().chain([url]).map(|url| (name, url.as_str())))
                .map_err(|why| error(others_key, &why))?;
        }
        let path = |key: &str, text: &str| match flaw_of_path(text) {
            Some(flaw) => Err(error(key, &flaw)),
            _ if table.ssh.is_some() && Path::new(text).is_relative() => {
                Err(error(key, &"a path on another host must be absolute"))
            }
            _ => Ok(self.directory.join(text).components().collect::<PathBuf>()),
        };
        if let Some(key) = misplaced_key(table) {
            return Err(error(key, &"it does not apply to this member's supervisor, or it needs `ssh`"));
        }
        let directory = if table.ssh.is_some() { PathBuf::from("/") } else { self.directory.clone() };
        let required = |key: &str, value: &Option<String>| {
            value.clone().ok_or_else(|| error(key, &"this supervisor needs it"))
        };
        let supervisor = match table.supervisor {
            SupervisorKind::Process => {
                let flags = table.flags.clone().unwrap_or_default();
                check_flags(&flags).map_err(|why| error("flags", &why))?;
                if table.config_file.is_some() && !flags.is_empty() {
                    return Err(error(
                        "flags",
                        &"etcd ignores flags beside a config file; put them in that file",
                    ));
                }
                SupervisorSpec::Process {
                    flags,
                    config_file: table
                        .config_file
                        .as_deref()
                        .map(|text| path("config-file", text))
                        .transpose()?,
                    directory: table
                        .working_dir
                        .as_deref()
                        .map_or(Ok(directory), |text| path("working-dir", text))?,
                }
            }
            SupervisorKind::Systemd => SupervisorSpec::Systemd {
                unit: unit_name(table.unit.as_deref().unwrap_or("etcd"))
                    .ok_or_else(|| error("unit", &"it is not a unit's name"))?,
                unit_dir: path("unit-dir", table.unit_dir.as_deref().unwrap_or(DEFAULT_UNIT_DIR))?,
            },
            SupervisorKind::StaticPod => SupervisorSpec::StaticPod {
                manifest: path("manifest", table.manifest.as_deref().unwrap_or(kubeadm::MANIFEST))?,
                delay: table
                    .kubelet_delay
                    .as_deref()
                    .map_or(Ok(DEFAULT_KUBELET_DELAY), humantime::parse_duration)
                    .map_err(|why| error("kubelet-delay", &why))?,
            },
            SupervisorKind::Command => SupervisorSpec::Command {
                start: required("start-command", &table.start_command)?,
                stop: required("stop-command", &table.stop_command)?,
                status: table.status_command.clone(),
                directory,
            },
        };
        let ssh = table.ssh.as_deref().map(str::trim).map(|destination| SshSpec {
            destination: destination.to_owned(),
            options: table.ssh_options.clone().unwrap_or_default(),
            sudo: table.sudo.unwrap_or(false),
            tool: table.tool.clone(),
        });
        if ssh.as_ref().is_some_and(|ssh| {
            ssh.destination.is_empty() || ssh.destination.starts_with('-') || ssh.destination.contains(' ')
        }) {
            return Err(error(
                "ssh",
                &"it is one destination, such as root@cp1; options go in `ssh-options`",
            ));
        }
        let is_local_file = |location: &str| match table.supervisor {
            _ if table.ssh.is_some() || !location.contains('/') => false,
            SupervisorKind::StaticPod => false,
            SupervisorKind::Command => {
                !looks_like_an_image(location) || self.directory.join(location).exists()
            }
            SupervisorKind::Process | SupervisorKind::Systemd => true,
        };
        let mut releases = self.releases(shared_releases, is_local_file)?;
        releases.extend(self.releases(&table.releases, is_local_file)?);
        let trimmed = |urls: &[String]| urls.iter().map(|url| url.trim().to_owned()).collect();
        Ok(MemberSpec {
            name: name.to_owned(),
            client_url: table.client_url.trim().to_owned(),
            peer_url: table.peer_url.trim().to_owned(),
            other_client_urls: trimmed(&table.other_client_urls),
            other_peer_urls: trimmed(&table.other_peer_urls),
            is_learner: table.learner,
            data_dir: path("data-dir", &table.data_dir)?,
            wal_dir: table.wal_dir.as_deref().map(|text| path("wal-dir", text)).transpose()?,
            supervisor,
            ssh,
            releases,
        })
    }

    fn releases(
        &self,
        table: &Releases,
        is_local_file: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<Version, String>> {
        let release = |(key, value): (&String, &Spanned<toml::Value>)| {
            let version = key.parse::<Version>().ok().filter(|version| version.patch.is_some());
            match (version, value.get_ref().as_str().map(str::trim)) {
                (Some(version), Some(path)) if is_local_file(path) => Ok((
                    version,
                    self.directory.join(path).components().collect::<PathBuf>().display().to_string(),
                )),
                (Some(version), Some(location)) if !location.is_empty() => Ok((version, location.to_owned())),
                _ => Err(self.error_at(
                    value.span().start,
                    "releases",
                    "write a whole version in quotes, as in \"3.5.30\" = \"/opt/etcd\"",
                )),
            }
        };
        table.iter().map(release).collect()
    }

    /// Never quotes a value, since somebody may have put a password there.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(self.line_of(offset) - 1).unwrap_or_default();
        match line.split_once('=') {
            Some((key, _)) if !error.message().starts_with("missing field") => {
                self.error_at(offset, key.trim(), error.message())
            }
            _ => Error::usage(format!(
                "{}, line {}: {}",
                self.path.display(),
                self.line_of(offset),
                error.message()
            )),
        }
    }

    /// About a key in the table that starts at `span`, or about the table if it lacks that key.
    fn error_in(&self, span: Range<usize>, key: &str, why: impl std::fmt::Display) -> Error {
        let mut offset = span.start;
        let lines = self.text.get(span.start..).unwrap_or_default().split_inclusive('\n');
        for line in lines
            .enumerate()
            .take_while(|(number, line)| *number == 0 || !line.trim_start().starts_with('['))
            .map(|(_, line)| line)
        {
            if line.split_once('=').is_some_and(|(name, _)| name.trim() == key) {
                return self.error_at(offset, key, why);
            }
            offset += line.len();
        }
        self.error_at(span.start, key, why)
    }

    fn error_at(&self, offset: usize, key: &str, why: impl std::fmt::Display) -> Error {
        Error::usage(format!("{}, line {}, key `{key}`: {why}", self.path.display(), self.line_of(offset)))
    }

    fn line_of(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}

/// Taken literally, each of these would name a directory that nobody meant.
fn flaw_of_path(text: &str) -> Option<&'static str> {
    let flaws = [
        (text.is_empty(), "it is empty"),
        (text.trim() != text, "it starts or ends with a space"),
        (text.starts_with(['~', '$']), "`~` and variables are not expanded; write the whole path"),
    ];
    flaws.into_iter().find(|(applies, _)| *applies).map(|(_, flaw)| flaw)
}

/// An image has a tag or a digest, or starts with the host of its registry.
fn looks_like_an_image(location: &str) -> bool {
    let first = location.split('/').next().unwrap_or_default();
    !location.starts_with(['/', '.'])
        && (location.contains([':', '@']) || first.contains('.') || first == "localhost")
}

/// The key in which two members must differ, and do not.
fn clash(a: &MemberSpec, b: &MemberSpec) -> Option<&'static str> {
    let same_host = a.shares_host_with(b);
    let same_service = match (&a.supervisor, &b.supervisor) {
        (SupervisorSpec::Systemd { unit: ours, .. }, SupervisorSpec::Systemd { unit: theirs, .. })
            if ours == theirs =>
        {
            Some("unit")
        }
        (
            SupervisorSpec::StaticPod { manifest: ours, .. },
            SupervisorSpec::StaticPod { manifest: theirs, .. },
        ) if ours == theirs => Some("manifest"),
        _ => None,
    };
    let same = [
        ("name", a.name == b.name),
        ("client-url", a.client_url == b.client_url),
        ("peer-url", a.peer_url == b.peer_url),
        ("other-peer-urls", a.peer_urls().iter().any(|url| b.peer_urls().contains(url))),
        ("data-dir", same_host && a.data_dir == b.data_dir),
        ("wal-dir", same_host && a.wal_dir.is_some() && a.wal_dir == b.wal_dir),
    ];
    same.into_iter().find(|(_, same)| *same).map(|(key, _)| key).or(same_service.filter(|_| same_host))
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
        ("ssh-options", table.ssh_options.is_some(), table.ssh.is_some()),
        ("sudo", table.sudo == Some(true), table.ssh.is_some()),
        ("tool", table.tool.is_some(), table.ssh.is_some()),
    ];
    keys.into_iter().find(|(_, given, applies)| *given && !applies).map(|(key, ..)| key)
}

fn check_flags(flags: &[String]) -> Result<(), String> {
    let settings = Settings::parse(flags, []);
    if flags.first().is_some_and(|first| !first.trim().starts_with('-'))
        || settings.0.iter().any(|setting| setting.name.contains(' '))
    {
        return Err("write each as \"--name=value\"".to_owned());
    }
    match settings.0.iter().find(|setting| ClusterFile::is_reserved_flag(&setting.name)) {
        Some(setting) => Err(format!("{setting} is set by etcdctl-plus itself; leave it out")),
        None => Ok(()),
    }
}

fn unit_name(text: &str) -> Option<String> {
    let is_valid = !text.is_empty()
        && !text.starts_with('-')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c));
    is_valid.then(|| format!("{}.service", text.trim_end_matches(".service")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"version = 1
store = "backups"

[releases]
"3.5.30" = "bin/etcd"

[[members]]
name = "m0"
client-url = "http://127.0.0.1:1"
peer-url = "http://127.0.0.1:2"
data-dir = "m0"
supervisor = "process"

[[members]]
name = "m1"
client-url = "http://127.0.0.1:3"
peer-url = "http://127.0.0.1:4"
data-dir = "/var/lib/etcd"
supervisor = "static-pod"
ssh = "root@cp1"
"#;

    fn parse(text: &str) -> Result<ClusterFile> {
        Parser { path: Path::new("c.toml"), text, directory: "/site".into() }.parse()
    }

    #[test]
    fn relative_paths_count_from_the_file_but_images_are_left_alone() {
        let file = parse(FILE).unwrap();
        assert_eq!(file.store.as_deref(), Some("/site/backups"));
        assert_eq!(file.members[0].data_dir, Path::new("/site/m0"));
        let locations: Vec<&String> =
            file.members.iter().flat_map(|member| member.releases.values()).collect();
        assert_eq!(locations, ["/site/bin/etcd", "bin/etcd"]);
    }

    #[test]
    fn an_image_is_left_to_the_start_command() {
        let file = FILE.replace("\"process\"", "\"command\"\nstart-command = \"a\"\nstop-command = \"b\"");
        for (given, meant) in [("quay.io/coreos/etcd", ""), ("bitnami/etcd:3.5", ""), ("bin/etcd", "/site/")]
        {
            let parsed = parse(&file.replace("bin/etcd", given)).unwrap();
            assert_eq!(parsed.members[0].releases.values().next(), Some(&format!("{meant}{given}")));
        }
    }

    #[test]
    fn errors_give_the_line_and_the_key() {
        for (from, to, expected) in [
            ("version = 1", "version = 2", "line 1, key `version`"),
            ("\"3.5.30\" =", "3.5.30 =", "line 5, key `releases`"),
            ("data-dir = \"m0\"", "data_dir = \"m0\"", "line 11, key `data_dir`: unknown field"),
            ("data-dir = \"m0\"\n", "", "line 7: missing field `data-dir`"),
            ("\"process\"", "\"docker\"", "line 12, key `supervisor`"),
            ("\"process\"", "\"command\"", "line 7, key `start-command`"),
            ("\"process\"", "\"process\"\nflags = [\"--force-new-cluster\"]", "line 13, key `flags`"),
            ("\"m1\"", "\"m0\"", "line 15, key `name`"),
            ("http://127.0.0.1:4", "127.0.0.1:4", "line 17, key `peer-url`"),
            ("/var/lib/etcd", "etcd", "line 18, key `data-dir`"),
            ("\"backups\"", "\"~/backups\"", "line 2, key `store`"),
            ("/var/lib/etcd", "/var/lib/etcd ", "line 18, key `data-dir`"),
            ("http://127.0.0.1:4", "http://127.0.0.1:4,http://h:4", "list the others in `other-peer-urls`"),
            ("ssh = \"root@cp1\"", "other-peer-urls = [\"h:4\"]", "line 20, key `other-peer-urls`"),
            ("ssh = \"root@cp1\"", "other-peer-urls = [\"http://127.0.0.1:2\"]", "that of member m0"),
            ("\"process\"", "\"process\"\nflags = [\"--a\"]\nconfig-file = \"c\"", "line 13, key `flags`"),
            ("supervisor =", "learner = true\nsupervisor =", "at least one member must vote"),
            ("root@cp1", "-oProxyCommand=x", "line 20, key `ssh`"),
            ("ssh = \"root@cp1\"", "unit = \"etcd\"", "line 20, key `unit`"),
        ] {
            let message = parse(&FILE.replace(from, to)).unwrap_err().message;
            assert!(message.contains(expected), "{to}: {message}");
        }
    }

    #[test]
    fn a_password_in_the_file_is_refused_and_not_repeated() {
        let message = parse(&FILE.replace("[releases]", "[client]\npassword = \"hunter2\"\n[releases]"))
            .unwrap_err()
            .message;
        assert!(message.contains("password-file") && !message.contains("hunter2"), "{message}");
    }
}
