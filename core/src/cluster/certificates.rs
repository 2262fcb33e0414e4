//! The certificates of a cluster, from the members' hosts, their ports, and this command's own files.

use super::{Cluster, ClusterView};
use crate::client::{Certificate, Connector, MemberTls};
use crate::parallel;
use crate::{Command, Finding, Guard, Result};
use std::collections::BTreeSet;

impl Cluster<'_> {
    fn tls_of_members(&self) -> Vec<(&str, MemberTls)> {
        let read: Vec<MemberTls> = parallel::map(&self.hosts, |host| host.certificates().unwrap_or_default());
        self.hosts.iter().map(|host| host.spec.name.as_str()).zip(read).collect()
    }

    /// Those in files, so that they are known while the members are down too.
    fn certificate_files(&self) -> Vec<Certificate> {
        self.site.connector.judge_certificates(&self.tls_of_members())
    }

    /// Also those that are revoked, for another address, or of an unknown authority.
    pub(crate) fn unusable_certificates(&self) -> Vec<Certificate> {
        Certificate::in_use(self.certificate_files()).into_iter().filter(is_unfit_for_a_start).collect()
    }

    /// Open connections outlast a bad certificate, so a cluster that `is_serving` may not survive its next restart.
    pub(crate) fn check_certificates(&self, is_serving: bool) -> Vec<Finding> {
        let finding = |blocks: bool, message: String, remedy: &str| {
            let finding = if is_serving && blocks { Finding::blocker } else { Finding::warning };
            finding(Guard::Health, message, remedy.to_owned())
        };
        let members: Vec<(&str, MemberTls)> = self.tls_of_members();
        let certificates = Certificate::in_use(self.site.connector.judge_certificates(&members));
        let unfit = certificates.into_iter().filter(is_unfit_for_a_start).map(|it| {
            let message = format!("{it}, so a member that starts may not reach the others, or be reached");
            finding(it.member.is_some() || it.fault.is_some(), message, "renew it")
        });
        let unusable = members.iter().flat_map(|(name, tls)| {
            tls.unusable.iter().map(move |why| {
                finding(true, format!("etcd could not start on {name}: {why}"), "put the right file there")
            })
        });
        unfit.chain(unusable).collect()
    }

    /// As [`ClusterView::refuse_without_quorum`], and names a certificate that may be the cause.
    pub(crate) fn refuse_without_quorum(&self, view: &ClusterView<'_>) -> Result<()> {
        view.refuse_without_quorum().map(drop).map_err(|error| {
            match self.unusable_certificates().iter().find(|it| it.fault.is_some() && it.is_rejected()) {
                Some(cause) => error.next(format!("{cause}: renew it, and run `{}`", Command::Status)),
                None => error,
            }
        })
    }
}

fn is_unfit_for_a_start(certificate: &Certificate) -> bool {
    certificate.is_rejected() || certificate.works_until_restart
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
