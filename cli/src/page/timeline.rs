//! A cluster's backups, restorable spans, gaps and drills, drawn and in words.

use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_backup::protection::Protection;
use etcdplus_repository::Range;
use maud::{Markup, html};

use crate::text;

/// Of the events that are listed.
const MOST_LISTED: usize = 30;
const KINDS: [(&str, &str); 6] = [
    ("span", "restorable"),
    ("gap", "gap"),
    ("backup", "full backup"),
    ("flawed", "flawed backup"),
    ("passed", "drill passed"),
    ("failed", "drill failed"),
];

/// The time that is drawn, up to now.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub span: TimeDelta,
    pub now: DateTime<Utc>,
}

struct Event {
    /// One of `KINDS`.
    kind: &'static str,
    from: DateTime<Utc>,
    to: DateTime<Utc>,
    words: String,
}

/// In the order in which they are drawn.
fn events(Protection { outline, restorable, .. }: &Protection) -> Vec<Event> {
    // The job has stored more since it listed the store.
    let mut ranges = outline.ranges.clone();
    if let (Some(Range::Restorable { to, .. }), Some(latest)) = (ranges.last_mut(), restorable)
        && latest.revision > to.revision
    {
        *to = *latest;
    }
    let ranges = ranges.iter().filter_map(|range| {
        let (kind, what, from, to) = match range {
            Range::Restorable { from, to, .. } if from == to => return None,
            Range::Restorable { from, to, .. } => ("span", "Restorable from", from, to),
            Range::Gap { after, before } => ("gap", "Nothing is restorable from after", after, before),
        };
        Some(Event { kind, from: from.time, to: to.time, words: format!("{what} {from} to {to}") })
    });
    let at =
        |kind: &'static str, time: DateTime<Utc>, words: String| Event { kind, from: time, to: time, words };
    let backups = outline.backups.iter().map(|(id, time, flaw)| match flaw {
        None => at("backup", *time, format!("Backup {id}")),
        Some(flaw) => at("flawed", *time, format!("Backup {id}: {}", flaw.name())),
    });
    let drills = outline.drills.iter().map(|proof| {
        let kind = if proof.passed { "passed" } else { "failed" };
        at(kind, proof.drilled_at, format!("Drill of backup {} {kind}", proof.backup))
    });
    ranges.chain(backups).chain(drills).collect()
}

impl Window {
    /// In percent of the width.
    fn place(self, time: DateTime<Utc>) -> f64 {
        (100.0 - 100.0 * (self.now - time).as_seconds_f64() / self.span.as_seconds_f64()).clamp(0.0, 100.0)
    }

    pub(super) fn axis(self) -> Markup {
        let ago = |span: TimeDelta| format!("{} ago", text::age(Utc::now() - span));
        html! { div.axis { span { (ago(self.span)) } span { (ago(self.span / 2)) } span { "now" } } }
    }

    pub(super) fn picture(self, cluster: &Protection) -> Markup {
        let shown = events(cluster).into_iter().filter(|event| event.to >= self.now - self.span);
        html! {
            div.track role="img" aria-label="Timeline" {
                @for Event { kind, from, to, words } in shown {
                    @let (left, right) = (self.place(from), self.place(to));
                    i class=(kind) style=(format!("left:{left:.2}%;width:{:.2}%", (right - left).max(0.0))) title=(words) {}
                }
            }
        }
    }
}

pub(super) fn legend() -> Markup {
    html! { span.legend { @for (kind, name) in KINDS { span { i class=(kind) {} (name) } } } }
}

/// The newest first.
pub(super) fn list(cluster: &Protection) -> Markup {
    let mut events = events(cluster);
    events.sort_by_key(|event| event.to);
    html! {
        ul.legend {
            @for event in events.iter().rev().take(MOST_LISTED) {
                li { time { (text::time(event.to)) } i class=(event.kind) {} (event.words) }
            }
        }
    }
}
