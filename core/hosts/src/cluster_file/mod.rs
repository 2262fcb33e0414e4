//! The cluster file: where each member lives, what supervises it, and which releases it can run.

mod agreement;
mod file;
mod identity;
mod job_settings;
mod member;
mod parse;
mod parser;
mod peer_urls;
mod route;
mod schema;
mod spec;
mod statefulset;

pub use file::ClusterFile;
pub use identity::is_other_cluster;
pub use job_settings::{JobSettings, Setting};
pub use route::host_of;
pub use schema::{ClientTable, Document, Engine, MemberTable, RouteKind, StatefulSetTable, SupervisorKind};
pub use spec::{MemberSpec, SshSpec, StatefulSetSpec, SupervisorSpec};
pub use statefulset::DEFAULT_TOOL_IMAGE;
