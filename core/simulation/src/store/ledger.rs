//! The true history: every state that each cluster had, and what each object in a store was made of.

use std::collections::BTreeMap;

use etcdplus_base::Id;
use etcdplus_disk::database::AuthState;

use super::etcd::{Data, Keys};
use super::names::{OURS, TWIN};
use super::stored::{Objects, Stored};

/// A cluster, from one start on new data to the next.
pub(super) struct Life {
    pub cluster: usize,
    pub id: Id,
    /// An operator wanted it, or it lost nothing that was stored.
    pub is_meant: bool,
    /// Whether the store has seen it.
    pub is_judged: bool,
    /// By revision, with those that it inherited. Auth changes make no revision.
    pub states: BTreeMap<i64, (Keys, Vec<AuthState>)>,
}

impl Life {
    /// The cluster that the store must take it for.
    pub(super) fn owner(&self) -> usize {
        if self.cluster == TWIN { OURS } else { self.cluster }
    }

    pub(super) fn had_keys(&self, revision: i64, keys: &Keys) -> bool {
        self.states.get(&revision).is_some_and(|(own, _)| own == keys)
    }

    pub(super) fn had(&self, data: &Data) -> bool {
        self.had_keys(data.revision, &data.keys()) && self.states[&data.revision].1.contains(&data.auth)
    }
}

/// What a process has read, and is about.
#[derive(Default)]
pub(super) struct Writer {
    pub snapshot: Option<(usize, Data)>,
    pub watched: Option<usize>,
    /// The length of the log when its present step began.
    pub began: usize,
    /// The same, for its last check that read the whole store.
    pub checked: usize,
    pub accepts_setback: bool,
}

#[derive(Clone)]
pub(super) struct Taken {
    pub life: usize,
    pub revision: i64,
    pub auth: AuthState,
    pub is_safety: bool,
    pub is_doubtful: bool,
    pub is_set_back: bool,
    pub is_imported: bool,
}

/// A backup whose manifest is in a store.
pub(super) struct Held {
    pub id: String,
    pub taken: Taken,
    pub since: usize,
    pub is_encrypted: bool,
    pub is_whole: bool,
    /// The revision that its undamaged changes lead to.
    pub whole_until: i64,
    /// The last of its changes, with the life that they are of.
    pub end: (i64, usize),
    pub changed_at: usize,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub lives: Vec<Life>,
    pub(super) backups: BTreeMap<String, Taken>,
    /// The life of each segment, by its backup and its last revision.
    pub(super) segments: BTreeMap<(String, i64), usize>,
    pub has_damage: bool,
    /// A cluster has gone backwards, or has a twin.
    pub has_accident: bool,
    pub has_doubt: bool,
    /// Such a member can deny a past that its cluster had.
    pub has_diverged: bool,
    pub has_wrong_clock: bool,
    /// The backups whose data was gone when their manifest was written.
    pub without_data: Vec<String>,
    /// Those whose cluster was replaced while they were taken. No member is left to compare with, and the HashKV can be
    /// that of its successor.
    pub straddling: Vec<String>,
    /// No writer could have known whether the newest life of our cluster is the one to keep.
    pub is_undecidable: bool,
}

pub(super) fn id_in(key: &str) -> String {
    key.split('/').nth(1).unwrap()[.."20270101T000000.000Z-ffffff".len()].to_owned()
}

pub(super) fn span_of(segment: &str) -> (i64, i64) {
    let mut numbers = segment.rsplit('/').next().unwrap().split('_').map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

pub(super) fn below<'a>(
    objects: &'a Objects,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a String, &'a Stored)> {
    objects.range(prefix.to_owned()..).take_while(move |(key, _)| key.starts_with(prefix))
}

impl Ledger {
    /// `parent` is the life and the revision that its data is of.
    pub(super) fn begin_life(
        &mut self,
        cluster: usize,
        id: Id,
        data: &Data,
        parent: Option<(usize, i64)>,
        is_meant: bool,
    ) -> usize {
        let inherited =
            parent.into_iter().flat_map(|(life, revision)| self.lives[life].states.range(..=revision));
        let states = inherited.map(|(revision, state)| (*revision, state.clone())).collect();
        self.lives.push(Life { cluster, id, is_meant, is_judged: is_meant, states });
        self.note_state(self.lives.len() - 1, data);
        self.lives.len() - 1
    }

    pub(super) fn note_state(&mut self, life: usize, data: &Data) {
        let state = self.lives[life].states.entry(data.revision).or_insert_with(|| (data.keys(), Vec::new()));
        state.1.push(data.auth);
    }

    pub(super) fn life_of(&self, id: &str, revision: i64) -> usize {
        let taken = &self.backups[id];
        let mut later = self.segments.range((id.to_owned(), revision)..=(id.to_owned(), i64::MAX));
        later.next().filter(|_| revision > taken.revision).map_or(taken.life, |(_, life)| *life)
    }

    pub(super) fn held(&self, objects: &Objects) -> Vec<Held> {
        let held = |(key, manifest): (&String, &Stored)| {
            let (id, since) = (id_in(key), manifest.since);
            let (taken, data, changes) =
                (self.backups[&id].clone(), format!("data/{id}"), format!("changes/{id}/"));
            let data = below(objects, &data).next();
            let (mut whole_until, mut end, mut changed_at) = (taken.revision, taken.revision, since);
            for (key, segment) in below(objects, &changes) {
                let (first, last) = span_of(key);
                if segment.is_intact && first <= whole_until + 1 {
                    whole_until = whole_until.max(last);
                }
                (end, changed_at) = (end.max(last), changed_at.max(segment.since));
            }
            Held {
                is_encrypted: manifest.is_intact && data.is_some_and(|(key, _)| key.ends_with(".age")),
                is_whole: manifest.is_intact && data.is_some_and(|(_, data)| data.is_intact),
                end: (end, self.life_of(&id, end)),
                whole_until,
                changed_at,
                since,
                taken,
                id,
            }
        };
        below(objects, "backups/").map(held).collect()
    }

    /// The last life of a cluster that is meant, and that these backups show.
    pub(super) fn wanted(&self, held: &[Held], cluster: usize) -> Option<usize> {
        let lives = held.iter().filter(|it| !it.taken.is_safety).flat_map(|it| [it.taken.life, it.end.1]);
        lives.filter(|life| self.lives[*life].is_meant && self.lives[*life].cluster == cluster).max()
    }

    /// What no deletion may lower. Damage that only reading shows can hide in changes, so then they do not count.
    pub(super) fn best(&self, objects: &Objects, life: usize) -> Option<(i64, Option<u64>, bool)> {
        let held = self.held(objects).into_iter().filter(|it| it.is_whole && it.taken.life == life);
        let good = Vec::from_iter(
            held.filter(|it| !it.taken.is_safety && !it.taken.is_doubtful && !it.taken.is_set_back),
        );
        let reach =
            good.iter().map(|it| if self.has_damage { it.taken.revision } else { it.whole_until }).max()?;
        let auth = good.iter().map(|it| (it.taken.auth.revision, it.taken.auth.is_enabled)).max()?;
        Some((reach, auth.0, auth.1))
    }

    /// A life that nobody wanted is as good as one that was, if it went through all that is stored.
    pub(super) fn judge(&mut self, objects: &Objects, life: usize, writer: &Writer) {
        let held = self.held(objects);
        let wanted = self.wanted(&held, OURS);
        let lacks = |revision: i64, of: usize| {
            !self.lives[life].had_keys(revision, &self.lives[of].states[&revision].0)
        };
        let own = || {
            held.iter()
                .filter(|it| Some(it.taken.life) == wanted && !it.taken.is_doubtful && !it.taken.is_safety)
        };
        let is_lossy = own().any(|it| lacks(it.end.0, it.end.1));
        let is_evident = own().any(|it| {
            let is_end_lost =
                it.whole_until == it.end.0 && it.changed_at < writer.began && lacks(it.end.0, it.end.1);
            it.is_whole && it.since < writer.began && (is_end_lost || lacks(it.taken.revision, it.taken.life))
        });
        let is_last = self.lives[life + 1..].iter().all(|it| it.cluster != OURS || !it.is_meant)
            && self.lives[..life].iter().rposition(|it| it.cluster == OURS && it.is_meant) == wanted;
        let own = &mut self.lives[life];
        (own.is_judged, own.is_meant) = (true, !is_lossy && is_last && own.cluster == OURS);
        self.is_undecidable |= !own.is_meant && !is_evident;
    }
}
