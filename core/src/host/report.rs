//! What a host is told about a release, and what it says about a member.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::FatalLine;
use crate::Error;
use crate::datadir::{Aside, Disk, Link};
use crate::release::Settings;
use crate::release::Version;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) version: Version,
    /// A binary or an image. Only the `command` supervisor can do without one.
    pub(crate) location: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) release: Release,
    pub(crate) initial_cluster: String,
    /// It has no data, and is to fetch it from the cluster. Any other start needs a member's data.
    pub(crate) joining: bool,
    pub(crate) timeout: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ProcessReport {
    pub(crate) running: bool,
    /// What it runs, or ran last.
    pub(crate) release: Option<Release>,
    pub(crate) quota: Option<u64>,
    /// Those that it is configured to advertise, if they can be told.
    pub(crate) peer_urls: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DiskReport {
    pub(crate) disk: Option<Disk>,
    /// A whole member waits to be installed.
    pub(crate) is_staged: bool,
    pub(crate) free_bytes: u64,
    /// Tells which members of one host share that space.
    pub(crate) device: u64,
    /// What is wrong with its file system, if etcd could not write to it.
    pub(crate) unwritable: Option<String>,
    pub(crate) asides: Vec<Aside>,
    pub(crate) links: Vec<Link>,
}

/// The fields of a [`ProcessReport`] and a [`DiskReport`].
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Report {
    pub(crate) running: bool,
    pub(crate) release: Option<Release>,
    pub(crate) quota: Option<u64>,
    pub(crate) disk: Option<Disk>,
    pub(crate) is_staged: bool,
    pub(crate) free_bytes: u64,
    pub(crate) device: u64,
    pub(crate) unwritable: Option<String>,
    pub(crate) asides: Vec<Aside>,
    #[serde(default)]
    pub(crate) peer_urls: Vec<String>,
    #[serde(default)]
    pub(crate) links: Vec<Link>,
}

impl ProcessReport {
    pub(super) fn new(running: bool, release: Option<Release>, settings: &Settings) -> Self {
        let quota = settings.get("quota-backend-bytes").and_then(|text| text.parse().ok());
        let peer_urls = settings.urls("initial-advertise-peer-urls");
        Self { running, release, quota: quota.filter(|&quota| quota > 0), peer_urls }
    }
}

impl Report {
    pub(super) fn of(process: ProcessReport, disk: DiskReport) -> Self {
        let ProcessReport { running, release, quota, peer_urls } = process;
        let DiskReport { disk, is_staged, free_bytes, device, unwritable, asides, links } = disk;
        Self {
            running,
            release,
            quota,
            disk,
            is_staged,
            free_bytes,
            device,
            unwritable,
            asides,
            peer_urls,
            links,
        }
    }
}

/// What the supervisor knows of a member.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Supervision {
    /// What a stop has left, which ends the member or keeps it down after a reboot.
    pub(crate) hold: Option<String>,
    /// Only of a member that does not run.
    pub(crate) fatal_line: Option<FatalLine>,
    /// The services that stop whenever the member does.
    pub(crate) dependents: Vec<String>,
    /// Why the members could not be started again once all are stopped.
    pub(crate) cannot_start_all: Option<Error>,
    /// Why it cannot be started as a new member.
    pub(crate) cannot_join: Option<Error>,
    /// Whether a restart after its removal would empty its data directory, and add it to the cluster again.
    #[serde(default)]
    pub(crate) rejoins_by_itself: bool,
}

/// That there is one at all means that the release is present and is that version, unless `unverified`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReleaseCheck {
    pub(crate) unverified: Option<String>,
    /// Why the supervisor could start no release at all.
    pub(crate) obstacle: Option<Error>,
    /// As in `Translation`.
    pub(crate) changed_settings: Vec<String>,
    pub(crate) lost_settings: Vec<String>,
    /// The user's start command has to make the changes.
    pub(crate) is_manual: bool,
    /// Where the user must name the new release too, or it is undone.
    pub(crate) reminder: Option<String>,
}
