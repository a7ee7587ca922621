//! The functions of a file that may get probes. Reading them is a job for the host.

use std::fs::File;
use std::os::unix::fs::FileExt;

use unspool_broker::protocol::{FileRequest, MappingClaim};
use unspool_symtab::{ElfFunction, SymbolTable, read_from};
use unspool_unwind::edges::{self, Part};
use unspool_unwind::{Arch, Image};

use crate::files::Opened;
use crate::host::{Opener, open_one};

/// The most bytes of one function, and of its code between two jumps.
const MAX_CODE: u64 = 16 << 20;
const MAX_STRETCH: usize = 4096;

pub struct Symbols {
    pub opened: Opened,
    pub debug_file: Option<File>,
    pub table: SymbolTable,
}

/// Each under each of its names.
pub fn functions(table: &SymbolTable) -> impl Iterator<Item = ElfFunction<'_>> {
    let all = table
        .overlapping(0..u64::MAX)
        .flat_map(|it| [it].into_iter().chain(table.aliases(it.offset)));
    all.filter(|it| it.name.is_some_and(|it| !it.ends_with(b"@plt")))
}

impl Symbols {
    pub fn read(opener: &dyn Opener, mapping: &MappingClaim, file: File) -> Option<Self> {
        let opened = Opened::read(file)?;
        let (image, mapping) = (opened.image.as_ref()?, mapping.clone());
        let (build_id, link) = (image.build_id.clone(), image.debug_link.clone());
        let debug_file = open_one(
            opener,
            &FileRequest::Debug {
                mapping,
                build_id,
                link,
            },
        )
        .ok();
        // One of another build would put the probes in the wrong places.
        let is_own = |it: &File| {
            !image.build_id.is_empty()
                && Image::read(read_from(it, 0)).is_some_and(|it| it.build_id == image.build_id)
        };
        let debug_file = debug_file.filter(is_own);
        let table = SymbolTable::read(&opened.file, debug_file.as_ref()).ok()?;
        Some(Self {
            opened,
            debug_file,
            table,
        })
    }

    /// None if its code cannot have probes.
    pub fn arch(&self) -> Option<Arch> {
        Some(self.opened.image.as_ref()?.arch()).filter(|&it| Some(it) == Arch::of_process(false))
    }

    /// See [`edges::stretch`].
    pub fn stretch(&self, start: u64) -> Option<Part> {
        let mut code = vec![0; MAX_STRETCH];
        let length = self.opened.file.read_at(&mut code, start).ok()?;
        code.truncate(length);
        edges::stretch(self.arch()?, start, code)
    }

    pub fn part(&self, function: &ElfFunction<'_>, is_entry: bool) -> Option<Part> {
        let (start, mut code) = (
            function.offset,
            vec![0; Some(function.len).filter(|&it| it <= MAX_CODE)? as usize],
        );
        self.opened.file.read_exact_at(&mut code, start).ok()?;
        Some(Part {
            start,
            code,
            is_entry,
        })
    }
}
