//! Completes the commands that messages advise with the options of this run, so that they can be pasted.
//!
//! A message writes a command between backticks, with each word quoted for a shell. It leaves out the options that
//! say which cluster and which store are meant. Variables are still set when it is pasted, so only flags are added.

use std::sync::OnceLock;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use etcdplus_core::shell;
use serde_json::Value;

use crate::manual::{CONNECTION_OPTIONS, PROGRAM};
use crate::secrets;

/// Secrets, consent, and how this run prints.
const NOT_CARRIED: [&str; 9] =
    ["password", "auth-jwt-token", "yes", "dry-run", "allow", "write-out", "quiet", "verbose", "log-format"];
const NEED_A_CLUSTER_FILE: [&str; 7] =
    ["cluster ", "member ", "operation ", "recover ", "upgrade run ", "upgrade rollback ", "downgrade "];
/// Of the commands under `backup` and `keys`, only these speak to etcd.
const CONNECT: [&str; 5] = ["backup create ", "backup run ", "keys restore ", "keys diff ", "keys du "];
/// The fields of JSON documents that hold sentences.
const PROSE_FIELDS: [&str; 10] =
    ["error", "findings", "summary", "steps", "message", "next", "remedy", "notes", "warnings", "state"];

static THIS_RUN: OnceLock<Invocation> = OnceLock::new();

#[derive(Default)]
struct Invocation {
    subcommands: Vec<String>,
    flags: Vec<Flag>,
}

struct Flag {
    /// With its dashes.
    name: String,
    /// The name and the value, quoted.
    words: String,
    is_for_etcd: bool,
}

pub(crate) fn remember(program: &Command, matches: &ArgMatches) {
    THIS_RUN.get_or_init(|| Invocation::of(program, matches));
}

/// `text` without secrets, and with each command in it completed. Every message passes through here.
pub(crate) fn in_text(text: &str) -> String {
    THIS_RUN.get_or_init(Invocation::default).in_text(&secrets::hide(text))
}

/// A line that starts with the program's name.
pub(crate) fn command(line: &str) -> String {
    let line = secrets::hide(line);
    THIS_RUN.get_or_init(Invocation::default).complete(&line).unwrap_or(line)
}

/// As `in_text`, for the sentences in a document. `None` if nothing changes.
pub(crate) fn in_json(document: &str) -> Option<Value> {
    fn visit(value: &mut Value, is_prose: bool) {
        match value {
            Value::String(text) if is_prose => *text = in_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| visit(item, is_prose)),
            Value::Object(fields) => {
                // A decoded object is the user's, and stays as it is.
                fields
                    .iter_mut()
                    .filter(|(name, _)| *name != "object")
                    .for_each(|(name, field)| visit(field, PROSE_FIELDS.contains(&name.as_str())));
            }
            _ => {}
        }
    }
    let has_prose = PROSE_FIELDS.iter().any(|name| document.contains(&format!("\"{name}\":")));
    let before: Value = has_prose.then(|| serde_json::from_str(document).ok())??;
    let mut after = before.clone();
    visit(&mut after, false);
    (after != before).then_some(after)
}

impl Invocation {
    fn of(program: &Command, matches: &ArgMatches) -> Self {
        let shared = program.get_arguments().filter(|arg| arg.is_global_set() && !arg.is_hide_set());
        Self {
            subcommands: program.get_subcommands().map(|command| command.get_name().to_owned()).collect(),
            flags: shared.filter_map(|arg| Flag::of(arg, matches)).collect(),
        }
    }

    fn in_text(&self, mut text: &str) -> String {
        let mut completed = String::new();
        while let Some((before, rest)) = text.split_once('`') {
            completed.extend([before, "`"]);
            text = rest;
            if let Some((line, end)) =
                closing_backtick(rest).and_then(|end| Some((self.complete(&rest[..end])?, end)))
            {
                completed.extend([line.as_str(), "`"]);
                text = &rest[end + 1..];
            }
        }
        completed + text
    }

    /// `None` if it is no command of this program. One word alone, such as `store`, is more likely a key.
    fn complete(&self, line: &str) -> Option<String> {
        let named = line.strip_prefix(PROGRAM).and_then(|rest| rest.strip_prefix(' '));
        let words = format!("{} ", named.or(Some(line).filter(|line| line.contains(' ')))?);
        self.subcommands.iter().find(|name| words.split(' ').next() == Some(name))?;
        let starts = |starts: &[&str]| starts.iter().any(|start| words.starts_with(start));
        let is_discovery = starts(&["cluster discover "]);
        let connects = starts(&CONNECT) || !starts(&["backup ", "keys "]);
        let without_placeholder = match words.strip_suffix(" --cluster ") {
            Some(rest) => format!("{rest} "),
            None => words.replace(" --cluster FILE ", " "),
        };
        let has_endpoints =
            starts(&["cluster defrag "]) && self.flags.iter().any(|flag| flag.name == "--endpoints");
        let needs_file =
            without_placeholder != words || (starts(&NEED_A_CLUSTER_FILE) && !is_discovery && !has_endpoints);

        let is_given = |name: &str| without_placeholder.split([' ', '=']).any(|word| word == name);
        let carried = self.flags.iter().filter(|flag| {
            let is_useless = (flag.is_for_etcd && !connects) || (is_discovery && flag.name == "--cluster");
            !is_given(&flag.name) && !is_useless
        });
        let mut parts: Vec<&str> = vec![PROGRAM, without_placeholder.trim_end()];
        if needs_file && !is_given("--cluster") && !self.flags.iter().any(|flag| flag.name == "--cluster") {
            parts.push("--cluster FILE");
        }
        parts.extend(carried.map(|flag| flag.words.as_str()));
        Some(parts.join(" "))
    }
}

impl Flag {
    /// The cluster file is named even if a variable gave it: without one, `restore` means something else.
    fn of(arg: &Arg, matches: &ArgMatches) -> Option<Self> {
        let (id, long) = (arg.get_id().as_str(), arg.get_long().filter(|long| !NOT_CARRIED.contains(long))?);
        matches.value_source(id).filter(|&source| source == ValueSource::CommandLine || long == "cluster")?;
        let name = format!("--{long}");
        let mut values: Vec<String> = Vec::new();
        for value in matches.get_raw(id)?.map(|value| value.to_string_lossy()) {
            let is_url = value.contains("://") || long == "endpoints";
            let is_secret = |value: &str| secrets::hide(&format!("{value}:")) != format!("{value}:");
            match long {
                "user" if is_secret(&value) => return None,
                "user" => values.extend(value.split(':').next().map(str::to_owned)),
                // It may hold a password or a signature.
                _ if is_url && value.contains(['@', '?']) => return None,
                _ if is_secret(&value) => return None,
                _ => values.push(value.into_owned()),
            }
        }
        if let Some(delimiter) = arg.get_value_delimiter() {
            values = vec![values.join(&delimiter.to_string())];
        }
        let spell = |value: &String| match arg.is_require_equals_set() || value.starts_with('-') {
            _ if !arg.get_action().takes_values() => name.clone(),
            true => format!("{name}={}", shell::quote(value)),
            false => format!("{name} {}", shell::quote(value)),
        };
        let words = values.iter().map(spell).collect::<Vec<String>>().join(" ");
        Some(Self { name, words, is_for_etcd: arg.get_help_heading() == Some(CONNECTION_OPTIONS) })
    }
}

/// The first one that a shell would not read as part of a quoted word.
fn closing_backtick(text: &str) -> Option<usize> {
    let (mut quote, mut characters): (Option<char>, _) = (None, text.char_indices());
    while let Some((at, c)) = characters.next() {
        match (quote, c) {
            (None, '`') => return Some(at),
            (None, '\'' | '"') => quote = Some(c),
            (None | Some('"'), '\\') => _ = characters.next(),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::commands::Cli;

    fn run(words: &[&str]) -> Invocation {
        let program = Cli::command().mut_args(|arg| arg.env(None));
        let matches = program.clone().get_matches_from([PROGRAM, "status"].iter().chain(words));
        Invocation::of(&program, &matches)
    }

    #[test]
    fn a_command_gets_the_flags_that_it_needs() {
        let run =
            run(&["--cluster", "my etcd.toml", "--store=/s", "--cacert=ca", "--kubeadm=m", "-y", "-wjson"]);
        let all = "--store /s --cluster 'my etcd.toml' --cacert ca --kubeadm=m";
        for (text, completed) in [
            ("run `etcdctl-plus recover`.", format!("run `etcdctl-plus recover {all}`.")),
            ("or `restore latest --cluster`", format!("or `etcdctl-plus restore latest {all}`")),
            ("`etcdctl-plus restore 'a`b' --cluster FILE`", format!("`etcdctl-plus restore 'a`b' {all}`")),
            (
                "it's `store`, see `etcdctl-plus backup list --store /t`",
                "it's `store`, see `etcdctl-plus backup list --store /t --cluster 'my etcd.toml'`".to_owned(),
            ),
        ] {
            assert_eq!(run.in_text(text), completed);
            assert_eq!(run.in_text(&completed), completed);
        }
        let foreign = "key `status`, `crictl pull x`, `etcdctl-plus --help` and a lone `";
        assert_eq!(run.in_text(foreign), foreign);
    }

    #[test]
    fn a_missing_cluster_file_is_asked_for() {
        let run = run(&["--endpoints=a:1,b:2"]);
        let endpoints = format!("--endpoints {}", shell::quote("a:1,b:2"));
        assert_eq!(
            run.complete("cluster start").unwrap(),
            format!("{PROGRAM} cluster start --cluster FILE {endpoints}")
        );
        assert_eq!(
            run.complete("cluster discover").unwrap(),
            format!("{PROGRAM} cluster discover {endpoints}")
        );
    }

    #[test]
    fn no_secret_and_no_consent_is_carried() {
        let run = run(&[
            "--user=root:secret",
            "--password=secret",
            "--auth-jwt-token=secret",
            "--endpoints=a:1,root:secret@b:2",
            "--store-endpoint=https://a/?sig=secret",
            "--allow=health",
            "--yes",
        ]);
        assert_eq!(run.complete("etcdctl-plus status").unwrap(), "etcdctl-plus status --user root");
    }
}
