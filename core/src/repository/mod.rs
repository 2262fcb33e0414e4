//! A store and what it holds: manifests, data, changes, proofs, and their retention. docs/format.md specifies them.

mod catalog;
mod changes;
mod checksums;
pub(crate) mod clock;
pub(crate) mod codec;
mod drill_history;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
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

pub use catalog::LATEST;
pub use catalog::{Catalog, Flaw};
pub(crate) use catalog::{Cataloged, History, Placement, RAISED_BY, StoredPoint};
pub(crate) use changes::{Chain, Listed, Marker, SEGMENT_LEN, Seen, Segment, SegmentName, append_change};
pub use changes::{ChainSummary, Changes, Moment, Point, Range, Timeline};
pub(crate) use clock::{TOLERANCE, is_in_order, is_plausible};
pub use codec::CompressionLevel;
pub(crate) use codec::{Chunks, Content, Digests, Encoded, StoredReader};
pub use drill_history::{DrillHistory, DrillRecord};
pub use included::Included;
pub(crate) use included::{Content as FileContent, Item};
pub use layout::Repository;
pub(crate) use layout::{Entry, data_key};
pub(crate) use manifest::StoredData;
pub use manifest::{Backup, BackupId, Label, Manifest};
pub use proof::Proof;
pub use prune::{PrunePlan, Pruned};
pub(crate) use rebuild::RebuiltFrom;
pub(crate) use restore_point::{RestorePoint, RestorePoints};
pub use retention::{Policy, Verdict};
