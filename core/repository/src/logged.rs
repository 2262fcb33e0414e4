//! A store whose requests are shown by `--verbose`.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use etcdplus_base::effect::logged;
use etcdplus_storage::{Error, Object, Result, Store, Upload};

const SUBJECT: &str = "store";

pub(crate) struct LoggedStore(pub(crate) Arc<dyn Store>);

struct LoggedUpload {
    key: String,
    upload: Box<dyn Upload>,
}

impl Store for LoggedStore {
    fn location(&self) -> &str {
        self.0.location()
    }

    fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        let upload = logged(SUBJECT, format_args!("begin to upload {key}"), || self.0.upload(key))?;
        Ok(Box::new(LoggedUpload { key: key.to_owned(), upload }))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<()> {
        logged(SUBJECT, format_args!("create {key}"), || self.0.create(key, content))
    }

    fn creates_atomically(&self) -> bool {
        self.0.creates_atomically()
    }

    fn read(&self, key: &str, offset: u64, length: Option<u64>) -> Result<Box<dyn Read + Send>> {
        logged(SUBJECT, format_args!("open {key}"), || self.0.read(key, offset, length))
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        logged(SUBJECT, format_args!("list {folder}"), || self.0.list(folder))
    }

    fn is_remote(&self) -> bool {
        self.0.is_remote()
    }

    fn list_whole(&self, most: usize) -> Result<Option<Vec<Object>>> {
        logged(SUBJECT, "list all", || self.0.list_whole(most))
    }

    fn modified(&self, key: &str) -> Result<Option<SystemTime>> {
        logged(SUBJECT, format_args!("examine {key}"), || self.0.modified(key))
    }

    fn tag(&self, key: &str, tag: &str) -> Result<Option<String>> {
        logged(SUBJECT, format_args!("read the tags of {key}"), || self.0.tag(key, tag))
    }

    fn delete(&self, key: &str) -> Result<()> {
        logged(SUBJECT, format_args!("delete {key}"), || self.0.delete(key))
    }

    fn delete_together(&self, keys: &[String]) -> bool {
        let delete = || Ok::<bool, Error>(self.0.delete_together(keys));
        logged(SUBJECT, format_args!("delete {} objects", keys.len()), delete).unwrap_or(false)
    }

    fn sweep(&self, age: Duration, is_ours: &dyn Fn(&str) -> bool) -> Result<usize> {
        logged(SUBJECT, "remove unfinished uploads", || self.0.sweep(age, is_ours))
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
        logged(SUBJECT, format_args!("commit {key}"), || upload.commit())
    }
}
