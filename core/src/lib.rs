//! Everything in etcdctl-plus that knows etcd.
//!
//! The modules are listed from the bottom up: each folder imports only the files and the folders before it.
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod advice;
mod age_keys;
mod context;
mod doubt;
mod draft;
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
pub mod shell;
mod stop;
mod wait;

mod bolt;

pub mod release;

pub mod database;

pub mod datadir;

pub mod kubernetes;

pub mod objects;

pub mod client;

pub mod cluster_file;

pub mod host;

pub mod repository;

pub mod source;

pub mod backup;

pub mod restore;

pub mod keys;

pub mod cluster;

pub mod operation;

pub mod job;

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;

#[cfg(test)]
mod simulation;

pub use advice::{Command, GivenFlag};
pub use age_keys::{Identities, Recipients};
pub use context::{Context, Meter, Progress};
pub use doubt::{Doubt, Doubted};
pub use draft::{DRAFT_KEEPER_COMMAND, keep_draft};
pub use error::{Error, ErrorKind, Result};
pub use guard::{Finding, Guard, Severity};
pub use id::Id;
pub use plan::Plan;
pub use stop::Stop;
