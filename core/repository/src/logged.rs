//! A store whose requests are shown by `--verbose`.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use etcdplus_base::effect::logged;
use etcdplus_base::{FleetCluster, parallel};
use etcdplus_storage::{Object, Result, Store, Upload};

const SUBJECT: &str = "store";

pub(crate) struct LoggedStore(pub(crate) Arc<dyn Store>);

struct LoggedUpload {
    key: String,
    upload: Box<dyn Upload>,
}

/// A request takes hundreds of KiB of stack, and a fleet has hundreds of threads that make them.
fn request<T: Send>(what: impl Display, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    logged(SUBJECT, what, || if FleetCluster::current().is_some() { parallel::apart(work) } else { work() })
}

impl Store for LoggedStore {
    fn location(&self) -> &str {
        self.0.location()
    }

    fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        let upload = request(format_args!("begin to upload {key}"), || self.0.upload(key))?;
        Ok(Box::new(LoggedUpload { key: key.to_owned(), upload }))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<()> {
        request(format_args!("create {key}"), || self.0.create(key, content))
    }

    fn creates_atomically(&self) -> bool {
        self.0.creates_atomically()
    }

    fn read(&self, key: &str, offset: u64, length: Option<u64>) -> Result<Box<dyn Read + Send>> {
        request(format_args!("open {key}"), || self.0.read(key, offset, length))
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        request(format_args!("list {folder}"), || self.0.list(folder))
    }

    fn is_remote(&self) -> bool {
        self.0.is_remote()
    }

    fn list_whole(&self, most: usize) -> Result<Option<Vec<Object>>> {
        request("list all", || self.0.list_whole(most))
    }

    fn modified(&self, key: &str) -> Result<Option<SystemTime>> {
        request(format_args!("examine {key}"), || self.0.modified(key))
    }

    fn tag(&self, key: &str, tag: &str) -> Result<Option<String>> {
        request(format_args!("read the tags of {key}"), || self.0.tag(key, tag))
    }

    fn delete(&self, key: &str) -> Result<()> {
        request(format_args!("delete {key}"), || self.0.delete(key))
    }

    fn delete_together(&self, keys: &[String]) -> bool {
        let delete = || Ok(self.0.delete_together(keys));
        request(format_args!("delete {} objects", keys.len()), delete).unwrap_or(false)
    }

    fn sweep(&self, age: Duration, is_ours: &(dyn Fn(&str) -> bool + Sync)) -> Result<usize> {
        request("remove unfinished uploads", || self.0.sweep(age, is_ours))
    }
}

impl Write for LoggedUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.upload.flush()
    }
}

impl Upload for LoggedUpload {
    fn commit(self: Box<Self>) -> Result<()> {
        let Self { key, upload } = *self;
        request(format_args!("commit {key}"), || upload.commit())
    }
}
