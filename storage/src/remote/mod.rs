//! All that network stores share: retries, deadlines, parts, resumed downloads and whole listings.

mod address;
mod bucket;
mod create;
mod download;
mod exclusion;
mod failure;
mod renewing;
mod retry;
mod service;
mod upload;

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::runtime::Handle;

use self::bucket::Bucket;
use self::download::Download;
use self::exclusion::Exclusion;
use self::renewing::Renewing;
use self::retry::RetryPolicy;
use self::upload::PartedUpload;
use crate::{Object, Options, Result, Store, Upload};

pub(crate) use self::address::{Address, checked_endpoint, read_authorities};
pub(crate) use self::failure::{Failure, Kind, describe};
pub(crate) use self::service::{Body, Page, Reply, Role, Service, Unfinished};

/// The limit of S3's DeleteObjects.
const MOST_DELETED_TOGETHER: usize = 1000;

pub(crate) struct Remote<S> {
    bucket: Arc<Bucket<S>>,
    location: String,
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

    fn list_at_most(&self, folder: &str, most: usize) -> Result<Option<Vec<Object>>> {
        let bucket = &self.bucket;
        let prefix = match folder.trim_end_matches('/') {
            "" => bucket.address.name_of(""),
            folder => bucket.address.name_of(&format!("{folder}/")),
        };
        let pages = bucket.pages(&prefix, most, |token| bucket.service.list_page(&prefix, token));
        let listed = bucket.wait("list", &prefix, pages)?;
        if listed.len() > most {
            return Ok(None);
        }
        let mut objects: Vec<Object> = (listed.into_iter())
            // Consoles show a folder by an empty object whose name ends with a slash.
            .filter(|object| object.key.starts_with(&prefix) && !object.key.ends_with('/'))
            .map(|object| Object { key: object.key[bucket.address.prefix.len()..].to_owned(), ..object })
            .collect();
        objects.sort_by(|a, b| a.key.cmp(&b.key));
        objects.dedup_by(|a, b| a.key == b.key);
        Ok(Some(objects))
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
        self.list_at_most(folder, usize::MAX).map(Option::unwrap_or_default)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn list_whole(&self, most: usize) -> Result<Option<Vec<Object>>> {
        self.list_at_most("", most)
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

    fn delete_together(&self, keys: &[String]) -> bool {
        let bucket = &self.bucket;
        keys.chunks(MOST_DELETED_TOGETHER).all(|keys| {
            let names = Vec::from_iter(keys.iter().map(|key| bucket.address.name_of(key)));
            let deleted = bucket.retry_policy.once(bucket.service.delete_together(&names));
            bucket.runtime.block_on(deleted).unwrap_or(false)
        })
    }

    fn sweep(&self, age: Duration, is_ours: &(dyn Fn(&str) -> bool + Sync)) -> Result<usize> {
        let bucket = &self.bucket;
        let prefix = &bucket.address.prefix;
        bucket.wait("clean", prefix, async {
            let mut abandoned = bucket
                .pages(prefix, usize::MAX, |token| bucket.service.unfinished_page(prefix, token))
                .await?;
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
