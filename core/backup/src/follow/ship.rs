//! Stores segments in order, and moves on to each new full backup that lies on the same line.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcdplus_base::{Guard, Recipients, Result, damaged, runtime};
use etcdplus_client::Match;
use etcdplus_disk::database::AuthState;
use etcdplus_repository::{BackupId, Catalog, Cataloged, Entry, Manifest, Marker, Repository, Segment};

use super::feed::Feed;
use super::follower::Follower;
use super::pack::QueuedSegment;
use super::takeover::Takeover;
use super::watched::Watched;

/// Well within the time for which a prune keeps a backup that has just had changes.
const LONG_PAUSE: Duration = Duration::from_secs(120);

pub struct Shipper {
    pub(super) repository: Repository,
    feed: Feed,
    pub(super) watched: Arc<Watched>,
    pub(super) recipients: Recipients,
    pub(super) base: Manifest,
    /// The last revision in the store, and the auth state that was seen after it.
    pub(super) stored: (i64, AuthState),
    /// Backups up to this one cannot be moved on to.
    skipped: BackupId,
    /// The manifests that the catalog has left out. Their IDs may be made up, so they must not count for `skipped`.
    untrusted: Vec<Entry>,
    /// Its segments are plaintext, which an encrypted store must not get.
    needs_a_plain_store: bool,
    /// The backups when the store was last seen to be plain.
    plain_entries: Vec<Entry>,
    /// The backups as they were last listed.
    listed: Option<Vec<Entry>>,
    stored_at: Option<Instant>,
    pub(super) takeover: Takeover,
}

impl Shipper {
    pub(super) fn new(
        follower: &Follower<'_>,
        watched: Arc<Watched>,
        base: Manifest,
        revision: i64,
        auth: AuthState,
        recipients: Recipients,
    ) -> Self {
        let needs_a_plain_store =
            recipients.is_empty() && !follower.context.allowed.contains(&Guard::Plaintext);
        let (repository, feed) = (follower.repository.clone(), follower.feed.clone());
        let (skipped, stored) = (base.id.clone(), (revision, auth));
        feed.begin_session(&base);
        Self {
            repository,
            feed,
            watched,
            recipients,
            base,
            stored,
            skipped,
            untrusted: Vec::new(),
            needs_a_plain_store,
            plain_entries: Vec::new(),
            listed: None,
            stored_at: None,
            takeover: Takeover::default(),
        }
    }

    /// Without a segment, it only looks for a newer backup. It can be repeated after any error but one of
    /// the kind `Damaged`, which says that the chain cannot go on.
    pub fn ship(&mut self, queued: Option<&QueuedSegment>) -> Result<()> {
        if !self.has_caught_up(queued)? {
            return Ok(());
        }
        let reach = queued.map_or(self.stored, |queued| (queued.segment.name.last, queued.auth));
        let entries = self.entries(queued.is_some())?;
        if self.needs_a_plain_store && entries != self.plain_entries {
            if self.repository.catalog_for_writing()?.is_encrypted() {
                return Err(damaged!("{} now holds an encrypted backup", self.repository.location()));
            }
            self.plain_entries.clone_from(&entries);
        }
        let has_base = entries.contains(&Entry::of(&self.base));
        match self.newer_backup(&entries, reach.0)? {
            Some(newer) => self.move_on(newer, has_base, queued)?,
            None if !has_base => {
                return Err(damaged!("backup {} is no longer in the store", self.base.id));
            }
            None => queued.map_or(Ok(()), |queued| self.store(&self.base, &queued.segment, queued.auth))?,
        }
        (self.stored, self.stored_at) = (reach, queued.map(|_| runtime::instant()).or(self.stored_at));
        Ok(())
    }

    /// A remote store is listed only when the job has seen its backups change, or before a segment after a long pause.
    fn entries(&mut self, has_segment: bool) -> Result<Vec<Entry>> {
        let follows_a_pause = has_segment && self.stored_at.is_none_or(|at| runtime::since(at) > LONG_PAUSE);
        let is_stale = self.feed.take_announcement() || follows_a_pause || !self.repository.store.is_remote();
        let entries =
            self.listed.take().filter(|_| !is_stale).map_or_else(|| self.repository.entries(), Ok)?;
        Ok(self.listed.insert(entries).clone())
    }

    fn newer_backup(&mut self, entries: &[Entry], reach: i64) -> Result<Option<Manifest>> {
        let is_candidate = |entry: &&Entry| {
            entry.id > self.skipped
                && !self.untrusted.contains(entry)
                && entry.cluster_id == self.base.cluster_id
                && (self.base.revision..=reach).contains(&entry.revision)
        };
        let Some(entry) = entries.iter().rfind(is_candidate) else { return Ok(None) };
        // With no verdict the member has gone, or the store is in trouble. Neither must keep a segment out.
        let Ok(catalog) = self.repository.catalog_for_writing() else { return Ok(None) };
        if catalog.get(&entry.id).is_none_or(|backup| backup.entry() != entry) {
            self.untrusted.push(entry.clone());
            return Ok(None);
        }
        // One key must open each point, so a backup for other recipients gets none of these segments.
        let is_for_the_same = |newer: &&Manifest| newer.data.is_for(&self.recipients);
        let newer = followable(&catalog, &entry.id).filter(is_for_the_same);
        match newer.map_or(Ok(Match::Other), |newer| self.watched.judge(&catalog, newer)) {
            Ok(Match::Same) => return Ok(newer.cloned()),
            Ok(_) if catalog.get(&entry.id).is_some_and(is_only_out_of_reach) => {}
            Ok(_) => self.skipped = entry.id.clone(),
            Err(_) => {}
        }
        Ok(None)
    }

    /// The new chain gets a copy of all that came after its backup, so that it needs nothing of the old one. The marker
    /// comes last, since it says that the old chain reaches the new backup.
    fn move_on(&mut self, newer: Manifest, has_base: bool, queued: Option<&QueuedSegment>) -> Result<()> {
        if let Some(queued) = queued.filter(|it| has_base && it.segment.name.first <= newer.revision) {
            self.store(&self.base, &queued.segment, queued.auth)?;
        }
        self.copy_stored_to(&newer)?;
        if let Some(queued) = queued.filter(|it| it.segment.name.last > newer.revision) {
            self.store(&newer, &queued.segment, queued.auth)?;
        }
        let marker = Marker { base: newer.id.clone(), follows: Some(self.base.id.clone()) };
        self.repository.create_once(&marker.key(), b"")?;
        tracing::info!("changes now follow on from backup {}", newer.id);
        self.rebase(newer);
        Ok(())
    }

    pub(super) fn rebase(&mut self, base: Manifest) {
        self.feed.move_on(&base);
        self.listed = None;
        (self.skipped, self.base) = (base.id.clone(), base);
    }

    fn copy_stored_to(&self, newer: &Manifest) -> Result<()> {
        let ((stored, auth), mut reached) = (self.stored, newer.revision);
        if stored <= reached {
            return Ok(());
        }
        for listed in self.repository.chain(&Entry::of(&self.base))?.segments {
            if reached < stored && listed.name.holds(reached + 1) {
                for part in self.repository.segments_in(&self.base.id, &listed.name)? {
                    if reached < stored && part.name.holds(reached + 1) {
                        // Another job's segment can go further than this one has seen.
                        let is_confirmed = !part.name.lacks_auth_changes
                            || (part.name.last <= stored && !auth.is_newer_than(newer.auth()));
                        self.store_as(newer, &part, !is_confirmed)?;
                        reached = part.name.last;
                    }
                }
            }
        }
        match reached < stored {
            true => Err(damaged!("backup {} has lost its changes after revision {reached}", self.base.id)),
            false => Ok(()),
        }
    }

    fn store(&self, base: &Manifest, segment: &Segment, auth: AuthState) -> Result<()> {
        self.store_as(base, segment, auth.is_newer_than(base.auth()))
    }

    fn store_as(&self, base: &Manifest, segment: &Segment, lacks_auth_changes: bool) -> Result<()> {
        let mut segment = segment.clone();
        segment.name.lacks_auth_changes = lacks_auth_changes;
        let name = segment.name.clone();
        self.repository.store_segment(&base.id, segment)?;
        self.feed.add(base, name);
        Ok(())
    }
}

fn followable<'c>(catalog: &'c Catalog, id: &BackupId) -> Option<&'c Manifest> {
    catalog.get(id).filter(|backup| backup.can_be_followed())?.readable()
}

fn is_only_out_of_reach(backup: &Cataloged) -> bool {
    backup.manifest.as_ref().is_err_and(|error| error.kind != etcdplus_base::ErrorKind::Damaged)
}
