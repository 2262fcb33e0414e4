//! The commands that change a cluster. Each is planned as a value, which is then printed, confirmed and run.
//!
//! The modules are listed from the bottom up: each imports only those before it.

pub mod engine;

pub mod verdict;

mod rolling;

pub mod rebuild;

pub mod version;

pub mod membership;

pub mod maintenance;
