//! Bounded access to sections.

use std::fs::File;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, Pod, ReadRef, elf};

use crate::window::Window;
use crate::{Error, MAX_SECTION};

/// A file with more sections than this is read as if it had none.
const MAX_SECTIONS: u32 = 1 << 16;

pub trait Class: FileHeader<Endian = Endianness> {}
impl<H: FileHeader<Endian = Endianness>> Class for H {}

/// Runs `$body` with `$elf` bound to an [`Elf`] of the class that `$data` has.
macro_rules! with_elf {
    ($data:expr, |$elf:ident| $body:expr) => {{
        use object::Endianness;
        use object::elf::{FileHeader32, FileHeader64};
        match $data.read_bytes_at(0, 5) {
            Ok(b"\x7fELF\x01") => {
                $crate::elf::Elf::<FileHeader32<Endianness>, _>::parse($data).map(|$elf| $body)
            }
            Ok(b"\x7fELF\x02") => {
                $crate::elf::Elf::<FileHeader64<Endianness>, _>::parse($data).map(|$elf| $body)
            }
            _ => Err($crate::Error::NotElf),
        }
    }};
}
pub(crate) use with_elf;

pub struct Elf<'d, H: Class, R> {
    data: R,
    pub header: &'d H,
    pub endian: Endianness,
    pub segments: &'d [H::ProgramHeader],
    pub sections: &'d [H::SectionHeader],
    section_names: &'d [u8],
    /// The file behind `data` and where in it `data` begins, if its symbols are to be read piece by
    /// piece.
    file: Option<(&'d File, u64)>,
}

/// A section's contents, with the address at which they are loaded.
#[derive(Clone, Copy)]
pub struct Loaded<'d> {
    pub address: u64,
    pub bytes: &'d [u8],
}

impl<'d, H: Class, R: ReadRef<'d>> Elf<'d, H, R> {
    pub fn parse(data: R) -> Result<Self, Error> {
        let header = H::parse(data)?;
        let endian = header.endian()?;
        let segments = header.program_headers(endian, data)?;
        let mut elf = Self {
            data,
            header,
            endian,
            segments,
            sections: &[],
            section_names: &[],
            file: None,
        };
        if header
            .shnum(endian, data)
            .is_ok_and(|count| count <= MAX_SECTIONS)
        {
            elf.sections = header.section_headers(endian, data).unwrap_or_default();
        }
        let names = header
            .shstrndx(endian, data)
            .ok()
            .and_then(|at| elf.section(at));
        elf.section_names = names.and_then(|names| elf.bytes(names)).unwrap_or_default();
        Ok(elf)
    }

    pub fn streamed_from(self, file: &'d File, base: u64) -> Self {
        Self {
            file: Some((file, base)),
            ..self
        }
    }

    pub fn section(&self, index: u32) -> Option<&'d H::SectionHeader> {
        self.sections.get(index as usize)
    }

    pub fn section_named(&self, name: &str) -> Option<&'d H::SectionHeader> {
        self.sections.iter().find(|section| {
            let rest = self
                .section_names
                .get(section.sh_name(self.endian) as usize..);
            let after = rest.and_then(|rest| rest.strip_prefix(name.as_bytes()));
            after.is_some_and(|after| after.first() == Some(&0))
        })
    }

    pub fn section_of_type(&self, kind: elf::SectionType) -> Option<&'d H::SectionHeader> {
        self.sections
            .iter()
            .find(|section| section.sh_type(self.endian) == kind)
    }

    pub fn bytes(&self, section: &H::SectionHeader) -> Option<&'d [u8]> {
        let (offset, len) = section.file_range(self.endian)?;
        self.read(offset, len)
    }

    pub fn window(&self, section: &H::SectionHeader) -> Option<Window<'d>> {
        let Some((file, base)) = self.file else {
            return self.bytes(section).map(Window::Whole);
        };
        let (offset, len) = section.file_range(self.endian)?;
        let is_there = offset.checked_add(len)? <= self.data.len().ok()?;
        (is_there && len <= MAX_SECTION).then(|| Window::onto(file, base + offset, len as usize))
    }

    fn read(&self, offset: u64, len: u64) -> Option<&'d [u8]> {
        (len <= MAX_SECTION).then(|| self.data.read_bytes_at(offset, len).ok())?
    }

    pub fn array<T: Pod>(&self, section: &H::SectionHeader) -> Option<&'d [T]> {
        object::pod::slice_from_all_bytes(self.bytes(section)?).ok()
    }

    pub fn loaded(&self, name: &str) -> Option<Loaded<'d>> {
        let section = self.section_named(name)?;
        Some(Loaded {
            address: section.sh_addr(self.endian).into(),
            bytes: self.bytes(section)?,
        })
    }

    /// From `address` to the end of the first segment of type `kind` that holds it.
    pub fn rest_of_segment(&self, kind: elf::ProgramType, address: u64) -> Option<Loaded<'d>> {
        let mut segments = self
            .segments
            .iter()
            .filter(|it| it.p_type(self.endian) == kind);
        let (offset, len) = segments.find_map(|segment| {
            let skip = address.checked_sub(segment.p_vaddr(self.endian).into())?;
            let (offset, len) = segment.file_range(self.endian);
            Some((
                offset.checked_add(skip)?,
                len.checked_sub(skip).filter(|&len| len > 0)?,
            ))
        })?;
        Some(Loaded {
            address,
            bytes: self.read(offset, len)?,
        })
    }

    pub fn gimli_endian(&self) -> gimli::RunTimeEndian {
        if self.endian.is_big_endian() {
            gimli::RunTimeEndian::Big
        } else {
            gimli::RunTimeEndian::Little
        }
    }
}
