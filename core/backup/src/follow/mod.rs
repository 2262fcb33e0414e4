//! The job that follows a cluster's changes into a store.
//!
//! It never reconnects in silence: each session has one connection, starts with a proof that the cluster
//! went through the last stored state, and ends at the first failure.

mod buffers;
mod feed;
mod follower;
mod lag;
mod pack;
mod run;
mod session;
mod ship;
mod start;
mod stream;
mod takeover;
mod watched;

pub use self::pack::Packer;
pub use self::ship::Shipper;
pub(crate) use buffers::Buffers;
pub(crate) use feed::{Base, Feed, Stored};
pub use follower::Follower;
pub use lag::Lag;
pub(crate) use lag::{MARGIN, Role};
pub use run::Memory;
pub(crate) use takeover::furthest_followed;
