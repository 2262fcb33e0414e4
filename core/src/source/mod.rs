//! What a REF names, and how it becomes a verified database in a file.

mod fallback;
mod reference;
mod unpack;
mod verify;

pub use reference::{Source, SourceName};
pub(crate) use unpack::Unpacked;
pub use verify::{Drill, Verification, require_fresh, snapshot_status, verify, verify_all, verify_checksum};
pub(crate) use verify::{verify_into, verify_unpacked, with_all_changes};
