//! Takes backups, follows changes, moves snapshots in and out of a store, and restores one member.
//!
//! It never stops or starts a member of the cluster. A source is verified before anything is built from it.
#![warn(clippy::unwrap_used, clippy::expect_used)]

pub mod boot;
mod candidate;
mod compare;
mod continuity;
mod copy;
mod create;
mod destination;
mod dump;
mod files;
mod first_state;
mod follow;
mod import;
pub mod job;
pub mod monitoring;
mod of_disk;
mod options;
mod pace;
mod pick;
mod prior;
pub mod protection;
pub mod restore;
mod transfer;

pub use continuity::has_lost;
pub(crate) use continuity::has_state_of;
pub use copy::{Copied, Copying};
pub use create::create;
pub use destination::is_standard_stream;
pub use dump::{DumpOf, Dumped, dump, live_database};
pub use files::{Extraction, FileEntry};
pub use first_state::create_from_first_state;
pub use follow::{Follower, Lag, Memory, Packer, Shipper};
#[cfg(feature = "fuzz")]
pub use import::fuzz;
pub use import::{Imported, ImportedFrom, StoreImport, StoreImported, import};
pub use of_disk::{DiskBackup, DiskOrigin, create_from_database, create_from_disk};
pub use options::CreateOptions;
pub(crate) use transfer::export_raised;
pub use transfer::{Exported, Saved, download, save_snapshot};
