//! From a method's descriptor to its module and its name, as in `Shop.Box<T>.Take<U>`.

use std::os::unix::fs::FileExt;

use super::layout::ClrLayout;
use super::metadata::{GENERIC_PARAMETER, METHOD, NESTED_TYPE, TYPE, Tables};
use crate::memory::Memory;

/// The most types around a type, and the most parameters of a generic one.
const MAX_NESTING: usize = 16;
const MAX_PARAMETERS: usize = 32;
const MAX_NAME: usize = 4096;

pub enum Definition {
    /// In a row of a module's methods.
    Row { module: u64, row: u32 },
    /// It was made at run time, with this name.
    Dynamic(Vec<u8>),
}

/// In 8 a type has the module that has loaded it. Where another defines it, that is in the next free one of some slots.
fn module_in_8(memory: &dyn FileExt, table: u64) -> Option<u64> {
    const IS_INSTANCE: u64 = 2;
    const HAS_OTHER_MODULE: u64 = 0x10;
    let class = memory.word(table, 40)?;
    let table = if class & 3 == IS_INSTANCE {
        class & !3
    } else {
        table
    };
    let [_, counts, _, loader] = memory.words(table)?;
    let virtuals = counts >> 32 & 0xffff;
    match u64::from((counts & 15).count_ones()) {
        _ if counts & HAS_OTHER_MODULE == 0 => Some(loader),
        taken @ ..2 => memory.word(table, 48 + 8 * taken),
        taken => memory.word(table, 48 + 8 * (virtuals.div_ceil(8) + taken)),
    }
}

/// Descriptors come in chunks, whose header has their type and the upper bits of their rows.
pub fn definition(memory: &dyn FileExt, layout: &ClrLayout, method: u64) -> Option<Definition> {
    const DYNAMIC: u64 = 7;
    let head = memory.word(method, 0)?;
    if head >> 48 & 7 == DYNAMIC {
        let mut name = memory.some_bytes(memory.word(method, layout.dynamic_name)?, MAX_NAME);
        name.truncate(memchr::memchr(0, &name).unwrap_or(MAX_NAME));
        return Some(Definition::Dynamic(name));
    }
    let [table, _, counts] = memory.words(method.checked_sub(24 + 8 * (head >> 16 & 255))?)?;
    Some(Definition::Row {
        module: match layout.version {
            8 => module_in_8(memory, table)?,
            _ => memory.word(table, layout.module)?,
        },
        row: ((counts >> 16 & 0xfff) << 12 | head & 0xfff) as u32,
    })
}

impl Tables<'_> {
    /// The names of the generic parameters of a type, or of a method.
    fn parameters(self, row: u64, is_method: bool) -> Vec<Vec<u8>> {
        let owner = row << 1 | u64::from(is_method);
        let first = self.rows_below(GENERIC_PARAMETER, 1, owner).unwrap_or(0) + 1;
        let own = (first..).take_while(|&it| self.cell(GENERIC_PARAMETER, it, 1) == Some(owner));
        own.map_while(|it| self.text(GENERIC_PARAMETER, it, 2))
            .take(MAX_PARAMETERS)
            .collect()
    }

    fn outer_type(self, row: u64) -> Option<u64> {
        let entry = self.rows_below(NESTED_TYPE, 0, row)? + 1;
        (self.cell(NESTED_TYPE, entry, 0)? == row).then(|| self.cell(NESTED_TYPE, entry, 1))?
    }

    pub fn method_name(self, row: u64) -> Option<Vec<u8>> {
        let with = |name: &[u8], parameters: &[Vec<u8>]| match parameters {
            [] => name.to_vec(),
            _ => [name, b"<", &parameters.join(&b',')[..], b">"].concat(),
        };
        // Each type has the row of its first method.
        let types =
            std::iter::successors(self.rows_below(TYPE, 5, row + 1), |&it| self.outer_type(it));
        let types = Vec::from_iter(types.take(MAX_NESTING));
        let mut parts = Vec::from_iter(
            self.text(TYPE, *types.last()?, 2)
                .filter(|it| !it.is_empty()),
        );
        // A type repeats the parameters of those around it, and has the number of its own after a backtick.
        let mut inherited = 0;
        for &row in types.iter().rev() {
            let (name, all) = (self.text(TYPE, row, 1)?, self.parameters(row, false));
            let own = all.get(inherited..).unwrap_or_default();
            let end = memchr::memrchr(b'`', &name).filter(|_| !own.is_empty());
            parts.push(with(&name[..end.unwrap_or(name.len())], own));
            inherited = all.len();
        }
        parts.push(with(
            &self.text(METHOD, row, 1)?,
            &self.parameters(row, true),
        ));
        let mut name = parts.join(&b'.');
        name.truncate(MAX_NAME);
        Some(name)
    }
}
