//! Copies backups to a second store, byte for byte and with no key.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use serde::Serialize;

use crate::repository::{
    BackupId, Chunks, Entry, LATEST, Repository, StoredData, StoredReader, best_files, data_keys,
    refuse_interleaved,
};
use crate::source::Source;
use crate::{Context, Error, ErrorKind, Finding, Guard, Plan, Result, parallel};

#[derive(Debug, Default, Serialize)]
pub struct Copied {
    pub copied: Vec<BackupId>,
    pub already_there: usize,
    /// Of changes.
    pub segments: usize,
    /// A damaged backup is left out, and keeps no other from being copied.
    pub errors: Vec<Error>,
}

/// What the second store lacks. Nothing there is deleted, except data that is damaged.
pub struct Copying<'a> {
    from: &'a Repository,
    to: &'a Repository,
    /// Newest first, so that a copy that is cut short has the backup that matters most.
    missing: Vec<Entry>,
    present: Vec<Entry>,
    sizes_there: BTreeMap<String, u64>,
}

/// Newest first.
fn wanted(from: &Repository, references: &[String]) -> Result<Vec<Entry>> {
    let mut wanted: Vec<Entry> = match references {
        [] => from.entries()?,
        _ => references.iter().map(|reference| from.resolve(reference)).collect::<Result<_>>()?,
    };
    // The newest files and changes can belong to an earlier backup.
    if references.iter().any(|reference| reference == LATEST) {
        wanted.extend(best_files(&from.list()?.backups, None).map(Entry::of));
        wanted.extend(Source::latest(from)?.as_ref().and_then(Source::manifest).map(Entry::of));
    }
    if wanted.is_empty() {
        return Err(
            Error::failed(format!("{} holds no backup to copy", from.location())).next("check --store")
        );
    }
    wanted.sort_by(|a, b| b.id.cmp(&a.id));
    wanted.dedup();
    Ok(wanted)
}

impl<'a> Copying<'a> {
    /// With no `references`, of every backup.
    pub fn prepare(from: &'a Repository, to: &'a Repository, references: &[String]) -> Result<Self> {
        // Data is written before its manifest, so it is listed after it.
        let (here, there) = parallel::both(
            || -> Result<_> { Ok((wanted(from, references)?, from.data_sizes()?)) },
            || -> Result<_> { Ok((to.all_entries()?, to.data_sizes()?)) },
        );
        let ((wanted, sizes_here), (there, sizes_there)) = (here?, there?);
        let mut merged = [there.clone(), wanted.clone()].concat();
        merged.sort_by(|a, b| a.id.cmp(&b.id));
        refuse_interleaved(&merged)
            .map_err(|error| error.about(format!("after a copy to {}", to.location())))?;

        // Data that is gone or cut short on either side gets a closer look.

        let there: BTreeSet<&BackupId> = there.iter().map(|entry| &entry.id).collect();
        let (present, missing) = wanted.into_iter().partition(|entry| {
            let [plain, encrypted, files] = data_keys(&entry.id);
            let keys = [plain, encrypted];
            there.contains(&entry.id)
                && sizes_there.get(&files) == sizes_here.get(&files)
                && keys
                    .iter()
                    .any(|key| sizes_there.contains_key(key) && sizes_there.get(key) == sizes_here.get(key))
        });
        Ok(Self { from, to, missing, present, sizes_there })
    }

    pub fn plan(&self) -> Plan {
        Plan {
            summary: format!(
                "Copy {} backups from {} to {}",
                self.missing.len(),
                self.from.location(),
                self.to.location()
            ),
            notes: vec![format!("{} are there already.", self.present.len())],
            findings: Vec::from_iter(
                self.other_cluster()
                    .map(|message| Finding::warning(Guard::OtherCluster, message, "check --to")),
            ),
            steps: self.missing.iter().map(|entry| format!("copy backup {}", entry.id)).collect(),
        }
    }

    pub fn run(&self, context: &Context) -> Result<Copied> {
        let ((), other_cluster) = parallel::both(|| self.warn_of_plaintext(), || self.other_cluster());
        other_cluster.inspect(|warning| tracing::warn!("{warning}"));
        let mut outcome = Copied { already_there: self.present.len(), ..Copied::default() };
        self.copy_all(context, &mut outcome).map_err(|error| {
            error
                .state(format!("{} of {} backups were copied", outcome.copied.len(), self.missing.len()))
                .or_next("run the command again; it goes on where it stopped")
        })?;
        Ok(outcome)
    }

    /// A copy that goes on from earlier ones says nothing, even if the cluster has moved since.
    fn other_cluster(&self) -> Option<String> {
        let newest = self.missing.first().filter(|_| self.present.is_empty())?;
        self.to.warning_for_foreign_backup(&self.from.manifest(newest).ok()?)
    }

    fn warn_of_plaintext(&self) {
        let is_plain =
            |entry: &Entry| self.from.manifest(entry).is_ok_and(|manifest| !manifest.data.encrypted);
        if !self.missing.is_empty()
            && self.to.encryption().is_ok_and(|found| found.is_some())
            && let Some(plain) = self.missing.iter().find(|entry| is_plain(entry))
        {
            tracing::warn!(
                "backup {} is not encrypted, though the last one in {} is; a copy does not encrypt it",
                plain.id,
                self.to.location()
            );
        }
    }

    fn copy_all(&self, context: &Context, outcome: &mut Copied) -> Result<()> {
        let (pins, proofs) = parallel::both(|| self.from.pins(), || self.from.proofs());
        let (pins, proofs) = (pins?, proofs?);
        for entry in &self.missing {
            match self.copy_backup(context, entry, pins.contains(&entry.id)) {
                Ok(()) => outcome.copied.push(entry.id.clone()),
                Err(_) if !self.from.all_entries()?.contains(entry) => {
                    tracing::info!("backup {} was deleted meanwhile", entry.id);
                }
                Err(error) if error.kind == ErrorKind::Damaged => outcome.errors.push(error),
                Err(error) => return Err(error),
            }
        }
        let there: BTreeSet<&BackupId> =
            self.present.iter().map(|entry| &entry.id).chain(&outcome.copied).collect();
        let (pins_there, proofs_there) = parallel::both(|| self.to.pins(), || self.to.proofs());
        let (pins_there, proofs_there) = (pins_there?, proofs_there?);
        for id in pins.difference(&pins_there).filter(|id| there.contains(id)) {
            self.to.set_pinned(id, true)?;
        }
        outcome.segments = self.from.copy_changes(self.to, &there, &mut outcome.errors)?;

        let mut lacking =
            proofs.iter().filter(|proof| there.contains(&proof.backup) && !proofs_there.contains(proof));
        lacking.try_for_each(|proof| self.copy_small(&proof.key()))
    }

    fn copy_backup(&self, context: &Context, entry: &Entry, pinned: bool) -> Result<()> {
        let manifest = self.from.manifest(entry)?;
        let pending = self.to.announce(&entry.id)?;
        let mut objects =
            [&manifest.data].into_iter().chain(manifest.files.as_ref().map(|files| &files.data));
        objects
            .try_for_each(|data| self.copy_data(context, data))
            .map_err(|error| error.about(format!("backup {}", entry.id)))?;
        if pinned {
            self.to.set_pinned(&entry.id, true)?;
        }
        self.copy_small(&entry.key()).map(|()| pending.finish())
    }

    fn copy_data(&self, context: &Context, data: &StoredData) -> Result<()> {
        let check_copy = || StoredReader::open(self.to.store.as_ref(), data)?.finish();
        let is_there = self.sizes_there.contains_key(&data.key);
        match is_there.then(check_copy) {
            Some(Ok(())) => return Ok(()),
            Some(Err(error)) if error.kind != ErrorKind::Damaged => return Err(error),
            _ => {}
        }
        let meter = context.progress.start("copying", Some(data.size));
        let mut input = StoredReader::open(self.from.store.as_ref(), data)?;
        let mut upload = self.to.store.upload(&data.key)?;
        let unwritable = |error: io::Error| {
            Error::failed(format!("cannot write {} to {}: {error}", data.key, self.to.location()))
        };
        let mut chunks = Chunks::of(&mut input);
        while let Some(chunk) = chunks.read()? {
            upload.write_all(&chunk).map_err(unwritable)?;
            meter.advance(chunk.len() as u64);
        }
        input.finish()?;
        // A damaged copy goes only now that a valid one is at hand.
        if is_there {
            self.to.store.delete(&data.key)?;
        }
        upload.commit()?;
        check_copy().map_err(|error| error.about(format!("its copy in {}", self.to.location())))
    }

    /// The very bytes, since a newer version may have written fields that this one does not know.
    fn copy_small(&self, key: &str) -> Result<()> {
        self.to.create_once(key, &self.from.read_small(key)?)
    }
}
