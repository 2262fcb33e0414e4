//! Every point that a store can restore, from listings alone.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::chain::{Chain, ChainSummary, Moment};
use super::name::{SEGMENTS, SegmentName};
use crate::parallel;
use crate::repository::layout::Repository;
use crate::repository::manifest::BackupId;
use crate::{Error, Result};

/// A chain for each backup, oldest first.
pub struct Timeline {
    pub(crate) chains: Vec<Chain>,
}

/// A stretch of the timeline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Range {
    /// One history. Every revision in it can be restored, and every time but those in `untimed`.
    Restorable { from: Moment, to: Moment, backups: Vec<BackupId>, untimed: Vec<[DateTime<Utc>; 2]> },
    /// Nothing in between can be restored.
    Gap { after: Moment, before: Moment },
}

impl Repository {
    pub fn timeline(&self) -> Result<Timeline> {
        let (entries, markers) = parallel::both(|| self.entries(), || self.markers());
        let (entries, markers) = (entries?, markers?);
        let mut segments = self.segments(SEGMENTS)?;
        let mut chains: Vec<Chain> = Vec::new();
        for base in entries {
            let from = markers.partition_point(|marker| marker.base < base.id);
            let own = markers[from..].iter().take_while(|marker| marker.base == base.id);
            let follows = own.filter_map(|marker| marker.follows.clone()).collect();
            let listed = segments.remove(&base.id).unwrap_or_default();
            let mut chain = Chain { follows, ..self.chain_of(base, listed) };
            if chain.is_broken() {
                chain.segments = self.chain(&chain.base)?.segments;
            }
            chains.push(chain);
        }
        Ok(Timeline { chains })
    }
}

impl Timeline {
    pub fn changes_of(&self, id: &BackupId) -> Option<ChainSummary> {
        self.chains.get(self.chains.binary_search_by(|chain| chain.base.id.cmp(id)).ok()?)?.summary()
    }

    /// An error for each chain that lacks a segment.
    pub fn damage(&self) -> Vec<Error> {
        self.chains.iter().filter_map(|chain| chain.require_whole().err()).collect()
    }

    pub fn has_changes(&self) -> bool {
        self.chains.iter().any(|chain| !chain.segments.is_empty())
    }

    /// Ordered by their first backups.
    pub(super) fn histories(&self) -> Vec<Vec<&Chain>> {
        let mut histories: Vec<Vec<&Chain>> = Vec::new();
        for chain in &self.chains {
            let leads_here = |earlier: &&Chain| {
                chain.follows.contains(&earlier.base.id) && earlier.end().revision >= chain.base.revision
            };
            let is_continued = |history: &&mut Vec<&Chain>| history.iter().rev().any(leads_here);
            match (!chain.follows.is_empty()).then(|| histories.iter_mut().rev().find(is_continued)).flatten()
            {
                Some(history) => history.push(chain),
                None => histories.push(vec![chain]),
            }
        }
        histories
    }

    /// Oldest first. A backup that lies within a history adds no range of its own.
    pub fn ranges(&self) -> Vec<Range> {
        let mut ranges: Vec<Range> = Vec::new();
        let mut reached: Option<Moment> = None;
        for history in self.histories() {
            let from = history[0].start();
            let ends = history.iter().map(|chain| chain.end());
            let to = ends.max_by_key(|end| (end.revision, end.time)).unwrap_or(from);
            match reached {
                Some(reached) if to.time <= reached.time && to.revision <= reached.revision && from == to => {
                    continue;
                }
                Some(after) if after.time < from.time || after.revision < from.revision - 1 => {
                    ranges.push(Range::Gap { after, before: from })
                }
                _ => {}
            }
            reached = reached.filter(|reached| reached.time > to.time).or(Some(to));
            let backups = history.iter().map(|chain| chain.base.id.clone()).collect();
            ranges.push(Range::Restorable { from, to, backups, untimed: untimed(&history) });
        }
        ranges
    }

    /// The chain of `id`, and those before it whose revisions lead up to it, oldest first.
    pub(crate) fn leading_to(&self, id: &BackupId) -> &[Chain] {
        let chains = &self.chains[..self.chains.partition_point(|chain| chain.base.id <= *id)];
        let rewind = chains.windows(2).rposition(|pair| pair[0].is_rewound_by(&pair[1]));
        &chains[rewind.map_or(0, |position| position + 1)..]
    }
}

/// The spans in which revisions were written that no job saw in time.
fn untimed(history: &[&Chain]) -> Vec<[DateTime<Utc>; 2]> {
    let mut names: Vec<&SegmentName> =
        history.iter().flat_map(|chain| &chain.segments).map(|segment| &segment.name).collect();
    names.sort();
    let mut timed: Vec<[i64; 2]> = Vec::new();
    for name in names.iter().filter(|name| name.late_since.is_none()) {
        extend(&mut timed, [name.first - 1, name.last]);
    }
    let is_timed =
        |name: &SegmentName| timed.iter().any(|&[after, last]| after < name.first && name.last <= last);
    let mut spans: Vec<[DateTime<Utc>; 2]> = Vec::new();
    for name in names {
        if let Some(since) = name.late_since.filter(|_| !is_timed(name)) {
            extend(&mut spans, [since, name.seen_at]);
        }
    }
    spans
}

/// Adds a span, joining it to the last one if they touch.
fn extend<T: Ord + Copy>(spans: &mut Vec<[T; 2]>, [from, to]: [T; 2]) {
    match spans.last_mut() {
        Some(last) if from <= last[1] => *last = [last[0].min(from), last[1].max(to)],
        _ => spans.push([from, to]),
    }
}
