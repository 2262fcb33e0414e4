//! Starting, stopping, restarting, defragmenting and cleaning a cluster, and saying what it needs.

mod clean;
mod defrag;
mod defrag_endpoints;
mod diagnosis;
mod restart;
mod start;
mod stop;
mod unfinished;

pub use clean::clean;
pub use defrag::DefragRequest;
pub use defrag::defrag;
pub use defrag_endpoints::defrag_endpoints;
pub use diagnosis::Diagnosis;
pub use diagnosis::diagnose;
pub use restart::restart;
pub use start::start;
pub use stop::stop;
pub use unfinished::HostsStatus;
pub use unfinished::{abandon, hosts_status};
