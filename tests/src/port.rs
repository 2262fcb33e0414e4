//! Loopback ports that no other test takes, in this process or another.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpSocket;

/// Below the ephemeral range, so that no outgoing connection takes the port of a stopped server.
const PORTS: Range<u32> = 12_000..32_000;

/// A port that stays reserved until this is dropped, whether or not a server listens on it.
/// Displays as its number.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// An abstract socket named after the port: a machine-wide lock that leaves no file behind.
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Self {
        // Walking on keeps a released port unused for long, while its old clients may still be retrying.
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let count = PORTS.end - PORTS.start;
        let first = std::process::id().wrapping_mul(997) % count;
        PORTS
            .map(|_| PORTS.start + (first + TRIED.fetch_add(1, Ordering::Relaxed)) % count)
            .find_map(|number| Self::claim(number as u16).ok())
            .expect("no loopback port is free")
    }

    fn claim(number: u16) -> std::io::Result<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("etcdplus-test-port-{number}"))?;
        let port = Self { number, _claim: UnixDatagram::bind_addr(&name)? };
        // The probe never listens, so a copy inherited by a child that is being forked blocks nobody.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(port.address())?;
        Ok(port)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
