//! Snapshot files as upstream's etcdctl saves them, and what they hold.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use etcdplus_tests::{Cluster, Command, Etcd, Layout, Setup, State, product, tools, workload};
use flate2::write::{DeflateEncoder, GzEncoder};
use flate2::{Compression, Crc};
use sha2::{Digest, Sha256};

pub(crate) struct Sample {
    pub(crate) bytes: Vec<u8>,
    pub(crate) state: State,
    pub(crate) revision: i64,
}

impl Sample {
    /// Of a seeded member of that minor. It is made once for all tests.
    pub(crate) fn of(etcd: Etcd) -> &'static Self {
        static SAMPLES: [OnceLock<Sample>; Etcd::ALL.len()] = [const { OnceLock::new() }; _];
        SAMPLES[etcd as usize].get_or_init(|| {
            let cluster = Setup::members(1).start(etcd);
            workload::seed_with_compaction(&cluster.client());
            Self::save(&cluster, etcd)
        })
    }

    pub(crate) fn save(layout: &Layout, etcd: Etcd) -> Self {
        let (client, path) = (layout.client(), layout.dir().join("sample.db"));
        etcd.etcdctl()
            .args(layout.access_to(0).flags())
            .words("--dial-timeout 60s snapshot save")
            .arg(&path)
            .run()
            .ok();
        Self { bytes: fs::read(path).unwrap(), state: State::of(&client), revision: client.revision() }
    }

    pub(crate) fn write_in(&self, dir: &Path) -> PathBuf {
        let path = dir.join("snapshot.db");
        fs::write(&path, &self.bytes).unwrap();
        path
    }

    /// Without the checksum at its end.
    pub(crate) fn database(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - 32]
    }

    /// Starts the members on what was restored there, and checks that they hold this sample.
    #[track_caller]
    pub(crate) fn assert_served_by(&self, layout: Layout, etcd: Etcd) -> Cluster {
        let mut cluster = Cluster::on(layout);
        cluster.start_all(etcd);
        for index in 0..cluster.members.len() {
            State::of(&cluster.client_of(index)).assert_equals(&self.state);
        }
        cluster
    }
}

pub(crate) fn restore_file(file: &Path, layout: &Layout, index: usize) -> Command {
    product().words("restore -w json").arg(file).args(layout.restore_flags(index))
}

pub(crate) fn with_checksum(database: &[u8]) -> Vec<u8> {
    [database, &Sha256::digest(database)].concat()
}

/// With every `old` changed into `new`, which is as long.
pub(crate) fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = bytes.to_vec();
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, window)| *window == old) {
        result[at..at + old.len()].copy_from_slice(new);
    }
    assert!(result != bytes, "{} is not there", old.escape_ascii());
    result
}

pub(crate) fn zstd(flags: &str, bytes: &[u8]) -> Vec<u8> {
    Command::new(tools::path("zstd", "zstd")).words(flags).stdin(bytes).run().ok().stdout_bytes
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// As Go's archive/zip writes one: the local header has zeros, and a data descriptor follows the content.
pub(crate) fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let halves =
        |values: &[usize]| values.iter().flat_map(|&n| (n as u16).to_le_bytes()).collect::<Vec<u8>>();
    let words = |values: &[usize]| values.iter().flat_map(|&n| (n as u32).to_le_bytes()).collect::<Vec<u8>>();
    // Version 2.0, the flag for a data descriptor, deflate, and a time and date.
    let kind = halves(&[20, 8, 8, 0, 33]);
    let (mut archive, mut directory) = (Vec::new(), Vec::new());
    for (name, content) in files {
        let (mut crc, mut deflate) = (Crc::new(), DeflateEncoder::new(Vec::new(), Compression::fast()));
        crc.update(content);
        deflate.write_all(content).unwrap();
        let packed = deflate.finish().unwrap();
        let sums = words(&[crc.sum() as usize, packed.len(), content.len()]);
        let (lengths, name) = (halves(&[name.len(), 0]), name.as_bytes());
        let place = [halves(&[0, 0, 0]), words(&[0, archive.len()])].concat();
        directory.extend([b"PK\x01\x02\x14\0", &kind[..], &sums, &lengths, &place, name].concat());
        archive.extend(
            [b"PK\x03\x04", &kind[..], &[0; 12], &lengths, name, &packed, b"PK\x07\x08", &sums].concat(),
        );
    }
    let end =
        [halves(&[0, 0, files.len(), files.len()]), words(&[directory.len(), archive.len()]), halves(&[0])];
    [archive, directory, b"PK\x05\x06".to_vec(), end.concat()].concat()
}

/// What bbolt makes of a new file on a machine with this page size: two meta pages, a freelist and a leaf.
pub(crate) fn empty_bolt(page_size: u32) -> Vec<u8> {
    bolt_of(page_size, 4)
}

/// The same four pages, which claim to be the start of this many.
pub(crate) fn bolt_of(page_size: u32, page_count: u64) -> Vec<u8> {
    let page = |(flags, id): (u64, u64)| {
        let mut page = [id, flags].map(u64::to_le_bytes).concat();
        if id < 2 {
            page.extend([0xED0C_DAED, 2, page_size, 0].map(u32::to_le_bytes).concat());
            page.extend([3, 0, 2, page_count, id].map(u64::to_le_bytes).concat());
            let fnv = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
            page.extend(page[16..].iter().fold(0xCBF2_9CE4_8422_2325, fnv).to_le_bytes());
        }
        page.resize(page_size as usize, 0);
        page
    };
    [0x04, 0x04, 0x10, 0x02].into_iter().zip(0..).flat_map(page).collect()
}
