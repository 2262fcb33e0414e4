//! One cluster's row in `status --fleet` and on the job's page.

use std::cmp::Reverse;

use chrono::{DateTime, Utc};
use derive_more::Display;
use etcdplus_base::{Command, Error};
use etcdplus_client::Certificate;
use etcdplus_disk::release::Version;
use etcdplus_repository::{Moment, Outline};
use serde::Serialize;

use super::Health;

#[derive(Clone, Serialize)]
pub struct Protection {
    pub name: String,
    /// No finding is an error.
    pub protected: bool,
    pub health: Health,
    pub version: Option<Version>,
    /// What `latest` would restore. `None` if it would be refused, or is not known.
    pub restorable: Option<Moment>,
    /// What that would lose. `None` if that is not known.
    pub lost_revisions: Option<i64>,
    pub last_backup: Option<DateTime<Utc>>,
    pub last_proven_restore: Option<DateTime<Utc>>,
    pub first_certificate: Option<Certificate>,
    /// Errors first.
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub outline: Outline,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub check: Check,
    pub severity: Severity,
    pub message: String,
    /// A whole shell line that tells more, or helps.
    pub command: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Settings,
    Unreachable,
    Unhealthy,
    StoreUnreadable,
    NoGoodBackup,
    BackupOverdue,
    ChangesLagging,
    AuthChanges,
    DrillFailed,
    DrillOverdue,
    Certificate,
    Job,
}

impl Finding {
    pub(super) fn error(check: Check, message: impl Into<String>, command: Option<Command>) -> Self {
        let command = command.map(|command| command.to_string());
        Self { check, severity: Severity::Error, message: message.into(), command }
    }

    pub(super) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Protection {
    pub fn of_wrong_settings(name: &str, error: &Error) -> Self {
        Self {
            name: name.to_owned(),
            protected: false,
            health: Health::Unknown,
            version: None,
            restorable: None,
            lost_revisions: None,
            last_backup: None,
            last_proven_restore: None,
            first_certificate: None,
            findings: vec![Finding::error(Check::Settings, in_full(error), None)],
            outline: Outline::default(),
        }
    }

    pub fn sort_worst_first(all: &mut [Self]) {
        all.sort_by_cached_key(|it| {
            // What a protected cluster would lose changes from second to second.
            let age = it.restorable.map(|moment| moment.time).filter(|_| !it.protected);
            let findings = Reverse(it.findings.len());
            (it.protected, it.restorable.is_some(), it.health, age, findings, it.name.clone())
        });
    }
}

pub(super) fn in_full(error: &Error) -> String {
    let next = error.findings.first().map(|finding| &finding.remedy).or(error.next.as_ref());
    next.into_iter().fold(error.in_one_line(), |line, next| format!("{line}; {next}"))
}
