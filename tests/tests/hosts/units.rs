//! Clusters under the stand-in for systemd, with units as distributions and guides write them.

use std::fs;
use std::path::PathBuf;

use etcdplus_tests::stand_ins::Systemd;
use etcdplus_tests::{Command, Etcd, Layout, Member, Setup, Site};

use crate::story::Hosts;
use crate::{path_with, text};

#[derive(Clone, Copy)]
pub(crate) enum Style {
    /// Variables in an environment file, and a variable that holds more flags.
    Debian,
    ConfigFile,
    /// Flags inside `bash -c`.
    Wrapped,
    /// Flags on continued lines, with a comment among them.
    Flags,
}

pub(crate) struct Units {
    pub(crate) systemd: Systemd,
    pub(crate) site: Site,
    pub(crate) layout: Layout,
}

impl Units {
    /// One member for each style. The units name the binary of `packaged`, and bootstrap a new cluster.
    pub(crate) fn install(setup: Setup, styles: &[Style], packaged: Etcd) -> Self {
        let layout = setup.layout();
        let systemd = Systemd::start(&layout.dir().join("systemd"));
        let mut site = Site::of(&layout);
        for (index, (member, &style)) in layout.members.iter().zip(styles).enumerate() {
            let service = service(style, member, &layout.initial_cluster(), packaged);
            let unit =
                format!("[Unit]\nDescription=etcd\n\n[Service]\nType=notify\nRestart=always\n{service}\n");
            systemd.install(&unit_name(index), &unit);
            site = site.unset(index, "flags").set(index, "supervisor", "systemd");
            site = site.set(index, "unit", format!("etcd-m{index}")).set(
                index,
                "unit-dir",
                text(systemd.unit_dir()),
            );
        }
        Self { systemd, site, layout }
    }

    /// Writes a drop-in of the user's, and does not reload.
    pub(crate) fn add_drop_in(&self, index: usize, name: &str, lines: &str) {
        fs::create_dir_all(self.drop_ins(index)).unwrap();
        fs::write(self.drop_ins(index).join(name), format!("[Service]\n{lines}\n")).unwrap();
    }

    pub(crate) fn drop_ins(&self, index: usize) -> PathBuf {
        self.systemd.unit_dir().join(format!("{}.d", unit_name(index)))
    }

    /// The flags, the variables and the config file that a member's etcd really runs with.
    pub(crate) fn running_settings(&self, index: usize) -> String {
        let pid = self.systemd.pid(&unit_name(index)).unwrap();
        let read =
            |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap().replace('\0', "\n");
        let given = read("cmdline") + &read("environ");
        let config = given.lines().filter_map(|line| line.strip_prefix("--config-file=")).next_back();
        config.map_or(given.clone(), |path| fs::read_to_string(path).unwrap())
    }
}

impl Hosts for Units {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn command(&self, words: &str) -> Command {
        self.site.command(words).env("PATH", path_with(&self.systemd.bin_dir()))
    }

    fn power_off(&self) {
        self.systemd.power_off();
    }

    fn boot(&self) {
        self.systemd.boot();
    }

    fn runs_anything(&self) -> bool {
        (0..self.layout.members.len()).any(|index| self.systemd.pid(&unit_name(index)).is_some())
    }
}

pub(crate) fn unit_name(index: usize) -> String {
    format!("etcd-m{index}.service")
}

fn service(style: Style, member: &Member, initial_cluster: &str, packaged: Etcd) -> String {
    let (etcd, host) = (text(packaged.etcd_path()), text(member.host_dir()));
    let mut flags = member.flags();
    flags.extend([format!("--initial-cluster={initial_cluster}"), "--initial-cluster-state=new".to_owned()]);
    let pairs = |flags: &[String], line: fn(&str, &str) -> String| -> String {
        flags
            .iter()
            .map(|flag| flag[2..].split_once('=').unwrap())
            .map(|(name, value)| line(name, value))
            .collect()
    };
    match style {
        Style::Debian => {
            let (as_flags, as_variables): (Vec<String>, Vec<String>) =
                flags.into_iter().partition(|flag| flag.contains("listen-"));
            let variables = pairs(&as_variables, |name, value| {
                format!("ETCD_{}=\"{value}\"\n", name.to_uppercase().replace('-', "_"))
            });
            let file =
                format!("# ETCD_NAME=\"default\"\n{variables}DAEMON_ARGS={}\n", as_flags.join(" \\\n  "));
            fs::write(format!("{host}/etcd-{}", member.name), file).unwrap();
            format!(
                "Environment=DAEMON_ARGS=\nEnvironment=ETCD_NAME=%H\nEnvironment=ETCD_DATA_DIR={host}/default\n\
                 EnvironmentFile=-{host}/%p\n#ExecStart=/bin/false\nExecStart={etcd} $DAEMON_ARGS"
            )
        }
        Style::ConfigFile => {
            // As in the sample file of those minors. Without its quotes, etcd takes it for a boolean.
            flags.extend((packaged < Etcd::V3_6).then(|| "--proxy='off'".to_owned()));
            fs::write(format!("{host}/etcd.yml"), pairs(&flags, |name, value| format!("{name}: {value}\n")))
                .unwrap();
            format!("WorkingDirectory={host}\nExecStart={etcd} --config-file={host}/etcd.yml")
        }
        Style::Wrapped => format!(
            "Environment=MEMBER={}\nExecStart=/bin/bash -c \"GOMAXPROCS=$(nproc) {etcd} --name=\\\"${{MEMBER}}\\\" {}\"",
            member.name,
            flags[1..].join(" ")
        ),
        Style::Flags => {
            let lines = pairs(&flags, |name, value| match value {
                "true" => format!("  --{name} \\\n"),
                _ => format!("  --{name} {value} \\\n"),
            });
            format!("ExecStart={etcd} \\\n  # --log-level debug \\\n{lines}  --log-outputs stderr")
        }
    }
}
