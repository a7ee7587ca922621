//! Go's own table of functions (`pclntab`), which its runtime needs and stripping leaves in place.

use gimli::{EndianSlice, Reader, RunTimeEndian};
use object::read::elf::SectionHeader;

use crate::builder::{Builder, Rank};
use crate::elf::{Class, Elf, LoadedBytes};
use crate::plt::relocations;

const GO_1_16: u32 = 0xffff_fffa;
pub const GO_1_18: u32 = 0xffff_fff0;
pub const GO_1_20: u32 = 0xffff_fff1;

#[derive(Clone, Copy)]
pub struct GoTable<'d> {
    pub loaded: LoadedBytes<'d>,
    pub endian: RunTimeEndian,
    pub pointer: u8,
}

impl GoTable<'_> {
    pub fn number(&self, at: u64, size: u8) -> Option<u64> {
        let rest = self.loaded.bytes.get(usize::try_from(at).ok()?..)?;
        EndianSlice::new(rest, self.endian).read_address(size).ok()
    }

    /// The magic number, if the bytes start as a table does.
    pub fn version(&self) -> Option<u32> {
        let magic = self.number(0, 4)? as u32;
        let &[0, 0, 1 | 2 | 4, pointer] = self.loaded.bytes.get(4..8)? else {
            return None;
        };
        (matches!(magic, GO_1_16 | GO_1_18 | GO_1_20) && pointer == self.pointer).then_some(magic)
    }

    fn field_at(&self, index: u64) -> u64 {
        8 + index * u64::from(self.pointer)
    }

    pub fn field(&self, index: u64) -> Option<u64> {
        self.number(self.field_at(index), self.pointer)
    }
}

pub fn is_go<H: Class>(elf: &Elf<'_, H>) -> bool {
    let has = |name| elf.section_named(name).is_some();
    has(".go.buildinfo") || has(".gopclntab")
}

pub fn add<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) -> Option<()> {
    let table = find(elf)?;
    let count = table.field(0)?;
    // Go 1.18 added a field for the start of the code, and made the entries relative to it.
    let relative = table.version()? != GO_1_16;
    let (shift, size) = if relative { (1, 4) } else { (0, table.pointer) };
    let (names, names_end) = (table.field(2 + shift)?, table.field(3 + shift)?);
    let functions = table.field(6 + shift)?;
    let word = |index: u64| {
        let offset = index.checked_mul(size.into())?;
        table.number(functions.checked_add(offset)?, size)
    };
    let span = word(count.checked_mul(2)?)?;
    let text = match relative {
        true => text_start(elf, &table, span)?,
        false => 0,
    };

    let names = usize::try_from(names).ok()?..usize::try_from(names_end).ok()?;
    let names = table.loaded.bytes.get(names)?;
    let base = out.add_names(&[names])?;
    for index in 0..count {
        let addresses =
            text.checked_add(word(2 * index)?)?..text.checked_add(word(2 * index + 2)?)?;
        let record = functions.checked_add(word(2 * index + 1)?)?;
        let name = table.number(record.checked_add(size.into())?, 4)?;
        if name < names.len() as u64 {
            out.add(addresses, base + name as u32, Rank::Exported);
        }
    }
    Some(())
}

pub fn find<'d, H: Class>(elf: &Elf<'d, H>) -> Option<GoTable<'d>> {
    let table = |loaded| GoTable {
        loaded,
        endian: elf.gimli_endian(),
        pointer: size_of::<H::Word>() as u8,
    };
    let own = elf.loaded(".gopclntab");
    if let Some(own) = own.or_else(|| elf.loaded(".data.rel.ro.gopclntab")) {
        return Some(table(own));
    }
    // An external linker merges the table of a position-independent program into other data.
    elf.section_named(".go.buildinfo")?;
    let data = elf.loaded(".data.rel.ro")?;
    let rest = |at: usize| LoadedBytes {
        address: data.address.wrapping_add(at as u64),
        bytes: &data.bytes[at..],
    };
    let mut tables = (0..data.bytes.len()).step_by(4).map(rest).map(table);
    tables.find(|it| it.version().is_some())
}

/// The address of `runtime.text`: in the header or, since Go 1.26, in the runtime's `moduledata`; in a
/// relocation of either; or the start of `.text` where Go's `span` bytes of code fill that section.
pub fn text_start<H: Class>(elf: &Elf<'_, H>, table: &GoTable<'_>, span: u64) -> Option<u64> {
    const PADDING: u64 = 64;
    const MODULE_WORD: u64 = 22;
    let module = (elf.loaded(".go.module")).map(|loaded| GoTable { loaded, ..*table });
    let in_module = module.zip(Some(MODULE_WORD * u64::from(table.pointer)));
    let mut fields = [(*table, table.field_at(2))].into_iter().chain(in_module);
    let stated = fields.find_map(|(holder, at)| {
        let mut all = relocations(elf, ".rela.dyn").chain(relocations(elf, ".rela"));
        let field = holder.loaded.address.wrapping_add(at);
        let relocated = || all.find(|it| it.0 == field).map(|(.., addend)| addend);
        (holder.number(at, table.pointer).filter(|&start| start != 0)).or_else(relocated)
    });
    let whole_section = || {
        let text = elf.section_named(".text")?;
        let len: u64 = text.sh_size(elf.endian).into();
        (len.abs_diff(span) <= PADDING).then(|| text.sh_addr(elf.endian).into())
    };
    stated.or_else(whole_section)
}
