//! The certificates of a cluster, from the members' hosts, their ports, and this command's own files.

use super::Cluster;
use crate::client::{Certificate, Connector};
use crate::parallel;
use crate::{Finding, Guard};
use std::collections::BTreeSet;

impl Cluster<'_> {
    /// Those in files, so that they are known while the members are down too.
    fn certificate_files(&self) -> Vec<Certificate> {
        let on_hosts = parallel::map(&self.hosts, |host| host.certificates().unwrap_or_default());
        [on_hosts.concat(), self.site.connector.own_certificates()].concat()
    }

    pub(crate) fn expired_certificates(&self) -> Vec<Certificate> {
        Certificate::in_use(self.certificate_files()).into_iter().filter(Certificate::has_expired).collect()
    }

    /// Open connections outlast an expiry, so a cluster that `is_serving` may not survive its next restart.
    pub(crate) fn check_certificates(&self, is_serving: bool) -> Vec<Finding> {
        let finding = |certificate: &Certificate| {
            let message =
                format!("{certificate}, so a member that starts may not reach the others, or be reached");
            let finding =
                if is_serving && certificate.member.is_some() { Finding::blocker } else { Finding::warning };
            finding(Guard::Health, message, "renew it")
        };
        self.expired_certificates().iter().map(finding).collect()
    }
}

/// A certificate that a URL presents is left out if its file is known.
pub(crate) fn certificates(
    connector: &Connector,
    cluster: Option<&Cluster<'_>>,
    client_urls: &[String],
    peer_urls: &[String],
) -> Vec<Certificate> {
    let files = cluster.map_or_else(|| connector.own_certificates(), Cluster::certificate_files);
    let mut presented = connector.presented_certificates(client_urls, peer_urls);
    presented.retain(|certificate| !files.iter().any(|file| file.is_same_as(certificate)));
    Certificate::in_use([files, presented].concat())
}

/// As `certificates`, with no hosts, and at the URLs of every member that the first endpoint to answer lists.
pub(crate) fn certificates_seen_by_clients(connector: &Connector) -> Vec<Certificate> {
    let list = |endpoint: &String| connector.connect(endpoint).ok()?.members().ok();
    let members = connector.endpoints().iter().find_map(list).unwrap_or_default();
    let advertised = members.iter().filter_map(|member| member.client_urls.first());
    let client_urls: Vec<String> =
        BTreeSet::from_iter(connector.endpoints().iter().chain(advertised).cloned()).into_iter().collect();
    let peer_urls: Vec<String> =
        members.iter().filter_map(|member| member.peer_urls.first().cloned()).collect();
    certificates(connector, None, &client_urls, &peer_urls)
}
