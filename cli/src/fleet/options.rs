//! The options of one cluster of a fleet. Its file wins over the flags and the variables, which all clusters share.

use clap::{ArgMatches, Command, FromArgMatches};
use etcdplus_base::{Error, FleetCluster, Result, usage};
use etcdplus_hosts::cluster_file::JobSettings;

use crate::args::{Options, Scope};
use crate::session::Session;

/// The general options that name one cluster, its login or its store. Their variables do not count in a fleet.
pub(crate) const ONE_CLUSTER: [&str; 10] = [
    "cluster",
    "store",
    "cluster_id",
    "endpoints",
    "discovery_srv",
    "kubeadm",
    "user",
    "password",
    "password_file",
    "auth_jwt_token",
];
/// A report must not wait for the clusters and stores that hang.
const OF_AN_OBSERVER: [(&str, &str); 2] = [("command-timeout", "3s"), ("store-retries", "1")];

impl Session {
    /// Also returns what `job`, the flags of `backup run`, are set to.
    pub(crate) fn for_cluster(
        &self,
        cluster: &FleetCluster,
        job: Command,
        scope: Scope,
    ) -> Result<(Self, ArgMatches)> {
        // Reading a pipe would never end.
        if cluster.file.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(usage!("{} is not a regular file", cluster.file.display()));
        }
        let mut values =
            self.options.given.clone().and_file(&JobSettings::read(&cluster.file)?, &job, scope)?;
        for (long, value) in OF_AN_OBSERVER.into_iter().filter(|_| scope == Scope::Observer) {
            values.0.entry(long.to_owned()).or_insert(vec![value.into()]);
        }
        let job = values.as_defaults_of(job).mut_args(|arg| arg.env(None));
        let matches = job.try_get_matches_from([""]).map_err(Error::usage)?;
        let mut options = Options::from_arg_matches(&matches).map_err(Error::usage)?;
        options.cluster = Some(cluster.file.clone());
        options.connection.go_by_the_file_alone();
        options.store_settings.read_env_file()?;
        let session = self.with_options(options);
        match session.cluster_file()?.is_some_and(|file| file.store.is_some()) {
            true => Ok((session, matches)),
            false => Err(usage!("{} names no store", cluster.file.display()).next("add `store` at its top")),
        }
    }
}
