//! What only the `etcdctl-plus` binary needs. Anything here may change in any release.

use crate::Result;
pub use crate::backup::{
    Extraction, FileEntry, ImportedFrom, StoreImport, StoreImported, create_from_disk, is_standard_stream,
};
use crate::client::Connector;
pub use crate::client::{
    Certificate, CertificateUsage, Discovery, DowngradeInfo, HashReply, Health, ReplyHeader, StatusReply,
};
use crate::cluster::{ClusterStatus, Env, Site};
pub use crate::cluster::{Subject, discover_subject};
use crate::cluster_file::ClusterFile;
pub use crate::keys::internal::*;
pub use crate::kubernetes::Kubeconfig;
pub use crate::objects::{Decoded, EncryptionConfig, KeyStanding, NeededKey, require_none_missing};
use crate::operation::engine::Prepared;
pub use crate::operation::maintenance::{
    Check, DefragRequest, Diagnosis, Problem, Urgency, defrag_endpoints,
};
pub use crate::operation::rebuild::Auth;
use crate::operation::rebuild::Recovery;
use crate::operation::rebuild::{self, ClusterRestore};
use crate::operation::{maintenance, membership};
use crate::repository::Repository;
pub use crate::repository::{CompressionLevel, DrillHistory, DrillRecord, Included, Setback};
pub use crate::restore::revision::export_with_bump;
pub use crate::restore::{IfEmpty, Untouched, member_of_static_pod, member_of_variables, restore_if_empty};
use crate::source::Source;
pub use crate::source::{require_fresh, verify_all, verify_with_encryption_keys};

pub mod shell {
    pub use crate::shell::*;
}

pub fn restore_cluster<'a>(
    site: &'a Site,
    request: &ClusterRestore,
    from: Option<&Repository>,
    auth: Auth,
    resolve: impl FnOnce() -> Result<Source>,
) -> Result<Prepared<'a>> {
    rebuild::restore_cluster(Env::real(site), request, from, auth, resolve)
}

pub fn recover<'a>(site: &'a Site, request: &Recovery, auth: Auth) -> Result<Prepared<'a>> {
    rebuild::recover(Env::real(site), request, auth)
}

pub fn defrag(site: &Site, request: DefragRequest) -> Result<Prepared<'_>> {
    maintenance::defrag(Env::real(site), request)
}

pub fn restart(site: &Site) -> Result<Prepared<'_>> {
    maintenance::restart(Env::real(site))
}

pub fn update_member<'a>(site: &'a Site, name: &str) -> Result<Prepared<'a>> {
    membership::update_member(Env::real(site), name)
}

pub fn disarm(site: &Site) -> Result<Prepared<'_>> {
    membership::disarm(Env::real(site))
}

pub fn diagnose(status: &mut ClusterStatus, connector: &Connector, site: Option<&Site>) -> Diagnosis {
    maintenance::diagnose(status, connector, site.map(Env::real))
}

/// The name that the cluster file gives the member at this client URL.
pub fn member_at<'f>(file: &'f ClusterFile, client_url: &str) -> Option<&'f str> {
    file.members.iter().find(|member| member.client_url == client_url).map(|member| member.name.as_str())
}
