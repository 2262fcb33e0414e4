//! A blocking etcd client.

use std::fs;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmType, Certificate, Channel, CompactionOptions, ConnectOptions, DeleteOptions, Error,
    GetOptions, GetResponse, HashKvResponse, KeyValue, PutOptions, ResponseHeader, StatusResponse,
    TlsOptions, Txn, TxnResponse,
};
use tokio::runtime::Runtime;
use tonic::transport::Endpoint;
use tonic::{Code, Status};

use crate::{Access, PATIENCE, wait_until};

pub(crate) const AUTH_IS_OFF: &str = "authentication is not enabled";
const STALE_TOKEN: &str = "revision of auth store is old";

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
});

/// Runs `future` on the harness's runtime, for at most `deadline`.
pub fn block_on<T>(deadline: Duration, future: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let result = RUNTIME.block_on(async { tokio::time::timeout(deadline, future).await });
    result.unwrap_or_else(|_| Err(Status::deadline_exceeded(format!("no answer within {deadline:?}")).into()))
}

/// Talks to one endpoint at a time, and goes on to the next when that one is unavailable.
/// With a single endpoint it keeps its login token across restarts, as an application would.
///
/// Calls wait out elections and restarts by trying again, so a write may then be applied twice.
/// Any other error fails the test; [`Client::try_call`] returns it instead.
pub struct Client {
    access: Access,
    deadline: Duration,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    endpoint: usize,
    connection: Option<etcd_client::Client>,
}

impl Client {
    pub(crate) fn new(access: Access) -> Self {
        Self { access, deadline: Duration::from_secs(15), link: Mutex::default() }
    }

    /// How long one try may take.
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Any request of the async client: `client.call("revoke", async |mut etcd| etcd.lease_revoke(id).await)`.
    #[track_caller]
    pub fn call<T>(&self, what: &str, request: impl AsyncFn(etcd_client::Client) -> Result<T, Error>) -> T {
        let endpoints = &self.access.endpoints;
        let answer = wait_until(&format!("{endpoints:?} answers {what}"), || match self.try_call(&request) {
            Err(error) if is_transient(&error) => Err(error),
            answer => Ok(answer),
        });
        match answer {
            Ok(value) => value,
            Err(error) => panic!("{what} failed on {endpoints:?}: {error}"),
        }
    }

    /// One try, which includes connecting and logging in.
    pub fn try_call<T>(
        &self,
        request: impl AsyncFnOnce(etcd_client::Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let answer = self.connection().and_then(|etcd| block_on(self.deadline, request(etcd)));
        let endpoints = self.access.endpoints.len();
        if let Err(error) = &answer
            && (says(error, STALE_TOKEN) || endpoints > 1 && is_transient(error))
        {
            let mut link = self.link.lock().unwrap();
            *link = Link { endpoint: (link.endpoint + 1) % endpoints, connection: None };
        }
        answer
    }

    fn connection(&self) -> Result<etcd_client::Client, Error> {
        let mut link = self.link.lock().unwrap();
        if let Some(etcd) = &link.connection {
            return Ok(etcd.clone());
        }
        let etcd = block_on(self.deadline, connect(&self.access, &self.access.endpoints[link.endpoint]))?;
        Ok(link.connection.insert(etcd).clone())
    }

    /// Returns the revision of the write, as the other writes do.
    #[track_caller]
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> i64 {
        self.put_leased(key, value, 0)
    }

    #[track_caller]
    pub fn put_leased(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, lease: i64) -> i64 {
        let options = Some(PutOptions::new().with_lease(lease));
        let put =
            self.call("put", async |mut etcd| etcd.put(key.as_ref(), value.as_ref(), options.clone()).await);
        revision_in(put.header())
    }

    #[track_caller]
    pub fn delete(&self, key: impl AsRef<[u8]>) -> i64 {
        revision_in(self.call("delete", async |mut etcd| etcd.delete(key.as_ref(), None).await).header())
    }

    #[track_caller]
    pub fn delete_prefix(&self, prefix: impl AsRef<[u8]>) -> i64 {
        let options = Some(DeleteOptions::new().with_prefix());
        let deleted =
            self.call("delete", async |mut etcd| etcd.delete(prefix.as_ref(), options.clone()).await);
        revision_in(deleted.header())
    }

    #[track_caller]
    pub fn txn(&self, txn: Txn) -> TxnResponse {
        self.call("txn", async |etcd| unlimited(&etcd).txn(txn.clone()).await)
    }

    #[track_caller]
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<KeyValue> {
        self.range(key, GetOptions::new()).take_kvs().pop()
    }

    /// The value of `key`, which must be text if it exists.
    #[track_caller]
    pub fn value(&self, key: impl AsRef<[u8]>) -> Option<String> {
        self.get(key).map(|found| found.value_str().unwrap().to_owned())
    }

    #[track_caller]
    pub fn range(&self, key: impl AsRef<[u8]>, options: GetOptions) -> GetResponse {
        self.call("range", async |etcd| unlimited(&etcd).get(key.as_ref(), Some(options.clone())).await)
    }

    #[track_caller]
    pub fn count(&self, prefix: impl AsRef<[u8]>) -> i64 {
        self.range(prefix, GetOptions::new().with_prefix().with_count_only()).count()
    }

    /// The cluster's revision, by a linearizable read: the member has applied it.
    #[track_caller]
    pub fn revision(&self) -> i64 {
        revision_in(self.range("revision", GetOptions::new().with_count_only()).header())
    }

    /// Returns the lease's ID.
    #[track_caller]
    pub fn grant_lease(&self, seconds: i64) -> i64 {
        self.call("lease grant", async |mut etcd| etcd.lease_grant(seconds, None).await).id()
    }

    #[track_caller]
    pub fn revoke_lease(&self, lease: i64) {
        self.call("lease revoke", async |mut etcd| etcd.lease_revoke(lease).await);
    }

    /// Returns when this member has removed the old records.
    #[track_caller]
    pub fn compact(&self, revision: i64) {
        let options = Some(CompactionOptions::new().with_physical());
        self.call_slow("compact", async |mut etcd| etcd.compact(revision, options.clone()).await);
    }

    /// Concerns one member, like `hash_kv` and `status`: use that member's client.
    #[track_caller]
    pub fn defragment(&self) {
        self.call_slow("defragment", async |mut etcd| etcd.defragment().await);
    }

    /// Revision 0 is the member's newest.
    #[track_caller]
    pub fn hash_kv(&self, revision: i64) -> HashKvResponse {
        self.revision();
        self.call_slow("hash", async |mut etcd| etcd.hash_kv(revision).await)
    }

    #[track_caller]
    pub fn status(&self) -> StatusResponse {
        self.call("status", async |mut etcd| etcd.status().await)
    }

    /// Each alarm, with the ID of the member that raised it.
    #[track_caller]
    pub fn alarms(&self) -> Vec<(u64, AlarmType)> {
        let list = self
            .call("alarm list", async |mut etcd| etcd.alarm(AlarmAction::Get, AlarmType::None, None).await);
        list.alarms().iter().map(|alarm| (alarm.member_id(), alarm.alarm())).collect()
    }

    /// The members as this one knows them; it may lag behind a change.
    #[track_caller]
    pub fn members(&self) -> Vec<etcd_client::Member> {
        self.call("member list", async |mut etcd| etcd.member_list().await).members().to_vec()
    }

    #[track_caller]
    fn call_slow<T>(&self, what: &str, request: impl AsyncFn(etcd_client::Client) -> Result<T, Error>) -> T {
        let endpoint = self.link.lock().unwrap().endpoint;
        let link = Mutex::new(Link { endpoint, connection: None });
        Self { access: self.access.clone(), deadline: self.deadline.max(PATIENCE), link }.call(what, request)
    }
}

async fn connect(access: &Access, url: &str) -> Result<etcd_client::Client, Error> {
    let mut endpoint = Endpoint::from_shared(url.to_owned())?;
    if let Some(ca) = &access.ca {
        let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(fs::read(ca)?));
        if let Some(identity) = &access.identity {
            tls = tls.identity(etcd_client::Identity::from_pem(
                fs::read(&identity.cert)?,
                fs::read(&identity.key)?,
            ));
        }
        endpoint = endpoint.tls_config(tls)?;
    }
    let channel = Channel::Tonic(endpoint.connect().await?);
    let options = ConnectOptions::default().with_auto_token_refresh(true);
    let mut etcd = etcd_client::Client::from_channel(channel, Some(options)).await?;
    match etcd.update_user(access.login.map(|login| (login.user.into(), login.password.into()))).await {
        // etcdctl carries on too.
        Err(error) if !says(&error, AUTH_IS_OFF) => Err(error),
        _ => Ok(etcd),
    }
}

fn unlimited(etcd: &etcd_client::Client) -> etcd_client::KvClient {
    etcd.kv_client().max_decoding_message_size(usize::MAX)
}

pub(crate) fn revision_in(header: Option<&ResponseHeader>) -> i64 {
    header.expect("etcd sent no header").revision()
}

pub(crate) fn says(error: &Error, text: &str) -> bool {
    matches!(error, Error::GRpcStatus(status) if status.message().contains(text))
}

fn is_transient(error: &Error) -> bool {
    const PASSING: [&str; 5] =
        ["context deadline exceeded", "proposal dropped", "server stopped", "for learner", STALE_TOKEN];
    match error {
        Error::TransportError(_) => true,
        Error::GRpcStatus(status) => {
            matches!(status.code(), Code::Unavailable | Code::DeadlineExceeded | Code::Cancelled)
                // Only a status that stands for a broken connection has a source.
                || std::error::Error::source(status).is_some()
                || PASSING.iter().any(|text| says(error, text))
        }
        _ => false,
    }
}
