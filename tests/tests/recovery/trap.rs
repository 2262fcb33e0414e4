//! A release that passes every check, and then crashes or hangs when it is started.

use std::fs;
use std::path::PathBuf;

use etcdplus_tests::{Command, Etcd, Layout, Process, wait_until};

pub(crate) struct Trap {
    directory: PathBuf,
}

impl Trap {
    pub(crate) fn crashing(layout: &Layout, etcd: Etcd) -> Self {
        Self::set(layout, etcd, "echo 'the release is broken' >&2; exit 1")
    }

    /// It waits for [`Trap::disarm`], and never starts if whoever started it has died by then.
    pub(crate) fn hanging(layout: &Layout, etcd: Etcd) -> Self {
        Self::set(layout, etcd, r#"sleep 0.05; [ -d "/proc/$PPID" ] || exit 1"#)
    }

    fn set(layout: &Layout, etcd: Etcd, while_armed: &str) -> Self {
        let directory = tempfile::tempdir_in(layout.dir()).unwrap().keep();
        let script = format!(
            r#"#!/bin/sh
here=$(dirname "$0")
case "$*" in
*--version*) ;;
*) while [ -e "$here/armed" ]; do : >"$here/sprung"; {while_armed}; done ;;
esac
exec '{}' "$@"
"#,
            etcd.etcd_path().display()
        );
        fs::write(directory.join("armed"), "").unwrap();
        let trap = Self { directory };
        // A program cannot be run while a fork of this process still has it open for writing.
        Command::new("install").words("-m 755 /dev/stdin").arg(trap.path()).stdin(script).run().ok();
        trap
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.directory.join("etcd")
    }

    pub(crate) fn wait_until_it_holds(&self, operation: &mut Process) {
        wait_until("the operation starts the release", || {
            operation.assert_running();
            self.directory.join("sprung").exists()
        });
    }

    pub(crate) fn disarm(&self) {
        fs::remove_file(self.directory.join("armed")).unwrap();
    }
}
