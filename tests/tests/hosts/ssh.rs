//! Through a real sshd on loopback.

use std::fs;
use std::path::PathBuf;

use etcdplus_tests::{
    Command, Etcd, Layout, Setup, Site, Sshd, auth, full_matrix, install_script, product, product_path,
    wait_until,
};

use crate::story::{self, Hosts};
use crate::text;

/// Needs no password, and as the real one does, drops the environment.
const SUDO: &str = "#!/bin/sh\n[ \"$1 $2\" = '-n --' ] || exit 1\nshift 2\necho \"$*\" >>\"$0.log\"\nexec env -i PATH=/usr/bin:/bin \"$@\"\n";

struct Remote {
    sshd: Sshd,
    site: Site,
    layout: Layout,
}

impl Remote {
    /// Logins are noisy, and every `ssh` leaves its arguments and its environment in `ssh.log`.
    fn reach(layout: Layout) -> Self {
        let root = text(layout.dir());
        install_script(&layout.dir().join("remote/sudo"), SUDO);
        let noise = "echo 'Welcome! {\"value\": 1}'; echo 'No mail.' >&2; printf 'no newline \\377'";
        let sshd = Sshd::with_login_script(&format!("PATH={root}/remote:$PATH; {noise}"));
        let spy =
            format!("#!/bin/sh\n(echo \"$*\"; env) >>\"$0.log\"\nPATH='{}' exec ssh \"$@\"\n", sshd.path());
        install_script(&layout.dir().join("local/ssh"), &spy);
        let site = (0..layout.members.len())
            .fold(Site::of(&layout), |site, index| site.set(index, "ssh", sshd.destination()));
        Self { sshd, site, layout }
    }

    fn lone() -> Self {
        Self::reach(Setup::members(1).layout())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.layout.dir().join(name)
    }
}

impl Hosts for Remote {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn command(&self, words: &str) -> Command {
        self.site.command(words).env("PATH", format!("{}:{}", text(self.path("local")), self.sshd.path()))
    }
}

#[test]
fn a_cluster_is_created_restored_recovered_and_repaired_whatever_its_paths_hold() {
    let mut layout = Setup::members(3).tls().layout();
    for member in &mut layout.members {
        member.data_dir.set_file_name(r#"it's "etcd" $(echo x) `id` $HOME; \n é*"#);
    }
    let mut remote = Remote::reach(layout);
    let tool = remote.path("it's $(here)/etcdctl plus");
    fs::create_dir(tool.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(product_path(), &tool).unwrap();
    remote.site = remote.site.set(0, "sudo", true).set(1, "sudo", true).set(1, "tool", text(&tool));
    remote.create(Etcd::V3_7);
    story::restore(&remote);
    story::recover(&remote, "recover");
    story::replace(&remote, 1);
    assert!(remote.layout.members.iter().all(|member| member.db_path().exists()));
    assert!(
        fs::read_to_string(remote.path("remote/sudo.log"))
            .unwrap()
            .contains(&format!("{} agent", text(tool)))
    );
}

#[test]
fn no_password_reaches_the_command_line_or_the_environment_of_a_child() {
    let mut remote = Remote::reach(Setup::members(2).layout());
    remote.site = remote.site.unset(1, "ssh");
    remote.create(Etcd::V3_6);
    auth::enable_auth(&remote.layout);
    let password = auth::ROOT.password;
    let as_variables = [("ETCDCTL_USER", "root"), ("ETCDCTL_PASSWORD", password)];
    remote.command("backup create").envs(as_variables).run().ok();
    let restore = remote.command("restore latest").env("AWS_SECRET_ACCESS_KEY", "key-of-the-store");
    let logged = restore.arg("--verbose").envs(as_variables).run().ok();
    let logged = logged.never_mentions(password).never_mentions("key-of-the-store");
    let client_url = &remote.layout.members[0].client_url;
    for effect in
        ["m0: stop etcd", "m1: write the journal", "store: list backups", &format!("{client_url}: connect")]
    {
        let seconds = |line: &str| {
            line.strip_prefix(effect)?.split_once(": ok in ")?.1.strip_suffix('s')?.parse::<f64>().ok()
        };
        assert!(logged.stderr.lines().any(|line| seconds(line).is_some()), "no {effect} in {logged}");
    }
    let ssh = fs::read_to_string(remote.path("local/ssh.log")).unwrap();
    assert!(ssh.contains("BatchMode=yes") && !ssh.contains(password), "{ssh}");
    for member in &remote.layout.members {
        let process =
            ["cmdline", "environ"].map(|name| format!("/proc/{}/{name}", member.pid().unwrap()).into());
        for path in process.into_iter().chain([member.data_dir.join("etcdctl-plus/journal.json")]) {
            let seen = fs::read_to_string::<&PathBuf>(&path).unwrap();
            assert!(!seen.contains(password) && !seen.contains("key-of-the-store"), "{}", path.display());
        }
    }
}

#[test]
fn a_host_without_the_same_tool_is_refused_with_the_cause() {
    let mut remote = Remote::lone();
    let create = "cluster create --etcd-version 3.6";
    let tool = remote.path("remote/other-tool");
    remote.site = remote.site.set(0, "tool", text(&tool));
    remote
        .run(create)
        .exits(3)
        .mentions("cannot start etcdctl-plus on")
        .mentions("other-tool")
        .mentions("set `tool`");
    install_script(&tool, "#!/bin/sh\nprintf '\\netcdctl-plus agent 0.0.1\\n'\ncat\n");
    remote.run(create).exits(3).mentions("agent 0.0.1").mentions("install the same version");
    let same_version = product().arg("--version").run().ok().stdout.replace(' ', " agent ");
    install_script(&tool, &format!("#!/bin/sh\necho\necho '{}'\ncat\n", same_version.trim()));
    remote.run(create).exits(3).mentions("protocol").mentions("install the same version");
    install_script(
        &remote.path("remote/sudo"),
        "#!/bin/sh\necho 'sudo: a password is required' >&2\nexit 1\n",
    );
    remote.site = remote.site.unset(0, "tool").set(0, "sudo", true);
    remote.run(create).exits(3).mentions("a password is required");
    assert!(!remote.layout.members[0].data_dir.exists());
}

#[test]
fn the_remote_lock_dies_with_a_caller_that_is_killed_in_the_middle_of_a_request() {
    let mut remote = Remote::lone();
    remote.create(Etcd::V3_6);
    let busy = remote.path("busy");
    let endless = format!("touch {0}; while [ -e {0} ]; do sleep 0.1; done", text(&busy));
    let plain = remote.site.clone();
    remote.site = remote.site.unset(0, "flags").set(0, "supervisor", "command");
    remote.site = remote.site.set(0, "start-command", "true").set(0, "stop-command", endless);
    let mut holder = remote.command("cluster stop").spawn();
    wait_until("the stop command runs", || busy.exists());
    remote.site = plain;
    remote.run("cluster stop").exits(3).mentions("another etcdctl-plus is working");
    holder.kill();
    wait_until("the lock is free", || remote.run("cluster stop").status.success());
    assert!(!remote.runs_anything());
}

#[test]
fn a_host_that_hangs_is_given_up_on_and_the_others_are_still_shown() {
    let mut remote = Remote::reach(Setup::members(3).layout());
    let [silent, stuck] = ["remote/silent", "remote/stuck"].map(|name| remote.path(name));
    install_script(&silent, "#!/bin/sh\nexec cat 3>&1 >/dev/null\n");
    install_script(
        &stuck,
        &format!("#!/bin/sh\n'{}' agent </dev/null\nexec '{}'\n", text(product_path()), text(&silent)),
    );
    // One hangs at its first request, the other before the handshake.
    let tools = &[stuck, silent][..if full_matrix() { 2 } else { 1 }];
    remote.site =
        tools.iter().enumerate().fold(remote.site, |site, (at, tool)| site.set(at, "tool", text(tool)));
    let status = remote.command("operation status --wait 1s -w json").run().ok().json();
    for hung in 0..tools.len() {
        assert!(
            status["hosts"][hung]["error"].as_str().unwrap().contains("no answer within 30s"),
            "{status}"
        );
    }
    assert_eq!(status["hosts"][2]["running"], false);
}
