//! A TCP proxy on loopback that breaks connections to order.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::client::RUNTIME;
use crate::{Port, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Closes the connection.
    Cut,
    /// Holds all bytes back, and delivers them after [`Proxy::heal`].
    Stall,
    /// Swallows all bytes. The connection stays open, and is closed by [`Proxy::heal`].
    BlackHole,
}

#[derive(Clone, Default)]
struct Rules {
    /// The fault, and how many bytes a connection may carry one way before it strikes.
    fault: Option<(Fault, u64)>,
    admits: Option<Arc<dyn Fn(SocketAddr) -> bool + Send + Sync>>,
}

/// Orders apply to open connections and to new ones, and each replaces the one before.
pub struct Proxy {
    port: Port,
    rules: watch::Sender<Rules>,
    strikes: Arc<AtomicUsize>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        assert!(server.ip().is_loopback(), "{server} is not on loopback");
        let port = Port::reserve();
        let listener = RUNTIME.block_on(TcpListener::bind(port.address())).unwrap();
        let (rules, receiver) = watch::channel(Rules::default());
        let strikes = Arc::<AtomicUsize>::default();
        let relay = Relay { rules: receiver, strikes: strikes.clone() };
        let task = RUNTIME.spawn(async move {
            // Dropping the set ends every connection.
            let mut connections = JoinSet::new();
            loop {
                if let Ok((client, _)) = listener.accept().await {
                    connections.spawn(relay.clone().serve(client, server));
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, rules, strikes, task }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn fail(&self, fault: Fault) {
        self.fail_after(0, fault);
    }

    /// Strikes each direction of each connection when it has carried `bytes`, counted from its start.
    pub fn fail_after(&self, bytes: u64, fault: Fault) {
        self.order(Rules { fault: Some((fault, bytes)), admits: None });
    }

    pub fn heal(&self) {
        self.order(Rules::default());
    }

    /// Waits until the latest fault has struck a connection.
    #[track_caller]
    pub fn wait_for_fault(&self) {
        wait_until("the proxy's fault strikes", || self.strikes.load(Ordering::SeqCst) > 0);
    }

    /// Cuts every connection whose client address `admits` turns down.
    pub(crate) fn admit(&self, admits: impl Fn(SocketAddr) -> bool + Send + Sync + 'static) {
        self.order(Rules { fault: None, admits: Some(Arc::new(admits)) });
    }

    fn order(&self, rules: Rules) {
        self.strikes.store(0, Ordering::SeqCst);
        self.rules.send_replace(rules);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
        // The port must stay reserved until the listener is closed.
        let _ = RUNTIME.block_on(&mut self.task);
    }
}

#[derive(Clone)]
struct Relay {
    rules: watch::Receiver<Rules>,
    strikes: Arc<AtomicUsize>,
}

impl Relay {
    async fn serve(self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let origin = client.peer_addr()?;
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let up = self.clone().pump(origin, from_client, to_server);
        let down = self.pump(origin, from_server, to_client);
        tokio::try_join!(up, down).map(drop)
    }

    /// Copies one direction. An error closes the whole connection.
    async fn pump(
        mut self,
        origin: SocketAddr,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 * 1024];
        let mut carried = 0;
        self.rules.mark_changed();
        let mut fault = None;
        loop {
            let allowed = fault.map_or(u64::MAX, |(_, limit): (Fault, u64)| limit.saturating_sub(carried));
            if let (Some((fault, _)), 0) = (fault, allowed) {
                self.strike(fault, &mut from).await?;
            }
            let room = allowed.min(buffer.len() as u64) as usize;
            tokio::select! {
                biased;
                changed = self.rules.changed() => {
                    changed.map_err(io::Error::other)?;
                    let rules = self.rules.borrow_and_update().clone();
                    if rules.admits.is_some_and(|admits| !admits(origin)) {
                        return Err(io::ErrorKind::ConnectionRefused.into());
                    }
                    fault = rules.fault;
                }
                count = from.read(&mut buffer[..room]), if room > 0 => match count? {
                    0 => return to.shutdown().await,
                    count => {
                        to.write_all(&buffer[..count]).await?;
                        carried += count as u64;
                    }
                },
            }
        }
    }

    /// Succeeds if the connection can go on under the next order.
    async fn strike(&self, fault: Fault, from: &mut ReadHalf<'_>) -> io::Result<()> {
        self.strikes.fetch_add(1, Ordering::SeqCst);
        match fault {
            Fault::Stall => return Ok(()),
            Fault::Cut => {}
            Fault::BlackHole => {
                let (mut rules, mut sink) = (self.rules.clone(), tokio::io::sink());
                tokio::select! {
                    _ = rules.changed() => {}
                    _ = tokio::io::copy(from, &mut sink) => drop(rules.changed().await),
                }
            }
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }
}
