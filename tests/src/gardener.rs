//! Writes a store as Gardener would, from what a real etcd holds.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::DateTime;
use etcd_client::{EventType, WatchOptions};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Client;

/// Revision N is dated N seconds after this.
pub const EPOCH: i64 = 1_700_000_000;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// What `etcdctl snapshot save` would write.
pub fn snapshot(client: &Client) -> Vec<u8> {
    client.call("snapshot", async |mut etcd| {
        let (mut stream, mut bytes) = (etcd.snapshot().await?, Vec::new());
        while let Some(message) = stream.message().await? {
            bytes.extend(message.blob());
        }
        Ok(bytes)
    })
}

pub fn write(path: PathBuf, bytes: &[u8]) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, bytes)).unwrap();
    path
}

pub fn full(store: &Path, client: &Client) -> PathBuf {
    let revision = client.revision();
    write(
        store.join(format!("v2/Full-00000000-{revision:08}-{}.gz", EPOCH + revision)),
        &gzip(&snapshot(client)),
    )
}

pub fn delta(store: &Path, client: &Client, first: i64, last: i64) -> PathBuf {
    let events = client.call("watch", async |etcd| {
        let options = WatchOptions::new().with_all_keys().with_start_revision(first);
        let mut stream =
            etcd.watch_client().max_decoding_message_size(usize::MAX).watch("", Some(options)).await?;
        let mut events: Vec<etcd_client::Event> = Vec::new();
        while events.last().is_none_or(|event| event.kv().unwrap().mod_revision() < last) {
            events.extend(stream.message().await?.unwrap().events().iter().cloned());
        }
        Ok(events)
    });
    let element = |event: &etcd_client::Event| {
        let kv = event.kv().filter(|kv| kv.mod_revision() <= last)?;
        let record = json!({
            "key": STANDARD.encode(kv.key()), "value": STANDARD.encode(kv.value()), "lease": kv.lease(),
            "create_revision": kv.create_revision(), "mod_revision": kv.mod_revision(), "version": kv.version(),
        });
        let time = DateTime::from_timestamp(EPOCH + kv.mod_revision(), 0)?.to_rfc3339();
        Some(
            json!({ "etcdEvent": { "type": u8::from(event.event_type() == EventType::Delete), "kv": record }, "time": time }),
        )
    };
    let mut bytes = serde_json::to_vec(&Vec::from_iter(events.iter().filter_map(element))).unwrap();
    bytes.extend(Sha256::digest(&bytes));
    write(store.join(format!("v2/Incr-{first:08}-{last:08}-{}.gz", EPOCH + last)), &gzip(&bytes))
}
