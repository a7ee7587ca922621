//! Lines and inlined functions from Go's own tables, which stripping leaves in place.

use gimli::{EndianSlice, Reader};
use object::elf::PT_LOAD;

use crate::elf::{Class, Elf, with_elf};
use crate::go::{self, GO_1_18, GO_1_20, GoTable};
use crate::plt::relocations;
use crate::strings::name_at;

/// The most inlined functions at one address.
const MAX_INLINED: usize = 512;
/// How many trees of inlined calls must make sense before their base is believed.
const TREES_CHECKED: usize = 16;

/// The words of the table's header.
mod header {
    pub const COUNT: u64 = 0;
    pub const NAMES: u64 = 3;
    pub const UNITS: u64 = 4;
    pub const FILES: u64 = 5;
    pub const VALUES: u64 = 6;
    pub const FUNCTIONS: u64 = 7;
}

/// The offsets in a function's record.
mod record {
    pub const NAME: u64 = 4;
    pub const FILES: u64 = 20;
    pub const LINES: u64 = 24;
    pub const TABLE_COUNT: u64 = 28;
    pub const UNIT: u64 = 32;
    /// Which of the tables and of the data that follow it tell of inlined calls.
    pub const INLINING_TABLE: u64 = 2;
    pub const INLINING_DATA: u64 = 3;
}

/// What differs between versions of Go.
struct GoLayout {
    record_size: u64,
    call_size: u64,
    call_name: u64,
    call_parent: u64,
    /// The words of `moduledata` that may hold the base of functions' data.
    base_words: std::ops::Range<u64>,
}

const UNTIL_1_19: GoLayout = GoLayout {
    record_size: 40,
    call_size: 20,
    call_name: 12,
    call_parent: 16,
    base_words: 38..39,
};
const SINCE_1_20: GoLayout = GoLayout {
    record_size: 44,
    call_size: 16,
    call_name: 4,
    call_parent: 8,
    base_words: 40..45,
};

/// A function at an address.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct GoFrame<'d> {
    pub name: &'d [u8],
    pub file: &'d [u8],
    pub line: u32,
}

/// The tables of a program built with Go 1.18 or later.
pub struct GoLines<'d> {
    table: GoTable<'d>,
    layout: &'static GoLayout,
    text: u64,
    /// Functions' data, if it was found.
    data: Option<GoTable<'d>>,
}

impl<'d> GoLines<'d> {
    /// Finds the tables in an ELF file.
    pub fn parse(bytes: &'d [u8]) -> Option<Self> {
        with_elf!(bytes, |elf| Self::of(&elf)).ok()?
    }

    fn of<H: Class>(elf: &Elf<'d, H>) -> Option<Self> {
        let table = go::find(elf)?;
        let layout = match table.version()? {
            GO_1_18 => &UNTIL_1_19,
            GO_1_20 => &SINCE_1_20,
            _ => return None,
        };
        let mut lines = Self {
            table,
            layout,
            text: 0,
            data: None,
        };
        lines.text = go::text_start(elf, &table, lines.entry(table.field(header::COUNT)?)?.0)?;
        for base in lines.bases(elf) {
            let loaded = elf.rest_of_segment(PT_LOAD, base);
            lines.data = loaded.map(|loaded| GoTable { loaded, ..table });
            if lines.has_sane_trees() {
                break;
            }
            lines.data = None;
        }
        Some(lines)
    }

    /// Where the runtime's `moduledata`, which starts with pointers into the table, may say that
    /// the data is.
    fn bases<H: Class>(&self, elf: &Elf<'d, H>) -> Vec<u64> {
        let (table, word) = (self.table, u64::from(self.table.pointer));
        let all = relocations(elf, ".rela.dyn").chain(relocations(elf, ".rela"));
        let relocated: std::collections::HashMap<_, _> =
            all.map(|(at, _, value)| (at, value)).collect();
        let names = (table.field(header::NAMES)).map(|it| table.loaded.address.wrapping_add(it));
        let within = |loaded: crate::elf::LoadedBytes<'d>| {
            let pointer = |index: u64| {
                let address = loaded.address.wrapping_add(index * word);
                (relocated.get(&address).copied())
                    .or_else(|| GoTable { loaded, ..table }.number(index * word, table.pointer))
            };
            let is_start =
                |&at: &u64| pointer(at) == Some(table.loaded.address) && pointer(at + 1) == names;
            let start = (0..loaded.bytes.len() as u64 / word).find(is_start)?;
            let words = self.layout.base_words.clone();
            Some(words.filter_map(|at| pointer(start + at)).collect())
        };
        let mut sections = [".go.module", ".noptrdata"].into_iter();
        let bases = sections.find_map(|name| within(elf.loaded(name)?));
        bases.unwrap_or_default()
    }

    fn has_sane_trees(&self) -> bool {
        let count = self.table.field(header::COUNT).unwrap_or(0);
        let entries =
            (0..count).map_while(|index| Some((self.entry(index)?, self.entry(index + 1)?.0)));
        let trees = entries.filter_map(|((start, record), end)| {
            Some((self.tree(record)?, end.checked_sub(start)?))
        });
        trees.take(TREES_CHECKED).all(|(tree, size)| {
            self.call(tree, 0).is_some_and(|(name, parent)| {
                let text_at = |offset| self.text_at(header::NAMES, offset);
                let before = name.checked_sub(1).and_then(text_at);
                parent < size && before.is_none_or(<[u8]>::is_empty) && text_at(name).is_some()
            })
        })
    }

    fn u32_in(&self, part: u64, offset: u64) -> Option<u64> {
        let at = self.table.field(part)?.checked_add(offset)?;
        self.table.number(at, 4)
    }

    fn bytes_in(&self, part: u64, offset: u64) -> Option<&'d [u8]> {
        let at = self.table.field(part)?.checked_add(offset)?;
        self.table.loaded.bytes.get(at as usize..)
    }

    fn text_at(&self, part: u64, offset: u64) -> Option<&'d [u8]> {
        name_at(self.bytes_in(part, offset)?, 0)
    }

    /// A function's start, from that of the code, and the offset of its record.
    fn entry(&self, index: u64) -> Option<(u64, u64)> {
        let at = index.checked_mul(8)?;
        let record = self.u32_in(header::FUNCTIONS, at + 4);
        Some((self.u32_in(header::FUNCTIONS, at)?, record.unwrap_or(0)))
    }

    fn field(&self, record: u64, offset: u64) -> Option<u64> {
        self.u32_in(header::FUNCTIONS, record + offset)
    }

    /// The offset of a function's tree of inlined calls.
    fn tree(&self, record: u64) -> Option<u64> {
        let size = self.layout.record_size;
        let count = *(self.bytes_in(header::FUNCTIONS, record + size - 1)?).first()?;
        let index = self.field(record, record::TABLE_COUNT)? + record::INLINING_DATA;
        let tree = self.field(record, size + 4 * index)?;
        (u64::from(count) > record::INLINING_DATA && tree != u32::MAX.into()).then_some(tree)
    }

    /// An inlined function's name, and an offset in the real one that stands for its call.
    fn call(&self, tree: u64, index: u64) -> Option<(u64, u64)> {
        let start = tree + index * self.layout.call_size;
        let field = |offset| self.data?.number(start + offset, 4);
        field(self.layout.call_name).zip(field(self.layout.call_parent))
    }

    /// What the table that a record's field names has for an offset in the function. None is -1.
    fn value(&self, record: u64, field: u64, offset: u64) -> Option<u64> {
        let start = self.field(record, field).filter(|&start| start != 0)?;
        let mut steps = EndianSlice::new(self.bytes_in(header::VALUES, start)?, self.table.endian);
        let quantum = u64::from(self.table.loaded.bytes[6]);
        let (mut value, mut left) = (-1_i32, offset / quantum);
        let mut zigzag = steps.read_uleb128_u32().ok()?;
        loop {
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            match left.checked_sub(steps.read_uleb128_u32().ok()?.into()) {
                Some(rest) => left = rest,
                None => return value.try_into().ok(),
            }
            zigzag = steps.read_uleb128_u32().ok().filter(|&it| it != 0)?;
        }
    }

    /// The functions at an address, outermost first.
    pub fn at(&self, address: u64) -> Option<Vec<GoFrame<'d>>> {
        let wanted = address.checked_sub(self.text)?;
        let count = self.table.field(header::COUNT)? as usize;
        let pairs = self.bytes_in(header::FUNCTIONS, 0)?.as_chunks::<8>().0;
        let after = pairs.get(..=count)?.partition_point(|pair| {
            let start = EndianSlice::new(pair, self.table.endian).read_u32();
            start.is_ok_and(|start| u64::from(start) <= wanted)
        });
        let (start, record) = self.entry(after.checked_sub(1).filter(|&at| at < count)? as u64)?;
        let has_inlined = self.field(record, record::TABLE_COUNT)? > record::INLINING_TABLE;
        let inlining = self.layout.record_size + 4 * record::INLINING_TABLE;
        let (mut offset, mut frames) = (wanted.checked_sub(start)?, Vec::new());
        while frames.len() < MAX_INLINED {
            let file =
                self.field(record, record::UNIT)? + self.value(record, record::FILES, offset)?;
            let inlined = self.value(record, inlining, offset).filter(|_| has_inlined);
            let (name, parent) = match inlined {
                Some(at) => (self.call(self.tree(record)?, at)).map(|it| (it.0, Some(it.1)))?,
                None => (self.field(record, record::NAME)?, None),
            };
            frames.push(GoFrame {
                name: self.text_at(header::NAMES, name)?,
                file: self.text_at(header::FILES, self.u32_in(header::UNITS, 4 * file)?)?,
                line: self.value(record, record::LINES, offset)? as u32,
            });
            let Some(parent) = parent else {
                frames.reverse();
                return Some(frames);
            };
            offset = parent;
        }
        None
    }
}
