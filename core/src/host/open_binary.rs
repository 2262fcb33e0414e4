//! An etcd binary that has no path on this host, such as one from a container.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};

use super::processes::EtcdProcess;
use super::program;
use crate::Result;
use crate::datadir::DataDir;
use crate::error::IoContext;

/// It can be run for as long as this process holds it, and leaves nothing behind.
pub(super) struct OpenBinary(File);

impl OpenBinary {
    /// Fails unless it runs on this host.
    pub(super) fn copy_of(path: &Path) -> Result<Self> {
        let mut copy = File::from(memfd_create("etcd", MemfdFlags::CLOEXEC).cannot("copy", path)?);
        File::open(path).and_then(|mut file| io::copy(&mut file, &mut copy)).cannot("copy", path)?;
        let binary = Self(copy);
        program::etcd_version(binary.path()).map(|_| binary)
    }

    /// The open file outlasts the process, and its container.
    pub(super) fn running_on(dir: &DataDir) -> Option<Self> {
        File::open(EtcdProcess::on(dir)?.binary()).ok().map(Self)
    }

    pub(super) fn at(path: &Path) -> Result<Self> {
        File::open(path).cannot("open", path).map(Self)
    }

    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }
}
