//! The dynamic symbols of a file without section headers, found as the dynamic linker finds them.

use object::read::elf::{Dyn, GnuHashTable, HashTable, ProgramHeader};
use object::{ReadRef, elf, pod};

use crate::elf::{Class, Elf};

/// The symbols and their strings.
pub fn table<'d, H: Class, R: ReadRef<'d>>(
    elf: &Elf<'d, H, R>,
) -> Option<(&'d [H::Sym], &'d [u8])> {
    let (endian, kind) = (elf.endian, elf::PT_DYNAMIC);
    let segment = elf
        .segments
        .iter()
        .find(|segment| segment.p_type(endian) == kind)?;
    let bytes = elf
        .rest_of_segment(kind, segment.p_vaddr(endian).into())?
        .bytes;
    let (entries, _) =
        pod::slice_from_bytes::<H::Dyn>(bytes, bytes.len() / size_of::<H::Dyn>()).ok()?;
    let value = |tag| -> Option<u64> {
        let mut entries = entries
            .iter()
            .take_while(|it| it.d_tag(endian) != elf::DT_NULL);
        Some(
            entries
                .find(|it| it.d_tag(endian) == tag)?
                .d_val(endian)
                .into(),
        )
    };
    let data = |tag| Some(elf.rest_of_segment(elf::PT_LOAD, value(tag)?)?.bytes);
    // Only the hash tables tell how many symbols there are.
    let count = match data(elf::DT_HASH) {
        Some(hash) => HashTable::<H>::parse(endian, hash)
            .ok()?
            .symbol_table_length(),
        None => GnuHashTable::<H>::parse(endian, data(elf::DT_GNU_HASH)?)
            .ok()?
            .symbol_table_length(endian)?,
    };
    let (symbols, _) = pod::slice_from_bytes(data(elf::DT_SYMTAB)?, count as usize).ok()?;
    Some((
        symbols,
        data(elf::DT_STRTAB)?.get(..usize::try_from(value(elf::DT_STRSZ)?).ok()?)?,
    ))
}
