//! The etcd API: one connection per member, and a deadline on everything.

mod agreement;
mod calls;
mod certificate;
mod counts;
mod diagnosis;
mod discovery;
mod endpoint;
mod failure;
mod grpc;
mod health;
pub mod kubeadm;
mod options;
mod pages;
mod peer;
mod put;
mod range;
mod replies;
mod seam;
mod snapshot;
mod tls;
mod transport;
mod trust;
mod watch;

pub use agreement::Agreement;
pub(crate) use agreement::compare_hashes;
#[doc(hidden)]
pub use certificate::{Certificate, CertificateUsage};
#[doc(hidden)]
pub use discovery::Discovery;
pub(crate) use failure::{CallError, CallResult, Cause};
pub(crate) use grpc::GrpcClient;
pub(crate) use health::{ClusterHealth, EndpointHealth};
pub use options::{ConnectOptions, Connector, Login};
pub(crate) use peer::Peer;
pub(crate) use put::GuardedPut;
#[doc(hidden)]
pub use replies::{DowngradeInfo, HashReply, Health, ReplyHeader, StatusReply};
pub use seam::MemberStatus;
pub(crate) use seam::{Connection, DowngradeAction, EtcdApi, MemberApi, Snapshot};
pub(crate) use watch::{Event, Watch};
