//! Finds the programs that `scripts/fetch-tools` has put into its cache.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fmt};

use crate::Command;

/// The path of `program` in the fetched tool `name`. A missing one fails the test.
pub fn path(name: &str, program: &str) -> PathBuf {
    let path = cache().join(name).join("bin").join(program);
    assert!(path.is_file(), "{} is missing: run `make servers`", path.display());
    path
}

pub fn cache() -> PathBuf {
    let directory = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    directory("ETCDPLUS_TOOLS").unwrap_or_else(|| {
        directory("XDG_CACHE_HOME")
            .unwrap_or_else(|| directory("HOME").expect("HOME is not set").join(".cache"))
            .join("etcdctl-plus/tools")
    })
}

/// Whether to run exhaustive matrices, as `make test-full` asks.
pub fn full_matrix() -> bool {
    env::var_os("ETCDPLUS_TEST_FULL").is_some_and(|value| value == "1")
}

/// One release of each etcd minor. Displays as the minor, such as `3.5`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Etcd {
    V3_3,
    V3_4,
    V3_5,
    V3_6,
    V3_7,
}

impl Etcd {
    pub const ALL: [Self; 5] = [Self::V3_3, Self::V3_4, Self::V3_5, Self::V3_6, Self::V3_7];
    pub const SUPPORTED: [Self; 4] = [Self::V3_4, Self::V3_5, Self::V3_6, Self::V3_7];

    pub fn minor(self) -> &'static str {
        match self {
            Self::V3_3 => "3.3",
            Self::V3_4 => "3.4",
            Self::V3_5 => "3.5",
            Self::V3_6 => "3.6",
            Self::V3_7 => "3.7",
        }
    }

    /// The full version that the binary reports, such as `3.5.30`.
    pub fn version(self) -> &'static str {
        static VERSIONS: [OnceLock<String>; Etcd::ALL.len()] = [const { OnceLock::new() }; _];
        VERSIONS[self as usize].get_or_init(|| {
            let banner = Command::new(self.etcd_path()).arg("--version").run().ok();
            let version = banner.stdout.lines().find_map(|line| line.strip_prefix("etcd Version: "));
            version.unwrap_or_else(|| panic!("no version in {banner}")).to_owned()
        })
    }

    pub fn etcd_path(self) -> PathBuf {
        self.program("etcd")
    }

    pub fn etcdctl_path(self) -> PathBuf {
        self.program("etcdctl")
    }

    /// `None` before 3.5, which introduced the program.
    pub fn etcdutl_path(self) -> Option<PathBuf> {
        (self >= Self::V3_5).then(|| self.program("etcdutl"))
    }

    pub fn etcdctl(self) -> Command {
        Command::new(self.etcdctl_path()).env("ETCDCTL_API", "3")
    }

    /// Upstream's offline tool: etcdutl, or before 3.5 etcdctl, which has the same `snapshot` commands.
    pub fn etcdutl(self) -> Command {
        self.etcdutl_path().map_or_else(|| self.etcdctl(), Command::new)
    }

    fn program(self, program: &str) -> PathBuf {
        path(&format!("etcd-{self}"), program)
    }
}

impl fmt::Display for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.minor())
    }
}
