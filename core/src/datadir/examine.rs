//! Reads all of a member's files, and checks that they fit each other.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::wal::{self, Log};
use super::{DataDir, V2Remains, v2};
use crate::database::{Database, Summary};
use crate::error::IoContext;
use crate::{Error, Result, files};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Examination {
    pub(crate) holds_member: bool,
    /// Only if every page and record of it is valid.
    pub(crate) database: Result<Summary>,
    /// Of its file, valid or not.
    pub(crate) database_len: u64,
    pub(crate) log: Log,
    /// How the database and the WAL contradict each other. Either may be the wrong one.
    pub(crate) mismatch: Option<String>,
    /// Why etcd finds no `.snap` to start from. No v3 data depends on it.
    pub(crate) snap_fault: Option<String>,
    /// `None` if a `.snap` that would show it cannot be read.
    pub(crate) v2: Option<V2Remains>,
}

impl Examination {
    pub(crate) fn is_empty(&self) -> bool {
        !self.holds_member
    }

    /// What is wrong with the files, each with its path. Without any, etcd can be started on them.
    pub(crate) fn faults(&self) -> Vec<String> {
        let database = self.database.as_ref().err().map(|error| error.message.clone());
        let all = [database, self.log.damage.clone(), self.mismatch.clone(), self.snap_fault.clone()];
        all.into_iter().flatten().filter(|_| self.holds_member).collect()
    }

    /// Whether `recover` can use it without `--allow salvage`.
    pub(crate) fn is_valid(&self) -> bool {
        self.database.is_ok() && self.log.damage.is_none() && self.mismatch.is_none()
    }

    /// Whether any of it may still hold data.
    pub(crate) fn is_salvageable(&self) -> bool {
        self.database_len > 0 || !self.log.spans.is_empty()
    }
}

/// The raft snapshot from which etcd replays the log.
pub(super) struct ReplayStart {
    pub index: u64,
    pub v2_store: Value,
    /// Of a newer `.snap`, which etcd skips.
    pub damage: Option<String>,
}

impl DataDir {
    pub(crate) fn examine(&self) -> Result<Examination> {
        let log = Log::read(&self.wal())?;
        let path = self.current_database(&log);
        let database = File::open(&path).cannot("read", &path).and_then(|file| {
            let checked =
                Database::of_file(&file).and_then(|database| database.check().map(|_| database.summary));
            checked.map_err(|error| error.about(path.display()))
        });
        let start = self.start_of_replay(&log)?;
        let reads_snap = database.as_ref().is_ok_and(|summary| summary.minor().reads_snap_file());
        let newest_snapshot = log.committed_snapshots().next().unwrap_or(0);
        let is_restored_from_nothing = start.index == 0 && log.starts_from_a_restore();
        let has_no_start = !log.reaches_back_to(start.index) || is_restored_from_nothing;
        let snap_fault = (reads_snap && has_no_start && log.damage.is_none()).then(|| {
            start.damage.clone().unwrap_or(format!(
                "{} holds no .snap file that the WAL goes on from",
                self.member().join("snap").display()
            ))
        });
        let mismatch = database.as_ref().ok().filter(|_| log.ids.is_some()).and_then(|summary| {
            let (applied, path, wal) = (summary.raft_index, path.display(), self.wal());
            if applied > log.end.1 {
                Some(format!(
                    "the WAL in {} ends at index {}, but {path} has applied {applied}",
                    wal.display(),
                    log.end.1
                ))
            } else if applied < if reads_snap { start.index } else { newest_snapshot } {
                Some(format!(
                    "{path} is at index {applied}, older than the raft snapshot at {newest_snapshot}"
                ))
            } else if !log.reaches_back_to(applied) && log.damage.is_none() {
                Some(format!(
                    "the WAL in {} does not reach back to index {applied}, where {path} is",
                    wal.display()
                ))
            } else {
                None
            }
        });
        let shows_v2 = log.damage.is_none() && !has_no_start;
        let v2 = log.v2.remains(start.index, &start.v2_store);
        Ok(Examination {
            holds_member: self.holds_member()?,
            database,
            database_len: path.metadata().map_or(0, |metadata| metadata.len()),
            mismatch,
            snap_fault,
            v2: Some(v2).filter(|v2| shows_v2 || v2.holds_data()),
            log,
        })
    }

    /// A database that the leader sent takes the place of `db` at the next start, if that is older.
    fn current_database(&self, log: &Log) -> PathBuf {
        let sent = log.committed_snapshots().next().and_then(|index| {
            let own = File::open(self.database()).ok().and_then(|file| Database::of_file(&file).ok());
            let path = self.member().join(format!("snap/{index:016x}.snap.db"));
            (path.is_file() && own.is_none_or(|own| own.summary.raft_index < index)).then_some(path)
        });
        sent.unwrap_or_else(|| self.database())
    }

    /// The database that `examine` looks at, for reading.
    pub(crate) fn open_database(&self) -> Result<File> {
        let path = self.current_database(&Log::read(&self.wal())?);
        File::open(&path).cannot("read", &path)
    }

    /// The newest `.snap` that is whole and that the log knows of.
    pub(super) fn start_of_replay(&self, log: &Log) -> Result<ReplayStart> {
        let (snaps, mut damage): (Vec<PathBuf>, Option<String>) =
            (files::list(&self.member().join("snap"))?, None);
        for index in log.committed_snapshots() {
            let ending = format!("-{index:016x}.snap");
            let Some(path) = snaps.iter().find(|path| path.to_string_lossy().ends_with(&ending)) else {
                continue;
            };
            let store = fs::read(path).cannot("read", path).and_then(|bytes| {
                v2::v2_store(&bytes).ok_or_else(|| Error::damaged(format!("{} is damaged", path.display())))
            });
            match store {
                Ok(v2_store) => return Ok(ReplayStart { index, v2_store, damage }),
                Err(error) => damage = damage.or(Some(error.message)),
            }
        }
        Ok(ReplayStart { index: 0, v2_store: Value::Null, damage })
    }

    /// Writes an excerpt of the log into the empty `file`.
    pub(crate) fn copy_entries(&self, range: &RangeInclusive<u64>, file: &File) -> Result<()> {
        wal::write_excerpt(&self.wal(), range, file)
    }

    /// Of those of the ascending `indexes` that the log holds and knows to be committed.
    pub(crate) fn entry_checksums(&self, indexes: &[u64]) -> Result<BTreeMap<u64, u32>> {
        wal::entry_checksums(&self.wal(), indexes)
    }
}
