//! The harness's own requests to an S3 service.

use std::net::SocketAddr;

use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region, RequestChecksumCalculation};
use aws_sdk_s3::types::{Tag, Tagging};
use aws_sdk_s3::{Client, Config};

use crate::client::RUNTIME;

pub(super) fn new(address: SocketAddr, key: &str, secret: &str) -> Client {
    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .credentials_provider(Credentials::new(key, secret, None, None, "tests"))
        .region(Region::from_static("us-east-1"))
        .endpoint_url(format!("http://{address}"))
        .force_path_style(true)
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .retry_config(RetryConfig::disabled());
    Client::from_conf(config.build())
}

pub(super) fn tag(client: &Client, bucket: &str, name: &str, tag: &str, value: &str) {
    let tags =
        Tagging::builder().tag_set(Tag::builder().key(tag).value(value).build().unwrap()).build().unwrap();
    RUNTIME.block_on(client.put_object_tagging().bucket(bucket).key(name).tagging(tags).send()).unwrap();
}

pub(super) fn unfinished_uploads(client: &Client, bucket: &str) -> Vec<String> {
    let reply = RUNTIME.block_on(client.list_multipart_uploads().bucket(bucket).send()).unwrap();
    let mut names: Vec<String> = reply.uploads().iter().filter_map(|upload| upload.key.clone()).collect();
    names.sort();
    names
}
