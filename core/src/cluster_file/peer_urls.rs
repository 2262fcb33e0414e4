//! What can be told of a peer URL from this machine.

use std::net::ToSocketAddrs;

use super::MemberSpec;
use crate::client::Connector;
use crate::database::Member;

fn is_loopback(url: &str) -> bool {
    let addresses = url.split_once("://").and_then(|(_, address)| address.to_socket_addrs().ok());
    addresses.into_iter().flatten().any(|address| address.ip().is_loopback())
}

impl MemberSpec {
    /// Whether etcd lists `member` at peer URLs that lead nowhere, while something listens at this one's.
    pub(crate) fn listens_in_place_of(&self, member: &Member, connector: &Connector) -> bool {
        // From another host, a loopback URL leads nowhere even if it does from here.
        let leads_there = |url: &String| {
            connector.accepts_connections(url) && (!is_loopback(url) || is_loopback(&self.peer_url))
        };
        !member.peer_urls.contains(&self.peer_url)
            && connector.accepts_connections(&self.peer_url)
            && !member.peer_urls.iter().any(leads_there)
    }
}
