//! etcdctl's connection flags and variables.

use std::io::IsTerminal;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use clap::Args;
use etcdplus_base::{Result, usage};
use etcdplus_client::{ConnectOptions, Connector, Direct, Discovery, Login};
use etcdplus_hosts::cluster_file::ClusterFile;
use etcdplus_hosts::kubeadm;
use etcdplus_kube::{Kubeconfig, Manifest};

use super::written::etcdctl_variable;
use super::{Written, parse_bool, variable};
use crate::manual::CONNECTION_OPTIONS;

/// The variables are read here, not by clap, since `--kubeadm` ranks between them and the flags.
#[derive(Clone, Args)]
#[command(next_help_heading = CONNECTION_OPTIONS)]
pub(crate) struct ConnectionArgs {
    /// Client URLs, separated by commas [default: 127.0.0.1:2379]
    #[arg(long, global = true, value_delimiter = ',', value_name = "URLS")]
    endpoints: Vec<String>,
    /// Take the endpoints from this domain's SRV records, in place of --endpoints
    #[arg(short = 'd', long, global = true, value_name = "DOMAIN")]
    discovery_srv: Option<String>,
    /// The suffix of those records' service, for one of several clusters in a domain
    #[arg(long, global = true, value_name = "NAME")]
    discovery_srv_name: Option<String>,
    /// With false, take only TLS endpoints from those records, whose certificates must name the domain [default: true]
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    insecure_discovery: Option<String>,
    /// Ask this server for those records, as IP or IP:PORT [default: those in /etc/resolv.conf]
    #[arg(long, global = true, env = "ETCDPLUS_DNS_SERVER", value_name = "ADDR", value_parser = parse_dns_server)]
    dns_server: Option<SocketAddr>,
    /// The CA certificates that sign the servers'
    #[arg(long, global = true, value_name = "FILE")]
    cacert: Option<String>,
    /// The client certificate
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<String>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<String>,
    /// Log in as NAME or NAME:PASSWORD; without a password, it is asked for
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The user's password; other users of this host can see a flag, so prefer ETCDCTL_PASSWORD
    #[arg(long, global = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// A file whose first line is the password
    #[arg(long, global = true, env = "ETCDPLUS_PASSWORD_FILE", value_name = "FILE")]
    pub(crate) password_file: Option<PathBuf>,
    /// Do not check the servers' certificates
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    insecure_skip_tls_verify: Option<String>,
    /// How long connecting may take [default: 2s]
    #[arg(long, global = true, value_name = "DURATION")]
    dial_timeout: Option<String>,
    /// How long a call may take [default: 5s], and a stream may stay silent [default: 30s]
    #[arg(long, global = true, value_name = "DURATION")]
    command_timeout: Option<String>,
    /// Connect as etcd's static pod manifest says, by default kubeadm's
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = Manifest::USUAL_PATH,
        env = "ETCDPLUS_KUBEADM", value_name = "MANIFEST")]
    pub(crate) kubeadm: Option<PathBuf>,
    /// For etcd in a StatefulSet, the kubeconfig [default: as kubectl, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in that kubeconfig [default: the cluster file's, or the current one]
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,

    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_transport: Option<String>,
    #[arg(long, global = true, hide = true)]
    auth_jwt_token: Option<String>,
    #[command(flatten)]
    _ignored: IgnoredArgs,
    #[arg(skip)]
    written: Written,
    #[arg(skip)]
    goes_by_the_file: bool,
}

/// Flags of etcdctl and etcdutl that tune what needs no tuning here. They are accepted so that scripts run unchanged.
#[derive(Clone, Args)]
struct IgnoredArgs {
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    debug: Option<String>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = parse_bool)]
    hex: Option<bool>,
    #[arg(long, global = true, hide = true)]
    keepalive_time: Option<String>,
    #[arg(long, global = true, hide = true)]
    keepalive_timeout: Option<String>,
    #[arg(long, global = true, hide = true)]
    max_request_bytes: Option<String>,
    #[arg(long, global = true, hide = true)]
    max_recv_bytes: Option<String>,
}

impl ConnectionArgs {
    /// Tells it what stood on the command line.
    pub(crate) fn set_written(&mut self, written: Written) {
        self.written = written;
    }

    /// For one cluster of a fleet. etcdctl's variables are about some other, and nobody is there to type a password.
    pub(crate) fn go_by_the_file_alone(&mut self) {
        self.goes_by_the_file = true;
    }

    fn variable(&self, name: &str) -> Option<String> {
        variable(name).filter(|_| !self.goes_by_the_file || name.ends_with("_TIMEOUT"))
    }

    /// The flag's value, or else its variable's.
    fn setting<T>(
        &self,
        flag: &Option<String>,
        name: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let variable_name = etcdctl_variable(name);
        let given = flag
            .clone()
            .map(|text| (format!("--{name}"), text))
            .or_else(|| self.variable(&variable_name).map(|text| (variable_name, text)));
        given
            .map(|(origin, text)| parse(&text).map_err(|why| usage!("{origin} is not valid: {why}")))
            .transpose()
    }

    /// One that a variable names is not even read if the flags leave it nothing to say.
    fn manifest(&self) -> Option<&Path> {
        let is_plain =
            !self.endpoints.is_empty() && self.endpoints.iter().all(|url| url.starts_with("http://"));
        let has_all = ["endpoints", "cacert", "cert", "key"].iter().all(|flag| self.written.has(flag));
        self.kubeadm.as_deref().filter(|_| self.written.has("kubeadm") || !(is_plain || has_all))
    }

    /// Whether this flag beats a variable that etcdctl would obey in spite of it.
    fn overrules(&self, flag: &str) -> bool {
        self.written.has(flag) && !self.written.is_drop_in
    }

    /// The caller checks that the client certificate has not expired.
    pub(crate) fn connector(&self, file: Option<&ClusterFile>) -> Result<Connector> {
        match self.discovery()? {
            Some(discovery) => discovery.connector(self.options(file)?),
            None if let Some(file) = file => file.connector(self.options(Some(file))?),
            None => Connector::despite_expiry(self.options(None)?),
        }
    }

    pub(crate) fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig { path: self.kubeconfig.clone(), context: self.context.clone() }
    }

    /// An empty flag turns it off.
    fn discovery(&self) -> Result<Option<Discovery>> {
        let inherited = || {
            self.variable("ETCDCTL_DISCOVERY_SRV")
                .filter(|_| self.kubeadm.is_none() && !self.overrules("endpoints"))
        };
        let Some(domain) = self.discovery_srv.clone().or_else(inherited).filter(|domain| !domain.is_empty())
        else {
            return Ok(None);
        };
        if self.discovery_srv.is_none() && !self.endpoints.is_empty() {
            tracing::warn!(
                "--endpoints is ignored, since ETCDCTL_DISCOVERY_SRV is set; add --discovery-srv= to use it"
            );
        }
        let service_name =
            self.discovery_srv_name.clone().or_else(|| self.variable("ETCDCTL_DISCOVERY_SRV_NAME"));
        Ok(Some(Discovery {
            domain,
            service_name: service_name.filter(|name| !name.is_empty()),
            is_secure: self.setting(&self.insecure_discovery, "insecure-discovery", parse_bool)?
                == Some(false),
            server: self.dns_server,
        }))
    }

    /// A flag beats `--kubeadm`, which beats a variable, which beats the cluster file.
    pub(crate) fn options(&self, file: Option<&ClusterFile>) -> Result<ConnectOptions> {
        let path = |text: &Option<String>| text.clone().filter(|text| !text.is_empty()).map(PathBuf::from);
        let flags = ConnectOptions {
            endpoints: self.endpoints.clone(),
            cacert: path(&self.cacert),
            cert: path(&self.cert),
            key: path(&self.key),
            skip_tls_verify: (self.insecure_skip_tls_verify.is_some() || !self.overrules("cacert"))
                && self.setting(&self.insecure_skip_tls_verify, "insecure-skip-tls-verify", parse_bool)?
                    == Some(true),
            require_tls: self.setting(&self.insecure_transport, "insecure-transport", parse_bool)?
                == Some(false),
            uses_proxy: self.written.is_drop_in,
            login: self.login(file)?,
            dial_timeout: self.setting(&self.dial_timeout, "dial-timeout", parse_timeout)?,
            command_timeout: self.setting(&self.command_timeout, "command-timeout", parse_timeout)?,
        };
        let variables = ConnectOptions {
            endpoints: self
                .variable("ETCDCTL_ENDPOINTS")
                .iter()
                .flat_map(|list| list.split(','))
                .map(str::to_owned)
                .collect(),
            cacert: path(&self.variable("ETCDCTL_CACERT")),
            cert: path(&self.variable("ETCDCTL_CERT")),
            key: path(&self.variable("ETCDCTL_KEY")),
            ..ConnectOptions::default()
        };
        let manifest = self.manifest().map(kubeadm::connect_options).transpose()?;
        Ok(flags
            .or(manifest.unwrap_or_default())
            .or(variables)
            .or(file.map(|file| file.connect.clone()).unwrap_or_default()))
    }

    fn login(&self, file: Option<&ClusterFile>) -> Result<Option<Login>> {
        let token = self.auth_jwt_token.clone().or_else(|| self.variable("ETCDCTL_AUTH_JWT_TOKEN"));
        let token = token.filter(|token| !token.is_empty());
        let from_variable =
            || self.variable("ETCDCTL_USER").filter(|_| token.is_none() || !self.overrules("auth-jwt-token"));
        let from_file = || file.filter(|_| token.is_none())?.user.clone();
        let Some(user) =
            self.user.clone().or_else(from_variable).or_else(from_file).filter(|user| !user.is_empty())
        else {
            return Ok(token.map(|token| Login::Token(token.into())));
        };
        let (name, inline) =
            user.split_once(':').map_or((user.as_str(), None), |(name, password)| (name, Some(password)));
        let inline = inline.filter(|_| self.user.is_some() || !self.written.has("password-file"));
        let from_variable = self.variable("ETCDCTL_PASSWORD");
        let from_file = file.and_then(|file| file.password_file.as_ref()).filter(|_| from_variable.is_none());
        let password = match (
            self.password.clone().or(inline.map(str::to_owned)),
            self.password_file.as_ref().or(from_file),
        ) {
            (Some(password), _) => password,
            (None, Some(path)) if let Some(file) = file => {
                return file.login(name.to_owned(), path).map(Some);
            }
            (None, Some(file)) => return Login::from_password_file(&Direct, name.to_owned(), file).map(Some),
            (None, None) if self.goes_by_the_file => {
                return Err(
                    usage!("there is no password for {name}").next("set `password-file` under [client]")
                );
            }
            (None, None) => from_variable.map_or_else(|| ask_password(name), Ok)?,
        };
        Ok(Some(Login::Password { user: name.to_owned(), password: password.into() }))
    }
}

/// Like etcdctl, takes a line from a pipe. It asks once, however often a job connects.
fn ask_password(user: &str) -> Result<String> {
    static TYPED: OnceLock<Option<String>> = OnceLock::new();
    let typed = TYPED.get_or_init(|| match std::io::stdin().is_terminal() {
        true => rpassword::prompt_password(format!("Password for {user}: ")).ok(),
        false => std::io::stdin().lines().next().and_then(std::result::Result::ok),
    });
    typed.clone().ok_or_else(|| {
        usage!("there is no password for {user}").next("set ETCDCTL_PASSWORD, or give --password-file")
    })
}

fn parse_dns_server(text: &str) -> Result<SocketAddr, &'static str> {
    let on_usual_port = |_| text.parse::<IpAddr>().map(|address| SocketAddr::new(address, 53));
    text.parse().or_else(on_usual_port).map_err(|_| "it should be an IP address, with or without a port")
}

/// In etcdctl, 0 means no limit.
fn parse_timeout(text: &str) -> Result<Duration, String> {
    const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let limit = humantime::parse_duration(text)
        .map_err(|_| "it should be a duration such as 5s or 1m30s".to_owned())?;
    Ok(if limit.is_zero() { A_YEAR } else { limit.min(A_YEAR) })
}
