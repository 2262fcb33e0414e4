//! Continuous backup: the changes between full backups. docs/reference/format.md specifies what is stored.
//!
//! A *segment* holds whole revisions. A *chain* is one full backup and the segments that follow on from it;
//! it needs nothing else to be restored, and is deleted as one.

mod chain;
#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod header;
mod merge;
mod name;
mod point;
mod read;
mod screen;
mod segment;
mod spool;
#[cfg(test)]
mod tests;
mod timeline;
mod upkeep;

pub use chain::{Chain, ChainSummary, Changes, Listed, Moment};
pub(crate) use name::SEGMENTS;
pub use name::{Marker, SegmentName};
pub use point::Point;
pub use read::{RecordedKeys, Seen};
pub(crate) use screen::Rejected;
pub use segment::{SEGMENT_LEN, Segment, append_change};
pub(crate) use spool::Spool;
pub use timeline::{Range, Timeline};
