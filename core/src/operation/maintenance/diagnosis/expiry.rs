//! The certificates that have expired, or soon will.

use crate::Error;
use crate::client::Certificate;
use crate::cluster::ClusterStatus;
use crate::operation::verdict::{Check, Problem, Urgency};

/// An expired one comes before all else: connections that are open go on, but no member can connect again.
pub(super) fn add_problems(
    certificates: &[Certificate],
    status: &mut ClusterStatus,
    problems: &mut Vec<Problem>,
) {
    let mut due: Vec<&Certificate> = certificates.iter().filter(|it| it.expires_soon()).collect();
    due.sort_by_key(|it| (it.expires_at, &it.subject, it.usage.name()));
    let mut expired: Vec<Problem> = Vec::new();
    for copies in due.chunk_by(|one, other| one.is_same_as(other)) {
        let elsewhere: String =
            copies[1..].iter().map(|copy| format!(", as does {}", copy.place())).collect();
        let message = format!("{}{elsewhere}; renew it", copies[0]);
        let (list, severity) = match (copies[0].has_expired(), status.has_quorum) {
            (false, _) => (&mut *problems, Urgency::Warning),
            (true, true) => (&mut expired, Urgency::Error),
            (true, false) => (&mut expired, Urgency::Critical),
        };
        list.push(Problem { check: Check::Certificate, severity, message, command: None });
    }
    if let Some(first) = expired.first() {
        let failure = status.failure.take().unwrap_or_else(|| Error::failed("a certificate has expired"));
        (status.failure, status.healthy) = (Some(failure.next(&first.message)), false);
    }
    problems.splice(0..0, expired);
}
