//! Moving a cluster between releases: one member at a time, or all at once through a rebuild.

mod plan;
mod rollback;
mod route;

use crate::Result;
use crate::operation::engine::{Intent, JournaledCluster, Operation, Prepared};
use crate::operation::rebuild;
use crate::operation::rolling::RollingUpdate;
pub use plan::{CheckReport, DowngradeMethod, UpgradeMethod, check_endpoints};
pub use plan::{check_upgrade, downgrade, upgrade};
pub use rollback::UpgradeStanding;
pub(crate) use rollback::standing;
pub use rollback::{cancel_downgrade, rollback};

/// Finishes a change of version, by the method that it was started with.
fn resume(cluster: JournaledCluster<'_>, operation: Operation) -> Result<Prepared<'_>> {
    match operation.intent.clone() {
        Intent::RollingUpdate(state) => Ok(Prepared::resume(cluster, operation, RollingUpdate { state })),
        _ => rebuild::resume(cluster, operation, None),
    }
}
