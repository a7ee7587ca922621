//! An assembly's PE file, as the runtime has mapped it.

use std::io::Read;
use std::os::unix::fs::FileExt;

use super::metadata::Metadata;
use super::pdb::{MAX_PDB, Pdb};
use crate::bytes::number;
use crate::memory::Memory;

const HEADERS: usize = 1024;
const MAX_DEBUG_ENTRIES: u64 = 16;
/// The numbers of two directories, and of two kinds of entry in the first.
const DEBUG: u64 = 6;
const RUNTIME: u64 = 14;
const PDB_ID: u64 = 2;
const EMBEDDED_PDB: u64 = 17;

pub struct Image {
    pub metadata: Metadata,
    pub pdb_id: Option<[u8; 16]>,
    /// The address and the size of the PDB that it has within.
    embedded: Option<(u64, u64)>,
}

struct Mapped<'a> {
    memory: &'a dyn FileExt,
    base: u64,
    headers: &'a [u8],
    /// Whether it lies as it does in its file, and not by its sections' addresses.
    is_flat: bool,
}

impl Mapped<'_> {
    fn of_header(&self, offset: u64, size: usize) -> Option<u64> {
        number(self.headers, number(self.headers, 0x3c, 4)? + offset, size)
    }

    fn address(&self, relative: u64) -> Option<u64> {
        let first = 24 + self.of_header(20, 2)?;
        let in_file = |section: u64| {
            let [size, start, offset] =
                [8, 12, 20].map(|it| self.of_header(first + 40 * section + it, 4));
            Some(offset? + relative.checked_sub(start?).filter(|&it| Some(it) < size)?)
        };
        self.base.checked_add(match self.is_flat {
            true => (0..self.of_header(6, 2)?).find_map(in_file)?,
            false => relative,
        })
    }

    /// Its address and its size.
    fn directory(&self, index: u64) -> Option<(u64, u64)> {
        let is_wide = self.of_header(24, 2)? == 0x20b;
        let entry = self.of_header(if is_wide { 136 } else { 120 } + 8 * index, 8)?;
        Some((self.address(entry & 0xffff_ffff)?, entry >> 32))
    }

    /// The address and the size of the data of this kind.
    fn debug_entry(&self, kind: u64) -> Option<(u64, u64)> {
        let (address, size) = self.directory(DEBUG)?;
        let entries = self
            .memory
            .bytes(address, size.min(28 * MAX_DEBUG_ENTRIES) as usize)?;
        // The version of a portable PDB's id tells it from that of a native one.
        let is_it = |it: &&[u8]| {
            number(it, 12, 4) == Some(kind) && (kind != PDB_ID || it.get(10..12) == Some(b"MP"))
        };
        let entry = entries.chunks(28).find(is_it)?;
        Some((self.address(number(entry, 20, 4)?)?, number(entry, 16, 4)?))
    }

    fn read(&self) -> Option<Image> {
        let root = self.address(self.memory.number(self.directory(RUNTIME)?.0, 8, 4)?)?;
        let id = |(address, _)| {
            self.memory
                .bytes(address, 20)?
                .strip_prefix(b"RSDS")?
                .try_into()
                .ok()
        };
        Some(Image {
            metadata: Metadata::at(self.memory, root)?,
            pdb_id: self.debug_entry(PDB_ID).and_then(id),
            embedded: self.debug_entry(EMBEDDED_PDB),
        })
    }
}

impl Image {
    pub fn at(memory: &dyn FileExt, base: u64) -> Option<Self> {
        let headers = &Some(memory.some_bytes(base, HEADERS)).filter(|it| it.starts_with(b"MZ"))?;
        [false, true].into_iter().find_map(|is_flat| {
            Mapped {
                memory,
                base,
                headers,
                is_flat,
            }
            .read()
        })
    }

    pub fn embedded_pdb(&self, memory: &dyn FileExt) -> Option<Pdb> {
        let (address, size) = self.embedded?;
        let (packed, mut bytes) = (
            memory.bytes(address, size.min(MAX_PDB) as usize)?,
            Vec::new(),
        );
        let unpacker =
            flate2::bufread::DeflateDecoder::new(packed.strip_prefix(b"MPDB")?.get(4..)?);
        unpacker.take(MAX_PDB).read_to_end(&mut bytes).ok()?;
        Pdb::parse(bytes, self.pdb_id?)
    }
}
