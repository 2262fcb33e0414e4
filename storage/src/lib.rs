//! Opaque objects behind one small trait. Knows nothing of etcd.
#![warn(clippy::unwrap_used, clippy::expect_used)]

mod cloud;
mod directory;
mod error;
mod location;
mod options;
mod proxy;
mod remote;
mod s3;

use std::io::{Read, Write};
use std::time::Duration;
use std::time::SystemTime;

pub use error::{Error, Result};
pub use location::open;
pub use options::{Environment, LockMode, ObjectLock, Options};
pub use proxy::mention_proxy;

/// A flat namespace of immutable objects. Keys are relative paths with `/` between their parts.
///
/// Calls block, and must not be made from inside an async runtime.
pub trait Store: Send + Sync {
    /// The location as the user would write it, free of credentials.
    fn location(&self) -> &str;

    /// Starts a streamed write in bounded memory. The key must be one that nobody else uses.
    fn upload(&self, key: &str) -> Result<Box<dyn Upload>>;

    /// Durably writes a small object, or fails with [`Error::AlreadyExists`] and changes nothing.
    fn create(&self, key: &str, content: &[u8]) -> Result<()>;

    /// False where two writers that `create` one key at the same moment may both succeed. The later content stays.
    /// A bucket finds this out in its first `create`.
    fn creates_atomically(&self) -> bool {
        true
    }

    /// Streams the object from `offset` to its end, or for `length` bytes if it has that many.
    /// A stream that cannot be completed fails; it never ends early.
    fn read(&self, key: &str, offset: u64, length: Option<u64>) -> Result<Box<dyn Read + Send>>;

    /// Every object below `folder`, at any depth, ordered by key. Never a partial listing.
    fn list(&self, folder: &str) -> Result<Vec<Object>>;

    /// Whether each request goes over a network, where it may be charged for.
    fn is_remote(&self) -> bool {
        false
    }

    /// All folders in one listing, ordered by key. `None` if there are more than `most` objects, or if that saves no request.
    fn list_whole(&self, _most: usize) -> Result<Option<Vec<Object>>> {
        Ok(None)
    }

    /// When the object was last written, if the store can tell.
    fn modified(&self, _key: &str) -> Result<Option<SystemTime>> {
        Ok(None)
    }

    /// The value of one of the object's tags; on Google, of its custom metadata. `None` if it has no such tag, or if
    /// the store knows no tags. Tags that may not be read are an error.
    fn tag(&self, _key: &str, _tag: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Removes an object. One that is already gone is no error.
    fn delete(&self, key: &str) -> Result<()>;

    /// Removes many objects in few requests. Unless it returns true, any of them may still be there.
    fn delete_together(&self, _keys: &[String]) -> bool {
        false
    }

    /// Removes what uploads left behind that were never committed and are older than `age`.
    /// Returns how many there were.
    ///
    /// A bucket does not tell who began an upload, and other programs may write below the same prefix.
    /// There, only uploads whose key `is_ours` accepts are touched.
    fn sweep(&self, age: Duration, is_ours: &(dyn Fn(&str) -> bool + Sync)) -> Result<usize>;
}

/// An object being written. Nothing is visible before `commit`; dropping it discards the bytes.
/// After a failed write it cannot be committed.
pub trait Upload: Write + Send {
    /// Makes the whole object durable and visible.
    fn commit(self: Box<Self>) -> Result<()>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    pub key: String,
    pub size: u64,
}
