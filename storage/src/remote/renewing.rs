//! A service that is built anew after a refused login. The libraries read profiles and key files only once.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Body, Page, Reply, Role, Service, Unfinished};
use crate::Object;

type Build<S> = Box<dyn Fn() -> Result<S, String> + Send + Sync>;

pub(super) struct Renewing<S> {
    build: Build<S>,
    current: Mutex<Current<S>>,
}

struct Current<S> {
    service: Arc<S>,
    was_refused: bool,
}

impl<S> Renewing<S> {
    pub(super) fn new(build: Build<S>) -> Result<Self, String> {
        Ok(Self { current: Mutex::new(Current { service: Arc::new(build()?), was_refused: false }), build })
    }

    /// While a file is half written and no service can be built, the old one stays.
    fn service(&self) -> Arc<S> {
        let mut current = self.current.lock();
        if current.was_refused {
            match (self.build)() {
                Ok(service) => *current = Current { service: Arc::new(service), was_refused: false },
                Err(reason) => tracing::warn!("cannot read the store's credentials again: {reason}"),
            }
        }
        current.service.clone()
    }

    fn heed<T>(&self, reply: Reply<T>) -> Reply<T> {
        reply.inspect_err(|failure| self.current.lock().was_refused |= failure.blames_login)
    }
}

impl<S: Service> Service for Renewing<S> {
    const MAY_OVERWRITE: bool = S::MAY_OVERWRITE;

    async fn put_new(&self, name: &str, content: Bytes, role: Role) -> Reply<()> {
        self.heed(self.service().put_new(name, content, role).await)
    }

    async fn require_protection(&self, name: &str, began: SystemTime) -> Reply<()> {
        self.heed(self.service().require_protection(name, began).await)
    }

    async fn begin(&self, name: &str) -> Reply<String> {
        self.heed(self.service().begin(name).await)
    }

    async fn put_part(&self, name: &str, upload: &str, index: usize, content: Bytes) -> Reply<String> {
        self.heed(self.service().put_part(name, upload, index, content).await)
    }

    async fn complete(&self, name: &str, upload: &str, receipts: &[String]) -> Reply<()> {
        self.heed(self.service().complete(name, upload, receipts).await)
    }

    async fn abort(&self, name: &str, upload: &str) -> Reply<()> {
        self.heed(self.service().abort(name, upload).await)
    }

    async fn get(&self, name: &str, start: u64, end: Option<u64>) -> Reply<Body> {
        self.heed(self.service().get(name, start, end).await)
    }

    async fn size(&self, name: &str) -> Reply<u64> {
        self.heed(self.service().size(name).await)
    }

    async fn modified(&self, name: &str) -> Reply<Option<SystemTime>> {
        self.heed(self.service().modified(name).await)
    }

    async fn tag(&self, name: &str, tag: &str) -> Reply<Option<String>> {
        self.heed(self.service().tag(name, tag).await)
    }

    async fn list_page(&self, prefix: &str, token: Option<String>) -> Reply<Page<Object>> {
        self.heed(self.service().list_page(prefix, token).await)
    }

    async fn delete(&self, name: &str) -> Reply<()> {
        self.heed(self.service().delete(name).await)
    }

    async fn delete_together(&self, names: &[String]) -> Reply<bool> {
        self.heed(self.service().delete_together(names).await)
    }

    async fn unfinished_page(&self, prefix: &str, token: Option<String>) -> Reply<Page<Unfinished>> {
        self.heed(self.service().unfinished_page(prefix, token).await)
    }
}
