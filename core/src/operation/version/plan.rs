//! Plans `upgrade check`, `upgrade run` and `downgrade`.

use serde::Serialize;

use super::checks::{self, Way};
use super::facts::Facts;
use super::roll::{Hop, HopKind, Purpose, Roll};
use super::{Releases, UpgradeRecord};
use crate::client::Connector;
use crate::operation::cluster::Cluster;
use crate::operation::journal::Intent;
use crate::operation::live::Live;
use crate::operation::rebuild::{self, Conversion};
use crate::operation::{Prepared, Site, releases};
use crate::release::{Minor, Version};
use crate::{Context, Error, Finding, Guard, Plan, Result, Severity, guard, parallel};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UpgradeMethod {
    Rolling,
    Dump,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DowngradeMethod {
    /// Online where etcd has a protocol for every hop and no member is down, and else by dump.
    Auto,
    Online,
    Dump,
}

#[derive(Debug, Serialize)]
pub struct CheckReport {
    /// No finding blocks.
    pub ok: bool,
    pub from: Version,
    pub to: Version,
    /// The releases that the cluster would run, one after the other.
    pub hops: Vec<Version>,
    pub findings: Vec<Finding>,
    /// The checks that need a cluster file.
    pub not_checked: Vec<Guard>,
}

/// A version change, worked out but not yet judged.
pub(super) struct Route {
    pub way: Way,
    pub hops: Vec<Hop>,
}

impl Route {
    /// `known` are releases to prefer for the last stop, which need no entry in `[releases]`.
    pub(super) fn find(site: &Site, facts: &Facts, to: Version, way: Way, known: &Releases) -> Self {
        let hop = |(wanted, kind): (Version, HopKind)| {
            let release = |member: &super::facts::MemberFacts| {
                let spec = site.file.member(&member.name).ok()?;
                let release =
                    match known.get(&member.name).filter(|known| known.version.minor == wanted.minor) {
                        Some(known) => releases::choose(spec, Some(known), known.version, &[]),
                        None => releases::choose(spec, member.release(), wanted, &[]),
                    };
                Some((member.name.clone(), release))
            };
            let releases: Releases = facts.members.iter().filter_map(release).collect();
            Hop::new(releases.values().map(|release| release.version).min().unwrap_or(wanted), kind, releases)
        };
        Self { way, hops: stops(facts, to, way).into_iter().map(hop).collect() }
    }

    /// All that speaks against it, the hosts' own answers included.
    pub(super) fn findings(&self, cluster: &Cluster<'_>, facts: &Facts) -> Vec<Finding> {
        let mut findings =
            checks::run(facts, &self.hops.iter().map(|hop| hop.to).collect::<Vec<Version>>(), self.way);
        findings.extend(self.release_findings(cluster));
        findings
    }

    pub(super) fn release_findings(&self, cluster: &Cluster<'_>) -> Vec<Finding> {
        let of_node = |node: &crate::operation::cluster::Node<'_>| {
            let stops = self
                .hops
                .iter()
                .filter_map(|hop| hop.releases.get(&node.spec.name))
                .filter(|_| node.host().is_ok());
            stops.flat_map(|release| releases::check(node, release)).collect::<Vec<Finding>>()
        };
        parallel::map(&cluster.nodes, of_node).into_iter().flatten().collect()
    }

    /// Whether every member is healthy on the last stop already.
    pub(super) fn is_reached(&self, facts: &Facts) -> bool {
        let has_arrived = |hop: &Hop| {
            facts.members.iter().all(|member| {
                let pair = hop.releases.get(&member.name).zip(member.version);
                member.trouble.is_none()
                    && pair.is_some_and(|(release, version)| release.version.covers(version))
            })
        };
        facts.downgrading_to.is_none() && self.hops.last().is_none_or(has_arrived)
    }

    /// Turns it into an operation whose findings have been enforced.
    pub(super) fn prepare<'a>(
        self,
        mut cluster: Cluster<'a>,
        facts: &Facts,
        order: Order,
        findings: Vec<Finding>,
    ) -> Result<Prepared<'a>> {
        let Order { purpose, command, pauses } = order;
        let site = cluster.site;
        let (from, last) = (
            facts.lowest_version(),
            self.hops.last().ok_or_else(|| Error::failed("there is no hop to make"))?,
        );
        let verb = match purpose {
            Purpose::Upgrade => "Upgrade",
            Purpose::Downgrade => "Downgrade",
            Purpose::Return => "Go back",
        };
        let how = if self.way == Way::Dump { "by dump" } else { "one member at a time" };
        let highest = facts.versions().max().unwrap_or(from);
        let summary = format!(
            "{verb} from etcd {} to {}, {how}",
            if purpose == Purpose::Upgrade { from } else { highest },
            last.to
        );
        let running: Vec<String> = facts
            .members
            .iter()
            .filter_map(|member| Some(format!("{} runs {}", member.name, member.version?)))
            .collect();
        let notes = vec![
            format!("The cluster version is {}; {}.", facts.cluster_minor, running.join(", ")),
            "No acknowledged write is lost.".to_owned(),
        ];
        let plan = Plan { summary, notes, findings, steps: Vec::new() };
        let record = (purpose == Purpose::Upgrade).then(|| (releases_before(site, facts), last.to));
        let takes_checkpoints = purpose != Purpose::Return && site.repository.is_some();
        if let Some((from, to)) = record {
            cluster.journal.upgrade =
                Some(UpgradeRecord { from, to, started_at: chrono::Utc::now(), checkpoint: None });
        }
        if self.way == Way::Dump {
            let conversion = Conversion {
                purpose,
                target: last.to,
                releases: last.releases.clone(),
                takes_checkpoint: takes_checkpoints,
            };
            return rebuild::convert(cluster, command, plan, conversion);
        }
        let plan = Plan { findings: site.context.enforce(plan.findings)?, ..plan };
        let cluster_id = cluster.live().refuse_without_quorum()?.cluster_id;
        let roll = Roll {
            purpose,
            cluster_id,
            hops: self.hops,
            pauses,
            takes_checkpoints,
            in_flight: None,
            has_begun: false,
        };
        Ok(Prepared::new(cluster, command, plan, roll, None))
    }
}

pub(super) struct Order {
    pub purpose: Purpose,
    pub command: String,
    pub pauses: bool,
}

/// One minor at a time, judged by the cluster version: etcd does not always refuse a skipped one.
fn stops(facts: &Facts, to: Version, way: Way) -> Vec<(Version, HopKind)> {
    let from = facts.cluster_minor;
    let wanted = |minor: Minor| if minor == to.minor { to } else { minor.into() };
    if way == Way::Dump || to.minor == from {
        return vec![(to, HopKind::Level)];
    }
    let kind = if to.minor > from { HopKind::Up } else { HopKind::Down };
    // Members that are ahead of the cluster version come back to it before it is lowered.
    let level = (kind == HopKind::Down && facts.versions().any(|version| version.minor > from))
        .then_some((from.into(), HopKind::Level));
    level.into_iter().chain(from.steps_to(to.minor).into_iter().map(|minor| (wanted(minor), kind))).collect()
}

/// What a rollback returns to. A member that somebody has upgraded already goes back to the oldest member's release.
pub(super) fn releases_before(site: &Site, facts: &Facts) -> Releases {
    let oldest =
        facts.members.iter().filter(|member| member.version.is_some()).min_by_key(|member| member.version);
    let before = |member: &super::facts::MemberFacts| {
        let model = Some(member)
            .filter(|member| member.version.is_some_and(|version| version.minor <= facts.cluster_minor))
            .or(oldest)?;
        let wanted = model
            .version
            .filter(|version| version.minor <= facts.cluster_minor)
            .unwrap_or(facts.cluster_minor.into());
        Some((
            member.name.clone(),
            releases::choose(site.file.member(&member.name).ok()?, model.release(), wanted, &[]),
        ))
    };
    facts.members.iter().filter_map(before).collect()
}

fn refuse_descent(facts: &Facts, to: Version) -> Result<()> {
    to.minor.traits()?;
    if to.minor < facts.cluster_minor {
        return Err(Error::refused(format!(
            "the cluster version is {}, which is newer than {to}",
            facts.cluster_minor
        ))
        .next(format!("run `etcdctl-plus downgrade --to {to}`")));
    }
    Ok(())
}

fn upgrade_findings(cluster: &Cluster<'_>, facts: &Facts, route: &Route) -> Vec<Finding> {
    let mut findings = route.findings(cluster, facts);
    findings.extend(unfinished_downgrade(facts));
    if cluster.site.repository.is_none() {
        findings.push(Finding::blocker(
            Guard::Checkpoint,
            "there is no store for the checkpoint",
            "set `store` in the cluster file",
        ));
    }
    findings
}

fn unfinished_downgrade(facts: &Facts) -> Option<Finding> {
    let target = facts.downgrading_to?.minor;
    let remedy = format!(
        "finish it with `etcdctl-plus downgrade --to {target}`, or call it off with `downgrade --cancel`"
    );
    Some(Finding::blocker(Guard::Downgrade, format!("etcd's downgrade to {target} is under way"), remedy))
}

impl From<UpgradeMethod> for Way {
    fn from(method: UpgradeMethod) -> Self {
        if method == UpgradeMethod::Dump { Self::Dump } else { Self::Rolling }
    }
}

impl CheckReport {
    fn new(
        context: &Context,
        facts: &Facts,
        hops: Vec<Version>,
        findings: Vec<Finding>,
        not_checked: Vec<Guard>,
    ) -> Self {
        let findings = guard::apply_allowed(findings, &context.allowed);
        Self {
            ok: findings.iter().all(|finding| finding.severity != Severity::Blocker),
            from: facts.lowest_version(),
            to: hops.last().copied().unwrap_or(facts.lowest_version()),
            hops,
            findings,
            not_checked,
        }
    }

    /// The refusal that `upgrade run` would end with, without the findings, which the report has.
    pub fn verdict(&self) -> Result<()> {
        guard::enforce(self.findings.clone(), &[])
            .map(drop)
            .map_err(|error| Error { findings: Vec::new(), ..error })
    }
}

fn upgrade_command(to: Version, method: UpgradeMethod) -> String {
    format!("upgrade run --to {to}{}", if method == UpgradeMethod::Dump { " --method dump" } else { "" })
}

/// Changes nothing, and takes no lock. Like the upgrade, it is refused while another operation is unfinished.
pub fn check_upgrade(site: &Site, to: Version, method: UpgradeMethod) -> Result<CheckReport> {
    let cluster = Cluster::visit(site)?;
    let facts = Facts::gather(&cluster.live(), Some(&cluster))?;
    refuse_descent(&facts, to)?;
    let route = Route::find(site, &facts, to, method.into(), &Releases::new());
    if let Some(operation) = cluster.unfinished(&upgrade_command(to, method))? {
        tracing::warn!("an operation is unfinished: {}", operation.summary);
    }
    let findings = upgrade_findings(&cluster, &facts, &route);
    Ok(CheckReport::new(
        &site.context,
        &facts,
        route.hops.iter().map(|hop| hop.to).collect(),
        findings,
        Vec::new(),
    ))
}

/// As `check_upgrade`, as far as the etcd API tells.
pub fn check_endpoints(
    context: &Context,
    connector: &Connector,
    to: Version,
    method: UpgradeMethod,
) -> Result<CheckReport> {
    let facts = Facts::gather(&Live::at(connector, connector.endpoints(), &[], None), None)?;
    refuse_descent(&facts, to)?;
    let hops: Vec<Version> = stops(&facts, to, method.into()).into_iter().map(|(stop, _)| stop).collect();
    let findings =
        checks::run(&facts, &hops, method.into()).into_iter().chain(unfinished_downgrade(&facts)).collect();
    Ok(CheckReport::new(context, &facts, hops, findings, checks::NEED_HOSTS.to_vec()))
}

pub fn upgrade(site: &Site, to: Version, method: UpgradeMethod, pauses: bool) -> Result<Prepared<'_>> {
    if pauses && method == UpgradeMethod::Dump {
        return Err(Error::usage(
            "--method dump moves all members at once, so there is no last one to pause before",
        ));
    }
    let command = upgrade_command(to, method);
    let cluster = Cluster::lock(site)?;
    if let Some(mut operation) = cluster.unfinished(&command)? {
        if let Intent::Roll(roll) = &mut operation.intent {
            roll.pauses |= pauses;
        }
        return Ok(Prepared::resume(cluster, operation));
    }
    let facts = Facts::gather(&cluster.live(), Some(&cluster))?;
    refuse_descent(&facts, to)?;
    let route = Route::find(site, &facts, to, method.into(), &Releases::new());
    if route.is_reached(&facts) {
        return Ok(Prepared::nothing_to_do(
            cluster,
            format!("Every member runs etcd {} already", facts.lowest_version()),
        ));
    }
    let findings = upgrade_findings(&cluster, &facts, &route);
    route.prepare(cluster, &facts, Order { purpose: Purpose::Upgrade, command, pauses }, findings)
}

pub fn downgrade(site: &Site, to: Version, method: DowngradeMethod) -> Result<Prepared<'_>> {
    to.minor.traits()?;
    let flag = match method {
        DowngradeMethod::Auto => "",
        DowngradeMethod::Online => " --method online",
        DowngradeMethod::Dump => " --method dump",
    };
    let (cluster, command) = (Cluster::lock(site)?, format!("downgrade --to {to}{flag}"));
    if let Some(operation) = cluster.unfinished(&command)? {
        return Ok(Prepared::resume(cluster, operation));
    }
    let facts = Facts::gather(&cluster.live(), Some(&cluster))?;
    if to.minor > facts.cluster_minor {
        return Err(Error::refused(format!(
            "the cluster version is {}, which is older than {to}",
            facts.cluster_minor
        ))
        .next(format!("run `etcdctl-plus upgrade run --to {to}`")));
    }
    // A member that is on the wanted line stays on its release.
    let on_the_line = facts.members.iter().filter_map(|member| {
        Some((member.name.clone(), member.release().filter(|own| to.covers(own.version))?.clone()))
    });
    let route = descent(site, &facts, to, method, &on_the_line.collect())?;
    if route.is_reached(&facts) {
        return Ok(Prepared::nothing_to_do(
            cluster,
            format!("Every member runs etcd {} already", facts.lowest_version()),
        ));
    }
    let mut findings = route.findings(&cluster, &facts);
    if site.repository.is_none() {
        findings.push(Finding::warning(
            Guard::Checkpoint,
            "there is no store, so no checkpoint is taken",
            "set `store` in the cluster file",
        ));
    }
    route.prepare(cluster, &facts, Order { purpose: Purpose::Downgrade, command, pauses: false }, findings)
}

pub(super) fn descent(
    site: &Site,
    facts: &Facts,
    to: Version,
    method: DowngradeMethod,
    known: &Releases,
) -> Result<Route> {
    let from = facts.cluster_minor;
    let rolling = Route::find(site, facts, to, Way::Rolling, known);
    let has_protocol = from.descends_online_to(to.minor) && (from == to.minor || !from.is_unknown());
    let has_stops = rolling
        .hops
        .iter()
        .rev()
        .skip(1)
        .flat_map(|hop| hop.releases.values())
        .all(|release| release.location.is_some());
    // A member that is down misses the migration of its storage, and the older binary would refuse its disk.
    let reaches_all = facts.members.iter().all(|member| member.trouble.is_none())
        || rolling.hops.first().is_none_or(|hop| hop.kind != HopKind::Down);
    match method {
        DowngradeMethod::Online if !has_protocol => {
            Err(Error::refused(format!("etcd has no online downgrade from {from} to {}", to.minor))
                .next("use --method dump, which keeps every write too"))
        }
        DowngradeMethod::Online => Ok(rolling),
        DowngradeMethod::Auto if has_protocol && has_stops && reaches_all => Ok(rolling),
        DowngradeMethod::Auto | DowngradeMethod::Dump => {
            from.traits().map(|_| Route::find(site, facts, to, Way::Dump, known))
        }
    }
}
