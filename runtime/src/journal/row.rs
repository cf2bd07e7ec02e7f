//! The bytes of rows and entries. Each ends in a CRC-32, since redb verifies pages only in repair.
//!
//! A row is six little-endian `u64` (version, stream, epoch, first `seq`, count, time), then that
//! many records in named-field MessagePack.

use sar_protocols::{Fault, Timestamp};
use serde::{Serialize, de::DeserializeOwned};

use super::{Record, StreamId, damaged};

const RECORD_VERSION: u64 = 1;
const HEADER_BYTES: usize = 6 * 8;
const EPOCH_OFFSET: usize = 2 * 8;

pub struct Row<'a> {
    pub stream: StreamId,
    pub epoch: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    at: Timestamp,
    records: &'a [u8],
}

pub fn encode<E: Serialize>(stream: StreamId, at: Timestamp, events: &[E]) -> Vec<u8> {
    let mut row = Vec::with_capacity(2048);
    for field in [RECORD_VERSION, stream.0, 0, 0, events.len() as u64, at.0] {
        row.extend(field.to_le_bytes());
    }
    events.iter().for_each(|event| pack(&mut row, event));
    row
}

/// Gives an encoded row its place.
pub fn stamp(row: &mut Vec<u8>, epoch: u64, first_seq: u64) {
    row[EPOCH_OFFSET..][..16]
        .copy_from_slice([epoch, first_seq].map(u64::to_le_bytes).as_flattened());
    add_checksum(row);
}

impl<'a> Row<'a> {
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Fault> {
        let (header, records) = verified(bytes)?
            .split_first_chunk::<HEADER_BYTES>()
            .ok_or_else(|| damaged("a row is cut short"))?;
        let fields = header.as_chunks::<8>().0;
        let [version, stream, epoch, first_seq, count, at] =
            std::array::from_fn(|i| u64::from_le_bytes(fields[i]));
        if version != RECORD_VERSION {
            return Err(damaged(format!("a row has the unknown version {version}")));
        }
        let last_seq = first_seq + count - 1;
        Ok(Self {
            stream: StreamId(stream),
            epoch,
            first_seq,
            last_seq,
            at: Timestamp(at),
            records,
        })
    }

    pub fn records<E: DeserializeOwned>(&self) -> impl Iterator<Item = Result<Record<E>, Fault>> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(self.records);
        (self.first_seq..=self.last_seq).map(move |seq| {
            let event = E::deserialize(&mut reader)
                .map_err(|error| damaged(format!("record {seq}: {error}")))?;
            Ok(Record { seq, epoch: self.epoch, at: self.at, event })
        })
    }
}

pub fn encode_entry(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(&mut bytes, value);
    add_checksum(&mut bytes);
    bytes
}

pub fn decode_entry<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    rmp_serde::from_slice(verified(bytes)?).map_err(damaged)
}

fn pack(bytes: &mut Vec<u8>, value: &impl Serialize) {
    rmp_serde::encode::write_named(bytes, value).expect("stored types serialise without error");
}

fn add_checksum(bytes: &mut Vec<u8>) {
    bytes.extend(crc32fast::hash(bytes).to_le_bytes());
}

fn verified(bytes: &[u8]) -> Result<&[u8], Fault> {
    match bytes.split_last_chunk() {
        Some((content, sum)) if crc32fast::hash(content) == u32::from_le_bytes(*sum) => Ok(content),
        _ => Err(damaged("a checksum does not match")),
    }
}
