//! What a systemd service starts etcd with, worked out from the text of its unit files.

use std::collections::BTreeMap;
use std::path::Path;

use crate::{Error, Result, files};

#[derive(Debug, Default)]
pub(super) struct Unit {
    /// As written, with its variables unexpanded.
    pub exec_start: String,
    pub environment: BTreeMap<String, String>,
    pub working_directory: Option<String>,
}

/// `ExecStart`, taken apart.
pub(super) struct Invocation {
    pub binary: String,
    pub arguments: Vec<String>,
    /// etcd is started from inside `sh -c "..."`, whose flags cannot be rewritten.
    pub is_wrapped: bool,
}

impl Unit {
    /// `listing` is what `systemctl cat` prints. The file `skipped` is left out of it.
    pub(super) fn parse(name: &str, listing: &str, skipped: Option<&Path>) -> Result<Self> {
        let (mut unit, mut environment_files): (Self, Vec<String>) = (Self::default(), Vec::new());
        let (mut unset, mut is_skipping): (Vec<String>, bool) = (Vec::new(), false);
        for line in listing.replace("\\\n", " ").lines().map(str::trim) {
            if let Some(path) =
                line.strip_prefix("# ").filter(|path| path.starts_with('/') && Path::new(path).is_file())
            {
                is_skipping = Some(Path::new(path)) == skipped;
            }
            let Some((key, value)) = line.split_once('=').filter(|_| !is_skipping) else { continue };
            let words = || shlex::split(&expand_specifiers(name, value)).unwrap_or_default();
            match (key.trim(), value.trim()) {
                ("ExecStart", command) => unit.exec_start = command.to_owned(),
                ("WorkingDirectory", path) => {
                    unit.working_directory = Some(expand_specifiers(name, path.trim_start_matches('-')))
                }
                ("Environment", "") => unit.environment.clear(),
                ("Environment", _) => {
                    unit.environment.extend(words().iter().filter_map(|word| assignment(word)))
                }
                ("EnvironmentFile", "") => environment_files.clear(),
                ("EnvironmentFile", path) => environment_files.push(expand_specifiers(name, path)),
                ("UnsetEnvironment", _) => unset.extend(words()),
                _ => {}
            }
        }
        // Files win over `Environment=` wherever they stand.
        for path in &environment_files {
            let (is_optional, path) = (path.starts_with('-'), Path::new(path.trim_start_matches('-')));
            if !is_optional || path.exists() {
                unit.environment.extend(parse_environment_file(&files::read_text(path)?));
            }
        }
        unit.environment.retain(|name, _| !unset.contains(name));
        Ok(unit)
    }

    pub(super) fn invocation(&self, name: &str) -> Result<Invocation> {
        let command = expand_specifiers(name, self.exec_start.trim_start_matches(['-', '+', '!']));
        let words = shlex::split(&command).unwrap_or_default();
        let is_etcd = |word: &String| {
            Path::new(word).file_name().is_some_and(|file| file.as_encoded_bytes().starts_with(b"etcd"))
        };
        let is_wrapped = words.get(1).is_some_and(|option| option == "-c");
        let words = if is_wrapped {
            words.get(2).and_then(|script| shlex::split(script)).unwrap_or_default()
        } else {
            words
        };
        match words.iter().position(is_etcd).filter(|&position| position == 0 || is_wrapped) {
            Some(position) => Ok(Invocation {
                binary: words[position].clone(),
                arguments: words[position + 1..]
                    .iter()
                    .flat_map(|word| self.expand_variables(word))
                    .collect(),
                is_wrapped,
            }),
            None => Err(Error::usage(format!("the ExecStart of {name} does not run an etcd binary itself"))
                .next("use the supervisor \"command\" for this member")),
        }
    }

    /// A word that is `$NAME` becomes that variable's words. `${NAME}` is replaced wherever it stands.
    fn expand_variables(&self, word: &str) -> Vec<String> {
        let value = |name: &str| self.environment.get(name).cloned().unwrap_or_default();
        if let Some(name) =
            word.strip_prefix('$').filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        {
            return shlex::split(&value(name)).unwrap_or_default();
        }
        let mut parts = word.split("${");
        let first = parts.next().unwrap_or_default().replace("$$", "$");
        vec![parts.fold(first, |text, part| match part.split_once('}') {
            Some((name, rest)) => text + &value(name) + rest,
            None => text + "${" + part,
        })]
    }
}

fn assignment(word: &str) -> Option<(String, String)> {
    word.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.to_owned()))
}

fn parse_environment_file(text: &str) -> Vec<(String, String)> {
    let unquote = |(name, value): (String, String)| {
        let value = value.trim();
        let quoted = value.starts_with(['"', '\'']).then(|| shlex::split(value)).flatten();
        (name, quoted.map_or(value.to_owned(), |words| words.join(" ")))
    };
    text.replace("\\\n", "")
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with(['#', ';']))
        .filter_map(assignment)
        .map(unquote)
        .collect()
}

fn expand_specifiers(unit: &str, text: &str) -> String {
    let stem = unit.trim_end_matches(".service");
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let expand = |part: &str| {
        [
            ("%n", unit),
            ("%N", stem),
            ("%p", prefix),
            ("%i", instance),
            ("%I", instance),
            ("%H", &host),
            ("%S", "/var/lib"),
        ]
        .iter()
        .fold(part.to_owned(), |text, (specifier, value)| text.replace(specifier, value))
    };
    text.split("%%").map(expand).collect::<Vec<String>>().join("%")
}

/// One word of a command line in a unit file, safe from every expansion.
pub(super) fn quote(word: &str) -> String {
    format!(
        "\"{}\"",
        word.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
            .replace('%', "%%")
            .replace('$', "$$")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environment_file_wins_and_a_variable_can_hold_flags() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("etcd"), "# note\nETCD_NAME=\"m 0\"\nDAEMON_ARGS=--a=1 --b\n")
            .unwrap();
        let listing = format!(
            "[Service]\nEnvironmentFile=-{}/%p\nEnvironmentFile=-/absent\nEnvironment=ETCD_NAME=x D=/d\nExecStart=/usr/bin/etcd $DAEMON_ARGS \\\n --data-dir=${{D}}/e\n",
            dir.path().display()
        );
        let unit = Unit::parse("etcd.service", &listing, None).unwrap();
        assert_eq!(unit.environment["ETCD_NAME"], "m 0");
        assert_eq!(unit.invocation("etcd.service").unwrap().arguments, ["--a=1", "--b", "--data-dir=/d/e"]);
    }

    #[test]
    fn etcd_is_found_inside_a_shell_line_but_not_inside_a_container() {
        let parse = |command: &str| {
            Unit::parse("e.service", &format!("Environment=N=m0\nExecStart={command}"), None)
                .unwrap()
                .invocation("e.service")
        };
        let wrapped = parse(r#"/bin/bash -c "GOMAXPROCS=$(nproc) /usr/bin/etcd --name=\"${N}\"""#).unwrap();
        assert_eq!(
            (wrapped.binary.as_str(), wrapped.arguments, wrapped.is_wrapped),
            ("/usr/bin/etcd", vec!["--name=m0".to_owned()], true)
        );
        assert!(parse("/usr/bin/docker run quay.io/etcd").is_err());
    }
}
