//! Turns a source into a member's directory.

mod build;
pub(crate) mod checks;
mod drill;
mod if_empty;
mod offline;
mod old_member;
pub(crate) mod revision;
mod static_pod;

pub(crate) use build::{DbFile, NewCluster};
pub use drill::{Etcd, drill};
pub use if_empty::{IfEmpty, Untouched, member_of_variables, restore_if_empty};
pub use offline::{MemberRestore, Restored, Style, restore_member};
pub(crate) use revision::DEFAULT_BUMP;
pub use revision::export;
pub use static_pod::member_of_static_pod;
