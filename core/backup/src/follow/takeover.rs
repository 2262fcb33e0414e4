//! How a copy that has stood by, or was held up, goes on from what another has stored meanwhile.
//!
//! The cluster may have been put back in between, and its member may be gone. So a copy adds to another's segments only
//! if it has itself seen the same keys at the revision where those end.

use std::collections::VecDeque;

use etcdplus_base::{Id, Recipients, Result, damaged};
use etcdplus_client::Match;
use etcdplus_disk::database::KeyspaceDigest;
use etcdplus_repository::{Catalog, Cataloged, Marker};

use super::pack::QueuedSegment;
use super::ship::Shipper;

#[derive(Default)]
pub(super) struct Takeover {
    /// The store must be read before the next segment.
    is_due: bool,
    /// The keys after the last segment that was left to another copy.
    let_go: Option<KeyspaceDigest>,
    /// Where the other's segments end, and their keys there, until this copy has come that far.
    end: Option<(i64, Option<String>)>,
}

/// The backup whose changes reach furthest, of those that a job with these recipients can follow. One that has no marker
/// yet is still being moved on to.
pub(crate) fn furthest_followed<'c>(
    catalog: &'c Catalog,
    cluster_id: Id,
    recipients: &Recipients,
) -> Option<&'c Cataloged> {
    let history = catalog.histories().rfind(|history| history.has_cluster(cluster_id))?;
    let followed = history.last_line_of(cluster_id).into_iter().filter(|backup| {
        !Marker::of(&catalog.markers, backup.id()).is_empty()
            && backup.can_be_followed()
            && backup.readable().is_some_and(|manifest| manifest.data.is_for(recipients))
    });
    followed.max_by_key(|backup| (backup.chain.end().revision, backup.id()))
}

impl Shipper {
    /// Lets go of the segments up to `stored`, and of the oldest beyond `most_len` bytes. That is safe whatever the store
    /// has, since the next `ship` looks.
    pub fn stand_by(&mut self, held: &mut VecDeque<QueuedSegment>, stored: i64, most_len: usize) {
        self.expect_another();
        let mut len: usize = held.iter().map(QueuedSegment::len).sum();
        while let Some(queued) = held.pop_front_if(|it| it.segment.name.last <= stored || len > most_len) {
            len -= queued.len();
            self.let_go_of(&queued);
        }
    }

    pub(super) fn expect_another(&mut self) {
        self.takeover.is_due = true;
    }

    fn let_go_of(&mut self, queued: &QueuedSegment) {
        self.stored = (queued.segment.name.last, queued.auth);
        self.takeover.let_go = queued.digest_at(self.stored.0);
    }

    /// Returns false while another copy has stored as much. An error of the kind `Damaged` calls for a new session.
    pub(super) fn has_caught_up(&mut self, queued: Option<&QueuedSegment>) -> Result<bool> {
        if self.takeover.is_due {
            self.takeover.end = self.find_end()?;
            self.takeover.is_due = false;
        }
        let Some((end, theirs)) = self.takeover.end.clone() else { return Ok(true) };
        let ours = self.takeover.let_go.filter(|_| end == self.stored.0).or_else(|| queued?.digest_at(end));
        if ours.zip(theirs).is_some_and(|(ours, theirs)| ours.to_string() != theirs) {
            return Err(damaged!(
                "another job has stored other keys at revision {end} than this cluster had"
            ));
        }
        let stored_already = queued.filter(|queued| queued.segment.name.last <= end);
        stored_already.inspect(|queued| self.let_go_of(queued));
        if ours.is_some() {
            self.takeover = Takeover::default();
        }
        Ok(ours.is_some() && stored_already.is_none())
    }

    /// Moves to the chain that the other copy has reached. `None` if there is nothing but this one's own.
    fn find_end(&mut self) -> Result<Option<(i64, Option<String>)>> {
        let (catalog, has_let_go) = (self.repository.catalog_for_writing()?, self.takeover.let_go.is_some());
        let followed = furthest_followed(catalog.complete()?, self.watched.cluster_id, &self.recipients);
        let reached =
            followed.and_then(|backup| Some((backup, backup.readable()?, backup.chain.end().revision)));
        let Some((backup, base, end)) =
            reached.filter(|(.., end)| *end > self.stored.0 - i64::from(has_let_go))
        else {
            return match has_let_go {
                true => {
                    Err(damaged!("no other copy has stored the changes up to revision {}", self.stored.0))
                }
                false => Ok(None),
            };
        };
        let digest = self.repository.keyspace_at(&backup.chain, end)?;
        let is_ahead = self.watched.member.linearizable_revision().is_ok_and(|now| now < end);
        if is_ahead || (digest.is_none() && !matches!(self.watched.judge(&catalog, base), Ok(Match::Same))) {
            return Err(damaged!(
                "the cluster is not known to have gone through revision {end} of backup {}",
                base.id
            ));
        }
        if base.id != self.base.id {
            self.rebase(base.clone());
        }
        Ok(Some((end, digest)))
    }
}
