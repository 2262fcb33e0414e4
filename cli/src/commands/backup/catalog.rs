//! `backup list` and `backup show`, and how a backup reads.

use etcdplus_base::Result;
use etcdplus_repository::{Backup, ChainSummary, Range};

use crate::commands::failures::fail_with_last;
use crate::session::Session;
use crate::table;
use crate::text::{self, joined, or_dash};

pub(super) fn list(session: &Session) -> Result<()> {
    let repository = session.repository()?;
    let catalog = repository.catalog()?;
    let (backups, timeline) = (catalog.list(), catalog.timeline());
    let points = match timeline.has_changes() {
        true => format!("\n\nRestorable points:\n{}", ranges_text(&timeline.ranges())),
        false => String::new(),
    };
    let row = |backup: &Backup| {
        let manifest = &backup.manifest;
        vec![
            manifest.id.to_string(),
            text::age(manifest.created_at),
            manifest.revision.to_string(),
            manifest.etcd_version.to_string(),
            or_dash(manifest.cluster_id),
            text::size(manifest.size),
            text::size(manifest.data.size),
            or_dash(manifest.label.as_ref()),
            marks(backup).unwrap_or_default(),
        ]
    };
    catalog.describe_untrusted().inspect(|untrusted| tracing::warn!("{untrusted}"));
    session.output.result(&backups, |backups| match backups.is_empty() {
        true => format!("No backups in {}", repository.location()),
        false => {
            table::text(
                &["ID", "AGE", "REVISION", "ETCD", "CLUSTER", "SIZE", "STORED", "LABEL", "MARKS"],
                &["CLUSTER", "STORED", "SIZE", "ETCD", "LABEL"],
                backups.iter().map(row),
            ) + &keys_text(backups)
                + &points
        }
    })?;
    fail_with_last(catalog.damage().into_iter().map(|(_, error)| error).chain(catalog.unlisted).collect())
}

/// Which keys open which backups. Neighbours that the same keys open share a line.
fn keys_text(backups: &[Backup]) -> String {
    let runs = backups.chunk_by(|one, next| one.manifest.data.recipients == next.manifest.data.recipients);
    let lines = runs.filter_map(|run| {
        let (first, last) = (&run.first()?.manifest, &run.last()?.manifest);
        // A post-quantum key is two thousand characters long.
        let keys = joined(first.data.recipients.iter().map(|key| format!("\n  {key:.80}")), "")?;
        let until = if run.len() > 1 { format!(" to {}", last.id) } else { String::new() };
        Some(format!("\nThe keys that open {}{until}:{keys}", first.id))
    });
    joined(lines, "").map_or(String::new(), |lines| format!("\n{lines}"))
}

pub(super) fn list_ranges(session: &Session) -> Result<()> {
    session.output.result(&session.repository()?.catalog()?.timeline().ranges(), |ranges| ranges_text(ranges))
}

pub(super) fn show(reference: &str, session: &Session) -> Result<()> {
    session.output.result(&session.repository()?.catalog()?.show(reference)?, details)
}

pub(crate) fn headline(backup: &Backup) -> String {
    let manifest = &backup.manifest;
    let marks = marks(backup).map_or(String::new(), |marks| format!(" ({marks})"));
    let (size, stored) = (text::size(manifest.size), text::size(manifest.data.size));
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
        (backup.signed_by.is_some(), "signed"),
        (manifest.imported_from.is_some(), "imported"),
        (manifest.files.is_some(), "files"),
        (!manifest.files_left_out.is_empty(), "lacks-files"),
        (manifest.safety, "safety"),
        (backup.discarded, "discarded"),
        (backup.proof.as_ref().is_some_and(|proof| proof.passed), "proven"),
    ];
    let marks = all.into_iter().filter_map(|(applies, mark)| applies.then_some(mark));
    joined(marks.chain(backup.flaws.iter().map(|flaw| flaw.name())).map(str::to_owned), ",")
}

fn details(backup: &Backup) -> String {
    let manifest = &backup.manifest;
    let members = manifest.members.iter().map(|member| {
        let source = if Some(member.id) == manifest.source_member_id { " (source)" } else { "" };
        format!("{} {} {}{source}", member.id, member.name, member.peer_urls.join(","))
    });
    text::fields([
        ("Id", Some(manifest.id.to_string())),
        (
            "Created",
            Some(format!("{} ({} ago)", text::time(manifest.created_at), text::age(manifest.created_at))),
        ),
        ("Label", manifest.label.clone()),
        ("Marks", marks(backup)),
        ("Signed by", backup.signed_by.clone()),
        ("Opened by", joined(manifest.data.recipients.iter().cloned(), "\n")),
        ("Last drill", backup.proof.as_ref().map(|proof| text::time(proof.drilled_at))),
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
        ("Snapshot", Some(format!("{}, SHA-256 {}", text::size(manifest.size), manifest.sha256))),
        ("Stored", Some(format!("{} in {}", text::size(manifest.data.size), manifest.data.key))),
        (
            "Files",
            manifest
                .files
                .as_ref()
                .map(|files| format!("{} from {}, in {}", files.count, files.host, files.data.key)),
        ),
        ("Files left out", joined(manifest.files_left_out.iter().cloned(), "\n")),
        ("Changes", backup.changes.as_ref().map(changes_text)),
        ("Warnings", joined(manifest.warnings.iter().cloned(), "\n")),
    ])
}

fn changes_text(ChainSummary { revision, time, segments, size, broken }: &ChainSummary) -> String {
    let broken = if *broken { "; the next segment is missing" } else { "" };
    let (time, size) = (text::exact_time(*time), text::size(*size));
    format!("up to revision {revision} ({time}), {size}; segments: {segments}{broken}")
}

fn ranges_text(ranges: &[Range]) -> String {
    let revisions = |first: i64, last: i64| match last.checked_sub(first) {
        Some(0) => first.to_string(),
        Some(1..) => format!("{first}-{last}"),
        _ => "-".to_owned(),
    };
    let mut rows: Vec<Vec<String>> = Vec::new();
    let mut row = |kind: &str, revisions: String, [from, to]: [_; 2]| {
        rows.push(vec![kind.to_owned(), revisions, text::exact_time(from), text::exact_time(to)]);
    };
    for range in ranges {
        match range {
            Range::Restorable { from, to, untimed, .. } => {
                row("exact", revisions(from.revision, to.revision), [from.time, to.time]);
                untimed.iter().for_each(|span| row("untimed", "by revision only".to_owned(), *span));
            }
            Range::Gap { after, before } => {
                let missing = revisions(after.revision.saturating_add(1), before.revision.saturating_sub(1));
                row("gap", missing, [after.time, before.time]);
            }
        }
    }
    table::text(&["KIND", "REVISIONS", "FROM", "TO"], &[], rows)
}
