//! How to reach a cluster, as etcdctl's flags say it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;

use super::calls::Grpc;
use super::endpoint::Endpoint;
use super::{EtcdApi, kubeadm, tls};
use crate::kubernetes::Route;
use crate::{Error, Result};

const DEFAULT_ENDPOINT: &str = "127.0.0.1:2379";
const DEFAULT_DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_secs(5);
/// A busy disk can hold a healthy stream up for longer than a call may take.
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What is unset here can be filled in from a weaker source, with `or`.
#[derive(Debug, Clone, Default)]
pub struct ConnectOptions {
    pub endpoints: Vec<String>,
    pub cacert: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub skip_tls_verify: bool,
    /// Use TLS for an endpoint without a scheme, even if no certificate is given.
    pub require_tls: bool,
    pub login: Option<Login>,
    pub dial_timeout: Option<Duration>,
    pub command_timeout: Option<Duration>,
}

#[derive(Debug, Clone)]
pub enum Login {
    Password { user: String, password: SecretString },
    Token(SecretString),
}

impl Login {
    /// The password is the file's first line.
    pub fn from_password_file(user: String, path: &Path) -> Result<Self> {
        Self::from_password_in(None, user, path)
    }

    pub(crate) fn from_password_in(route: Option<&Route>, user: String, path: &Path) -> Result<Self> {
        match Route::read(route, path)?.lines().next().filter(|line| !line.is_empty()) {
            Some(password) => {
                if password.trim() != password {
                    tracing::warn!(
                        "the password in {} starts or ends with a space, which counts",
                        path.display()
                    );
                }
                Ok(Self::Password { user, password: password.into() })
            }
            None => Err(Error::usage(format!(
                "the first line of {} should be the password, but is empty",
                path.display()
            ))),
        }
    }
}

impl ConnectOptions {
    /// The endpoint and certificates of the etcd in a static pod manifest.
    pub fn from_kubeadm(manifest: &Path) -> Result<Self> {
        kubeadm::Manifest::read(manifest)?.connect_options()
    }

    pub fn or(self, weaker: Self) -> Self {
        Self {
            endpoints: if self.endpoints.is_empty() { weaker.endpoints } else { self.endpoints },
            cacert: self.cacert.or(weaker.cacert),
            cert: self.cert.or(weaker.cert),
            key: self.key.or(weaker.key),
            skip_tls_verify: self.skip_tls_verify || weaker.skip_tls_verify,
            require_tls: self.require_tls || weaker.require_tls,
            login: self.login.or(weaker.login),
            dial_timeout: self.dial_timeout.or(weaker.dial_timeout),
            command_timeout: self.command_timeout.or(weaker.command_timeout),
        }
    }

    fn implies_tls(&self) -> bool {
        self.require_tls || self.skip_tls_verify || self.cacert.is_some() || self.cert.is_some()
    }
}

/// Checked options, with the certificates loaded. A long-running job makes a new one to pick up renewed files.
#[derive(Clone)]
pub struct Connector {
    pub(super) options: Arc<ConnectOptions>,
    pub(super) tls: Arc<tls::Tls>,
    /// What every server's certificate must name, in place of its endpoint's host.
    pub(super) server_name: Option<Arc<str>>,
    pub(super) api: Arc<dyn EtcdApi>,
    pub(super) route: Option<Arc<Route>>,
}

impl Connector {
    pub fn new(options: ConnectOptions) -> Result<Self> {
        let connector = Self::despite_expiry(options)?;
        connector.require_current_certificate().map(|()| connector)
    }

    /// For a command that has work to do without etcd's API. With an expired client certificate, each call fails.
    pub fn despite_expiry(options: ConnectOptions) -> Result<Self> {
        Self::through(None, options)
    }

    /// As `despite_expiry`, for members that may be pods, and certificates that may be in Secrets.
    pub(crate) fn through(route: Option<&Route>, mut options: ConnectOptions) -> Result<Self> {
        route.map_or(Ok(()), Route::prepare)?;
        options.endpoints = options
            .endpoints
            .iter()
            .map(|text| text.trim().to_owned())
            .filter(|text| !text.is_empty())
            .collect();
        if options.endpoints.is_empty() {
            options.endpoints.push(DEFAULT_ENDPOINT.to_owned());
        }
        let connector = Self {
            tls: Arc::new(tls::Tls::load(&options, route)?),
            options: Arc::new(options),
            server_name: None,
            api: Arc::new(Grpc),
            route: route.cloned().map(Arc::new),
        };
        connector.endpoints().iter().try_for_each(|text| connector.parse(text).map(drop))?;
        Ok(connector)
    }

    /// The same credentials, for other members.
    pub(crate) fn with_endpoints(&self, endpoints: Vec<String>) -> Self {
        Self { options: Arc::new(ConnectOptions { endpoints, ..(*self.options).clone() }), ..self.clone() }
    }

    pub fn require_current_certificate(&self) -> Result<()> {
        self.tls.expiry.clone().map_or(Ok(()), Err)
    }

    /// Who etcd may take us for, each with the password if it takes one. With a token that cannot be told.
    pub(crate) fn users(&self) -> Vec<(&str, Option<&SecretString>)> {
        let by_certificate = self.tls.user.as_deref().map(|user| (user, None));
        match &self.options.login {
            Some(Login::Token(_)) => Vec::new(),
            Some(Login::Password { user, password }) => {
                [(user.as_str(), Some(password))].into_iter().chain(by_certificate).collect()
            }
            None => Vec::from_iter(by_certificate),
        }
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.options.login.is_some() || self.options.cert.is_some()
    }

    pub(crate) fn endpoints(&self) -> &[String] {
        &self.options.endpoints
    }

    pub(super) fn parse(&self, endpoint: &str) -> Result<Endpoint> {
        Endpoint::parse(endpoint, self.options.implies_tls())
    }

    pub(super) fn dial_timeout(&self) -> Duration {
        self.options.dial_timeout.unwrap_or(DEFAULT_DIAL_TIMEOUT)
    }

    pub(super) fn command_timeout(&self) -> Duration {
        self.options.command_timeout.unwrap_or(DEFAULT_COMMAND_TIMEOUT)
    }

    /// How long a stream may stay silent.
    pub(super) fn stall_timeout(&self) -> Duration {
        self.options.command_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT)
    }
}
