//! Answering questions from the memory of a process that has .NET.

use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::code::{Code, CodeMap};
use super::image::Image;
use super::layout::ClrLayout;
use super::metadata::Tables;
use super::methods::{self, Definition};
use super::offsets;
use super::pdb::{MAX_PDBS, Pdb};
use super::talk::{ClrFrame, Exit, Finding, Origin, Site};
use super::unwinding::{self, AROUND, MAX_INFO};
use crate::memory::Memory;
use crate::runtime::BoxedInspector;
use crate::{Exports, Inspector};

/// Past so many modules or names, all are read again.
const MAX_MODULES: usize = 4096;
const MAX_NAMES: usize = 1 << 16;
/// In units of UTF-16.
const MAX_PATH: usize = 4096;

struct Module {
    image: Image,
    path: Vec<u8>,
    pdb: Option<Pdb>,
}

struct ClrInspector<'a> {
    memory: &'a dyn FileExt,
    layout: ClrLayout,
    /// By their addresses, and the second also by their rows.
    modules: FxHashMap<u64, Option<Module>>,
    names: FxHashMap<(u64, u32), Vec<u8>>,
}

pub fn start<'a>(
    file: &Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    Some(Box::new(ClrInspector {
        memory,
        layout: ClrLayout::of(file, bias, memory)?,
        modules: FxHashMap::default(),
        names: FxHashMap::default(),
    }))
}

impl ClrInspector<'_> {
    fn read_module(&self, address: u64) -> Option<Module> {
        let follow = |way: &[u64]| {
            way.iter()
                .try_fold(address, |at, &it| self.memory.word(at, it))
        };
        let image = Image::at(self.memory, follow(&self.layout.image)?)?;
        let path = self
            .memory
            .some_bytes(follow(&self.layout.path).unwrap_or(0), 2 * MAX_PATH);
        let units = path.as_chunks().0.iter().map(|&it| u16::from_le_bytes(it));
        let kept: usize = self
            .modules
            .values()
            .flatten()
            .flat_map(|it| &it.pdb)
            .map(Pdb::size)
            .sum();
        Some(Module {
            path: String::from_utf16_lossy(&Vec::from_iter(units.take_while(|&it| it != 0))).into(),
            pdb: (kept < MAX_PDBS)
                .then(|| image.embedded_pdb(self.memory))
                .flatten(),
            image,
        })
    }

    /// Gives a frame what its module says of it.
    fn name(
        &mut self,
        frame: &mut ClrFrame,
        (address, row): (u64, u32),
        offset: Option<u32>,
    ) -> Option<()> {
        if self.modules.len() == MAX_MODULES || self.names.len() == MAX_NAMES {
            (self.modules, self.names) = Default::default();
        }
        // Another may come to have the address of one that can be unloaded.
        let fleeting = frame.is_fleeting.then(|| self.read_module(address));
        if fleeting.is_none() && !self.modules.contains_key(&address) {
            self.modules.insert(address, self.read_module(address));
        }
        let module = fleeting.as_ref().or(self.modules.get(&address))?.as_ref()?;
        let read = || {
            Tables(&module.image.metadata, self.memory)
                .method_name(row.into())
                .unwrap_or_default()
        };
        frame.is_new = !frame.is_fleeting && !self.names.contains_key(&(address, row));
        frame.name = match frame.is_fleeting {
            true => read(),
            false => self
                .names
                .entry((address, row))
                .or_insert_with(read)
                .clone(),
        };
        frame.assembly.clone_from(&module.path);
        frame.origin = match &module.pdb {
            Some(pdb) => Origin::Found(pdb.place(row, offset)?),
            None => Origin::Beside {
                id: module.image.pdb_id?,
                row,
                offset,
            },
        };
        Some(())
    }

    fn exit(&self, code: &Code, site: Site, [before, after]: [&[u8]; 2]) -> Option<Exit> {
        let leaving = unwinding::by_epilogue(before, after, site.pc, &code.addresses);
        leaving.filter(|_| !site.is_return).or_else(|| {
            let info = self.memory.some_bytes(code.unwind_info, MAX_INFO);
            unwinding::by_prologue(&info, site.pc - code.addresses.start)
        })
    }

    fn find(&mut self, site: Site) -> Option<ClrFrame> {
        let (memory, layout, address) = (
            self.memory,
            &self.layout,
            site.pc.checked_sub(site.is_return.into())?,
        );
        let code = CodeMap { memory, layout }.find(address)?;
        let first = site
            .pc
            .saturating_sub(AROUND as u64)
            .max(code.addresses.start);
        let around = memory.some_bytes(first, 2 * AROUND);
        let (before, after) = around.split_at_checked((site.pc - first) as usize)?;
        (!site.is_return || unwinding::ends_with_call(before)).then_some(())?;
        let mut frame = ClrFrame {
            name: Vec::new(),
            assembly: Vec::new(),
            origin: Origin::Unknown,
            exit: self.exit(&code, site, [before, after]),
            start: code.start,
            is_funclet: code.addresses.start != code.start,
            is_stub: false,
            is_fleeting: code.is_collectible,
            is_new: false,
        };
        match methods::definition(memory, layout, code.method) {
            Some(Definition::Dynamic(name)) => {
                frame.is_stub = name.starts_with(b"IL_STUB_");
                frame.is_fleeting |= !frame.is_stub;
                frame.name = name;
            }
            Some(Definition::Row { module, row }) => {
                let offset = offsets::il_offset(
                    memory,
                    layout.version,
                    code.debug_info,
                    address.wrapping_sub(code.start),
                );
                self.name(&mut frame, (module, row), offset);
            }
            None => {}
        }
        Some(frame)
    }
}

impl Inspector for ClrInspector<'_> {
    fn answer(&mut self, question: &[u8]) -> Option<Vec<u8>> {
        let frame = self.find(postcard::from_bytes(question).ok()?);
        // What was read as the process ended may be only a part.
        let finding = match self.memory.word(self.layout.code_map, 0) {
            Some(_) => frame.map_or(Finding::NoMethod, Finding::Frame),
            None => Finding::Gone,
        };
        postcard::to_stdvec(&finding).ok()
    }
}
