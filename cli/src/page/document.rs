//! The page. maud escapes all text, and nothing in it is loaded from elsewhere.

use chrono::{DateTime, TimeDelta, Utc};
use etcdplus_backup::protection::Protection;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::timeline::{self, Window};
use crate::{escape, protection, text};

const STYLE: &str = include_str!("style.css");
const SPANS: [(&str, i64); 4] = [("1h", 1), ("24h", 24), ("7d", 7 * 24), ("90d", 90 * 24)];
/// With more clusters than this, the details of each start folded.
const UNFOLDED: usize = 3;

pub(super) fn render(clusters: &[Protection], query: &str, now: DateTime<Utc>) -> String {
    let chosen = SPANS.iter().find(|(name, _)| query.strip_prefix("span=") == Some(name));
    let oldest = clusters.iter().filter_map(|it| Some(it.outline.backups.first()?.1)).min().unwrap_or(now);
    let fitted = ((now - oldest) * 21 / 20).clamp(TimeDelta::minutes(1), TimeDelta::hours(24));
    let window = Window { span: chosen.map_or(fitted, |(_, hours)| TimeDelta::hours(*hours)), now };
    let summary = protection::summary(clusters);
    let is_all_well = !clusters.is_empty() && clusters.iter().all(|cluster| cluster.protected);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="60";
                link rel="icon" href="data:,";
                title { (summary) " · etcdctl-plus" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 class=(if is_all_well { "good" } else { "bad" }) { (summary) }
                    p { "As this copy of the etcd backup job sees it at " (text::time(now)) }
                }
                nav {
                    (timeline::legend())
                    span {
                        "Show the last"
                        @for span in &SPANS {
                            " " a href={ "?span=" (span.0) } aria-current=[(chosen == Some(span)).then_some("true")] { (span.0) }
                        }
                    }
                }
                table {
                    thead { tr {
                        @for name in protection::HEADER { th scope="col" { (name) } }
                        th.timeline scope="col" { (window.axis()) }
                    } }
                    @for cluster in clusters { (rows(cluster, window, clusters.len() <= UNFOLDED)) }
                }
            }
        }
    };
    page.into_string()
}

fn rows(cluster: &Protection, window: Window, is_unfolded: bool) -> Markup {
    let [name, protected, others @ ..] = protection::cells(cluster);
    html! {
        tbody {
            tr {
                th scope="row" { (escape::one_line(&name)) }
                td class=(if cluster.protected { "good" } else { "bad" }) { (protected) }
                @for cell in others { td { (cell) } }
                td.timeline { (window.picture(cluster)) }
            }
            @if !cluster.findings.is_empty() || is_unfolded {
                tr.details { td colspan="8" {
                    @for finding in &cluster.findings {
                        p class=(finding.severity) { (finding.severity) ": " (text::sentence(&finding.message)) }
                    }
                    @if let Some(command) = protection::next(cluster) { p { "next: " code { (command) } } }
                    @if is_unfolded { (timeline::list(cluster)) }
                } }
            }
        }
    }
}
