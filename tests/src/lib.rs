//! The harness of the end-to-end tests.
//!
//! It shares no code with the product, and judges it only through real etcd and upstream's tools.
//! Calls block, and panic with the evidence when they fail. Whatever is started ends when it is dropped.

mod command;
mod port;
mod process;
pub mod tools;
mod wait;

pub use command::{Command, Outcome, product, product_path};
pub use port::Port;
pub use process::{Process, Signal};
pub use tools::{Etcd, full_matrix};
pub use wait::{Attempt, PATIENCE, wait_until, wait_within};
