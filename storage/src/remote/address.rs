//! Where a network store is, and whom to trust on the way there.

use std::path::Path;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

pub(crate) struct Address {
    scheme: String,
    pub(crate) bucket: String,
    /// Empty, or ends with a slash.
    pub(crate) prefix: String,
}

impl Address {
    /// `rest` is what follows `://`. It is taken literally, without percent decoding.
    pub(crate) fn parse(scheme: &str, rest: &str) -> Result<Self, String> {
        if rest.contains(['@', '?']) {
            return Err("the URL takes no credentials or query; give them as the provider's variables".into());
        }
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
            return Err(format!(
                "write it as {scheme}://bucket/prefix; the server's address is the endpoint, a setting of its own"
            ));
        }
        let prefix = match prefix.trim_end_matches('/') {
            "" => String::new(),
            prefix => format!("{prefix}/"),
        };
        if prefix.split_terminator('/').any(|part| matches!(part, "" | "." | ".."))
            || prefix.contains(char::is_control)
        {
            return Err("the prefix must not have an empty part, `.`, `..` or a control character".into());
        }
        Ok(Self { scheme: scheme.to_owned(), bucket: bucket.to_owned(), prefix })
    }

    /// The full name of `key` in the bucket.
    pub(crate) fn name_of(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    pub(crate) fn url_of(&self, name: &str) -> String {
        format!("{}://{}/{name}", self.scheme, self.bucket).trim_end_matches('/').to_owned()
    }
}

/// Returns the endpoint without a trailing slash. The error does not repeat it, since it may hold a password.
pub(crate) fn checked_endpoint(endpoint: &str) -> Result<String, String> {
    match url::Url::parse(endpoint) {
        Ok(url) if !matches!(url.scheme(), "http" | "https") => {}
        Ok(url) if url.authority().contains('@') || url.query().is_some() => {}
        Ok(_) => return Ok(endpoint.trim_end_matches('/').to_owned()),
        Err(_) => {}
    }
    Err("the endpoint must look like https://host:port or http://host:port, with no user or query".into())
}

/// Reads a PEM file of authorities, and checks each: the AWS SDK panics on one that it cannot parse.
pub(crate) fn read_authorities(path: &Path) -> Result<Vec<u8>, String> {
    let invalid = |reason: String| format!("cannot use the CA file {}: {reason}", path.display());
    let pem = std::fs::read(path).map_err(|error| invalid(error.to_string()))?;
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        let certificate = certificate.map_err(|error| invalid(error.to_string()))?;
        roots.add(certificate).map_err(|error| invalid(error.to_string()))?;
    }
    if roots.is_empty() {
        return Err(invalid("it holds no PEM certificate".to_owned()));
    }
    Ok(pem)
}
