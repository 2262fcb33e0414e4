//! Whether members hold the same keys, by HashKV.

use serde::Serialize;

use super::Connection;
use crate::database::KvHash;
use crate::{Error, Result, parallel};

const ATTEMPTS: usize = 5;

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Agreement {
    Agree(KvHash),
    Disagree { revision: i64, hashes: Vec<EndpointHash> },
    Unknown { reason: String },
}

#[derive(Debug, Clone, Serialize)]
pub struct EndpointHash {
    pub endpoint: String,
    pub hash: u32,
}

impl Agreement {
    /// Only proven agreement passes.
    pub(crate) fn require(self) -> Result<KvHash> {
        match self {
            Self::Agree(hash) => Ok(hash),
            Self::Disagree { revision, hashes } => {
                let hashes: Vec<String> =
                    hashes.iter().map(|each| format!("{} has {}", each.endpoint, each.hash)).collect();
                Err(Error::damaged(format!(
                    "the members disagree on HashKV at revision {revision}: {}",
                    hashes.join(", ")
                ))
                .next(
                    "replace the member that differs from the majority, with `etcdctl-plus member replace`",
                ))
            }
            Self::Unknown { reason } => {
                Err(Error::failed(format!("cannot compare the members' hashes: {reason}")))
            }
        }
    }
}

/// Compares at the highest revision that all have reached. A compaction can come between the calls, and
/// one in progress can sway the hash of a store with no live keys, so a difference must show twice.
pub(crate) fn compare_hashes(members: &[&Connection]) -> Agreement {
    let mut outcome = Agreement::Unknown { reason: "no member answers".to_owned() };
    for _ in 0..ATTEMPTS {
        let differed_before = matches!(outcome, Agreement::Disagree { .. });
        match compare_once(members) {
            Ok(differs @ Agreement::Disagree { .. }) if !differed_before => outcome = differs,
            Ok(settled) => return settled,
            Err(error) if !differed_before => {
                let next = error.next.map_or(String::new(), |next| format!(" ({next})"));
                outcome = Agreement::Unknown { reason: error.message + &next };
            }
            Err(_) => {}
        }
    }
    outcome
}

fn compare_once(members: &[&Connection]) -> Result<Agreement> {
    let revisions = parallel::map(members, |member| member.status().map(|status| status.revision));
    let revisions: Vec<i64> = revisions.into_iter().collect::<Result<_>>()?;
    let revision = revisions.into_iter().min().ok_or_else(|| Error::failed("no member answers"))?;
    let hashes: Vec<KvHash> = members.iter().map(|member| member.hash_at(revision)).collect::<Result<_>>()?;
    if !hashes.iter().all(|hash| hash.is_comparable_with(&hashes[0])) {
        return Err(Error::failed("they are compacted at different revisions"));
    }
    if hashes.iter().all(|hash| *hash == hashes[0]) {
        return Ok(Agreement::Agree(hashes[0]));
    }
    let hashes = members
        .iter()
        .zip(hashes)
        .map(|(member, hash)| EndpointHash { endpoint: member.endpoint.clone(), hash: hash.hash });
    Ok(Agreement::Disagree { revision, hashes: hashes.collect() })
}
