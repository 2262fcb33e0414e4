//! The jobs that look at or change a cluster.

pub(crate) mod checks;
mod offline;
mod revision;
mod status;

pub use offline::{MemberRestore, Restored, Style, restore_member};
pub use status::{ClusterStatus, MemberReport, status};
