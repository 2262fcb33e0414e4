//! The harness of the end-to-end tests.
//!
//! It judges the product only through real servers and upstream's tools, and uses none of its code but to open a store.
//! Calls block, and panic with the evidence when they fail. Whatever is started ends when it is dropped.
//!
//! Start from [`Setup`] for a cluster and [`product`] for a run of the product; `tests/harness` has examples.

mod access;
pub mod auth;
mod browser;
mod client;
mod cluster;
mod command;
mod dns;
pub mod gardener;
mod http;
mod kubernetes;
mod layout;
mod member;
mod pki;
mod port;
mod process;
mod procfs;
mod proxy;
mod runbook;
pub mod segments;
mod setup;
mod shown;
mod site;
mod sshd;
pub mod stand_ins;
mod state;
pub mod stores;
pub mod tools;
mod wait;
mod watch;
pub mod workload;
mod writers;

pub use access::{Access, Login};
pub use browser::Browser;
pub use client::{Client, block_on};
pub use cluster::Cluster;
pub use command::{Command, Outcome, install_script, product, product_path};
pub use dns::DnsServer;
pub use etcd_client;
pub use kubernetes::{ApiServer, Kubernetes};
pub use layout::Layout;
pub use member::Member;
pub use pki::{CertForm, Identity, Pki};
pub use port::Port;
pub use process::{Process, Signal};
pub use proxy::{Fault, Proxy};
pub use runbook::{Runbook, checkout};
pub use setup::Setup;
pub use site::Site;
pub use sshd::Sshd;
pub use state::{Bytes, Entry, Grant, State};
pub use toml;
pub use tools::{Etcd, full_matrix};
pub use wait::{Attempt, PATIENCE, wait_until, wait_within};
pub use watch::{Watch, WatchEnd};
pub use writers::{Acknowledged, Put, Writers};
