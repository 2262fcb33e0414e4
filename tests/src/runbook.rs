//! Runs the `sh` blocks of a page as they are written, one section at a time.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::{Command, Outcome, product_path};

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// One reader's way through a page. Between two calls of [`Runbook::run`] the test can act, or break things.
///
/// Blocks run in bash with `set -euo pipefail`, with the product on `PATH`. Variables and the working
/// directory carry over from one section to the next. Blocks in any other language are for reading only.
/// A value that a test must replace is written as `NAME=${NAME:-example}`.
#[must_use = "`finish` checks that no section was forgotten"]
pub struct Runbook {
    page: String,
    sections: Vec<Section>,
    env: Vec<(OsString, OsString)>,
    scratch: TempDir,
}

struct Section {
    heading: String,
    script: String,
    visited: bool,
}

impl Runbook {
    /// `page` counts from the checkout, as in `runbooks/set-up-backups.md`.
    #[track_caller]
    pub fn open(page: &str) -> Self {
        let text = fs::read_to_string(checkout(page)).unwrap_or_else(|error| panic!("{page}: {error}"));
        let scratch = tempfile::tempdir().unwrap();
        for directory in ["bin", "work"] {
            fs::create_dir(scratch.path().join(directory)).unwrap();
        }
        Self { page: page.to_owned(), sections: sections(&text), env: Vec::new(), scratch }
            .program("etcdctl-plus", product_path())
    }

    /// Puts the program at `path` on `PATH` as `name`.
    pub fn program(self, name: &str, path: impl AsRef<Path>) -> Self {
        std::os::unix::fs::symlink(path, self.scratch.path().join("bin").join(name)).unwrap();
        self
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.set(name, value);
        self
    }

    pub fn envs(self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        variables.into_iter().fold(self, |runbook, (name, value)| runbook.env(name, value))
    }

    /// Sets a variable for the sections to come, as a reader would who has just learnt its value.
    pub fn set(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
    }

    /// Where the first section starts. It is empty until a block or the test writes there.
    pub fn directory(&self) -> PathBuf {
        self.scratch.path().join("work")
    }

    /// Runs the blocks under the one heading that contains `heading`, up to the first command that fails.
    #[track_caller]
    pub fn run(&mut self, heading: &str) -> Outcome {
        let script = self.visit(heading).script.clone();
        let [bin, state] = ["bin", "state"].map(|name| self.scratch.path().join(name));
        let path = env::var_os("PATH").unwrap_or_default();
        let outcome = Command::new("bash")
            .args(["-c", &format!("set -aeuo pipefail\n{SAVE_STATE}\n{script}")])
            .cwd(self.directory())
            .env("PATH", env::join_paths([bin].into_iter().chain(env::split_paths(&path))).unwrap())
            .env("RUNBOOK_STATE", &state)
            .envs(self.env.iter().cloned())
            .run();
        let saved = fs::read_to_string(state).unwrap_or_default();
        let variables = saved.split('\0').filter_map(|pair| pair.split_once('='));
        for (name, value) in variables.filter(|(name, _)| !NOT_CARRIED_OVER.contains(name)) {
            self.set(name, value);
        }
        outcome
    }

    /// Skips a section that cannot run in a test, such as one that needs systemd.
    #[track_caller]
    pub fn skip(&mut self, heading: &str) {
        self.visit(heading);
    }

    /// Checks that every section with an `sh` block was run or skipped.
    #[track_caller]
    pub fn finish(self) {
        let forgotten = self.sections.iter().filter(|section| !section.visited);
        let headings: Vec<&str> = forgotten.map(|section| section.heading.as_str()).collect();
        assert!(headings.is_empty(), "{} has sections that were never run: {headings:?}", self.page);
    }

    #[track_caller]
    fn visit(&mut self, heading: &str) -> &Section {
        let mut matches = self.sections.iter_mut().filter(|section| section.heading.contains(heading));
        let (Some(section), None) = (matches.next(), matches.next()) else {
            panic!("{} must have exactly one section with commands that matches {heading:?}", self.page);
        };
        section.visited = true;
        section
    }
}

const SAVE_STATE: &str = r#"cd "${RUNBOOK_PWD:-.}"; trap 'RUNBOOK_PWD=$PWD env -0 >"$RUNBOOK_STATE"' EXIT"#;
/// Each run has its own.
const NOT_CARRIED_OVER: [&str; 5] = ["HOME", "TMPDIR", "PWD", "SHLVL", "_"];

/// The sections that have commands. Any heading starts a new one.
fn sections(text: &str) -> Vec<Section> {
    let titled =
        |heading: &str| Section { heading: heading.to_owned(), script: String::new(), visited: false };
    let mut sections = vec![titled("")];
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if line.starts_with('#') {
            sections.push(titled(line.trim_start_matches(['#', ' '])));
        } else if let Some((indent, language)) =
            line.split_once("```").filter(|(text, _)| text.trim().is_empty())
        {
            let script = &mut sections.last_mut().unwrap().script;
            for line in lines.by_ref().take_while(|line| line.trim() != "```") {
                if language == "sh" {
                    script.extend([line.strip_prefix(indent).unwrap_or(line), "\n"]);
                }
            }
        }
    }
    sections.retain(|section| !section.script.is_empty());
    sections
}
