//! `status --fleet`.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use chrono::Utc;
use etcdplus_backup::protection::{Expected, Protection, Sight};
use etcdplus_base::{Error, FleetCluster, Result, failed, prose};
use etcdplus_operations::status::Survey;
use parking_lot::Mutex;
use serde::Serialize;

use super::backup::RunArgs;
use crate::args::Scope;
use crate::session::Session;
use crate::{fleet, protection, table, text};

/// Each of these has the whole time limit.
const AT_ONCE: usize = 128;

#[derive(Serialize)]
struct Report {
    clusters: Vec<Protection>,
}

/// What a thread has found so far.
struct Progress {
    expected: Mutex<Result<Expected>>,
    sight: Mutex<Sight>,
}

pub(super) fn run(dir: &Path, limit: Duration, session: &Session) -> Result<()> {
    let all = fleet::require_clusters_in(dir)?;
    fleet::allow_many_connections();
    let mut clusters =
        Vec::from_iter(all.chunks(AT_ONCE).flat_map(|batch| survey_all(batch, limit, session)));
    Protection::sort_worst_first(&mut clusters);
    let (summary, is_all_well) = (protection::summary(&clusters), clusters.iter().all(|it| it.protected));
    session
        .output
        .result(&Report { clusters }, |report| format!("{}\n\n{summary}", as_text(&report.clusters)))?;
    match is_all_well {
        true => Ok(()),
        false => Err(Error::failed(summary).next("see the findings of each")),
    }
}

/// The threads of those that hang are left behind, and end with the process.
fn survey_all(clusters: &[Arc<FleetCluster>], limit: Duration, session: &Session) -> Vec<Protection> {
    let late = failed!("there was no answer within {}", humantime::format_duration(limit));
    let (deadline, (is_at_work, all_done)) = (Instant::now() + limit, mpsc::channel::<()>());
    let start = |cluster: &Arc<FleetCluster>| {
        let (expected, sight) = (Mutex::new(Err(late.clone())), Mutex::new(Sight::of_nothing(&late)));
        let progress = Arc::new(Progress { expected, sight });
        let (cluster, session, found) =
            (cluster.clone(), session.with_options(session.options.clone()), progress.clone());
        let is_at_work = is_at_work.clone();
        std::thread::spawn(move || {
            if let Err(error) = cluster.enter(|| survey(&cluster, &session, &found)) {
                *found.expected.lock() = Err(error);
            }
            drop(is_at_work);
        });
        progress
    };
    let started = Vec::from_iter(clusters.iter().map(start));
    drop(is_at_work);
    let _ = all_done.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    let judge = |(cluster, found): (&Arc<FleetCluster>, Arc<Progress>)| match &*found.expected.lock() {
        Ok(expected) => cluster.enter(|| found.sight.lock().judge(&cluster.name, expected, Utc::now())),
        Err(error) => Protection::of_wrong_settings(&cluster.name, error),
    };
    clusters.iter().zip(started).map(judge).collect()
}

fn survey(cluster: &FleetCluster, fleet: &Session, found: &Progress) -> Result<()> {
    let (session, args) = RunArgs::of_cluster(fleet, cluster, Scope::Observer)?;
    let (expected, context) = (&args.expected()?, session.context()?);
    *found.expected.lock() = Ok(expected.clone());
    let repository = &session.repository()?.sparing_requests(context.temp_dir);
    Survey {
        repository,
        identities: &context.identities,
        expected,
        recipients: &session.recipients(&[])?,
        sight: &found.sight,
    }
    .run(|| session.connector_for_data());
    Ok(())
}

fn as_text(clusters: &[Protection]) -> String {
    let rows = clusters.iter().map(|cluster| protection::cells(cluster).to_vec());
    let header = protection::HEADER.map(str::to_uppercase);
    let mut text =
        table::text(&header.each_ref().map(String::as_str), &["VERSION", "CERTIFICATE ENDS"], rows);
    for cluster in clusters.iter().filter(|cluster| !cluster.findings.is_empty()) {
        text += &format!("\n\n{}:", text::sentence(&cluster.name));
        let each =
            cluster.findings.iter().map(|it| format!("{}: {}", it.severity, text::sentence(&it.message)));
        text.extend(prose::merge(each).iter().map(|finding| format!("\n  {finding}")));
        text.extend(protection::next(cluster).map(|command| format!("\n  next: {command}")));
    }
    text
}
