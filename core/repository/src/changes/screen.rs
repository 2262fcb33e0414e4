//! Takes out of a listing the segments whose names no signer stands for.
//!
//! Whoever reads a segment checks its signature. But some decisions go by names alone: how far a chain reaches, by
//! when, and with which users and roles. Those names are checked here, by their headers.

use std::io::Read;

use etcdplus_base::{Error, ErrorKind, Result, failed};
use etcdplus_storage::Error as StoreError;

use super::chain::{Chain, Listed};
use super::header::Header;
use crate::backup_id::BackupId;
use crate::clock;
use crate::layout::Repository;

/// Enough for a header with the largest key that OpenSSH makes.
const HEAD_LEN: u64 = 16 << 10;

/// A segment that is not trusted, and why.
pub(crate) type Rejected = (Listed, Error);

/// The segments whose names say where a chain begins and ends.
fn decisive<'s>(base: &BackupId, segments: &'s [Listed]) -> Vec<&'s Listed> {
    let reach = |with_auth: bool| {
        let names = segments.iter().map(|it| &it.name).filter(|name| !with_auth || !name.lacks_auth_changes);
        names.map(|name| name.last).max()
    };
    let ends = [reach(false), reach(true)];
    let is_dated_by = |first: &&Listed| !clock::is_plausible(base.time) || first.name.seen_at < base.time;
    let first = segments.first().filter(is_dated_by);
    first.into_iter().chain(segments.iter().filter(|it| ends.contains(&Some(it.name.last)))).collect()
}

impl Repository {
    /// Costs a request or two, unless a decisive segment is not trusted. All are checked then.
    pub(crate) fn screen(&self, base: &BackupId, segments: &mut Vec<Listed>) -> Result<Vec<Rejected>> {
        let ends = self.check_each(&decisive(base, segments), |listed| self.check_name(base, listed))?;
        if ends.iter().all(Result::is_ok) { Ok(Vec::new()) } else { self.screen_all(base, segments) }
    }

    fn screen_all(&self, base: &BackupId, segments: &mut Vec<Listed>) -> Result<Vec<Rejected>> {
        let outcomes = self.check_each(segments, |listed| self.check_name(base, listed))?;
        let mut rejected: Vec<Rejected> = Vec::new();
        for (listed, outcome) in std::mem::take(segments).into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => segments.push(listed),
                Err(error) => rejected.push((listed, error)),
            }
        }
        Ok(rejected)
    }

    /// For a decision that goes by the time in every name.
    pub(super) fn screened(&self, chain: &Chain) -> Result<Chain> {
        let mut chain = chain.clone();
        self.screen_all(&chain.base.id, &mut chain.segments).map(|_| chain)
    }

    fn check_name(&self, base: &BackupId, listed @ Listed { name, size }: &Listed) -> Result<()> {
        let (Some(signers), key) = (self.trust.required(), name.key(base)) else { return Ok(()) };
        if self.believes_names || self.spool().is_some_and(|spool| spool.has(base, listed)) {
            return Ok(());
        }
        self.remembering(format!("{key} {size}"), || {
            let mut head: Vec<u8> = Vec::new();
            match self.store.read(&key, 0, Some(HEAD_LEN)) {
                // It may have been merged.
                Err(StoreError::NotFound(_)) => return self.segments_in(base, name).map(drop),
                input => {
                    input?.read_to_end(&mut head).map_err(|error| failed!("cannot read {key}: {error}"))?
                }
            };
            let vouched =
                Header::at_start_of(&head).and_then(|(header, _)| header.vouch_for(base, name, signers));
            vouched.map_err(|error| error.with_kind(ErrorKind::Damaged).about(&key))
        })
    }
}
