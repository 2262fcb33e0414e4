//! What follows from objects that no signer stands for. They are reported, and can only ever cause a refusal.

use etcdplus_base::{Error, Finding, Guard, Result, guard, prose};

use super::line::RAISED_BY;
use super::untrusted::blocker;
use super::{Catalog, Cataloged, History, LATEST, StoredPoint};
use crate::backup_id::BackupId;
use crate::clock::is_plausible;
use crate::layout::Entry;

/// An unsigned backup may follow this many restores that the signed ones do not show. A higher revision is made up.
const MOST_RESTORES: i64 = 1000;

impl Catalog {
    /// Each backup and each segment that is left out, with the reason.
    pub fn untrusted_data(&self) -> Vec<(BackupId, Error)> {
        let backups =
            self.untrusted.backups.iter().map(|backup| (backup.id().clone(), backup.why_untrusted()));
        backups
            .chain(self.untrusted.segments.iter().map(|(id, (_, error))| (id.clone(), error.clone())))
            .collect()
    }

    /// One line for all that is left out.
    pub fn describe_untrusted(&self) -> Option<String> {
        let data = self.untrusted_data().into_iter().map(|(_, error)| error);
        let all = Vec::from_iter(data.chain(self.untrusted.records.iter().cloned()));
        let (count, first) = (prose::count(all.len(), "object"), all.first()?);
        Some(format!(
            "no signer stands for {count} in {}, left out for that; the first: {first}",
            self.location
        ))
    }

    /// Whether a signature is listed for the manifest. It is not checked.
    pub fn has_signature_for(&self, backup: &Cataloged) -> bool {
        !self.signatures.ids(&backup.entry().key()).is_empty()
    }

    /// Whether a signature is listed for the newest backup that has any part in `latest`.
    pub fn seems_signed(&self) -> bool {
        let newest = self.backups.iter().rfind(|backup| !backup.is_safety());
        newest.is_some_and(|backup| self.has_signature_for(backup))
    }

    /// Blocks a command that is about every backup.
    pub(crate) fn check_unsigned_backups(&self) -> Option<Finding> {
        self.untrusted.backups.last().map(blocker)
    }

    /// The manifests that are left out, and have this ID.
    pub(crate) fn untrusted_entries(&self, id: &BackupId) -> Vec<Entry> {
        self.untrusted.backups.iter().map(Cataloged::entry).filter(|it| it.id == *id).cloned().collect()
    }

    pub(super) fn find_untrusted(&self, reference: &str) -> Option<&Cataloged> {
        self.untrusted.backups.iter().rfind(|backup| reference == LATEST || backup.is_named(reference))
    }

    /// The highest revision that they claim, within reason. A bump that is too large does no harm.
    pub(super) fn highest_untrusted_revision(&self, trusted: Option<i64>) -> Option<i64> {
        let limit = trusted.unwrap_or(0).saturating_add(MOST_RESTORES * RAISED_BY);
        let claimed = self.untrusted.backups.iter().map(|backup| backup.chain.furthest().revision);
        let of_segments = self.untrusted.segments.iter().map(|(_, (listed, _))| listed.name.last);
        claimed.chain(of_segments).filter(|revision| *revision <= limit).max()
    }
}

impl History<'_> {
    /// What claims to be later than the end may be the true end, altered. The next signed object ends the doubt.
    pub(super) fn require_nothing_untrusted_after(self, end: StoredPoint<'_>) -> Result<()> {
        let (catalog, time) = (self.catalog, end.moment().time.max(end.backup.chain.start().time));
        // An operation without the key stores such a one, and it could never be `latest`.
        let is_safety =
            |it: &Cataloged| it.is_safety() && !it.chain.is_followed && !catalog.has_signature_for(it);
        let backup =
            catalog.untrusted.backups.iter().rfind(|it| !is_safety(it) && it.claimed_until() > Some(time));
        let segment = catalog.untrusted.segments.iter().map(|(_, rejected)| rejected).rfind(|(listed, _)| {
            listed.name.last > end.revision
                // An end that is dated in the future may well be the earlier one.
                && (listed.name.seen_at >= time || !is_plausible(time))
                && is_plausible(listed.name.seen_at)
        });
        let Some(why) = backup.map(Cataloged::why_untrusted).or(segment.map(|(_, error)| error.clone()))
        else {
            return Ok(());
        };
        let advice = StoredPoint::advice(self.best_point());
        let finding = Guard::Unsigned.blocker(format!("the store goes on after {end}, with {why}"), &advice);
        guard::enforce([finding], &[]).map(drop).map_err(|error| error.next(advice))
    }
}
