//! The jobs that look at or change a cluster. Each is planned as a value, which is then printed, confirmed and run.

pub(crate) mod checks;
mod clean;
mod cluster;
mod committed;
mod condition;
mod defrag;
mod diagnosis;
mod discover;
mod journal;
mod live;
mod membership;
mod offline;
mod own_backups;
mod power;
mod rebuild;
mod releases;
mod revision;
mod runner;
mod status;
mod unfinished;
mod version;

pub use clean::clean;
pub use cluster::Site;
pub use defrag::defrag;
pub use diagnosis::{Check, Diagnosis, Problem, Urgency, diagnose};
pub use discover::{Discovered, Discovery, discover, discover_with_recipients};
pub use membership::{add_member, disarm, heal, remove_member, replace_member, update_member};
pub use offline::{MemberRestore, Restored, Style, restore_member};
pub use power::{start, stop};
pub use rebuild::{ClusterRestore, Recovery, clone_cluster, create, recover, restore_cluster};
pub use runner::{MovedAside, Outcome, Prepared};
pub use status::{ClusterStatus, MemberReport, status};
pub use unfinished::{HostsStatus, abandon, hosts_status};
pub use version::{
    CheckReport, DowngradeMethod, UpgradeMethod, UpgradeStanding, cancel_downgrade, check_endpoints,
    check_upgrade, downgrade, rollback, upgrade,
};

/// A flag as part of the command that a journal records, or nothing if it was not given.
fn flag(name: &str, value: &Option<impl std::fmt::Display>) -> String {
    value.as_ref().map_or(String::new(), |value| format!(" --{name} {}", crate::shell::quote(value)))
}
