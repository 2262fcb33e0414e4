//! The commands that change a cluster. Each is planned as a value, which is then printed, confirmed and run.

pub(crate) mod engine;
pub(crate) mod maintenance;
pub(crate) mod membership;
pub(crate) mod rebuild;
mod rolling;
pub(crate) mod version;

pub use crate::compat::operation::*;
