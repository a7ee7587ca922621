//! The ranges of functions, from the unwind information. Stripping leaves it in place.

use std::collections::BTreeMap;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, RunTimeEndian};
use gimli::{CommonInformationEntry, Pointer, Reader, UnwindOffset, UnwindSection};
use object::elf;
use object::read::elf::SectionHeader;

use crate::builder::{Builder, Rank};
use crate::elf::{Class, Elf, LoadedBytes};
use crate::table::NO_NAME;

/// Linkers merge equal CIEs, so most files have a handful.
const MAX_CACHED_CIES: usize = 4096;
/// Each is parsed again once the cache has been cleared. Compilers write some 30 bytes.
const MAX_CIE_SIZE: usize = 1024;

type CfiBytes<'d> = EndianSlice<'d, RunTimeEndian>;

fn address_size<H: Class>() -> u8 {
    size_of::<H::Word>() as u8
}

pub fn add_eh_frame<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) -> Option<()> {
    let loaded = elf.loaded(".eh_frame");
    let loaded = loaded.or_else(|| eh_frame_without_sections(elf))?;
    let mut section = EhFrame::new(loaded.bytes, elf.gimli_endian());
    section.set_address_size(address_size::<H>());
    let bases = BaseAddresses::default().set_eh_frame(loaded.address);
    add_ranges(&section, &bases, out);
    Some(())
}

/// A compressed `.debug_frame` is left alone: it comes with a symbol table, or with Go's.
pub fn add_debug_frame<H: Class>(elf: &Elf<'_, H>, out: &mut Builder) -> Option<()> {
    let header = elf.section_named(".debug_frame")?;
    if !header.sh_flags(elf.endian).contains(elf::SHF_COMPRESSED) {
        let mut section = DebugFrame::new(elf.bytes(header)?, elf.gimli_endian());
        section.set_address_size(address_size::<H>());
        add_ranges(&section, &BaseAddresses::default(), out);
    }
    Some(())
}

fn eh_frame_without_sections<'d, H: Class>(elf: &Elf<'d, H>) -> Option<LoadedBytes<'d>> {
    let index = elf.segment(elf::PT_GNU_EH_FRAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.address);
    let index = EhFrameHdr::new(index.bytes, elf.gimli_endian()).parse(&bases, address_size::<H>());
    let Pointer::Direct(address) = index.ok()?.eh_frame_ptr() else {
        return None;
    };
    elf.rest_of_segment(elf::PT_LOAD, address)
}

fn cie_at<'d, S: UnwindSection<CfiBytes<'d>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: S::Offset,
) -> gimli::Result<CommonInformationEntry<CfiBytes<'d>>> {
    let mut bytes = *section.section();
    bytes.skip(UnwindOffset::into(offset))?;
    if bytes.read_initial_length()?.0 > MAX_CIE_SIZE {
        return Err(gimli::Error::UnsupportedOffset);
    }
    section.cie_from_offset(bases, offset)
}

fn add_ranges<'d, S: UnwindSection<CfiBytes<'d>>>(
    section: &S,
    bases: &BaseAddresses,
    out: &mut Builder,
) {
    let mut cies = BTreeMap::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        if cies.len() >= MAX_CACHED_CIES {
            cies.clear();
        }
        let fde = partial.parse(|section, bases, offset| {
            let cie = cies.entry(UnwindOffset::into(offset));
            (cie.or_insert_with(|| cie_at(section, bases, offset))).clone()
        });
        if let Ok(fde) = fde {
            let addresses = fde.initial_address()..fde.end_address();
            out.add(addresses, NO_NAME, Rank::Nameless);
        }
    }
}
