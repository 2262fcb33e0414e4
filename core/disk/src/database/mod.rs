//! etcd's buckets on top of bbolt: revisions, leases, auth, membership and hashes.

mod auth;
mod backend;
pub mod bucket;
mod census;
mod content;
pub mod dump;
mod fingerprint;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod hash;
mod inspection;
mod keyspace;
mod live_keys;
mod live_records;
mod outline;
mod pack;
mod records;
mod replay;
mod replica;
mod rescue;
mod retarget;
mod rewrite;
mod summary;
mod tail;

pub use auth::AuthState;
pub(crate) use backend::PAGE_SIZE;
pub use backend::{Counts, Database};
pub use census::Census;
pub use content::Content;
pub use fingerprint::Fingerprint;
pub use hash::{KvHash, SnapshotStatus};
pub use inspection::open_to_inspection;
pub use keyspace::{Keyspace, KeyspaceDigest};
pub use outline::{Outline, Part};
pub use records::{Alarm, KeyValue, Member, Revision};
pub use replay::{Change, DEFAULT_LEASE_TTL, replay};
pub(crate) use replica::Identity;
pub use rescue::{Comparison, DamagedDb, Losses};
pub use retarget::{Bootstrap, raise_revision, retarget};
pub use summary::Summary;
