//! Moving a cluster between releases: one member at a time, or all at once through a rebuild.

mod plan;
mod rollback;
mod route;

use std::collections::BTreeMap;

use crate::host::Release;
pub use plan::{CheckReport, DowngradeMethod, UpgradeMethod, check_endpoints};
pub(crate) use plan::{check_upgrade, downgrade, upgrade};
pub use rollback::UpgradeStanding;
pub(crate) use rollback::{cancel_downgrade, rollback, standing};

/// Each member's release, by its name.
pub(super) type Releases = BTreeMap<String, Release>;
