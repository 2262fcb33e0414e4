//! All that network stores share: retries, deadlines, parts, resumed downloads and whole listings.

mod address;
mod create;
mod download;
mod failure;
mod renewing;
mod retry;
mod service;
mod upload;

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;
use std::time::SystemTime;

use bytes::Bytes;
use tokio::runtime::Handle;

pub(crate) use self::address::{Address, checked_endpoint, read_authorities};
use self::create::Exclusion;
use self::download::Download;
pub(crate) use self::failure::{Failure, Kind, describe};
use self::renewing::Renewing;
use self::retry::RetryPolicy;
pub(crate) use self::service::{Body, Page, Reply, Role, Service, Unfinished};
use self::upload::PartedUpload;
use crate::{Object, Options, Result, Store, Upload};

pub(crate) struct Remote<S> {
    bucket: Arc<Bucket<S>>,
    location: String,
}

/// The part of a store that its uploads and downloads keep alive.
struct Bucket<S> {
    service: Renewing<S>,
    exclusion: Exclusion,
    address: Address,
    retry_policy: RetryPolicy,
    part_size: usize,
    runtime: Handle,
}

impl<S: Service> Remote<S> {
    pub(crate) fn open(
        address: Address,
        options: &Options,
        runtime: &Handle,
        service: fn(&str, &Options) -> std::result::Result<S, String>,
    ) -> std::result::Result<Arc<dyn Store>, String> {
        let location = address.url_of(&address.prefix);
        let (name, settings) = (address.bucket.clone(), options.clone());
        let bucket = Bucket {
            service: Renewing::new(Box::new(move || service(&name, &settings)))?,
            exclusion: Exclusion::of::<S>(options),
            address,
            retry_policy: RetryPolicy { timeout: options.timeout, retries: options.retries },
            part_size: usize::try_from(options.part_size).map_err(|error| error.to_string())?,
            runtime: runtime.clone(),
        };
        Ok(Arc::new(Self { bucket: Arc::new(bucket), location }))
    }
}

impl<S: Service> Bucket<S> {
    fn wait<T>(&self, action: &'static str, name: &str, work: impl Future<Output = Reply<T>>) -> Result<T> {
        self.runtime.block_on(work).map_err(|failure| failure.into_error(action, self.address.url_of(name)))
    }

    async fn size(&self, name: &str) -> Reply<u64> {
        self.retry_policy.retry(name, || self.service.size(name)).await
    }

    async fn all_pages<T, F>(&self, prefix: &str, page: impl Fn(Option<String>) -> F) -> Reply<Vec<T>>
    where
        F: Future<Output = Reply<Page<T>>>,
    {
        let mut all: Vec<T> = Vec::new();
        let mut seen: HashSet<String> = HashSet::new();
        let mut token: Option<String> = None;
        loop {
            let Page { items, next } = self.retry_policy.retry(prefix, || page(token.clone())).await?;
            all.extend(items);
            token = match next {
                None => return Ok(all),
                Some(next) if seen.insert(next.clone()) => Some(next),
                Some(_) => return Err(Failure::permanent("the server repeats a page of the listing")),
            };
        }
    }
}

impl<S: Service> Store for Remote<S> {
    fn location(&self) -> &str {
        &self.location
    }

    fn upload(&self, key: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(PartedUpload::new(self.bucket.clone(), self.bucket.address.name_of(key))))
    }

    fn create(&self, key: &str, content: &[u8]) -> Result<()> {
        let name = self.bucket.address.name_of(key);
        self.bucket.wait(
            "write",
            &name,
            self.bucket.put_new(&name, Bytes::copy_from_slice(content), Role::Record),
        )
    }

    fn creates_atomically(&self) -> bool {
        self.bucket.exclusion.is_confirmed()
    }

    fn read(&self, key: &str, offset: u64, length: Option<u64>) -> Result<Box<dyn Read + Send>> {
        let name = self.bucket.address.name_of(key);
        // Servers parse ranges as signed numbers.
        let end = length.map(|length| offset.saturating_add(length)).filter(|&end| end <= i64::MAX as u64);
        let download = Download::open(self.bucket.clone(), name.clone(), offset, end);
        Ok(Box::new(self.bucket.wait("read", &name, download)?))
    }

    fn list(&self, folder: &str) -> Result<Vec<Object>> {
        let bucket = &self.bucket;
        let prefix = match folder.trim_end_matches('/') {
            "" => bucket.address.name_of(""),
            folder => bucket.address.name_of(&format!("{folder}/")),
        };
        let pages = bucket.all_pages(&prefix, |token| bucket.service.list_page(&prefix, token));
        let mut objects: Vec<Object> = (bucket.wait("list", &prefix, pages)?.into_iter())
            // Consoles show a folder by an empty object whose name ends with a slash.
            .filter(|object| object.key.starts_with(&prefix) && !object.key.ends_with('/'))
            .map(|object| Object { key: object.key[bucket.address.prefix.len()..].to_owned(), ..object })
            .collect();
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        objects.dedup_by(|a, b| a.key == b.key);
        Ok(objects)
    }

    fn modified(&self, key: &str) -> Result<Option<SystemTime>> {
        let (bucket, name) = (&self.bucket, self.bucket.address.name_of(key));
        bucket.wait("examine", &name, bucket.retry_policy.retry(&name, || bucket.service.modified(&name)))
    }

    fn tag(&self, key: &str, tag: &str) -> Result<Option<String>> {
        let (bucket, name) = (&self.bucket, self.bucket.address.name_of(key));
        bucket.wait(
            "read the tags of",
            &name,
            bucket.retry_policy.retry(&name, || bucket.service.tag(&name, tag)),
        )
    }

    fn delete(&self, key: &str) -> Result<()> {
        let bucket = &self.bucket;
        let name = bucket.address.name_of(key);
        bucket.wait("delete", &name, async {
            match bucket.retry_policy.retry(&name, || bucket.service.delete(&name)).await {
                Err(failure) if failure.kind == Kind::NotFound => Ok(()),
                reply => reply,
            }
        })
    }

    fn sweep(&self, age: Duration, is_ours: &dyn Fn(&str) -> bool) -> Result<usize> {
        let bucket = &self.bucket;
        let prefix = &bucket.address.prefix;
        bucket.wait("clean", prefix, async {
            let mut abandoned =
                bucket.all_pages(prefix, |token| bucket.service.unfinished_page(prefix, token)).await?;
            abandoned.retain(|upload| {
                upload.name.strip_prefix(prefix).is_some_and(is_ours)
                    && upload.started.elapsed().unwrap_or_default() >= age
            });
            for Unfinished { name, upload, .. } in &abandoned {
                bucket.retry_policy.retry(name, || bucket.service.abort(name, upload)).await?;
            }
            Ok(abandoned.len())
        })
    }
}
