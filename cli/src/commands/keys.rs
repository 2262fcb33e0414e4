use std::ffi::OsString;
use std::io::{self, IsTerminal};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Utc};
use clap::{Arg, Args, Subcommand};
use etcdplus_core::backup::Point;
use etcdplus_core::keys::{
    self, Difference, DifferenceKind, Key, KeyEvent, KeyInfo, KeysRestored, Restoration, Selection, View,
};
use etcdplus_core::{Error, Result};
use serde::Serialize;

use super::selection::{SelectionArgs, Spelling};
use crate::args::SourceArgs;
use crate::output::{self, Format, or_dash};
use crate::session::Session;
use crate::table;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the keys that exist at a point
    #[command(mut_arg("reference", latest_by_default))]
    List {
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        selection: SelectionArgs,
        /// Also show revisions, version, size and lease
        #[arg(short, long)]
        long: bool,
    },
    /// Write a key's value, byte for byte
    #[command(allow_missing_positional = true, mut_arg("reference", latest_by_default))]
    Get {
        #[command(flatten)]
        source: SourceArgs,
        /// The whole key
        #[arg(id = "KEY", index = 2)]
        key: OsString,
        #[command(flatten)]
        spelling: Spelling,
    },
    /// Show when a key was written and deleted, to find the point to go back to
    #[command(allow_missing_positional = true, mut_arg("reference", latest_by_default))]
    History {
        #[command(flatten)]
        source: SourceArgs,
        /// The whole key
        #[arg(id = "KEY", index = 2)]
        key: OsString,
        /// Show every key that starts with KEY
        #[arg(long)]
        prefix: bool,
        /// Read only the changes seen from this time on, which is faster
        #[arg(long, value_name = "TIME", value_parser = Point::parse_time)]
        since: Option<DateTime<Utc>>,
        #[command(flatten)]
        spelling: Spelling,
    },
    /// Show what was added, changed and deleted between a point and the live cluster, or a second point
    Diff(DiffArgs),
    /// Put keys back into a live cluster; it shows the difference first, and never deletes
    #[command(after_help = "Examples:
  etcdctl-plus keys restore latest --to-revision 4711 --prefix /app/ --dry-run
  etcdctl-plus keys restore latest --to-revision 4711 --namespace shop")]
    Restore {
        #[command(flatten)]
        source: SourceArgs,
        #[command(flatten)]
        selection: SelectionArgs,
        /// Also replace keys that exist with another value or lease
        #[arg(long)]
        overwrite: bool,
    },
}

fn latest_by_default(reference: Arg) -> Arg {
    reference.required(false).default_value("latest").index(1)
}

#[derive(Args)]
pub(crate) struct DiffArgs {
    #[command(flatten)]
    source: SourceArgs,
    /// The second point's REF [default: the live cluster; with --against-*, the first REF]
    #[arg(value_name = "OTHER")]
    other: Option<String>,
    /// As --to-revision, for the second point
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    against_revision: Option<i64>,
    /// As --to-time, for the second point
    #[arg(long, value_name = "TIME", value_parser = Point::parse_time, conflicts_with = "against_revision")]
    against_time: Option<DateTime<Utc>>,
    #[command(flatten)]
    selection: SelectionArgs,
}

pub(crate) fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::List { source, selection, long } => list(&source, selection, long, session),
        Command::Get { source, key, spelling } => get(&source, &spelling.parse(key)?, session),
        Command::History { source, key, prefix, since, spelling } => {
            let mut selection = Selection::default();
            if prefix { &mut selection.prefixes } else { &mut selection.keys }.push(spelling.parse(key)?);
            history(&source, &selection, since, spelling, session)
        }
        Command::Diff(args) => diff(args, session),
        Command::Restore { source, selection, overwrite } => restore(&source, selection, overwrite, session),
    }
}

fn open(source: &SourceArgs, session: &Session) -> Result<View> {
    open_at(&source.reference, source.point(), source.skip_hash_check, session)
}

fn open_at(reference: &str, point: Option<Point>, skip_hash_check: bool, session: &Session) -> Result<View> {
    View::open(
        &session.context()?,
        reference,
        session.optional_repository()?.as_ref(),
        skip_hash_check,
        point,
    )
}

#[derive(Serialize)]
struct Listed<'a> {
    #[serde(flatten)]
    key: &'a Key,
    #[serde(flatten)]
    info: &'a KeyInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

fn list(source: &SourceArgs, selection: SelectionArgs, long: bool, session: &Session) -> Result<()> {
    let (selection, spelling) = selection.parse()?;
    let keys = open(source, session)?.list(&selection)?;
    if session.output.format != Format::Json && !long {
        let is_exact = !spelling.is_hex() && !io::stdout().is_terminal();
        let mut lines: Vec<u8> = Vec::new();
        for key in keys.into_keys() {
            lines.extend(if is_exact { key.0 } else { spelling.show(&key).into_bytes() });
            lines.push(b'\n');
        }
        return session.output.bytes(&lines);
    }
    let listed: Vec<Listed<'_>> =
        keys.iter().map(|(key, info)| Listed { key, info, value_base64: None }).collect();
    let row = |Listed { key, info, .. }: &Listed<'_>| {
        let numbers =
            [info.create_revision, info.mod_revision, info.version].map(|number| number.to_string());
        numbers
            .into_iter()
            .chain([info.value_size.to_string(), or_dash(info.lease), spelling.show(key)])
            .collect()
    };
    session.output.result(&listed, |listed| {
        table::text(
            &["CREATED", "MODIFIED", "VERSION", "BYTES", "LEASE", "KEY"],
            &["LEASE", "CREATED", "VERSION", "BYTES"],
            listed.iter().map(row),
        )
    })
}

fn get(source: &SourceArgs, key: &Key, session: &Session) -> Result<()> {
    let (info, value) = open(source, session)?.get(key)?;
    match session.output.format {
        Format::Json => {
            let listed = Listed { key, info: &info, value_base64: Some(STANDARD.encode(value)) };
            session.output.result(&listed, |_| String::new())
        }
        _ => session.output.bytes(&value),
    }
}

fn history(
    source: &SourceArgs,
    selection: &Selection,
    since: Option<DateTime<Utc>>,
    spelling: Spelling,
    session: &Session,
) -> Result<()> {
    let view = open(source, session)?;
    let history = keys::history(&session.context()?, &view, selection, since)?;
    let named = selection.keys.iter().map(|key| format!("the key {}", spelling.show(key)));
    let subject: String = named
        .chain(selection.prefixes.iter().map(|prefix| format!("a key under {}", spelling.show(prefix))))
        .collect();
    let row = |event: &KeyEvent| {
        let time = event
            .time
            .map(|time| format!("{}{}", if event.late { "<" } else { "" }, output::exact_time(time)));
        let what = event.info.map_or("deleted", |info| if info.version == 1 { "created" } else { "changed" });
        let (size, lease) = (event.info.map(|info| info.value_size), event.info.and_then(|info| info.lease));
        vec![
            event.revision.to_string(),
            or_dash(time),
            what.to_owned(),
            or_dash(size),
            or_dash(lease),
            spelling.show(&event.key),
        ]
    };
    session.output.result(&history.events, |events| match events.is_empty() {
        true => format!("No record of {subject} up to revision {}", view.revision),
        false => table::text(
            &["REVISION", "SEEN", "EVENT", "BYTES", "LEASE", "KEY"],
            &["LEASE", "BYTES", "SEEN"],
            events.iter().map(row),
        ),
    })?;
    if since.is_none() && history.complete_after > 1 {
        tracing::info!(
            "up to revision {}, events may be missing: they were compacted away",
            history.complete_after
        );
    }
    super::fail_with_last(history.unreadable)
        .map_err(|error| error.state("events in those changes are not shown"))
}

fn diff(args: DiffArgs, session: &Session) -> Result<()> {
    let (selection, spelling) = args.selection.parse()?;
    let against = args.against_revision.map(Point::Revision).or(args.against_time.map(Point::Time));
    let differences = match args.other.as_ref().or(against.map(|_| &args.source.reference)) {
        Some(other) => {
            let to = open_at(other, against, args.source.skip_hash_check, session)?;
            keys::diff(&open(&args.source, session)?, &to, &selection)?
        }
        None => {
            let connector = session.connector_for_data()?;
            keys::diff_with_cluster(&open(&args.source, session)?, &connector, &selection)?
        }
    };
    let line = |difference: &Difference| {
        let change = match difference.change {
            DifferenceKind::Added => "added  ",
            DifferenceKind::Changed => "changed",
            DifferenceKind::Deleted => "deleted",
        };
        format!("{change}  {}", spelling.show(&difference.key))
    };
    session.output.result(&differences, |differences| match differences.is_empty() {
        true => "No difference".to_owned(),
        false => differences.iter().map(line).collect::<Vec<String>>().join("\n"),
    })
}

fn restore(source: &SourceArgs, selection: SelectionArgs, overwrite: bool, session: &Session) -> Result<()> {
    let (selection, _) = selection.parse()?;
    if selection.is_everything() {
        return Err(Error::usage("no keys are named")
            .next("give --prefix, --only or --namespace; --prefix '' means all keys"));
    }
    let connector = session.connector_for_data()?;
    let view = open(source, session)?;
    session.require_own_store(&view.source)?;
    let restoration = Restoration::plan(&session.context()?, &view, &connector, &selection, overwrite)?;
    let needs_no_answer = restoration.has_nothing_to_write() && !session.options.dry_run;
    if !needs_no_answer && !session.confirm(&restoration.plan)? {
        return Ok(());
    }
    let restored = restoration.carry_out()?;
    session.output.result(&restored, |KeysRestored { source_revision, created, overwritten, unchanged, kept, .. }| {
        let kept = match kept {
            0 => String::new(),
            kept => format!(", {kept} differ and were kept (--overwrite replaces them)"),
        };
        format!("Keys as of revision {source_revision}: {created} created, {overwritten} overwritten, {unchanged} the same already{kept}")
    })?;
    restored.require_no_conflict()
}
