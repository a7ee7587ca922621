//! The names that a capture carries.

use rustc_hash::FxHashMap;
use unspool_capture::Error;
use unspool_capture::bundle::{self, FileNames, NamedFunction};

use crate::sites::Sighting;
use crate::{Index, Module, lossy};

/// Unspool's names, by the number of their module and then by offset.
pub fn by_module(
    index: &Index<'_>,
    warnings: &mut Vec<String>,
) -> FxHashMap<u32, Vec<NamedFunction>> {
    let mut modules: FxHashMap<u32, Vec<NamedFunction>> = FxHashMap::default();
    for file in index.files.all(bundle::NAMES_PATH) {
        let files = or_warn(
            file.read().and_then(|bytes| bundle::decode_names(&bytes)),
            warnings,
        );
        for FileNames {
            path,
            inode,
            build_id,
            functions,
        } in files
        {
            if let Some(number) = index
                .modules
                .get_index_of(&Module::new(&path, inode, &build_id))
            {
                modules.entry(number as u32).or_default().extend(functions);
            }
        }
    }
    for functions in modules.values_mut() {
        functions.sort_by_key(|function| function.offset);
    }
    modules
}

pub fn find(functions: &[NamedFunction], offset: u64) -> Option<&NamedFunction> {
    let below = &functions[..functions.partition_point(|function| function.offset <= offset)];
    below
        .last()
        .filter(|function| offset - function.offset < function.len)
}

fn or_warn<T: Default>(result: Result<T, Error>, warnings: &mut Vec<String>) -> T {
    result.unwrap_or_else(|error| {
        warnings.push(format!("the names in the capture cannot be read: {error}"));
        T::default()
    })
}

/// The bytes of Sysprof's `__symbols__`.
pub fn symbols_file(index: &Index<'_>, warnings: &mut Vec<String>) -> Vec<u8> {
    or_warn(
        index
            .files
            .get(bundle::SYMBOLS_PATH)
            .map_or(Ok(Vec::new()), |file| file.read()),
        warnings,
    )
}

/// Sysprof's names, by process and address.
pub struct ByProcess<'a>(Vec<bundle::Symbol<'a>>);

impl<'a> ByProcess<'a> {
    pub fn new(index: &Index<'_>, bytes: &'a [u8], warnings: &mut Vec<String>) -> Self {
        let mut symbols = or_warn(
            bundle::decode_symbols(bytes, index.header.byte_order),
            warnings,
        );
        // These are Sysprof's words for an address that it could not name.
        symbols.retain(|it| {
            !it.name.is_empty()
                && !it.name.starts_with(b"In File ")
                && !it.name.starts_with(b"In file ")
        });
        symbols.sort_by_key(|symbol| (symbol.pid, symbol.begin));
        Self(symbols)
    }

    /// The table knows nothing of time, so an address that two files have had gets no name.
    pub fn find(&self, index: &Index<'_>, seen: Sighting) -> Option<String> {
        let process = index.process(seen.process);
        let below = self
            .0
            .partition_point(|it| (it.pid, it.begin) <= (process.pid, seen.address));
        let symbol = self.0[..below]
            .last()
            .filter(|it| it.pid == process.pid && seen.address < it.end)?;
        (!process.space.was_reused(seen.address)).then(|| lossy(symbol.name))
    }
}
