//! What a member tells only over plain HTTP. None of it needs a login or a quorum.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::Connection;
use super::transport::Transport;
use crate::parallel;
use crate::release::Version;

impl Transport {
    /// The body, if the member serves HTTP on this port and has that page.
    fn page(&self, path: &str) -> Option<String> {
        let reply = parallel::runtime().ok()?.block_on(self.get(path)).ok()?;
        (reply.status() == 200).then(|| reply.into_body())
    }

    fn json(&self, path: &str) -> Option<Value> {
        serde_json::from_str(&self.page(path)?).ok()
    }

    fn metric(&self, name: &str) -> Option<f64> {
        self.page("/metrics")?
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}

impl Connection {
    /// The value of a metric that has no labels.
    pub(crate) fn metric(&self, name: &str) -> Option<f64> {
        self.transport.metric(name)
    }

    /// A field of `/version`.
    pub(crate) fn version_field(&self, field: &str) -> Option<Version> {
        self.transport.json("/version")?[field].as_str()?.parse().ok()
    }

    /// How far the member's clock is ahead of this host's, to a few seconds.
    pub(crate) fn clock_offset(&self) -> Option<TimeDelta> {
        let reply = parallel::runtime().ok()?.block_on(self.transport.get("/version")).ok()?;
        let date = reply.headers().get(hyper::header::DATE)?.to_str().ok()?;
        Some(DateTime::parse_from_rfc2822(date).ok()?.to_utc() - Utc::now())
    }

    /// It rises with every change to a user or a role.
    pub(crate) fn auth_revision(&self) -> Option<u64> {
        self.metric("etcd_debugging_auth_revision").map(|revision| revision as u64)
    }

    /// Whether the member serves the v2 API and has keys there.
    pub(crate) fn has_v2_keys(&self) -> bool {
        let root = self.transport.json("/v2/keys/");
        root.is_some_and(|root| root["node"]["nodes"].as_array().is_some_and(|nodes| !nodes.is_empty()))
    }
}
