//! Sockets to one endpoint: the gRPC channel, and plain GETs for what only HTTP tells.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::transport::Channel;

use crate::endpoint::{Address, Endpoint};
use crate::proxy::Proxy;
use crate::{Access, Tunnel};

/// The default windows cap a snapshot at about 100 MB/s across a network.
const WINDOW: u32 = 8 << 20;
/// For a watch. One that is not being read fills its window, and a fleet has many.
const WATCH_WINDOW: u32 = 1 << 20;
/// etcd closes a connection that pings more often than every 5 s.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const MAX_HTTP_BODY: usize = 16 << 20;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone)]
pub(crate) struct Transport {
    pub access: Access,
    pub endpoint: Endpoint,
}

impl Transport {
    async fn dial(&self, protocol: &[u8]) -> io::Result<Box<dyn Socket>> {
        // Loading the system's roots takes a while, and must not count as dialling.
        let config = self.endpoint.uses_tls.then(|| self.access.tls.config(protocol));
        let tls = config.transpose().map_err(io::Error::other)?;
        self.dial_with(tls).await
    }

    /// The server's certificates, even if it then refuses ours.
    pub(crate) async fn presented_chain(&self) -> Option<Vec<Vec<u8>>> {
        let verifier = Arc::new(self.access.tls.trusting_anyone());
        let _ = self.dial_with(Some(self.access.tls.config_with(verifier.clone(), b"http/1.1").ok()?)).await;
        verifier.presented.get().cloned()
    }

    async fn dial_with(&self, tls: Option<rustls::ClientConfig>) -> io::Result<Box<dyn Socket>> {
        // A tunnel's own delays must not count as dialling.
        let tunnelled = match self.tunnel() {
            Some(tunnel) => Some(tunnel.await.map_err(io::Error::other)?),
            None => None,
        };
        let dialling = async {
            let socket: Box<dyn Socket> = match (tunnelled, &self.endpoint.address) {
                (Some(stream), _) => Box::new(stream),
                (None, Address::Unix(path)) => Box::new(UnixStream::connect(path).await?),
                (None, _) if let Some(proxy) = self.proxy().filter(|_| self.access.options.uses_proxy) => {
                    Box::new(proxy.connect().await?)
                }
                (None, Address::Tcp { port }) => {
                    let socket = TcpStream::connect((self.endpoint.host.as_str(), *port)).await?;
                    socket.set_nodelay(true)?;
                    Box::new(socket)
                }
            };
            let Some(tls) = tls else { return Ok(socket) };
            let name = self.access.server_name.as_deref().unwrap_or(&self.endpoint.host);
            let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
            Ok(Box::new(TlsConnector::from(Arc::new(tls)).connect(name, socket).await?) as Box<dyn Socket>)
        };
        within(self.access.dial_timeout(), "connection", dialling).await
    }

    /// The proxy that the environment names for it, whether or not that is obeyed.
    pub(super) fn proxy(&self) -> Option<Proxy> {
        Proxy::from_environment(&self.endpoint).filter(|_| self.tunnel().is_none())
    }

    fn tunnel(&self) -> Option<Tunnel> {
        let Address::Tcp { port } = self.endpoint.address else { return None };
        self.access.dialer.tunnel(&self.endpoint.host, port)
    }

    /// Whether anything listens, if the endpoint is behind a tunnel. Only the end of the stream tells that nothing does.
    pub(crate) fn listens_behind_its_tunnel(&self) -> Option<bool> {
        let tunnel = self.tunnel()?;
        Some(etcdplus_base::parallel::runtime().ok()?.block_on(async {
            let Ok(mut stream) = tunnel.await else { return false };
            !matches!(timeout(self.access.dial_timeout(), stream.read(&mut [0])).await, Ok(Ok(0) | Err(_)))
        }))
    }

    pub(crate) async fn channel(&self, redials: bool) -> io::Result<Channel> {
        let (transport, mut has_dialled) = (self.clone(), false);
        let dial = tower::service_fn(move |_| {
            let (transport, is_redial) = (transport.clone(), std::mem::replace(&mut has_dialled, true));
            async move {
                match is_redial && !redials {
                    true => Err(io::Error::other("the connection was lost")),
                    false => transport.dial(b"h2").await.map(TokioIo::new),
                }
            }
        });
        let window = if redials { WINDOW } else { WATCH_WINDOW };
        // The scheme is `http` either way, since `dial` has already done the TLS.
        tonic::transport::Endpoint::from_shared(format!("http://{}", self.endpoint.authority()))
            .map_err(io::Error::other)?
            .initial_stream_window_size(window)
            .initial_connection_window_size(2 * window)
            .max_frame_size(1 << 20)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(2 * KEEP_ALIVE)
            .connect_with_connector(dial)
            .await
            .map_err(io::Error::other)
    }

    pub(crate) async fn get(&self, path: &str) -> io::Result<hyper::Response<String>> {
        let socket = self.dial(b"http/1.1").await?;
        let exchange = async {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket))
                .await
                .map_err(io::Error::other)?;
            tokio::spawn(connection);
            let request = hyper::Request::get(path)
                .header("host", self.endpoint.authority())
                .body(Empty::<Bytes>::new());
            let response =
                sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
            let (head, body) = response.into_parts();
            let body =
                Limited::new(body, MAX_HTTP_BODY).collect().await.map_err(|error| match error
                    .is::<LengthLimitError>()
                {
                    true => io::Error::other(format!(
                        "the answer is longer than the limit of {} MiB",
                        MAX_HTTP_BODY >> 20
                    )),
                    false => io::Error::other(error),
                })?;
            Ok(hyper::Response::from_parts(head, String::from_utf8_lossy(&body.to_bytes()).into_owned()))
        };
        within(self.access.command_timeout(), "answer", exchange).await
    }

    /// What the server says to a TLS handshake and the first read after it. Under TLS 1.3, only
    /// that read shows that our certificate was rejected.
    pub(crate) async fn tls_verdict(&self) -> io::Result<()> {
        let over_tls =
            Self { endpoint: Endpoint { uses_tls: true, ..self.endpoint.clone() }, ..self.clone() };
        let mut socket = over_tls.dial(b"h2").await?;
        timeout(Duration::from_millis(500), socket.read(&mut [0])).await.map_or(Ok(()), |read| read.map(drop))
    }
}

async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = || {
        io::Error::new(
            io::ErrorKind::TimedOut,
            format!("no {what} within {}", humantime::format_duration(limit)),
        )
    };
    timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
}
