//! Whether a cluster is protected: what a restore would give now, and whether its job keeps that so.
//!
//! `status --fleet` and the job each gather a [`Sight`], and one pure function judges it.

mod judge;
mod report;
mod sight;
#[cfg(test)]
mod tests;

pub use report::{Check, Finding, Protection};
pub use sight::{Expected, Health, Holdings, Latest, Live, Sight};
