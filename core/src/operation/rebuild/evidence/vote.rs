//! Which of the databases at one raft index is right.

use std::cmp::Reverse;

use super::candidates::{Base, Candidate, Replayer};
use super::route::Route;
use super::stored::{Point, Stored};
use super::survivors::Survivor;
use crate::Result;
use crate::cluster::Site;
use crate::database::{DamagedDb, Database};
use crate::restore::DbFile;

/// Candidates with the same data, the one to take first.
pub(super) type Group<'c, 'a> = Vec<&'c Candidate<'a>>;

/// The group with the most votes comes first.
pub(super) fn group<'c, 'a>(candidates: impl IntoIterator<Item = &'c Candidate<'a>>) -> Vec<Group<'c, 'a>> {
    let mut groups: Vec<Group<'c, 'a>> = Vec::new();
    for candidate in candidates {
        match groups.iter_mut().find(|group| group[0].content.has_the_data_of(&candidate.content)) {
            Some(group) => group.push(candidate),
            None => groups.push(vec![candidate]),
        }
    }
    for group in &mut groups {
        let all = group.clone();
        group.sort_by_key(|candidate| {
            let likeness: usize = all.iter().map(|other| other.content.likeness(&candidate.content)).sum();
            let disk = candidate.disk().map(|disk| (disk.files.is_valid(), disk.files.log.end));
            // With the same data, a higher revision is a damaged compaction mark.
            Reverse((
                candidate.content.missing_revision.is_none(),
                likeness,
                -candidate.content.revision,
                disk,
            ))
        });
    }
    groups.sort_by_key(|group| Reverse((weight(group), group[0].content.revision)));
    groups
}

/// Logs and backups have checksums and a database has none, so of equal groups the one that has a log or a backup wins.
fn weight(group: &Group<'_, '_>) -> (usize, bool, bool) {
    (
        group.len(),
        group.iter().any(|candidate| candidate.disk().is_none()),
        group[0].content.missing_revision.is_none(),
    )
}

/// How many groups share the first place.
pub(super) fn leading(groups: &[Group<'_, '_>]) -> usize {
    groups.iter().take_while(|group| weight(group) == weight(&groups[0])).count()
}

/// Whether at least two agree, and no other group is as large.
pub(super) fn is_settled(groups: &[Group<'_, '_>]) -> bool {
    groups.first().is_some_and(|group| group.len() > 1) && leading(groups) == 1
}

/// The state as the log alone gives it: applied to an empty database, or else to the last backup.
pub(super) fn replay_log_alone<'a>(
    site: &Site,
    replayer: &Replayer<'a>,
    disks: &[Survivor<'a>],
    stored: Option<&Stored<'_>>,
) -> Option<Result<Candidate<'a>>> {
    let is_exact = |route: &Route| route.gaps.is_empty();
    let from_the_start = replayer.route(0);
    let was_restored = disks.iter().any(|disk| disk.files.log.starts_from_a_restore());
    if !from_the_start.parts.is_empty() && is_exact(&from_the_start) && !was_restored {
        return Some(site.context.scratch_file().and_then(|file| {
            Database::create_empty(&file)?;
            replayer.replay_file(&Base::Empty, &file, &from_the_start)
        }));
    }
    let Point { source, db_file: backup } = stored?.confirmed_backup().ok()??;
    let applied = backup.database.summary.raft_index;
    let route =
        Some(replayer.route(applied)).filter(|route| is_exact(route) && applied <= replayer.end().1)?;
    Some(replayer.replay_file(&Base::Backup(source.to_string()), &backup.file, &route))
}

/// How many records a database shares with a backup, and the revisions of those that differ.
pub(super) fn compare_records(db_file: &DbFile, backup: &DbFile) -> Result<(u64, Vec<i64>)> {
    Ok(DamagedDb::open(&db_file.file)?.compare(&DamagedDb::open(&backup.file)?))
}
