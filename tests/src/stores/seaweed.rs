//! SeaweedFS, as an S3 service.

use std::fs;
use std::net::SocketAddr;
use std::process::ChildStdin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::error::DisplayErrorContext;
use serde_json::json;

use super::{Server, TestStore, new_bucket_name, s3_client};
use crate::client::RUNTIME;
use crate::{Command, Port, tools, wait_until};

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

pub struct Seaweed {
    _janitor: ChildStdin,
    ports: [Port; PORT_FLAGS.len()],
    pub(super) client: Client,
}

impl Seaweed {
    /// An `AWS_ACCESS_KEY_ID` that may read, list and write, but neither delete nor abort.
    pub const APPEND_ONLY: &str = "append-only";
    /// These may do only what a bucket policy grants them.
    pub const WITHOUT_RIGHTS: [&str; 2] = ["etcd-backup", "etcd-prune"];
    const ADMIN: &str = "admin";
    /// Of every user.
    pub const SECRET: &str = "s3-secret-of-the-tests";

    pub fn shared() -> Arc<Self> {
        static RUNNING: LazyLock<Arc<Seaweed>> = LazyLock::new(|| Arc::new(Seaweed::start()));
        RUNNING.clone()
    }

    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let ports = PORT_FLAGS.map(|_| Port::reserve());
        let users = directory.path().join("s3.json");
        fs::write(&users, Self::users().to_string()).unwrap();
        let mut process = Command::new(tools::path("seaweedfs", "weed"))
            .words("server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -filer -s3")
            .words("-master.volumeSizeLimitMB=256 -volume.max=1000 -volume.minFreeSpace=0 -s3.port.iceberg=0")
            .args(PORT_FLAGS.iter().zip(&ports).map(|(flag, port)| format!("{flag}={port}")))
            .flag("-dir", directory.path())
            .flag("-filer.localSocket", directory.path().join("f.sock"))
            .flag("-s3.localSocket", directory.path().join("s.sock"))
            .flag("-s3.config", users)
            // Each bucket would otherwise start with seven volumes.
            .env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1")
            .spawn();
        let client = s3_client::new(ports[0].address(), Self::ADMIN, Self::SECRET);
        // After the first write, the master holds all others back until it is 15 s old.
        for _ in 0..2 {
            wait_until("SeaweedFS stores an object", || {
                process.assert_running();
                let probe = async {
                    let _ = client.create_bucket().bucket("probe").send().await;
                    client.put_object().bucket("probe").key("probe").body(vec![0].into()).send().await.is_ok()
                };
                RUNTIME
                    .block_on(async { tokio::time::timeout(Duration::from_secs(5), probe).await == Ok(true) })
            });
        }
        // The server puts a socket into /tmp for each gRPC port.
        let grpc = ["s3", "master", "volume", "filer"].iter().zip(ports.iter().skip(1).step_by(2));
        let sockets = grpc.map(|(part, port)| format!("/tmp/seaweedfs-{part}-grpc-{port}.sock").into());
        let files = Vec::from_iter(sockets.chain([directory.keep()]));
        Self { _janitor: process.keep_until_exit(&files), ports, client }
    }

    fn users() -> serde_json::Value {
        let keys = |name: &str| json!([{"accessKey": name, "secretKey": Self::SECRET}]);
        json!({"identities": [
            {"name": Self::WITHOUT_RIGHTS[0], "credentials": keys(Self::WITHOUT_RIGHTS[0])},
            {"name": Self::WITHOUT_RIGHTS[1], "credentials": keys(Self::WITHOUT_RIGHTS[1])},
            {"name": Self::ADMIN, "credentials": keys(Self::ADMIN), "actions": ["Admin"]},
            {"name": Self::APPEND_ONLY, "credentials": keys(Self::APPEND_ONLY), "actions": ["Read", "Write", "List"]},
        ]})
    }

    /// SeaweedFS ignores policies in its file of users, and takes a principal only as a bare string.
    fn bucket_policy(bucket: &str) -> serde_json::Value {
        json!({"Version": "2012-10-17", "Statement": [{
            "Effect": "Deny",
            "Principal": format!("arn:aws:iam::*:user/{}", Self::APPEND_ONLY),
            "Action": ["s3:DeleteObject", "s3:AbortMultipartUpload"],
            "Resource": format!("arn:aws:s3:::{bucket}/*"),
        }]})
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
        self.call(|s3| {
            s3.put_bucket_policy().bucket(&bucket).policy(Self::bucket_policy(&bucket).to_string()).send()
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

    pub(super) fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }
}
