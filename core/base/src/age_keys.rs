//! age keys: its own, OpenSSH's, and those of plugins.
#![expect(deprecated, reason = "X25519 and SSH keys are what most users have")]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use age::plugin::{self, IdentityPluginV1, RecipientPluginV1, ResolveError};
use age::secrecy::{ExposeSecret, SecretString};
use age::{Encryptor, pq, ssh, tag, tagpq, x25519};
use itertools::Itertools;

use crate::{Error, Result, failed, files, usage};

type Identity = Arc<dyn age::Identity + Send + Sync>;
type Recipient = Arc<dyn age::Recipient + Send + Sync>;

/// Answers a plugin, on the terminal if there is one.
#[derive(Clone)]
struct Prompts;

impl age::Callbacks for Prompts {
    fn display_message(&self, message: &str) {
        tracing::warn!("an age plugin says: {message}");
    }

    fn confirm(&self, _: &str, _: &str, _: Option<&str>) -> Option<bool> {
        None
    }

    fn request_public_string(&self, description: &str) -> Option<String> {
        rpassword::prompt_password(format!("{}: ", description.replace(char::is_control, " "))).ok()
    }

    fn request_passphrase(&self, description: &str) -> Option<SecretString> {
        self.request_public_string(description).map(SecretString::from)
    }
}

/// age puts marks of text direction around each name.
pub fn age_message(error: impl ToString) -> String {
    error.to_string().replace(['\u{2068}', '\u{2069}'], "")
}

fn missing(plugin: &str) -> impl FnOnce(ResolveError) -> Error {
    move |_| {
        usage!("the key needs the program age-plugin-{plugin}").next("install it in a directory of $PATH")
    }
}

/// Private keys, for reading.
#[derive(Clone, Default)]
pub struct Identities(Vec<Identity>);

impl Identities {
    /// Files as `age-keygen`, a plugin or `ssh-keygen` writes them.
    pub fn from_files(paths: &[PathBuf]) -> Result<Self> {
        let mut identities: Vec<Identity> = Vec::new();
        paths.iter().try_for_each(|path| read_identities(path).map(|found| identities.extend(found)))?;
        Ok(Self(identities))
    }

    /// The text of a new key file, as `age-keygen` writes one.
    pub fn generate() -> String {
        let key = x25519::Identity::generate();
        format!("# public key: {}\n{}\n", key.to_public(), key.to_string().expose_secret())
    }

    /// Of the first key in such a text.
    pub fn public_key_in(text: &str) -> Result<String> {
        let classic = |line: &str| Some(line.parse::<x25519::Identity>().ok()?.to_public().to_string());
        let post_quantum = |line: &str| Some(line.parse::<pq::Identity>().ok()?.to_public().to_string());
        text.lines().map(str::trim).find_map(|line| classic(line).or_else(|| post_quantum(line))).ok_or_else(
            || {
                usage!("it holds no key as age-keygen makes them")
                    .next("move it away, so that a new one is made; a key of another kind can be added with --recipient")
            },
        )
    }

    pub fn of(key: impl age::Identity + Send + Sync + 'static) -> Self {
        Self(vec![Arc::new(key)])
    }

    pub fn keys(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.0.iter().map(|identity| identity.as_ref() as &dyn age::Identity)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// No message quotes a line, since it may be a key with a typo.
fn read_identities(path: &Path) -> Result<Vec<Identity>> {
    let text = files::read_text(path)?;
    if text.trim_start().starts_with("-----BEGIN") {
        return read_ssh_identity(text.trim(), path).map(|key| vec![key]);
    }
    let lines =
        text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(line, number): (&str, usize)| -> Result<Identity> {
        if let Ok(key) = line.parse::<x25519::Identity>() {
            Ok(Arc::new(key))
        } else if let Ok(key) = line.parse::<pq::Identity>() {
            Ok(Arc::new(key))
        } else if let Ok(key) = line.parse::<plugin::Identity>() {
            let plugin = IdentityPluginV1::new(key.plugin(), std::slice::from_ref(&key), Prompts);
            Ok(Arc::new(plugin.map_err(missing(key.plugin()))?))
        } else {
            Err(usage!("line {number} of {} is not an age private key", path.display()).next(
                "give the file that age-keygen wrote, whose key starts with AGE-SECRET-KEY-, or a plugin's, or an SSH private key",
            ))
        }
    };
    Some(lines.map(parse).collect::<Result<Vec<Identity>>>()?)
        .filter(|identities| !identities.is_empty())
        .ok_or_else(|| usage!("{} holds no age private key", path.display()))
}

fn read_ssh_identity(text: &str, path: &Path) -> Result<Identity> {
    match ssh::Identity::from_buffer(format!("{text}\n").as_bytes(), None) {
        Ok(key @ ssh::Identity::Unencrypted(_)) => Ok(Arc::new(key)),
        Ok(ssh::Identity::Encrypted(key)) => {
            let passphrase =
                age::Callbacks::request_passphrase(&Prompts, &format!("Passphrase for {}", path.display()));
            let key = passphrase.and_then(|passphrase| key.decrypt(passphrase).ok()).ok_or_else(|| {
                usage!("{} has a passphrase, and the right one was not typed", path.display())
                    .next("run the command on a terminal, or give a copy of the key without a passphrase")
            })?;
            Ok(Arc::new(ssh::Identity::from(key)))
        }
        _ => Err(usage!("{} is not an SSH private key that age can use", path.display())
            .next("give an Ed25519 or RSA key in OpenSSH's format, or one from age-keygen")),
    }
}

/// Public keys, for writing. With none, nothing is encrypted.
#[derive(Clone, Default, derive_more::Debug)]
pub struct Recipients {
    #[debug(skip)]
    keys: Vec<Recipient>,
    is_post_quantum: bool,
    given: Vec<String>,
}

/// Whether a key is post-quantum. `None` for a plugin's, which only the plugin knows.
type Kind = Option<bool>;

fn parse_recipient(key: &str) -> Option<(Recipient, Kind)> {
    fn of<R: age::Recipient + std::str::FromStr + Send + Sync + 'static>(key: &str) -> Option<Recipient> {
        Some(Arc::new(key.parse::<R>().ok()?))
    }
    let classic = of::<x25519::Recipient>(key).or_else(|| of::<tag::Recipient>(key));
    let classic = classic.or_else(|| of::<ssh::Recipient>(key)).map(|key| (key, Some(false)));
    classic.or_else(|| Some((of::<pq::Recipient>(key).or_else(|| of::<tagpq::Recipient>(key))?, Some(true))))
}

impl Recipients {
    /// Keys that the user has named. Those of a plugin will run it.
    pub fn parse(keys: &[String]) -> Result<Self> {
        Self::parse_with(keys, |key| {
            let Ok(key) = key.parse::<plugin::Recipient>() else { return Ok(None) };
            let plugin = RecipientPluginV1::new(key.plugin(), std::slice::from_ref(&key), &[], Prompts);
            Ok(Some(Arc::new(plugin.map_err(missing(key.plugin()))?)))
        })
    }

    /// Keys that a store names. It fails for those of a plugin, since a store must not choose a program to run.
    pub fn parse_stored(keys: &[String]) -> Result<Self> {
        Self::parse_with(keys, |_| Ok(None))
    }

    fn parse_with(keys: &[String], of_plugin: impl Fn(&str) -> Result<Option<Recipient>>) -> Result<Self> {
        let (mut recipients, mut kinds): (Self, Vec<bool>) = Default::default();
        for (key, position) in keys.iter().zip(1..) {
            // The comment of an SSH key is no part of it, and often names a person.
            let key = key
                .split_whitespace()
                .take(if key.trim().starts_with("ssh-") { 2 } else { usize::MAX })
                .join(" ");
            let parsed = parse_recipient(&key)
                .map_or_else(|| Ok(of_plugin(&key)?.map(|it| (it, None))), |it| Ok(Some(it)));
            // It is not quoted: a private key is the likeliest mistake.
            let (recipient, kind) = parsed.and_then(|parsed| {
                parsed.ok_or_else(|| {
                    usage!("recipient {position} is not an age public key").next(
                        "give a key that starts with age1, as `age-keygen -y` prints it, or with ssh-ed25519 or ssh-rsa",
                    )
                })
            })?;
            recipients.keys.push(recipient);
            recipients.given.push(key);
            kinds.extend(kind);
        }
        if !kinds.iter().all_equal() {
            return Err(
                usage!("age cannot mix post-quantum and classic recipients").next("use keys of one kind")
            );
        }
        Ok(Self { is_post_quantum: kinds.contains(&true), ..recipients })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// The keys that the user wrote, without any that `with_own_key` has added.
    pub fn given(&self) -> &[String] {
        &self.given
    }

    /// Adds a new key that lives only in the returned value, so that a job which holds no private key can
    /// read back what it wrote. No recipients stay none.
    pub fn with_own_key(&self) -> (Self, Identities) {
        let mut all = self.clone();
        if all.is_empty() {
            return (all, Identities::default());
        }
        let own: Identity = if self.is_post_quantum {
            let key = pq::Identity::generate();
            all.keys.push(Arc::new(key.to_public()));
            Arc::new(key)
        } else {
            let key = x25519::Identity::generate();
            all.keys.push(Arc::new(key.to_public()));
            Arc::new(key)
        };
        (all, Identities(vec![own]))
    }

    /// Encrypts to the recipients and to a new key, which is returned for reading the result back.
    pub fn encryptor(&self) -> Result<(Encryptor, Identities)> {
        let (all, own) = self.with_own_key();
        let recipients = all.keys.iter().map(|key| key.as_ref() as &dyn age::Recipient);
        let encryptor = Encryptor::with_recipients(recipients)
            .map_err(|error| failed!("cannot encrypt: {}", age_message(error)))?;
        Ok((encryptor, own))
    }
}
