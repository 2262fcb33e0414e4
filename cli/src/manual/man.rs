//! The man pages.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use clap::{Arg, Command};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::entries::{Entry, PROGRAM, visible_commands};

/// One page for the program, which has the shared options, and one for each command.
pub(crate) fn write_man_pages(program: &Command, dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for (words, command) in visible_commands(program, &[]) {
        let mut page = io::BufWriter::new(fs::File::create(dir.join(format!("{}.1", words.join("-"))))?);
        // A command's options can conflict with the shared ones, which clap then wants to find.
        let shared = program.get_arguments().filter(|arg| arg.is_global_set() && words.len() > 1);
        let lacking = shared.filter(|arg| command.get_arguments().all(|own| own.get_id() != arg.get_id()));
        let hidden =
            lacking.map(|arg| Arg::new(arg.get_id()).long(arg.get_id().to_string()).global(true).hide(true));
        write_man_page(&command.clone().args(hidden), &words, &mut page)?;
        page.flush()?;
    }
    Ok(())
}

fn write_man_page(command: &Command, words: &[&str], page: &mut dyn Write) -> io::Result<()> {
    let name = words.join("-");
    let body = command.clone().display_name(&name).bin_name(words.join(" "));
    Man::new(body.disable_help_subcommand(true).after_help(None::<&str>))
        .title(name.to_uppercase())
        .source(concat!(env!("CARGO_PKG_NAME"), " ", env!("CARGO_PKG_VERSION")))
        .render(page)?;

    // clap_mangen would run the lines of examples and exit codes together, under the heading EXTRA.
    let examples = format!("Examples:\n{}", Entry::of(words).examples.join("\n"));
    let (mut end, after_help) = (Roff::new(), command.get_after_help().map(ToString::to_string));
    for (heading, lines) in [&examples].into_iter().chain(&after_help).filter_map(|it| it.split_once(":\n")) {
        end.control("SH", [heading.to_uppercase().as_str()]).control("nf", []);
        lines.lines().for_each(|line| _ = end.text([roman(line.trim_start())]));
        end.control("fi", []);
    }
    if words.len() > 1 {
        end.control("SH", ["SEE ALSO"]).text([
            bold(PROGRAM),
            roman("(1), for the exit codes and the options that every command takes."),
        ]);
    }
    end.to_writer(page)
}
