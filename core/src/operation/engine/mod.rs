//! Runs a plan under the journal. It knows what each kind of operation stores, and nothing of what it does.

mod checkpoint;
mod journal;
mod outcome;
mod runner;
mod upgrade_record;

pub(crate) use checkpoint::take_checkpoint;
pub(crate) use journal::{Intent, Journal, Operation};
pub(crate) use outcome::WayOut;
pub use outcome::{MovedAside, Outcome};
pub use runner::Prepared;
pub(crate) use runner::{Procedure, Run};
pub(crate) use upgrade_record::UpgradeRecord;
