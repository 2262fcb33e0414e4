//! `gs://` and `az://`, through the object_store crate.

pub(crate) mod azure;
mod azure_requests;
mod failure;
pub(crate) mod google;
mod google_listing;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    Attribute, Certificate, ClientOptions, GetOptions, GetRange, ObjectStore, ObjectStoreExt, PutMode,
    RetryConfig,
};
use std::time::SystemTime;

use self::azure_requests::Blobs;
use crate::remote::{Body, Failure, Page, Reply, Role, Service, describe, read_authorities};
use crate::{Environment, Object, Options};

/// What S3 and Google send at most. Azure's 5,000 could take longer than a request may.
const PAGE_SIZE: usize = 1000;

pub(crate) struct Cloud<S> {
    store: S,
    /// Only on Azure.
    blobs: Option<Blobs>,
}

impl<S: ObjectStore + MultipartStore + PaginatedListStore> Service for Cloud<S> {
    async fn put_new(&self, name: &str, content: Bytes, _role: Role) -> Reply<()> {
        self.store.put_opts(&path(name)?, content.into(), PutMode::Create.into()).await?;
        Ok(())
    }

    async fn begin(&self, name: &str) -> Reply<String> {
        Ok(self.store.create_multipart(&path(name)?).await?)
    }

    async fn put_part(&self, name: &str, upload: &str, index: usize, content: Bytes) -> Reply<String> {
        Ok(self.store.put_part(&path(name)?, &upload.to_owned(), index, content.into()).await?.content_id)
    }

    async fn complete(&self, name: &str, upload: &str, receipts: &[String]) -> Reply<()> {
        let parts = receipts.iter().map(|receipt| PartId { content_id: receipt.clone() }).collect();
        self.store.complete_multipart(&path(name)?, &upload.to_owned(), parts).await?;
        Ok(())
    }

    async fn abort(&self, name: &str, upload: &str) -> Reply<()> {
        Ok(self.store.abort_multipart(&path(name)?, &upload.to_owned()).await?)
    }

    async fn get(&self, name: &str, start: u64, end: Option<u64>) -> Reply<Body> {
        let range = match end {
            Some(end) => Some(GetRange::Bounded(start..end)),
            None => (start > 0).then_some(GetRange::Offset(start)),
        };
        let reply = self.store.get_opts(&path(name)?, GetOptions { range, ..GetOptions::default() }).await?;
        Ok(Body {
            start: reply.range.start,
            length: reply.range.end.saturating_sub(reply.range.start),
            etag: reply.meta.e_tag.clone(),
            chunks: reply.into_stream().map_err(Failure::from).boxed(),
        })
    }

    async fn size(&self, name: &str) -> Reply<u64> {
        Ok(self.store.head(&path(name)?).await?.size)
    }

    async fn modified(&self, name: &str) -> Reply<Option<SystemTime>> {
        Ok(Some(self.store.head(&path(name)?).await?.last_modified.into()))
    }

    async fn tag(&self, name: &str, tag: &str) -> Reply<Option<String>> {
        if let Some(blobs) = &self.blobs {
            return blobs.tag(name, tag).await;
        }
        let head =
            self.store.get_opts(&path(name)?, GetOptions { head: true, ..GetOptions::default() }).await?;
        Ok(head.attributes.get(&Attribute::Metadata(tag.to_owned().into())).map(|value| value.to_string()))
    }

    async fn list_page(&self, prefix: &str, token: Option<String>) -> Reply<Page<Object>> {
        let options = PaginatedListOptions {
            page_token: token,
            max_keys: Some(PAGE_SIZE),
            ..PaginatedListOptions::default()
        };
        let page =
            self.store.list_paginated(Some(prefix).filter(|prefix| !prefix.is_empty()), options).await?;
        let objects = page.result.objects.into_iter();
        Ok(Page {
            items: objects.map(|object| Object { key: object.location.into(), size: object.size }).collect(),
            next: page.page_token.filter(|token| !token.is_empty()),
        })
    }

    async fn delete(&self, name: &str) -> Reply<()> {
        match &self.blobs {
            Some(blobs) => blobs.delete(name).await,
            None => Ok(self.store.delete(&path(name)?).await?),
        }
    }
}

/// Unlike `Path::from`, this escapes nothing, so an object has the same name in every store.
fn path(name: &str) -> Reply<Path> {
    Path::parse(name).map_err(|error| Failure::permanent(error.to_string()))
}

/// `remote` does the retries, and has to know of every repeated request.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn client_options(options: &Options, endpoint: Option<&str>) -> Result<ClientOptions, String> {
    let mut client = ClientOptions::new()
        .with_timeout_disabled()
        .with_connect_timeout(options.timeout)
        .with_allow_http(endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")));
    if let Some(ca_file) = &options.ca_file {
        let authorities = Certificate::from_pem_bundle(&read_authorities(ca_file)?);
        for authority in authorities.map_err(|error| describe(&error))? {
            client = client.with_root_certificate(authority);
        }
    }
    Ok(client)
}

/// The variables that start with `prefix` and name one of the crate's settings.
fn settings<K: std::str::FromStr>(variables: &Environment, prefix: &str) -> Vec<(K, String)> {
    (variables.0.keys())
        .filter(|name| name.starts_with(prefix))
        .filter_map(|name| Some((name.to_ascii_lowercase().parse().ok()?, variables.get(name)?.to_owned())))
        .collect()
}

/// Without static credentials the crate turns to the host's metadata service.
fn require_static_credentials(
    options: &Options,
    variables: &Environment,
    names: &[&str],
) -> Result<(), String> {
    if options.environment.is_some() && names.iter().all(|name| variables.get(name).is_none()) {
        return Err("the given environment has no static credentials".to_owned());
    }
    Ok(())
}
