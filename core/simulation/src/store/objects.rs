//! Stores in memory. A call can be a process's last, and can lose its request or its reply.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use etcdplus_repository::{Repository, Signers, Trust};
use etcdplus_storage::{Error, Object, Result, Store, Upload};
use rand::RngExt;

use super::world::Process;

/// One of the stores, as a process reaches it.
#[derive(Clone)]
pub(super) struct Bucket {
    pub process: Process,
    pub store: usize,
}

impl Bucket {
    /// Fails for a process that is dead, and by chance.
    fn pass(&self, key: &str) -> Result<()> {
        let (mut world, mut state) = (self.process.world.lock(), self.process.state());
        let rate = world.fault_rate;
        let is_hit = !self.process.is_observer && !state.is_dead && world.rng.random_bool(rate);
        if is_hit {
            (state.is_dead, state.has_met_a_fault) = (world.rng.random(), true);
            world.count(if state.is_dead { "kills" } else { "lost requests and replies" });
            world.note(format!("  {} at {key}", if state.is_dead { "killed" } else { "no answer" }));
        }
        match is_hit || state.is_dead {
            true => Err(Error::Failed { action: "reach", location: key.into(), reason: "no answer".into() }),
            false => Ok(()),
        }
    }

    fn call(&self, key: &str) -> Result<()> {
        self.process.yield_turn();
        self.pass(key)
    }

    fn put(&self, key: &str, content: Option<&[u8]>) -> Result<()> {
        self.call(key)?;
        let mut world = self.process.world.lock();
        let (is_known, is_signature) = (world.stores[self.store].contains_key(key), key.ends_with(".sig"));
        match (content, is_known || world.unknown[self.store].contains_key(key)) {
            (Some(_), true) => return Err(Error::AlreadyExists(key.to_owned())),
            // Its claims would only make the real jobs wait, and what it deletes is damage like any other.
            _ if self.process.is_forger && (content.is_none() || key.starts_with("claims/")) => return Ok(()),
            (Some(content), false) if is_signature || self.process.is_forger => {
                world.count(if is_signature { "signatures" } else { "forged objects" });
                world.note(format!("  ? {}:{key}", self.store));
                world.unknown[self.store].insert(key.to_owned(), content.into());
            }
            (None, true) if !is_known => _ = world.unknown[self.store].remove(key),
            (None, false) => return Ok(()),
            (Some(content), false) => world.add(self.store, key, content, &self.process.state().writer),
            (None, true) => world.delete(self.store, key, &self.process.state().writer),
        }
        drop(world);
        if !key.starts_with("claims/") && !key.starts_with("pending/") {
            self.process.scheduler().inspect(|scheduler| scheduler.after_effect(self.store));
        }
        (0..4).try_for_each(|_| self.pass(key))
    }
}

impl Store for Bucket {
    fn location(&self) -> &str {
        ["main", "copy"][self.store]
    }

    fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Pending { bucket: self.clone(), key: key.to_owned(), bytes: Vec::new() }))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<()> {
        self.put(key, Some(content))
    }

    fn read(&self, key: &str, offset: u64, length: Option<u64>) -> Result<Box<dyn Read + Send>> {
        self.call(key)?;
        let world = self.process.world.lock();
        let known = world.stores[self.store].get(key).map(|it| &it.bytes);
        let bytes = known.or(world.unknown[self.store].get(key)).cloned();
        let mut reader = Cursor::new(bytes.ok_or_else(|| Error::NotFound(key.to_owned()))?);
        reader.set_position(offset);
        Ok(Box::new(reader.take(length.unwrap_or(u64::MAX))))
    }

    /// In two pages, between which the store can change.
    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let folder = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let page = |after: &str| {
            let world = self.process.world.lock();
            let known = world.stores[self.store].iter().map(|(key, it)| (key, &it.bytes));
            let all = BTreeMap::from_iter(known.chain(&world.unknown[self.store]));
            let rest = all.into_iter().filter(|(key, _)| key.starts_with(&folder) && key.as_str() > after);
            Vec::from_iter(rest.map(|(key, bytes)| Object { key: key.clone(), size: bytes.len() as u64 }))
        };
        self.call(&folder)?;
        let mut objects = page("");
        if objects.len() > 3 && !self.process.is_observer {
            objects.truncate(objects.len() / 2);
            self.call(&folder)?;
            objects.extend(page(&objects[objects.len() - 1].key));
        }
        Ok(objects)
    }

    fn is_remote(&self) -> bool {
        self.process.world.lock().is_remote
    }

    fn list_whole(&self, _: usize) -> Result<Option<Vec<Object>>> {
        self.list("").map(Some)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.put(key, None)
    }

    fn sweep(&self, _: Duration, _: &(dyn Fn(&str) -> bool + Sync)) -> Result<usize> {
        Ok(0)
    }
}

pub(super) struct Pending {
    bucket: Bucket,
    key: String,
    bytes: Vec<u8>,
}

impl Write for Pending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Pending {
    fn commit(self: Box<Self>) -> Result<()> {
        self.bucket.put(&self.key, Some(&self.bytes))
    }
}

impl Process {
    pub(super) fn repository(&self, store: usize) -> Repository {
        let key = self.world.lock().signing_key.clone().filter(|_| !self.is_forger);
        let repository = Repository::of_store(Arc::new(Bucket { process: self.clone(), store }));
        repository.trusting(Trust::new(Signers::default(), key, &[]))
    }
}
