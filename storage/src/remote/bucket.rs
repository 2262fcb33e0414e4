//! One bucket of a service, with its deadlines and retries.

use std::collections::HashSet;

use tokio::runtime::Handle;

use super::address::Address;
use super::exclusion::Exclusion;
use super::failure::Failure;
use super::renewing::Renewing;
use super::retry::RetryPolicy;
use super::service::{Page, Reply, Service};
use crate::Result;

/// The part of a store that its uploads and downloads keep alive.
pub(super) struct Bucket<S> {
    pub(super) service: Renewing<S>,
    pub(super) exclusion: Exclusion,
    pub(super) address: Address,
    pub(super) retry_policy: RetryPolicy,
    pub(super) part_size: usize,
    pub(super) runtime: Handle,
}

impl<S: Service> Bucket<S> {
    pub(super) fn wait<T>(
        &self,
        action: &'static str,
        name: &str,
        work: impl Future<Output = Reply<T>>,
    ) -> Result<T> {
        self.runtime.block_on(work).map_err(|failure| failure.into_error(action, self.address.url_of(name)))
    }

    pub(super) async fn size(&self, name: &str) -> Reply<u64> {
        self.retry_policy.retry(name, || self.service.size(name)).await
    }

    /// Ends early once it has more than `most` items.
    pub(super) async fn pages<T, F>(
        &self,
        prefix: &str,
        most: usize,
        page: impl Fn(Option<String>) -> F,
    ) -> Reply<Vec<T>>
    where
        F: Future<Output = Reply<Page<T>>>,
    {
        let mut all: Vec<T> = Vec::new();
        let mut seen: HashSet<String> = HashSet::new();
        let mut token: Option<String> = None;
        loop {
            let Page { items, next } = self.retry_policy.retry(prefix, || page(token.clone())).await?;
            all.extend(items);
            token = match next.filter(|_| all.len() <= most) {
                None => return Ok(all),
                Some(next) if seen.insert(next.clone()) => Some(next),
                Some(_) => return Err(Failure::permanent("the server repeats a page of the listing")),
            };
        }
    }
}
