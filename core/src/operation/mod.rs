//! The jobs that look at or change a cluster. Each is planned as a value, which is then printed, confirmed and run.

pub(crate) mod checks;
pub(crate) mod clean;
mod cluster;
mod committed;
mod condition;
pub(crate) mod defrag;
pub(crate) mod diagnosis;
mod discover;
mod journal;
mod live;
pub(crate) mod membership;
mod offline;
mod own_backups;
pub(crate) mod power;
pub(crate) mod rebuild;
mod releases;
mod revision;
mod runner;
mod status;
pub(crate) mod unfinished;
pub(crate) mod version;

pub(crate) use cluster::Env;
pub use cluster::Site;
pub use diagnosis::{Check, Diagnosis, Problem, Urgency};
pub use discover::{Discovered, Discovery, discover, discover_with_recipients};
pub use offline::{MemberRestore, Restored, Style, restore_member};
pub use rebuild::{ClusterRestore, Recovery};
pub use runner::{MovedAside, Outcome, Prepared};
pub use status::{ClusterStatus, MemberReport, status};
pub use unfinished::HostsStatus;
pub use version::{CheckReport, DowngradeMethod, UpgradeMethod, UpgradeStanding, check_endpoints};

pub use crate::compat::*;

/// A flag as part of the command that a journal records, or nothing if it was not given.
fn flag(name: &str, value: &Option<impl std::fmt::Display>) -> String {
    value.as_ref().map_or(String::new(), |value| format!(" --{name} {}", crate::shell::quote(value)))
}
