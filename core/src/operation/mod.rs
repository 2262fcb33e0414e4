//! The commands that change a cluster. Each is planned as a value, which is then printed, confirmed and run.
//!
//! The modules are listed from the bottom up: each imports only those before it.

pub(crate) mod engine;

mod rolling;

pub(crate) mod rebuild;

pub(crate) mod version;

pub(crate) mod membership;

pub(crate) mod maintenance;

pub use crate::compat::operation::*;
