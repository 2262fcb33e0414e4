//! The options that every command takes, before or after its name.

mod connection;
mod store;

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser};
use etcdplus_core::{Guard, Id};

pub(crate) use connection::{ConnectionArgs, parse_bool};
pub(crate) use store::StoreArgs;

use crate::commands::Command;
use crate::manual::{self, PROGRAM};
use crate::output::Format;
use crate::terminal::LogFormat;

const EXIT_CODES: &str = "\
Exit codes:
  0  done
  1  failed
  2  wrong usage or configuration
  3  refused by a guard, or not confirmed; nothing changed
  4  a backup or file is damaged, or members disagree
  5  stopped part-way; run it again, or roll back";

/// Backups, disaster recovery, upgrades and downgrades for etcd
///
/// Options may come before or after the command. The connection options are etcdctl's, and so are their
/// variables, such as ETCDCTL_ENDPOINTS. Whatever stops a member or deletes something shows its plan and asks.
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = EXIT_CODES, args_override_self = true, max_term_width = 110)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "General options")]
pub(crate) struct Options {
    /// Where backups are kept: a directory, or a file://, s3://, gs:// or az:// URL
    #[arg(long, global = true, env = "ETCDPLUS_STORE", value_name = "STORE")]
    pub(crate) store: Option<String>,
    /// The cluster file: the members, their hosts and releases, and defaults for the store and the connection
    #[arg(long, global = true, env = "ETCDPLUS_CLUSTER", value_name = "FILE")]
    pub(crate) cluster: Option<PathBuf>,
    /// How long a member may take to start, or to catch up
    #[arg(long, global = true, env = "ETCDPLUS_WAIT", value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    pub(crate) wait: std::time::Duration,
    /// In a store that holds several clusters' backups, look at this cluster's only
    #[arg(long, global = true, env = "ETCDPLUS_CLUSTER_ID", value_name = "HEX")]
    pub(crate) cluster_id: Option<Id>,
    /// An age private key file, to read encrypted backups (repeatable)
    #[arg(long, global = true, env = "ETCDPLUS_IDENTITY", value_name = "FILE")]
    pub(crate) identity: Vec<PathBuf>,
    /// Output format [default: simple]
    #[arg(short, long, global = true, env = "ETCDPLUS_WRITE_OUT", value_name = "FORMAT")]
    pub(crate) write_out: Option<Format>,
    /// Go ahead without asking
    #[arg(short, long, global = true, env = "ETCDPLUS_YES", value_parser = BoolishValueParser::new())]
    pub(crate) yes: bool,
    /// Print the plan, and change nothing
    #[arg(long, global = true)]
    pub(crate) dry_run: bool,
    /// Override the guard of this name (repeatable); a refusal gives the name
    #[arg(long, global = true, value_name = "GUARD", value_delimiter = ',', value_parser = guard_parser(), hide_possible_values = true)]
    pub(crate) allow: Vec<Guard>,
    /// Where a database is unpacked to be checked [default: $TMPDIR, or /var/tmp]
    #[arg(long, global = true, env = "ETCDPLUS_TEMP_DIR", value_name = "DIR")]
    pub(crate) temp_dir: Option<PathBuf>,
    /// Read a member's snapshot no faster than this each second, as in 50MB
    #[arg(long, global = true, env = "ETCDPLUS_LIMIT_RATE", value_name = "SIZE", value_parser = parse_rate)]
    pub(crate) limit_rate: Option<NonZeroU64>,
    /// Log only warnings and errors
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,
    /// Also log each request to etcd, a host or the store, with its duration; never a secret or a value
    #[arg(long, global = true, env = "ETCDPLUS_VERBOSE", value_parser = BoolishValueParser::new())]
    pub(crate) verbose: bool,

    /// How logs and errors are written to standard error
    #[arg(long, global = true, env = "ETCDPLUS_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub(crate) log_format: LogFormat,
    #[command(flatten)]
    pub(crate) connection: ConnectionArgs,
    #[command(flatten)]
    pub(crate) store_settings: StoreArgs,
}

/// Exits on wrong usage.
pub(crate) fn parse() -> Cli {
    // Deployment templates often set a variable to nothing. A subcommand's own variables keep that an error,
    // since an empty recipient must not mean plaintext.
    let ignore_if_empty = |arg: Arg| match arg.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() && arg.is_global_set() => arg.env(None),
        _ => arg,
    };
    let program = || Cli::command().mut_args(ignore_if_empty);
    let words = crate::commands::respell_cluster_switch(std::env::args_os().collect());
    let matches = program().try_get_matches_from(&words).unwrap_or_else(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            manual::with_short_help(program()).get_matches_from(&words)
        }
        _ => crate::terminal::exit_with(&error),
    });
    crate::advice::remember(&program(), &matches);
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn guard_parser() -> impl TypedValueParser<Value = Guard> {
    PossibleValuesParser::new(Guard::ALL.iter().map(|guard| guard.name())).try_map(|name| {
        Guard::ALL.iter().copied().find(|guard| guard.name() == name).ok_or("no guard has this name")
    })
}

/// From a second to a hundred years, so that no date worked out from it can overflow.
pub(crate) fn parse_span(text: &str) -> Result<Duration, String> {
    let span = humantime::parse_duration(text).ok();
    span.filter(|span| (1..=100 * 366 * 24 * 3600).contains(&span.as_secs()))
        .ok_or_else(|| "it should be a duration of a second or more, such as 90m, 2h or 30d".to_owned())
}

/// A slower rate is a unit left out, and would hold etcd's read transaction open for days.
fn parse_rate(text: &str) -> Result<NonZeroU64, String> {
    let size = text.trim().trim_end_matches("/s").parse::<bytesize::ByteSize>().ok();
    size.and_then(|size| NonZeroU64::new(size.as_u64()))
        .filter(|rate| rate.get() >= 100_000)
        .ok_or_else(|| "it should be a size of 100kB or more, such as 50MB or 1GiB".to_owned())
}

/// A variable that is set to nothing counts as unset, as it does for etcdctl.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_options_of_a_command_clash() {
        super::Cli::command().debug_assert();
    }
}
