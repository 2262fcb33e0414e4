//! How a copy that has stood by goes on from what another has stored.

use std::collections::VecDeque;

use etcdplus_base::{Id, Recipients, Result, damaged};
use etcdplus_client::Match;
use etcdplus_repository::{Catalog, Cataloged, StoredPoint};

use super::pack::QueuedSegment;
use super::ship::Shipper;
use crate::continuity::has_keys_of;

/// The backup whose changes reach furthest, of those that a job with these recipients can follow.
pub(crate) fn furthest_followed<'c>(
    catalog: &'c Catalog,
    cluster_id: Id,
    recipients: &Recipients,
) -> Option<&'c Cataloged> {
    let history = catalog.histories().rfind(|history| history.has_cluster(cluster_id))?;
    let followed = history.last_line_of(cluster_id).into_iter().filter(|backup| {
        backup.chain.is_followed
            && backup.can_be_followed()
            && backup.readable().is_some_and(|manifest| manifest.data.is_for(recipients))
    });
    followed.max_by_key(|backup| (backup.chain.end().revision, backup.id()))
}

impl Shipper {
    /// Lets go of the segments up to `stored`, and of the oldest beyond `most_len` bytes. That is safe whatever the store
    /// has, since the next `ship` looks.
    pub fn stand_by(&mut self, held: &mut VecDeque<QueuedSegment>, stored: i64, most_len: usize) {
        self.has_stood_by = true;
        let mut len: usize = held.iter().map(QueuedSegment::len).sum();
        while let Some(queued) = held.pop_front_if(|it| it.segment.name.last <= stored || len > most_len) {
            len -= queued.len();
            self.stored = (queued.segment.name.last, queued.auth);
        }
    }

    /// Joins the chain that the other copy has reached. An error of the kind `Damaged` calls for a new session.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        let catalog = self.repository.catalog_for_writing()?;
        let followed = furthest_followed(catalog.complete()?, self.watched.cluster_id, &self.recipients);
        let end = followed.map(|backup| StoredPoint { backup, revision: backup.chain.end().revision });
        let Some((end, base)) = end
            .filter(|end| end.revision >= self.stored.0)
            .and_then(|end| Some((end, end.backup.readable()?)))
        else {
            return Err(damaged!("no other copy has stored the changes up to revision {}", self.stored.0));
        };
        // Another cluster can have this ID. A member that has gone cannot tell, and must not keep the last changes out.
        let member = self.watched.member.as_ref();
        let is_another = member.linearizable_revision().is_ok_and(|now| now < end.revision)
            || matches!(has_keys_of(member, &self.repository, end), Ok(Match::Other))
            || (base.id != self.base.id && matches!(self.watched.judge(&catalog, base), Ok(Match::Other)));
        if is_another {
            return Err(damaged!("the cluster did not go through {end}"));
        }
        if base.id != self.base.id {
            self.rebase(base.clone());
        }
        Ok(())
    }
}
