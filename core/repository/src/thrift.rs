//! How a job that runs all day spares a remote store requests: one listing for a whole catalog, and no read of what it
//! has written itself.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use etcdplus_base::runtime;
use parking_lot::Mutex;

use crate::changes::Spool;
use crate::layout::Repository;

/// Five pages. A prefix with more may hold other things than this store.
const MOST_OBJECTS: usize = 5000;
/// How long folders are listed one by one, after a whole listing was refused or too long.
const PAUSE: Duration = Duration::from_secs(600);

pub(crate) struct Thrift {
    spool: Spool,
    paused_at: Mutex<Option<Instant>>,
}

impl Repository {
    /// Segments that it stores are kept in `temp_dir` too, until they are merged.
    pub fn sparing_requests(self, temp_dir: PathBuf) -> Self {
        let thrift = Thrift { spool: Spool::within(temp_dir), paused_at: Mutex::default() };
        Self { thrift: self.store.is_remote().then(|| Arc::new(thrift)), ..self }
    }

    /// Its catalog can only suggest that all is well, since anyone may have stored a segment of any name.
    pub fn believing_names(self) -> Self {
        Self { believes_names: true, ..self }
    }

    pub(crate) fn spool(&self) -> Option<&Spool> {
        self.thrift.as_deref().map(|thrift| &thrift.spool)
    }

    /// For one reading of the catalog. By key the manifests come first, as that needs.
    pub(crate) fn listed_whole(&self) -> Self {
        let list = |thrift: &Thrift| {
            if thrift.paused_at.lock().is_some_and(|at| runtime::since(at) < PAUSE) {
                return None;
            }
            let listed = self.store.list_whole(MOST_OBJECTS).ok().flatten();
            *thrift.paused_at.lock() = listed.is_none().then(runtime::instant);
            listed.map(Arc::from)
        };
        Self { listed: self.thrift.as_deref().and_then(list), ..self.clone() }
    }
}
