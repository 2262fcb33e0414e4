//! Stores segments in order, and moves on to each new full backup that lies on the same history.

use super::watched::{Verdict, Watched};
use crate::repository::{BackupId, Entry, Marker, Repository, Segment};
use crate::{Error, ErrorKind, Result};

pub(super) struct Shipper<'a> {
    repository: &'a Repository,
    watched: &'a Watched,
    base: Entry,
    /// The last revision in the store.
    stored: i64,
    /// Backups up to this one cannot be moved on to.
    skipped: BackupId,
}

impl<'a> Shipper<'a> {
    pub(super) fn new(repository: &'a Repository, watched: &'a Watched, base: Entry, stored: i64) -> Self {
        Self { repository, watched, skipped: base.id.clone(), base, stored }
    }

    /// Without a segment, it only looks for a newer backup. It can be repeated after any error but one of
    /// the kind `Damaged`, which says that the chain is lost.
    pub(super) fn ship(&mut self, segment: Option<&Segment>) -> Result<()> {
        let reach = segment.map_or(self.stored, |segment| segment.name.last);
        let entries = self.repository.entries()?;
        match self.newer_backup(&entries, reach)? {
            Some(newer) => self.move_on(newer, segment)?,
            None if !entries.contains(&self.base) => {
                return Err(Error::damaged(format!("backup {} is no longer in the store", self.base.id)));
            }
            None => self.store(&self.base, segment)?,
        }
        self.stored = reach;
        Ok(())
    }

    fn newer_backup(&mut self, entries: &[Entry], reach: i64) -> Result<Option<Entry>> {
        let is_candidate = |entry: &&Entry| {
            entry.id > self.skipped
                && entry.cluster_id == self.base.cluster_id
                && (self.base.revision..=reach).contains(&entry.revision)
        };
        let Some(entry) = entries.iter().rfind(is_candidate) else { return Ok(None) };
        let verdict = match self.repository.manifest(entry) {
            Ok(backup) if backup.is_good() => self.watched.judge(&backup).ok(),
            Err(error) if error.kind != ErrorKind::Damaged => None,
            _ => Some(Verdict::Unknown),
        };
        // With no verdict the member has gone, which must not keep what it sent out of the store.
        match verdict {
            Some(Verdict::Same) => return Ok(Some(entry.clone())),
            Some(_) => self.skipped = entry.id.clone(),
            None => {}
        }
        Ok(None)
    }

    /// The new chain gets a copy of all that came after its backup, so that it needs nothing of the old one.
    fn move_on(&mut self, newer: Entry, segment: Option<&Segment>) -> Result<()> {
        let marker = Marker { base: newer.id.clone(), follows: Some(self.base.id.clone()) };
        self.repository.create_once(&marker.key(), b"")?;
        if self.stored > newer.revision {
            let mut reached = newer.revision;
            for listed in self.repository.chain(&self.base)?.segments {
                if listed.name.holds(reached + 1) {
                    let parts = self.repository.segments_in(&self.base.id, &listed.name)?;
                    parts
                        .iter()
                        .filter(|part| part.name.last > reached)
                        .try_for_each(|part| self.store(&newer, Some(part)))?;
                    reached = listed.name.last;
                }
            }
            if reached < self.stored {
                return Err(Error::damaged(format!(
                    "backup {} has lost its changes after revision {reached}",
                    self.base.id
                )));
            }
        }
        self.store(&newer, segment.filter(|segment| segment.name.last > newer.revision))?;
        self.store(&self.base, segment.filter(|segment| segment.name.first <= newer.revision))?;
        tracing::info!("changes now follow on from backup {}", newer.id);
        (self.skipped, self.base) = (newer.id.clone(), newer);
        Ok(())
    }

    fn store(&self, base: &Entry, segment: Option<&Segment>) -> Result<()> {
        let Some(segment) = segment else { return Ok(()) };
        self.repository.create_once(&segment.name.key(&base.id), &segment.encode(&base.id)?)
    }
}
