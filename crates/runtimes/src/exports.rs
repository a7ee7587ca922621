//! Looking up a few dynamic symbols of a 64-bit ELF file, without reading all of them.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::LittleEndian as LE;
use object::elf::{
    self, Dyn64, FileHeader64, GnuHashHeader, ProgramHeader64, SectionHeader64, Sym64,
};
use object::pod::{self, Pod};
use object::read::elf::{FileHeader, ProgramHeader};
use unspool_unwind::Segment;

const MAX_SEGMENTS: usize = 64;
const MAX_DYNAMIC_ENTRIES: usize = 512;
const MAX_SECTIONS: usize = 1024;
const MAX_SECTION_NAMES: u64 = 64 << 10;
const SEARCH_BLOCK: usize = 256 << 10;
const MAX_SEARCHED: usize = 1 << 30;
/// Linkers put about four symbols into one bucket.
const MAX_CHAIN: u32 = 256;

/// The symbols that a file gives to others, and its sections.
#[derive(Clone)]
pub struct Exports<'a> {
    file: &'a File,
    header: FileHeader64<LE>,
    /// The loadable ones.
    pub(crate) segments: Vec<Segment>,
    tables: Option<DynamicSymbols>,
}

/// The offsets of the dynamic symbols' tables.
#[derive(Clone)]
struct DynamicSymbols {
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

fn offset_of(segments: &[Segment], address: u64) -> Option<u64> {
    let offset = segments.iter().find_map(|it| it.offset_of(address));
    offset.filter(|&it| it < 1 << 62)
}

impl DynamicSymbols {
    /// None unless the file has GNU's hash table.
    fn of(file: &File, dynamic: &ProgramHeader64<LE>, segments: &[Segment]) -> Option<Self> {
        let (offset, size) = dynamic.file_range(LE);
        let count = (size as usize / size_of::<Dyn64<LE>>()).min(MAX_DYNAMIC_ENTRIES);
        let entries: Vec<Dyn64<LE>> = read_all(file, offset, count)?;
        let table = |tag| {
            let entry = entries.iter().find(|it| it.d_tag.get(LE) == tag)?;
            offset_of(segments, entry.d_val.get(LE))
        };
        let hashes = table(elf::DT_GNU_HASH)?;
        Some(Self {
            symbols: table(elf::DT_SYMTAB)?,
            strings: table(elf::DT_STRTAB)?,
            header: read(file, hashes)?,
            hashes,
        })
    }
}

impl<'a> Exports<'a> {
    /// None unless it is a 64-bit ELF file.
    pub fn of(file: &'a File) -> Option<Self> {
        let header = read::<FileHeader64<LE>>(file, 0).filter(|it| it.is_supported())?;
        let count = usize::from(header.e_phnum.get(LE)).min(MAX_SEGMENTS);
        let all: Vec<ProgramHeader64<LE>> = read_all(file, header.e_phoff.get(LE), count)?;
        let segments = Vec::from_iter(all.iter().filter_map(Segment::of));
        let dynamic = all.iter().find(|it| it.p_type(LE) == elf::PT_DYNAMIC);
        Some(Self {
            tables: dynamic.and_then(|it| DynamicSymbols::of(file, it, &segments)),
            file,
            header,
            segments,
        })
    }

    /// Whether its code is for aarch64.
    pub fn is_for_arm(&self) -> bool {
        self.header.e_machine.get(LE) == elf::EM_AARCH64
    }

    /// The addresses of a section. Stripping a file keeps those that are loaded.
    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        let count = usize::from(self.header.e_shnum.get(LE)).min(MAX_SECTIONS);
        let sections: Vec<SectionHeader64<LE>> =
            read_all(self.file, self.header.e_shoff.get(LE), count)?;
        let table = sections.get(usize::from(self.header.e_shstrndx.get(LE).index()?))?;
        let size = table.sh_size.get(LE).min(MAX_SECTION_NAMES) as usize;
        let names = read_all::<u8>(self.file, table.sh_offset.get(LE), size)?;
        let is_it = |it: &&SectionHeader64<LE>| {
            let rest = names.get(it.sh_name.get(LE) as usize..)?;
            Some(rest.strip_prefix(name.as_bytes())?.first() == Some(&0))
        };
        let section = sections.iter().find(|it| is_it(it) == Some(true))?;
        let start = section.sh_addr.get(LE);
        Some(start..start.saturating_add(section.sh_size.get(LE)))
    }

    /// The addresses from the start of its code to the end.
    pub fn code(&self) -> Option<Range<u64>> {
        let parts = || self.segments.iter().filter(|it| it.executable);
        let end = parts().map(|it| it.address.saturating_add(it.size)).max()?;
        Some(parts().map(|it| it.address).min()?..end)
    }

    /// What the file has at an address.
    pub fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        read(self.file, offset_of(&self.segments, address)?)
    }

    /// The addresses at which the file has these bytes. Its code is searched last.
    pub fn search<'s>(&'s self, wanted: &'s [u8]) -> impl Iterator<Item = u64> + 's {
        let mut block = vec![0; SEARCH_BLOCK + wanted.len() - 1];
        let mut segments = Vec::from_iter(&self.segments);
        segments.sort_by_key(|it| it.executable);
        let blocks = segments.into_iter().flat_map(|segment| {
            (0..segment.size)
                .step_by(SEARCH_BLOCK)
                .map(move |start| (segment, start))
        });
        blocks
            .take(MAX_SEARCHED / SEARCH_BLOCK)
            .flat_map(move |(segment, start)| {
                let length = self
                    .file
                    .read_at(&mut block, segment.offset.saturating_add(start));
                let found = memchr::memmem::find_iter(&block[..length.unwrap_or(0)], wanted);
                let found = found
                    .map(|at| start + at as u64)
                    .filter(|&it| it < segment.size);
                Vec::from_iter(found.map(|it| segment.address.wrapping_add(it)))
            })
    }

    /// The addresses of a symbol that the file defines.
    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let tables = self.tables.as_ref()?;
        let word = |offset| read::<object::U32<LE>>(self.file, offset).map(|it| it.get(LE));
        let hash = elf::gnu_hash(name.as_bytes());
        let count = tables.header.bucket_count.get(LE);
        let buckets = tables.hashes + 16 + 8 * u64::from(tables.header.bloom_count.get(LE));
        let first = word(buckets + 4 * u64::from(hash.checked_rem(count)?))?;
        for index in first..first.saturating_add(MAX_CHAIN) {
            let link = index.checked_sub(tables.header.symbol_base.get(LE))?;
            let its_hash = word(buckets + 4 * (u64::from(count) + u64::from(link)))?;
            if its_hash | 1 == hash | 1 {
                let symbol: Sym64<LE> = read(self.file, tables.symbols + 24 * u64::from(index))?;
                let at = tables.strings + u64::from(symbol.st_name.get(LE));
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

    /// The addresses from the start of the function around one to the start of the next, by the index of the unwind tables.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        /// The version, and the encodings that every linker uses.
        const FORM: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let index = self.section(".eh_frame_hdr")?.start;
        let number = |offset: u64| self.bytes(index.checked_add(offset)?);
        let start = |entry: u64| {
            let distance = i32::from_le_bytes(number(12 + 8 * entry)?);
            index.checked_add_signed(distance.into())
        };
        (number(0)? == FORM).then_some(())?;
        let mut among = 0..u64::from(u32::from_le_bytes(number(8)?)).checked_sub(1)?;
        while among.end - among.start > 1 {
            let middle = among.start.midpoint(among.end);
            match start(middle)? <= address {
                true => among.start = middle,
                false => among.end = middle,
            }
        }
        Some(start(among.start)?..start(among.end)?).filter(|it| it.contains(&address))
    }

    /// The text that follows some words in the file, up to the first byte that is no digit or dot.
    pub fn version_after(&self, words: &str) -> Option<String> {
        self.search(words.as_bytes()).find_map(|at| {
            let rest = self.bytes::<16>(at.checked_add(words.len() as u64)?)?;
            let text = rest.iter().map(|&it| char::from(it));
            let version = String::from_iter(text.take_while(|it| matches!(it, '.' | '0'..='9')));
            Some(version).filter(|it| !it.is_empty())
        })
    }

    /// The value that the file gives to a variable of 64 bits.
    pub fn constant(&self, name: &str) -> Option<u64> {
        self.bytes(self.find(name)?.start).map(u64::from_le_bytes)
    }
}

/// What a process adds to a file's addresses, if it has the code at `offset` mapped at `start`.
pub fn bias(segments: &[Segment], start: u64, offset: u64) -> Option<u64> {
    let is_it = |it: &&Segment| it.executable && offset < it.offset.saturating_add(it.size);
    let code = segments.iter().find(is_it)?;
    let shift = code.address.wrapping_sub(code.offset);
    Some(start.wrapping_sub(offset).wrapping_sub(shift))
}
