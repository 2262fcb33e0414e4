//! SeaweedFS, as an S3 service.

use std::fs;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};

use aws_sdk_s3::config::retry::RetryConfig;
use aws_sdk_s3::config::{BehaviorVersion, Credentials, Region, RequestChecksumCalculation};
use aws_sdk_s3::error::DisplayErrorContext;
use aws_sdk_s3::{Client, Config};
use serde_json::json;
use tempfile::TempDir;

use super::message::put;
use super::{Server, TestStore, new_bucket_name, shared};
use crate::client::RUNTIME;
use crate::{Command, Port, Process, tools, wait_until};

const PORT_FLAGS: [&str; 8] = [
    "-s3.port",
    "-s3.port.grpc",
    "-master.port",
    "-master.port.grpc",
    "-volume.port",
    "-volume.port.grpc",
    "-filer.port",
    "-filer.port.grpc",
];
const S3: usize = 0;
const FILER: usize = 6;

pub struct Seaweed {
    _process: Process,
    ports: [Port; PORT_FLAGS.len()],
    _directory: TempDir,
    client: Client,
}

impl Seaweed {
    /// An `AWS_ACCESS_KEY_ID` that may read, list and write, but neither delete nor abort.
    pub const APPEND_ONLY: &str = "append-only";
    const ADMIN: &str = "admin";
    /// Of both users.
    pub const SECRET: &str = "s3-secret-of-the-tests";

    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Seaweed>> = Mutex::new(Weak::new());
        shared(&RUNNING, Self::start)
    }

    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let ports = PORT_FLAGS.map(|_| Port::reserve());
        let users = directory.path().join("s3.json");
        fs::write(&users, Self::users().to_string()).unwrap();
        let mut process = Command::new(tools::path("seaweedfs", "weed"))
            .words("server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -filer -s3")
            .words("-master.volumeSizeLimitMB=256 -volume.max=100 -volume.minFreeSpace=0 -s3.port.iceberg=0")
            // So that the settings below need no volume.
            .arg("-filer.saveToFilerLimit=200")
            .args(PORT_FLAGS.iter().zip(&ports).map(|(flag, port)| format!("{flag}={port}")))
            .flag("-dir", directory.path())
            .flag("-filer.localSocket", directory.path().join("f.sock"))
            .flag("-s3.localSocket", directory.path().join("s.sock"))
            .flag("-s3.config", users)
            .spawn();
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .credentials_provider(Credentials::new(Self::ADMIN, Self::SECRET, None, None, "tests"))
            .region(Region::from_static("us-east-1"))
            .endpoint_url(format!("http://{}", ports[S3].address()))
            .force_path_style(true)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .retry_config(RetryConfig::disabled());
        let client = Client::from_conf(config.build());
        // For its first 15 s the master makes only one set of volumes, so all buckets have to share that.
        let rules = json!({"locations": [{"locationPrefix": "/buckets/", "collection": "all"}]}).to_string();
        wait_until("SeaweedFS takes its settings", || {
            process.assert_running();
            put(ports[FILER].address(), "/etc/seaweedfs/filer.conf", &rules)
        });
        wait_until("SeaweedFS stores an object", || {
            process.assert_running();
            let _ = RUNTIME.block_on(client.create_bucket().bucket("probe").send());
            let probe = client.put_object().bucket("probe").key("probe").body(vec![0; 4096].into());
            RUNTIME.block_on(probe.send()).map_err(|error| DisplayErrorContext(error).to_string())
        });
        Self { _process: process, ports, _directory: directory, client }
    }

    fn users() -> serde_json::Value {
        let keys = |name: &str| json!([{"accessKey": name, "secretKey": Self::SECRET}]);
        let policy = json!({"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Action": "s3:*", "Resource": "*"},
            {"Effect": "Deny", "Action": ["s3:DeleteObject", "s3:AbortMultipartUpload"], "Resource": "*"},
        ]});
        json!({
            "policies": [{"name": "no-delete", "content": policy.to_string()}],
            "identities": [
                {"name": Self::ADMIN, "credentials": keys(Self::ADMIN), "actions": ["Admin", "Read", "Write", "List"]},
                {"name": Self::APPEND_ONLY, "credentials": keys(Self::APPEND_ONLY), "policyNames": ["no-delete"]},
            ],
        })
    }

    /// An empty store in a new bucket.
    pub fn store(self: Arc<Self>, object_lock: bool) -> TestStore {
        let bucket = new_bucket_name();
        self.call(|s3| {
            s3.create_bucket()
                .bucket(&bucket)
                .set_object_lock_enabled_for_bucket(object_lock.then_some(true))
                .send()
        });
        let credentials = [("AWS_ACCESS_KEY_ID", Self::ADMIN), ("AWS_SECRET_ACCESS_KEY", Self::SECRET)];
        TestStore::new(Server::S3(self), bucket, &credentials)
    }

    /// A request by the administrator, past the product.
    #[track_caller]
    pub fn call<T, E: std::error::Error, F>(&self, request: impl FnOnce(&Client) -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        self.try_call(request).unwrap()
    }

    pub fn try_call<T, E: std::error::Error, F>(
        &self,
        request: impl FnOnce(&Client) -> F,
    ) -> Result<T, String>
    where
        F: Future<Output = Result<T, E>>,
    {
        RUNTIME.block_on(request(&self.client)).map_err(|error| DisplayErrorContext(error).to_string())
    }

    pub(super) fn unfinished_uploads(&self, bucket: &str) -> Vec<String> {
        let reply = self.call(|s3| s3.list_multipart_uploads().bucket(bucket).send());
        let mut names: Vec<String> = reply.uploads().iter().filter_map(|upload| upload.key.clone()).collect();
        names.sort();
        names
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.ports[S3].address()
    }
}

impl Drop for Seaweed {
    /// The server puts a socket into `/tmp` for each gRPC port, and a killed one leaves them there.
    fn drop(&mut self) {
        for (part, port) in
            ["s3", "master", "volume", "filer"].iter().zip(self.ports.iter().skip(1).step_by(2))
        {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
        }
    }
}
