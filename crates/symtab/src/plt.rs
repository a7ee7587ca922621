//! Names for PLT stubs. Linkers order them as they please, so each stub is decoded to find the
//! GOT slot that it jumps through, and the slot's relocation gives the name.

use std::collections::HashMap;
use std::ops::Range;

use object::elf;
use object::read::elf::{Rel, Rela, SectionHeader, Sym};

use crate::builder::{Builder, Rank};
use crate::elf::{Class, Elf, LoadedBytes};
use crate::window::Window;
use crate::{Focus, Segments, symbols};

const STUB_LEN: usize = 16;
/// The most stubs that are named in one file. Big C++ libraries have tens of thousands.
const MAX_STUBS: usize = 1 << 20;

#[derive(Clone, Copy)]
struct Stub {
    address: u64,
    len: usize,
}

impl Stub {
    fn addresses(self) -> Range<u64> {
        self.address..self.address.saturating_add(self.len as u64)
    }
}

/// Stubs, each with the address of its GOT slot.
type Stubs = Vec<(u64, Stub)>;

pub fn add<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) -> Option<()> {
    let endian = elf.endian;
    let mut stubs = stubs(elf);
    if let Some(focus) = elf.focus {
        stubs = sift(&stubs, focus, &out.segments);
    }
    let mut stubs: HashMap<u64, Stub> = stubs.into_iter().collect();
    let (mut symbols, mut strings) = symbols::table(elf, elf::SHT_DYNSYM)?;
    let mut targets = Vec::new();
    for name in [".rela.plt", ".rel.plt", ".rela.dyn", ".rel.dyn"] {
        if !stubs.is_empty() {
            let target = |(slot, symbol, addend)| Some((symbol, addend, stubs.remove(&slot)?));
            targets.extend(relocations(elf, name).filter_map(target));
        }
    }
    // Each table is read from its start to its end, since a jump costs a window a whole piece.
    targets.sort_unstable_by_key(|&(symbol, ..)| symbol);
    let mut resolvers = None;
    let name_of = |(symbol, addend, stub)| {
        let symbol = match symbol {
            // A library's calls to its own indirect functions name only the resolver.
            0 => *resolvers
                .get_or_insert_with(|| resolvers_in(elf, &mut symbols))
                .get(&addend)?,
            index => symbols.item::<H::Sym>(index)?,
        };
        Some((symbol.st_name(endian), stub))
    };
    let mut named: Vec<(u32, Stub)> = targets.into_iter().filter_map(name_of).collect();
    named.sort_unstable_by_key(|&(name, _)| name);
    for (name, stub) in named {
        if let Some(name) = strings.name(name) {
            let name = out.add_names(&[name, b"@plt"])?;
            out.add(stub.addresses(), name, Rank::Exported);
        }
    }
    Some(())
}

fn sift(all: &Stubs, focus: &Focus<'_>, segments: &Segments) -> Stubs {
    let ranges = (0..)
        .zip(all)
        .filter_map(|(number, (_, stub))| Some((number, segments.offsets_of(stub.addresses())?)));
    let near = focus.sift(ranges).into_iter();
    near.map(|number| all[number as usize]).collect()
}

fn resolvers_in<H: Class>(elf: &Elf<'_, H>, symbols: &mut Window<'_>) -> HashMap<u64, H::Sym> {
    let all = symbols.items::<H::Sym>().map(|(_, symbol)| symbol);
    all.filter(|symbol| symbol.st_type() == elf::STT_GNU_IFUNC)
        .map(|symbol| (symbol.st_value(elf.endian).into(), symbol))
        .collect()
}

/// The address, symbol and addend of each relocation in a section.
pub fn relocations<H: Class>(
    elf: &Elf<'_, H>,
    name: &str,
) -> impl Iterator<Item = (u64, u32, u64)> {
    let endian = elf.endian;
    let of_type = |kind| (elf.section_named(name)).filter(|it| it.sh_type(endian) == kind);
    let rela = of_type(elf::SHT_RELA).and_then(|it| elf.array::<H::Rela>(it));
    let rela = rela.unwrap_or_default().iter().map(move |it| {
        let (address, addend): (u64, i64) =
            (it.r_offset(endian).into(), it.r_addend(endian).into());
        (address, it.r_sym(endian, false), addend as u64)
    });
    let rel = of_type(elf::SHT_REL).and_then(|it| elf.array::<H::Rel>(it));
    let rel = rel.unwrap_or_default().iter();
    rela.chain(rel.map(move |it| (it.r_offset(endian).into(), it.r_sym(endian), 0)))
}

fn stubs<H: Class>(elf: &Elf<'_, H>) -> Stubs {
    let endian = elf.endian;
    let got = elf.section_named(".got.plt").or(elf.section_named(".got"));
    let got = got.map_or(0, |got| got.sh_addr(endian).into());
    let mut stubs = Stubs::new();
    for name in [".plt", ".plt.sec", ".plt.got"] {
        let Some(mut code) = elf.loaded(name) else {
            continue;
        };
        code.bytes = &code.bytes[..code.bytes.len().min(MAX_STUBS * STUB_LEN)];
        // Without `endbr`, the stubs that need no lazy binding are a jump and a `nop`.
        let is_short = name == ".plt.got" && code.bytes.starts_with(&[0xff]);
        let len = if is_short { 8 } else { STUB_LEN };
        match elf.header.e_machine(endian) {
            elf::EM_X86_64 => x86(code, len, &mut stubs, |mode, operand, next| {
                (mode == 0x25).then(|| next.wrapping_add_signed(operand.into()))
            }),
            elf::EM_386 => x86(code, len, &mut stubs, |mode, operand, _| match mode {
                0x25 => Some(u64::from(operand as u32)),
                0xa3 => Some(got.wrapping_add_signed(operand.into())),
                _ => None,
            }),
            elf::EM_AARCH64 => aarch64(code, &mut stubs),
            _ => {}
        }
    }
    stubs
}

/// Finds each stub's indirect `jmp`. `slot` gets its ModRM byte, its operand and its end.
fn x86(
    code: LoadedBytes<'_>,
    len: usize,
    stubs: &mut Stubs,
    slot: impl Fn(u8, i32, u64) -> Option<u64>,
) {
    for (index, bytes) in code.bytes.chunks_exact(len).enumerate() {
        let address = code.address.wrapping_add((index * len) as u64);
        let slot = bytes.windows(6).zip(6..).find_map(|(jump, end)| {
            let &[0xff, mode, a, b, c, d] = jump else {
                return None;
            };
            let operand = i32::from_le_bytes([a, b, c, d]);
            slot(mode, operand, address.wrapping_add(end))
        });
        stubs.extend(slot.map(|slot| (slot, Stub { address, len })));
    }
}

/// Finds each `adrp x16, page` that is followed by `ldr x17, [x16, offset]`.
fn aarch64(code: LoadedBytes<'_>, stubs: &mut Stubs) {
    for (index, pair) in code.bytes.as_chunks().0.windows(2).enumerate() {
        let (adrp, ldr) = (u32::from_le_bytes(pair[0]), u32::from_le_bytes(pair[1]));
        if adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211 {
            let address = code.address.wrapping_add(4 * index as u64);
            let pages = (((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
            let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
            let slot = page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8);
            let len = STUB_LEN;
            stubs.push((slot, Stub { address, len }));
        }
    }
}
