//! Tries the store, and sees to the backups that it holds already.

use etcdplus_base::{Context, Error, Guard, Result, failed, prose, runtime};
use etcdplus_client::ClusterIdentity;
use etcdplus_repository::{BackupId, CLAIMS, Cataloged, History, Repository, Trust, data_key};

/// Returns why backups cannot be deleted there, if they cannot.
pub(super) fn try_out(repository: &Repository) -> Result<Option<Error>> {
    let id = BackupId::at(runtime::now());
    let (folder, store) = (format!("{CLAIMS}/probe"), &repository.store);
    let key = format!("{folder}/{id}");
    store.create(&key, key.as_bytes())?;
    let seen = repository.read_small(&key).and_then(|content| Ok((content, store.list(&folder)?)));
    // Without the right to delete, it stays.
    drop(store.delete(&key));
    let (content, listed) = seen?;
    match content == key.as_bytes() && listed.iter().any(|object| object.key == key) {
        true => Ok(store.delete(&data_key(&id, true)).err().map(Error::from)),
        false => Err(failed!("{} does not give back what was written to it", store.location())
            .next("use another store")),
    }
}

/// `repository` trusts everything, since another cluster's backups are signed by others or by nobody.
pub(super) fn require_own(
    context: &Context,
    repository: &Repository,
    identity: &ClusterIdentity,
) -> Result<()> {
    let is_named = repository.cluster_id.is_some_and(|id| identity.ids.contains(&id));
    context.enforce_and_warn(repository.catalog_for_writing()?.check_whose(identity).filter(|_| !is_named))
}

/// Backups that no signer stands for would be left out from now on: never pruned, and no witness against a cluster that
/// has lost them. So they are signed, if the user vouches for them. `trust` is given the guards that are allowed.
pub(super) fn adopt(
    context: &Context,
    repository: &Repository,
    identity: &ClusterIdentity,
    trust: impl Fn(&[Guard]) -> Trust,
) -> Result<()> {
    let (all, trusted) = (repository.catalog()?, repository.clone().trusting(trust(&[])).catalog()?);
    let own =
        Vec::from_iter(all.history_for(identity).into_iter().flat_map(History::backups).map(Cataloged::id));
    let count = own.iter().filter(|id| trusted.get(id).is_none()).count();
    if count == 0 {
        return Ok(());
    }
    let (backups, place) = (prose::count(count, "backup"), repository.location());
    context.enforce([match all.seems_signed() {
        true => Guard::Unsigned.blocker(
            format!("{place} holds {backups} that another key has signed"),
            "copy the cluster.toml and the keys of that setup into --dir, or give that key as --signer",
        ),
        false => Guard::Unsigned.blocker(
            format!("{place} holds {backups} that nobody has signed, and only signed ones will count"),
            "check with `etcdctl-plus backup list` that they are yours; --allow unsigned then signs them",
        ),
    }])?;
    let repository = repository.clone().trusting(trust(&context.allowed));
    // With no names, the records of rebuilds are signed too.
    let names = own.iter().filter(|_| own.len() < all.backups.len()).map(ToString::to_string);
    let signed = repository.sign(&repository.plan_signing(&Vec::from_iter(names))?)?;
    tracing::info!("signed {} that the store held", prose::count(signed.signed.len(), "backup"));
    signed.errors.iter().for_each(|error| tracing::warn!("{error}; it is left unsigned"));
    Ok(())
}
