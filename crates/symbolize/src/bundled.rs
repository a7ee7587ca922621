//! The names that a capture carries.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;
use unspool_capture::Error;
use unspool_capture::bundle::{self, NamedFunction};
use unspool_capture::places::{self, Place};

use crate::sites::Wanted;
use crate::{CaptureIndex, Module, last_of, lossy};

/// What Unspool bundled of one file.
#[derive(Default)]
pub struct Bundled {
    /// In order of offset.
    pub functions: Vec<NamedFunction>,
    /// Likewise, for some of them.
    pub origins: Vec<NamedFunction>,
    /// The file's ctime, each time that it was read.
    changed: Vec<u64>,
}

impl Bundled {
    /// Whether the names were all read from this file as it is now.
    pub fn are_from(&self, file: &Metadata) -> bool {
        let now = i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec());
        now > 0 && !self.changed.is_empty() && self.changed.iter().all(|&it| i128::from(it) == now)
    }
}

/// Unspool's names, by the number of their module.
pub fn by_module(index: &CaptureIndex<'_>, warnings: &mut Vec<String>) -> FxHashMap<u32, Bundled> {
    let mut modules: FxHashMap<u32, Bundled> = FxHashMap::default();
    let of = |path| index.files.all(path).map(move |file| (path, file));
    for (kind, file) in of(bundle::NAMES_PATH).chain(of(bundle::ORIGINS_PATH)) {
        let files = file.read().and_then(|bytes| bundle::decode_names(&bytes));
        for it in or_warn(files, warnings) {
            let module = Module::new(&it.path, it.inode, &it.build_id);
            if let Some(number) = index.modules.get_index_of(&module) {
                let module = modules.entry(number as u32).or_default();
                match kind {
                    bundle::NAMES_PATH => module.functions.extend(it.functions),
                    _ => module.origins.extend(it.functions),
                }
                module.changed.push(it.changed);
            }
        }
    }
    for module in modules.values_mut() {
        module.functions.sort_by_key(|function| function.offset);
        module.origins.sort_by_key(|function| function.offset);
    }
    modules
}

pub fn find(functions: &[NamedFunction], offset: u64) -> Option<&NamedFunction> {
    last_of(functions, |it| it.offset <= offset).filter(|it| offset - it.offset < it.len)
}

fn or_warn<T: Default>(result: Result<T, Error>, warnings: &mut Vec<String>) -> T {
    result.unwrap_or_else(|error| {
        warnings.push(format!("the names in the capture cannot be read: {error}"));
        T::default()
    })
}

/// What made-up addresses stand for.
pub fn places(index: &CaptureIndex<'_>, warnings: &mut Vec<String>) -> FxHashMap<u64, Place> {
    let decoded = index
        .files
        .get(places::PATH)
        .map(|it| places::decode(&it.read()?));
    or_warn(decoded.transpose(), warnings).unwrap_or_default()
}

/// The bytes of Sysprof's `__symbols__`.
pub fn symbols_file(index: &CaptureIndex<'_>, warnings: &mut Vec<String>) -> Vec<u8> {
    let file = index.files.get(bundle::SYMBOLS_PATH);
    or_warn(file.map_or(Ok(Vec::new()), |it| it.read()), warnings)
}

/// Sysprof's names, by process and address.
pub struct ByProcess<'a> {
    symbols: Vec<bundle::Symbol<'a>>,
    /// Sysprof 3.46 gives no function's range, but its first and last address in any sample.
    spans_samples: bool,
}

impl<'a> ByProcess<'a> {
    pub fn new(index: &CaptureIndex<'_>, bytes: &'a [u8], warnings: &mut Vec<String>) -> Self {
        let symbols = bundle::decode_symbols(bytes, index.header.byte_order);
        let mut symbols = or_warn(symbols, warnings);
        // These are Sysprof's words for an address that it could not name.
        let is_unnamed = |it: &[u8]| it.starts_with(b"In File ") || it.starts_with(b"In file ");
        symbols.retain(|it| !it.name.is_empty() && !is_unnamed(it.name));
        symbols.sort_by_key(|symbol| (symbol.pid, symbol.begin));
        let spans_samples = symbols.iter().any(|symbol| symbol.begin == symbol.end);
        Self {
            symbols,
            spans_samples,
        }
    }

    /// The table knows nothing of time, so an address that two files have had gets no name.
    pub fn find(&self, index: &CaptureIndex<'_>, wanted: &Wanted) -> Option<String> {
        let process = index.process(wanted.process);
        let address = wanted.address + u64::from(self.spans_samples && wanted.site.is_return);
        let symbol = last_of(&self.symbols, |it| {
            (it.pid, it.begin) <= (process.pid, address)
        });
        let symbol = symbol.filter(|it| it.pid == process.pid)?;
        let is_inside = address < symbol.end || self.spans_samples && address == symbol.end;
        (is_inside && process.pid != 0 && !process.space.was_reused(address))
            .then(|| lossy(symbol.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_from_a_file_only_if_every_reading_saw_its_present_ctime() {
        let file = std::fs::metadata(env!("CARGO_MANIFEST_DIR")).unwrap();
        let now = file.ctime() as u64 * 1_000_000_000 + file.ctime_nsec() as u64;
        let mut bundled = Bundled::default();
        let mut are_from = |changed: &[u64]| {
            bundled.changed = changed.into();
            bundled.are_from(&file)
        };
        assert!(are_from(&[now, now]));
        assert!(!are_from(&[]) && !are_from(&[0]) && !are_from(&[now - 1, now]));
    }
}
