//! What the follower has stored lately, for the thread that copies it. The follower never waits for that one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use etcdplus_base::runtime;
use etcdplus_disk::database::AuthState;
use etcdplus_repository::{Entry, Manifest, SegmentName};
use parking_lot::Mutex;

/// A reader that is further behind finds a gap, and lists the chain.
const REMEMBERED: usize = 16;

/// A backup that changes follow on from.
#[derive(Clone, PartialEq)]
pub(crate) struct Base {
    pub entry: Entry,
    pub auth: AuthState,
}

impl Base {
    pub(crate) fn of(manifest: &Manifest) -> Self {
        Self { entry: Entry::of(manifest), auth: manifest.auth() }
    }
}

#[derive(Clone)]
pub(crate) struct Stored {
    /// All segments of one session lie on one line, whatever their backups.
    pub session: u64,
    pub base: Base,
    pub name: SegmentName,
    number: u64,
    /// When it was stored, or the oldest one that was forgotten before it.
    since: Instant,
}

#[derive(Clone, Default)]
pub(crate) struct Feed(Arc<Mutex<Recent>>);

#[derive(Default)]
struct Recent {
    session: u64,
    base: Option<Base>,
    added: u64,
    has_other_backups: bool,
    waiting: VecDeque<Stored>,
}

impl Feed {
    pub(super) fn begin_session(&self, base: &Manifest) {
        let mut recent = self.0.lock();
        (recent.session, recent.base) = (recent.session + 1, Some(Base::of(base)));
    }

    pub(super) fn move_on(&self, base: &Manifest) {
        self.0.lock().base = Some(Base::of(base));
    }

    pub(super) fn add(&self, base: &Manifest, name: SegmentName) {
        let mut recent = self.0.lock();
        recent.added += 1;
        let (session, number) = (recent.session, recent.added);
        recent.waiting.push_back(Stored {
            session,
            base: Base::of(base),
            name,
            number,
            since: runtime::instant(),
        });
        if recent.waiting.len() > REMEMBERED
            && let Some(forgotten) = recent.waiting.pop_front()
        {
            recent.waiting[0].since = forgotten.since;
        }
    }

    /// The store's backups have changed, so the follower should list them.
    pub(crate) fn announce_backups(&self) {
        self.0.lock().has_other_backups = true;
    }

    pub(super) fn has_other_backups(&self) -> bool {
        self.0.lock().has_other_backups
    }

    pub(super) fn take_announcement(&self) -> bool {
        std::mem::take(&mut self.0.lock().has_other_backups)
    }

    /// The last session, the backup that it follows, and the segments that wait, oldest first.
    pub(crate) fn peek(&self) -> Option<(u64, Base, Vec<Stored>)> {
        let recent = self.0.lock();
        Some((recent.session, recent.base.clone()?, recent.waiting.iter().cloned().collect()))
    }

    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        self.0.lock().waiting.front().map(|stored| stored.since)
    }

    /// This segment and those before it wait no longer.
    pub(crate) fn confirm(&self, last: &Stored) {
        self.0.lock().waiting.retain(|stored| stored.number > last.number);
    }
}
