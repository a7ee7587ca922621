//! Looking up a few dynamic symbols of a 64-bit ELF file, without reading all of them.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, GnuHashHeader, ProgramHeader64, Sym64};
use object::pod::{self, Pod};
use object::read::elf::FileHeader;

const MAX_SEGMENTS: usize = 64;
const MAX_DYNAMIC_ENTRIES: usize = 512;
/// Linkers put about four symbols into one bucket.
const MAX_CHAIN: u32 = 256;

/// The symbols that a file gives to others.
pub struct Exports<'a> {
    file: &'a File,
    segments: Vec<ProgramHeader64<LE>>,
    /// The offsets of three tables.
    hashes: u64,
    symbols: u64,
    strings: u64,
    header: GnuHashHeader<LE>,
}

fn read_all<T: Pod>(file: &File, offset: u64, count: usize) -> Option<Vec<T>> {
    let mut bytes = vec![0; count * size_of::<T>()];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(pod::slice_from_all_bytes(&bytes).ok()?.to_vec())
}

fn read<T: Pod>(file: &File, offset: u64) -> Option<T> {
    read_all(file, offset, 1)?.pop()
}

fn offset_of(segments: &[ProgramHeader64<LE>], address: u64) -> Option<u64> {
    let mut loaded = segments
        .iter()
        .filter(|it| it.p_type.get(LE) == elf::PT_LOAD);
    loaded.find_map(|it| {
        let into = address.checked_sub(it.p_vaddr.get(LE))?;
        let offset = it.p_offset.get(LE).checked_add(into)?;
        (into < it.p_filesz.get(LE) && offset < 1 << 62).then_some(offset)
    })
}

impl<'a> Exports<'a> {
    /// None unless the file has GNU's hash table.
    pub fn of(file: &'a File) -> Option<Self> {
        let header = read::<FileHeader64<LE>>(file, 0).filter(|it| it.is_supported())?;
        let count = usize::from(header.e_phnum.get(LE)).min(MAX_SEGMENTS);
        let segments: Vec<ProgramHeader64<LE>> = read_all(file, header.e_phoff.get(LE), count)?;
        let dynamic = segments
            .iter()
            .find(|it| it.p_type.get(LE) == elf::PT_DYNAMIC)?;
        let count = dynamic.p_filesz.get(LE) as usize / size_of::<Dyn64<LE>>();
        let entries: Vec<Dyn64<LE>> = read_all(
            file,
            dynamic.p_offset.get(LE),
            count.min(MAX_DYNAMIC_ENTRIES),
        )?;
        let table = |tag| {
            let entry = entries.iter().find(|it| it.d_tag.get(LE) == tag)?;
            offset_of(&segments, entry.d_val.get(LE))
        };
        let hashes = table(elf::DT_GNU_HASH)?;
        Some(Self {
            symbols: table(elf::DT_SYMTAB)?,
            strings: table(elf::DT_STRTAB)?,
            header: read(file, hashes)?,
            file,
            segments,
            hashes,
        })
    }

    /// The addresses of a symbol that the file defines.
    pub fn find(&self, name: &str) -> Option<std::ops::Range<u64>> {
        let word = |offset| read::<object::U32<LE>>(self.file, offset).map(|it| it.get(LE));
        let (hash, count) = (
            elf::gnu_hash(name.as_bytes()),
            self.header.bucket_count.get(LE),
        );
        let buckets = self.hashes + 16 + 8 * u64::from(self.header.bloom_count.get(LE));
        let first = word(buckets + 4 * u64::from(hash.checked_rem(count)?))?;
        for index in first..first.saturating_add(MAX_CHAIN) {
            let link = index.checked_sub(self.header.symbol_base.get(LE))?;
            let its_hash = word(buckets + 4 * (u64::from(count) + u64::from(link)))?;
            if its_hash | 1 == hash | 1 {
                let symbol: Sym64<LE> = read(self.file, self.symbols + 24 * u64::from(index))?;
                let at = self.strings + u64::from(symbol.st_name.get(LE));
                let text = read_all::<u8>(self.file, at, name.len() + 1)?;
                if text.strip_suffix(&[0]) == Some(name.as_bytes()) {
                    let start = symbol.st_value.get(LE);
                    let is_defined = symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
                    return is_defined.then(|| start..start.saturating_add(symbol.st_size.get(LE)));
                }
            }
            (its_hash & 1 == 0).then_some(())?;
        }
        None
    }

    /// The value that the file gives to a variable of 64 bits.
    pub fn constant(&self, name: &str) -> Option<u64> {
        let offset = offset_of(&self.segments, self.find(name)?.start)?;
        read::<object::U64<LE>>(self.file, offset).map(|it| it.get(LE))
    }

    /// Where its parts are loaded.
    pub fn segments(&self) -> Segments {
        Segments(self.segments.clone())
    }
}

/// A file's program headers.
pub struct Segments(Vec<ProgramHeader64<LE>>);

impl Segments {
    /// What a process adds to the file's addresses, if it has the code at `offset` mapped at `start`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let code = self.0.iter().find(|it| {
            let end = it.p_offset.get(LE).saturating_add(it.p_filesz.get(LE));
            it.p_type.get(LE) == elf::PT_LOAD
                && it.p_flags.get(LE).contains(elf::PF_X)
                && offset < end
        })?;
        let shift = code.p_vaddr.get(LE).wrapping_sub(code.p_offset.get(LE));
        Some(start.wrapping_sub(offset).wrapping_sub(shift))
    }
}
