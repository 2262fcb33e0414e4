//! Which stored point to fall back on, when `latest` is damaged, set back, or another cluster's.

use super::reference::Source;
use crate::repository::{Entry, LATEST, Manifest, Repository, reference_to};
use crate::{ErrorKind, Result};

impl Source {
    /// Its own full backup and the earlier ones of its history, newest first, as far as they are good.
    pub(crate) fn good_backups_up_to_it(&self) -> impl Iterator<Item = Source> {
        let stored = match self {
            Self::Stored { repository, manifest, .. } => Some((repository, manifest)),
            Self::File { .. } => None,
        };
        stored.into_iter().flat_map(|(repository, newest)| {
            let mut entries = repository.all_entries().unwrap_or_default();
            entries.retain(|entry| entry.cluster_id == newest.cluster_id && entry.id <= newest.id);
            let manifests = entries.into_iter().rev().filter_map(|entry| repository.manifest(&entry).ok());
            // What lies before a setback is another history.
            let same_history = manifests.scan((newest.revision, false), |(revision, has_ended), manifest| {
                if *has_ended || manifest.revision > *revision {
                    return None;
                }
                *has_ended =
                    manifest.setback.as_ref().is_some_and(|setback| setback.noticed_by == manifest.id);
                *revision = if manifest.stale { *revision } else { manifest.revision };
                Some(manifest)
            });
            same_history.filter(Manifest::is_good).map(|manifest| Self::stored(repository, manifest))
        })
    }
}

impl Repository {
    /// The words that `restore` needs for the best point of the cluster that `is_ours` knows, and a few that name it.
    /// It reads that backup's data. `latest` is what `Source::latest` gave.
    pub(crate) fn best_reference(
        &self,
        latest: &Result<Option<Source>>,
        is_ours: impl Fn(&Manifest) -> bool,
    ) -> Result<Option<(String, String)>> {
        let is_whole = |manifest: &Manifest| match self.check_stored(manifest) {
            Err(error) if error.kind == ErrorKind::Damaged => Ok(false),
            checked => checked.map(|()| true),
        };
        let latest = match latest {
            Err(error) if error.kind == ErrorKind::Failed => return Err(error.clone()),
            latest => latest.as_ref().ok().and_then(Option::as_ref),
        };
        if let Some((latest, manifest)) = latest.and_then(|latest| Some((latest, latest.manifest()?)))
            && is_ours(manifest)
        {
            if let Some((reference, revision)) = latest.better_point().filter(|_| manifest.is_set_back()) {
                return Ok(Some((
                    reference,
                    format!("revision {revision} from before the cluster went backwards"),
                )));
            } else if is_whole(manifest)? {
                return Ok(Some((LATEST.to_owned(), latest.to_string())));
            }
        }
        let good =
            self.newest_good(&self.entries()?, |manifest| Ok(is_ours(manifest) && is_whole(manifest)?))?;
        Ok(good.map(|manifest| {
            let entry = Entry::of(&manifest);
            let revision = self.chain(&entry).map_or(entry.revision, |chain| chain.end().revision);
            let name = format!(
                "backup {} up to revision {revision}; what is newer is damaged, or another cluster's",
                entry.id
            );
            (reference_to(&entry, revision), name)
        }))
    }
}

impl Source {
    pub(crate) fn has_failed_its_drill(&self) -> bool {
        let Self::Stored { repository, manifest, .. } = self else { return false };
        repository
            .last_proofs()
            .is_ok_and(|proofs| proofs.get(&manifest.id).is_some_and(|proof| !proof.passed))
    }
}
