//! How a cluster's protection reads, in the terminal and on the job's page.

use chrono::Utc;
use etcdplus_backup::protection::{Check, Protection};
use etcdplus_base::prose;

use crate::text::{self, or_dash};

pub(crate) const HEADER: [&str; 7] =
    ["Cluster", "Protected", "Health", "Version", "A restore loses", "Last proven", "Certificate ends"];

pub(crate) fn cells(cluster: &Protection) -> [String; 7] {
    let certificate = cluster.first_certificate.as_ref().map(|certificate| match certificate.expires_at {
        end if end < Utc::now() => "EXPIRED".to_owned(),
        end => format!("in {}d", (end - Utc::now()).num_days()),
    });
    [
        cluster.name.clone(),
        if cluster.protected { "yes" } else { "NO" }.to_owned(),
        cluster.health.to_string(),
        or_dash(cluster.version),
        loss(cluster),
        cluster.last_proven_restore.map_or("never".to_owned(), |time| format!("{} ago", text::age(time))),
        or_dash(certificate),
    ]
}

fn loss(cluster: &Protection) -> String {
    let lacks_auth_changes = cluster.findings.iter().any(|finding| finding.check == Check::AuthChanges);
    match (cluster.restorable, cluster.lost_revisions) {
        (Some(_), Some(0)) if lacks_auth_changes => "users or roles".to_owned(),
        (None, _) => "unknown".to_owned(),
        (Some(_), Some(0)) => "nothing".to_owned(),
        (Some(moment), Some(count)) => {
            format!("{} ({})", prose::count(count, "revision"), text::age(moment.time))
        }
        (Some(moment), None) => format!("up to {}", text::age(moment.time)),
    }
}

pub(crate) fn summary(clusters: &[Protection]) -> String {
    let unprotected = clusters.iter().filter(|cluster| !cluster.protected).count();
    match (unprotected, clusters.len()) {
        (_, 0) => "There is no cluster file".to_owned(),
        (0, 1) => "The cluster is protected".to_owned(),
        (_, 1) => "The cluster is not protected".to_owned(),
        (0, all) => format!("All {all} clusters are protected"),
        (1, all) => format!("1 of {all} clusters is not protected"),
        (_, all) => format!("{unprotected} of {all} clusters are not protected"),
    }
}

/// Only the first command is shown: the state is another once it has run.
pub(crate) fn next(cluster: &Protection) -> Option<String> {
    cluster.findings.iter().find_map(|finding| finding.command.as_deref()).map(text::sentence)
}
