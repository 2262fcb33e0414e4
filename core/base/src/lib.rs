//! What every other crate needs: errors, findings, advice, age keys, the clock, threads and durable files.
//!
//! It knows nothing of etcd's formats or API. Every message that names a command builds it from [`Command`].
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod advice;
mod age_keys;
mod context;
mod doubt;
pub mod effect;
mod error;
pub mod files;
mod fleet_cluster;
#[cfg(feature = "fuzz")]
pub mod fuzz_target;
pub mod guard;
mod id;
pub mod parallel;
mod plan;
pub mod prose;
pub mod runtime;
pub mod shell;
mod stop;
pub mod wait;

pub use advice::{Command, GivenFlag};
pub use age_keys::{Identities, Recipients, age_message};
pub use context::{Context, Meter, Progress};
pub use doubt::{Doubt, Doubted};
pub use error::{Error, ErrorKind, IoContext, Result};
pub use files::{DRAFT_KEEPER_COMMAND, keep_draft};
pub use fleet_cluster::FleetCluster;
pub use guard::{Finding, Guard, Severity};
pub use id::Id;
pub use plan::Plan;
pub use stop::Stop;
