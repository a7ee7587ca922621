//! The static probes that a program declares, in SystemTap's notes.

use std::fs::File;

use object::read::elf::{ProgramHeader, SectionHeader};
use object::{Endian, ReadCache, elf};

use crate::elf::{Class, Elf, with_elf};
use crate::read_from;

const MAX_PROBES: usize = 1 << 16;

/// One place where a probe can fire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Usdt {
    /// `provider:name`.
    pub name: String,
    /// The file offset of its instruction.
    pub offset: u64,
    /// That of the counter by which the program knows that it is wanted, or 0.
    pub semaphore: u64,
}

fn describe<H: Class>(elf: &Elf<'_, H>, note: &[u8]) -> Option<Usdt> {
    let (words, names) = note.split_first_chunk::<24>()?;
    let offset = |word: usize| {
        let address = elf.endian.read_u64(words.as_chunks().0[word]);
        elf.segments
            .iter()
            .filter(|it| it.p_type(elf.endian) == elf::PT_LOAD)
            .find_map(|it| {
                let (inside, (start, size)) = (
                    address.checked_sub(it.p_vaddr(elf.endian).into())?,
                    it.file_range(elf.endian),
                );
                start.checked_add(inside).filter(|_| inside < size)
            })
    };
    let mut names = names.split(|&it| it == 0).map(String::from_utf8_lossy);
    Some(Usdt {
        name: format!("{}:{}", names.next()?, names.next()?),
        offset: offset(0)?,
        semaphore: offset(2).unwrap_or(0),
    })
}

fn of_elf<'d, H: Class>(elf: &Elf<'d, H>, data: impl object::ReadRef<'d>) -> Option<Vec<Usdt>> {
    let section = elf
        .section_named(".note.stapsdt")
        .filter(|_| elf.header.is_type_64())?;
    let notes = section.notes(elf.endian, data).ok()??.map_while(Result::ok);
    Some(
        notes
            .take(MAX_PROBES)
            .filter_map(|it| describe(elf, it.desc()))
            .collect(),
    )
}

impl Usdt {
    /// All those of a 64-bit file.
    pub fn all(file: &File) -> Vec<Self> {
        let data = &ReadCache::new(read_from(file, 0));
        with_elf!(data, |elf| of_elf(&elf, data))
            .ok()
            .flatten()
            .unwrap_or_default()
    }
}
