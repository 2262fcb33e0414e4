//! What can be told of a peer URL from this machine.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::MemberSpec;
use crate::database::Member;

fn addresses(url: &str) -> impl Iterator<Item = SocketAddr> {
    url.split_once("://").and_then(|(_, address)| address.to_socket_addrs().ok()).into_iter().flatten()
}

pub(crate) fn accepts_connections(url: &str) -> bool {
    addresses(url).any(|address| TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok())
}

fn is_loopback(url: &str) -> bool {
    addresses(url).any(|address| address.ip().is_loopback())
}

impl MemberSpec {
    /// Whether etcd lists `member` at peer URLs that lead nowhere, while something listens at this one's.
    pub(crate) fn listens_in_place_of(&self, member: &Member) -> bool {
        // From another host, a loopback URL leads nowhere even if it does from here.
        let leads_there =
            |url: &String| accepts_connections(url) && (!is_loopback(url) || is_loopback(&self.peer_url));
        !member.peer_urls.contains(&self.peer_url)
            && accepts_connections(&self.peer_url)
            && !member.peer_urls.iter().any(leads_there)
    }
}
