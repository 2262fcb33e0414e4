//! What the store says about the cluster.

use crate::cluster::Site;
use crate::cluster_file::describe_none_of;
use crate::repository::Manifest;
use crate::source::Source;
use crate::{Id, Result};

/// A point that can be restored.
#[derive(Debug, Clone)]
pub(super) struct StoredPoint {
    /// As `restore` takes it.
    pub reference: String,
    pub name: String,
}

#[derive(Debug, Clone, Default)]
pub(super) struct StoreFacts {
    /// A point that the cluster once reached, and has lost.
    pub ahead: Option<StoredPoint>,
    /// What to restore. It is only looked for if no disk has data.
    pub best: Option<StoredPoint>,
    /// The newest backup, if it has none of the members of the cluster file.
    pub foreign: Option<String>,
    pub error: Option<String>,
}

/// It must be read before the cluster's revision, or changes that are stored in between would seem to be ahead.
pub(super) struct Store<'a> {
    site: &'a Site,
    latest: Result<Option<Source>>,
}

impl<'a> Store<'a> {
    pub(super) fn read(site: &'a Site) -> Self {
        Self { site, latest: site.repository.as_ref().map_or(Ok(None), Source::latest) }
    }

    /// `revision` is the highest that the cluster can be at, if that is known.
    pub(super) fn compare(
        &self,
        cluster_id: Option<Id>,
        revision: Option<i64>,
        has_data: bool,
    ) -> StoreFacts {
        let is_ours = |manifest: &Manifest| {
            (cluster_id.is_some() && manifest.cluster_id == cluster_id)
                || !describe_none_of(&self.site.file.members, &manifest.members, &self.site.connector)
        };
        let repository = self.site.repository.as_ref().filter(|_| !has_data);
        let best = repository.map_or(Ok(None), |repository| repository.best_reference(&self.latest, is_ours));
        let latest = self.latest.as_ref().ok().and_then(Option::as_ref);
        let own = latest.filter(|latest| latest.manifest().is_some_and(is_ours));
        StoreFacts {
            ahead: own.zip(revision).and_then(|(latest, revision)| lost_point(latest, revision)),
            foreign: latest.filter(|_| own.is_none()).map(Source::to_string),
            error: best.as_ref().err().or(self.latest.as_ref().err()).map(|error| error.message.clone()),
            best: best.ok().flatten().map(|(reference, name)| StoredPoint { reference, name }),
        }
    }
}

fn lost_point(latest: &Source, revision: i64) -> Option<StoredPoint> {
    let manifest = latest.manifest()?;
    let before_setback = manifest.is_set_back().then(|| latest.better_point()).flatten();
    match before_setback.filter(|(_, reached)| *reached > revision) {
        Some((reference, reached)) => {
            Some(StoredPoint { reference, name: format!("revision {reached}, which it had before") })
        }
        None => latest.revision().filter(|reached| *reached > revision).map(|reached| StoredPoint {
            reference: "latest".to_owned(),
            name: format!("revision {reached} in backup {}", manifest.id),
        }),
    }
}
