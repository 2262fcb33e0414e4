//! Compares the entries that disks have committed.
//!
//! Members that were bootstrapped again with the same flags get the same IDs and terms, and only their entries differ.

use std::collections::{BTreeMap, BTreeSet};

use super::observed::Seen;
use crate::parallel;

/// How many entries before each log's commit index are compared with the other logs.
const ENTRIES_COMPARED: u64 = 16;
/// By this index every cluster has an entry that no other has. The first ones follow from the flags alone.
const FIRST_OWN_INDEX: u64 = 16;

/// Checksums by member and index.
pub(super) struct Committed<'a>(BTreeMap<&'a str, BTreeMap<u64, u32>>);

impl<'a> Committed<'a> {
    /// A log that cannot be read contradicts none.
    pub(super) fn read(members: &[Seen<'a>]) -> Self {
        let commit = |seen: &Seen<'_>| Some(seen.files.as_ref()?.log.commit).filter(|commit| *commit > 0);
        let logs = Vec::from_iter(members.iter().filter(|seen| commit(seen).is_some()));
        let latest =
            members.iter().filter_map(commit).flat_map(|it| it.saturating_sub(ENTRIES_COMPARED)..=it);
        let indexes = Vec::from_iter(BTreeSet::from_iter(latest.chain([FIRST_OWN_INDEX])));
        let checksums = parallel::map(logs.iter().filter(|_| logs.len() > 1), |seen| {
            (
                seen.host.spec.name.as_str(),
                seen.host.entry_checksums(seen.aside, &indexes).unwrap_or_default(),
            )
        });
        Self(checksums.into_iter().collect())
    }

    /// Says where two members have committed different entries, if they have.
    pub(super) fn contradiction(&self, one: &str, other: &str) -> Option<String> {
        let (ours, theirs) = (self.0.get(one)?, self.0.get(other)?);
        let (index, _) =
            ours.iter().find(|(index, sum)| theirs.get(index).is_some_and(|other| other != *sum))?;
        Some(format!("{one} and {other} have committed different entries at index {index}"))
    }

    /// Whether the two logs were one log at first.
    pub(super) fn have_one_start(&self, one: &str, other: &str) -> bool {
        let first = |name: &str| self.0.get(name)?.get(&FIRST_OWN_INDEX);
        first(one).is_some() && first(one) == first(other)
    }
}
