//! `--fleet`: a folder with one cluster file for each cluster.

mod folder;
mod options;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub(crate) use folder::{clusters_in, require_clusters_in};
pub(crate) use options::ONE_CLUSTER;

/// Each cluster takes several connections, and the usual soft limit is 1024.
pub(crate) fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
