//! The entry points of the fuzzers: one for each parser of ours.
//!
//! A target may refuse its input, but must not panic, hang or take much memory. It fixes the checksums first, so
//! that the fuzzer gets behind them, and asserts that what was accepted can also be used.

use crate::backup;
pub use crate::fuzz_target::Target;
use crate::objects;
use crate::{database, datadir, repository};

pub static TARGETS: [Target; 6] = [
    database::fuzz::BOLT,
    datadir::fuzz::WAL,
    datadir::fuzz::SNAP,
    repository::fuzz::MANIFEST,
    repository::fuzz::SEGMENT,
    database::fuzz::DUMP,
];

/// Those of `TARGETS`, and the ones that came later.
pub fn targets() -> impl Iterator<Item = &'static Target> {
    TARGETS.iter().chain([
        &objects::fuzz::OBJECT,
        &objects::fuzz::ENCRYPTION_CONFIG,
        &backup::fuzz::DELTA,
        &backup::fuzz::WRAPPING,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_accepts_its_seeds_and_refuses_some_of_their_variants() {
        for target in targets() {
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
