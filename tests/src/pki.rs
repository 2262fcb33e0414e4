//! A certificate authority, and the certificates that servers and clients need.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use tempfile::TempDir;

use crate::{Command, tools};

/// The PEM files of a certificate and its key. They last as long as their [`Pki`].
#[derive(Clone, Debug)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    /// Puts these files in the place of `old`. etcd reads its own anew for each connection.
    pub fn replace(&self, old: &Self) {
        fs::copy(&self.cert, &old.cert).unwrap();
        fs::copy(&self.key, &old.key).unwrap();
    }
}

/// Forms that other tools give to a client's files. The usual one here is X.509 v3 with a PKCS#8 P-256 key.
#[derive(Clone, Copy, Debug)]
pub enum CertForm {
    /// `BEGIN RSA PRIVATE KEY`, as from kubeadm.
    Pkcs1Key,
    /// `BEGIN EC PRIVATE KEY`, as from cfssl and k3s.
    Sec1Key,
    /// No extensions, as from `openssl x509 -req` before OpenSSL 3.2.
    X509V1,
}

pub struct Pki {
    directory: TempDir,
    authority: CertifiedIssuer<'static, KeyPair>,
    issued: AtomicU32,
}

impl Pki {
    /// A new authority, which nothing trusts yet.
    pub fn generate() -> Self {
        Self::named("test authority")
    }

    pub fn named(name: &str) -> Self {
        let mut params = params(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let pki = Self { directory: tempfile::tempdir().unwrap(), authority, issued: AtomicU32::new(0) };
        fs::write(pki.ca(), pki.authority.pem()).unwrap();
        fs::write(pki.ca_key(), pki.authority.key().serialize_pem()).unwrap();
        pki
    }

    pub fn ca(&self) -> PathBuf {
        self.directory.path().join("ca.crt")
    }

    /// For a server or peer on loopback. etcd also presents it as a client.
    pub fn server(&self, name: &str) -> Identity {
        self.server_for(name, &["127.0.0.1", "localhost"])
    }

    pub fn server_for(&self, name: &str, hosts: &[&str]) -> Identity {
        let mut params = params(name, hosts);
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        self.issue(&params)
    }

    /// As [`Pki::server`], with whatever `change` makes of it.
    pub fn server_with(&self, change: impl FnOnce(&mut CertificateParams)) -> Identity {
        let mut params = params("changed", &["127.0.0.1"]);
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        change(&mut params);
        self.issue(&params)
    }

    /// As `openssl req -x509 -CA` makes one.
    pub fn server_marked_as_ca(&self, name: &str) -> Identity {
        let mut params = params(name, &["127.0.0.1"]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        self.issue(&params)
    }

    /// With auth enabled, etcd takes `common_name` for the user.
    pub fn client(&self, common_name: &str) -> Identity {
        self.issue(&client_params(common_name))
    }

    pub fn expired_client(&self, common_name: &str) -> Identity {
        let mut params = client_params(common_name);
        params.not_after = date_time_ymd(2020, 1, 1);
        self.issue(&params)
    }

    /// A revocation list in DER, the one form that every minor reads.
    pub fn revocation_list(&self, serials: &[u64]) -> Vec<u8> {
        let now = date_time_ymd(2020, 1, 1);
        let revoke = |&serial: &u64| rcgen::RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: now,
            reason_code: None,
            invalidity_date: None,
        };
        let params = rcgen::CertificateRevocationListParams {
            this_update: now,
            next_update: date_time_ymd(2099, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoke).collect(),
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        params.signed_by(&self.authority).unwrap().der().to_vec()
    }

    pub fn client_in(&self, form: CertForm, common_name: &str) -> Identity {
        let openssl = Command::new(tools::path("openssl", "openssl")).env("OPENSSL_CONF", "/dev/null");
        let identity = self.next_paths();
        let generate = match form {
            CertForm::Pkcs1Key => "genrsa -traditional",
            CertForm::Sec1Key | CertForm::X509V1 => "ecparam -genkey -name prime256v1 -noout",
        };
        fs::write(&identity.key, openssl.clone().words(generate).run().ok().stdout).unwrap();
        let sign = match form {
            CertForm::X509V1 => "req -new -x509v1",
            CertForm::Pkcs1Key | CertForm::Sec1Key => "req -new -x509 -addext extendedKeyUsage=clientAuth",
        };
        let sign =
            openssl.words(sign).flag("-subj", format!("/CN={common_name}")).flag("-key", &identity.key);
        sign.flag("-CA", self.ca()).flag("-CAkey", self.ca_key()).flag("-out", &identity.cert).run().ok();
        identity
    }

    fn issue(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let identity = self.next_paths();
        fs::write(&identity.cert, params.signed_by(&key, &self.authority).unwrap().pem()).unwrap();
        fs::write(&identity.key, key.serialize_pem()).unwrap();
        identity
    }

    fn next_paths(&self) -> Identity {
        let stem = self.directory.path().join(self.issued.fetch_add(1, Ordering::Relaxed).to_string());
        Identity { cert: stem.with_extension("crt"), key: stem.with_extension("key") }
    }

    fn ca_key(&self) -> PathBuf {
        self.directory.path().join("ca.key")
    }
}

fn params(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<String> = hosts.iter().map(|host| host.to_string()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn client_params(common_name: &str) -> CertificateParams {
    let mut params = params(common_name, &[]);
    params.extended_key_usages = vec![ClientAuth];
    params
}
