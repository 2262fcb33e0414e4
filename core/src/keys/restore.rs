//! Puts keys back into a live cluster. It never deletes, and never replaces what it has not shown.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::diff::{compare, healthy_member, live_keys};
use super::{Difference, DifferenceKind, Key, Selection, View};
use crate::client::{Cause, Connector, GrpcClient, GuardedPut, MemberApi};
use crate::database::DEFAULT_LEASE_TTL;
use crate::restore::checks;
use crate::{Context, Error, ErrorKind, Finding, Guard, Plan, Result};

/// Well within etcd's defaults of 128 operations and 1.5 MiB. Lower limits are found by halving.
const BATCH_KEYS: usize = 100;
const BATCH_LEN: usize = 1 << 20;
const KEYS_SHOWN: usize = 40;

/// What is going to be written, as decided from one look at the cluster.
pub struct Restoration<'a> {
    pub plan: Plan,
    view: &'a View,
    selection: &'a Selection,
    member: GrpcClient,
    writes: BTreeMap<Key, Write>,
    outcome: KeysRestored,
}

#[derive(Clone, Copy)]
struct Write {
    /// The revision of the record to put back.
    record: i64,
    /// The key's mod revision in the cluster, or 0.
    expected: i64,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct KeysRestored {
    pub source_revision: i64,
    pub created: usize,
    pub overwritten: usize,
    /// They were as in the source already.
    pub unchanged: usize,
    /// They differ from the source, and were left alone without `--overwrite`.
    pub kept: usize,
    /// Somebody else wrote them after the plan was made, so they were left alone.
    pub conflicts: Vec<Key>,
    /// Of the last write.
    pub revision: Option<i64>,
}

impl KeysRestored {
    pub fn require_no_conflict(&self) -> Result<()> {
        let Some(first) = self.conflicts.first() else { return Ok(()) };
        Err(Error::failed(format!(
            "{} keys were changed by somebody else meanwhile, such as {first}",
            self.conflicts.len()
        ))
        .with_kind(ErrorKind::Incomplete)
        .state("those were left alone, and all the others are restored")
        .next("run the command again to see how they differ now"))
    }
}

impl<'a> Restoration<'a> {
    pub fn plan(
        context: &Context,
        view: &'a View,
        connector: &Connector,
        selection: &'a Selection,
        overwrite: bool,
    ) -> Result<Self> {
        let stored = view.list(selection)?;
        if stored.is_empty() {
            return Err(Error::failed(format!("no such key exists at revision {} of {}", view.revision, view.source))
                .state("nothing was changed")
                .next("find the revision of the delete with `etcdctl-plus keys history KEY`, and give the one before it as --to-revision"));
        }
        let member = healthy_member(connector)?;
        let stored_count = stored.len();
        let differences = compare(stored, live_keys(&member, selection)?);
        let is_written = |difference: &&Difference| overwrite || difference.to.is_none();
        let write = |difference: &Difference| {
            let expected = difference.to.map_or(0, |live| live.mod_revision);
            Some((difference.key.clone(), Write { record: difference.from?.mod_revision, expected }))
        };
        let writes: BTreeMap<Key, Write> = differences.iter().filter(is_written).filter_map(write).collect();
        let differing = differences.iter().filter(|difference| difference.from.is_some()).count();
        let outcome = KeysRestored {
            source_revision: view.revision,
            unchanged: stored_count - differing,
            kept: differing - writes.len(),
            ..KeysRestored::default()
        };
        let mut restoration = Self { plan: Plan::default(), view, selection, member, writes, outcome };
        let findings =
            context.enforce(checks::source(&view.source).into_iter().chain(restoration.terminating()?))?;
        restoration.plan = Plan { findings, ..restoration.describe(&differences)? };
        Ok(restoration)
    }

    pub fn has_nothing_to_write(&self) -> bool {
        self.writes.is_empty()
    }

    /// Kubernetes empties a namespace that is marked for deletion, however often it is filled.
    fn terminating(&self) -> Result<Vec<Finding>> {
        const MARKS: [&[u8]; 2] = [b"\x0a\x0bTerminating", br#""phase":"Terminating""#];
        let is_marked =
            |value: &[u8]| MARKS.iter().any(|mark| value.windows(mark.len()).any(|window| window == *mark));
        let mut findings: Vec<Finding> = Vec::new();
        for name in &self.selection.namespaces {
            let key = self.selection.key_of_namespace(name);
            let mut is_marked_live = false;
            self.member
                .scan(&key.0, 0, |record| is_marked_live |= record.key == key.0 && is_marked(record.value))?;
            let (place, remedy) = if self.view.find(&key)?.is_some_and(|(_, value)| is_marked(&value)) {
                (
                    format!("at revision {}", self.view.revision),
                    format!("go back to before that: see `{}`", key.history_command()),
                )
            } else if is_marked_live {
                ("in the cluster".to_owned(), "wait until it is gone".to_owned())
            } else {
                continue;
            };
            let message = format!(
                "the namespace {name} is being deleted {place}, so Kubernetes would delete its objects again"
            );
            findings.push(Finding::blocker(Guard::TerminatingNamespace, message, remedy));
        }
        Ok(findings)
    }

    fn describe(&self, differences: &[Difference]) -> Result<Plan> {
        let line =
            |difference: &Difference| match (difference.change, self.writes.contains_key(&difference.key)) {
                (DifferenceKind::Added, _) => None,
                (DifferenceKind::Deleted, _) => Some(format!("create     {}", difference.key)),
                (DifferenceKind::Changed, true) => Some(format!("overwrite  {}", difference.key)),
                (DifferenceKind::Changed, false) => Some(format!("keep       {}", difference.key)),
            };
        let mut notes: Vec<String> = differences.iter().filter_map(line).take(KEYS_SHOWN).collect();
        let KeysRestored { kept, unchanged, .. } = self.outcome;
        let (hidden, newer) =
            (self.writes.len() + kept - notes.len(), differences.len() - self.writes.len() - kept);
        let cluster_id = self.member.status()?.cluster_id;
        let origin = self
            .view
            .source
            .manifest()
            .and_then(|manifest| manifest.cluster_id)
            .filter(|id| *id != cluster_id);
        let remarks = [
            (hidden, format!("... and {hidden} more; `etcdctl-plus keys diff REF` lists them all")),
            (kept, format!("Keys that differ, and stay as they are without --overwrite: {kept}")),
            (unchanged, format!("Keys that are the same already: {unchanged}")),
            (newer, format!("Keys that only the cluster has, which stay: {newer}")),
        ];
        notes.extend(remarks.into_iter().filter(|(count, _)| *count > 0).map(|(_, remark)| remark));
        notes.extend(origin.map(|id| format!("The backup is of another cluster ID, {id}.")));

        let written = differences.iter().filter(|difference| self.writes.contains_key(&difference.key));
        let leases = written.filter_map(|difference| difference.from?.lease).collect::<BTreeSet<_>>().len();
        let missing = self.writes.values().filter(|write| write.expected == 0).count();
        let steps = [
            (leases, "grant the leases that they name again, unless they still exist"),
            (missing, "create the missing keys, each only if it is still missing"),
            (
                self.writes.len() - missing,
                "overwrite the keys that differ, each only if it has not changed again",
            ),
        ];
        let Self { view, member, .. } = self;
        Ok(Plan {
            summary: format!(
                "Restore keys as of revision {} into cluster {cluster_id} at {}, from {}",
                view.revision, member.endpoint, view.source
            ),
            notes,
            findings: Vec::new(),
            steps: steps
                .into_iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, step)| format!("{step} ({count})"))
                .collect(),
        })
    }

    /// Writes in the order in which the keys were last written, so that owners tend to come before what they own.
    pub fn carry_out(self) -> Result<KeysRestored> {
        let Self { view, selection, member, writes, outcome, .. } = self;
        let mut writer = Writer { member, ttls: view.database.lease_ttls()?, outcome };
        let (mut batch, mut len): (Vec<GuardedPut>, usize) = (Vec::new(), 0);
        let walked = view.for_each(selection, |revision, key, record| {
            let Some((record, write)) = record.zip(writes.get(key).filter(|write| write.record == revision))
            else {
                return Ok(());
            };
            let put_len = 2 * key.len() + record.value.len();
            if batch.len() == BATCH_KEYS || len + put_len > BATCH_LEN {
                writer.put(&std::mem::take(&mut batch))?;
                len = 0;
            }
            batch.push(GuardedPut {
                key: key.to_vec(),
                value: record.value.to_vec(),
                lease: record.lease,
                expected: write.expected,
            });
            len += put_len;
            Ok(())
        });
        walked.and_then(|()| writer.put(&batch)).map_err(|error| {
            let done = writer.outcome.created + writer.outcome.overwritten;
            error
                .with_kind(ErrorKind::Incomplete)
                .state(format!("{done} of {} keys are known to be restored", writes.len()))
                .next("remove the cause, and run the same command again: it writes only what is still to do")
        })?;
        Ok(writer.outcome)
    }
}

struct Writer {
    member: GrpcClient,
    ttls: BTreeMap<i64, i64>,
    outcome: KeysRestored,
}

impl Writer {
    /// A batch that is too large, or that holds a conflict, is halved until the key that causes it stands alone.
    fn put(&mut self, batch: &[GuardedPut]) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let mut reply = self.member.put_guarded(batch);
        // Leases are granted only now, since a short one would not outlast the writes before it.
        if reply.as_ref().is_err_and(|error| error.cause == Cause::LeaseNotFound) {
            for lease in
                batch.iter().map(|put| put.lease).filter(|&lease| lease != 0).collect::<BTreeSet<i64>>()
            {
                self.member
                    .ensure_lease(lease, self.ttls.get(&lease).copied().unwrap_or(DEFAULT_LEASE_TTL))?;
            }
            reply = self.member.put_guarded(batch);
        }
        match (reply, batch) {
            (Ok(Some(revision)), _) => {
                let created = batch.iter().filter(|put| put.expected == 0).count();
                self.outcome.created += created;
                self.outcome.overwritten += batch.len() - created;
                self.outcome.revision = Some(revision);
            }
            (Ok(None), [put]) => self.outcome.conflicts.push(Key(put.key.clone())),
            (Err(error), [put]) => return Err(error.error.about(format!("key {}", Key(put.key.clone())))),
            (Err(error), _) if error.cause != Cause::TooLarge => return Err(error.into()),
            _ => batch.chunks(batch.len().div_ceil(2)).try_for_each(|half| self.put(half))?,
        }
        Ok(())
    }
}
