//! What is left of the v2 API in a member's files. No snapshot shows it, and it stops newer minors from starting.

use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::DataDir;
use super::raft::{Snapshot, SnapshotFile};
use super::wal::Log;
use crate::error::IoContext;
use crate::{Error, Result, files};

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct V2Remains {
    /// The newest `.snap` holds v2 keys, users or roles.
    pub(crate) in_snap: bool,
    /// The part of the WAL that is replayed at start holds a v2 request from a client.
    pub(crate) in_wal: bool,
    /// That part holds the v2 requests with which older minors publish their name and version.
    pub(crate) metadata_in_wal: bool,
}

#[derive(Message)]
pub(super) struct V2Request {
    #[prost(string, tag = "2")]
    method: String,
    #[prost(string, tag = "3")]
    path: String,
}

impl V2Request {
    /// An entry is such a request itself, or holds one in the field where a bare one has its method.
    pub(super) fn find(entry: &[u8]) -> Option<Self> {
        #[derive(Message)]
        struct Wrapper {
            #[prost(message, optional, tag = "2")]
            request: Option<V2Request>,
        }
        let is_v2 =
            |request: &Self| ["PUT", "POST", "DELETE", "QGET", "SYNC"].contains(&request.method.as_str());
        Wrapper::decode(entry)
            .map_or_else(|_| Self::decode(entry).ok(), |wrapper| wrapper.request)
            .filter(is_v2)
    }

    pub(super) fn is_metadata(&self) -> bool {
        self.method == "PUT" && self.path.starts_with("/0/")
    }
}

impl DataDir {
    pub(crate) fn find_v2_remains(&self) -> Result<V2Remains> {
        let log = Log::read(&self.wal())?.unwrap_or_default();
        let snaps = files::list(&self.member().join("snap"))?;
        let newest = snaps.iter().rfind(|path| path.extension().is_some_and(|ending| ending == "snap"));
        let in_snap = newest.map_or(Ok(false), |path| {
            let store = v2_store(&std::fs::read(path).cannot("read", path)?);
            store
                .as_ref()
                .map(has_user_data)
                .ok_or_else(|| Error::damaged(format!("{} is damaged", path.display())))
        })?;
        Ok(V2Remains {
            in_snap,
            in_wal: log.last_v2_request > log.replay_start(),
            metadata_in_wal: log.last_v2_metadata > log.replay_start(),
        })
    }
}

pub(super) fn v2_store(bytes: &[u8]) -> Option<Value> {
    let file = SnapshotFile::decode(bytes).ok().filter(|file| file.crc == crc32c::crc32c(&file.data))?;
    let store = Snapshot::decode(file.data.as_slice()).ok()?.v2_store;
    if store.is_empty() { Some(Value::Null) } else { serde_json::from_slice(&store).ok() }
}

/// `/0` holds the members, `/2` auth, and any other directory keys.
pub(super) fn has_user_data(store: &Value) -> bool {
    let has_children =
        |node: &Value| node["Children"].as_object().is_some_and(|children| !children.is_empty());
    store["Root"]["Children"].as_object().into_iter().flatten().any(|(name, node)| match name.as_str() {
        "0" => false,
        "2" => has_children(&node["Children"]["users"]) || has_children(&node["Children"]["roles"]),
        _ => has_children(node),
    })
}
