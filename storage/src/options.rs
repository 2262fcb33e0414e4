//! Settings of the network stores. A directory has none.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// Settings of the stores that need some. They are the same for reading and writing.
#[derive(Debug, Clone)]
pub struct Options {
    /// Address of the service, if it is not the provider's own. Beats the provider's variables.
    pub endpoint: Option<String>,
    /// PEM file of authorities to trust besides the system's. For S3 the default is `AWS_CA_BUNDLE`.
    pub ca_file: Option<PathBuf>,
    /// How long the service may stay silent. A request gets as much again for each 4 MiB that it sends.
    pub timeout: Duration,
    /// How many times in a row a request that may yet succeed is repeated.
    pub retries: u32,
    /// Size of the parts of an upload, at least 5 MiB. Four are in memory at once; an object has at most 10,000.
    pub part_size: u64,
    /// Beats `AWS_REGION` and the profile. On a custom endpoint the last resort is `us-east-1`.
    pub s3_region: Option<String>,
    /// Whether the bucket goes in the path or in the host name. By default in the path on a custom endpoint.
    pub s3_path_style: Option<bool>,
    /// KMS key with which the service encrypts every object.
    pub s3_kms_key: Option<String>,
    /// Storage class of uploads. Created objects are small and often read, so they keep the bucket's default.
    pub s3_storage_class: Option<String>,
    /// Lock put on every object. Deleting then hides an object, and its version stays until the lock ends.
    pub s3_object_lock: Option<ObjectLock>,
    /// False for a service that rejects `If-None-Match`: look first, then write, which is not atomic.
    /// One that ignores it is noticed, and treated the same.
    pub s3_conditional_writes: bool,
    /// Read instead of the process's variables. It must hold static credentials: no other source is tried.
    pub environment: Option<Environment>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            endpoint: None,
            ca_file: None,
            timeout: Duration::from_secs(30),
            retries: 8,
            part_size: 12 << 20,
            s3_region: None,
            s3_path_style: None,
            s3_kms_key: None,
            s3_storage_class: None,
            s3_object_lock: None,
            s3_conditional_writes: true,
            environment: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ObjectLock {
    pub mode: LockMode,
    /// Counted from the start of each write.
    pub period: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    /// Users with a special right can lift the lock.
    Governance,
    /// Nobody can.
    Compliance,
}

/// Environment variables. `Debug` shows only their names.
#[derive(Clone, Default)]
pub struct Environment(pub BTreeMap<String, String>);

impl Environment {
    /// An empty variable counts as unset. A secret that came from a file loses its final newline.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// For variables that end up in a header: object_store panics on one that no header can hold.
    pub(crate) fn require_single_lines(&self, applies: impl Fn(&str) -> bool) -> Result<(), String> {
        let is_broken = |name: &str| self.get(name).is_some_and(|value| value.contains(char::is_control));
        match self.0.keys().find(|name| applies(name) && is_broken(name)) {
            Some(name) => Err(format!("{name} holds a line break or another control character; remove it")),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

impl Options {
    pub(crate) fn variables(&self) -> Environment {
        self.environment.clone().unwrap_or_else(|| {
            let readable = std::env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
            Environment(readable.collect())
        })
    }

    /// Checks what all network stores share.
    pub(crate) fn check(&self) -> Result<(), String> {
        if !(5 << 20..=1 << 30).contains(&self.part_size) {
            return Err("the part size must be between 5 MiB and 1 GiB".to_owned());
        }
        if self.timeout.is_zero() || self.timeout > Duration::from_secs(24 * 3600) {
            return Err("the timeout must be above zero and at most a day".to_owned());
        }
        Ok(())
    }

    /// Other stores must refuse these: a user who asked for one would believe in protection that is not there.
    pub(crate) fn refuse_s3_protection(&self) -> Result<(), String> {
        match (&self.s3_object_lock, &self.s3_kms_key) {
            (Some(_), _) => Err("Object Lock is a setting of s3:// stores only; remove it".to_owned()),
            (_, Some(_)) => Err("a KMS key is a setting of s3:// stores only; remove it".to_owned()),
            (None, None) => Ok(()),
        }
    }
}
