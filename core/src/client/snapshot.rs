//! The Snapshot call, as a reader.

use std::io::{self, Read};

use etcd_client::SnapshotStreaming;

use super::{Connection, diagnosis};
use crate::{Error, Result};

/// The database, and then its SHA-256. A stream that breaks or stalls fails with our own error inside.
pub(crate) struct SnapshotStream {
    connection: Connection,
    messages: SnapshotStreaming,
    blob: io::Cursor<Vec<u8>>,
    /// Of the database alone.
    pub(crate) size: u64,
    /// From 3.6 on.
    pub(crate) storage_version: String,
}

impl Connection {
    /// The member serves its own state, current or not.
    pub(crate) fn snapshot(&self) -> Result<SnapshotStream> {
        // A refusal arrives in place of the first message.
        let (messages, first) = self.call_within(
            "Snapshot",
            self.transport.connector.stall_timeout(),
            |mut client| async move {
                let mut messages = client.snapshot().await?;
                let first = messages.message().await?;
                Ok((messages, first.map(|message| message.0).unwrap_or_default()))
            },
        )?;
        Ok(SnapshotStream {
            connection: self.clone(),
            messages,
            size: first.remaining_bytes.saturating_add(first.blob.len() as u64),
            storage_version: first.version,
            blob: io::Cursor::new(first.blob),
        })
    }
}

impl SnapshotStream {
    /// `remaining_bytes` reaches 0 before the digest has come, so only the end of the stream counts.
    fn next_blob(&mut self) -> Result<Option<Vec<u8>>> {
        let limit = self.connection.transport.connector.stall_timeout();
        match self
            .connection
            .runtime
            .block_on(async { tokio::time::timeout(limit, self.messages.message()).await })
        {
            Ok(Ok(message)) => Ok(message.map(|message| message.0.blob)),
            Ok(Err(error)) => Err(diagnosis::explain_call("the snapshot stream", &error)),
            Err(_) => Err(Error::failed(format!(
                "the snapshot stream stalled for {}",
                humantime::format_duration(limit)
            ))
            .next("check the member and the network, or raise --command-timeout")),
        }
    }
}

impl Read for SnapshotStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.blob.position() == self.blob.get_ref().len() as u64 {
            match self
                .next_blob()
                .map_err(|error| io::Error::other(error.about(&self.connection.endpoint)))?
            {
                Some(blob) => self.blob = io::Cursor::new(blob),
                None => return Ok(0),
            }
        }
        self.blob.read(buffer)
    }
}
