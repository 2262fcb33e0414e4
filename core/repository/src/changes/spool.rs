//! A copy of the segments that this process has stored, in files with no name. It only saves requests, so any failure
//! just leaves a segment out.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::{Listed, Segment, SegmentName};
use crate::BackupId;

/// The open chain, and the one before it, which is merged next.
const CHAINS: usize = 2;
const MAX_CHAIN_LEN: u64 = 64 << 20;
const MOST_SEGMENTS: usize = 20_000;

pub(crate) struct Spool {
    dir: PathBuf,
    chains: Mutex<BTreeMap<BackupId, Spooled>>,
}

struct Spooled {
    file: File,
    len: u64,
    offsets: BTreeMap<Listed, u64>,
}

impl Spool {
    pub(crate) fn within(dir: PathBuf) -> Self {
        Self { dir, chains: Mutex::default() }
    }

    pub(super) fn add(&self, base: &BackupId, name: &SegmentName, bytes: &[u8]) {
        let mut chains = self.chains.lock();
        if !chains.contains_key(base)
            && let Ok(file) = tempfile::tempfile_in(&self.dir)
        {
            if chains.len() == CHAINS {
                chains.pop_first();
            }
            chains.insert(base.clone(), Spooled { file, len: 0, offsets: BTreeMap::new() });
        }
        let size = bytes.len() as u64;
        if let Some(chain) = chains.get_mut(base)
            && chain.len + size <= MAX_CHAIN_LEN
            && chain.offsets.len() < MOST_SEGMENTS
            && chain.file.write_all_at(bytes, chain.len).is_ok()
        {
            chain.offsets.insert(Listed { name: name.clone(), size }, chain.len);
            chain.len += size;
        }
    }

    pub(super) fn has(&self, base: &BackupId, listed: &Listed) -> bool {
        self.chains.lock().get(base).is_some_and(|chain| chain.offsets.contains_key(listed))
    }

    /// The checksum is verified, as for a stored object.
    pub(super) fn read(&self, base: &BackupId, listed: &Listed) -> Option<Vec<Segment>> {
        let chains = self.chains.lock();
        let chain = chains.get(base)?;
        let (offset, mut bytes) = (*chain.offsets.get(listed)?, vec![0; listed.size as usize]);
        chain.file.read_exact_at(&mut bytes, offset).ok()?;
        Segment::decode(base, &listed.name, bytes).ok()
    }
}
