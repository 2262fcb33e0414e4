//! The guards that every kind of restore shares.

use bytesize::ByteSize;

use crate::datadir::WAL_ROOM;
use crate::source::Source;
use crate::{Context, Finding, Guard, Result, runtime};

/// Refuses a source that is not good. Returns what is left to say of it.
pub(crate) fn source(context: &Context, source: &Source) -> Result<Vec<Finding>> {
    Ok(source.require_good(context)?.into_iter().chain(clock(source)).collect())
}

pub(crate) fn clock(source: &Source) -> Option<Finding> {
    source.is_dated_in_the_future().then(|| {
        Finding::warning(
            Guard::Stale,
            format!("{source} is dated in the future, so a clock is wrong, and its age is not known"),
            "compare the revisions in `etcdctl-plus backup list`",
        )
    })
}

/// `copies` is how many databases of `size` must fit at once.
pub(crate) fn disk_space(place: &str, free: u64, size: u64, copies: u64) -> Option<Finding> {
    let needed = size.saturating_mul(copies).saturating_add(WAL_ROOM);
    let message = format!("{place} has {} free, and {} are needed", ByteSize(free), ByteSize(needed));
    (free < needed).then(|| {
        Finding::blocker(
            Guard::DiskSpace,
            message,
            "make room; `etcdctl-plus cluster clean` removes data that was moved aside",
        )
    })
}

pub(crate) fn quota(size: u64, quota: u64) -> Option<Finding> {
    let message =
        format!("the database takes {}, more than a quota of {} allows", ByteSize(size), ByteSize(quota));
    (size >= quota).then(|| {
        Finding::warning(
            Guard::Quota,
            message,
            "start etcd with a higher --quota-backend-bytes, or it will refuse writes",
        )
    })
}

/// The highest revision that clients may have seen.
pub(crate) struct Reached {
    pub revision: i64,
    /// Whether that was under the source's cluster ID. Under another, the difference may include a bump.
    pub is_same_cluster: bool,
}

/// Says how far back a restore goes, as far as that is known.
pub(crate) fn how_far_back(source: &Source, revision: i64, reached: Option<Reached>) -> String {
    let age = source.moment().map_or(String::new(), |moment| {
        let age = (runtime::now() - moment.time).num_seconds().max(0).unsigned_abs();
        format!(
            ", taken at {} ({} ago)",
            moment.time.format("%F %T UTC"),
            humantime::format_duration(std::time::Duration::from_secs(age))
        )
    });
    let lost = match reached.filter(|reached| reached.revision > revision) {
        Some(Reached { revision: seen, is_same_cluster: true }) => {
            format!(
                "The cluster had reached revision {seen}: this discards {} revisions.",
                seen.abs_diff(revision)
            )
        }
        Some(Reached { revision: seen, .. }) => {
            format!("This discards every write after revision {revision}. The cluster had reached {seen}.")
        }
        None => "Whatever was written later is not restored.".to_owned(),
    };
    format!("The data goes back to revision {revision}{age}. {lost}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_must_cover_every_copy_and_the_wal() {
        assert!(disk_space("here", 2_200_000_000, 1_000_000_000, 2).is_none());
        assert!(disk_space("here", 2_100_000_000, 1_000_000_000, 2).is_some());
    }

    #[test]
    fn a_database_at_its_quota_is_warned_about() {
        assert!(quota(99, 100).is_none() && quota(100, 100).is_some());
    }
}
