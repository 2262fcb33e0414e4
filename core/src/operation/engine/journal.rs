//! What the hosts remember: the unfinished operation, and a few facts about past ones.
//!
//! It holds intent, not progress: each step looks at the real state. docs/operations.md specifies the format.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::upgrade_record::UpgradeRecord;
use crate::operation::maintenance::Defrag;
use crate::operation::membership::Change;
use crate::operation::rebuild::Rebuild;
use crate::operation::rolling::{Purpose, Roll};
use crate::repository::BackupId;
use crate::{Error, Guard, Id, Result, runtime};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    format: u32,
    /// Of the copies on the hosts, the one with the highest counts.
    sequence: i64,
    pub operation: Option<Operation>,
    /// A change of version that waits for `operation`, which replaces a member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended: Option<Operation>,
    /// The cluster that the last rebuild made. A disk of any other is a leftover.
    pub cluster_id: Option<Id>,
    pub upgrade: Option<UpgradeRecord>,
    /// When `member heal` last replaced each member.
    #[serde(default)]
    pub healed: BTreeMap<String, DateTime<Utc>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Operation {
    /// Also names the directories that it moves aside.
    pub id: BackupId,
    /// The words after `etcdctl-plus` that finish it, without `--cluster`.
    pub command: String,
    pub summary: String,
    pub started_on: String,
    pub allowed: Vec<Guard>,
    pub intent: Intent,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Intent {
    Rebuild(Box<Rebuild>),
    Membership(Change),
    Defrag(Defrag),
    Roll(Roll),
}

impl Journal {
    /// Takes each host's name and copy. A damaged copy is passed over, since the others can stand in.
    pub(crate) fn newest(copies: impl Iterator<Item = (String, String)>) -> Result<Self> {
        let mut newest = Self::default();
        for (host, text) in copies {
            let value: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
            if value["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
                return Err(Error::refused(format!(
                    "the journal on {host} was written by a newer etcdctl-plus"
                ))
                .next("use that version"));
            }
            match Self::deserialize(value) {
                Ok(journal) if journal.sequence > newest.sequence => newest = journal,
                Ok(_) => {}
                Err(error) => tracing::warn!("the journal on {host} is damaged, and is passed over: {error}"),
            }
        }
        Ok(newest)
    }

    /// The sequence also follows the clock, so that a host which comes back with an old copy loses even to
    /// a journal that was started afresh.
    pub(crate) fn next_version(&mut self) -> Result<String> {
        self.format = FORMAT;
        self.sequence = runtime::now().timestamp_millis().max(self.sequence.saturating_add(1));
        serde_json::to_string_pretty(self).map_err(Error::failed)
    }
}

impl Operation {
    pub(super) fn new(command: String, summary: String, allowed: &[Guard], intent: Intent) -> Self {
        let started_on = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            id: BackupId::at(runtime::now()),
            command,
            summary,
            started_on,
            allowed: allowed.to_vec(),
            intent,
        }
    }

    /// Of a change of version, by either method.
    pub(crate) fn purpose(&self) -> Option<Purpose> {
        match &self.intent {
            Intent::Roll(roll) => Some(roll.purpose),
            Intent::Rebuild(rebuild) => rebuild.purpose(),
            _ => None,
        }
    }

    pub(super) fn is_upgrade(&self) -> bool {
        self.purpose() == Some(Purpose::Upgrade)
    }

    pub(crate) fn in_the_way(&self) -> Error {
        Error::refused(format!("an operation is unfinished: {}", self.summary)).next(format!(
            "finish it with `etcdctl-plus {}`, see the ways out with `etcdctl-plus operation status`, or drop it with `etcdctl-plus operation abandon`",
            self.command
        ))
    }
}
