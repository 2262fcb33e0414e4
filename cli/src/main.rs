//! The binary: arguments, prompts, output and exit codes. It decides nothing.
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod advice;
mod args;
mod commands;
mod escape;
mod manual;
mod output;
mod session;
mod stores;
mod terminal;

use std::process::ExitCode;

use etcdplus_core::ErrorKind;

use crate::session::Session;

fn main() -> ExitCode {
    let cli = args::parse();
    let session = Session::new(cli.options);
    match commands::run(cli.command, &session) {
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
