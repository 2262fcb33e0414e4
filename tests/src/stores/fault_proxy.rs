//! An HTTP proxy on loopback that spoils chosen requests, and records all of them.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::listener::Listener;
use super::message::{Request, Response, Step, read_head};
use crate::{Identity, wait_until};

/// For a fault that never wears off.
pub const ALWAYS: usize = usize::MAX;

/// A stall lasts until the client gives up or dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HttpFault {
    /// The server gets half of the request's body, if it has one, and both connections close.
    CutRequest,
    /// The server gets nothing, and the client no reply.
    StallRequest,
    /// The server gets nothing, and the client an error with this status and code.
    Refuse(u16, &'static str),
    /// The server gets nothing, and the client this body with status 200.
    Answer(&'static str),
    /// The server gets nothing, and the client the reply to a write that succeeded.
    Acknowledge,
    /// The server does the work, and the client's connection closes without a reply.
    LoseReply,
    /// The reply ends after this many bytes of its body.
    CutReply(u64),
    /// The reply stalls after this many bytes of its body.
    StallReply(u64),
}

struct Rule {
    applies: Box<dyn FnMut(&Request) -> bool + Send>,
    left: usize,
    fault: HttpFault,
}

#[derive(Default)]
struct Orders {
    rules: Vec<Rule>,
    strikes: usize,
    delay: Duration,
    requests: Vec<Request>,
}

/// Made by [`super::TestStore::proxied`].
pub struct FaultProxy {
    listener: Listener,
    scheme: &'static str,
    orders: Arc<Mutex<Orders>>,
}

impl FaultProxy {
    pub(super) fn to(server: SocketAddr, identity: Option<&Identity>) -> Self {
        let orders = Arc::<Mutex<Orders>>::default();
        let (tls, relayed) = (identity.map(tls_config), orders.clone());
        let listener = Listener::start(move |client| match &tls {
            None => relay(client, server, &relayed),
            Some(config) => {
                let session = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
                relay(StreamOwned::new(session, client), server, &relayed)
            }
        });
        Self { listener, scheme: if identity.is_some() { "https" } else { "http" }, orders }
    }

    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme, self.listener.address())
    }

    /// Spoils the next `times` requests of this kind. Orders add up, and the oldest that applies wins.
    pub fn fail(&self, step: Step, times: usize, fault: HttpFault) {
        self.fail_if(move |request| request.step() == step, times, fault);
    }

    pub fn fail_if(
        &self,
        applies: impl FnMut(&Request) -> bool + Send + 'static,
        times: usize,
        fault: HttpFault,
    ) {
        self.orders.lock().unwrap().rules.push(Rule { applies: Box::new(applies), left: times, fault });
    }

    /// Holds every request back, as the distance to a real store would. It is for benchmarks.
    pub fn delay(&self, delay: Duration) {
        self.orders.lock().unwrap().delay = delay;
    }

    /// Drops all orders, and forgets the strikes and requests so far.
    pub fn heal(&self) {
        *self.orders.lock().unwrap() = Orders::default();
    }

    /// How many requests were spoilt.
    pub fn strikes(&self) -> usize {
        self.orders.lock().unwrap().strikes
    }

    #[track_caller]
    pub fn wait_for_fault(&self) {
        wait_until("the proxy's fault strikes", || self.strikes() > 0);
    }

    pub fn all_requests(&self) -> Vec<Request> {
        self.orders.lock().unwrap().requests.clone()
    }

    /// In the order of their arrival, spoilt or not.
    pub fn requests(&self, step: Step) -> Vec<Request> {
        self.orders
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|request| request.step() == step)
            .cloned()
            .collect()
    }
}

impl Orders {
    fn fault_for(&mut self, request: &Request) -> Option<HttpFault> {
        self.requests.push(request.clone());
        let rule = self
            .rules
            .iter_mut()
            .find_map(|rule| (rule.left > 0 && (rule.applies)(request)).then_some(rule))?;
        rule.left -= 1;
        self.strikes += 1;
        Some(rule.fault)
    }
}

fn relay(client: impl Read + Write, server: SocketAddr, orders: &Mutex<Orders>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let request = Request::read(&mut client)?;
    let body = request.read_body(&mut client)?;
    let fault = orders.lock().unwrap().fault_for(&request);
    let delay = orders.lock().unwrap().delay;
    std::thread::sleep(delay);
    let send = |body: &[u8]| {
        let mut server = TcpStream::connect(server)?;
        server.set_nodelay(true)?;
        request.write(&mut server)?;
        // A server may refuse a request, and close, without reading its body.
        let _ = server.write_all(body);
        io::Result::Ok(BufReader::new(server))
    };
    let limit = match fault {
        Some(HttpFault::CutRequest) if body.is_empty() => return Ok(()),
        Some(HttpFault::CutRequest) => return send(&body[..body.len() / 2]).map(drop),
        Some(HttpFault::StallRequest) => return drain(client),
        Some(HttpFault::Refuse(status, code)) => {
            return Response::error(status, code).write(&request, client.get_mut());
        }
        Some(HttpFault::Answer(body)) => return Response::new(200, body).write(&request, client.get_mut()),
        Some(HttpFault::Acknowledge) => {
            return Response::new(200, "").header("etag", "\"0\"").write(&request, client.get_mut());
        }
        Some(HttpFault::LoseReply) => return drain(send(&body)?),
        Some(HttpFault::CutReply(bytes) | HttpFault::StallReply(bytes)) => bytes,
        None => u64::MAX,
    };
    let mut reply = send(&body)?;
    client.get_mut().write_all(&read_head(&mut reply)?)?;
    io::copy(&mut reply.take(limit), client.get_mut())?;
    client.get_mut().flush()?;
    if matches!(fault, Some(HttpFault::StallReply(_))) { drain(client) } else { Ok(()) }
}

/// Returns when the other side closes the connection.
fn drain(mut stream: impl Read) -> io::Result<()> {
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

fn tls_config(identity: &Identity) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_file(&identity.cert).unwrap()];
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(&identity.key).unwrap());
    Arc::new(config.unwrap())
}
