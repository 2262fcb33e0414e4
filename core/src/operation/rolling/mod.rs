//! Moves a cluster to another release, one member at a time.

pub(crate) mod checks;
#[cfg(test)]
mod checks_tests;
mod cluster_version;
mod facts;
mod restart;
mod update;

pub(crate) use checks::Way;
pub(crate) use cluster_version::recorded_minor;
pub(crate) use facts::{Facts, MemberFacts};
pub(crate) use update::{Hop, HopKind, Purpose, Roll};
