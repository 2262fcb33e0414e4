//! When the certificates that a cluster depends on expire.

use std::fmt::{self, Display};
use std::path::Path;

use chrono::{DateTime, TimeDelta, Utc};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{Connector, tls};
use crate::kubernetes::Route;
use crate::{parallel, runtime};

/// How long before its end a certificate is reported.
const NOTICE: TimeDelta = TimeDelta::days(30);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    pub usage: CertificateUsage,
    /// A file, or the URL that presents it.
    pub source: String,
    /// The member on whose host that file is.
    pub member: Option<String>,
    pub subject: String,
    pub issuer: String,
    pub expires_at: DateTime<Utc>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CertificateUsage {
    Server,
    Peer,
    Client,
    Ca,
}

impl CertificateUsage {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Peer => "peer",
            Self::Client => "client",
            Self::Ca => "ca",
        }
    }
}

impl Certificate {
    /// `usage` is that of the first. Any that follow it are authorities.
    fn of_chain(usage: CertificateUsage, source: &str, chain: &[impl AsRef<[u8]>]) -> Vec<Self> {
        let describe = |(position, der): (usize, &[u8])| {
            let (_, parsed) = X509Certificate::from_der(der).ok()?;
            Some(Self {
                usage: if position == 0 { usage } else { CertificateUsage::Ca },
                source: source.to_owned(),
                member: None,
                subject: parsed.subject().to_string(),
                issuer: parsed.issuer().to_string(),
                expires_at: DateTime::from_timestamp(parsed.validity().not_after.timestamp(), 0)?,
            })
        };
        chain.iter().map(AsRef::as_ref).enumerate().filter_map(describe).collect()
    }

    /// A file that cannot be read has none.
    pub(crate) fn of_file(usage: CertificateUsage, path: &Path, name: &str) -> Vec<Self> {
        Self::of_chain(usage, name, &tls::read_certificates(None, path).unwrap_or_default())
    }

    pub(crate) fn of_pem(usage: CertificateUsage, pem: &str, name: &str) -> Vec<Self> {
        Self::of_chain(usage, name, &Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()))
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires_at < runtime::now()
    }

    pub(crate) fn expires_soon(&self) -> bool {
        self.expires_at < runtime::now() + NOTICE
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.usage, &self.subject, &self.issuer, self.expires_at)
            == (other.usage, &other.subject, &other.issuer, other.expires_at)
    }

    pub(crate) fn place(&self) -> String {
        self.member.as_ref().map_or(self.source.clone(), |member| format!("{} on {member}", self.source))
    }

    /// Leaves out the authorities that have signed none of the others. A bundle can hold many, long expired too.
    pub(crate) fn in_use(all: Vec<Self>) -> Vec<Self> {
        let (mut unused, mut used): (Vec<Self>, Vec<Self>) =
            all.into_iter().partition(|it| it.usage == CertificateUsage::Ca);
        while let Some(at) =
            unused.iter().position(|ca| used.iter().any(|signed| signed.issuer == ca.subject))
        {
            used.push(unused.remove(at));
        }
        // An authority that was renewed keeps its name, and its earlier certificate may stay in the file.
        let is_renewed = |ca: &Self| {
            let is_later = |other: &Self| {
                (&other.subject, other.place()) == (&ca.subject, ca.place())
                    && other.expires_at > ca.expires_at
            };
            ca.usage == CertificateUsage::Ca && used.iter().any(is_later)
        };
        let mut current: Vec<Self> = Vec::new();
        for certificate in used.iter().filter(|it| !is_renewed(it)) {
            if !current.contains(certificate) {
                current.push(certificate.clone());
            }
        }
        current
    }
}

impl Display for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usage = if self.usage == CertificateUsage::Ca { "CA" } else { self.usage.name() };
        let verb = if self.has_expired() { "expired" } else { "expires" };
        write!(
            f,
            "the {usage} certificate ({}) at {} {verb} on {}",
            self.subject,
            self.place(),
            self.expires_at.format("%F %T UTC")
        )
    }
}

impl Connector {
    /// Those of `--cert` and `--cacert`.
    pub(crate) fn own_certificates(&self) -> Vec<Certificate> {
        let files =
            [(CertificateUsage::Client, &self.options.cert), (CertificateUsage::Ca, &self.options.cacert)];
        let read = |(usage, path): (CertificateUsage, &Path)| {
            let pem = Route::read(self.route.as_deref(), path).unwrap_or_default();
            Certificate::of_pem(usage, &pem, &path.display().to_string())
        };
        files.into_iter().filter_map(|(usage, path)| Some((usage, path.as_deref()?))).flat_map(read).collect()
    }

    /// What the URLs present in a TLS handshake, valid or not. Nothing else is sent.
    pub(crate) fn presented_certificates(
        &self,
        client_urls: &[String],
        peer_urls: &[String],
    ) -> Vec<Certificate> {
        let servers = client_urls.iter().map(|url| (CertificateUsage::Server, url));
        let urls = servers.chain(peer_urls.iter().map(|url| (CertificateUsage::Peer, url)));
        let ask = |(usage, url): (CertificateUsage, &String)| {
            Certificate::of_chain(usage, url, &self.api.presented_chain(self, url))
        };
        parallel::map(urls, ask).concat()
    }
}
