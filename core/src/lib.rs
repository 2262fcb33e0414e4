//! Everything in etcdctl-plus that knows etcd.
//!
//! The modules are listed from the bottom up: each folder imports only the files and the folders before it.
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod age_keys;
mod context;
mod effect;
mod error;
mod files;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz_target;
mod guard;
mod id;
mod parallel;
mod plan;
mod runtime;
mod shell;
mod stop;
mod wait;

mod bolt;

pub mod release;

pub mod database;

pub mod datadir;

mod kubernetes;

mod objects;

pub mod client;

pub mod cluster_file;

pub mod host;

mod repository;

mod source;

pub mod backup;

mod restore;

pub mod keys;

mod cluster;

pub mod operation;

mod job;

mod compat;

#[doc(hidden)]
pub mod internal;

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;

#[cfg(test)]
mod simulation;

pub use context::{Context, Meter, Progress};
pub use error::{Error, ErrorKind, Result};
pub use guard::{Finding, Guard, Severity};
pub use id::Id;
pub use plan::Plan;
pub use stop::Stop;
