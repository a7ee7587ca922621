//! Bounded access to sections.

use std::fs::File;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, Pod, ReadRef, elf};

use crate::window::Window;
use crate::{Error, Focus, MAX_SECTION};

/// A file with more sections than this is read as if it had none.
const MAX_SECTIONS: u32 = 1 << 16;

pub trait Class: FileHeader<Endian = Endianness> {}
impl<H: FileHeader<Endian = Endianness>> Class for H {}

/// Runs `$body` with `$elf` bound to an [`Elf`] of the class that `$data` has.
macro_rules! with_elf {
    ($data:expr, |$elf:ident| $body:expr) => {{
        use object::elf::{FileHeader32, FileHeader64};
        use $crate::elf::Elf;
        match object::ReadRef::read_bytes_at($data, 0, 5) {
            Ok(b"\x7fELF\x01") => Elf::<FileHeader32<_>>::parse($data).map(|$elf| $body),
            Ok(b"\x7fELF\x02") => Elf::<FileHeader64<_>>::parse($data).map(|$elf| $body),
            _ => Err($crate::Error::NotElf),
        }
    }};
}
pub(crate) use with_elf;

pub struct Elf<'d, H: Class> {
    /// So many bytes at an offset.
    read: Box<dyn Fn(u64, u64) -> Option<&'d [u8]> + 'd>,
    len: u64,
    pub header: &'d H,
    pub endian: Endianness,
    pub segments: &'d [H::ProgramHeader],
    pub sections: &'d [H::SectionHeader],
    section_names: &'d [u8],
    /// The file behind `data` and where in it `data` begins, if its symbols are to be read piece by
    /// piece.
    pub file: Option<(&'d File, u64)>,
    /// Only the symbols near this are wanted.
    pub focus: Option<&'d Focus<'d>>,
}

/// A section's contents, with the address at which they are loaded.
#[derive(Clone, Copy)]
pub struct LoadedBytes<'d> {
    pub address: u64,
    pub bytes: &'d [u8],
}

impl<'d, H: Class> Elf<'d, H> {
    pub fn parse(data: impl ReadRef<'d> + 'd) -> Result<Self, Error> {
        let header = H::parse(data)?;
        let endian = header.endian()?;
        let read = move |at, len| (len <= MAX_SECTION).then(|| data.read_bytes_at(at, len).ok())?;
        let mut elf = Self {
            read: Box::new(read),
            len: data.len().unwrap_or(0),
            header,
            endian,
            segments: header.program_headers(endian, data)?,
            sections: &[],
            section_names: &[],
            file: None,
            focus: None,
        };
        if let Ok(..=MAX_SECTIONS) = header.shnum(endian, data) {
            elf.sections = header.section_headers(endian, data).unwrap_or_default();
        }
        let index = header.shstrndx(endian, data).ok();
        let names = index.and_then(|at| elf.bytes(elf.section(at)?));
        elf.section_names = names.unwrap_or_default();
        Ok(elf)
    }

    pub fn section(&self, index: u32) -> Option<&'d H::SectionHeader> {
        self.sections.get(index as usize)
    }

    pub fn section_named(&self, name: &str) -> Option<&'d H::SectionHeader> {
        self.sections.iter().find(|section| {
            let start = section.sh_name(self.endian) as usize;
            let rest = self.section_names.get(start..);
            let after = rest.and_then(|rest| rest.strip_prefix(name.as_bytes()));
            after.is_some_and(|after| after.first() == Some(&0))
        })
    }

    pub fn bytes(&self, section: &H::SectionHeader) -> Option<&'d [u8]> {
        let (offset, len) = section.file_range(self.endian)?;
        (self.read)(offset, len)
    }

    pub fn window(&self, section: &H::SectionHeader) -> Option<Window<'d>> {
        let Some((file, base)) = self.file else {
            return self.bytes(section).map(Window::Whole);
        };
        let (offset, len) = section.file_range(self.endian)?;
        let is_there = offset.checked_add(len)? <= self.len;
        (is_there && len <= MAX_SECTION).then(|| Window::onto(file, base + offset, len as usize))
    }

    pub fn array<T: Pod>(&self, section: &H::SectionHeader) -> Option<&'d [T]> {
        object::pod::slice_from_all_bytes(self.bytes(section)?).ok()
    }

    pub fn loaded(&self, name: &str) -> Option<LoadedBytes<'d>> {
        let section = self.section_named(name)?;
        Some(LoadedBytes {
            address: section.sh_addr(self.endian).into(),
            bytes: self.bytes(section)?,
        })
    }

    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'d H::ProgramHeader> {
        (self.segments.iter()).filter(move |it| it.p_type(self.endian) == kind)
    }

    /// The first segment of type `kind`.
    pub fn segment(&self, kind: elf::ProgramType) -> Option<LoadedBytes<'d>> {
        let address = self.segments(kind).next()?.p_vaddr(self.endian);
        self.rest_of_segment(kind, address.into())
    }

    /// From `address` to the end of the first segment of type `kind` that holds it.
    pub fn rest_of_segment(&self, kind: elf::ProgramType, address: u64) -> Option<LoadedBytes<'d>> {
        let (offset, len) = self.segments(kind).find_map(|segment| {
            let skip = address.checked_sub(segment.p_vaddr(self.endian).into())?;
            let (offset, len) = segment.file_range(self.endian);
            let rest = len.checked_sub(skip).filter(|&len| len > 0);
            offset.checked_add(skip).zip(rest)
        })?;
        (self.read)(offset, len).map(|bytes| LoadedBytes { address, bytes })
    }

    pub fn gimli_endian(&self) -> gimli::RunTimeEndian {
        match self.endian {
            Endianness::Big => gimli::RunTimeEndian::Big,
            Endianness::Little => gimli::RunTimeEndian::Little,
        }
    }
}
