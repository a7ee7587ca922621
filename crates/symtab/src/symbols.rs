//! `.symtab`, `.dynsym` and MiniDebugInfo.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use lzma_rust2::XzReader;
use object::elf;
use object::read::elf::{SectionHeader, Sym};

use crate::builder::{Builder, Rank};
use crate::elf::{Class, Elf};
use crate::table::NO_NAME;
use crate::window::Window;
use crate::{Focus, MAX_FUNCTIONS, Segments, dynamic};

/// The most that MiniDebugInfo may unpack to, or need as a dictionary (`xz -9` takes 65 MiB).
const MAX_MINI_DEBUG_INFO: u32 = 128 << 20;

/// The symbols and the strings of the first table of type `kind`.
pub fn table<'d, H: Class>(
    elf: &Elf<'d, H>,
    kind: elf::SectionType,
) -> Option<(Window<'d>, Window<'d>)> {
    let section = (elf.sections.iter()).find(|it| it.sh_type(elf.endian) == kind)?;
    let strings = elf.section(section.sh_link(elf.endian))?;
    elf.window(section).zip(elf.window(strings))
}

pub fn add_dynamic<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) {
    let without_sections = || {
        let (symbols, strings) = elf.sections.is_empty().then(|| dynamic::table(elf))??;
        let symbols = object::pod::bytes_of_slice(symbols);
        Some((Window::Whole(symbols), Window::Whole(strings)))
    };
    if let Some(table) = table(elf, elf::SHT_DYNSYM).or_else(without_sections) {
        add_table(elf, table, out);
    }
}

/// Returns `None` for a stripped file.
pub fn add_static<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) -> Option<()> {
    add_table(elf, table(elf, elf::SHT_SYMTAB)?, out)
}

/// `.gnu_debugdata` is an xz-compressed ELF file with the symbols that `.dynsym` lacks.
pub fn add_mini_debug_info<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) -> Option<()> {
    let packed = elf.loaded(".gnu_debugdata")?.bytes;
    let reader = XzReader::new_mem_limit(packed, false, MAX_MINI_DEBUG_INFO >> 10);
    let (mut reader, mut inner) = (reader.take(MAX_MINI_DEBUG_INFO.into()), Vec::new());
    reader.read_to_end(&mut inner).ok()?;
    let mut inner = Elf::<H>::parse(&inner[..]).ok()?;
    inner.focus = elf.focus;
    add_static(&inner, out)
}

fn add_table<H: Class>(
    elf: &Elf<'_, H>,
    (mut symbols, mut strings): (Window<'_>, Window<'_>),
    out: &mut Builder,
) -> Option<()> {
    let endian = elf.endian;
    out.offered += symbols.size() + strings.size();
    let Some(focus) = elf.focus else {
        let base = out.add_strings(&mut strings)?;
        let mut unit = NO_NAME;
        for (_, symbol) in symbols.items::<H::Sym>() {
            let name = symbol.st_name(endian);
            if symbol.st_type() == elf::STT_FILE && (name as usize) < strings.size() {
                unit = base + name;
            }
            if let Some((addresses, rank)) = code_of(elf, &symbol)
                && (name as usize) < strings.size()
                && names_code(&symbol, out.names_from(base + name))
            {
                let unit = if is_static(&symbol) { unit } else { NO_NAME };
                out.add_from(unit, addresses, base + name, rank);
            }
        }
        return Some(());
    };
    let mut near = sift(elf, &mut symbols, focus, &out.segments);
    let mut units: BTreeMap<_, _> = near.iter().map(|&(_, unit)| (unit, NO_NAME)).collect();
    for (&name, kept) in units.range_mut(..NO_NAME) {
        *kept = out.add_names(&[strings.name(name).unwrap_or_default()])?;
    }
    near.sort_unstable_by_key(|(symbol, _)| symbol.st_name(endian));
    for (symbol, unit) in near {
        let name = strings.name(symbol.st_name(endian)).unwrap_or_default();
        if let Some((addresses, rank)) = code_of(elf, &symbol).filter(|_| names_code(&symbol, name))
        {
            let name = out.add_names(&[name])?;
            out.add_from(units[&unit], addresses, name, rank);
        }
    }
    Some(())
}

/// The symbols near the focus, each with the offset of its source file's name.
fn sift<H: Class>(
    elf: &Elf<'_, H>,
    symbols: &mut Window<'_>,
    focus: &Focus<'_>,
    segments: &Segments,
) -> Vec<(H::Sym, u32)> {
    // Only its name tells whether a symbol without a type counts, so none stands in for another.
    let mut untyped = Vec::new();
    let mut units = Vec::new();
    let code = symbols.items::<H::Sym>().filter_map(|(number, symbol)| {
        if symbol.st_type() == elf::STT_FILE {
            units.push((number, symbol.st_name(elf.endian)));
        }
        let offsets = segments.offsets_of(code_of(elf, &symbol)?.0)?;
        Some((number, symbol.st_type(), offsets))
    });
    let code = code.take(MAX_FUNCTIONS);
    let typed = code.filter_map(|(number, kind, offsets)| {
        untyped.extend((kind == elf::STT_NOTYPE).then_some(number));
        (kind != elf::STT_NOTYPE).then_some((number, offsets))
    });
    let mut numbers = focus.sift(typed);
    numbers.append(&mut untyped);
    numbers.sort_unstable();
    let near = numbers.into_iter().filter_map(|number| {
        let symbol: H::Sym = symbols.item(number)?;
        let before = &units[..units.partition_point(|unit| unit.0 < number)];
        let unit = before.last().filter(|_| is_static(&symbol));
        Some((symbol, unit.map_or(NO_NAME, |unit| unit.1)))
    });
    near.collect()
}

/// The linker makes a hidden symbol local too, and may list it under any file.
fn is_static(symbol: &impl Sym) -> bool {
    symbol.is_local() && symbol.st_visibility() == elf::STV_DEFAULT
}

/// Assembly often leaves out the type. `$x` and `$d` mark code and data on Arm.
fn names_code(symbol: &impl Sym, name: &[u8]) -> bool {
    let is_marker = name.starts_with(b"$") || name.starts_with(b".L");
    name.first().is_some_and(|&byte| byte != 0)
        && !(is_marker && symbol.st_type() == elf::STT_NOTYPE)
}

/// The addresses of a symbol, if they may be code.
fn code_of<H: Class>(elf: &Elf<'_, H>, symbol: &H::Sym) -> Option<(Range<u64>, Rank)> {
    let endian = elf.endian;
    let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_NOTYPE];
    if !kinds.contains(&symbol.st_type()) || symbol.is_undefined(endian) {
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

fn end_of_code_section<H: Class>(elf: &Elf<'_, H>, symbol: &H::Sym) -> Option<u64> {
    let endian = elf.endian;
    let section = elf.section(symbol.st_shndx(endian).0.into())?;
    let start: u64 = section.sh_addr(endian).into();
    let is_code = section.sh_flags(endian).contains(elf::SHF_EXECINSTR);
    // Linkers file markers such as `__ehdr_start` under a section that they lie before.
    (is_code && symbol.st_value(endian).into() >= start)
        .then(|| start.checked_add(section.sh_size(endian).into()))?
}
