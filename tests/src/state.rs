//! Everything that a rebuild must keep, as etcd reports it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use etcd_client::GetOptions;

use crate::{Client, auth};

const PAGE: i64 = 5000;
const DIFFERENCES_SHOWN: usize = 20;

/// A key or value. It prints escaped, and shortened if it is long.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub Vec<u8>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: Bytes,
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub lease: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    /// 0 is read, 1 is write, 2 is both.
    pub kind: i32,
    pub key: Bytes,
    pub range_end: Bytes,
}

/// The cluster's own revision is left out, since a restore may raise it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct State {
    pub keys: BTreeMap<Bytes, Entry>,
    /// The granted TTL of each lease.
    pub leases: BTreeMap<i64, i64>,
    /// The roles of each user.
    pub users: BTreeMap<String, BTreeSet<String>>,
    pub roles: BTreeMap<String, BTreeSet<Grant>>,
    pub auth_enabled: bool,
}

impl State {
    #[track_caller]
    pub fn of(client: &Client) -> Self {
        Self::at(client, client.revision())
    }

    /// The keys as of `revision`. etcd keeps no history of leases and auth, so those are as of now.
    #[track_caller]
    pub fn at(client: &Client, revision: i64) -> Self {
        Self {
            keys: keys(client, revision),
            leases: leases(client),
            users: users(client),
            roles: roles(client),
            auth_enabled: auth::is_enabled(client),
        }
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<&Entry> {
        self.keys.get(&Bytes(key.as_ref().to_vec()))
    }

    /// One line for each way in which this departs from `expected`.
    pub fn differences(&self, expected: &Self) -> Vec<String> {
        let Self { keys, leases, users, roles, auth_enabled } = self;
        let mut lines = Vec::new();
        if *auth_enabled != expected.auth_enabled {
            lines.push(format!("auth enabled is {auth_enabled}, expected {}", expected.auth_enabled));
        }
        lines.extend(compare("user", users, &expected.users));
        lines.extend(compare("role", roles, &expected.roles));
        lines.extend(compare("lease", leases, &expected.leases));
        lines.extend(compare("key", keys, &expected.keys));
        lines
    }

    /// Like `assert_eq!`, but prints only what differs.
    #[track_caller]
    pub fn assert_equals(&self, expected: &Self) {
        assert_none("differences from the expected state", &self.differences(expected));
    }
}

#[track_caller]
pub(crate) fn assert_none(what: &str, lines: &[String]) {
    let shown = &lines[..lines.len().min(DIFFERENCES_SHOWN)];
    assert!(lines.is_empty(), "{} {what}:\n{}", lines.len(), shown.join("\n"));
}

fn compare<K: Ord + fmt::Debug, V: PartialEq + fmt::Debug>(
    kind: &str,
    actual: &BTreeMap<K, V>,
    expected: &BTreeMap<K, V>,
) -> Vec<String> {
    let names: BTreeSet<_> = actual.keys().chain(expected.keys()).collect();
    let line = |name| match (actual.get(name), expected.get(name)) {
        (None, Some(expected)) => Some(format!("{kind} {name:?} is missing, expected {expected:?}")),
        (Some(actual), None) => Some(format!("{kind} {name:?} is unexpected: {actual:?}")),
        (Some(actual), Some(expected)) if actual != expected => {
            Some(format!("{kind} {name:?} is {actual:?}, expected {expected:?}"))
        }
        _ => None,
    };
    names.into_iter().filter_map(line).collect()
}

#[track_caller]
fn keys(client: &Client, revision: i64) -> BTreeMap<Bytes, Entry> {
    let mut keys = BTreeMap::<Bytes, _>::new();
    loop {
        let mut start = keys.last_key_value().map_or_else(Vec::new, |(key, _)| key.0.clone());
        start.push(0);
        let page =
            client.range(start, GetOptions::new().with_from_key().with_revision(revision).with_limit(PAGE));
        for found in page.kvs() {
            let entry = Entry {
                value: Bytes(found.value().to_vec()),
                create_revision: found.create_revision(),
                mod_revision: found.mod_revision(),
                version: found.version(),
                lease: found.lease(),
            };
            keys.insert(Bytes(found.key().to_vec()), entry);
        }
        if !page.more() {
            return keys;
        }
    }
}

#[track_caller]
fn leases(client: &Client) -> BTreeMap<i64, i64> {
    let list = client.call("lease list", async |mut etcd| {
        // The list is local to the member, which the read brings up to date.
        etcd.get("leases", None).await?;
        etcd.leases().await
    });
    let granted =
        |id| client.call("lease TTL", async |mut etcd| etcd.lease_time_to_live(id, None).await).granted_ttl();
    // A lease that has expired since the listing has no granted TTL.
    list.leases().iter().map(|lease| (lease.id(), granted(lease.id()))).filter(|&(_, ttl)| ttl > 0).collect()
}

#[track_caller]
fn users(client: &Client) -> BTreeMap<String, BTreeSet<String>> {
    let roles_of = |name: &String| {
        let user = client.call("user get", async |mut etcd| etcd.user_get(name).await);
        (name.clone(), user.roles().iter().cloned().collect())
    };
    client.call("user list", async |mut etcd| etcd.user_list().await).users().iter().map(roles_of).collect()
}

#[track_caller]
fn roles(client: &Client) -> BTreeMap<String, BTreeSet<Grant>> {
    let grants_of = |name: &String| {
        let role = client.call("role get", async |mut etcd| etcd.role_get(name).await);
        // Root may do everything, and newer versions report a made-up permission in place of its stored ones.
        let grants = role.permissions().into_iter().filter(|_| name != "root").map(|permission| Grant {
            kind: permission.get_type(),
            key: Bytes(permission.key().to_vec()),
            range_end: Bytes(permission.range_end().to_vec()),
        });
        (name.clone(), grants.collect())
    };
    client.call("role list", async |mut etcd| etcd.role_list().await).roles().iter().map(grants_of).collect()
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((start, [_, ..])) = self.0.split_at_checked(80) else {
            return write!(f, "\"{}\"", self.0.escape_ascii());
        };
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        write!(f, "\"{}\"... ({} bytes, hash {:x})", start.escape_ascii(), self.0.len(), hasher.finish())
    }
}
