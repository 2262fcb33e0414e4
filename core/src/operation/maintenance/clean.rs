//! `cluster clean`: the only thing that deletes a member's old data.

use bytesize::ByteSize;

use crate::cluster::Env;
use crate::operation::engine::{JournaledCluster, Outcome, Prepared};
use crate::{Finding, Guard, Plan, Result};

pub fn clean(env: Env<'_>) -> Result<Prepared<'_>> {
    let cluster = JournaledCluster::lock_in_any_setup(env)?;
    if let Some(operation) = &cluster.journal.operation {
        return Err(operation.in_the_way());
    }
    let asides = cluster.moved_aside();
    let unreachable: Vec<String> = cluster
        .reports()
        .into_iter()
        .filter_map(|report| Some(format!("not cleaned: {}", report.err()?)))
        .collect();
    unreachable.iter().for_each(|warning| tracing::warn!("{warning}"));
    if asides.is_empty() {
        return Ok(Prepared::nothing_to_do(cluster, "No data that was moved aside was found".to_owned()));
    }
    let no_quorum = cluster.view().require_quorum().err().map(|error| {
        Finding::blocker(
            Guard::Health,
            format!("the old data may still be needed: {error}"),
            "bring the cluster back first",
        )
    });
    let size = ByteSize(asides.iter().map(|aside| aside.size).sum());
    let plan = Plan {
        summary: format!("Delete {size} of data that was moved aside"),
        notes: vec!["It cannot be brought back.".to_owned()],
        findings: env.site.context.enforce(no_quorum)?,
        steps: asides
            .iter()
            .map(|aside| {
                format!("delete {} on {} ({})", aside.path.display(), aside.member, ByteSize(aside.size))
            })
            .collect(),
    };
    Ok(Prepared::plain(plan, true, move || {
        asides.iter().try_for_each(|aside| cluster.host(&aside.member)?.remove_aside(&aside.path))?;
        Ok(Outcome {
            summary: format!("Deleted {size} of old data"),
            changed: true,
            warnings: unreachable,
            ..Outcome::default()
        })
    }))
}
