//! The binary: arguments, prompts, output and exit codes. It works out what the options mean, and core does the rest.
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod args;
mod commands;
mod escape;
mod fleet;
mod manual;
mod output;
mod page;
mod program;
mod protection;
mod secrets;
mod session;
mod table;
mod terminal;
mod text;
#[cfg(test)]
mod wording_tests;
mod wrap;

use std::process::ExitCode;

use clap::CommandFactory;
use etcdplus_base::ErrorKind;

use crate::program::Cli;
use crate::session::Session;

/// musl's own allocator takes one lock for all threads.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let (cli, usage) = program::parse();
    let session = Session::new(cli.options);
    match usage.and_then(|()| commands::run(cli.command, &session, Cli::command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            session.output.error(&error, session.options.log_format);
            ExitCode::from(exit_code(error.kind))
        }
    }
}

/// clap, too, exits with 2 on wrong usage.
fn exit_code(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Failed => 1,
        ErrorKind::Usage => 2,
        ErrorKind::Refused => 3,
        ErrorKind::Damaged => 4,
        ErrorKind::Incomplete => 5,
    }
}
