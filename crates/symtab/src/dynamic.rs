//! The dynamic symbols of a file without section headers, found as the dynamic linker finds them.

use object::read::elf::{Dyn, GnuHashTable, HashTable};
use object::{elf, pod};

use crate::elf::{Class, Elf};

/// The symbols and their strings.
pub fn table<'d, H: Class>(elf: &Elf<'d, H>) -> Option<(&'d [H::Sym], &'d [u8])> {
    let (endian, bytes) = (elf.endian, elf.segment(elf::PT_DYNAMIC)?.bytes);
    let (entries, _) =
        pod::slice_from_bytes::<H::Dyn>(bytes, bytes.len() / size_of::<H::Dyn>()).ok()?;
    let value = |tag| -> Option<u64> {
        let entries = entries
            .iter()
            .map(|it| (it.d_tag(endian), it.d_val(endian)));
        let mut entries = entries.take_while(|it| it.0 != elf::DT_NULL);
        Some(entries.find(|it| it.0 == tag)?.1.into())
    };
    let data = |tag| Some(elf.rest_of_segment(elf::PT_LOAD, value(tag)?)?.bytes);
    // Only the hash tables tell how many symbols there are.
    let count = if let Some(hash) = data(elf::DT_HASH) {
        let table = HashTable::<H>::parse(endian, hash).ok()?;
        table.symbol_table_length()
    } else {
        let table = GnuHashTable::<H>::parse(endian, data(elf::DT_GNU_HASH)?).ok()?;
        table.symbol_table_length(endian)?
    };
    let (symbols, _) = pod::slice_from_bytes(data(elf::DT_SYMTAB)?, count as usize).ok()?;
    let size = usize::try_from(value(elf::DT_STRSZ)?).ok()?;
    Some((symbols, data(elf::DT_STRTAB)?.get(..size)?))
}
