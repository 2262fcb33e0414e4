//! MinIO and Garage, as further S3 services. Only `make test-full` fetches them.

use std::fs;
use std::net::SocketAddr;
use std::process::ChildStdin;
use std::sync::{Arc, LazyLock};

use aws_sdk_s3::Client;
use tempfile::TempDir;

use super::{Server, TestStore, new_bucket_name, s3_client};
use crate::client::RUNTIME;
use crate::{Command, Port, Process, tools, wait_until};

/// In the only form that Garage takes.
const KEY: &str = "GK0123456789abcdef01234567";
const SECRET: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e70123";

pub struct OtherS3 {
    _janitor: ChildStdin,
    /// The first is the S3 API's.
    ports: Vec<Port>,
    client: Client,
    /// MinIO lists the uploads of one name, or else those of all buckets.
    lists_uploads: bool,
}

impl OtherS3 {
    /// The one key of MinIO's built-in KMS.
    pub const KMS_KEY: &str = "etcd";

    pub fn minio() -> Arc<Self> {
        static RUNNING: LazyLock<Arc<OtherS3>> = LazyLock::new(|| Arc::new(OtherS3::start_minio()));
        RUNNING.clone()
    }

    pub fn garage() -> Arc<Self> {
        static RUNNING: LazyLock<Arc<OtherS3>> = LazyLock::new(|| Arc::new(OtherS3::start_garage()));
        RUNNING.clone()
    }

    fn start_minio() -> Self {
        let (directory, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let process = Command::new(tools::path("minio", "minio"))
            .arg("server")
            .flag("--address", port.address().to_string())
            .arg(directory.path())
            .envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)])
            .envs(["MINIO_BROWSER", "MINIO_UPDATE", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")))
            .env("MINIO_KMS_SECRET_KEY", format!("{}:{}=", Self::KMS_KEY, "A".repeat(43)))
            .spawn();
        Self { lists_uploads: false, ..Self::serving(process, directory, vec![port]) }
    }

    fn start_garage() -> Self {
        let (directory, ports) = (tempfile::tempdir().unwrap(), vec![Port::reserve(), Port::reserve()]);
        let (root, api, rpc) = (directory.path().display(), ports[0].address(), ports[1].address());
        let config = format!(
            r#"metadata_dir = "{root}/meta"
            data_dir = "{root}/data"
            db_engine = "sqlite"
            replication_factor = 1
            rpc_bind_addr = "{rpc}"
            rpc_public_addr = "{rpc}"
            rpc_secret = "{SECRET}"
            s3_api = {{ s3_region = "us-east-1", api_bind_addr = "{api}" }}"#
        );
        fs::write(directory.path().join("garage.toml"), config).unwrap();
        let garage = Command::new(tools::path("garage", "garage"))
            .flag("--config", directory.path().join("garage.toml"))
            .env("RUST_LOG", "warn");
        let mut process = garage.clone().arg("server").spawn();
        let run = |words: &str| garage.clone().words(words).run();
        wait_until("Garage answers", || {
            process.assert_running();
            run("status").status.success()
        });
        let node = run("node id --quiet").ok().stdout;
        run(&format!("layout assign --zone test --capacity 10G {}", &node[..16])).ok();
        run("layout apply --version 1").ok();
        run(&format!("key import --yes {KEY} {SECRET}")).ok();
        run(&format!("key allow --create-bucket {KEY}")).ok();
        Self::serving(process, directory, ports)
    }

    fn serving(mut process: Process, directory: TempDir, ports: Vec<Port>) -> Self {
        let client = s3_client::new(ports[0].address(), KEY, SECRET);
        wait_until("the S3 service makes a bucket", || {
            process.assert_running();
            RUNTIME.block_on(client.create_bucket().bucket(new_bucket_name()).send()).is_ok()
        });
        Self { _janitor: process.keep_until_exit(&[directory.keep()]), ports, client, lists_uploads: true }
    }

    /// An empty store in a new bucket.
    pub fn store(self: Arc<Self>, object_lock: bool) -> TestStore {
        let bucket = new_bucket_name();
        let create = self.client.create_bucket().bucket(&bucket);
        RUNTIME
            .block_on(create.set_object_lock_enabled_for_bucket(object_lock.then_some(true)).send())
            .unwrap();
        TestStore::new(
            Server::OtherS3(self),
            bucket,
            &[("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", SECRET)],
        )
    }

    /// What the server itself says of an object.
    pub fn head(&self, store: &TestStore, key: &str) -> aws_sdk_s3::operation::head_object::HeadObjectOutput {
        let head = self.client.head_object().bucket(&store.bucket).key(format!("{}/{key}", store.prefix));
        RUNTIME.block_on(head.send()).unwrap()
    }

    pub(super) fn unfinished_uploads(&self, bucket: &str) -> Option<Vec<String>> {
        self.lists_uploads.then(|| s3_client::unfinished_uploads(&self.client, bucket))
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.ports[0].address()
    }
}
