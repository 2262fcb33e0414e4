//! The Kubernetes API, and what its objects say about etcd.

mod api;
pub(crate) mod container;
mod exec;
mod route;
mod server;
mod statefulset;
mod template;

pub(crate) use api::{Api, Kind, Reference, is_name, items, text};
pub(crate) use exec::{Exec, ExecProcess};
pub(crate) use route::Route;
pub(crate) use server::ApiServer;
pub use server::Kubeconfig;
pub(crate) use statefulset::{GATE, Pod, REVISION_LABEL, StatefulSet, ordinal_of};
pub(crate) use template::{Mount, Template};
