//! Everything in etcdctl-plus that knows etcd.
//!
//! Each module uses only those listed after it, and the small ones at the end.
#![warn(clippy::unwrap_used, clippy::expect_used)]

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;

pub mod keys;

pub mod operation;

pub mod backup;

pub mod host;

pub mod cluster_file;

pub mod client;

pub mod datadir;

pub mod database;

pub mod release;

pub mod shell;

mod bolt;

mod compat;
mod context;
mod error;
mod files;
mod guard;
mod id;
mod parallel;
mod plan;
mod runtime;
#[cfg(test)]
mod simulation;
mod stop;
mod wait;

pub use context::{Context, Meter, Progress};
pub use error::{Error, ErrorKind, Result};
pub use guard::{Finding, Guard, Severity};
pub use id::Id;
pub use plan::Plan;
pub use stop::Stop;
