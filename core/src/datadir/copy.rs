//! A copy of a stopped member, for an etcd to work on.

use std::fs::File;
use std::io;

use super::DataDir;
use super::wal::{self, Log};
use crate::error::IoContext;
use crate::{Error, Result, files};

impl DataDir {
    pub(crate) fn scratch(&self) -> Self {
        self.inner("scratch")
    }

    /// Copies the member into `copy`, where every entry of its log counts as committed. Returns the last one's index.
    pub(crate) fn copy_with_log_committed(&self, copy: &Self) -> Result<u64> {
        files::remove(&copy.path)?;
        // Beside `db` lie the raft snapshots, and perhaps a newer database that a leader sent.
        let snap_files = files::list(&self.member().join("snap"))?;
        for (sources, target_dir) in
            [(snap_files, copy.member().join("snap")), (wal::segments(&self.wal())?, copy.wal())]
        {
            files::create_dirs(&target_dir)?;
            for source in sources.iter().filter(|source| source.is_file()) {
                let target = target_dir.join(source.file_name().unwrap_or_default());
                let mut input = File::open(source).cannot("read", source)?;
                io::copy(&mut input, &mut files::create_new(&target)?).cannot("write", &target)?;
            }
        }
        let log = Log::read(&copy.wal())?
            .ok_or_else(|| Error::damaged(format!("{} holds no WAL", self.wal().display())))?;
        log.commit_all(&copy.wal())?;
        Ok(log.state()?.last_index)
    }
}
