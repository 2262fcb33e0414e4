//! The public functions that plan an operation on a real cluster.

use std::time::Duration;

use crate::Result;
use crate::backup::{Repository, Source};
use crate::operation::{
    CheckReport, ClusterRestore, ClusterStatus, Diagnosis, DowngradeMethod, Env, HostsStatus, Prepared,
    Recovery, Site, UpgradeMethod, diagnosis, membership, power, rebuild, unfinished, version,
};
use crate::release::Version;

pub fn clean(site: &Site) -> Result<Prepared<'_>> {
    crate::operation::clean::clean(Env::real(site))
}

pub fn defrag(site: &Site, compact: bool) -> Result<Prepared<'_>> {
    crate::operation::defrag::defrag(Env::real(site), compact)
}

pub fn start(site: &Site) -> Result<Prepared<'_>> {
    power::start(Env::real(site))
}

pub fn stop(site: &Site) -> Result<Prepared<'_>> {
    power::stop(Env::real(site))
}

pub fn abandon(site: &Site) -> Result<Prepared<'_>> {
    unfinished::abandon(Env::real(site))
}

pub fn create(site: &Site, version: Version) -> Result<Prepared<'_>> {
    rebuild::create(Env::real(site), version)
}

pub fn recover<'a>(site: &'a Site, request: &Recovery) -> Result<Prepared<'a>> {
    rebuild::recover(Env::real(site), request)
}

pub fn restore_cluster<'a>(
    site: &'a Site,
    request: &ClusterRestore,
    resolve: impl FnOnce() -> Result<Source>,
) -> Result<Prepared<'a>> {
    rebuild::restore_cluster(Env::real(site), request, resolve)
}

pub fn clone_cluster<'a>(
    site: &'a Site,
    request: &ClusterRestore,
    from: &Repository,
    resolve: impl FnOnce() -> Result<Source>,
) -> Result<Prepared<'a>> {
    rebuild::clone_cluster(Env::real(site), request, from, resolve)
}

pub fn add_member<'a>(site: &'a Site, name: &str, move_aside: bool) -> Result<Prepared<'a>> {
    membership::add_member(Env::real(site), name, move_aside)
}

pub fn remove_member<'a>(site: &'a Site, name: &str) -> Result<Prepared<'a>> {
    membership::remove_member(Env::real(site), name)
}

pub fn replace_member<'a>(site: &'a Site, name: &str) -> Result<Prepared<'a>> {
    membership::replace_member(Env::real(site), name)
}

pub fn update_member<'a>(site: &'a Site, name: &str) -> Result<Prepared<'a>> {
    membership::update_member(Env::real(site), name)
}

pub fn heal(site: &Site, after: Duration, cooldown: Duration) -> Result<Prepared<'_>> {
    membership::heal(Env::real(site), after, cooldown)
}

pub fn disarm(site: &Site) -> Result<Prepared<'_>> {
    membership::disarm(Env::real(site))
}

pub fn upgrade(site: &Site, to: Version, method: UpgradeMethod, pauses: bool) -> Result<Prepared<'_>> {
    version::upgrade(Env::real(site), to, method, pauses)
}

pub fn downgrade(site: &Site, to: Version, method: DowngradeMethod) -> Result<Prepared<'_>> {
    version::downgrade(Env::real(site), to, method)
}

pub fn rollback(site: &Site, to_checkpoint: bool) -> Result<Prepared<'_>> {
    version::rollback(Env::real(site), to_checkpoint)
}

pub fn cancel_downgrade(site: &Site) -> Result<Prepared<'_>> {
    version::cancel_downgrade(Env::real(site))
}

pub fn hosts_status(site: &Site) -> Result<HostsStatus> {
    unfinished::hosts_status(Env::real(site))
}

pub fn check_upgrade(site: &Site, to: Version, method: UpgradeMethod) -> Result<CheckReport> {
    version::check_upgrade(Env::real(site), to, method)
}

pub fn diagnose(status: &mut ClusterStatus, site: Option<&Site>) -> Diagnosis {
    diagnosis::diagnose(status, site.map(Env::real))
}
