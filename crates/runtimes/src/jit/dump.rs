//! Reading a jitdump while it grows.

use std::fs::File;
use std::mem::take;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use linux_perf_data::jitdump::{
    JitCodeLoadRecord, JitCodeMoveRecord, JitDumpHeader, JitDumpRecordHeader,
    JitDumpRecordType as Type,
};
use linux_perf_data::linux_perf_event_reader::{Endianness, RawData};
use rustc_hash::FxHashMap;
use unspool_capture::{Role, RuntimeFunction};
use unspool_unwind::{Arch, Image};

use crate::bytes::word;
use crate::catalog::LineMap;

const ORDER: Endianness = Endianness::LittleEndian;
/// A longer record ends the reading.
const MAX_RECORD: usize = 64 << 20;
const BLOCK: usize = 256 << 10;
/// One call reads no more than this.
const MAX_READ: u64 = 64 << 20;
const MAX_NAME: usize = 4096;
/// The most bytes that are kept of what one dump says. Reading ends once it is passed.
pub(super) const MAX_MEMORY: usize = 128 << 20;
/// Its times are those of the processor's own counter.
const HAS_OTHER_CLOCK: u64 = 1;

/// Whether a mapping is that by which a JIT tells of its dump.
pub fn is_dump_path(path: &[u8]) -> bool {
    let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

/// What stays the same when code moves.
pub(super) struct JitFunction {
    pub name: Vec<u8>,
    /// That of the first line, unless the name has one.
    file: Vec<u8>,
    pub lines: LineMap,
    pub tables: Option<Image>,
}

impl JitFunction {
    pub fn function(&self) -> RuntimeFunction<'_> {
        let function = unspool_languages::function_of(&self.name);
        match function.role {
            Role::Generated => {
                function.defined_at(&self.file, self.lines.0.first().map_or(0, |it| it.1))
            }
            _ => function,
        }
    }
}

/// Code that has come to a place.
pub struct Load {
    /// When it did.
    pub time: u64,
    pub(super) addresses: Range<u64>,
    pub(super) body: Arc<JitFunction>,
}

impl Load {
    pub(super) fn memory(&self) -> usize {
        let it = &*self.body;
        let text = it.name.len() + it.file.len() + size_of_val(&it.lines.0[..]);
        size_of::<(Self, JitFunction)>() + text + it.tables.as_ref().map_or(0, Image::memory)
    }
}

/// How far a dump has been read.
#[derive(Default)]
pub struct Dump {
    /// 0 before the header.
    offset: u64,
    has_other_clock: bool,
    /// Both come before the code that they are for.
    lines: Vec<u8>,
    eh_frame: Vec<u8>,
    by_index: FxHashMap<u64, Arc<JitFunction>>,
    /// What all loads so far take. Their bodies stay here, in case they move.
    memory: usize,
}

impl Dump {
    /// Reads the records that are new and whole.
    pub fn read(&mut self, file: &File) -> Vec<Load> {
        let (mut loads, mut block, until) = (Vec::new(), vec![0; BLOCK], self.offset + MAX_READ);
        while self.offset < until && self.memory <= MAX_MEMORY {
            let length = file.read_at(&mut block, self.offset).unwrap_or(0);
            match self.take(&block[..length], &mut loads) {
                0 if length == block.len() && length < MAX_RECORD => block.resize(4 * length, 0),
                0 => break,
                taken => self.offset += taken as u64,
            }
        }
        loads
    }

    /// Returns how many bytes it has dealt with.
    fn take(&mut self, bytes: &[u8], loads: &mut Vec<Load>) -> usize {
        if self.offset == 0 {
            let header = JitDumpHeader::parse(RawData::Single(bytes)).ok();
            let Some(header) = header.filter(|it| &it.magic == b"DTiJ") else {
                return 0;
            };
            self.has_other_clock = header.flags & HAS_OTHER_CLOCK != 0;
            return header.total_size as usize;
        }
        let mut rest = bytes;
        while let Ok(header) = JitDumpRecordHeader::parse(ORDER, RawData::Single(rest))
            && let Some(body) = rest.get(JitDumpRecordHeader::SIZE..header.total_size as usize)
        {
            let time = header.timestamp * u64::from(!self.has_other_clock);
            if let Some((addresses, body)) = self.record(header.record_type, body) {
                let load = Load {
                    time,
                    addresses,
                    body,
                };
                self.memory += load.memory();
                loads.push(load);
            }
            rest = &rest[header.total_size as usize..];
        }
        bytes.len() - rest.len()
    }

    fn record(&mut self, kind: Type, bytes: &[u8]) -> Option<(Range<u64>, Arc<JitFunction>)> {
        match kind {
            Type::JIT_CODE_LOAD => {
                let load = JitCodeLoadRecord::parse(ORDER, RawData::Single(bytes)).ok()?;
                let addresses =
                    load.code_addr..load.code_addr.checked_add(load.code_bytes.len() as u64)?;
                let body = Arc::new(self.body(&load.function_name.as_slice(), &addresses));
                self.by_index.insert(load.code_index, Arc::clone(&body));
                return Some((addresses, body));
            }
            Type::JIT_CODE_MOVE => {
                let moved = JitCodeMoveRecord::parse(ORDER, RawData::Single(bytes)).ok()?;
                let addresses =
                    moved.new_code_addr..moved.new_code_addr.checked_add(moved.code_size)?;
                return Some((addresses, Arc::clone(self.by_index.get(&moved.code_index)?)));
            }
            Type::JIT_CODE_DEBUG_INFO => self.lines = bytes.into(),
            // Writers and perf have the table first and its index last, whatever the specification says.
            Type::JIT_CODE_UNWINDING_INFO => {
                let length = word(bytes, 0)?.checked_sub(word(bytes, 1)?)?;
                self.eh_frame = bytes.get(24..)?.get(..length as usize)?.into();
            }
            _ => {}
        }
        None
    }

    fn body(&mut self, name: &[u8], addresses: &Range<u64>) -> JitFunction {
        let (lines, eh_frame) = (take(&mut self.lines), take(&mut self.eh_frame));
        let (file, lines) = super::lines::read(&lines, addresses, name);
        let size = addresses.end - addresses.start;
        let arch = Arch::of_process(false).filter(|_| !eh_frame.is_empty());
        JitFunction {
            name: name[..name.len().min(MAX_NAME)].into(),
            file: file[..file.len().min(MAX_NAME)].into(),
            lines,
            tables: arch.map(|arch| Image::of_generated(arch, size, eh_frame)),
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::memfd::{MFdFlags, memfd_create};
    use proptest::prelude::*;

    use super::*;

    fn record() -> impl Strategy<Value = Vec<u8>> {
        let words = prop::collection::vec(prop_oneof![0..40_u64, any::<u64>()], 0..12);
        (0..6_u32, words, prop::option::weighted(0.05, any::<u32>())).prop_map(
            |(kind, words, size)| {
                let size = size.unwrap_or(16 + 8 * words.len() as u32);
                let head = [u64::from(size) << 32 | u64::from(kind), 5];
                head.into_iter()
                    .chain(words)
                    .flat_map(u64::to_le_bytes)
                    .collect()
            },
        )
    }

    #[test]
    fn a_sparse_dump_with_huge_tables_is_not_kept_past_the_limit() {
        const TABLE: u64 = 15 << 20;
        let file = File::from(memfd_create("dump", MFdFlags::MFD_CLOEXEC).unwrap());
        for index in 0..20 {
            let tables = [(40 + TABLE) << 32 | 4, 5, TABLE, 0, 0];
            let load = [64 << 32, 5, 0, 0x1000, 0x1000, 1, index, b'f'.into()];
            let start = 40 + index * (104 + TABLE);
            for (words, at) in [(&tables[..], start), (&load, start + 40 + TABLE)] {
                let bytes = Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
                file.write_all_at(&bytes, at).unwrap();
            }
        }
        let mut dump = Dump {
            offset: 40,
            ..Dump::default()
        };
        let mut code = crate::jit::JitCode::default();
        (0..20).for_each(|_| code.add(dump.read(&file)));
        assert!(code.is_full && (9..=13).contains(&dump.by_index.len()));
    }

    proptest! {
        #![proptest_config(crate::seeded::config())]
        #[test]
        fn a_dump_gives_the_same_wherever_its_writer_has_paused(
            records in prop::collection::vec(record(), 0..30),
            pause: prop::sample::Index,
        ) {
            let bytes = records.concat();
            let read = |pause: usize| {
                let (mut dump, mut loads) = (Dump { offset: 40, ..Dump::default() }, Vec::new());
                let taken = dump.take(&bytes[..pause], &mut loads);
                dump.take(&bytes[taken..], &mut loads);
                Vec::from_iter(loads.into_iter().map(|it| (it.addresses, it.body.name.clone())))
            };
            prop_assert_eq!(read(pause.index(bytes.len() + 1)), read(0));
        }
    }
}
