//! A store in memory.

use std::io::{self, Cursor, Read, Write};
use std::time::Duration;

use etcdplus_storage::{Error, Object, Result, Store, Upload};

use crate::world::Simulation;

impl Simulation {
    fn put(&self, key: &str, content: Option<&[u8]>) -> Result<()> {
        let name = format!("store({})", key.split('/').next().unwrap());
        let put = self.change(&name, |model| {
            match content {
                Some(content) => model.store.insert(key.to_owned(), content.into()),
                None => model.store.remove(key),
            };
            Ok(())
        });
        put.map_err(|error| Error::Failed {
            action: "write",
            location: key.to_owned(),
            reason: error.message,
        })
    }
}

impl Store for Simulation {
    fn location(&self) -> &str {
        "memory"
    }

    fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Pending { store: self.clone(), key: key.to_owned(), bytes: Vec::new() }))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<()> {
        match Simulation::read(self, |model| model.store.contains_key(key)) {
            true => Err(Error::AlreadyExists(key.to_owned())),
            false => self.put(key, Some(content)),
        }
    }

    fn read(&self, key: &str, offset: u64, length: Option<u64>) -> Result<Box<dyn Read + Send>> {
        let bytes = Simulation::read(self, |model| model.store.get(key).cloned());
        let mut reader = Cursor::new(bytes.ok_or_else(|| Error::NotFound(key.to_owned()))?);
        reader.set_position(offset);
        Ok(Box::new(reader.take(length.unwrap_or(u64::MAX))))
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let folder = format!("{folder}/");
        Ok(Simulation::read(self, |model| {
            let inside = model.store.iter().filter(|(key, _)| key.starts_with(&folder));
            inside.map(|(key, bytes)| Object { key: key.clone(), size: bytes.len() as u64 }).collect()
        }))
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.put(key, None)
    }

    fn sweep(&self, _: Duration, _: &(dyn Fn(&str) -> bool + Sync)) -> Result<usize> {
        Ok(0)
    }
}

struct Pending {
    store: Simulation,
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
        self.store.put(&self.key, Some(&self.bytes))
    }
}
