use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::{Args, Subcommand};
use etcdplus_core::backup::{self, Backup, ChainSummary, CreateOptions, Imported, Label, Point};
use etcdplus_core::{Error, Result};
use serde::Serialize;

use super::{copy, job, prune, ranges, verify};
use crate::output::{self, joined, or_dash};
use crate::session::Session;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Take a full backup from a healthy, current member
    Create(job::CreateArgs),
    /// Take backups on a schedule, until SIGTERM
    ///
    /// It catches up a missed run, and retries a failed one. Several copies may run on one store: one of them
    /// takes each backup.
    Run(Box<job::RunArgs>),
    /// List the backups in the store, oldest first, and the points that their changes reach
    List {
        /// Print only the ranges of revisions and times that can be restored, and the gaps
        #[arg(long)]
        ranges: bool,
    },
    /// Show all that is recorded about a backup
    Show(Reference),
    /// Check checksums, every page and record, and the source's HashKV
    Verify(verify::VerifyArgs),
    /// Write the plain file that `etcdctl snapshot save` would have written
    Export {
        #[command(flatten)]
        source: SourceArgs,
        file: PathBuf,
        /// Replace FILE if it exists
        #[arg(long)]
        overwrite: bool,
    },
    /// Verify snapshot files (plain, zstd, gzip, zip or age) and add them to the store
    Import {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        new: NewBackupArgs,
        /// Accept a file with no checksum, such as a copy of member/snap/db
        #[arg(long)]
        skip_hash_check: bool,
    },
    /// Protect a backup from being deleted
    Pin(Reference),
    /// Take that protection away
    Unpin(Reference),
    /// Delete a backup
    Delete(Reference),
    /// Delete the backups that no rule keeps, and what killed uploads left behind
    ///
    /// The newest good backup, pinned ones and those of other clusters always stay. --dry-run gives the reason
    /// for each backup.
    Prune(prune::RetentionArgs),
    /// Copy backups, with their changes, pins and proofs, to a second store; needs no key
    Copy(copy::CopyArgs),
}

#[derive(Args)]
pub(crate) struct Reference {
    /// A backup's id or the start of it, a label, or `latest`
    #[arg(value_name = "REF")]
    reference: String,
}

#[derive(Args)]
pub(crate) struct SourceArgs {
    /// A backup's id or the start of it, a label, `latest`, or a file
    #[arg(value_name = "REF")]
    pub(crate) reference: String,
    /// Accept a file with no checksum, such as a copy of member/snap/db
    #[arg(long)]
    pub(crate) skip_hash_check: bool,
    /// Stop at this revision of the stored changes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    to_revision: Option<i64>,
    /// Stop at the last change seen by this time: RFC 3339 with a zone, or as in "10m ago"
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "to_revision")]
    to_time: Option<(String, DateTime<Utc>)>,
}

/// Keeps the text, which stays the same when "10m ago" does not.
fn parse_time(text: &str) -> Result<(String, DateTime<Utc>), String> {
    Point::parse_time(text).map(|time| (text.to_owned(), time))
}

impl SourceArgs {
    /// The REF and the point, as a shell takes them.
    pub(crate) fn as_typed(&self) -> String {
        let revision = self.to_revision.map(|revision| format!(" --to-revision {revision}"));
        let time = self.to_time.as_ref().map(|(text, _)| format!(" --to-time '{text}'"));
        format!("{}{}", self.reference, revision.or(time).unwrap_or_default())
    }

    pub(crate) fn point(&self) -> Option<Point> {
        self.to_revision.map(Point::Revision).or(self.to_time.as_ref().map(|(_, time)| Point::Time(*time)))
    }
}

#[derive(Args)]
pub(crate) struct NewBackupArgs {
    /// A name that can stand for the backup as a REF
    #[arg(long)]
    label: Option<Label>,
    /// Protect the backup from being deleted
    #[arg(long)]
    pin: bool,
    #[command(flatten)]
    recipients: RecipientArgs,
}

#[derive(Args)]
pub(crate) struct RecipientArgs {
    /// Encrypt to this age public key (repeatable)
    #[arg(
        long,
        env = "ETCDPLUS_RECIPIENT",
        value_delimiter = ',',
        value_name = "KEY",
        hide_env_values = true
    )]
    recipient: Vec<String>,
}

impl NewBackupArgs {
    pub(crate) fn options(self, session: &Session) -> Result<CreateOptions> {
        Ok(CreateOptions { label: self.label, pin: self.pin, ..self.recipients.options(session)? })
    }
}

impl RecipientArgs {
    pub(crate) fn options(&self, session: &Session) -> Result<CreateOptions> {
        Ok(CreateOptions { recipients: session.recipients(&self.recipient)?, ..CreateOptions::default() })
    }
}

pub(crate) fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Create(args) => job::create(args, session),
        Command::Run(args) => job::run(*args, session),
        Command::List { ranges: false } => list(session),
        Command::List { ranges: true } => {
            session.output.result(&session.repository()?.timeline()?.ranges(), |all| ranges::text(all))
        }
        Command::Show(Reference { reference }) => {
            let repository = session.repository()?;
            let backup = repository.show(&reference)?;
            session
                .output
                .result(&Listed { changes: repository.changes_of(&backup.manifest)?, backup }, details)
        }
        Command::Verify(args) => verify::run(&args, session),
        Command::Export { source, file, overwrite } => {
            session.reject_dry_run()?;
            let source = session.source_at(&source)?;
            session.output.result(
                &backup::export(&session.context()?, &source, &file, overwrite)?,
                |exported| {
                    format!(
                        "Exported {source} to {} (revision {}, {})",
                        file.display(),
                        exported.revision,
                        output::size(exported.size)
                    )
                },
            )
        }
        Command::Import { files, new, skip_hash_check } => import(&files, new, skip_hash_check, session),
        Command::Pin(Reference { reference }) => set_pinned(&reference, true, session),
        Command::Unpin(Reference { reference }) => set_pinned(&reference, false, session),
        Command::Delete(Reference { reference }) => delete(&reference, session),
        Command::Prune(args) => prune::run(&args, session),
        Command::Copy(args) => copy::run(&args, session),
    }
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    backup: Backup,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<ChainSummary>,
}

fn list(session: &Session) -> Result<()> {
    let repository = session.repository()?;
    let (listing, timeline) = (repository.list()?, repository.timeline()?);
    let listed = |backup: Backup| Listed { changes: timeline.changes_of(&backup.manifest.id), backup };
    let backups: Vec<Listed> = listing.backups.into_iter().map(listed).collect();
    let points = match timeline.has_changes() {
        true => format!("\n\nRestorable points:\n{}", ranges::text(&timeline.ranges())),
        false => String::new(),
    };
    let row = |Listed { backup, .. }: &Listed| {
        let manifest = &backup.manifest;
        vec![
            manifest.id.to_string(),
            output::age(manifest.created_at),
            manifest.revision.to_string(),
            manifest.etcd_version.to_string(),
            or_dash(manifest.cluster_id),
            output::size(manifest.size),
            output::size(manifest.data.size),
            or_dash(manifest.label.as_ref()),
            marks(backup).unwrap_or_default(),
        ]
    };
    session.output.result(&backups, |backups| match backups.is_empty() {
        true => format!("No backups in {}", repository.location()),
        false => {
            output::table(
                &["ID", "AGE", "REVISION", "ETCD", "CLUSTER", "SIZE", "STORED", "LABEL", "MARKS"],
                backups.iter().map(row),
            ) + &points
        }
    })?;
    super::fail_with_last(
        listing.unreadable.into_iter().map(|(_, error)| error).chain(timeline.damage()).collect(),
    )
}

/// A file that fails does not keep the others out.
fn import(files: &[PathBuf], new: NewBackupArgs, skip_hash_check: bool, session: &Session) -> Result<()> {
    session.reject_dry_run()?;
    let (repository, context, options) = (session.repository()?, session.context()?, new.options(session)?);
    if files.len() > 1 && options.label.is_some() {
        return Err(
            Error::usage("one label cannot stand for several files").next("import them one at a time")
        );
    }
    let (mut imported, mut errors): (Vec<Imported>, Vec<Error>) = (Vec::new(), Vec::new());
    for file in files {
        match backup::import(&context, &repository, file, skip_hash_check, &options) {
            Ok(backup) => imported.push(backup),
            Err(error) => errors.push(error.state(format!("{} was not imported", file.display()))),
        }
    }
    if !imported.is_empty() {
        let line = |one: &Imported| {
            format!(
                "{} {}",
                if one.already_stored { "Already stored as" } else { "Imported" },
                headline(&one.backup)
            )
        };
        session.output.result(&imported, |all| all.iter().map(line).collect::<Vec<String>>().join("\n"))?;
    }
    super::fail_with_last(errors)
}

fn set_pinned(reference: &str, pinned: bool, session: &Session) -> Result<()> {
    session.reject_dry_run()?;
    let repository = session.repository()?;
    let backup = Backup { pinned, ..repository.show(reference)? };
    repository.set_pinned(&backup.manifest.id, pinned)?;
    session.output.result(&backup, |backup| {
        format!("{} backup {}", if pinned { "Pinned" } else { "Unpinned" }, backup.manifest.id)
    })
}

fn delete(reference: &str, session: &Session) -> Result<()> {
    let repository = session.repository()?;
    let (id, plan) = repository.plan_deletion(reference)?;
    if !session.confirm(&plan)? {
        return Ok(());
    }
    repository.delete(&id)?;
    session
        .output
        .result(&serde_json::json!({ "id": id, "deleted": true }), |_| format!("Deleted backup {id}"))
}

pub(super) fn headline(backup: &Backup) -> String {
    let manifest = &backup.manifest;
    let marks = marks(backup).map_or(String::new(), |marks| format!(" ({marks})"));
    let (size, stored) = (output::size(manifest.size), output::size(manifest.data.size));
    format!(
        "backup {}: revision {}, etcd {}, {size} stored in {stored}{marks}",
        manifest.id, manifest.revision, manifest.etcd_version
    )
}

fn marks(backup: &Backup) -> Option<String> {
    let manifest = &backup.manifest;
    let all = [
        (backup.pinned, "pinned"),
        (manifest.data.encrypted, "encrypted"),
        (manifest.imported_from.is_some(), "imported"),
        (manifest.safety, "safety"),
        (manifest.stale, "stale"),
        (manifest.suspect, "suspect"),
        (backup.proof.as_ref().is_some_and(|proof| proof.passed), "proven"),
        (backup.proof.as_ref().is_some_and(|proof| !proof.passed), "drill-failed"),
    ];
    joined(all.iter().filter(|(applies, _)| *applies).map(|(_, mark)| (*mark).to_owned()), ",")
}

fn details(Listed { backup, changes }: &Listed) -> String {
    let manifest = &backup.manifest;
    let members = manifest.members.iter().map(|member| {
        let source = if Some(member.id) == manifest.source_member_id { " (source)" } else { "" };
        format!("{} {} {}{source}", member.id, member.name, member.peer_urls.join(","))
    });
    output::fields([
        ("Id", Some(manifest.id.to_string())),
        (
            "Created",
            Some(format!("{} ({} ago)", output::time(manifest.created_at), output::age(manifest.created_at))),
        ),
        ("Label", manifest.label.clone()),
        ("Marks", marks(backup)),
        ("Last drill", backup.proof.as_ref().map(|proof| output::time(proof.drilled_at))),
        ("Imported from", manifest.imported_from.clone()),
        ("Revision", Some(manifest.revision.to_string())),
        ("Compacted at", (manifest.compact_revision > 0).then(|| manifest.compact_revision.to_string())),
        ("etcd version", Some(manifest.etcd_version.to_string())),
        ("Cluster version", manifest.cluster_version.map(|version| version.minor.to_string())),
        ("Storage version", manifest.storage_version.map(|version| version.minor.to_string())),
        ("Cluster", manifest.cluster_id.map(|id| id.to_string())),
        ("Succeeds", manifest.succeeds.map(|id| id.to_string())),
        ("Members", joined(members, "\n")),
        ("Auth", Some(if manifest.auth_enabled { "on" } else { "off" }.to_owned())),
        (
            "Alarms",
            joined(
                manifest.alarms.iter().map(|alarm| format!("{} on {}", alarm.alarm, alarm.member_id)),
                "\n",
            ),
        ),
        ("HashKV", manifest.hash_kv.map(|hash| format!("{} at revision {}", hash.hash, hash.revision))),
        ("Snapshot", Some(format!("{}, SHA-256 {}", output::size(manifest.size), manifest.sha256))),
        ("Stored", Some(format!("{} in {}", output::size(manifest.data.size), manifest.data.key))),
        ("Changes", changes.as_ref().map(changes_text)),
        ("Warnings", joined(manifest.warnings.iter().cloned(), "\n")),
    ])
}

fn changes_text(ChainSummary { revision, time, segments, size, broken }: &ChainSummary) -> String {
    let broken = if *broken { "; the next segment is missing" } else { "" };
    let (time, size) = (output::exact_time(*time), output::size(*size));
    format!("up to revision {revision} ({time}), {size}; segments: {segments}{broken}")
}
