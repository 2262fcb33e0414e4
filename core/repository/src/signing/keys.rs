//! OpenSSH keys, and signatures in the form of `ssh-keygen -Y sign`.

use std::path::Path;
use std::sync::Arc;

use etcdplus_base::{Error, Result, damaged, failed, files, usage};
use ssh_key::private::Ed25519Keypair;
use ssh_key::public::KeyData;
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

const MAKE_A_KEY: &str = "make one with `ssh-keygen -t ed25519 -N '' -f signing.key`";

/// Keeps a signature from passing for one of another kind of object, or of another program.
#[derive(Clone, Copy)]
pub(crate) enum Namespace {
    Manifest,
    Segment,
    Record,
}

impl Namespace {
    fn name(self) -> &'static str {
        match self {
            Self::Manifest => "etcdctl-plus-manifest",
            Self::Segment => "etcdctl-plus-segment",
            Self::Record => "etcdctl-plus-record",
        }
    }
}

#[derive(Clone)]
pub struct SigningKey(Arc<PrivateKey>);

impl SigningKey {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read_text(path)?).map_err(|error| error.about(path.display()))
    }

    /// The text of a new Ed25519 key, as `ssh-keygen` writes one.
    pub fn generate() -> Result<String> {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&rand::random()));
        key.to_openssh(LineEnding::LF).map(|text| text.to_string()).map_err(Error::failed)
    }

    /// No message quotes the text.
    pub fn parse(text: &str) -> Result<Self> {
        let key = PrivateKey::from_openssh(text.trim()).map_err(|_| {
            match PublicKey::from_openssh(text.trim()) {
                Ok(_) => usage!("it is a public key, and cannot sign").next("give the file without .pub"),
                Err(_) => usage!("it is not an OpenSSH private key").next(MAKE_A_KEY),
            }
        })?;
        if key.is_encrypted() {
            return Err(usage!("it has a passphrase, which a job cannot type")
                .next("keep it in a secret store, and take the passphrase off with `ssh-keygen -p -N ''`"));
        }
        let key = Self(Arc::new(key));
        let unusable = |error: Error| Error::usage(error.message).next(MAKE_A_KEY);
        key.sign(Namespace::Record, b"").map(|_| key).map_err(unusable)
    }

    pub(crate) fn sign(&self, namespace: Namespace, message: &[u8]) -> Result<String> {
        let signature = self.0.sign(namespace.name(), HashAlg::Sha512, message);
        let text = signature.and_then(|signature| signature.to_pem(LineEnding::LF));
        text.map_err(|error| failed!("cannot sign with this {} key: {error}", self.0.algorithm()))
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(self.0.public_key().key_data())
    }

    pub(crate) fn id(&self) -> String {
        id_of(self.0.public_key().key_data())
    }

    /// Its own public key alone.
    pub fn signers(&self) -> Signers {
        Signers(vec![self.0.public_key().key_data().clone()])
    }
}

/// As `ssh-keygen -l` prints it.
fn fingerprint(key: &KeyData) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

/// The start of a key's fingerprint, fit for an object's name.
fn id_of(key: &KeyData) -> String {
    hex::encode(&key.fingerprint(HashAlg::Sha256).as_bytes()[..8])
}

/// Public keys.
#[derive(Debug, Clone, Default)]
pub struct Signers(Vec<KeyData>);

impl Signers {
    /// Each is a line of a `.pub` file, or the path of a file of such lines.
    pub fn parse(given: &[String]) -> Result<Self> {
        let mut keys: Vec<KeyData> = Vec::new();
        for (text, position) in given.iter().map(|text| text.trim()).zip(1..) {
            let text = if Path::new(text).is_file() { &files::read_text(Path::new(text))? } else { text };
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            let parsed: Option<Vec<KeyData>> =
                lines.map(|line| Some(PublicKey::from_openssh(line).ok()?.key_data().clone())).collect();
            // It is not quoted: a private key is the likeliest mistake.
            keys.extend(parsed.filter(|keys| !keys.is_empty()).ok_or_else(|| {
                usage!("signer {position} is neither an OpenSSH public key nor a file of such keys").next(
                    "give the .pub file that ssh-keygen wrote, or its line, such as 'ssh-ed25519 AAAA...'",
                )
            })?);
        }
        Ok(Self(keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As a cluster file has them.
    pub fn lines(&self) -> Vec<String> {
        self.0.iter().filter_map(|key| PublicKey::from(key.clone()).to_openssh().ok()).collect()
    }

    pub(crate) fn and(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.0.iter().any(|key| id_of(key) == id)
    }

    /// Returns the signer's fingerprint.
    pub(crate) fn verify(&self, namespace: Namespace, message: &[u8], signature: &[u8]) -> Result<String> {
        let signature = SshSig::from_pem(signature).map_err(|_| damaged!("its signature is malformed"))?;
        let key = signature.public_key();
        if !self.0.contains(key) {
            return Err(damaged!("it is signed by {}, which is no signer", fingerprint(key)));
        }
        let verified = PublicKey::from(key.clone()).verify(namespace.name(), message, &signature);
        verified.map(|()| fingerprint(key)).map_err(|_| damaged!("it does not match its signature"))
    }
}
