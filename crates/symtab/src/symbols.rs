//! `.symtab`, `.dynsym` and MiniDebugInfo.

use std::io::Read;
use std::ops::Range;

use lzma_rust2::XzReader;
use object::read::elf::{SectionHeader, Sym};
use object::{ReadRef, elf};

use crate::builder::{Builder, Rank};
use crate::elf::{Class, Elf};
use crate::table::name_at;
use crate::{Focus, MAX_FUNCTIONS, dynamic};

/// The most that MiniDebugInfo may unpack to, or need as a dictionary (`xz -9` takes 65 MiB).
const MAX_MINI_DEBUG_INFO: u32 = 128 << 20;

/// The symbols and the strings of the first table of type `kind`.
pub fn table<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
    kind: elf::SectionType,
) -> Option<(&'d [H::Sym], &'d [u8])> {
    let section = elf.section_of_type(kind)?;
    Some((
        elf.array(section)?,
        elf.bytes(elf.section(section.sh_link(elf.endian))?)?,
    ))
}

pub fn add_dynamic<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
    focus: Option<Focus<'_>>,
    out: &mut Builder,
) {
    let without_sections = || elf.sections.is_empty().then(|| dynamic::table(elf))?;
    if let Some(table) = table(elf, elf::SHT_DYNSYM).or_else(without_sections) {
        add_table(elf, table, focus, out);
    }
}

/// Returns `None` for a stripped file.
pub fn add_static<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
    focus: Option<Focus<'_>>,
    out: &mut Builder,
) -> Option<()> {
    add_table(elf, table(elf, elf::SHT_SYMTAB)?, focus, out)
}

/// `.gnu_debugdata` is an xz-compressed ELF file with the symbols that `.dynsym` lacks.
pub fn add_mini_debug_info<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
    focus: Option<Focus<'_>>,
    out: &mut Builder,
) -> Option<()> {
    let packed = elf.loaded(".gnu_debugdata")?.bytes;
    let reader = XzReader::new_mem_limit(packed, false, MAX_MINI_DEBUG_INFO >> 10);
    let mut inner = Vec::new();
    reader
        .take(MAX_MINI_DEBUG_INFO.into())
        .read_to_end(&mut inner)
        .ok()?;
    add_static(&Elf::<H, _>::parse(&inner[..]).ok()?, focus, out)
}

fn add_table<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
    (symbols, strings): (&[H::Sym], &[u8]),
    focus: Option<Focus<'_>>,
    out: &mut Builder,
) -> Option<()> {
    let functions = symbols
        .iter()
        .filter_map(|symbol| Some((symbol, code_of(elf, symbol, strings)?)));
    let Some(focus) = focus else {
        let base = out.add_names(&[strings])?;
        for (symbol, (addresses, rank)) in functions {
            out.add(addresses, base + symbol.st_name(elf.endian), rank);
        }
        return Some(());
    };
    let placed = functions
        .filter_map(|(symbol, (addresses, _))| Some((out.segments.offsets_of(addresses)?, symbol)));
    for symbol in focus.sift(placed.take(MAX_FUNCTIONS)) {
        let (addresses, rank) = code_of(elf, symbol, strings)?;
        let name = name_at(strings, symbol.st_name(elf.endian));
        let name = out.add_names(&[name.unwrap_or_default()])?;
        out.add(addresses, name, rank);
    }
    Some(())
}

/// The addresses that a symbol names, if they may be code.
fn code_of<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
    symbol: &H::Sym,
    strings: &[u8],
) -> Option<(Range<u64>, Rank)> {
    let endian = elf.endian;
    let text = strings.get(symbol.st_name(endian) as usize..)?;
    let is_code = match symbol.st_type() {
        elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
        // Assembly often leaves out the type. `$x` and `$d` mark code and data on Arm.
        elf::STT_NOTYPE => !text.starts_with(b"$") && !text.starts_with(b".L"),
        _ => false,
    };
    if !is_code || text.first().is_none_or(|&byte| byte == 0) || symbol.is_undefined(endian) {
        return None;
    }
    let start: u64 = symbol.st_value(endian).into();
    let (end, rank) = match symbol.st_size(endian).into() {
        0 => (end_of_code_section(elf, symbol)?, Rank::Label),
        size if symbol.is_local() => (start.checked_add(size)?, Rank::Local),
        size => (start.checked_add(size)?, Rank::Exported),
    };
    Some((start..end, rank))
}

fn end_of_code_section<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
    symbol: &H::Sym,
) -> Option<u64> {
    let endian = elf.endian;
    let section = elf.section(symbol.st_shndx(endian).0.into())?;
    let start: u64 = section.sh_addr(endian).into();
    let is_code = section.sh_flags(endian).contains(elf::SHF_EXECINSTR);
    // Linkers file markers such as `__ehdr_start` under a section that they lie before.
    (is_code && symbol.st_value(endian).into() >= start)
        .then(|| start.checked_add(section.sh_size(endian).into()))?
}
