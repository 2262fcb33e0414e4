//! What was seen of a cluster and its store, and what its settings promise.

use std::time::Duration;

use chrono::{DateTime, Utc};
use derive_more::Display;
use etcdplus_base::{Error, Result};
use etcdplus_client::Certificate;
use etcdplus_disk::release::Version;
use etcdplus_repository::{Catalog, Cataloged, Moment, Outline, is_plausible};
use serde::Serialize;

use super::Check;
use crate::job::Schedule;

#[derive(Clone)]
pub struct Expected {
    pub backups: Schedule,
    pub drills: Option<Schedule>,
    /// `None` unless changes are stored.
    pub flush_interval: Option<Duration>,
}

/// Each part is an error until it has been seen.
#[derive(Clone)]
pub struct Sight {
    pub cluster: Result<Live>,
    pub store: Result<Holdings>,
    /// An error unless `latest` is good, and of the cluster as it runs.
    pub latest: Result<Latest>,
    /// The first to expire.
    pub certificate: Option<Certificate>,
    /// What else keeps the cluster from being protected.
    pub problems: Vec<(Check, String)>,
}

#[derive(Clone)]
pub struct Live {
    pub health: Health,
    /// Why it is not healthy.
    pub trouble: Option<String>,
    pub version: Option<Version>,
}

/// The worst is the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Health {
    /// Members disagree, or one has raised a CORRUPT alarm.
    Damaged,
    NoQuorum,
    Unknown,
    /// It has a quorum.
    Degraded,
    Healthy,
}

#[derive(Clone, Default)]
pub struct Holdings {
    /// When the newest good full backup was taken.
    pub newest_backup: Option<DateTime<Utc>>,
    pub outline: Outline,
}

#[derive(Clone, Copy)]
pub struct Latest {
    pub moment: Moment,
    /// How many revisions the cluster has made since. `None` if it cannot be asked.
    pub lost_revisions: Option<i64>,
    pub lacks_auth_changes: bool,
}

impl Sight {
    pub fn of_nothing(why: &Error) -> Self {
        Self {
            cluster: Err(why.clone()),
            store: Err(why.clone()),
            latest: Err(why.clone()),
            certificate: None,
            problems: Vec::new(),
        }
    }

    pub fn note_certificates(&mut self, certificates: &[Certificate]) {
        self.certificate = certificates.iter().min_by_key(|it| it.expires_at).cloned();
    }
}

impl Holdings {
    /// Of the catalog's own cluster. Another's backups count for nothing.
    pub fn of(catalog: &Catalog) -> Self {
        let own = catalog.own().ok().flatten().filter(|history| catalog.check_latest(*history).is_none());
        let Some(history) = own else { return Self::default() };
        let good = history.good_backups().into_iter().filter_map(Cataloged::readable);
        let newest_backup = good.map(|manifest| manifest.created_at).filter(|time| is_plausible(*time)).max();
        Self { newest_backup, outline: history.outline() }
    }
}
