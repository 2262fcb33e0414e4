//! Takes backups of a cluster or a disk, follows its changes, and moves snapshots in and out of a store.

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
mod of_disk;
mod pace;
mod pick;
mod prior;
mod transfer;

pub(crate) use continuity::{has_lost, has_state_of};
pub use copy::{Copied, Copying};
pub use create::{CreateOptions, create};
pub use destination::is_standard_stream;
pub(crate) use dump::live_database;
pub use dump::{DumpOf, Dumped, dump};
pub use files::{Extraction, FileEntry};
pub(crate) use first_state::create_from_first_state;
pub(crate) use follow::{Follower, Lag};
#[cfg(test)]
pub(crate) use follow::{Memory, Packer, Shipper};
#[cfg(any(test, feature = "fuzz"))]
pub(crate) use import::fuzz;
pub use import::{Imported, import};
pub use import::{ImportedFrom, StoreImport, StoreImported};
pub use of_disk::{DiskBackup, create_from_disk};
pub(crate) use of_disk::{DiskOrigin, create_from_database};
pub use transfer::{Exported, Saved, save_snapshot};
pub(crate) use transfer::{download, export_raised};
