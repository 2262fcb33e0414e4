//! The bytes of a segment: a line of JSON, the compressed and perhaps encrypted changes, and a SHA-256 of both.
//!
//! Only the changes need a key. One create-only write stores it all, so a segment is whole or absent.

use std::io::{self, BufRead, BufReader, Read, Write};

use chrono::{DateTime, Utc};
use etcdplus_base::{Identities, Recipients, Result, damaged, failed};
use etcdplus_disk::database::{Change, KeyValue};

use super::header::{FORMAT, Header, MERGED_FORMAT};
use super::name::SegmentName;
use crate::CompressionLevel;
use crate::backup_id::BackupId;
use crate::codec::{decrypt, read_failure};
use crate::signing::{Signers, SigningKey};

const LEAST_LEVEL: i32 = 3;
/// A segment is closed once it holds this much, uncompressed, but never inside a revision.
pub const SEGMENT_LEN: usize = 4 << 20;
pub(super) const MAX_STORED_LEN: u64 = 1 << 30;
/// etcd accepts requests of 1.5 MiB by default.
const MAX_RECORD_LEN: usize = 256 << 20;

const PUT: u8 = b'P';
const DELETE: u8 = b'D';

#[derive(Clone)]
pub struct Segment {
    pub name: SegmentName,
    /// The digest of all keys as of the last revision.
    pub keyspace: String,
    pub encrypted: bool,
    body: Vec<u8>,
    /// As it was stored, or signed. It holds only under the key that it names.
    header: Option<Header>,
    /// Whether this process has made it, or has verified its signature. No other is ever signed unasked.
    is_trusted: bool,
}

/// Adds one change to the plain content of a segment.
pub fn append_change(plain: &mut Vec<u8>, change: &Change<'_>, seen_at: DateTime<Utc>) {
    plain.push(if change.is_delete { DELETE } else { PUT });
    for number in [change.revision, seen_at.timestamp_millis(), change.lease_ttl] {
        plain.extend(number.to_be_bytes());
    }
    plain.extend([0; 4]);
    let start = plain.len();
    change.record.encode(plain);
    let len = (plain.len() - start) as u32;
    plain[start - 4..start].copy_from_slice(&len.to_be_bytes());
}

impl Segment {
    pub fn seal(
        name: SegmentName,
        keyspace: String,
        plain: &[u8],
        recipients: &Recipients,
        level: CompressionLevel,
    ) -> Result<Self> {
        let failed = |error: io::Error| failed!("cannot pack a segment: {error}");
        let compressed = zstd::bulk::compress(plain, level.0.max(LEAST_LEVEL)).map_err(failed)?;
        let (encrypted, body) = (!recipients.is_empty(), encrypt(compressed, recipients)?);
        Ok(Self { name, keyspace, encrypted, body, header: None, is_trusted: true })
    }

    /// The same changes, for other recipients. Whoever asks for that vouches for them.
    pub(super) fn rekeyed(&self, identities: &Identities, recipients: &Recipients) -> Result<Self> {
        let mut compressed: Vec<u8> = Vec::new();
        self.compressed(identities)?.read_to_end(&mut compressed).map_err(read_failure)?;
        let (name, keyspace, body) =
            (self.name.clone(), self.keyspace.clone(), encrypt(compressed, recipients)?);
        Ok(Self { name, keyspace, encrypted: true, body, header: None, is_trusted: true })
    }

    /// Without its header.
    pub fn stored_len(&self) -> usize {
        self.body.len()
    }

    fn compressed(&self, identities: &Identities) -> Result<Box<dyn Read + '_>> {
        Ok(match self.encrypted {
            true => Box::new(decrypt(identities, self.body.as_slice())?),
            false => Box::new(self.body.as_slice()),
        })
    }

    fn own_header(&self, base: &BackupId) -> Option<&Header> {
        self.header.as_ref().filter(|header| header.key == self.name.key(base))
    }

    fn header(&self, base: &BackupId) -> Header {
        let new = || Header::new(self.name.key(base), self.encrypted, self.keyspace.clone());
        self.own_header(base).cloned().unwrap_or_else(new)
    }

    pub(crate) fn sign(&mut self, base: &BackupId, key: &SigningKey) -> Result<()> {
        self.header = Some(self.header(base).signed(&self.body, key)?);
        Ok(())
    }

    /// One that keeps its name keeps its signature, or its lack of one.
    pub(super) fn sign_if_new(&mut self, base: &BackupId, key: Option<&SigningKey>) -> Result<()> {
        let key = key.filter(|_| self.is_trusted && self.own_header(base).is_none());
        key.map_or(Ok(()), |key| self.sign(base, key))
    }

    pub(crate) fn verify(&self, signers: &Signers) -> Result<()> {
        self.header.as_ref().unwrap_or(&Header::default()).verify(&self.body, signers)
    }

    pub(super) fn verified(self, signers: &Signers) -> Result<Self> {
        self.verify(signers).map(|()| Self { is_trusted: true, ..self })
    }

    /// The bytes of this segment, as a part of the chain of `base`.
    pub(super) fn encode(&self, base: &BackupId) -> Result<Vec<u8>> {
        self.header(base).around(&self.body)
    }

    /// One object for all of `parts`, which are in the order of their names, leave no hole, and can be merged.
    pub(super) fn merge(base: &BackupId, parts: &[Self]) -> Result<(SegmentName, Vec<u8>)> {
        let name = merged_name(parts).ok_or_else(|| failed!("these segments cannot be merged"))?;
        let mut body: Vec<u8> = Vec::new();
        for part in parts {
            let bytes = part.encode(base)?;
            body.extend((bytes.len() as u32).to_be_bytes().into_iter().chain(bytes));
        }
        let end = parts.iter().find(|part| part.name.last == name.last).map(|part| part.header(base));
        Header::of_merged(base, &name, end).around(&body).map(|bytes| (name, bytes))
    }

    /// How long `merge` makes an object of that name, from unsigned parts of these sizes.
    pub(super) fn merged_len(
        base: &BackupId,
        name: &SegmentName,
        sizes: impl Iterator<Item = u64>,
    ) -> Result<u64> {
        Ok(Header::of_merged(base, name, None).around(&[])?.len() as u64
            + sizes.map(|size| size + 4).sum::<u64>())
    }

    /// The segments in a stored object: itself, or those that were merged into it.
    pub(super) fn decode(base: &BackupId, name: &SegmentName, bytes: Vec<u8>) -> Result<Vec<Self>> {
        let (header, body) = Header::split_off(bytes)?;
        if header.key != name.key(base) {
            return Err(damaged!("it was written as {:?}", header.key));
        }
        if header.format != MERGED_FORMAT {
            return Ok(vec![Self::stored(header, name.clone(), body)]);
        }
        let (mut rest, mut parts): (&[u8], Vec<Self>) = (&body, Vec::new());
        let malformed = || damaged!("the segments in it are not those that its name says");
        while !rest.is_empty() {
            let len = u32::from_be_bytes(read_array(&mut rest)?) as usize;
            let (header, body) = Header::split_off(rest.split_off(..len).ok_or_else(malformed)?.to_vec())?;
            let own =
                SegmentName::parse(&header.key).filter(|(its, _)| its == base && header.format == FORMAT);
            parts.push(Self::stored(header, own.ok_or_else(malformed)?.1, body));
        }
        if merged_name(&parts).as_ref() == Some(name) { Ok(parts) } else { Err(malformed()) }
    }

    fn stored(header: Header, name: SegmentName, body: Vec<u8>) -> Self {
        let (keyspace, encrypted) = (header.keyspace.clone(), header.encrypted);
        Self { name, keyspace, encrypted, body, header: Some(header), is_trusted: false }
    }

    /// Visits each change with the time at which it was seen. They are exactly the revisions that the name says.
    pub(super) fn for_each(
        &self,
        identities: &Identities,
        mut visit: impl FnMut(&Change<'_>, DateTime<Utc>) -> Result<()>,
    ) -> Result<()> {
        let mut decoder = zstd::Decoder::new(self.compressed(identities)?).map_err(read_failure)?;
        decoder.window_log_max(crate::codec::MAX_CHANGES_WINDOW_LOG).map_err(read_failure)?;
        let mut input = BufReader::with_capacity(64 << 10, decoder).take(self.name.plain_size);
        let (mut reached, mut record): (Option<i64>, Vec<u8>) = (None, Vec::new());
        while input.limit() > 0 {
            let (change, seen_at) = read_change(&mut input, &mut record)?;
            let next = reached.map_or(self.name.first, |revision| revision + 1);
            if !self.name.holds(change.revision)
                || (change.revision != next && Some(change.revision) != reached)
            {
                return Err(damaged!("it has revision {} in place of {next}", change.revision));
            }
            reached = Some(change.revision);
            visit(&change, seen_at)?;
        }
        match reached == Some(self.name.last)
            && input.into_inner().fill_buf().map_err(read_failure)?.is_empty()
        {
            true => Ok(()),
            false => Err(damaged!("it does not end where its name says")),
        }
    }
}

fn encrypt(mut body: Vec<u8>, recipients: &Recipients) -> Result<Vec<u8>> {
    if !recipients.is_empty() {
        let failed = |error: io::Error| failed!("cannot encrypt a segment: {error}");
        let mut encrypted = recipients.encryptor()?.0.wrap_output(Vec::new()).map_err(failed)?;
        encrypted.write_all(&body).map_err(failed)?;
        body = encrypted.finish().map_err(failed)?;
    }
    body.shrink_to_fit();
    Ok(body)
}

/// `None` unless the parts can be merged.
fn merged_name(parts: &[Segment]) -> Option<SegmentName> {
    let add = |whole: SegmentName, (earlier, part): (&Segment, &Segment)| {
        let name = &part.name;
        let end = if name.last > whole.last { name } else { &whole };
        let merged = SegmentName {
            last: end.last,
            seen_at: end.seen_at,
            plain_size: whole.plain_size.checked_add(name.plain_size)?,
            ..whole
        };
        (earlier.name < *name && name.first - 1 <= whole.last).then_some(merged)
    };
    let first = parts.first().filter(|_| parts.iter().all(|part| part.name.can_be_merged()))?;
    parts.iter().zip(&parts[1..]).try_fold(first.name.clone(), add)
}

fn read_change<'a>(input: &mut impl Read, record: &'a mut Vec<u8>) -> Result<(Change<'a>, DateTime<Utc>)> {
    let [kind] = read_array(input)?;
    let mut number = || read_array(input).map(i64::from_be_bytes);
    let (revision, seen_at, lease_ttl) = (number()?, number()?, number()?);
    let len = u32::from_be_bytes(read_array(input)?) as usize;
    if len > MAX_RECORD_LEN {
        return Err(damaged!("a record is larger than the limit of {} MiB", MAX_RECORD_LEN >> 20));
    }
    record.clear();
    if input.take(len as u64).read_to_end(record).map_err(read_failure)? < len {
        return Err(damaged!("a change at revision {revision} is cut short"));
    }
    let is_valid = |record: &KeyValue<'_>| match kind {
        _ if record.key.is_empty() || lease_ttl < 0 => false,
        PUT => {
            record.mod_revision == revision
                && record.version > 0
                && (1..=revision).contains(&record.create_revision)
        }
        DELETE => *record == KeyValue { key: record.key, ..KeyValue::default() },
        _ => false,
    };
    KeyValue::decode(record)
        .filter(is_valid)
        .map(|record| Change { revision, is_delete: kind == DELETE, record, lease_ttl })
        .zip(DateTime::from_timestamp_millis(seen_at))
        .ok_or_else(|| damaged!("a change at revision {revision} is malformed"))
}

fn read_array<const N: usize>(input: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map_err(read_failure)?;
    Ok(bytes)
}
