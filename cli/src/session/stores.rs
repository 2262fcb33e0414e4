//! Which store a command may write to, where a flag or a variable names another than the cluster file.

use std::path::Path;

use etcdplus_base::{Command, Error, Guard, Id, Result, refused};
use etcdplus_operations::cluster::Site;
use etcdplus_repository::source::Source;
use etcdplus_repository::{LATEST, Repository};

use super::Session;
use crate::args::{StoreArgs, variable};

impl Session {
    /// The store, for a command that adds to it or deletes from it.
    pub(crate) fn repository_to_change(&self) -> Result<Repository> {
        let repository = self.repository()?;
        if self.has_store_from_variable()
            && let Some((id, _)) = self.other_cluster_in(&repository)?
        {
            return Err(self.refuse_variable(&repository, id));
        }
        Ok(repository)
    }

    /// Another cluster's store, which is only read. `env_file` has its settings.
    pub(crate) fn other_repository(&self, location: &str, env_file: Option<&Path>) -> Result<Repository> {
        let settings = match env_file {
            Some(file) => StoreArgs::options_in(file)?,
            None => self.options.store_settings.beside(self.store()?, location).options_to_read(),
        };
        self.open(location, &settings, self.options.cluster_id)
    }

    /// Refuses a backup in another cluster's store that only a variable names. A file passes.
    pub(crate) fn require_own_store(&self, source: &Source) -> Result<()> {
        source.manifest().map_or(Ok(()), |_| self.repository_to_change().map(drop))
    }

    /// The site, for an operation that takes backups. Another cluster's store is only read, and the backups go to the
    /// cluster file's. That other store is returned too.
    pub(crate) fn site_with_own_store(&self) -> Result<(Site, Option<Repository>)> {
        let mut site = self.site()?;
        let Some(given) = site.repository.clone() else { return Ok((site, None)) };
        let Some((id, own)) = self.other_cluster_in(&given)? else { return Ok((site, None)) };
        if self.has_store_from_variable() {
            return Err(self.refuse_variable(&given, id));
        }
        tracing::warn!(
            "{} holds the backups of another cluster, {id}, and is only read; new backups go to {own}",
            given.location()
        );
        site.repository = Some(
            self.open(own, &self.options.store_settings.options_for(own), None)?
                .of_cluster(&site.file.identity()),
        );
        Ok((site, Some(given.of_another_cluster())))
    }

    /// The cluster whose store this is, and the cluster file's store, if both are others.
    fn other_cluster_in(&self, repository: &Repository) -> Result<Option<(Id, &str)>> {
        let file = self.cluster_file()?.filter(|_| !self.options.allow.contains(&Guard::OtherCluster));
        Ok(file.and_then(|file| {
            let own = file.store.as_deref().filter(|own| !is_same_store(own, repository.location()))?;
            Some((repository.other_cluster_than(&file.identity())?, own))
        }))
    }

    fn has_store_from_variable(&self) -> bool {
        let has_flag = std::env::args_os()
            .any(|word| word == "--store" || word.as_encoded_bytes().starts_with(b"--store="));
        variable("ETCDPLUS_STORE").is_some() && !has_flag
    }

    fn refuse_variable(&self, repository: &Repository, id: Id) -> Error {
        refused!(
            "ETCDPLUS_STORE names {}, which holds the backups of cluster {id}, but the cluster file describes \
             another cluster with another store",
            repository.location()
        )
        .next(format!(
            "run `unset ETCDPLUS_STORE`; to copy that cluster's data into this one, then run \
             `{}`; or accept the risk with --allow other-cluster",
            Command::restore(LATEST).with(["--from-store", repository.location()])
        ))
    }
}

/// With settings of its own, the same name can be a bucket of another service.
pub(crate) fn refuse_as_own_store(site: &Site, from: &Repository, has_own_settings: bool) -> Result<()> {
    let may_be_the_same = !has_own_settings || !from.location().contains("://");
    match site.repository.as_ref().is_some_and(|own| may_be_the_same && is_same_store(own.location(), from.location())) {
        true => Err(refused!("{} is also this cluster's own store, so new backups would be written to it", from.location())
            .next("set another `store` in the cluster file; or, if this cluster replaces that one, restore without --from-store")),
        false => Ok(()),
    }
}

pub(crate) fn is_same_store(one: &str, other: &str) -> bool {
    let [one, other] =
        [one, other].map(|location| location.trim_start_matches("file://").trim_end_matches('/'));
    let real = |location: &str| Path::new(location).canonicalize().ok();
    one == other || real(one).is_some_and(|path| Some(path) == real(other))
}
