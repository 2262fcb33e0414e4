//! What a store held before a new backup: whether it may be added, to whom it is encrypted, and where it belongs.

use std::io::Read;

use chrono::{DateTime, Utc};
use etcdplus_base::{Context, Meter, Recipients, Result};
use etcdplus_client::{ClusterIdentity, Match};
use etcdplus_repository::{
    Backup, BackupId, Catalog, Encoded, Included, Manifest, Placement, Repository, SigningKey, StoredPoint,
    codec, data_key, is_in_order,
};

use crate::options::CreateOptions;

/// Every writer of a full backup goes through this.
pub(crate) struct Prior<'a> {
    repository: &'a Repository,
    options: &'a CreateOptions,
    /// Read before the snapshot is taken, so that no revision in it is newer than the snapshot.
    pub catalog: Catalog,
    pub recipients: Recipients,
}

/// Those given, or else those that the store calls for. Refuses plaintext in an encrypted store.
pub(crate) fn recipients(
    context: &Context,
    catalog: &Catalog,
    given: &Recipients,
    identity: &ClusterIdentity,
) -> Result<Recipients> {
    match given.is_empty().then(|| catalog.recipients_for(identity)) {
        None => Ok(given.clone()),
        Some(Ok(inherited)) => Ok(inherited),
        Some(Err(finding)) => context.enforce_and_warn([finding]).map(|()| Recipients::default()),
    }
}

impl<'a> Prior<'a> {
    /// Refuses a store that is another cluster's, unless `--cluster-id` says that it is shared.
    pub(crate) fn admit(
        context: &Context,
        repository: &'a Repository,
        options: &'a CreateOptions,
        catalog: Catalog,
        identity: &ClusterIdentity,
    ) -> Result<Self> {
        catalog.complete().err().inspect(|error| tracing::warn!("{error}"));
        let identity = &identity.clone().with_ids(options.succeeds);
        let is_named = repository.cluster_id.is_some_and(|id| identity.ids.contains(&id));
        context.enforce_and_warn(
            catalog.check_whose(identity).filter(|_| !is_named && !options.owns_the_store),
        )?;
        // What an operation replaces is kept in any case, and is never `latest`.
        context.enforce_and_warn(repository.trust.check_writer().filter(|_| !options.safety))?;
        if repository.trust.key().is_none() && catalog.seems_signed() && !options.safety {
            tracing::warn!("the store's backups are signed, and this one will not be; give --signing-key");
        }
        let recipients = recipients(context, &catalog, &options.recipients, identity)?;
        options.files.as_ref().map(|_| Included::require_encryption(&recipients)).transpose()?;
        Ok(Self { repository, options, catalog, recipients })
    }

    /// Stores a snapshot file as the data of the backup `id`.
    pub(crate) fn encode(
        &self,
        snapshot: &mut dyn Read,
        id: &BackupId,
        meter: &dyn Meter,
    ) -> Result<Encoded> {
        let key = data_key(id, !self.recipients.is_empty());
        codec::encode(snapshot, self.repository, key, &self.recipients, self.options.compression, meter)
    }

    /// Adds where the backup belongs. `went_through` says whether its source once had the state of a point.
    pub(crate) fn review(&self, new: &mut Manifest, went_through: impl Fn(StoredPoint<'_>) -> Match) {
        (new.safety, new.succeeds) = (self.options.safety, self.options.succeeds);
        let Placement { setback, accepted_at } = self.catalog.place(new, went_through);
        (new.setback, new.accepted_at) = match setback {
            Some(_) if self.options.accepts_setback && !new.stale && !new.suspect => {
                (None, Some(new.id.clone()))
            }
            setback => (setback, accepted_at),
        };
        new.warnings.extend(self.of_clock(new));
    }

    /// Makes the backup exist. If that fails the data stays: the manifest may be written, with only the reply lost.
    pub(crate) fn commit(self, mut manifest: Manifest) -> Result<Backup> {
        manifest.signed_for = self.repository.trust.key().map(|_| self.catalog.signed_for());
        manifest.label = self.options.label.clone().map(|label| label.0);
        if let Some(files) = &self.options.files {
            files.attach(self.repository, &self.recipients, &mut manifest);
        }
        self.repository.commit(&manifest, self.options.pin)?;
        let (id, signer) = (manifest.id.clone(), self.repository.trust.key().map(SigningKey::fingerprint));
        self.catalog.with(manifest, self.options.pin, signer).backup(&id)
    }

    fn of_clock(&self, new: &Manifest) -> Option<String> {
        let show = |time: DateTime<Utc>| time.format("%F %T UTC");
        if let Some(member_time) = new.member_time {
            return Some(format!(
                "this host's clock says {}, but that of the member says {}; set the one that is wrong",
                show(new.created_at),
                show(member_time)
            ));
        }
        let previous = self.catalog.backups.iter().rfind(|it| it.entry().cluster_id.is_some())?.readable()?;
        (!is_in_order(previous.created_at, new.created_at)).then(|| {
            format!(
                "backup {} is dated {}, which is in the future: its host's clock was ahead, or this one's is behind",
                previous.id,
                show(previous.created_at)
            )
        })
    }
}
