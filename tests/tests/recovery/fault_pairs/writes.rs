//! The writes that a history is made of.

use etcdplus_tests::etcd_client::{Compare, CompareOp, Permission, Txn, TxnOp};
use etcdplus_tests::workload::LONG_TTL;
use etcdplus_tests::{Client, Layout};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::truth::{Subject, Truth};

/// Begins each value of the cluster under test.
pub(super) const OWN_VALUE: &str = "own-value";
/// Has a password, and keeps the first of [`ROLES`].
pub(super) const USER: &str = "alice";
pub(super) const ROLES: [&str; 2] = ["team-a", "team-b"];
/// The first of [`ROLES`] keeps this permission.
pub(super) const RANGE: [&str; 2] = ["/k/", "/k0"];
const KEYS: usize = 50;

pub(super) struct Writer<'a> {
    pub(super) truth: Truth,
    pub(super) client: Client,
    random: &'a mut SmallRng,
    /// The first is never revoked.
    leases: Vec<i64>,
}

impl<'a> Writer<'a> {
    /// Writes one of everything that a fault can make wrong.
    pub(super) fn begin(layout: &Layout, random: &'a mut SmallRng) -> Self {
        let client = layout.client_of(layout.leader());
        let mut writer = Self { truth: Truth::default(), client, random, leases: Vec::new() };
        let puts = Vec::from_iter((0..KEYS).step_by(2).map(|n| TxnOp::put(key(n), writer.value(), None)));
        writer.client.txn(Txn::new().and_then(puts));
        writer.note(None);
        writer.grant_lease();
        for role in ROLES {
            writer.client.call("role add", async |mut etcd| etcd.role_add(role).await);
        }
        writer.permit(ROLES[0], Permission::read_write(RANGE[0]).with_range_end(RANGE[1]));
        writer.add_user(USER, ROLES[0]);
        writer
    }

    pub(super) fn note(&mut self, besides_keys: Option<Subject>) {
        self.truth.note_write(&self.client, besides_keys);
    }

    pub(super) fn write_anything(&mut self) {
        for _ in 0..self.random.random_range(8..20) {
            let unique = self.truth.moments.len();
            match self.random.random_range(0..20) {
                0 | 1 => self.grant_lease(),
                2 if self.leases.len() > 1 => {
                    self.client.revoke_lease(self.leases.remove(1));
                    self.note(Some(Subject::Leases));
                }
                3 => self.add_user(&format!("user-{unique}"), ROLES[1]),
                4 => self.permit(ROLES[unique % 2], Permission::read(format!("/r/{unique}/")).with_prefix()),
                5 => self.change_password(&format!("changed-{unique}")),
                _ => self.write_keys(),
            }
        }
        self.put();
    }

    pub(super) fn write_only_keys(&mut self) {
        (0..self.random.random_range(0..8)).for_each(|_| self.write_keys());
        self.put();
    }

    pub(super) fn compact(&mut self) {
        let revision = self.truth.last().revision - self.random.random_range(0..2);
        self.client.compact(revision);
        self.note(None);
        self.truth.compactions.insert(self.truth.last().index, revision);
    }

    fn write_keys(&mut self) {
        let (one, other) = (self.any_key(), self.any_key());
        match self.random.random_range(0..12) {
            0 | 1 => _ = self.client.delete(one),
            2 => _ = self.client.delete_prefix(&one[..one.len() - 1]),
            3 | 4 => {
                let both =
                    [TxnOp::put(one.clone(), self.value(), None), TxnOp::put("/txn", other.clone(), None)];
                let exists = Compare::version(one, CompareOp::Greater, 0);
                self.client
                    .txn(Txn::new().when([exists]).and_then(both).or_else([TxnOp::delete(other, None)]));
            }
            _ => return self.put(),
        }
        self.note(None);
    }

    fn put(&mut self) {
        let (key, value) = (self.any_key(), self.value());
        self.client.put(key, value);
        self.note(None);
    }

    fn grant_lease(&mut self) {
        let lease = self.client.grant_lease(LONG_TTL + self.random.random_range(0..1000));
        self.leases.push(lease);
        self.note(Some(Subject::Leases));
        let (key, value) = (self.any_key(), self.value());
        self.client.put_leased(key, value, lease);
        self.note(None);
    }

    fn permit(&mut self, role: &str, permission: Permission) {
        self.client
            .call("role grant", async |mut etcd| etcd.role_grant_permission(role, permission.clone()).await);
        self.note(Some(Subject::Auth));
    }

    fn add_user(&mut self, user: &str, role: &str) {
        let password = format!("first-of-{user}");
        self.client.call("user add", async |mut etcd| etcd.user_add(user, &*password, None).await);
        self.client.call("user grant", async |mut etcd| etcd.user_grant_role(user, role).await);
        self.truth.note_password(user, &password);
        self.note(Some(Subject::Auth));
    }

    fn change_password(&mut self, password: &str) {
        self.client.call("password change", async |mut etcd| etcd.user_change_password(USER, password).await);
        self.truth.note_password(USER, password);
        self.note(Some(Subject::Auth));
    }

    fn any_key(&mut self) -> String {
        key(self.random.random_range(0..KEYS))
    }

    fn value(&mut self) -> String {
        let padding = "v".repeat(self.random.random_range(20..400));
        format!("{OWN_VALUE}-{}-{padding}", self.truth.moments.len())
    }
}

fn key(number: usize) -> String {
    format!("{}{:02}/{}", RANGE[0], number / 4, number % 4)
}
