//! A blocking watch.

use std::collections::VecDeque;

use etcd_client::{Event, WatchOptions, WatchStream};

use crate::{Client, PATIENCE, block_on};

/// One stream from one member. It does not reconnect: to resume, open another after the last event.
pub struct Watch {
    stream: WatchStream,
    received: VecDeque<Event>,
}

/// Why a watch gives no more events.
#[derive(Debug, PartialEq, Eq)]
pub enum WatchEnd {
    /// The revision that was asked for is older than this compaction.
    Compacted(i64),
    Failed(String),
}

impl Client {
    /// Watches keys under `prefix` (all, if it is empty) from `revision` on.
    #[track_caller]
    pub fn watch(&self, prefix: impl AsRef<[u8]>, revision: i64) -> Watch {
        // A watch cannot renew an expired token, but a read does.
        self.count(&prefix);
        let options = Some(WatchOptions::new().with_prefix().with_start_revision(revision));
        let stream = self.call("watch", async |etcd| {
            etcd.watch_client()
                .max_decoding_message_size(usize::MAX)
                .watch(prefix.as_ref(), options.clone())
                .await
        });
        Watch { stream, received: VecDeque::new() }
    }
}

impl Watch {
    pub fn next_event(&mut self) -> Result<Event, WatchEnd> {
        loop {
            if let Some(event) = self.received.pop_front() {
                return Ok(event);
            }
            let response = block_on(PATIENCE, self.stream.message())
                .map_err(|error| WatchEnd::Failed(error.to_string()))?
                .ok_or_else(|| WatchEnd::Failed("the stream has ended".to_owned()))?;
            if response.compact_revision() != 0 {
                return Err(WatchEnd::Compacted(response.compact_revision()));
            }
            if response.canceled() {
                return Err(WatchEnd::Failed(response.cancel_reason().to_owned()));
            }
            self.received.extend(response.events().iter().cloned());
        }
    }
}
