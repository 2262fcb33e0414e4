//! All that a store holds, read once. Every command takes `latest`, "good" and "whose" from here.
//!
//! `read` and `admit` do all the I/O. The rest are pure functions of what it found.

mod admit;
mod cataloged;
mod contents;
mod distrust;
mod flaw;
mod history;
mod latest;
mod line;
mod lines;
mod outline;
mod placement;
mod read;
mod reading;
mod recipients;
#[cfg(test)]
mod tests;
mod untrusted;

pub use cataloged::Cataloged;
pub use contents::{Catalog, LATEST};
pub use flaw::Flaw;
pub use history::History;
pub use latest::StoredPoint;
pub use line::RAISED_BY;
pub use outline::Outline;
pub use placement::Placement;
