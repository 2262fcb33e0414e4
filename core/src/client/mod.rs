//! The etcd API: one connection per member, and a deadline on everything.

mod admin;
mod agreement;
mod census;
mod connection;
mod diagnosis;
mod discovery;
mod endpoint;
mod inquiry;
pub mod kubeadm;
mod options;
mod pages;
mod put;
mod range;
mod replies;
mod snapshot;
mod survey;
mod tls;
mod transport;
mod watch;

pub(crate) use admin::DowngradeAction;
pub use agreement::Agreement;
pub(crate) use agreement::compare_hashes;
pub(crate) use connection::Connection;
pub use discovery::Discovery;
pub use inquiry::MemberStatus;
pub use options::{ConnectOptions, Connector, Login};
pub(crate) use put::GuardedPut;
pub(crate) use range::is_compacted;
pub use replies::{DowngradeInfo, HashReply, Health, ReplyHeader, StatusReply};
pub(crate) use survey::{Probe, Survey};
pub(crate) use watch::{Event, Watch};
