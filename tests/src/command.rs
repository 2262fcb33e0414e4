//! Runs the product and other programs in a clean environment, and judges how they ended.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;
use std::{env, fmt, fs};

use crate::{PATIENCE, Process};

/// The `etcdctl-plus` binary of the build that this test belongs to.
pub fn product_path() -> PathBuf {
    let test = env::current_exe().unwrap();
    let path = test.ancestors().nth(2).expect("tests run from target/*/deps").join("etcdctl-plus");
    assert!(path.is_file(), "{} is missing: run `make debug`", path.display());
    path
}

/// A run of `etcdctl-plus`.
pub fn product() -> Command {
    Command::new(product_path())
}

/// Writes an executable file, and the directories above it.
#[track_caller]
pub fn install_script(path: &Path, script: &str) {
    // A file that this process had open for writing could be busy in a child that another test is forking.
    Command::new("install").args(["-D", "-m", "755", "/dev/stdin"]).arg(path).stdin(script).run().ok();
}

/// A program to run. It inherits only `PATH`; its `HOME`, `TMPDIR` and working directory are new and empty.
#[derive(Clone, Debug)]
#[must_use = "nothing happens before `run` or `spawn`"]
pub struct Command {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    cwd: Option<PathBuf>,
    stdin: Option<Vec<u8>>,
    patience: Duration,
}

impl Command {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let program = program.into();
        Self { program, args: Vec::new(), env: Vec::new(), cwd: None, stdin: None, patience: PATIENCE }
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds each of the space-separated `words` as an argument. There is no quoting.
    pub fn words(self, words: &str) -> Self {
        self.args(words.split_whitespace())
    }

    /// Adds `name=value`.
    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg([name.as_ref(), value.as_ref()].join(OsStr::new("=")))
    }

    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().to_owned(), value.as_ref().to_owned()));
        self
    }

    pub fn envs(self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        variables.into_iter().fold(self, |command, (name, value)| command.env(name, value))
    }

    pub fn cwd(mut self, directory: impl AsRef<Path>) -> Self {
        self.cwd = Some(directory.as_ref().to_owned());
        self
    }

    /// Without this, standard input is `/dev/null`.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// Has `wrapper` run the program, as `time` or `strace` would, with `options` before its name.
    pub fn under(mut self, wrapper: impl Into<PathBuf>, options: &[&str]) -> Self {
        let program = std::mem::replace(&mut self.program, wrapper.into());
        self.args.splice(..0, options.iter().map(OsString::from).chain([program.into()]));
        self
    }

    /// How long to wait for the program, where [`PATIENCE`] is too short.
    pub fn patience(mut self, limit: Duration) -> Self {
        self.patience = limit;
        self
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn spawn(&self) -> Process {
        self.spawn_with(None)
    }

    /// Without `stderr`, that goes to a file.
    #[track_caller]
    pub(crate) fn spawn_with(&self, stderr: Option<OwnedFd>) -> Process {
        let scratch = tempfile::tempdir().unwrap();
        let [home, tmp] = ["home", "tmp"].map(|name| scratch.path().join(name));
        fs::create_dir(&home).unwrap();
        fs::create_dir(&tmp).unwrap();
        let stdin = self.stdin.as_ref().map_or_else(
            || PathBuf::from("/dev/null"),
            |bytes| {
                let path = scratch.path().join("stdin");
                fs::write(&path, bytes).unwrap();
                path
            },
        );
        let mut command = std::process::Command::new(&self.program);
        command
            .args(&self.args)
            .current_dir(self.cwd.as_ref().unwrap_or(&home))
            .stdin(fs::File::open(stdin).unwrap())
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap_or_default())
            .env("HOME", home)
            .env("TMPDIR", tmp)
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(self.env.iter().cloned());
        Process::spawn(command, self.to_string(), scratch, self.patience, stderr)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.program.display())?;
        self.args.iter().try_for_each(|arg| write!(f, " {}", arg.display()))
    }
}

/// How a program ended. Every check that fails prints the command and all its output.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    /// Exact, where `stdout` has replaced what is not UTF-8.
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit code {code} from {self}");
        self
    }

    /// Checks that `text` is on stdout or stderr.
    #[track_caller]
    pub fn mentions(self, text: &str) -> Self {
        assert!(self.contains(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_mentions(self, text: &str) -> Self {
        assert!(!self.contains(text), "did not expect {text:?} from {self}");
        self
    }

    /// Stdout, which must be one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_slice(&self.stdout_bytes) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}) from {self}"),
        }
    }

    fn contains(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr, .. } = self;
        write!(f, "`{command}` ({status})\n--- stdout\n{stdout}\n--- stderr\n{stderr}")
    }
}
