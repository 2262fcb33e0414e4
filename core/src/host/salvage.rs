//! Gets every write out of a stopped member: its database lacks the last batch, and its log the last commit.
//!
//! In a copy, the whole log is marked committed, and a real etcd applies it at start. That etcd is not forced into a
//! new cluster and never becomes a leader, so it adds no entry and expires no lease.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::{processes, program};
use crate::database::Database;
use crate::datadir::DataDir;
use crate::error::IoContext;
use crate::{Error, Result, files, wait};

/// Kills etcd when standard input closes, which it also does if this process is killed.
const TETHER: &str = r#"exec 3<&0; "$@" & etcd=$!; (read -r _ <&3; kill -9 "$etcd") & wait "$etcd""#;
const APPLIED_METRIC: &str = "etcd_server_proposals_applied_total ";

/// Returns the copy's database, which no longer has a name.
pub(super) fn apply_log(dir: &DataDir, name: &str, binary: Option<&str>, patience: Duration) -> Result<File> {
    let copy = dir.scratch();
    processes::terminate(&copy)?;
    let apply = || {
        let last_index = dir.copy_with_log_committed(&copy)?;
        if !has_applied(&copy, last_index) {
            let binary = binary.ok_or_else(|| {
                Error::usage("its log holds writes that only a real etcd can apply")
                    .next("give --etcd-binary: a path on that member's host")
            })?;
            run_etcd(&copy, name, binary, last_index, patience)?;
        }
        let file =
            File::options().read(true).write(true).open(copy.database()).cannot("open", copy.database())?;
        file.set_len(Database::of_file(&file)?.summary.size).cannot("write", copy.database())?;
        Ok(file)
    };
    let applied = apply();
    files::remove(&copy.path).and(applied)
}

fn has_applied(copy: &DataDir, index: u64) -> bool {
    File::open(copy.database())
        .is_ok_and(|file| Database::of_file(&file).is_ok_and(|database| database.summary.raft_index >= index))
}

fn run_etcd(copy: &DataDir, name: &str, binary: &str, last_index: u64, patience: Duration) -> Result<()> {
    let log = copy.path.join("etcd.log");
    let [client, peer, metrics, closed] = free_addresses().cannot("find free ports on", "127.0.0.1")?;
    let url = |address: SocketAddr| format!("http://{address}");
    let mut command = Command::new("sh");
    command.args(["-c", TETHER, "sh", binary]).arg("--data-dir").arg(&copy.path);
    command.args([
        "--name",
        name,
        "--listen-metrics-urls",
        &url(metrics),
        "--initial-cluster-state=existing",
    ]);
    command.args(["--listen-client-urls", &url(client), "--advertise-client-urls", &url(client)]);
    command.args(["--listen-peer-urls", &url(peer), "--initial-advertise-peer-urls", &url(peer)]);
    command.arg(format!("--initial-cluster={name}={}", url(peer)));
    // Each write reaches the file as it is applied, since an etcd without a quorum cannot be stopped gracefully.
    command.args(["--backend-batch-limit=1", &format!("--quota-backend-bytes={}", 1_u64 << 36)]);
    // Even a lone member waits one heartbeat before it elects itself.
    command.args(["--heartbeat-interval=10000", "--election-timeout=50000"]);
    // It still dials its old peers. A proxy that is not there keeps it from any on another host.
    command.envs(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"].map(|name| (name, url(closed))));
    command.env_remove("NO_PROXY").env_remove("no_proxy");
    let output = files::create_new(&log)?;
    command.stdin(Stdio::piped()).stdout(output.try_clone().cannot("open", &log)?).stderr(output);
    let mut tether: Child = program::without_secrets(&mut command).spawn().cannot("run", binary)?;
    // 3.4 does not record in its database that it has applied a lease, hence the metric.
    let applied =
        wait::until_true("etcd to apply the log", patience, || match tether.try_wait() {
            Ok(None) => Ok(applied_index(metrics).is_some_and(|index| index >= last_index)
                || has_applied(copy, last_index)),
            _ => Err(crashed(binary, &log)),
        });
    drop(tether.stdin.take());
    tether.wait().cannot("wait for", binary)?;
    applied
}

fn crashed(binary: &str, log: &Path) -> Error {
    Error::failed(format!("{binary} ended before it had applied the log: {}", program::last_lines(log, 3)))
        .next("give the release that this member ran with --etcd-binary, or take another disk with --from")
}

fn free_addresses() -> std::io::Result<[SocketAddr; 4]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let held = [bind()?, bind()?, bind()?, bind()?];
    Ok([held[0].local_addr()?, held[1].local_addr()?, held[2].local_addr()?, held[3].local_addr()?])
}

fn applied_index(metrics: SocketAddr) -> Option<u64> {
    let mut socket = TcpStream::connect(metrics).ok()?;
    socket.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
    let mut page = String::new();
    socket.read_to_string(&mut page).ok()?;
    page.lines()
        .find_map(|line| line.strip_prefix(APPLIED_METRIC)?.parse::<f64>().ok())
        .map(|index| index as u64)
}
