//! The commands that the tool advises, as values. `Display` is the one place that spells them.

use std::fmt::{self, Display};

use crate::Guard;
use crate::shell::quote;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Status,
    Start,
    Stop,
    Create,
    Clean,
    Disarm,
    Compact,
    Abandon,
    Backup,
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
    /// The words that a journal has recorded for an unfinished operation.
    Finish(String),
}

impl Command {
    /// What follows the program's name, quoted for a shell.
    pub(crate) fn words(&self) -> String {
        let leave_out = |names: &[String]| {
            String::from_iter(names.iter().map(|name| format!(" --without {}", quote(name))))
        };
        match self {
            Self::Status => "status".to_owned(),
            Self::Start => "cluster start".to_owned(),
            Self::Stop => "cluster stop".to_owned(),
            Self::Create => "cluster create".to_owned(),
            Self::Clean => "cluster clean".to_owned(),
            Self::Disarm => "cluster disarm".to_owned(),
            Self::Compact => "cluster defrag --compact".to_owned(),
            Self::Abandon => "operation abandon".to_owned(),
            Self::Backup => "backup create".to_owned(),
            Self::Recover { without, allow } if allow.is_empty() => format!("recover{}", leave_out(without)),
            Self::Recover { without, allow } => {
                let guards = Vec::from_iter(allow.iter().map(|guard| guard.name())).join(",");
                format!("recover{} --allow {guards}", leave_out(without))
            }
            Self::Restore { reference, without } => {
                format!("restore {reference}{} --cluster", leave_out(without))
            }
            Self::AddMember { name, move_aside: false } => format!("member add {}", quote(name)),
            Self::AddMember { name, .. } => format!("member add {} --move-aside", quote(name)),
            Self::RemoveMember(name) => format!("member remove {}", quote(name)),
            Self::ReplaceMember(name) => format!("member replace {}", quote(name)),
            Self::UpdateMember(name) => format!("member update {}", quote(name)),
            Self::Finish(words) => words.clone(),
        }
    }
}

impl Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "etcdctl-plus {}", self.words())
    }
}
