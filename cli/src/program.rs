//! The whole command line.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, CommandFactory, FromArgMatches, Parser};
use etcdplus_base::Result;
use etcdplus_hosts::cluster_file::JobSettings;

use crate::args::{Moment, Options, Scope, Values, Written, command_first, flags_to_carry, respell_long};
use crate::commands::{self, Command};
use crate::manual::{self, PROGRAM};
use crate::secrets;
use crate::terminal::exit_with;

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
#[command(name = PROGRAM, version, after_help = EXIT_CODES, args_override_self = true, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) options: Options,
}

/// Exits on what clap takes for wrong usage. Other wrong usage is returned, to be printed in the format asked for.
pub(crate) fn parse() -> (Cli, Result<()>) {
    let (written, words) = read(std::env::args_os().collect());
    secrets::remember(written.given());
    let program = || with_variables(Cli::command(), &written);
    let matches = program().try_get_matches_from(&words).unwrap_or_else(|error| {
        let help = manual::with_help(program()).try_get_matches_from(&words).err().filter(is_help);
        exit_with(&help.unwrap_or(error))
    });
    etcdplus_base::GivenFlag::carry(Some(flags_to_carry(&program(), &matches)));
    let parsed =
        |matches: &ArgMatches| Cli::from_arg_matches(matches).unwrap_or_else(|error| exit_with(&error));
    let mut cli = parsed(&matches);
    let levels = Vec::from_iter(std::iter::successors(matches.subcommand(), |(_, it)| it.subcommand()));
    let scope = match Vec::from_iter(levels.iter().map(|(name, _)| *name))[..] {
        ["backup", "run"] => Scope::Job,
        ["backup", "create"] => Scope::Create,
        ["backup", "prune"] => Scope::Prune,
        _ => Scope::Other,
    };
    // A file that cannot be read is reported by the command that needs it.
    let file = cli.options.cluster.as_deref().filter(|path| path.is_file()).map(JobSettings::read);
    match file.map(|file| Values::default().and_file(&file?, &commands::job_flags(), scope)) {
        Some(Ok(values)) if !values.0.is_empty() => {
            let matches = values.as_defaults_of(program()).try_get_matches_from(&words);
            cli = parsed(&matches.unwrap_or_else(|error| exit_with(&error)));
        }
        Some(Err(error)) => cli.options.wrong_settings = Some(error),
        _ => {}
    }
    if let Some((_, matches)) = levels.last().filter(|(name, _)| *name == "init" || written.has("fleet")) {
        cli.options.given = Values::given(&commands::job_flags(), matches);
    }
    let usage = written.refuse_two_values().and_then(|()| secrets::refuse_misplaced());
    let usage = usage.and_then(|()| cli.options.store_settings.read_env_file());
    cli.options.connection.set_written(written);
    cli.options.moments = Moment::explain_all(&matches);
    (cli, usage)
}

/// The words as clap takes them, and what stands in them.
fn read(words: Vec<OsString>) -> (Written, Vec<OsString>) {
    let mut program = Cli::command().ignore_errors(true);
    program.build();
    let words = respell_long(command_first(&program, commands::respell_cluster_switch(words)));
    (Written::of(&program, &words), words)
}

fn is_help(error: &clap::Error) -> bool {
    matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand)
}

/// Without the variables that do not count.
fn with_variables(command: clap::Command, written: &Written) -> clap::Command {
    // Deployment templates often set a variable to nothing. A subcommand's own variables keep that an error,
    // since an empty recipient must not mean plaintext.
    let is_empty = |arg: &Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    let adjust = |arg: Arg| match written.beats_variable_of(&arg) || (arg.is_global_set() && is_empty(&arg)) {
        true => arg.env(None),
        false => arg,
    };
    command.mut_args(adjust).mut_subcommands(|command| with_variables(command, written))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> (Written, Vec<OsString>) {
        super::read([PROGRAM].into_iter().chain(line.split(' ')).map(OsString::from).collect())
    }

    #[test]
    fn two_values_for_one_flag_are_refused_wherever_they_stand_except_as_in_etcdctl() {
        for (line, is_refused) in [
            ("backup list --store a --store b", true),
            ("--store a backup list --store=b", true),
            ("--store a backup --store b list", true),
            ("-wjson status --write-out simple", true),
            ("backup create --label a --label b", true),
            ("status --kubeadm --kubeadm=other", true),
            ("--store a backup list --store a -y --yes", false),
            ("status --s3-path-style --s3-path-style=true", false),
            ("status --identity a --identity b --password --store --store a", false),
            ("keys get -- --store=a --store=b", false),
            ("--cacert a snapshot save f --cacert b", false),
            ("endpoint health -w json -w table", false),
        ] {
            assert_eq!(read(line).0.refuse_two_values().is_err(), is_refused, "{line}");
        }
    }

    #[test]
    fn a_repeatable_flag_adds_up_across_subcommands() {
        for line in ["--identity a keys get --identity b -- k", "--identity a backup --identity b list"] {
            let identities = Cli::parse_from(read(line).1).options.identity;
            assert!(["a", "b"].iter().all(|name| identities.contains(&name.into())), "{line}");
        }
    }

    #[test]
    fn any_option_may_stand_before_the_command() {
        for (line, expected) in [
            ("--data-dir d --name=m snapshot restore f", "snapshot restore --data-dir d --name=m f"),
            (
                "snapshot --skip-hash-check --name restore restore f",
                "snapshot restore --skip-hash-check --name restore f",
            ),
            ("-qw json --label status backup -wjson create", "backup create -qw json --label status -wjson"),
            ("--store backup status", "status --store backup"),
            ("--rev 2 --cluster endpoint hashkv", "endpoint hashkv --rev 2 --all-members=true"),
            (
                "keys list -l latest -l app=web -l --store=s -l",
                "keys list --long latest -l app=web --long --store=s --long",
            ),
            ("--help backup", "--help backup"),
            ("-- snapshot save f", "-- snapshot save f"),
        ] {
            assert_eq!(read(line).1[1..].join(" ".as_ref()), expected);
        }
    }

    #[test]
    fn no_two_options_of_a_command_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn advised_commands_are_accepted_as_they_are_printed() {
        use etcdplus_base::Command::*;
        let word = || "a b".to_owned();
        let point = || "20260314 --to-revision 5".to_owned();
        let plain = [Status, Discover, Start, Stop, Restart, Clean, Disarm, Compact, ShowOperation, Abandon];
        let more =
            [RollBack, CancelDowngrade, Backup, RunBackups, RunJob, ListBackups, ListDrills, Verify, Prune];
        let named =
            [RemoveMember, ReplaceMember, UpdateMember, SaveSnapshot, CopyBackups, DeleteBackup, Unpin];
        let others = [
            Recover { without: vec![word()], allow: vec![etcdplus_base::Guard::Salvage] },
            Restore { reference: point(), without: vec![word()] },
            AddMember { name: word(), move_aside: true },
            Upgrade("3.7".to_owned()),
            Downgrade("3.5".to_owned()),
            Export { reference: point(), file: word() },
            ExtractFiles,
            DiffKeys(point()),
            RestoreKeys(point()),
            DeletedKeys("1d".to_owned()),
            KeyHistory(String::new()),
        ];
        let mut program = Cli::command();
        for command in plain.into_iter().chain(more).chain(named.map(|it| it(word()))).chain(others) {
            let words = shlex::split(&command.to_string()).unwrap();
            program.try_get_matches_from_mut(words).unwrap_or_else(|error| panic!("{command}: {error}"));
        }
    }
}
