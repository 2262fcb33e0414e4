//! A member's directory: its IDs, WAL and `.snap`, and how it is staged, installed and read.

mod directory;
mod ids;
mod install;
mod interrupted;
mod owner;
mod raft;
mod snap;
mod wal;

pub use directory::DataDir;
pub(crate) use ids::InitialCluster;
pub use owner::Owner;
