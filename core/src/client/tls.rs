//! TLS from PEM files, as lenient as Go's where rustls is stricter.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_parser::prelude::{FromDer, X509Certificate};
use x509_parser::time::ASN1Time;

use super::ConnectOptions;
use crate::{Error, Result, files};

pub(super) struct Tls {
    provider: Arc<CryptoProvider>,
    skip_verify: bool,
    /// From `--cacert`. Without it, the system's roots are loaded on first use.
    authorities: OnceLock<Vec<CertificateDer<'static>>>,
    identity: Option<Arc<CertifiedKey>>,
}

impl Tls {
    pub(super) fn load(options: &ConnectOptions) -> Result<Self> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let identity = match (&options.cert, &options.key) {
            (Some(cert), Some(key)) => Some(Arc::new(load_identity(cert, key, &provider)?)),
            (None, None) => None,
            _ => return Err(Error::usage("--cert and --key go together").next("give both, or neither")),
        };
        let authorities = options.cacert.as_deref().map(read_certificates).transpose()?;
        let authorities = authorities.map_or_else(OnceLock::new, OnceLock::from);
        Ok(Self { provider, skip_verify: options.skip_tls_verify, authorities, identity })
    }

    /// `protocol` is what ALPN offers.
    pub(super) fn config(&self, protocol: &[u8]) -> Result<ClientConfig> {
        let verifier: Arc<dyn ServerCertVerifier> = match self.skip_verify {
            true => {
                Arc::new(Verifier { provider: self.provider.clone(), strict: None, authorities: Vec::new() })
            }
            false => Arc::new(self.strict_verifier()?),
        };
        let builder = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(Error::failed)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match &self.identity {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.clone())))
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![protocol.to_vec()];
        Ok(config)
    }

    fn strict_verifier(&self) -> Result<Verifier> {
        let authorities =
            self.authorities.get_or_init(|| rustls_native_certs::load_native_certs().certs).clone();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        let strict = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), self.provider.clone())
            .build()
            .map_err(|_| {
                Error::usage("there is no certificate authority to check the server with")
                    .next("give --cacert")
            })?;
        Ok(Verifier { provider: self.provider.clone(), strict: Some(strict), authorities })
    }
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::usage(format!("{} {why}", path.display()))
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<CertificateDer<'static>> =
        CertificateDer::pem_slice_iter(files::read_text(path)?.as_bytes())
            .collect::<Result<_, _>>()
            .map_err(|error| unusable(path, format_args!("is not valid PEM: {error}")))?;
    if certificates.is_empty() {
        return Err(unusable(path, "holds no PEM certificate"));
    }
    Ok(certificates)
}

/// rustls's own loader refuses X.509 v1, which `openssl x509 -req` long made by default and etcd accepts.
fn load_identity(cert_path: &Path, key_path: &Path, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let chain = read_certificates(cert_path)?;
    let (_, leaf) = X509Certificate::from_der(&chain[0])
        .map_err(|error| unusable(cert_path, format_args!("holds a malformed certificate: {error}")))?;
    let validity = leaf.validity();
    if ASN1Time::now() > validity.not_after {
        return Err(unusable(cert_path, format_args!("expired on {}", validity.not_after))
            .next("renew the certificate"));
    }
    let pem = files::read_text(key_path)?;
    if pem.contains("ENCRYPTED") {
        return Err(unusable(key_path, "is protected by a passphrase").next("decrypt it with `openssl pkey`"));
    }
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| unusable(key_path, "holds no PEM private key"))?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        unusable(
            key_path,
            "holds a key that is not RSA of 2048 bits or more, ECDSA on P-256, P-384 or P-521, or Ed25519",
        )
    })?;
    if key.public_key().is_some_and(|public| public.as_ref() != leaf.public_key().raw) {
        return Err(unusable(
            key_path,
            format_args!("is not the key of the certificate in {}", cert_path.display()),
        ));
    }
    Ok(CertifiedKey::new(chain, key))
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    /// `None` under `--insecure-skip-tls-verify`.
    strict: Option<Arc<WebPkiServerVerifier>>,
    authorities: Vec<CertificateDer<'static>>,
}

type Verified<T> = Result<T, rustls::Error>;

impl Verifier {
    /// rustls refuses a server certificate that is marked as a CA, as `openssl req -x509` marks each one.
    /// Go takes it if it is in the CA file, or signed by an authority there.
    fn go_trusts(&self, der: &[u8], leaf: &X509Certificate<'_>) -> bool {
        let signed_it = |authority: &X509Certificate<'_>| {
            let (key, signature) =
                (&authority.public_key().subject_public_key.data, &leaf.signature_value.data);
            let mut algorithms = self.provider.signature_verification_algorithms.all.iter();
            authority.subject() == leaf.issuer()
                && authority.is_ca()
                && authority.validity().is_valid()
                && matches!(authority.name_constraints(), Ok(None))
                && algorithms
                    .any(|each| each.verify_signature(key, leaf.tbs_certificate.as_ref(), signature).is_ok())
        };
        let may_serve =
            leaf.extended_key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.server_auth));
        let vouches = |authority: &CertificateDer<'_>| {
            authority.as_ref() == der
                || (leaf.is_ca()
                    && may_serve
                    && X509Certificate::from_der(authority).is_ok_and(|(_, authority)| signed_it(&authority)))
        };
        leaf.validity().is_valid() && self.authorities.iter().any(vouches)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let Some(strict) = &self.strict else { return Ok(ServerCertVerified::assertion()) };
        if X509Certificate::from_der(leaf).is_ok_and(|(_, parsed)| self.go_trusts(leaf, &parsed)) {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        strict.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        let verify =
            |strict: &Arc<WebPkiServerVerifier>| strict.verify_tls12_signature(message, leaf, signature);
        self.strict.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        let verify =
            |strict: &Arc<WebPkiServerVerifier>| strict.verify_tls13_signature(message, leaf, signature);
        self.strict.as_ref().map_or(Ok(HandshakeSignatureValid::assertion()), verify)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
