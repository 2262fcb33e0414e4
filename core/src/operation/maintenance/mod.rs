//! Starting, stopping, restarting, defragmenting and cleaning a cluster, and saying what it needs.

mod clean;
mod defrag;
mod defrag_endpoints;
mod diagnosis;
mod restart;
mod start_stop;
mod unfinished;

pub(crate) use clean::clean;
pub use defrag::DefragRequest;
pub(crate) use defrag::defrag;
pub use defrag_endpoints::defrag_endpoints;
pub(crate) use diagnosis::diagnose;
pub use diagnosis::{Check, Diagnosis, Problem, Urgency};
pub(crate) use restart::restart;
pub(crate) use start_stop::{start, stop};
pub use unfinished::HostsStatus;
pub(crate) use unfinished::{abandon, hosts_status};
