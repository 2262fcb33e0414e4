//! `backup drills`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use clap::Args;
use etcdplus_base::{Error, FleetCluster, Result, failed, parallel};
use etcdplus_client::{ClusterHealth, Connector};
use etcdplus_repository::{DrillHistory, DrillRecord};
use serde::Serialize;

use super::run::RunArgs;
use crate::args::{Moment, Scope};
use crate::commands::failures::fail_with_last;
use crate::fleet::{self, ONE_CLUSTER};
use crate::session::Session;
use crate::table;
use crate::text::{self, or_dash};

#[derive(Args)]
pub(crate) struct DrillsArgs {
    /// From this time on: RFC 3339, a date in UTC, 09:00 today on this host's clock, or 90d for that long ago
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_start)]
    since: Option<Moment>,
    /// Of every cluster that has a file NAME.toml in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ONE_CLUSTER)]
    fleet: Option<PathBuf>,
}

const HEADER: [&str; 8] = ["TIME", "RESULT", "BACKUP", "REVISION", "ETCD", "DURATION", "KEYS", "ERROR"];
const OPTIONAL: [&str; 4] = ["KEYS", "DURATION", "ETCD", "REVISION"];
const CLUSTERS_AT_ONCE: usize = 32;

#[derive(Serialize)]
struct ClusterDrills {
    name: String,
    drills: Vec<DrillRecord>,
    /// Why they are not known, or not all.
    error: Option<Error>,
}

pub(crate) fn run(args: &DrillsArgs, session: &Session) -> Result<()> {
    let since = args.since.as_ref().map(|it| it.time);
    if let Some(dir) = &args.fleet {
        return of_fleet(dir, since, session);
    }
    let repository = session.repository()?;
    let DrillHistory { drills, errors } = repository.drills(since)?;
    session.output.result(&drills, |drills| match drills.is_empty() {
        true => {
            let since = since.map_or(String::new(), |since| format!(" since {}", text::time(since)));
            format!("{} records no drill{since}", repository.location())
        }
        false => table::text(&HEADER, &OPTIONAL, drills.iter().map(row)),
    })?;
    fail_with_last(errors)
}

/// A cluster with no drill has a row too, since that is what an auditor looks for.
fn of_fleet(dir: &Path, since: Option<DateTime<Utc>>, session: &Session) -> Result<()> {
    let read = |cluster: &Arc<FleetCluster>| {
        let DrillHistory { drills, errors } = cluster
            .enter(|| of_cluster(cluster, since, session))
            .unwrap_or_else(|error| DrillHistory { drills: Vec::new(), errors: vec![error] });
        ClusterDrills { name: cluster.name.clone(), drills, error: errors.into_iter().next() }
    };
    let all = fleet::require_clusters_in(dir)?;
    let clusters = Vec::from_iter(all.chunks(CLUSTERS_AT_ONCE).flat_map(|batch| parallel::map(batch, read)));
    let rows = clusters.iter().flat_map(|ClusterDrills { name, drills, error }| {
        let result = if error.is_some() { "unknown" } else { "none" };
        let message = error.as_ref().map_or("-", |error| &error.message);
        let lack = drills
            .is_empty()
            .then(|| ["-", result, "-", "-", "-", "-", "-", message].map(str::to_owned).to_vec());
        drills.iter().map(row).chain(lack).map(|cells| [vec![name.clone()], cells].concat())
    });
    let header = [&["CLUSTER"][..], &HEADER].concat();
    session
        .output
        .result(&serde_json::json!({ "clusters": clusters }), |_| table::text(&header, &OPTIONAL, rows))?;
    fail_with_last(clusters.into_iter().filter_map(|it| Some(it.error?.about(it.name))).collect())
}

fn of_cluster(cluster: &FleetCluster, since: Option<DateTime<Utc>>, fleet: &Session) -> Result<DrillHistory> {
    let (session, _) = RunArgs::of_cluster(fleet, cluster, Scope::Observer)?;
    let repository = session.repository()?;
    let ask = |connector: Connector| ClusterHealth::take(&connector, connector.endpoints()).identity();
    let identity = match session.cluster_file()?.filter(|file| !file.members.is_empty()) {
        Some(file) => file.identity(),
        None => session.connector().map(ask).unwrap_or_default(),
    };
    match repository.other_cluster_than(&identity) {
        Some(other) => {
            Err(failed!("{} holds the backups of another cluster, {other}", repository.location()))
        }
        None => repository.drills(since),
    }
}

fn row(drill: &DrillRecord) -> Vec<String> {
    vec![
        text::time(drill.drilled_at),
        if drill.passed { "passed" } else { "failed" }.to_owned(),
        drill.backup.to_string(),
        or_dash(drill.revision),
        or_dash(drill.etcd_version),
        or_dash(drill.seconds.map(|seconds| format!("{seconds:.1}s"))),
        or_dash(drill.keys),
        or_dash(drill.error.as_deref().and_then(|error| error.lines().next())),
    ]
}
