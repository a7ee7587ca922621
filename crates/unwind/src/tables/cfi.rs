//! `.eh_frame` and `.debug_frame`, with an index of their entries.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EndianSlice, Expression,
    FrameDescriptionEntry, LittleEndian, Reader, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindExpression, UnwindOffset, UnwindSection, UnwindTableRow, Vendor,
};

use super::index::FdeIndex;
use crate::arch::Arch;

/// The most registers with a rule in one row. A signal frame of aarch64 has about 40.
const MAX_RULES: usize = 64;
/// How deep `DW_CFA_remember_state` may nest. Compilers need 1.
const MAX_REMEMBERED_ROWS: usize = 8;
/// A common entry is parsed again for each entry that uses it. Compilers write some 30 bytes.
const MAX_CIE_SIZE: usize = 1024;

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub(crate) type Fde<'a> = FrameDescriptionEntry<Bytes<'a>>;
pub(crate) type CfiContext = UnwindContext<usize, RowStorage>;
pub(crate) type CfiRow = UnwindTableRow<usize, RowStorage>;

pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |sum, &it| sum << 8 | u64::from(it))
}

pub(crate) struct RowStorage;

impl UnwindContextStorage<usize> for RowStorage {
    type Rules = [(Register, RegisterRule<usize>); MAX_RULES];
    type Stack = Box<[CfiRow; MAX_REMEMBERED_ROWS]>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CfiFormat {
    EhFrame,
    DebugFrame,
}

pub(crate) enum Search<'a> {
    Found(Fde<'a>),
    /// No entry covers the address. The one before it ends here, or this is 0.
    After(u64),
    Corrupt,
}

pub(crate) struct Cfi {
    format: CfiFormat,
    arch: Arch,
    bytes: Vec<u8>,
    bases: BaseAddresses,
    index: FdeIndex,
    /// The address from which the index counts.
    origin: u64,
}

/// Evaluates `$body` with `$section` as gimli's view of the bytes, whose type depends on the format.
macro_rules! with_section {
    ($cfi:expr, |$section:ident| $body:expr) => {{
        macro_rules! view {
            ($kind:ident) => {{
                let mut $section = $kind::new(&$cfi.bytes, LittleEndian);
                $section.set_address_size($cfi.arch.word_size());
                $section.set_vendor(if $cfi.arch == Arch::Aarch64 {
                    Vendor::AArch64
                } else {
                    Vendor::Default
                });
                $body
            }};
        }
        match $cfi.format {
            CfiFormat::EhFrame => view!(EhFrame),
            CfiFormat::DebugFrame => view!(DebugFrame),
        }
    }};
}

impl Cfi {
    /// A table with an empty index. `address` is where its bytes are loaded.
    pub fn new(format: CfiFormat, arch: Arch, bytes: Vec<u8>, address: u64) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self {
            format,
            arch,
            bytes,
            bases,
            index: FdeIndex::default(),
            origin: 0,
        }
    }

    /// Takes the index from the `.eh_frame_hdr` at `address`, if it has the form that linkers write.
    pub fn index_from_header(&mut self, header: &[u8], address: u64) -> Option<()> {
        // Version 1, a 4-byte pointer and count, and pairs of 4-byte distances from the header.
        let [1, 0x1b, 0x03, 0x3b, _, _, _, _, a, b, c, d, table @ ..] = header else {
            return None;
        };
        let count = u32::from_le_bytes([*a, *b, *c, *d]) as usize;
        let pairs = table.as_chunks::<8>().0.get(..count)?;
        let to_offset = address.wrapping_sub(self.bases.eh_frame.section?) as u32;
        let mut entries = Vec::new();
        entries.try_reserve_exact(pairs.len()).ok()?;
        entries.extend(pairs.iter().map(|pair| {
            let pair = u64::from_le_bytes(*pair);
            (pair as i32, ((pair >> 32) as u32).wrapping_add(to_offset))
        }));
        (self.index, self.origin) = (FdeIndex::new(entries), address);
        (!pairs.is_empty()).then_some(())
    }

    /// Builds the index by reading every entry, and keeps those that start at `is_code` addresses
    /// within 2 GiB of `origin`. Linkers leave the entries of discarded functions at address 0.
    pub fn index_by_scan(&mut self, origin: u64, is_code: impl Fn(u64) -> bool) {
        let mut index = Vec::new();
        with_section!(self, |section| {
            let mut entries = section.entries(&self.bases);
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(fde) = partial.parse(|section, _, at| self.cie_at(section, at))
                    && fde.len() != 0
                    && is_code(fde.initial_address())
                    && let Ok(start) =
                        i32::try_from(fde.initial_address().wrapping_sub(origin) as i64)
                {
                    index.push((start, fde.offset() as u32));
                }
            }
        });
        index.sort_unstable();
        index.shrink_to_fit();
        (self.index, self.origin) = (FdeIndex::new(index), origin);
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + self.index.memory()
    }

    #[inline]
    fn cie_at<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        offset: S::Offset,
    ) -> gimli::Result<CommonInformationEntry<Bytes<'a>>> {
        let bytes = self.bytes.get(UnwindOffset::into(offset)..);
        let (size, _) =
            Bytes::new(bytes.unwrap_or_default(), LittleEndian).read_initial_length()?;
        if size > MAX_CIE_SIZE {
            return Err(gimli::Error::UnsupportedOffset);
        }
        section.cie_from_offset(&self.bases, offset)
    }

    #[inline]
    fn entry_at(&self, offset: u32) -> gimli::Result<Fde<'_>> {
        with_section!(self, |section| {
            let offset = (offset as usize).into();
            section.fde_from_offset(&self.bases, offset, |section, _, at| {
                self.cie_at(section, at)
            })
        })
    }

    /// Appends the addresses of the entries from the one at or before the start of each span to
    /// the first that reaches its end. Both lists are in order.
    pub fn ranges_around(&self, spans: &[Range<u64>], ranges: &mut Vec<Range<u64>>) {
        // No entry is read twice, whatever the index holds.
        let (mut unread, mut reached) = (usize::MAX, 0);
        for span in spans {
            let entries = (self.index).onward_from(span.start.wrapping_sub(self.origin) as i64);
            let mut entries = entries[entries.len().saturating_sub(unread)..].iter();
            while reached < span.end
                && let Some(&(_, offset)) = entries.next()
            {
                unread = entries.len();
                if let Ok(fde) = self.entry_at(offset) {
                    reached = fde.end_address();
                    ranges.push(fde.initial_address()..reached);
                }
            }
        }
    }

    pub fn search(&self, address: u64) -> Search<'_> {
        let wanted = address.wrapping_sub(self.origin) as i64;
        let Some((start, offset)) = self.index.at_or_before(wanted) else {
            return Search::After(0);
        };
        match self.entry_at(offset) {
            Ok(fde) if fde.initial_address() != self.origin.wrapping_add_signed(start.into()) => {
                Search::Corrupt
            }
            Ok(fde) if fde.contains(address) => Search::Found(fde),
            Ok(fde) => Search::After(fde.end_address().min(address)),
            Err(_) => Search::Corrupt,
        }
    }

    pub fn row<'c>(
        &self,
        fde: &Fde<'_>,
        context: &'c mut CfiContext,
        address: u64,
    ) -> Option<&'c CfiRow> {
        with_section!(self, |section| fde
            .unwind_info_for_address(&section, &self.bases, context, address)
            .ok())
    }

    /// Shows the rows in order, up to the first that is corrupt or that `visit` declines.
    pub fn rows_while(
        &self,
        fde: &Fde<'_>,
        context: &mut CfiContext,
        mut visit: impl FnMut(&CfiRow) -> bool,
    ) {
        with_section!(self, |section| {
            if let Ok(mut table) = fde.rows(&section, &self.bases, context) {
                while table.next_row().ok().flatten().is_some_and(&mut visit) {}
            }
        })
    }

    /// A function keeps register 0 in its frame only to pass an exception to a handler in it.
    pub fn saves_result_register(&self, fde: &Fde<'_>, context: &mut CfiContext) -> bool {
        /// `DW_CFA_offset` of that register. Few entries have this byte, so few are interpreted.
        const SAVE: u8 = 0x80;
        /// The length, the CIE and the addresses, in the shortest form.
        const HEAD: usize = 16;
        let program = fde.offset() + HEAD..fde.offset() + 4 + fde.entry_len();
        let mut is_saved = false;
        if self.bytes.get(program).is_some_and(|it| it.contains(&SAVE)) {
            self.rows_while(fde, context, |row| {
                is_saved = matches!(row.register(Register(0)), Some(RegisterRule::Offset(_)));
                !is_saved
            });
        }
        is_saved
    }

    pub fn ends_with_no_caller(&self, fde: &Fde<'_>, context: &mut CfiContext) -> bool {
        let last = self.row(fde, context, fde.end_address().wrapping_sub(1));
        last.is_some_and(|row| {
            row.register(fde.cie().return_address_register()) == Some(RegisterRule::Undefined)
        })
    }

    pub fn expression(
        &self,
        expression: &UnwindExpression<usize>,
    ) -> Option<Expression<Bytes<'_>>> {
        with_section!(self, |section| expression.get(&section).ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overlong_common_entry_is_refused() {
        for (size, is_found) in [(MAX_CIE_SIZE, true), (MAX_CIE_SIZE + 1, false)] {
            let mut common = vec![0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, 16];
            common.resize(size, 0);
            let own = [&[0; 4], [0x1000, 16].map(u64::to_le_bytes).as_flattened()].concat();
            let entries =
                [common, own].map(|it| [(it.len() as u32).to_le_bytes().into(), it].concat());
            let mut cfi = Cfi::new(CfiFormat::DebugFrame, Arch::X86_64, entries.concat(), 0);
            cfi.index = FdeIndex::new(vec![(0x1000, 4 + size as u32)]);
            assert_eq!(matches!(cfi.search(0x1000), Search::Found(_)), is_found);
        }
    }
}
