//! `s3://`: Amazon S3 and the services that imitate it.

mod attributes;
mod connect;

use std::collections::HashSet;
use std::time::SystemTime;

use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart, Delete, ObjectIdentifier};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use md5::{Digest, Md5};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use self::attributes::Attributes;
use self::connect::Connection;
use crate::remote::{Body, Failure, Page, Reply, Role, Service, Unfinished, describe};
use crate::{Object, Options};

pub(crate) struct S3 {
    bucket: String,
    attributes: Attributes,
    conditional_writes: bool,
    connection: Connection,
    /// The uploads whose encryption was confirmed when they began. MinIO confirms it only for each part.
    encrypted_uploads: Mutex<HashSet<String>>,
    /// Made on first use, because finding the region may take a request.
    client: OnceCell<Client>,
}

impl S3 {
    pub(crate) fn new(bucket: &str, options: &Options) -> Result<Self, String> {
        // They take no Content-MD5, and list in no order.
        if bucket.ends_with("--x-s3") || bucket.ends_with("--xa-s3") {
            return Err("S3's directory buckets are not supported; use a general purpose bucket".to_owned());
        }
        Ok(Self {
            bucket: bucket.to_owned(),
            attributes: Attributes::new(options)?,
            conditional_writes: options.s3_conditional_writes,
            connection: Connection::new(options)?,
            encrypted_uploads: Mutex::default(),
            client: OnceCell::new(),
        })
    }

    async fn client(&self) -> Reply<&Client> {
        self.client.get_or_try_init(|| Box::pin(self.connection.client())).await
    }

    /// For services that do not say when an upload began.
    async fn first_part_time(&self, name: &str, upload: &str) -> Reply<Option<DateTime>> {
        let request = self.client().await?.list_parts().bucket(&self.bucket).key(name).upload_id(upload);
        match request.max_parts(1).send().await {
            Err(error) if error.code() == Some("NoSuchUpload") => Ok(None),
            reply => Ok(reply?.parts().first().and_then(|part| part.last_modified)),
        }
    }
}

impl Service for S3 {
    const MAY_OVERWRITE: bool = true;

    async fn put_new(&self, name: &str, content: Bytes, role: Role) -> Reply<()> {
        let reply = (self.client().await?.put_object().bucket(&self.bucket).key(name))
            .set_if_none_match(self.conditional_writes.then(|| "*".to_owned()))
            .set_server_side_encryption(self.attributes.encryption())
            .set_ssekms_key_id(self.attributes.kms_key.clone())
            .set_storage_class(self.attributes.class(role))
            .set_object_lock_mode(self.attributes.lock_mode())
            .set_object_lock_retain_until_date(self.attributes.locked_until())
            .content_md5(content_md5(&content))
            .body(content.into())
            .send()
            .await?;
        reply.e_tag().ok_or_else(|| lacks("the object's ETag"))?;
        self.attributes.require_encryption(reply.server_side_encryption())
    }

    async fn require_protection(&self, name: &str, began: SystemTime) -> Reply<()> {
        if self.attributes.lock_mode().is_none() {
            return Ok(());
        }
        let head = self.client().await?.head_object().bucket(&self.bucket).key(name).send().await?;
        self.attributes.require_lock(head.object_lock_mode(), head.object_lock_retain_until_date(), began)
    }

    async fn begin(&self, name: &str) -> Reply<String> {
        let reply = (self.client().await?.create_multipart_upload().bucket(&self.bucket).key(name))
            .set_server_side_encryption(self.attributes.encryption())
            .set_ssekms_key_id(self.attributes.kms_key.clone())
            .set_storage_class(self.attributes.class(Role::Bulk))
            .set_object_lock_mode(self.attributes.lock_mode())
            .set_object_lock_retain_until_date(self.attributes.locked_until())
            .send()
            .await?;
        let upload = reply.upload_id().ok_or_else(|| lacks("an upload ID"))?.to_owned();
        if self.attributes.require_encryption(reply.server_side_encryption()).is_ok() {
            self.encrypted_uploads.lock().insert(upload.clone());
        }
        Ok(upload)
    }

    async fn put_part(&self, name: &str, upload: &str, index: usize, content: Bytes) -> Reply<String> {
        let reply = (self.client().await?.upload_part().bucket(&self.bucket).key(name).upload_id(upload))
            .part_number(index as i32 + 1)
            .content_md5(content_md5(&content))
            .body(content.into())
            .send()
            .await?;
        if !self.encrypted_uploads.lock().contains(upload) {
            self.attributes.require_encryption(reply.server_side_encryption())?;
        }
        reply.e_tag.ok_or_else(|| lacks("the part's ETag"))
    }

    async fn complete(&self, name: &str, upload: &str, receipts: &[String]) -> Reply<()> {
        self.encrypted_uploads.lock().remove(upload);
        let parts = (receipts.iter().zip(1..))
            .map(|(etag, number)| CompletedPart::builder().e_tag(etag).part_number(number).build());
        let request = self.client().await?.complete_multipart_upload().bucket(&self.bucket).key(name);
        let reply = (request.upload_id(upload))
            .multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts.collect())).build())
            .send()
            .await?;
        // The status is sent before the parts are joined, and the SDK takes a 200 with no body for success.
        reply.e_tag.map(drop).ok_or_else(|| Failure::transient("the server did not confirm the upload"))
    }

    async fn abort(&self, name: &str, upload: &str) -> Reply<()> {
        self.encrypted_uploads.lock().remove(upload);
        let request = self.client().await?.abort_multipart_upload().bucket(&self.bucket).key(name);
        match request.upload_id(upload).send().await {
            Err(error) if error.code() != Some("NoSuchUpload") => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn get(&self, name: &str, start: u64, end: Option<u64>) -> Reply<Body> {
        let range = match end {
            Some(end) => Some(format!("bytes={start}-{}", end - 1)),
            None => (start > 0).then(|| format!("bytes={start}-")),
        };
        let reply =
            self.client().await?.get_object().bucket(&self.bucket).key(name).set_range(range).send().await?;
        let start = match &reply.content_range {
            None => Some(0),
            Some(range) => {
                range.trim_start_matches("bytes ").split('-').next().and_then(|start| start.parse().ok())
            }
        };
        let chunks = stream::unfold(reply.body, |mut body| async {
            Some((body.next().await?.map_err(|error| Failure::from_transport(&error)), body))
        });
        Ok(Body {
            start: start.ok_or_else(|| lacks("a valid range"))?,
            length: size_from(reply.content_length)?,
            etag: reply.e_tag,
            chunks: chunks.boxed(),
        })
    }

    async fn size(&self, name: &str) -> Reply<u64> {
        size_from(
            self.client().await?.head_object().bucket(&self.bucket).key(name).send().await?.content_length,
        )
    }

    async fn modified(&self, name: &str) -> Reply<Option<SystemTime>> {
        let head = self.client().await?.head_object().bucket(&self.bucket).key(name).send().await?;
        Ok(head.last_modified.and_then(|time| time.try_into().ok()))
    }

    async fn tag(&self, name: &str, tag: &str) -> Reply<Option<String>> {
        match self.client().await?.get_object_tagging().bucket(&self.bucket).key(name).send().await {
            // Such a service cannot have tagged anything either.
            Err(error) if error.code() == Some("NotImplemented") => Ok(None),
            reply => Ok(reply?.tag_set.into_iter().find(|each| each.key == tag).map(|each| each.value)),
        }
    }

    async fn list_page(&self, prefix: &str, token: Option<String>) -> Reply<Page<Object>> {
        let request = self.client().await?.list_objects_v2().bucket(&self.bucket).prefix(prefix);
        let reply = request.set_continuation_token(token).send().await?;
        // The SDK takes an empty reply for an empty bucket, so the flag that ends a listing has to be there.
        let next = match (reply.is_truncated, reply.next_continuation_token) {
            (Some(false), _) => None,
            (_, Some(next)) if !next.is_empty() => Some(next),
            _ => return Err(lacks("the way to the rest of the listing")),
        };
        let items = reply.contents.unwrap_or_default().into_iter().map(|object| {
            Ok(Object { key: object.key.ok_or_else(|| lacks("a key"))?, size: size_from(object.size)? })
        });
        Ok(Page { items: items.collect::<Reply<_>>()?, next })
    }

    /// Names no version, so under Object Lock it succeeds and only hides the object.
    async fn delete(&self, name: &str) -> Reply<()> {
        self.client().await?.delete_object().bucket(&self.bucket).key(name).send().await?;
        Ok(())
    }

    /// Some services reject the checksum that the SDK sends with this request.
    async fn delete_together(&self, names: &[String]) -> Reply<bool> {
        let objects = names.iter().map(|name| ObjectIdentifier::builder().key(name).build());
        let delete = objects
            .collect::<Result<Vec<_>, _>>()
            .and_then(|objects| Delete::builder().set_objects(Some(objects)).build())
            .map_err(|error| Failure::permanent(error.to_string()))?;
        let reply = self.client().await?.delete_objects().bucket(&self.bucket).delete(delete).send().await?;
        let deleted: HashSet<&str> = reply.deleted().iter().filter_map(|object| object.key()).collect();
        Ok(names.iter().all(|name| deleted.contains(name.as_str())))
    }

    async fn unfinished_page(&self, prefix: &str, token: Option<String>) -> Reply<Page<Unfinished>> {
        let (upload_marker, key_marker) = token.as_deref().and_then(|token| token.split_once('\n')).unzip();
        let marker = |marker: Option<&str>| marker.filter(|marker| !marker.is_empty()).map(str::to_owned);
        let reply = (self.client().await?.list_multipart_uploads().bucket(&self.bucket).prefix(prefix))
            .set_upload_id_marker(marker(upload_marker))
            .set_key_marker(marker(key_marker))
            .send()
            .await?;
        let next = (reply.is_truncated == Some(true)).then(|| {
            let upload = reply.next_upload_id_marker().unwrap_or_default();
            format!("{upload}\n{}", reply.next_key_marker().unwrap_or_default())
        });
        let mut items: Vec<Unfinished> = Vec::new();
        for entry in reply.uploads.unwrap_or_default() {
            let (Some(name), Some(upload)) = (entry.key, entry.upload_id) else { continue };
            let started = match entry.initiated {
                None => self.first_part_time(&name, &upload).await?,
                started => started,
            };
            // An upload of unknown age may be somebody's work in progress.
            if let Some(started) = started.and_then(|started| SystemTime::try_from(started).ok()) {
                items.push(Unfinished { name, upload, started });
            }
        }
        Ok(Page { items, next })
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Self {
        match &error {
            SdkError::ServiceError(reply) => Self::from_reply(
                reply.raw().status().as_u16(),
                reply.err().code().unwrap_or_default(),
                reply.err().message().unwrap_or_default(),
            ),
            SdkError::ConstructionFailure(_) => Self::permanent(describe(&error)),
            _ => Self::from_transport(&error),
        }
    }
}

fn content_md5(content: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(content))
}

fn size_from(size: Option<i64>) -> Reply<u64> {
    size.and_then(|size| size.try_into().ok()).ok_or_else(|| lacks("the object's size"))
}

fn lacks(what: &str) -> Failure {
    Failure::permanent(format!("the server's reply lacks {what}; check that the endpoint is an S3 service"))
}
