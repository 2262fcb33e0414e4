//! The entry points of the fuzzers: one for each parser of ours.
//!
//! A target may refuse its input, but must not panic, hang or take much memory. It fixes the checksums first, so
//! that the fuzzer gets behind them, and asserts that what was accepted can also be used.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::error::IoContext;
use crate::{Result, database, datadir, repository};

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]) -> Result<()>,
    /// Inputs that `run` accepts.
    pub seeds: fn() -> Result<Vec<Vec<u8>>>,
}

pub static TARGETS: [Target; 6] = [
    database::fuzz::BOLT,
    datadir::fuzz::WAL,
    datadir::fuzz::SNAP,
    repository::fuzz::MANIFEST,
    repository::fuzz::SEGMENT,
    database::fuzz::DUMP,
];

/// In memory.
pub(crate) fn file_of(bytes: &[u8]) -> Result<File> {
    let memory = rustix::fs::memfd_create("fuzz", rustix::fs::MemfdFlags::CLOEXEC);
    let file = File::from(memory.cannot("create", "a file")?);
    file.write_all_at(bytes, 0).cannot("write", "a file").map(|()| file)
}

/// For a step that cannot fail on an input that the steps before it have accepted.
#[track_caller]
pub(crate) fn must<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("an accepted input cannot be used: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_accepts_its_seeds_and_refuses_some_of_their_variants() {
        for target in &TARGETS {
            let mut refused = 0;
            for seed in (target.seeds)().unwrap() {
                (target.run)(&seed).unwrap_or_else(|error| panic!("{}: {error}", target.name));
                for at in (0..seed.len()).step_by(1 + seed.len() / 100) {
                    let mut variant = seed.clone();
                    variant[at] ^= 0xFF;
                    refused += usize::from((target.run)(&variant).is_err());
                }
            }
            assert!(refused > 0, "{}", target.name);
        }
    }
}
