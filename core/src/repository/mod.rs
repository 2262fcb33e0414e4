//! A store and what it holds: manifests, data, changes, proofs, and their retention. docs/format.md specifies them.

mod catalog;
mod changes;
pub(crate) mod clock;
pub(crate) mod codec;
mod drill_history;
mod encryption;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod included;
mod layout;
mod leftovers;
mod logged;
mod manifest;
mod newest_good;
mod proof;
mod prune;
mod restore_point;
mod retention;
mod setback;

pub(crate) use catalog::{LATEST, refuse_interleaved};
pub(crate) use changes::{Chain, Marker, SEGMENT_LEN, Seen, Segment, SegmentName, append_change};
pub use changes::{ChainSummary, Changes, Moment, Point, Range, Timeline};
pub(crate) use clock::{TOLERANCE, is_in_order, is_plausible};
pub use codec::CompressionLevel;
pub(crate) use codec::{Chunks, Content, Digests, Encoded, StoredReader};
pub use drill_history::{DrillHistory, DrillRecord};
pub(crate) use encryption::not_encrypted;
pub use included::Included;
pub(crate) use included::{Content as FileContent, Item, best_files};
pub(crate) use layout::{Entry, data_key, data_keys};
pub use layout::{Listing, Repository};
pub(crate) use manifest::StoredData;
pub use manifest::{Backup, BackupId, Label, Manifest};
pub use proof::Proof;
pub use prune::{PrunePlan, Pruned};
pub(crate) use restore_point::{RestorePoint, RestorePoints};
pub use retention::{Policy, Verdict};
pub use setback::Setback;
pub(crate) use setback::reference_to;
