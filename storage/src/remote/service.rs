//! What a provider has to supply: single requests, with no retries or deadlines of their own.

use std::time::SystemTime;

use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::Failure;
use crate::Object;

pub(crate) type Reply<T> = Result<T, Failure>;

/// One bucket. Names are full names within it.
pub(crate) trait Service: Send + Sync + 'static {
    /// Whether some servers of this kind accept `put_new` for a name that is taken.
    const MAY_OVERWRITE: bool = false;

    /// Writes a whole object unless the name is taken, which is `Kind::Exists`.
    fn put_new(&self, name: &str, content: Bytes, role: Role) -> impl Future<Output = Reply<()>> + Send;

    /// Checks that an object whose write began at that time has the lock that was asked for.
    fn require_protection(&self, _name: &str, _began: SystemTime) -> impl Future<Output = Reply<()>> + Send {
        async { Ok(()) }
    }

    /// Starts a multipart upload and returns its ID.
    fn begin(&self, name: &str) -> impl Future<Output = Reply<String>> + Send;

    /// Sends the part with this index, counted from 0, and returns its receipt.
    fn put_part(
        &self,
        name: &str,
        upload: &str,
        index: usize,
        content: Bytes,
    ) -> impl Future<Output = Reply<String>> + Send;

    fn complete(
        &self,
        name: &str,
        upload: &str,
        receipts: &[String],
    ) -> impl Future<Output = Reply<()>> + Send;

    fn abort(&self, name: &str, upload: &str) -> impl Future<Output = Reply<()>> + Send;

    /// Reads from `start` up to, but without, `end`. The range is never empty.
    fn get(&self, name: &str, start: u64, end: Option<u64>) -> impl Future<Output = Reply<Body>> + Send;

    fn size(&self, name: &str) -> impl Future<Output = Reply<u64>> + Send;

    fn modified(&self, name: &str) -> impl Future<Output = Reply<Option<SystemTime>>> + Send;

    /// The value of one of an object's tags, for `Store::tag`.
    fn tag(&self, name: &str, tag: &str) -> impl Future<Output = Reply<Option<String>>> + Send;

    fn list_page(
        &self,
        prefix: &str,
        token: Option<String>,
    ) -> impl Future<Output = Reply<Page<Object>>> + Send;

    fn delete(&self, name: &str) -> impl Future<Output = Reply<()>> + Send;

    /// Returns whether the service has confirmed that each of the objects is gone.
    fn delete_together(&self, _names: &[String]) -> impl Future<Output = Reply<bool>> + Send {
        async { Ok(false) }
    }

    /// Multipart uploads that were neither completed nor aborted, where the provider can list them.
    fn unfinished_page(
        &self,
        _prefix: &str,
        _token: Option<String>,
    ) -> impl Future<Output = Reply<Page<Unfinished>>> + Send {
        async { Ok(Page { items: Vec::new(), next: None }) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Written through `Store::upload`.
    Bulk,
    /// Written through `Store::create`.
    Record,
}

pub(crate) struct Body {
    /// Where the server says that these bytes start in the object.
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) etag: Option<String>,
    pub(crate) chunks: BoxStream<'static, Reply<Bytes>>,
}

pub(crate) struct Page<T> {
    pub(crate) items: Vec<T>,
    pub(crate) next: Option<String>,
}

pub(crate) struct Unfinished {
    pub(crate) name: String,
    pub(crate) upload: String,
    pub(crate) started: SystemTime,
}
