//! A member's directory: its IDs, WAL and `.snap`, and how it is staged, installed and read.

mod aside;
mod defragment;
mod directory;
mod examine;
mod file_system;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod ids;
mod install;
mod interrupted;
mod join;
mod links;
mod owner;
mod raft;
mod replica;
mod request;
mod snap;
mod v2;
mod wal;

pub use aside::Aside;
pub use directory::DataDir;
pub(crate) use directory::{DirLock, Disk};
pub(crate) use examine::Examination;
pub(crate) use ids::{InitialCluster, listen_urls};
pub(crate) use join::WalRoom;
pub(crate) use links::Link;
pub use owner::Owner;
pub(crate) use replica::Replica;
pub(crate) use v2::V2Remains;
pub(crate) use wal::{Ending, Log, LogState, Span};

/// etcd preallocates two WAL segments of 64 MB.
pub(crate) const WAL_ROOM: u64 = 128_000_000;
