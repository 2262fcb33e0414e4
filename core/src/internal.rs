//! What only the `etcdctl-plus` binary needs. Anything here may change in any release.

use crate::Result;
pub use crate::backup::{create_from_disk, is_standard_stream};
pub use crate::client::{Discovery, DowngradeInfo, HashReply, Health, ReplyHeader, StatusReply};
pub use crate::cluster::discover_with_recipients;
use crate::cluster::{ClusterStatus, Env, Site};
use crate::cluster_file::ClusterFile;
use crate::operation::engine::Prepared;
pub use crate::operation::maintenance::{Check, Diagnosis, Problem, Urgency};
use crate::operation::rebuild::{self, ClusterRestore};
use crate::operation::{maintenance, membership};
use crate::repository::Repository;
pub use crate::repository::{DrillHistory, DrillRecord, Setback};
use crate::source::Source;
pub use crate::source::{require_fresh, verify_all};

pub mod shell {
    pub use crate::shell::*;
}

pub fn clone_cluster<'a>(
    site: &'a Site,
    request: &ClusterRestore,
    from: &Repository,
    resolve: impl FnOnce() -> Result<Source>,
) -> Result<Prepared<'a>> {
    rebuild::clone_cluster(Env::real(site), request, from, resolve)
}

pub fn update_member<'a>(site: &'a Site, name: &str) -> Result<Prepared<'a>> {
    membership::update_member(Env::real(site), name)
}

pub fn disarm(site: &Site) -> Result<Prepared<'_>> {
    membership::disarm(Env::real(site))
}

pub fn diagnose(status: &mut ClusterStatus, site: Option<&Site>) -> Diagnosis {
    maintenance::diagnose(status, site.map(Env::real))
}

/// The name that the cluster file gives the member at this client URL.
pub fn member_at<'f>(file: &'f ClusterFile, client_url: &str) -> Option<&'f str> {
    file.members.iter().find(|member| member.client_url == client_url).map(|member| member.name.as_str())
}
