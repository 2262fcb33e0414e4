//! Stores to back up to: a directory, SeaweedFS for S3, Azurite for Azure, and a fake of Google's XML API.
//!
//! `let store = Backend::S3.store(); product().envs(store.variables())`

mod azurite;
mod fault_proxy;
mod gcs_fake;
mod listener;
mod message;
mod other_s3;
mod s3_client;
mod seaweed;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use etcdplus_storage::{Environment, Options, Store};
use tempfile::TempDir;

pub use self::azurite::Azurite;
pub use self::fault_proxy::{ALWAYS, FaultProxy, HttpFault};
pub use self::gcs_fake::GcsFake;
pub use self::message::{Request, Step};
pub use self::other_s3::OtherS3;
pub use self::seaweed::Seaweed;
use crate::client::RUNTIME;

/// Where in its bucket a new store lies.
pub const PREFIX: &str = "site/etcd";
/// The smallest that the providers allow, so that tests reach several parts with little data.
pub const PART_SIZE: usize = 5 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Directory,
    S3,
    Azure,
    Gcs,
    Minio,
    Garage,
}

impl Backend {
    /// One of each kind of store.
    pub const ALL: [Self; 4] = [Self::Directory, Self::S3, Self::Azure, Self::Gcs];

    /// An empty store in a new bucket. The tests of one binary share each server but the fake.
    pub fn store(self) -> TestStore {
        match self {
            Self::Directory => {
                let directory = tempfile::tempdir().unwrap();
                let root = directory.path().display().to_string();
                TestStore::new(Server::Directory(Arc::new(directory)), root, &[])
            }
            Self::S3 => Seaweed::shared().store(false),
            Self::Minio => OtherS3::minio().store(false),
            Self::Garage => OtherS3::garage().store(false),
            Self::Azure => Azurite::shared().store(),
            Self::Gcs => GcsFake::start().store(),
        }
    }
}

#[derive(Clone)]
enum Server {
    Directory(#[expect(dead_code, reason = "it only has to live")] Arc<TempDir>),
    S3(Arc<Seaweed>),
    OtherS3(Arc<OtherS3>),
    Azure(Arc<Azurite>),
    Gcs(Arc<GcsFake>),
}

/// A store and one way to reach it. It lasts as long as any clone does.
#[derive(Clone)]
pub struct TestStore {
    server: Server,
    /// The bucket or container; for a directory, its path.
    pub bucket: String,
    pub prefix: String,
    /// Scheme, host and port, of the server or of a proxy.
    origin: String,
    credentials: BTreeMap<String, String>,
}

impl TestStore {
    fn new(server: Server, bucket: String, credentials: &[(&str, &str)]) -> Self {
        let credentials = credentials.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let store = Self { server, bucket, prefix: PREFIX.to_owned(), origin: String::new(), credentials };
        let origin = store.address().map(|address| format!("http://{address}")).unwrap_or_default();
        Self { origin, ..store }
    }

    pub fn url(&self) -> String {
        let scheme = match self.server {
            Server::Directory(_) => "",
            Server::S3(_) | Server::OtherS3(_) => "s3://",
            Server::Azure(_) => "az://",
            Server::Gcs(_) => "gs://",
        };
        format!("{scheme}{}/{}", self.bucket, self.prefix).trim_end_matches('/').to_owned()
    }

    /// All that the product needs, `ETCDPLUS_STORE` included.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let origin = self.origin.clone();
        let endpoint = match self.server {
            Server::Directory(_) => None,
            Server::S3(_) | Server::OtherS3(_) => Some(("AWS_ENDPOINT_URL", origin)),
            Server::Azure(_) => Some(("AZURE_STORAGE_ENDPOINT", format!("{origin}/{}", Azurite::ACCOUNT))),
            Server::Gcs(_) => Some(("GOOGLE_BASE_URL", origin)),
        };
        // Should the product ever skip its credentials, it still asks nobody but the test's server.
        let metadata = self.address().into_iter().flat_map(|address| {
            [
                ("GCE_METADATA_HOST", address.to_string()),
                ("GCE_METADATA_IP", address.to_string()),
                ("IDENTITY_ENDPOINT", format!("http://{address}")),
            ]
        });
        let own = [("ETCDPLUS_STORE", self.url()), ("ETCDPLUS_STORE_PART_SIZE", PART_SIZE.to_string())];
        (own.into_iter().chain(endpoint).chain(metadata))
            .map(|(name, value)| (name.to_owned(), value))
            .chain(self.credentials.clone())
            .collect()
    }

    /// These take nothing from the test's own environment.
    pub fn options(&self) -> Options {
        let environment = Some(Environment(self.variables()));
        Options { environment, part_size: PART_SIZE as u64, ..Options::default() }
    }

    /// The result must not outlive `self`.
    pub fn open(&self) -> Arc<dyn Store> {
        self.open_with(|_| {})
    }

    pub fn open_with(&self, change: impl FnOnce(&mut Options)) -> Arc<dyn Store> {
        self.try_open_with(change).unwrap()
    }

    pub fn try_open_with(
        &self,
        change: impl FnOnce(&mut Options),
    ) -> etcdplus_storage::Result<Arc<dyn Store>> {
        let mut options = self.options();
        change(&mut options);
        etcdplus_storage::open(&self.url(), &options, RUNTIME.handle())
    }

    /// Another store in the same bucket.
    pub fn at(&self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self.clone() }
    }

    /// Sets one of the provider's variables. An empty one counts as unset.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut store = self.clone();
        store.credentials.insert(name.to_owned(), value.to_owned());
        store
    }

    /// A new proxy, and this store as seen through it.
    pub fn proxied(&self) -> (FaultProxy, Self) {
        self.behind(FaultProxy::to(self.address().expect("a directory has no server"), None))
    }

    /// As [`Self::proxied`], where the proxy speaks TLS with this certificate.
    pub fn proxied_with_tls(&self, identity: &crate::Identity) -> (FaultProxy, Self) {
        self.behind(FaultProxy::to(self.address().expect("a directory has no server"), Some(identity)))
    }

    fn behind(&self, proxy: FaultProxy) -> (FaultProxy, Self) {
        let store = Self { origin: proxy.origin(), ..self.clone() };
        (proxy, store)
    }

    /// The server's own list of the bucket's unfinished uploads, by full name. Azure and MinIO have none.
    pub fn unfinished_uploads(&self) -> Option<Vec<String>> {
        match &self.server {
            Server::S3(server) => Some(s3_client::unfinished_uploads(&server.client, &self.bucket)),
            Server::OtherS3(server) => server.unfinished_uploads(&self.bucket),
            Server::Gcs(server) => Some(server.unfinished_uploads()),
            Server::Directory(_) | Server::Azure(_) => None,
        }
    }

    /// Gives an object this one tag; on Google, as custom metadata.
    pub fn tag(&self, key: &str, tag: &str, value: &str) {
        let name = format!("{}/{key}", self.prefix);
        match &self.server {
            Server::S3(server) => s3_client::tag(&server.client, &self.bucket, &name, tag, value),
            Server::Azure(server) => server.tag(&self.bucket, &name, tag, value),
            Server::Gcs(server) => server.tag(&name, tag, value),
            Server::Directory(_) | Server::OtherS3(_) => panic!("the harness cannot tag in this store"),
        }
    }

    fn address(&self) -> Option<SocketAddr> {
        match &self.server {
            Server::Directory(_) => None,
            Server::S3(server) => Some(server.address()),
            Server::OtherS3(server) => Some(server.address()),
            Server::Azure(server) => Some(server.address()),
            Server::Gcs(server) => Some(server.address()),
        }
    }
}

fn new_bucket_name() -> String {
    static MADE: AtomicU32 = AtomicU32::new(0);
    format!("bucket-{}", MADE.fetch_add(1, Ordering::Relaxed))
}
