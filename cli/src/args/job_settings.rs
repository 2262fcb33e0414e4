//! The cluster file's `[backup]`, as the defaults of the flags with those names.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use etcdplus_base::Result;
use etcdplus_hosts::cluster_file::{JobSettings, Setting};
use etcdplus_kube::Manifest;

use crate::manual::STORE_OPTIONS;

/// With the stores' options, these hold for every command that is given the file.
const OF_EVERY_COMMAND: [&str; 5] = ["signing-key", "identity", "compression", "temp-dir", "limit-rate"];
/// The other general options that a job can have there.
const OF_THE_JOB: [&str; 6] =
    ["kubeadm", "allow", "cluster-id", "dial-timeout", "command-timeout", "log-format"];
const OF_THE_PROCESS: [&str; 4] = ["fleet", "parallel-backups", "parallel-drills", "help"];
/// Flags whose values the file has elsewhere.
const ELSEWHERE: [(&str, &str); 9] = [
    ("store", "`store` at the top of the file"),
    ("endpoints", "`endpoints` at the top of the file"),
    ("recipient", "`recipients` at the top of the file"),
    ("signer", "`signers` at the top of the file"),
    ("cacert", "[client]"),
    ("cert", "[client]"),
    ("key", "[client]"),
    ("user", "[client]"),
    ("password-file", "[client]"),
];

/// Which settings a command takes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    Job,
    /// It reads what the job is set to do, maybe on another host.
    Observer,
    Create,
    Prune,
    Other,
}

/// The values of flags, by their long names.
#[derive(Clone, Default)]
pub(crate) struct Values(pub(crate) BTreeMap<String, Vec<OsString>>);

impl Values {
    /// What the command line and the variables give the flags of `job`.
    pub(crate) fn given(job: &Command, matches: &ArgMatches) -> Self {
        let value = |arg: &Arg| {
            let (id, long) = (arg.get_id().as_str(), arg.get_long().filter(|long| *long != "fleet")?);
            matches.ids().find(|found| *found == id)?;
            matches.value_source(id).filter(|source| *source != ValueSource::DefaultValue)?;
            Some((long.to_owned(), matches.get_raw(id)?.map(OsString::from).collect()))
        };
        Self(job.get_arguments().filter_map(value).collect())
    }

    /// Puts the file's settings in place of its own. All are checked against `job`, which has every flag of
    /// `backup run`, whichever of them the command takes.
    pub(crate) fn and_file(mut self, file: &JobSettings, job: &Command, scope: Scope) -> Result<Self> {
        self.0.retain(|long, _| {
            !(long == "recipient" && file.has_recipients || long == "signer" && file.has_signers)
        });
        for setting in &file.settings {
            let arg = find(job, &setting.key).map_err(|why| file.error(setting, why))?;
            let mut values = values_of(file, setting, arg)?;
            // A host that only restores may lack the job's keys, and must not be held up by that.
            let is_needed = scope == Scope::Job || (scope == Scope::Create && setting.key == "signing-key");
            values.retain(|value| {
                is_needed || !is_path(arg, &value.to_string_lossy()) || File::open(value).is_ok()
            });
            if scope.takes(arg, &setting.key) && !values.is_empty() {
                self.0.insert(setting.key.clone(), values);
            }
        }
        Ok(self)
    }

    pub(crate) fn texts(&self, long: &str) -> Vec<String> {
        self.0.get(long).into_iter().flatten().map(|value| value.to_string_lossy().into_owned()).collect()
    }

    pub(crate) fn as_defaults_of(&self, command: Command) -> Command {
        let with_default = |arg: Arg| match arg.get_long().and_then(|long| self.0.get(long)) {
            Some(values) => arg.default_values(values),
            None => arg,
        };
        command.mut_args(with_default).mut_subcommands(|command| self.as_defaults_of(command))
    }
}

impl Scope {
    fn takes(self, arg: &Arg, long: &str) -> bool {
        is_of_every_command(arg, long)
            || matches!(self, Self::Job | Self::Observer)
            || (self == Self::Prune && (long.starts_with("keep-") || long == "timezone"))
    }
}

fn is_of_every_command(arg: &Arg, long: &str) -> bool {
    arg.get_help_heading() == Some(STORE_OPTIONS) || OF_EVERY_COMMAND.contains(&long)
}

/// Whether `[backup]` can have it.
pub(crate) fn is_setting(arg: &Arg) -> bool {
    arg.get_long().is_some_and(|long| match arg.is_global_set() {
        true => is_of_every_command(arg, long) || OF_THE_JOB.contains(&long),
        false => !OF_THE_PROCESS.contains(&long) && !arg.is_hide_set() && long != "recipient",
    })
}

pub(crate) fn is_path(arg: &Arg, value: &str) -> bool {
    match arg.get_value_names().and_then(<[_]>::first).map(|name| name.as_str()) {
        Some("STORE") => !value.contains("://"),
        Some("ETCD_BINARY") => value.contains('/'),
        name => name.is_some_and(|name| ["FILE", "DIR", "PATH", "MANIFEST"].contains(&name)),
    }
}

fn find<'c>(job: &'c Command, key: &str) -> Result<&'c Arg, String> {
    let named = |key: &str| job.get_arguments().find(|arg| arg.get_long() == Some(key) && is_setting(arg));
    let respelled = key.trim_start_matches('-').replace('_', "-").to_lowercase();
    let elsewhere = ELSEWHERE.iter().find(|(flag, _)| respelled == *flag || respelled == format!("{flag}s"));
    named(key).ok_or_else(|| match (named(&respelled), elsewhere) {
        (Some(_), _) => format!("write it as `{respelled}`"),
        (None, Some((_, place))) => format!("it belongs in {place}, above [backup]"),
        (None, None) => "[backup] has no such setting; its keys are the flags of `backup run`".to_owned(),
    })
}

/// No message quotes a value, since `ping-url` is a secret.
fn values_of(file: &JobSettings, setting: &Setting, arg: &Arg) -> Result<Vec<OsString>> {
    if setting.values.len() != 1 && !matches!(arg.get_action(), ArgAction::Append) {
        return Err(file.error(setting, "it takes one value, and no list"));
    }
    let check = |value: &str| {
        let lone = Arg::new("value").long("value").value_parser(arg.get_value_parser().clone());
        let parsed = Command::new("").arg(lone).try_get_matches_from(["", &format!("--value={value}")]);
        let why =
            |error: clap::Error| error.source().map_or("it is not valid".to_owned(), ToString::to_string);
        parsed.map(drop).map_err(|error| file.error(setting, why(error)))
    };
    let mut values: Vec<OsString> = Vec::new();
    for value in &setting.values {
        values.extend(match (setting.key.as_str(), value.as_str()) {
            ("kubeadm", "true") => Some(Path::new(Manifest::USUAL_PATH).into()),
            ("kubeadm", "false") => None,
            _ if is_path(arg, value) => Some(file.path(setting, value)?.into()),
            _ => Some(check(value).map(|()| value.into())?),
        });
    }
    Ok(values)
}
