//! The users and roles of a cluster with auth.

use etcd_client::{Permission, UserAddOptions};

use crate::client::{AUTH_IS_OFF, says};
use crate::{Client, Layout, Login};

pub const ROOT: Login = Login { user: "root", password: "root-secret-4kq9" };
/// May read and write under [`LIMITED_PREFIX`], and read the key `/shared`.
pub const LIMITED: Login = Login { user: "app", password: "app-secret-7zt2" };
pub const LIMITED_PREFIX: &str = "/app/";
/// Has the same role as [`LIMITED`], and can log in only by a certificate with this common name.
/// etcd 3.3 knows no such users, and gives it an empty password.
pub const NO_PASSWORD_USER: &str = "robot";

const LIMITED_ROLE: &str = "app-role";

/// Creates the users above and enables auth. Clients and flags taken from `layout` afterwards log in as root.
#[track_caller]
pub fn enable_auth(layout: &Layout) {
    let client = layout.client();
    for role in ["root", LIMITED_ROLE] {
        client.call("role add", async |mut etcd| etcd.role_add(role).await);
    }
    for permission in [Permission::read_write(LIMITED_PREFIX).with_prefix(), Permission::read("/shared")] {
        client.call("role grant", async |mut etcd| {
            etcd.role_grant_permission(LIMITED_ROLE, permission.clone()).await
        });
    }
    let users = [(ROOT.user, ROOT.password, "root"), (LIMITED.user, LIMITED.password, LIMITED_ROLE)];
    for (user, password, role) in users.into_iter().chain([(NO_PASSWORD_USER, "", LIMITED_ROLE)]) {
        let options = password.is_empty().then(|| UserAddOptions::new().with_no_pwd());
        client.call("user add", async |mut etcd| etcd.user_add(user, password, options.clone()).await);
        client.call("user grant", async |mut etcd| etcd.user_grant_role(user, role).await);
    }
    client.call("auth enable", async |mut etcd| etcd.auth_enable().await);
    layout.log_in_from_now_on();
    for index in layout.running() {
        crate::wait_until("every member has auth enabled", || is_enabled(&layout.client_of(index)));
    }
}

/// Checks what no listing shows: that passwords still work, and that permissions are enforced. Writes nothing.
#[track_caller]
pub fn assert_auth_is_enforced(layout: &Layout) {
    let limited = layout.access().with_login(LIMITED).client();
    limited.count(LIMITED_PREFIX);
    assert!(is_refused(&limited, "permission denied", async |mut etcd| etcd.get("/other", None).await));
    let root = layout.access().with_login(ROOT).client();
    assert!(is_refused(&root, "authentication failed", async |etcd| {
        etcd.auth_client().authenticate(LIMITED.user.into(), "wrong".into()).await
    }));
}

/// Asks by logging in as nobody, since AuthStatus came only with 3.5.
#[track_caller]
pub(crate) fn is_enabled(client: &Client) -> bool {
    client.call("login", async |etcd| {
        match etcd.auth_client().authenticate("nobody".into(), "x".into()).await {
            Err(error) if says(&error, AUTH_IS_OFF) => Ok(false),
            Err(error) if !says(&error, "authentication failed") => Err(error),
            _ => Ok(true),
        }
    })
}

#[track_caller]
fn is_refused<T>(
    client: &Client,
    reason: &str,
    request: impl AsyncFn(etcd_client::Client) -> Result<T, etcd_client::Error>,
) -> bool {
    client.call("a request that it should refuse", async |etcd| match request(etcd).await {
        Err(error) if says(&error, reason) => Ok(true),
        answer => answer.map(|_| false),
    })
}
