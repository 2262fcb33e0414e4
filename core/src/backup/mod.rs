//! Backups: taking them, the store's format, and reading them back. docs/format.md specifies what is stored.

mod catalog;
mod changes;
mod clock;
mod codec;
mod copy;
mod create;
mod drill;
mod dump;
mod encryption;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod job;
mod leftovers;
mod manifest;
mod pace;
mod pick;
mod prior;
mod proof;
mod prune;
mod repository;
mod retention;
mod setback;
mod soundness;
mod source;
mod transfer;
mod unpack;
mod verify;

pub use changes::{ChainSummary, Changes, Moment, Point, Range, Timeline};
pub use codec::{Identities, Recipients};
pub use copy::{Copied, Copying};
pub use create::{CreateOptions, create};
pub use drill::{Drill, Etcd, drill};
pub use dump::{DumpOf, Dumped, dump};
pub use job::{Drills, Job, Monitor, Ping, Routine, Schedule, Taken};
pub use manifest::{Backup, BackupId, Label, Manifest};
pub use proof::Proof;
pub use prune::{PrunePlan, Pruned};
pub use repository::{Listing, Repository};
pub use retention::{Policy, Verdict};
pub use setback::Setback;
pub use source::{Source, SourceName};
pub(crate) use transfer::download;
pub use transfer::{Exported, Imported, Saved, export, import, save_snapshot};
pub(crate) use unpack::Unpacked;
pub(crate) use verify::verify_into;
pub use verify::{Verification, snapshot_status, verify, verify_checksum};
