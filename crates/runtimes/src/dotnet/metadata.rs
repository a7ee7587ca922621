//! The tables and heaps of ECMA-335, which assemblies and portable PDBs share. Only the cells that are asked for are read.

use std::os::unix::fs::FileExt;

use crate::bytes::number;
use crate::memory::Memory;

pub const TYPE: usize = 0x02;
pub const METHOD: usize = 0x06;
pub const NESTED_TYPE: usize = 0x29;
pub const GENERIC_PARAMETER: usize = 0x2a;
pub const DOCUMENT: usize = 0x30;
pub const METHOD_LINES: usize = 0x31;

/// The most bytes of the root with its list of streams, of a name, and of a blob.
const MAX_ROOT: usize = 1024;
const MAX_NAME: usize = 1024;
const MAX_BLOB: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum Column {
    Bytes(u64),
    /// An index into a heap, by that heap's bit among those that say which are large.
    Heap(u8),
    /// An index into one of some tables, with so many bits that say which.
    Row(u8, &'static [u8]),
}

use Column::{Bytes, Heap, Row};

const TEXT: Column = Heap(1);
const GUID: Column = Heap(2);
const BLOB: Column = Heap(4);
const A_TYPE: Column = Row(0, &[2]);
const A_FIELD: Column = Row(0, &[4]);
const A_METHOD: Column = Row(0, &[6]);
const ANY_TYPE: Column = Row(2, &[2, 1, 0x1b]);
const ANY_METHOD: Column = Row(1, &[6, 0x0a]);
const IMPLEMENTATION: Column = Row(2, &[0x26, 0x23, 0x27]);
const ATTRIBUTED: Column = Row(
    5,
    b"\x06\x04\x01\x02\x08\x09\x0a\x00\x0e\x17\x14\x11\x1a\x1b\x20\x23\x26\x27\x28\x2a\x2c\x2b",
);

/// A table starts after those before it, so all their sizes count. Columns of fixed sizes are joined.
fn columns(table: usize) -> Option<&'static [Column]> {
    Some(match table {
        0x00 => &[Bytes(2), TEXT, GUID, GUID, GUID],
        0x01 => &[Row(2, &[0, 0x1a, 0x23, 1]), TEXT, TEXT],
        TYPE => &[Bytes(4), TEXT, TEXT, ANY_TYPE, A_FIELD, A_METHOD],
        0x04 | 0x17 => &[Bytes(2), TEXT, BLOB],
        METHOD => &[Bytes(8), TEXT, BLOB, Row(0, &[8])],
        0x08 => &[Bytes(4), TEXT],
        0x09 => &[A_TYPE, ANY_TYPE],
        0x0a => &[Row(3, &[2, 1, 0x1a, 6, 0x1b]), TEXT, BLOB],
        0x0b => &[Bytes(2), Row(2, &[4, 8, 0x17]), BLOB],
        0x0c => &[ATTRIBUTED, Row(3, &[6, 0x0a]), BLOB],
        0x0d => &[Row(1, &[4, 8]), BLOB],
        0x0e => &[Bytes(2), Row(2, &[2, 6, 0x20]), BLOB],
        0x0f => &[Bytes(6), A_TYPE],
        0x10 | 0x1d => &[Bytes(4), A_FIELD],
        0x11 | 0x1b => &[BLOB],
        0x12 => &[A_TYPE, Row(0, &[0x14])],
        0x14 => &[Bytes(2), TEXT, ANY_TYPE],
        0x15 => &[A_TYPE, Row(0, &[0x17])],
        0x18 => &[Bytes(2), A_METHOD, Row(1, &[0x14, 0x17])],
        0x19 => &[A_TYPE, ANY_METHOD, ANY_METHOD],
        0x1a => &[TEXT],
        0x1c => &[Bytes(2), Row(1, &[4, 6]), TEXT, Row(0, &[0x1a])],
        0x20 => &[Bytes(16), BLOB, TEXT, TEXT],
        0x23 => &[Bytes(12), BLOB, TEXT, TEXT, BLOB],
        0x26 => &[Bytes(4), TEXT, BLOB],
        0x27 => &[Bytes(8), TEXT, TEXT, IMPLEMENTATION],
        0x28 => &[Bytes(8), TEXT, IMPLEMENTATION],
        NESTED_TYPE => &[A_TYPE, A_TYPE],
        GENERIC_PARAMETER => &[Bytes(4), Row(1, &[2, 6]), TEXT],
        DOCUMENT => &[BLOB, GUID, BLOB, GUID],
        METHOD_LINES => &[Row(0, &[0x30]), BLOB],
        // No compiler writes the others before those that are read.
        _ => return None,
    })
}

/// Takes a number of one, two or four bytes, and gives how many bits it had room for.
pub fn take_number(bytes: &mut &[u8]) -> Option<(u64, u32)> {
    let (length, bits) = match bytes.first()? {
        ..0x80 => (1, 7),
        0x80..0xc0 => (2, 14),
        _ => (4, 29),
    };
    let number = (bytes.split_off(..length)?.iter()).fold(0, |sum, &it| sum << 8 | u64::from(it));
    Some((number & ((1 << bits) - 1), bits))
}

pub struct Metadata {
    /// The addresses of the heaps, and of a PDB's id.
    strings: u64,
    blobs: u64,
    pub pdb_id: Option<u64>,
    large_heaps: u8,
    counts: [u32; 64],
    /// Those of the tables, as far as they are known.
    starts: Vec<u64>,
}

/// Where it is, and what has it.
#[derive(Clone, Copy)]
pub struct Tables<'a>(pub &'a Metadata, pub &'a dyn FileExt);

impl Metadata {
    pub fn at(memory: &dyn FileExt, root: u64) -> Option<Self> {
        let head = memory.some_bytes(root, MAX_ROOT);
        (head.starts_with(b"BSJB") && root < 1 << 62).then_some(())?;
        let at = 16 + number(&head, 12, 4)?;
        let (mut rest, mut streams) = (head.get(at as usize + 4..)?, Vec::new());
        for _ in 0..number(&head, at + 2, 2)? {
            let name = rest.get(8..)?.split(|&byte| byte == 0).next()?;
            streams.push((name, root + number(rest, 0, 4)?));
            rest = rest.get(8 + (name.len() + 1).next_multiple_of(4)..)?;
        }
        let stream = |name: &[u8]| streams.iter().find(|it| it.0 == name).map(|it| it.1);
        let tables = stream(b"#~")?;
        let ([flags, present], mut at) = (memory.words(tables)?, tables + 24);
        let mut metadata = Self {
            strings: stream(b"#Strings").unwrap_or(0),
            blobs: stream(b"#Blob").unwrap_or(0),
            pdb_id: stream(b"#Pdb"),
            large_heaps: (flags >> 48) as u8,
            counts: [0; 64],
            starts: Vec::new(),
        };
        for table in (0..64).filter(|it| present >> it & 1 != 0) {
            (metadata.counts[table], at) = (memory.number(at, 0, 4)? as u32, at + 4);
        }
        for (table, count) in metadata.counts.into_iter().enumerate() {
            metadata.starts.push(at);
            match columns(table) {
                Some(columns) => at += u64::from(count) * metadata.size(columns),
                None if count > 0 => break,
                None => {}
            }
        }
        Some(metadata)
    }

    fn size(&self, columns: &[Column]) -> u64 {
        let size = |column: &Column| match *column {
            Bytes(size) => size,
            Heap(bit) => 2 << u8::from(self.large_heaps & bit != 0),
            Row(bits, tables) => {
                2 << u8::from(
                    tables
                        .iter()
                        .any(|&it| self.counts[usize::from(it)] >= 1 << (16 - bits)),
                )
            }
        };
        columns.iter().map(size).sum()
    }
}

impl Tables<'_> {
    /// Rows count from 1, and columns from 0.
    pub fn cell(self, table: usize, row: u64, column: usize) -> Option<u64> {
        let (Self(metadata, memory), columns) = (self, columns(table)?);
        (1..=metadata.counts[table].into())
            .contains(&row)
            .then_some(())?;
        let offset = (row - 1) * metadata.size(columns) + metadata.size(&columns[..column]);
        let size = metadata.size(&columns[column..=column]).min(8);
        memory.number(*metadata.starts.get(table)?, offset, size as usize)
    }

    /// In a table that is in the order of a column: how many rows have less than `value` there.
    pub fn rows_below(self, table: usize, column: usize, value: u64) -> Option<u64> {
        let mut among = 0..u64::from(self.0.counts[table]);
        while !among.is_empty() {
            let middle = among.start.midpoint(among.end);
            match self.cell(table, middle + 1, column)? < value {
                true => among.start = middle + 1,
                false => among.end = middle,
            }
        }
        Some(among.start)
    }

    pub fn text(self, table: usize, row: u64, column: usize) -> Option<Vec<u8>> {
        let mut bytes = self
            .1
            .some_bytes(self.0.strings + self.cell(table, row, column)?, MAX_NAME);
        bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(MAX_NAME));
        Some(bytes)
    }

    pub fn blob(self, index: u64) -> Option<Vec<u8>> {
        let (address, head) = (
            self.0.blobs + index,
            self.1.some_bytes(self.0.blobs + index, 4),
        );
        let mut rest = &head[..];
        let length = take_number(&mut rest)?.0.min(MAX_BLOB);
        self.1
            .bytes(address + (head.len() - rest.len()) as u64, length as usize)
    }
}
