//! Reads what etcd serves only over HTTP.

use std::error::Error;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::Access;

const DEADLINE: Option<Duration> = Some(Duration::from_secs(10));

impl Access {
    /// The body at `path` of the first endpoint, such as `/version` or `/metrics`. Any status but 200 is an error.
    pub fn http_get(&self, path: &str) -> Result<String, Box<dyn Error>> {
        let (scheme, address) = self.endpoints[0].split_once("://").ok_or("the endpoint has no scheme")?;
        if scheme == "unix" {
            let stream = UnixStream::connect(address)?;
            stream.set_read_timeout(DEADLINE)?;
            return get(stream, path);
        }
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(DEADLINE)?;
        if scheme == "http" {
            return get(stream, path);
        }
        let session = ClientConnection::new(Arc::new(self.tls_config()?), stream.peer_addr()?.ip().into())?;
        get(StreamOwned::new(session, stream), path)
    }

    fn tls_config(&self) -> Result<ClientConfig, Box<dyn Error>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.ca.as_ref().ok_or("https needs a CA")?)?)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some(identity) = &self.identity else { return Ok(config.with_no_client_auth()) };
        let chain = vec![CertificateDer::from_pem_file(&identity.cert)?];
        Ok(config.with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(&identity.key)?)?)
    }
}

/// With HTTP/1.0 the body is never chunked, and ends with the connection.
fn get(mut stream: impl Read + Write, path: &str) -> Result<String, Box<dyn Error>> {
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    match response.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(body.to_owned()),
        _ => Err(format!("GET {path}: {response}").into()),
    }
}
