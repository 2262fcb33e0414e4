//! The etcd API: one connection per member, and a deadline on everything.

mod agreement;
mod connection;
mod diagnosis;
mod endpoint;
pub(crate) mod kubeadm;
mod options;
mod snapshot;
mod survey;
mod tls;
mod transport;

pub use agreement::Agreement;
pub(crate) use agreement::compare_hashes;
pub(crate) use connection::Connection;
pub use connection::MemberStatus;
pub use options::{ConnectOptions, Connector, Login};
pub(crate) use survey::{Probe, Survey};
