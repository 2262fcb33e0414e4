//! Gets every write out of a stopped member: its database lacks the last batch, and its log the last commit.
//!
//! In a copy, the whole log is marked committed, and a real etcd applies it at start. That etcd is not forced into a
//! new cluster and never becomes a leader, so it adds no entry and expires no lease.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use super::sandbox::Sandbox;
use crate::client::{ConnectOptions, Connector};
use crate::database::Database;
use crate::datadir::DataDir;
use crate::error::IoContext;
use crate::{Error, Result, files, wait};

const FLAGS: [&str; 4] = [
    "--initial-cluster-state=existing",
    // Each write reaches the file as it is applied, since an etcd without a quorum cannot be stopped gracefully.
    "--backend-batch-limit=1",
    // Even a lone member waits one heartbeat before it elects itself.
    "--heartbeat-interval=10000",
    "--election-timeout=50000",
];
const APPLIED_METRIC: &str = "etcd_server_proposals_applied_total";

/// Returns the copy's database, which no longer has a name.
pub(super) fn apply_log(dir: &DataDir, name: &str, binary: Option<&str>, patience: Duration) -> Result<File> {
    let scratch = dir.scratch().path;
    let apply = || {
        files::create_dirs(&scratch)?;
        let mut sandbox = Sandbox::create(&scratch)?;
        let copy = sandbox.data_dir();
        let last_index = dir.copy_with_log_committed(&copy)?;
        if !has_applied(&copy, last_index) {
            let binary = binary.ok_or_else(|| {
                Error::usage("its log holds writes that only a real etcd can apply")
                    .next("give --etcd-binary: a path on that member's host")
            })?;
            sandbox.start(Path::new(binary), name, &FLAGS)?;
            wait_until_applied(&sandbox, binary, last_index, patience)?;
        }
        let file =
            File::options().read(true).write(true).open(copy.database()).cannot("open", copy.database())?;
        // etcd must be gone before the file is read.
        drop(sandbox);
        file.set_len(Database::of_file(&file)?.summary.size).cannot("write", copy.database())?;
        Ok(file)
    };
    let applied = apply();
    files::remove(&scratch).and(applied)
}

fn has_applied(copy: &DataDir, index: u64) -> bool {
    File::open(copy.database())
        .is_ok_and(|file| Database::of_file(&file).is_ok_and(|database| database.summary.raft_index >= index))
}

fn wait_until_applied(sandbox: &Sandbox, binary: &str, index: u64, patience: Duration) -> Result<()> {
    let connector = Connector::new(ConnectOptions::default())?;
    // 3.4 does not record in its database that it has applied a lease, hence the metric.
    let by_metric =
        || connector.metric(&sandbox.metrics_endpoint(), APPLIED_METRIC).map(|applied| applied as u64);
    wait::until_true("etcd to apply the log", patience, || match sandbox.ending() {
        None => Ok(by_metric() >= Some(index) || has_applied(&sandbox.data_dir(), index)),
        Some(ending) => Err(Error::failed(format!("{binary} ended before it had applied the log: {ending}"))
            .next(
                "give the release that this member ran with --etcd-binary, or take another disk with --from",
            )),
    })
}
