//! Finds a test's own etcd processes, also those that the product started and detached.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use rustix::process::{Pid, kill_process};

use crate::{Signal, wait_until};

/// Every etcd whose command line names a data directory at or under `directory`.
pub(crate) fn etcds_under(directory: &Path) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| data_dir_of_etcd(pid).is_some_and(|path| Path::new(&path).starts_with(directory)))
        .collect()
}

fn data_dir_of_etcd(pid: u32) -> Option<String> {
    let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    let mut args = command_line.split('\0');
    let program = Path::new(args.next()?).file_name()?.to_str()?;
    if program != "etcd" && !program.starts_with("etcd-") {
        return None;
    }
    let rest = args.find_map(|arg| arg.strip_prefix("--data-dir"))?;
    rest.strip_prefix('=').or_else(|| args.next()).map(str::to_owned)
}

/// A process that has ended meanwhile is no error.
pub(crate) fn signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// Sends `how`, and waits until the process has let go of its files and ports.
pub(crate) fn end(pid: u32, how: Signal) {
    signal(pid, how);
    signal(pid, Signal::CONT);
    wait_until(&format!("process {pid} ends"), || all_threads_are(pid, &['Z', 'X']));
}

pub(crate) fn pause(pid: u32) {
    signal(pid, Signal::STOP);
    wait_until(&format!("process {pid} is paused"), || all_threads_are(pid, &['T']));
}

fn all_threads_are(pid: u32, states: &[char]) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok())
        .all(|stat| stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(states)))
}

/// Whether the loopback connection from `client` to `server` belongs to `pid`; `None` if it cannot be found.
pub(crate) fn owns_connection(pid: u32, client: SocketAddr, server: SocketAddr) -> Option<bool> {
    let [local, remote] = [client, server].map(|address| format!(":{:04X}", address.port()));
    let table = fs::read_to_string(format!("/proc/{pid}/net/tcp")).ok()?;
    let inode = table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, from, to, _, _, _, _, _, _, inode, ..] if from.ends_with(&local) && to.ends_with(&remote) => {
            Some(inode)
        }
        _ => None,
    })?;
    let socket = format!("socket:[{inode}]");
    let mut files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    Some(files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == Path::new(&socket))))
}
