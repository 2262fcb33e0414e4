//! The whole command line.

use clap::error::ErrorKind;
use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use super::Command;
use crate::args::Options;
use crate::manual::{self, PROGRAM};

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

/// Exits on wrong usage.
pub(crate) fn parse() -> Cli {
    // Deployment templates often set a variable to nothing. A subcommand's own variables keep that an error,
    // since an empty recipient must not mean plaintext.
    let ignore_if_empty = |arg: Arg| match arg.get_env().and_then(std::env::var_os) {
        Some(value) if value.is_empty() && arg.is_global_set() => arg.env(None),
        _ => arg,
    };
    let program = || Cli::command().mut_args(ignore_if_empty);
    let words = super::endpoint::respell_cluster_switch(std::env::args_os().collect());
    let matches = program().try_get_matches_from(&words).unwrap_or_else(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            manual::with_short_help(program()).get_matches_from(&words)
        }
        _ => crate::terminal::exit_with(&error),
    });
    crate::advice::remember(&program(), &matches);
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_options_of_a_command_clash() {
        super::Cli::command().debug_assert();
    }
}
