//! The public items of `backup` and `operation`, wherever they are defined. Programs import them by those paths.

pub(crate) mod backup {
    pub use crate::age_keys::{Identities, Recipients};

    pub use crate::job::{Drills, Job, Monitor, Ping, Routine, Schedule, Taken};
    pub use crate::repository::{
        Backup, BackupId, ChainSummary, Changes, Label, Listing, Manifest, Moment, Point, Policy, Proof,
        PrunePlan, Pruned, Range, Repository, Timeline, Verdict,
    };
    pub use crate::restore::{Etcd, drill};
    pub use crate::source::{
        Drill, Source, SourceName, Verification, snapshot_status, verify, verify_checksum,
    };
}

pub(crate) mod operation {
    use std::time::Duration;

    use crate::Result;
    use crate::cluster::Env;
    pub use crate::cluster::{ClusterStatus, Discovered, Discovery, MemberReport, Site, discover, status};
    pub use crate::operation::engine::{MovedAside, Outcome, Prepared};
    pub use crate::operation::maintenance::HostsStatus;
    pub use crate::operation::rebuild::{ClusterRestore, Recovery};
    pub use crate::operation::version::{
        CheckReport, DowngradeMethod, UpgradeMethod, UpgradeStanding, check_endpoints,
    };
    use crate::operation::{maintenance, membership, rebuild, version};
    use crate::release::Version;
    pub use crate::restore::{MemberRestore, Restored, Style, restore_member};
    use crate::source::Source;

    pub fn clean(site: &Site) -> Result<Prepared<'_>> {
        maintenance::clean(Env::real(site))
    }

    pub fn defrag(site: &Site, compact: bool) -> Result<Prepared<'_>> {
        maintenance::defrag(Env::real(site), maintenance::DefragRequest { compact, if_free_above: None })
    }

    pub fn start(site: &Site) -> Result<Prepared<'_>> {
        maintenance::start(Env::real(site))
    }

    pub fn stop(site: &Site) -> Result<Prepared<'_>> {
        maintenance::stop(Env::real(site))
    }

    pub fn abandon(site: &Site) -> Result<Prepared<'_>> {
        maintenance::abandon(Env::real(site))
    }

    pub fn create(site: &Site, version: Version) -> Result<Prepared<'_>> {
        rebuild::create(Env::real(site), version)
    }

    pub fn recover<'a>(site: &'a Site, request: &Recovery) -> Result<Prepared<'a>> {
        rebuild::recover(Env::real(site), request, rebuild::Auth::Keep)
    }

    pub fn restore_cluster<'a>(
        site: &'a Site,
        request: &ClusterRestore,
        resolve: impl FnOnce() -> Result<Source>,
    ) -> Result<Prepared<'a>> {
        rebuild::restore_cluster(Env::real(site), request, None, rebuild::Auth::Keep, resolve)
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

    pub fn heal(site: &Site, after: Duration, cooldown: Duration) -> Result<Prepared<'_>> {
        membership::heal(Env::real(site), after, cooldown)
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
        maintenance::hosts_status(Env::real(site))
    }

    pub fn check_upgrade(site: &Site, to: Version, method: UpgradeMethod) -> Result<CheckReport> {
        version::check_upgrade(Env::real(site), to, method)
    }
}
