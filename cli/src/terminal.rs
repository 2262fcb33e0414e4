//! Standard error: logs, progress bars and the question before a plan runs.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;

use clap::error::ErrorKind;
use console::Term;
use etcdplus_base::{FleetCluster, Meter, Progress, Result, refused};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::{escape, secrets, wrap};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Bars are drawn only on a terminal.
pub(crate) struct Terminal {
    bars: MultiProgress,
    format: LogFormat,
}

impl Terminal {
    /// The log goes to this terminal from now on.
    pub(crate) fn start(level: Level, format: LogFormat) -> Arc<Self> {
        let terminal = Arc::new(Self { bars: MultiProgress::new(), format });
        if level < Level::INFO || format == LogFormat::Json {
            terminal.bars.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        }
        // Other crates' logs stay off: they can hold credentials.
        let ours = Targets::new().with_target("etcdplus", level).with_target("etcdctl_plus", level);
        let log = tracing_subscriber::fmt::layer().with_writer(terminal.clone());
        let log = match format {
            LogFormat::Text => log.event_format(PlainLine).boxed(),
            LogFormat::Json => log.json().flatten_event(true).with_target(false).boxed(),
        };
        tracing_subscriber::registry().with(log).with(ours).init();
        terminal
    }
}

/// Each write is one whole event. A log that cannot be written must not stop the work.
impl Write for &Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let event = String::from_utf8_lossy(bytes);
        let event = match self.format {
            LogFormat::Text => wrap::to(&Term::stderr(), &escape::lines(&secrets::hide(&event))),
            LogFormat::Json => {
                let mut value = secrets::hide_in_json(&event);
                if let Some(cluster) = FleetCluster::current() {
                    value = value.or_else(|| serde_json::from_str(&event).ok());
                    value.iter_mut().for_each(|value| value["cluster"] = cluster.name.as_str().into());
                }
                escape::json(&value.map_or(event.to_string(), |value| format!("{value}\n")))
            }
        };
        let _ = self.bars.suspend(|| io::stderr().write_all(event.as_bytes()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Progress for Terminal {
    fn start(&self, label: &str, total_bytes: Option<u64>) -> Box<dyn Meter> {
        let (bar, template) = match total_bytes {
            Some(total) => {
                (ProgressBar::new(total), "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}")
            }
            None => (ProgressBar::new_spinner(), "{msg} {spinner} {bytes} {bytes_per_sec}"),
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        Box::new(Bar(self.bars.add(
            bar.with_style(style)
                .with_message(escape::one_line(&secrets::hide(label)))
                .with_finish(ProgressFinish::AndClear),
        )))
    }
}

struct Bar(ProgressBar);

impl Meter for Bar {
    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }
}

/// The message alone, behind `warning:` or `error:` where it is one.
struct PlainLine;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for PlainLine
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        })?;
        FleetCluster::current()
            .map_or(Ok(()), |cluster| write!(writer, "{}: ", escape::one_line(&cluster.name)))?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}

/// Prints clap's error and exits. It never repeats a control character or a secret from an argument.
pub(crate) fn exit_with(error: &clap::Error) -> ! {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = wrap::to(&Term::stderr(), &escape::lines(&secrets::usage_text(error)));
    // Its own rendering drops escape sequences, so those do not show in the text.
    let is_odd = |text: &str| escape::lines(text) != text;
    if text == error.to_string() && !error.context().any(|(_, value)| is_odd(&value.to_string())) {
        error.exit();
    }
    let _ = write!(io::stderr(), "{text}");
    std::process::exit(error.exit_code())
}

/// Writes text that is escaped already.
pub(crate) fn say(text: &str) {
    let _ = io::stderr().write_all(wrap::to(&Term::stderr(), text).as_bytes());
}

/// `None` if there is no terminal to ask on, or the answer is empty.
pub(crate) fn ask(question: &str) -> Option<String> {
    io::stdin().is_terminal().then(|| say(&format!("{question}: ")))?;
    Some(io::stdin().lines().next()?.ok()?.trim().to_owned()).filter(|answer| !answer.is_empty())
}

/// Prints the plan. Unless `yes`, asks, and refuses on anything but a yes.
pub(crate) fn confirm(plan: &str, yes: bool) -> Result<()> {
    say(&format!("{plan}\n\n"));
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(refused!("there is no terminal to ask on").next("add --yes to carry this plan out"));
    }
    say("Go ahead? [y/N] ");
    let answer = io::stdin().lines().next().and_then(io::Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(refused!("not confirmed")),
    }
}
