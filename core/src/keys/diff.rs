//! How the keys differ between two points, or between a point and a live cluster.

use serde::Serialize;

use super::view::Keys;
use super::{Key, KeyInfo, Selection, View};
use crate::Result;
use crate::client::{ClusterHealth, Connector, GrpcClient, MemberApi};

/// What happened to a key on the way from the first side to the second.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DifferenceKind {
    Added,
    Deleted,
    /// Its value or its lease.
    Changed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub key: Key,
    pub change: DifferenceKind,
    pub from: Option<KeyInfo>,
    pub to: Option<KeyInfo>,
}

pub fn diff(from: &View, to: &View, selection: &Selection) -> Result<Vec<Difference>> {
    Ok(compare(from.list(selection)?, to.list(selection)?))
}

pub fn diff_with_cluster(
    from: &View,
    connector: &Connector,
    selection: &Selection,
) -> Result<Vec<Difference>> {
    Ok(compare(from.list(selection)?, live_keys(&healthy_member(connector)?, selection)?))
}

pub(super) fn healthy_member(connector: &Connector) -> Result<GrpcClient> {
    let health = ClusterHealth::take(connector, connector.endpoints());
    health.require_one_cluster()?;
    Ok(connector.dial(&health.healthy().first().ok_or_else(|| health.failure())?.0.endpoint)?)
}

/// As of one revision.
pub(super) fn live_keys(member: &GrpcClient, selection: &Selection) -> Result<Keys> {
    let (revision, mut keys) = (member.linearizable_revision()?, Keys::new());
    for prefix in selection.covering_prefixes() {
        member.scan(&prefix, revision, |record| {
            if selection.contains(record.key) {
                keys.insert(Key(record.key.to_vec()), KeyInfo::of(record));
            }
        })?;
    }
    Ok(keys)
}

/// In the order of the keys.
pub(super) fn compare(from: Keys, mut to: Keys) -> Vec<Difference> {
    let mut differences: Vec<Difference> = Vec::new();
    for (key, before) in from {
        let (change, after) = match to.remove(&key) {
            Some(after) if after.has_content_of(&before) => continue,
            Some(after) => (DifferenceKind::Changed, Some(after)),
            None => (DifferenceKind::Deleted, None),
        };
        differences.push(Difference { key, change, from: Some(before), to: after });
    }
    let added = |(key, after): (Key, KeyInfo)| Difference {
        key,
        change: DifferenceKind::Added,
        from: None,
        to: Some(after),
    };
    differences.extend(to.into_iter().map(added));
    differences.sort_by(|a, b| a.key.cmp(&b.key));
    differences
}
