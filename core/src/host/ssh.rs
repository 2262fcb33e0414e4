//! Reaches a host through the user's own `ssh`, with their config and their agent.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tempfile::NamedTempFile;

use super::protocol::{self, HANDSHAKE, Reply, Request};
use super::{Payload, program};
use crate::cluster_file::{MemberSpec, SshSpec};
use crate::error::IoContext;
use crate::{Error, Result};

/// ssh takes the first value that it is given, so `ssh-options` can override these.
const OPTIONS: [&str; 4] =
    ["BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=10", "ServerAliveCountMax=6"];
const PROGRAM: &str = "etcdctl-plus";
/// Prefers the path that this program has here, since sudo's and sshd's `PATH` are short. But only if the file there
/// is the remote user's own: at a path such as `/tmp`, anybody could have put it there.
const FIND_AND_RUN: &str = r#"if [ -x "$0" ] && [ -O "$0" ]; then exec "$0" agent; else exec "$1" agent; fi"#;

pub(super) struct Session {
    destination: String,
    process: Process,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    /// A file, so that ssh never blocks on it.
    stderr: NamedTempFile,
}

/// The `ssh` of a session, which another thread can end.
#[derive(Clone)]
pub(super) struct Process(Arc<Mutex<Child>>);

impl Process {
    pub(super) fn kill(&self) {
        self.end_within(Duration::ZERO);
    }

    fn end_within(&self, limit: Duration) {
        let mut child = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if matches!(child.try_wait(), Ok(None)) {
            let _ = program::wait_or_kill(&mut child, limit);
        }
    }
}

impl Session {
    pub(super) fn spawn(ssh: &SshSpec) -> Result<(Self, Process)> {
        let stderr = NamedTempFile::new().cannot("create a file in", std::env::temp_dir())?;
        let mut command = Command::new("ssh");
        command.args(&ssh.options).args(OPTIONS.iter().flat_map(|option| ["-o", option]));
        command.args(["-T", "-e", "none", "--", &ssh.destination, &remote_command(ssh)?]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.reopen().cannot("open", stderr.path())?);
        let mut child = program::without_secrets(&mut command).spawn().cannot("run", "ssh")?;
        let (input, output) =
            (child.stdin.take(), child.stdout.take().ok_or_else(|| Error::failed("ssh has no output"))?);
        let process = Process(Arc::new(Mutex::new(child)));
        let session = Self {
            destination: ssh.destination.clone(),
            process: process.clone(),
            input,
            output: BufReader::new(output),
            stderr,
        };
        Ok((session, process))
    }

    /// Comes before any request.
    pub(super) fn shake_hands(&mut self, member: &MemberSpec) -> Result<()> {
        let is_handshake = |line: &Vec<u8>| line.starts_with(format!("{PROGRAM} agent ").as_bytes());
        let handshake = self.output.by_ref().split(b'\n').map_while(io::Result::ok).find(is_handshake);
        match handshake.as_deref().map(String::from_utf8_lossy) {
            None => Err(self.broken("cannot start etcdctl-plus on").next(format!(
                "check that `ssh {} {PROGRAM} --version` works with no prompt, or set `tool` for this member",
                crate::shell::quote(&self.destination)
            ))),
            Some(theirs) if theirs != HANDSHAKE => {
                Err(Error::failed(format!("{} runs {theirs}, not {HANDSHAKE}", self.destination))
                    .next("install the same version on every host"))
            }
            Some(_) => self.send(member).map_err(|_| self.broken("lost the connection to")),
        }
    }

    fn send(&mut self, message: &impl serde::Serialize) -> io::Result<()> {
        protocol::write_line(self.input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?, message)
    }

    pub(super) fn exchange(
        &mut self,
        request: &Request,
        outgoing: &mut dyn Read,
        payload: Option<&Payload<'_>>,
    ) -> Result<Value> {
        let mut round_trip = || {
            self.send(request)?;
            protocol::copy_exactly(
                outgoing,
                self.input.as_mut().ok_or(io::ErrorKind::BrokenPipe)?,
                request.payload_len(),
            )?;
            protocol::read_line::<Result<Reply>>(&mut self.output)
        };
        let reply = round_trip().map_err(|_| self.broken("lost the connection to"))??;
        if reply.file_len > 0 {
            // What is left of the file would be taken for the next reply.
            protocol::receive(&mut self.output, reply.file_len, payload).inspect_err(|_| self.close())?;
        }
        Ok(reply.value)
    }

    fn broken(&mut self, what: &str) -> Error {
        self.close();
        Error::failed(format!("{what} {}: {}", self.destination, program::last_lines(self.stderr.path(), 3)))
    }

    /// Waits for the agent to end, so that its lock is free for the next command.
    fn close(&mut self) {
        self.input = None;
        self.process.end_within(Duration::from_secs(5));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.close();
    }
}

/// The only text that a remote shell sees. Everything else travels as JSON.
fn remote_command(ssh: &SshSpec) -> Result<String> {
    let here = std::env::current_exe().map_or(PROGRAM.to_owned(), |path| path.display().to_string());
    let mut words: Vec<&str> = if ssh.sudo { vec!["sudo", "-n", "--"] } else { Vec::new() };
    match &ssh.tool {
        Some(tool) => words.extend([tool.as_str(), "agent"]),
        None => words.extend(["sh", "-c", FIND_AND_RUN, &here, PROGRAM]),
    }
    shlex::try_join(words).map_err(|error| Error::usage(format!("`tool` cannot be quoted: {error}")))
}
