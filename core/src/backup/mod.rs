//! Backups: taking them, the store's format, and reading them back. docs/format.md specifies what is stored.

mod catalog;
mod changes;
mod codec;
mod create;
mod manifest;
mod pick;
mod repository;
mod source;
mod transfer;
mod verify;

pub use changes::{ChainSummary, Changes, Follower, Lag, Moment, Point, Range, Timeline};
pub use codec::{Identities, Recipients};
pub use create::{CreateOptions, create};
pub use manifest::{Backup, BackupId, Label, Manifest};
pub use repository::{Listing, Repository};
pub(crate) use source::Unpacked;
pub use source::{Source, SourceName};
pub use transfer::{Exported, Imported, Saved, export, import, save_snapshot};
pub use verify::{Verification, snapshot_status, verify};
