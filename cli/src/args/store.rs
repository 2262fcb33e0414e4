//! The settings of `s3://`, `gs://` and `az://` stores.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, Command, FromArgMatches};
use etcdplus_base::{Result, files, usage};
use etcdplus_storage::{Environment, LockMode, ObjectLock, Options};

use super::{env_file, parse_bool};
use crate::manual::STORE_OPTIONS;

#[derive(Clone, Args)]
#[command(next_help_heading = STORE_OPTIONS)]
pub(crate) struct StoreArgs {
    /// The service's URL, if it is not the provider's own
    #[arg(long, global = true, env = "ETCDPLUS_STORE_ENDPOINT", value_name = "URL")]
    store_endpoint: Option<String>,
    /// CA certificates to trust besides the system's
    #[arg(long, global = true, env = "ETCDPLUS_STORE_CACERT", value_name = "FILE")]
    store_cacert: Option<String>,
    /// How long the service may stay silent [default: 30s]
    #[arg(long, global = true, env = "ETCDPLUS_STORE_TIMEOUT", value_parser = humantime::parse_duration, value_name = "DURATION")]
    store_timeout: Option<Duration>,
    /// How often a failed request is repeated [default: 8]
    #[arg(long, global = true, env = "ETCDPLUS_STORE_RETRIES", value_name = "N")]
    store_retries: Option<u32>,
    /// The size of an upload's parts; four are in memory at once [default: 12MiB]
    #[arg(long, global = true, env = "ETCDPLUS_STORE_PART_SIZE", value_name = "SIZE")]
    store_part_size: Option<ByteSize>,
    /// NAME=VALUE lines with the store's credentials, in place of the variables
    #[arg(long, global = true, env = "ETCDPLUS_STORE_ENV_FILE", value_name = "FILE")]
    store_env_file: Option<PathBuf>,
    /// The bucket's region [default: AWS_REGION, or the profile's]
    #[arg(long, global = true, env = "ETCDPLUS_S3_REGION", value_name = "REGION")]
    s3_region: Option<String>,
    /// Put the bucket in the path, not in the host name [default: true on a custom endpoint]
    #[arg(long, global = true, env = "ETCDPLUS_S3_PATH_STYLE", value_parser = parse_bool, num_args = 0..=1,
        require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    s3_path_style: Option<bool>,
    /// Have the service encrypt every object with this KMS key
    #[arg(long, global = true, env = "ETCDPLUS_S3_KMS_KEY", value_name = "KEY")]
    s3_kms_key: Option<String>,
    /// The storage class of the backups' data, such as STANDARD_IA
    #[arg(long, global = true, env = "ETCDPLUS_S3_STORAGE_CLASS", value_name = "CLASS")]
    s3_storage_class: Option<String>,
    /// Lock every object for a time, as in governance:30d or compliance:30d
    #[arg(long, global = true, env = "ETCDPLUS_S3_OBJECT_LOCK", value_parser = parse_lock, value_name = "MODE:DURATION")]
    s3_object_lock: Option<ObjectLock>,
    /// Set to false for a service that rejects If-None-Match [default: true]
    #[arg(long, global = true, env = "ETCDPLUS_S3_CONDITIONAL_WRITES", value_parser = parse_bool, num_args = 0..=1,
        require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    s3_conditional_writes: Option<bool>,
    /// The provider's variables, if a file gives them.
    #[arg(skip)]
    environment: Option<Environment>,
}

impl StoreArgs {
    pub(crate) fn options(&self) -> Options {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let defaults = Options::default();
        Options {
            endpoint: given(&self.store_endpoint),
            ca_file: given(&self.store_cacert).map(PathBuf::from),
            timeout: self.store_timeout.unwrap_or(defaults.timeout),
            retries: self.store_retries.unwrap_or(defaults.retries),
            part_size: self.store_part_size.map_or(defaults.part_size, |size| size.as_u64()),
            s3_region: given(&self.s3_region),
            s3_path_style: self.s3_path_style,
            s3_kms_key: given(&self.s3_kms_key),
            s3_storage_class: given(&self.s3_storage_class),
            s3_object_lock: self.s3_object_lock,
            s3_conditional_writes: self.s3_conditional_writes.unwrap_or(defaults.s3_conditional_writes),
            environment: self.environment.clone(),
        }
    }

    /// For a second store, which may not be one that the settings for S3 were meant for.
    pub(crate) fn options_for(&self, location: &str) -> Options {
        if location.starts_with("s3://") { self.options() } else { self.options_to_read() }
    }

    /// For a `second` store that has no settings of its own. Another provider cannot share the `first` one's endpoint.
    pub(crate) fn beside(&self, first: Option<&str>, second: &str) -> Self {
        let providers = [first, Some(second)]
            .map(|location| Some(location?.split_once("://")?.0).filter(|scheme| *scheme != "file"));
        let differ = matches!(providers, [Some(one), Some(other)] if one != other);
        Self { store_endpoint: self.store_endpoint.clone().filter(|_| !differ), ..self.clone() }
    }

    /// Without what protects new objects.
    pub(crate) fn options_to_read(&self) -> Options {
        Options { s3_kms_key: None, s3_object_lock: None, ..self.options() }
    }

    /// Adds what `--store-env-file` says.
    pub(crate) fn read_env_file(&mut self) -> Result<()> {
        let Some(file) = self.store_env_file.take() else { return Ok(()) };
        let (own, other) = (self.clone(), Self::in_file(&file)?);
        *self = Self {
            store_endpoint: own.store_endpoint.or(other.store_endpoint),
            store_cacert: own.store_cacert.or(other.store_cacert),
            store_timeout: own.store_timeout.or(other.store_timeout),
            store_retries: own.store_retries.or(other.store_retries),
            store_part_size: own.store_part_size.or(other.store_part_size),
            s3_region: own.s3_region.or(other.s3_region),
            s3_path_style: own.s3_path_style.or(other.s3_path_style),
            s3_kms_key: own.s3_kms_key.or(other.s3_kms_key),
            s3_storage_class: own.s3_storage_class.or(other.s3_storage_class),
            s3_object_lock: own.s3_object_lock.or(other.s3_object_lock),
            s3_conditional_writes: own.s3_conditional_writes.or(other.s3_conditional_writes),
            ..other
        };
        Ok(())
    }

    pub(crate) fn options_in(file: &Path) -> Result<Options> {
        Self::in_file(file).map(|args| args.options())
    }

    /// From `NAME=VALUE` lines alone: the variables above, and the provider's. No message quotes a line.
    fn in_file(file: &Path) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| usage!("{}: {why}", file.display());
        let text = files::read_text(file)?;
        let (mut flags, mut environment): (Vec<String>, Environment) = Default::default();
        let parser = Self::augment_args(Command::new("settings").no_binary_name(true));
        for (name, value) in env_file::parse(&text).map_err(|why| invalid(&why))? {
            let arg =
                parser.get_arguments().find(|arg| arg.get_env().is_some_and(|its| its == name.as_str()));
            match arg.and_then(|arg| arg.get_long()).filter(|long| *long != "store-env-file") {
                Some(long) => flags.push(format!("--{long}={value}")),
                None if name.to_uppercase().starts_with("ETCDPLUS_") => {
                    return Err(invalid(&format_args!("{name} is no setting of a store"))
                        .next("correct its name, or take it out"));
                }
                None => drop(environment.0.insert(name, value)),
            }
        }
        let parser = parser.mut_args(|arg| arg.env(None));
        let args = parser.try_get_matches_from(flags).and_then(|matches| Self::from_arg_matches(&matches));
        let args = args.map_err(|error| {
            let text = crate::secrets::usage_text(&error);
            invalid(&text.lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        Ok(Self { environment: Some(environment).filter(|given| !given.0.is_empty()), ..args })
    }
}

fn parse_lock(text: &str) -> Result<ObjectLock, &'static str> {
    let parse = |(mode, period): (&str, &str)| {
        let mode = match mode.to_lowercase().as_str() {
            "governance" => LockMode::Governance,
            "compliance" => LockMode::Compliance,
            _ => return None,
        };
        Some(ObjectLock { mode, period: humantime::parse_duration(period).ok()? })
    };
    text.split_once(':').and_then(parse).ok_or("it should look like governance:30d or compliance:30d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_store_of_another_provider_does_not_get_the_endpoint() {
        let parser = StoreArgs::augment_args(Command::new("settings"));
        let matches = parser.get_matches_from(["settings", "--store-endpoint=http://127.0.0.1:1"]);
        let args = StoreArgs::from_arg_matches(&matches).unwrap();
        let has_endpoint = |first, second| args.beside(first, second).options().endpoint.is_some();
        assert!(!has_endpoint(Some("s3://a"), "gs://b") && !has_endpoint(Some("az://a"), "s3://b"));
        for first in [None, Some("s3://a"), Some("/backups"), Some("file:///backups")] {
            assert!(has_endpoint(first, "s3://b"), "{first:?}");
        }
    }
}
