//! A store and what it holds: manifests, data, changes, proofs, and their retention.
//!
//! Data is written first and its manifest last, and deletion runs in reverse. Which backup is good, the latest, or
//! whose, is answered by the [`Catalog`] alone.
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod backup;
mod backup_id;
mod catalog;
mod changes;
mod checksums;
pub mod clock;
pub mod codec;
mod copy;
mod drill_history;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod included;
mod layout;
mod leftovers;
mod logged;
mod manifest;
mod proof;
mod prune;
mod rebuild;
mod removal;
mod restore_point;
mod retention;
mod signing;
pub mod source;
mod thrift;

pub use backup::Backup;
pub use backup_id::BackupId;
pub use catalog::{Catalog, Cataloged, Flaw, History, LATEST, Outline, Placement, RAISED_BY, StoredPoint};
pub use changes::{
    Chain, ChainSummary, Changes, Listed, Marker, Moment, Point, Range, RecordedKeys, SEGMENT_LEN, Seen,
    Segment, SegmentName, Timeline, append_change,
};
pub use clock::{TOLERANCE, is_in_order, is_plausible};
pub use codec::stored::StoredData;
pub use codec::{Chunks, CompressionLevel, Encoded, StoredReader};
pub(crate) use codec::{Content, Digests};
pub use copy::copy_signatures;
pub use drill_history::{DrillHistory, DrillRecord};
pub use included::{Content as FileContent, Included, Item};
pub use layout::{CLAIMS, Entry, Repository, data_key};
pub use manifest::{Label, Manifest};
pub use proof::Proof;
pub use prune::{PrunePlan, Pruned};
pub use rebuild::RebuiltFrom;
pub use removal::Deletion;
pub use restore_point::{RestorePoint, RestorePoints};
pub use retention::{Policy, Verdict};
pub use signing::{SignPlan, Signed, Signers, SigningKey, Trust};
