//! The catalog, and how a backup is found in it.

use std::collections::BTreeMap;

use etcdplus_base::{Command, Error, Result, damaged, failed, usage};
use etcdplus_client::ClusterIdentity;
use etcdplus_storage::Object;
use itertools::Itertools;

use super::cataloged::Cataloged;
use super::line::Line;
use super::untrusted::{self, Untrusted};
use crate::backup::Backup;
use crate::backup_id::BackupId;
use crate::changes::{Chain, Marker, Timeline};
use crate::manifest::Manifest;
use crate::proof::Proof;
use crate::rebuild::Rebuilt;
use crate::signing::Signatures;

pub const LATEST: &str = "latest";
pub(super) const MAX_CANDIDATES_SHOWN: usize = 8;

#[derive(Clone)]
pub struct Catalog {
    pub(super) location: String,
    /// The cluster that the command is about, as far as that is known.
    pub(super) whose: ClusterIdentity,
    /// In the order of their IDs.
    pub backups: Vec<Cataloged>,
    /// In the order of their first backups.
    pub(super) lines: Vec<Line>,
    /// Oldest first.
    pub rebuilds: Vec<Rebuilt>,
    pub markers: Vec<Marker>,
    pub(super) proofs: BTreeMap<BackupId, Vec<Proof>>,
    /// The chains whose manifest is gone.
    pub(super) orphans: Vec<Chain>,
    /// Of any cluster, whatever `--cluster-id` leaves out.
    pub(super) newest_listed: Option<BackupId>,
    /// The same, with rebuilds, and backups whose manifest is gone.
    pub(super) newest_id: Option<BackupId>,
    pub(super) has_encrypted_data: bool,
    pub(crate) untrusted: Untrusted,
    /// As they are listed, whoever has made them.
    pub(crate) signatures: Signatures,
    /// Known only where that took no request of its own.
    pub claims: Option<Vec<Object>>,
    /// Why the pins or the proofs are not known.
    pub unlisted: Option<Error>,
    pub(crate) unlisted_proofs: Option<Error>,
    /// Why data, changes or rebuilds are not known.
    pub(super) incomplete: Option<Error>,
}

impl Catalog {
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Fails unless all is known that decides where a history ends.
    pub fn complete(&self) -> Result<&Self> {
        self.incomplete.clone().map_or(Ok(self), Err)
    }

    /// For a command that has learnt more of its cluster since the store was opened.
    pub fn of_cluster(self, identity: &ClusterIdentity) -> Self {
        Self { whose: self.whose.clone().and(identity), ..self }
    }

    /// Whether no backup has left any trace in it.
    pub fn is_empty(&self) -> bool {
        self.newest_id.is_none() && self.untrusted.backups.is_empty()
    }

    pub fn get(&self, id: &BackupId) -> Option<&Cataloged> {
        self.backups.get(self.backups.binary_search_by(|backup| backup.id().cmp(id)).ok()?)
    }

    pub fn proofs_of(&self, id: &BackupId) -> &[Proof] {
        self.proofs.get(id).map_or(&[], Vec::as_slice)
    }

    /// By an id, the start of one, or a label. `latest` is the backup at the end of the history, good or not.
    pub(crate) fn find(&self, reference: &str) -> Result<Option<&Cataloged>> {
        if reference.is_empty() {
            return Err(
                usage!("the backup's name is empty").next("give a backup's id or label, `latest`, or a file")
            );
        } else if reference == LATEST {
            return Ok(self.own()?.and_then(|history| history.newest_backup()));
        } else if let Some(exact) = BackupId::try_from(reference.to_owned()).ok().and_then(|id| self.get(&id))
        {
            return Ok(Some(exact));
        }
        let mut matches = Vec::from_iter(self.backups.iter().filter(|backup| backup.is_named(reference)));
        if matches.len() > 1 {
            let mut newest = matches.iter().rev().take(MAX_CANDIDATES_SHOWN).map(|it| it.id().to_string());
            return Err(usage!("{reference:?} is ambiguous: it matches {} backups", matches.len())
                .next(format!("give a whole id; the newest are {}", newest.join(", "))));
        }
        Ok(matches.pop())
    }

    /// The id that `reference` spells, if the store has changes or a marker of it, and no manifest that is trusted.
    pub(crate) fn remains_of(&self, reference: &str) -> Option<BackupId> {
        let chains = self.orphans.iter().chain(self.untrusted.backups.iter().map(|backup| &backup.chain));
        chains.map(|chain| chain.base.id.clone()).find(|id| id.to_string() == reference)
    }

    pub fn resolve(&self, reference: &str) -> Result<&Cataloged> {
        self.find(reference)?.ok_or_else(|| self.no_such_backup(reference))
    }

    pub(crate) fn no_such_backup(&self, reference: &str) -> Error {
        if let Some(refusal) = self.find_untrusted(reference).and_then(untrusted::refusal) {
            return refusal;
        }
        match reference {
            LATEST => failed!("{} holds no backup that can be `latest`", self.location),
            _ => failed!("no backup in {} has the id or label {reference:?}", self.location),
        }
        .next(format!(
            "check the store, and see what is there with `{}`",
            Command::ListBackups.with(["--store", &self.location])
        ))
    }

    pub fn show(&self, reference: &str) -> Result<Backup> {
        let untrusted =
            |error: Error| self.find_untrusted(reference).filter(|_| reference != LATEST).ok_or(error);
        self.describe(self.resolve(reference).or_else(untrusted)?)
    }

    /// Oldest first, without those whose manifest cannot be read.
    pub fn list(&self) -> Vec<Backup> {
        let all = self.backups.iter().merge_by(&self.untrusted.backups, |one, other| one.id() <= other.id());
        all.filter_map(|backup| self.describe(backup).ok()).collect()
    }

    pub(crate) fn describe(&self, backup: &Cataloged) -> Result<Backup> {
        Ok(Backup {
            manifest: Manifest::clone(backup.manifest.as_ref().map_err(Error::clone)?),
            pinned: backup.pinned,
            proof: backup.proof.clone(),
            signed_by: backup.signer.clone(),
            flaws: backup.flaws.clone(),
            discarded: backup.is_discarded,
            changes: backup.chain.summary(),
        })
    }

    /// Of every cluster. A backup that cannot be restored adds no point.
    pub fn timeline(&self) -> Timeline {
        Timeline::of(self.backups.iter().filter(|backup| backup.damage.is_none()).map(|it| &it.chain))
    }

    /// Each loss that the listings show, with the backup that it concerns.
    pub fn damage(&self) -> Vec<(BackupId, Error)> {
        let own = self.backups.iter().filter_map(|backup| {
            let error =
                backup.damage.clone().or_else(|| backup.chain.require_whole().err()).or_else(|| {
                    let message =
                        format!("backup {}: the archive of its files is missing or cut short", backup.id());
                    (!backup.has_its_files)
                        .then(|| Error::damaged(message).next("take the files from another backup"))
                })?;
            Some((backup.id().clone(), error))
        });
        let lost = self.histories().filter_map(|history| history.lost_backup());
        let mut damage = Vec::from_iter(own.chain(self.cut_short()).chain(lost));
        damage.sort_by(|one, other| one.0.cmp(&other.0));
        damage.dedup_by(|one, other| one.0 == other.0);
        damage
    }

    /// The chains that end before a backup which a job reached through them. Earlier releases also copied a marker
    /// without the changes that it speaks of, so theirs prove nothing.
    fn cut_short(&self) -> impl Iterator<Item = (BackupId, Error)> {
        self.markers.iter().filter_map(|marker| {
            let (earlier, later) = (self.get(marker.follows.as_ref()?)?, self.get(&marker.base)?);
            let (id, end, revision) =
                (earlier.id(), earlier.chain.furthest().revision, later.entry().revision);
            // A copy writes a backup's own marker after its changes.
            let is_finished = !Marker::of(&self.markers, id).is_empty();
            later.readable()?.fingerprint.as_ref().filter(|_| is_finished && end < revision)?;
            let error =
                damaged!("backup {id}: its changes from revision {} to {revision} are missing", end + 1);
            Some((id.clone(), error.next(format!("the next point that is stored is backup {}", later.id()))))
        })
    }

    /// The highest revision that any client is known to have seen.
    pub fn highest_revision(&self) -> Option<i64> {
        let chains = self.backups.iter().map(|backup| &backup.chain).chain(&self.orphans);
        let trusted = chains.map(|chain| chain.furthest().revision).max();
        trusted.max(self.highest_untrusted_revision(trusted))
    }
}
