//! A connection to one member, and the calls that only read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, Client, GetOptions};
use secrecy::ExposeSecret;
use serde::Serialize;
use tokio::runtime::Runtime;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::diagnosis;
use super::transport::Transport;
use super::{Connector, Login};
use crate::database::{Alarm, KvHash, Member};
use crate::release::Version;
use crate::{Error, Id, Result, parallel};

/// For calls that read or rewrite the whole database. Keep-alive pings notice a dead member sooner.
pub(super) const SCAN_TIMEOUT: Duration = Duration::from_secs(600);

/// What a member says about itself. It needs no quorum to say it.
#[derive(Debug, Clone, Serialize)]
pub struct MemberStatus {
    pub member_id: Id,
    pub cluster_id: Id,
    pub version: Version,
    pub storage_version: Option<Version>,
    pub leader: Option<Id>,
    pub is_learner: bool,
    pub revision: i64,
    pub raft_term: u64,
    /// The last entry that it knows to be committed.
    pub raft_index: u64,
    pub raft_applied_index: u64,
    pub db_size: u64,
    pub db_size_in_use: u64,
    pub db_size_quota: Option<u64>,
    /// Set while etcd's own downgrade is under way.
    pub downgrade_target: Option<Version>,
}

impl MemberStatus {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.member_id)
    }
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) endpoint: String,
    pub(super) runtime: &'static Runtime,
    pub(super) transport: Transport,
    client: Client,
    has_answered: Arc<AtomicBool>,
    has_logged_in: Arc<AtomicBool>,
}

impl Connector {
    /// Only dials. Logging in needs a quorum, so it waits until a call asks for it.
    pub(crate) fn connect(&self, endpoint: &str) -> Result<Connection> {
        self.open(endpoint, true)
    }

    /// A connection that stays broken once it breaks, so that all its answers come from one etcd process.
    pub(crate) fn connect_once(&self, endpoint: &str) -> Result<Connection> {
        self.open(endpoint, false)
    }

    fn open(&self, endpoint: &str, redials: bool) -> Result<Connection> {
        let runtime = parallel::runtime()?;
        let transport = Transport { connector: self.clone(), endpoint: self.parse(endpoint)? };
        let client = runtime.block_on(async {
            match transport.channel(redials).await {
                Ok(channel) => self.client_over(channel).await,
                Err(error) if transport.endpoint.uses_tls => {
                    Err(diagnosis::explain_connection(&transport, diagnosis::cannot_connect(&error)).await)
                }
                Err(error) => {
                    Err(diagnosis::cannot_connect(&error).next("check that etcd runs and listens there"))
                }
            }
        });
        let client = client.map_err(|error| error.about(endpoint))?;
        Ok(Connection {
            endpoint: endpoint.to_owned(),
            runtime,
            transport,
            client,
            has_answered: Arc::default(),
            has_logged_in: Arc::default(),
        })
    }

    async fn client_over(&self, channel: tonic::transport::Channel) -> Result<Client> {
        let channel = match &self.options.login {
            Some(Login::Token(token)) => {
                let token: hyper::header::HeaderValue = token
                    .expose_secret()
                    .parse()
                    .map_err(|_| Error::usage("the token holds characters that no token has"))?;
                let with_token = move |mut request: hyper::Request<tonic::body::Body>| {
                    request.headers_mut().insert("token", token.clone());
                    request
                };
                etcd_client::Channel::Custom(BoxCloneSyncService::new(
                    channel.map_request(with_token).map_err(Into::into),
                ))
            }
            _ => etcd_client::Channel::Tonic(channel),
        };
        Client::from_channel(channel, None).await.map_err(Error::failed)
    }
}

impl Connection {
    /// Runs a call under a deadline. If it lacks a valid token, logs in and runs it once more.
    pub(super) fn call_within<T, F>(
        &self,
        name: &str,
        limit: Duration,
        request: impl Fn(Client) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let outcome = self.runtime.block_on(async {
            let mut reply = self.attempt(name, limit, request(self.client.clone())).await?;
            if reply.as_ref().is_err_and(wants_login) && self.log_in().await? {
                self.has_logged_in.store(true, Ordering::Relaxed);
                reply = self.attempt(name, limit, request(self.client.clone())).await?;
            }
            reply.map_err(|error| diagnosis::explain_call(name, &error))
        });
        outcome.map_err(|error| error.about(&self.endpoint))
    }

    pub(super) fn call<T, F>(&self, name: &str, request: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        self.call_within(name, self.transport.connector.command_timeout(), request)
    }

    /// The outer error is that etcd did not answer, the inner one that it refused.
    async fn attempt<T>(
        &self,
        name: &str,
        limit: Duration,
        request: impl Future<Output = Result<T, etcd_client::Error>>,
    ) -> Result<Result<T, etcd_client::Error>> {
        let symptom = match tokio::time::timeout(limit, request).await {
            Ok(Err(error)) if diagnosis::is_transport_failure(&error) => {
                diagnosis::explain_call(name, &error)
            }
            Ok(reply) => {
                self.has_answered.store(true, Ordering::Relaxed);
                return Ok(reply);
            }
            Err(_) => {
                Error::failed(format!("{name} got no answer within {}", humantime::format_duration(limit)))
            }
        };
        match self.has_answered.load(Ordering::Relaxed) {
            true => Err(symptom),
            false => Err(diagnosis::explain_connection(&self.transport, symptom).await),
        }
    }

    /// Returns whether there is a password to log in with. All clones of the client share the token.
    async fn log_in(&self) -> Result<bool> {
        let Some(Login::Password { user, password }) = &self.transport.connector.options.login else {
            return Ok(false);
        };
        let mut client = self.client.clone();
        let login = client.update_user(Some((user.clone(), password.expose_secret().to_owned())));
        let name = format!("logging in as {user}");
        let reply = self.attempt(&name, self.transport.connector.command_timeout(), login).await;
        reply
            .map_err(|error| error.next("a password login needs a quorum; a client certificate does not"))?
            .map(|()| true)
            .map_err(|error| diagnosis::explain_call(&name, &error))
    }

    pub(crate) fn status(&self) -> Result<MemberStatus> {
        let reply = self.call("Status", |mut client| async move { client.status().await })?.0;
        let header = reply.header.unwrap_or_default();
        let size = |bytes: i64| u64::try_from(bytes).unwrap_or(0);
        Ok(MemberStatus {
            member_id: Id(header.member_id),
            cluster_id: Id(header.cluster_id),
            version: reply.version.parse().map_err(|why: String| Error::failed(why).about(&self.endpoint))?,
            storage_version: reply.storage_version.parse().ok(),
            leader: Some(Id(reply.leader)).filter(|leader| leader.0 != 0),
            is_learner: reply.is_learner,
            revision: header.revision,
            raft_term: reply.raft_term,
            raft_index: reply.raft_index,
            raft_applied_index: reply.raft_applied_index,
            db_size: size(reply.db_size),
            db_size_in_use: size(reply.db_size_in_use),
            db_size_quota: Some(size(reply.db_size_quota)).filter(|&quota| quota > 0),
            downgrade_target: reply
                .downgrade_info
                .filter(|info| info.enabled)
                .and_then(|info| info.target_version.parse().ok()),
        })
    }

    /// Proves that this member is part of a quorum and has applied every acknowledged write.
    pub(crate) fn linearizable_revision(&self) -> Result<i64> {
        let read = self.call("a linearizable read", |mut client| async move {
            client.get("health", Some(GetOptions::new().with_count_only())).await
        });
        match read {
            Ok(reply) => Ok(reply.0.header.unwrap_or_default().revision),
            Err(error) if is_answer_to_a_read(&error) => self.status().map(|status| status.revision),
            Err(error) => Err(error),
        }
    }

    /// Whether etcd knows who we are, or does not ask. It tries a read that needs no quorum.
    pub(super) fn accepts_login(&self) -> bool {
        let read = self.call("a local read", |mut client| async move {
            client.get("health", Some(GetOptions::new().with_count_only().with_serializable())).await
        });
        read.err().is_none_or(|error| is_answer_to_a_read(&error))
    }

    /// As this member knows them.
    pub(crate) fn members(&self) -> Result<Vec<Member>> {
        let reply = self.call("MemberList", |mut client| async move { client.member_list().await })?;
        let mut members: Vec<Member> = reply.0.members.into_iter().map(member_from).collect();
        members.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        Ok(members)
    }

    /// Needs a quorum.
    pub(crate) fn alarms(&self) -> Result<Vec<Alarm>> {
        let reply = self.call("listing alarms", |mut client| async move {
            client.alarm(AlarmAction::Get, AlarmType::None, None).await
        })?;
        Ok(reply.0.alarms.iter().map(|alarm| Alarm::new(alarm.member_id, alarm.alarm)).collect())
    }

    /// HashKV at a revision that this member has reached.
    pub(crate) fn hash_at(&self, revision: i64) -> Result<KvHash> {
        let ask = |at: i64| {
            self.call_within("HashKV", SCAN_TIMEOUT, |mut client| async move { client.hash_kv(at).await })
        };
        // At the compaction point, 3.4 refuses a named revision and later minors answer from a cache.
        // Revision 0 has neither problem, and is exact if nothing was written meanwhile.
        let current = (self.status()?.revision == revision).then(|| ask(0)).transpose()?;
        let reply = match current
            .filter(|reply| reply.header().is_some_and(|header| header.revision() == revision))
        {
            Some(reply) => reply.0,
            None => ask(revision)?.0,
        };
        Ok(KvHash { hash: reply.hash, revision, compact_revision: reply.compact_revision.max(0) })
    }

    /// The body of a page, if the member serves HTTP on this port and has that page.
    pub(crate) fn http_get(&self, path: &str) -> Option<String> {
        self.runtime
            .block_on(self.transport.get(path))
            .ok()
            .filter(|(status, _)| *status == 200)
            .map(|(_, body)| body)
    }

    /// A field of `/version`, which needs neither a login nor a quorum.
    pub(crate) fn version_field(&self, field: &str) -> Option<Version> {
        serde_json::from_str::<serde_json::Value>(&self.http_get("/version")?).ok()?[field]
            .as_str()?
            .parse()
            .ok()
    }

    /// Whether etcd has asked for a password, which shows that auth was on.
    pub(crate) fn has_logged_in(&self) -> bool {
        self.has_logged_in.load(Ordering::Relaxed)
    }

    /// It rises with every change to a user or a role.
    pub(crate) fn auth_revision(&self) -> Option<u64> {
        let metrics = self.http_get("/metrics")?;
        let value = metrics.lines().find_map(|line| line.strip_prefix("etcd_debugging_auth_revision "))?;
        value.parse::<f64>().ok().map(|revision| revision as u64)
    }

    /// Whether the member serves the v2 API and has keys there.
    pub(crate) fn has_v2_keys(&self) -> bool {
        let root =
            self.http_get("/v2/keys/").and_then(|body| serde_json::from_str::<serde_json::Value>(&body).ok());
        root.is_some_and(|root| root["node"]["nodes"].as_array().is_some_and(|nodes| !nodes.is_empty()))
    }
}

pub(super) fn member_from(member: etcd_client::proto::PbMember) -> Member {
    Member {
        id: Id(member.id),
        name: member.name,
        peer_urls: member.peer_ur_ls,
        client_urls: member.client_ur_ls,
        is_learner: member.is_learner,
    }
}

/// etcd gives these refusals only after it has identified the user and, if asked to, caught up.
fn is_answer_to_a_read(error: &Error) -> bool {
    ["permission denied", "corrupt cluster"].iter().any(|text| error.message.contains(text))
}

/// "Permission denied" counts, since without a token etcd takes the client certificate's name for the user.
fn wants_login(error: &etcd_client::Error) -> bool {
    const SIGNS: [&str; 6] = [
        "invalid auth token",
        "user not found",
        "user name is empty",
        "user name not found",
        "revision of auth store is old",
        "permission denied",
    ];
    matches!(error, etcd_client::Error::GRpcStatus(status) if SIGNS.iter().any(|sign| status.message().contains(sign)))
}
