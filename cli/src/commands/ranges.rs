//! How the points that a store can restore read.

use etcdplus_core::backup::Range;

use crate::output::{self, exact_time};

pub(super) fn text(ranges: &[Range]) -> String {
    let revisions = |first: i64, last: i64| match last.checked_sub(first) {
        Some(0) => first.to_string(),
        Some(1..) => format!("{first}-{last}"),
        _ => "-".to_owned(),
    };
    let mut rows: Vec<Vec<String>> = Vec::new();
    let mut row = |kind: &str, revisions: String, [from, to]: [_; 2]| {
        rows.push(vec![kind.to_owned(), revisions, exact_time(from), exact_time(to)]);
    };
    for range in ranges {
        match range {
            Range::Restorable { from, to, untimed, .. } => {
                row("exact", revisions(from.revision, to.revision), [from.time, to.time]);
                untimed.iter().for_each(|span| row("untimed", "by revision only".to_owned(), *span));
            }
            Range::Gap { after, before } => {
                let missing = revisions(after.revision.saturating_add(1), before.revision.saturating_sub(1));
                row("gap", missing, [after.time, before.time]);
            }
        }
    }
    output::table(&["KIND", "REVISIONS", "FROM", "TO"], rows)
}
