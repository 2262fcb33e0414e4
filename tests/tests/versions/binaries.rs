//! Releases other than the usual test servers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use etcdplus_tests::{Etcd, Layout, Site, tools, wait_until};

use crate::trial::patient;

pub(crate) const EARLY_PATCH: &str = "3.4.9";

pub(crate) fn with_early_patch(site: Site) -> Site {
    let path = tools::path("etcd-3.4-early", "etcd").display().to_string();
    site.edit(|file| drop(file["releases"].as_table_mut().unwrap().insert(EARLY_PATCH.into(), path.into())))
}

/// Answers `--version` as `real` does, and runs `body` in place of a server.
fn script(layout: &Layout, name: &str, real: &Path, body: &str) -> PathBuf {
    let path = layout.dir().join(name);
    let text = format!(
        "#!/bin/bash\nreal='{}'\n[[ $* == *--version* ]] && exec \"$real\" \"$@\"\n{body}\n",
        real.display()
    );
    fs::write(&path, text).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// Starts `real` so many times, and crashes from then on.
pub(crate) fn crashing_after(layout: &Layout, real: &Path, starts: usize) -> PathBuf {
    let body = format!(
        "echo >>\"$0.starts\"\n(($(wc -l <\"$0.starts\") <= {starts})) && exec -a etcd \"$real\" \"$@\"\n\
         echo 'panic: this build is broken' >&2\nexit 2"
    );
    script(layout, &format!("crashing-after-{starts}"), real, &body)
}

/// Runs `words`, and sends SIGKILL between the stop of the first member and its start on `etcd`.
pub(crate) fn kill_with_a_member_stopped(layout: &Layout, site: &Site, etcd: Etcd, words: &str) {
    let body = "touch \"$0.held\"\nwhile [[ -e $0.held ]]; do sleep 0.1; done\nexit 1";
    let binary = script(layout, "slow", &etcd.etcd_path(), body);
    let marker = binary.with_extension("held");
    let mut process = patient(&site.clone().release(etcd, &binary), words).spawn();
    wait_until("a member is being started", || {
        process.assert_running();
        marker.exists()
    });
    process.kill();
    fs::remove_file(marker).unwrap();
    assert_eq!(layout.running().len(), layout.members.len() - 1);
}
