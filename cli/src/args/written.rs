//! Every flag as it stands on the command line. clap keeps only the last value.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use clap::builder::ValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use etcdplus_base::{Result, usage};

use super::variable;
use crate::manual::CONNECTION_OPTIONS;
use crate::secrets::{Given, Role};

const DROP_IN_COMMANDS: [&[&str]; 6] =
    [&["snapshot"], &["endpoint"], &["alarm"], &["defrag"], &["version"], &["member", "list"]];
const SECRET_FLAGS: [&str; 5] = ["password", "user", "auth-jwt-token", "ping-url", "recipient"];
/// The other flags that take a FILE read it.
const FILES_TO_WRITE: [&str; 2] = ["out", "metrics-file"];
/// Of the libraries.
const PATH_VARIABLES: [&str; 6] = [
    "KUBECONFIG",
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
];

#[derive(Clone, Default)]
pub(crate) struct Written {
    /// These do as etcdctl does.
    pub(super) is_drop_in: bool,
    /// All that the command takes, by long name.
    flags: BTreeMap<String, Flag>,
    /// The flags that cannot go with a written one.
    ruled_out: BTreeSet<String>,
}

#[derive(Clone)]
struct Flag {
    arg: Arg,
    /// `None` unless it is written.
    values: Option<Vec<OsString>>,
}

impl Written {
    /// `program` is built. What follows a mistake may be missing: the real parse reports that mistake.
    pub(crate) fn of(program: &Command, words: &[OsString]) -> Self {
        let matches = collecting(program.clone()).try_get_matches_from(words).unwrap_or_default();
        let levels = std::iter::successors(matches.subcommand(), |(_, matches)| matches.subcommand());
        let names = Vec::from_iter(levels.map(|(name, _)| name));
        let is_drop_in = DROP_IN_COMMANDS.iter().any(|command| names.starts_with(command));
        let mut written = Self { is_drop_in, ..Self::default() };
        written.add(program, &matches);
        written
    }

    fn add(&mut self, command: &Command, matches: &ArgMatches) {
        for (arg, long) in command.get_arguments().filter_map(|arg| Some((arg, arg.get_long()?))) {
            let flag = self.flags.entry(long.to_owned()).or_insert(Flag { arg: arg.clone(), values: None });
            let id = arg.get_id().as_str();
            if matches.ids().any(|found| found == id)
                && matches.value_source(id) == Some(ValueSource::CommandLine)
            {
                flag.values
                    .get_or_insert_default()
                    .extend(matches.get_raw(id).into_iter().flatten().map(OsString::from));
                let rivals = command.get_arg_conflicts_with(arg).into_iter();
                self.ruled_out.extend(rivals.filter_map(Arg::get_long).map(str::to_owned));
            }
        }
        if let Some((name, matches)) = matches.subcommand()
            && let Some(command) = command.find_subcommand(name)
        {
            self.add(command, matches);
        }
    }

    pub(crate) fn has(&self, long: &str) -> bool {
        self.flags.get(long).is_some_and(|flag| flag.values.is_some())
    }

    /// Whether a flag makes this one's variable void, so that it is not even parsed.
    pub(crate) fn beats_variable_of(&self, arg: &Arg) -> bool {
        arg.get_long().is_some_and(|long| self.has(long) || self.ruled_out.contains(long))
    }

    /// The values are not quoted, since they may be secrets.
    pub(crate) fn refuse_two_values(&self) -> Result<()> {
        let has_two = |(_, flag): &(&String, &Flag)| {
            matches!(flag.arg.get_action(), ArgAction::Set)
                && BTreeSet::from_iter(flag.values.iter().flatten()).len() > 1
        };
        self.flags.iter().filter(|_| !self.is_drop_in).find(has_two).map_or(Ok(()), |(long, _)| {
            let more =
                if long == "store" { "; a second store is filled by the command backup copy" } else { "" };
            Err(usage!("--{long} takes one value, and is given different ones")
                .state("nothing was changed")
                .next(format!("give it once{more}")))
        })
    }

    /// The values of the flags, and of the variables that count.
    pub(crate) fn given(&self) -> Vec<Given> {
        let from_variable =
            |name: String, role: Role| Some(Given { value: variable(&name)?, origin: name, role });
        let mut given = Vec::from_iter(
            PATH_VARIABLES.iter().filter_map(|&name| from_variable(name.to_owned(), Role::Path)),
        );
        for (long, Flag { arg, values }) in &self.flags {
            let role = role_of(long, arg);
            let value = |value: &OsString| Given {
                origin: format!("--{long}"),
                value: value.to_string_lossy().into_owned(),
                role,
            };
            given.extend(values.iter().flatten().map(value));
            let name = match arg.get_env() {
                _ if self.beats_variable_of(arg) => None,
                Some(name) => Some(name.to_string_lossy().into_owned()),
                None => (arg.get_help_heading() == Some(CONNECTION_OPTIONS)).then(|| etcdctl_variable(long)),
            };
            given.extend(name.and_then(|name| from_variable(name, role)));
        }
        given
    }
}

pub(super) fn etcdctl_variable(long: &str) -> String {
    format!("ETCDCTL_{}", long.to_uppercase().replace('-', "_"))
}

fn role_of(long: &str, arg: &Arg) -> Role {
    match (long, arg.get_value_names().and_then(<[_]>::first).map(|name| name.as_str())) {
        _ if SECRET_FLAGS.contains(&long) => Role::Secret,
        _ if FILES_TO_WRITE.contains(&long) => Role::Other,
        ("temp-dir", _) | (_, Some("FILE" | "MANIFEST" | "ETCD_BINARY")) => Role::Path,
        _ => Role::Other,
    }
}

/// The built `command`, where each flag takes any value any number of times, and keeps it to its own level.
fn collecting(command: Command) -> Command {
    let collect = |arg: Arg| match arg.get_action().takes_values() && !arg.is_positional() {
        true => arg.action(ArgAction::Append).value_parser(ValueParser::os_string()),
        false => arg,
    };
    command.mut_args(|arg| collect(arg.global(false).env(None))).mut_subcommands(collecting)
}
