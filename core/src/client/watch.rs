//! A watch of all keys, handed out in whole revisions.

use std::collections::VecDeque;
use std::time::Duration;

use etcd_client::proto::{PbEvent, PbKeyValue, PbWatchResponse};
use etcd_client::{EventType, WatchOptions, WatchStream};
use tonic::{Code, Status};

use super::range::borrowed;
use super::{GrpcClient, diagnosis};
use crate::database::{Change, KeyValue};
use crate::{Error, Result};

/// Holds a delete of 50,000 keys. After a larger message, the watch asks for fragments.
const MAX_MESSAGE_LEN: usize = 6 << 20;
/// A fragment holds at least one event, however large etcd allows that to be.
const MAX_FRAGMENT_LEN: usize = 256 << 20;
/// The caller copies what it gets several times, so a large message is handed out in portions.
const PORTION_LEN: usize = 1 << 20;

pub(crate) struct Event {
    is_delete: bool,
    record: PbKeyValue,
}

impl Event {
    pub(crate) fn revision(&self) -> i64 {
        self.record.mod_revision
    }

    /// With no TTL, which events do not carry.
    pub(crate) fn change(&self) -> Change<'_> {
        let record = match self.is_delete {
            // The event also has the revision, which etcd's own tombstone lacks.
            true => KeyValue { key: &self.record.key, ..KeyValue::default() },
            false => borrowed(&self.record),
        };
        Change { revision: self.revision(), is_delete: self.is_delete, record, lease_ttl: 0 }
    }

    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + self.record.key.len() + self.record.value.len()
    }
}

/// One stream from one member. It fails when the member goes away or a compaction overtakes it.
pub(crate) struct Watch {
    connection: GrpcClient,
    stream: WatchStream,
    is_fragmented: bool,
    /// Whole revisions that have not been handed out.
    waiting: VecDeque<Event>,
    /// The first revision after those.
    next: i64,
    /// The start of a revision that goes on in the next fragment.
    partial: Vec<Event>,
}

impl GrpcClient {
    pub(crate) fn watch_all(&self, from_revision: i64) -> Result<Watch> {
        self.open_watch(from_revision, false)
    }

    fn open_watch(&self, next: i64, is_fragmented: bool) -> Result<Watch> {
        let options = WatchOptions::new().with_all_keys().with_start_revision(next);
        let (options, limit) = &if is_fragmented {
            (options.with_fragment(), MAX_FRAGMENT_LEN)
        } else {
            (options, MAX_MESSAGE_LEN)
        };
        let stream = self.call("Watch", |client| async move {
            let mut watcher = client.watch_client().max_decoding_message_size(*limit);
            let mut stream = watcher.watch("", Some(options.clone())).await?;
            // A refusal arrives as a watch that is created and cancelled at once.
            match stream.message().await?.map(|reply| reply.0) {
                Some(reply) if reply.created && !reply.canceled => Ok(stream),
                reply => {
                    let reason = reply.unwrap_or_default().cancel_reason;
                    Err(Status::aborted(reason.rsplit("desc = ").next().unwrap_or_default()).into())
                }
            }
        })?;
        Ok(Watch {
            connection: self.clone(),
            stream,
            is_fragmented,
            waiting: VecDeque::new(),
            next,
            partial: Vec::new(),
        })
    }
}

impl Watch {
    /// The events of some whole revisions, or none if nothing came within `timeout`.
    /// It does not check that no revision was skipped.
    pub(crate) fn receive(&mut self, timeout: Duration) -> Result<Vec<Event>> {
        if self.waiting.is_empty() {
            self.waiting = self.next_message(timeout)?.into();
        }
        let (mut portion, mut len): (Vec<Event>, usize) = (Vec::new(), 0);
        while let Some(event) = self.waiting.pop_front_if(|event| {
            len < PORTION_LEN || portion.last().is_some_and(|last| last.revision() == event.revision())
        }) {
            len += event.size();
            portion.push(event);
        }
        Ok(portion)
    }

    fn next_message(&mut self, timeout: Duration) -> Result<Vec<Event>> {
        let runtime = self.connection.runtime;
        let failure =
            match runtime.block_on(async { tokio::time::timeout(timeout, self.stream.message()).await }) {
                Err(_) => return Ok(Vec::new()),
                Ok(Ok(Some(reply))) if reply.0.compact_revision != 0 => Error::failed(format!(
                    "a compaction at revision {} has overtaken the watch",
                    reply.0.compact_revision
                )),
                Ok(Ok(Some(reply))) if reply.0.canceled => {
                    Error::failed(format!("the watch was cancelled: {}", reply.0.cancel_reason))
                }
                Ok(Ok(Some(reply))) => return Ok(self.whole_revisions(reply.0)),
                Ok(Ok(None)) => Error::failed("the watch has ended"),
                // A thousand revisions can come in one message. Fragments bound that, but cost etcd much time.
                Ok(Err(etcd_client::Error::GRpcStatus(status)))
                    if status.code() == Code::OutOfRange && !self.is_fragmented =>
                {
                    *self = self.connection.open_watch(self.next, true)?;
                    return Ok(Vec::new());
                }
                Ok(Err(error)) => diagnosis::explain_call("the watch", &error).error,
            };
        Err(failure.about(&self.connection.endpoint))
    }

    fn whole_revisions(&mut self, reply: PbWatchResponse) -> Vec<Event> {
        if reply.events.is_empty() {
            return Vec::new();
        }
        let event = |event: PbEvent| Event {
            is_delete: event.r#type == EventType::Delete as i32,
            record: event.kv.unwrap_or_default(),
        };
        let mut events = std::mem::take(&mut self.partial);
        events.extend(reply.events.into_iter().map(event));
        if reply.fragment {
            let unfinished = events.last().map(Event::revision);
            let whole = events.iter().rposition(|event| Some(event.revision()) != unfinished);
            self.partial = events.split_off(whole.map_or(0, |last| last + 1));
        }
        self.next = events.last().map_or(self.next, |last| last.revision().saturating_add(1));
        events
    }
}
