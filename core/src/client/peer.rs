//! Asks a member's peer port for the member list, as a member that starts does. It needs no quorum and no login.

use std::io::ErrorKind;
use std::net::ToSocketAddrs;

use serde_json::Value;

use super::Connector;
use super::endpoint::Address;
use super::transport::Transport;
use crate::database::Member;
use crate::kubernetes::{items, text};
use crate::{Error, Id, Result, parallel};

pub(crate) enum Peer {
    /// Its name leads to no address.
    Unknown,
    /// Nothing listens there.
    Down,
    Up {
        cluster_id: Id,
        members: Vec<Member>,
    },
}

impl Connector {
    /// Fails if something may be there, and cannot be asked.
    pub(crate) fn ask_peer(&self, url: &str) -> Result<Peer> {
        let endpoint = self.parse(url)?;
        if let Address::Tcp { port } = endpoint.address
            && (endpoint.host.as_str(), port).to_socket_addrs().is_err()
        {
            return Ok(Peer::Unknown);
        }
        let reply = match parallel::runtime()?
            .block_on(Transport { connector: self.clone(), endpoint }.get("/members"))
        {
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                return Ok(Peer::Down);
            }
            reply => reply.map_err(|error| Error::failed(error).about(url))?,
        };
        let cluster_id =
            reply.headers().get("x-etcd-cluster-id").and_then(|id| id.to_str().ok()?.parse().ok());
        let listed = cluster_id.zip(serde_json::from_str::<Value>(reply.body()).ok().filter(Value::is_array));
        let (cluster_id, members) =
            listed.ok_or_else(|| Error::failed("it does not answer as etcd's peer port does").about(url))?;
        let urls = |list: &Value| items(list).map(|url| text(url).to_owned()).collect();
        let member = |member: &Value| Member {
            id: Id(member["id"].as_u64().unwrap_or(0)),
            name: text(&member["name"]).to_owned(),
            peer_urls: urls(&member["peerURLs"]),
            client_urls: urls(&member["clientURLs"]),
            is_learner: member["isLearner"] == true,
        };
        Ok(Peer::Up { cluster_id, members: items(&members).map(member).collect() })
    }
}
