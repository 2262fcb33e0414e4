//! The commands that the tool advises, as values. `Display` is the one place that spells them.
//!
//! It adds the flags of this run that say which cluster and which store are meant, so that a command can be pasted.

use std::fmt::{self, Display};

use itertools::Itertools;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::shell::quote;
use crate::{FleetCluster, Guard};

const CLUSTER_FLAG: &str = "--cluster";
/// What `cluster discover` is told to write, if this run has no cluster file. It never replaces a file.
const NEW_CLUSTER_FILE: &str = "cluster.toml";

/// `None` outside the program, where nothing is added.
static GIVEN_FLAGS: RwLock<Option<Vec<GivenFlag>>> = RwLock::new(None);

/// Each holds all that it needs to run as it is printed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Status,
    /// `status`, where only a cluster file lets it answer.
    StatusOfHosts,
    Discover,
    Start,
    Stop,
    Restart,
    Clean,
    Disarm,
    Compact,
    ShowOperation,
    Abandon,
    Recover {
        without: Vec<String>,
        allow: Vec<Guard>,
    },
    /// `reference` is the REF and the point, as `restore` takes them.
    Restore {
        reference: String,
        without: Vec<String>,
    },
    AddMember {
        name: String,
        move_aside: bool,
    },
    RemoveMember(String),
    ReplaceMember(String),
    UpdateMember(String),
    /// With the version to go to.
    Upgrade(String),
    Downgrade(String),
    RollBack,
    CancelDowngrade,
    Backup,
    RunBackups,
    /// With the settings in the cluster file.
    RunJob,
    ListBackups,
    ListDrills,
    Verify,
    Prune,
    Export {
        reference: String,
        file: String,
    },
    SaveSnapshot(String),
    /// With the second store.
    CopyBackups(String),
    ExtractFiles,
    /// With the backup's id.
    DeleteBackup(String),
    Unpin(String),
    /// Both with the REF and the point.
    DiffKeys(String),
    RestoreKeys(String),
    /// With the time to list them from.
    DeletedKeys(String),
    KeyHistory(String),
    /// The help of a command whose arguments only the user knows.
    Help(&'static str),
    /// The words that a journal has recorded for an unfinished operation.
    Finish(String),
    /// With more arguments.
    With(Box<Self>, Vec<String>),
}

/// What a command has to be told, besides the store.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    Nothing,
    /// Endpoints and credentials, or else a cluster file.
    Etcd,
    ClusterFile,
}

/// A flag of this run that every command takes. None holds a secret or a consent.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct GivenFlag {
    /// With its dashes.
    pub name: String,
    /// The name and the value, quoted for a shell.
    pub words: String,
    /// Whether it says how to reach etcd.
    pub is_for_etcd: bool,
}

impl GivenFlag {
    /// Every command that is spelled afterwards carries those of `flags` that it needs.
    pub fn carry(flags: Option<Vec<Self>>) {
        *GIVEN_FLAGS.write() = flags;
    }

    /// For a run whose cluster has another file from now on.
    pub fn carry_cluster_file(path: &str) {
        let mut flags = GIVEN_FLAGS.write();
        let given = flags.iter_mut().flatten().filter(|flag| flag.name == CLUSTER_FLAG);
        given.for_each(|flag| flag.words = format!("{CLUSTER_FLAG} {}", quote(path)));
    }

    pub fn carried() -> Option<Vec<Self>> {
        let mut flags = GIVEN_FLAGS.read().clone()?;
        flags.extend(FleetCluster::current().map(|cluster| Self {
            name: CLUSTER_FLAG.to_owned(),
            words: format!("{CLUSTER_FLAG} {}", quote(cluster.file.display())),
            is_for_etcd: false,
        }));
        Some(flags)
    }
}

impl Command {
    pub fn restore(reference: impl Display) -> Self {
        Self::Restore { reference: reference.to_string(), without: Vec::new() }
    }

    pub fn recover(allow: &[Guard]) -> Self {
        Self::Recover { without: Vec::new(), allow: allow.to_vec() }
    }

    pub fn with(self, arguments: impl IntoIterator<Item = impl Display>) -> Self {
        Self::With(Box::new(self), arguments.into_iter().map(|it| it.to_string()).collect())
    }

    /// What follows the program's name, quoted for a shell.
    pub fn words(&self) -> String {
        let leave_out = |names: &[String]| {
            String::from_iter(names.iter().map(|name| format!(" --without {}", quote(name))))
        };
        let words: &str = match self {
            Self::Status | Self::StatusOfHosts => "status",
            Self::Discover => "cluster discover",
            Self::Start => "cluster start",
            Self::Stop => "cluster stop",
            Self::Restart => "cluster restart",
            Self::Clean => "cluster clean",
            Self::Disarm => "cluster disarm",
            Self::Compact => "cluster defrag --compact",
            Self::ShowOperation => "operation status",
            Self::Abandon => "operation abandon",
            Self::Recover { without, allow } if allow.is_empty() => &format!("recover{}", leave_out(without)),
            Self::Recover { without, allow } => {
                let guards = allow.iter().map(|guard| guard.name()).join(",");
                &format!("recover{} --allow {guards}", leave_out(without))
            }
            Self::Restore { reference, without } => &format!("restore {reference}{}", leave_out(without)),
            Self::AddMember { name, move_aside: false } => &format!("member add {}", quote(name)),
            Self::AddMember { name, .. } => &format!("member add {} --move-aside", quote(name)),
            Self::RemoveMember(name) => &format!("member remove {}", quote(name)),
            Self::ReplaceMember(name) => &format!("member replace {}", quote(name)),
            Self::UpdateMember(name) => &format!("member update {}", quote(name)),
            Self::Upgrade(version) => &format!("upgrade run --to {version}"),
            Self::Downgrade(version) => &format!("downgrade --to {version}"),
            Self::RollBack => "upgrade rollback",
            Self::CancelDowngrade => "downgrade --cancel",
            Self::Backup => "backup create",
            Self::RunBackups => "backup run --continuous",
            Self::RunJob => "backup run",
            Self::ListBackups => "backup list",
            Self::ListDrills => "backup drills",
            Self::Verify => "backup verify",
            Self::Prune => "backup prune",
            Self::Export { reference, file } => &format!("backup export {reference} {}", quote(file)),
            Self::SaveSnapshot(file) => &format!("snapshot save {}", quote(file)),
            Self::CopyBackups(to) => &format!("backup copy --to {}", quote(to)),
            Self::ExtractFiles => "backup files latest --to /",
            Self::DeleteBackup(id) => &format!("backup delete {}", quote(id)),
            Self::Unpin(id) => &format!("backup unpin {}", quote(id)),
            Self::DiffKeys(reference) => &format!("keys diff {reference}"),
            Self::RestoreKeys(reference) => &format!("keys restore {reference}"),
            Self::DeletedKeys(since) => &format!("keys changes --deleted --since {}", quote(since)),
            Self::KeyHistory(key) => &format!("keys history {}", quote(key)),
            Self::Help(command) => &format!("{command} --help"),
            Self::Finish(words) => words,
            Self::With(command, arguments) => {
                &arguments.iter().fold(command.words(), |line, argument| line + " " + &quote(argument))
            }
        };
        words.to_owned()
    }

    fn needs(&self) -> Needs {
        match self {
            Self::With(command, _) => command.needs(),
            Self::Status
            | Self::Discover
            | Self::Backup
            | Self::RunBackups
            | Self::RunJob
            | Self::SaveSnapshot(_)
            | Self::RestoreKeys(_)
            | Self::DiffKeys(_) => Needs::Etcd,
            Self::ListBackups
            | Self::ListDrills
            | Self::Verify
            | Self::Prune
            | Self::Export { .. }
            | Self::CopyBackups(_)
            | Self::ExtractFiles
            | Self::DeleteBackup(_)
            | Self::Unpin(_)
            | Self::DeletedKeys(_)
            | Self::KeyHistory(_)
            | Self::Help(_) => Needs::Nothing,
            _ => Needs::ClusterFile,
        }
    }

    fn sets(&self, flag: &str) -> bool {
        match self {
            Self::With(command, arguments) => arguments.iter().any(|it| it == flag) || command.sets(flag),
            Self::Finish(words) => words.split(' ').any(|word| word == flag),
            _ => false,
        }
    }

    /// The shell line for a run that was given `flags`.
    fn line(&self, flags: &[GivenFlag]) -> String {
        let is_given = |name: &str| flags.iter().any(|flag| flag.name == name);
        let is_of_use = |flag: &&GivenFlag| match self {
            Self::Help(_) => false,
            Self::Discover => flag.name != CLUSTER_FLAG,
            _ => !self.sets(&flag.name) && (!flag.is_for_etcd || self.needs() != Needs::Nothing),
        };
        let carried =
            String::from_iter(flags.iter().filter(is_of_use).map(|flag| format!(" {}", flag.words)));
        let has_endpoints_instead = *self == Self::Compact && is_given("--endpoints");
        if self.needs() != Needs::ClusterFile || is_given(CLUSTER_FLAG) || has_endpoints_instead {
            return format!("etcdctl-plus {}{carried}", self.words());
        }
        let discover = Self::Discover.line(flags);
        format!(
            "{discover} --out {NEW_CLUSTER_FILE} && etcdctl-plus {} --cluster {NEW_CLUSTER_FILE}{carried}",
            self.words()
        )
    }
}

impl Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match GivenFlag::carried() {
            Some(flags) => f.write_str(&self.line(&flags)),
            None => write!(f, "etcdctl-plus {}", self.words()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(command: &Command, given: &[&str]) -> String {
        let flag = |words: &&str| GivenFlag {
            name: words.split(' ').next().unwrap().to_owned(),
            words: (*words).to_owned(),
            is_for_etcd: words.starts_with("--endpoints"),
        };
        command.line(&Vec::from_iter(given.iter().map(flag))).replace("etcdctl-plus ", "")
    }

    #[test]
    fn a_command_gets_the_flags_that_it_needs() {
        let given = ["--store /s", "--cluster c", "--endpoints e"];
        for (command, expected) in [
            (Command::restore("latest"), "restore latest --store /s --cluster c --endpoints e"),
            (
                Command::ReplaceMember("a`b".into()),
                "member replace 'a`b' --store /s --cluster c --endpoints e",
            ),
            (Command::Discover, "cluster discover --store /s --endpoints e"),
            (Command::ListBackups.with(["--store", "/t t"]), "backup list --store '/t t' --cluster c"),
        ] {
            assert_eq!(spelled(&command, &given), expected);
        }
    }

    #[test]
    fn a_missing_cluster_file_is_written_first() {
        let discover = "cluster discover --endpoints e --out cluster.toml";
        for (command, expected) in [
            (Command::Start, &*format!("{discover} && cluster start --cluster cluster.toml --endpoints e")),
            (Command::StatusOfHosts, &format!("{discover} && status --cluster cluster.toml --endpoints e")),
            (Command::Status, "status --endpoints e"),
            (Command::Compact, "cluster defrag --compact --endpoints e"),
        ] {
            assert_eq!(spelled(&command, &["--endpoints e"]), expected);
        }
    }
}
