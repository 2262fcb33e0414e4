//! Clients that keep writing through whatever happens, and remember what etcd acknowledged.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use etcd_client::PutOptions;

use crate::client::revision_in;
use crate::state::assert_none;
use crate::workload::LONG_TTL;
use crate::{Access, Client, State, full_matrix, wait_until};

const DEADLINE: Duration = Duration::from_secs(5);
const PUTS_PER_LEASE: u64 = 5;

/// Between two writes of one writer. At the quicker pace, the writes cost more than all else in a test.
fn pace() -> Duration {
    Duration::from_millis(if full_matrix() { 20 } else { 100 })
}

#[derive(Clone, Debug)]
pub struct Put {
    pub key: String,
    pub value: String,
    pub revision: i64,
    pub lease: i64,
}

/// What etcd acknowledged. A write that got no answer is not here, and may or may not have been applied.
#[derive(Clone, Debug, Default)]
pub struct Acknowledged {
    pub puts: Vec<Put>,
    /// The granted TTL of each lease.
    pub leases: BTreeMap<i64, i64>,
}

/// One writer for each endpoint, which starts there and fails over. Every key is new, and under `/writers/`.
pub struct Writers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    acknowledged: Mutex<Acknowledged>,
    last_error: Mutex<String>,
    stopping: AtomicBool,
}

impl Writers {
    /// Returns once writes are being acknowledged.
    #[track_caller]
    pub fn start(access: &Access) -> Self {
        Self::spawn(access, false)
    }

    /// Like [`Writers::start`], but some puts are attached to a new lease.
    #[track_caller]
    pub fn start_with_leases(access: &Access) -> Self {
        Self::spawn(access, true)
    }

    #[track_caller]
    fn spawn(access: &Access, leases: bool) -> Self {
        let shared = Arc::<Shared>::default();
        let run: u32 = rand::random();
        let threads = (0..access.endpoints.len()).map(|writer| {
            let mut access = access.clone();
            access.endpoints.rotate_left(writer);
            let (client, shared) = (access.client().with_deadline(DEADLINE), shared.clone());
            thread::spawn(move || {
                for n in (0..).take_while(|_| !shared.stopping.load(Ordering::Relaxed)) {
                    let key = format!("/writers/{run:08x}/{writer}/{n:06}");
                    if let Err(error) = shared.write(&client, key, leases && n % PUTS_PER_LEASE == 0) {
                        *shared.last_error.lock().unwrap() = error.to_string();
                    }
                    thread::park_timeout(pace());
                }
            })
        });
        let writers = Self { threads: threads.collect(), shared };
        writers.wait_for_more(1);
        writers
    }

    /// Waits until `count` puts that were sent after this call have been acknowledged.
    #[track_caller]
    pub fn wait_for_more(&self, count: usize) {
        let puts = || self.shared.acknowledged.lock().unwrap().puts.len();
        let in_flight = self.threads.len();
        let wanted = puts() + in_flight + count;
        wait_until(&format!("{count} more writes are acknowledged"), || {
            if puts() >= wanted { Ok(()) } else { Err(self.shared.last_error.lock().unwrap().clone()) }
        });
    }

    pub fn so_far(&self) -> Acknowledged {
        self.shared.acknowledged.lock().unwrap().clone()
    }

    pub fn stop(mut self) -> Acknowledged {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().expect("a writer has panicked"));
        self.so_far()
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    /// Never tries a key twice, so the acknowledged revision is the only one that the key has.
    fn write(&self, client: &Client, key: String, leased: bool) -> Result<(), etcd_client::Error> {
        let mut lease = 0;
        if leased {
            lease = client.try_call(async |mut etcd| etcd.lease_grant(LONG_TTL, None).await)?.id();
            self.acknowledged.lock().unwrap().leases.insert(lease, LONG_TTL);
        }
        let value = format!("{:016x}", rand::random::<u64>());
        let options = Some(PutOptions::new().with_lease(lease));
        let response = client.try_call(async |mut etcd| etcd.put(&*key, &*value, options).await)?;
        let revision = revision_in(response.header());
        self.acknowledged.lock().unwrap().puts.push(Put { key, value, revision, lease });
        Ok(())
    }
}

impl Acknowledged {
    pub fn last_revision(&self) -> i64 {
        self.puts.iter().map(|put| put.revision).max().unwrap_or(0)
    }

    /// What a backup at `revision` must hold: the puts up to there, and their leases.
    pub fn up_to(&self, revision: i64) -> Self {
        let puts: Vec<_> = self.puts.iter().filter(|put| put.revision <= revision).cloned().collect();
        let leases = puts.iter().filter_map(|put| Some((put.lease, *self.leases.get(&put.lease)?))).collect();
        Self { puts, leases }
    }

    /// One line for each put or lease that `state` lacks or has in another form.
    pub fn missing_from(&self, state: &State) -> Vec<String> {
        let puts = self.puts.iter().filter_map(|put| match state.get(&put.key) {
            Some(entry)
                if entry.value.0 == put.value.as_bytes()
                    && (entry.create_revision, entry.mod_revision) == (put.revision, put.revision)
                    && (entry.version, entry.lease) == (1, put.lease) =>
            {
                None
            }
            found => Some(format!("{put:?} is now {found:?}")),
        });
        let leases = self.leases.iter().filter_map(|(id, ttl)| {
            let found = state.leases.get(id);
            (found != Some(ttl)).then(|| format!("lease {id} of {ttl} s is now {found:?}"))
        });
        puts.chain(leases).collect()
    }

    #[track_caller]
    pub fn assert_none_missing(&self, client: &Client) {
        assert!(!self.puts.is_empty(), "no write was acknowledged, so there is nothing to check");
        assert_none("acknowledged writes are lost", &self.missing_from(&State::of(client)));
    }
}
