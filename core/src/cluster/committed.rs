//! Compares the entries that disks have committed.
//!
//! Members that were bootstrapped again with the same flags get the same IDs and terms, and only their entries differ.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::Host;
use crate::parallel;

/// How many entries before each log's commit index are compared with the other logs.
const ENTRIES_COMPARED: u64 = 16;

/// Checksums by member and index.
pub(crate) struct Committed<'a>(BTreeMap<&'a str, BTreeMap<u64, u32>>);

impl<'a> Committed<'a> {
    /// Each host comes with its commit index. A log that cannot be read contradicts none.
    pub(crate) fn read(logs: &[(&'a Host<'a>, u64)]) -> Self {
        let indexes: BTreeSet<u64> =
            logs.iter().flat_map(|&(_, commit)| commit.saturating_sub(ENTRIES_COMPARED)..=commit).collect();
        let indexes = Vec::from_iter(indexes);
        let checksums = parallel::map(logs, |(host, _)| {
            (host.spec.name.as_str(), host.entry_checksums(&indexes).unwrap_or_default())
        });
        Self(checksums.into_iter().collect())
    }

    /// Says where two members have committed different entries, if they have.
    pub(crate) fn contradiction(&self, one: &str, other: &str) -> Option<String> {
        let (ours, theirs) = (self.0.get(one)?, self.0.get(other)?);
        let (index, _) =
            ours.iter().find(|(index, sum)| theirs.get(index).is_some_and(|other| other != *sum))?;
        Some(format!(
            "{one} and {other} have committed different entries at index {index}, as if one had started empty"
        ))
    }
}
