//! The functions of one recording's languages, and the addresses that are made up for their lines.

use std::io::{self, Write};
use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_capture::{JitNames, Role, RuntimeFunction, Stamp, Writer};
use unspool_languages::plain_name;

const FIRST_LABEL: u64 = JitNames::FIRST_ADDRESS + 1;
/// The most pairs of a function and a line, and the most bytes for functions and for tables of lines.
const MAX_LABELS: usize = 2 << 20;
const MAX_TEXT: usize = 128 << 20;
const MAX_TABLES: usize = 128 << 20;

#[derive(PartialEq, Eq, Hash)]
struct Owned {
    role: Role,
    name: Box<[u8]>,
    file: Box<[u8]>,
    first_line: u32,
}

/// Which line each stretch of a function's instructions is from.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct LineMap(pub Vec<(u32, u32)>);

impl LineMap {
    /// The line of the last stretch that starts at or before `offset`, or 0.
    pub fn at(&self, offset: u32) -> u32 {
        let before = &self.0[..self.0.partition_point(|it| it.0 <= offset)];
        before.last().map_or(0, |it| it.1)
    }
}

/// A function's instructions.
pub(crate) struct Bytecode {
    /// None for code of the runtime's own that is no frame of the program.
    pub function: Option<u32>,
    pub lines: LineMap,
    /// The address of its native code, if it is written in C. Otherwise 0.
    pub entry: u64,
}

/// All functions that have been met.
pub struct Catalog {
    functions: IndexSet<Owned, FxBuildHasher>,
    text: usize,
    /// The first stands for all that came too late.
    labels: IndexSet<(u32, u32), FxBuildHasher>,
    written: usize,
    /// What BPF has described, by its key. Forked processes share them.
    bodies: FxHashMap<u64, Bytecode>,
    tables: usize,
    pub(crate) is_full: bool,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self {
            functions: IndexSet::default(),
            text: 0,
            labels: IndexSet::from_iter([(0, 0)]),
            written: 0,
            bodies: FxHashMap::default(),
            tables: 0,
            is_full: false,
        };
        catalog.function(RuntimeFunction::new(Role::Gap, b"[too many names]"));
        catalog
    }
}

impl Catalog {
    /// The number of a function.
    pub(crate) fn function(&mut self, function: RuntimeFunction<'_>) -> u32 {
        let owned = Owned {
            role: function.role,
            name: function.name.into(),
            file: function.file.into(),
            first_line: function.first_line,
        };
        if let Some(number) = self.functions.get_index_of(&owned) {
            return number as u32;
        }
        self.text += size_of::<Owned>() + owned.name.len() + owned.file.len();
        self.is_full |= self.text > MAX_TEXT;
        match self.is_full {
            true => 0,
            false => self.functions.insert_full(owned).0 as u32,
        }
    }

    /// The address that stands for a line of a function.
    #[inline]
    pub(crate) fn address(&mut self, function: u32, line: u32) -> u64 {
        let number = self.labels.get_index_of(&(function, line)).or_else(|| {
            self.is_full |= self.labels.len() == MAX_LABELS;
            (!self.is_full).then(|| self.labels.insert_full((function, line)).0)
        });
        FIRST_LABEL + number.unwrap_or(0) as u64
    }

    /// The address that stands for a line of a function that may be new.
    pub(crate) fn label(&mut self, function: RuntimeFunction<'_>, line: u32) -> u64 {
        let function = self.function(function);
        self.address(function, line)
    }

    #[inline]
    pub(crate) fn body(&self, key: u64) -> Option<&Bytecode> {
        self.bodies.get(&key)
    }

    /// When there are too many, all are forgotten, and BPF is asked for them again.
    pub(crate) fn add_body(&mut self, key: u64, body: Bytecode) {
        self.tables += size_of::<Bytecode>() + size_of_val(&body.lines.0[..]);
        if self.tables > MAX_TABLES {
            (self.bodies, self.tables) = Default::default();
        }
        self.bodies.insert(key, body);
    }

    /// The number, the role and the name of the function that a made-up address is in.
    #[inline]
    pub fn function_at(&self, address: u64) -> Option<(u32, Role, &[u8])> {
        let &(number, _) = self
            .labels
            .get_index(address.checked_sub(FIRST_LABEL)? as usize)?;
        let function = &self.functions[number as usize];
        Some((number, function.role, &function.name))
    }

    /// The names of all functions.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.functions.iter().map(|it| &it.name[..])
    }

    /// Whether some addresses have yet to be written.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.labels.len() > self.written.max(1)
    }

    /// Gives the addresses that are new since the last time.
    pub fn take_news(&mut self) -> Range<u64> {
        let first = std::mem::replace(&mut self.written, self.labels.len());
        FIRST_LABEL + first as u64..FIRST_LABEL + self.written as u64
    }

    /// Writes what addresses stand for. Sysprof reads only the JITMAP.
    pub fn write(
        &self,
        writer: &mut Writer<impl Write>,
        stamp: Stamp,
        addresses: impl IntoIterator<Item = u64>,
    ) -> io::Result<()> {
        for address in addresses {
            let number = address.wrapping_sub(FIRST_LABEL) as usize;
            let Some(&(function, line)) = self.labels.get_index(number) else {
                continue;
            };
            let it = &self.functions[function as usize];
            let function =
                RuntimeFunction::new(it.role, &it.name).defined_at(&it.file, it.first_line);
            writer.code(stamp, &function, &[(address, line)])?;
            writer.jit_map(stamp, &[(address, &plain_name(&function))])?;
        }
        Ok(())
    }

    /// About the bytes that it takes.
    pub fn memory(&self) -> usize {
        self.text + self.tables + 24 * self.labels.len()
    }
}
