//! The sampled functions of one file.

use std::fs::File;

use unspool_capture::bundle::NamedFunction;
use unspool_symtab::{Focus, Names, demangle};

use crate::files::{Opened, Version};
use crate::hit_map::HitMap;
use crate::workers::Ticket;

/// A worker's job: reads a file's names, unless it has changed.
pub(crate) fn read_names(
    file: &File,
    base: u64,
    version: Version,
    focus: Option<&Focus<'_>>,
) -> Option<Names> {
    let names = Names::read(file, base, focus).ok()?;
    (Version::of(file)?.0 == version).then_some(names)
}

/// A worker's job: the functions that were hit, in order.
pub(crate) fn name_hits(
    hits: &HitMap,
    opened: Opened,
    early: Option<Ticket<Option<Names>>>,
) -> Vec<NamedFunction> {
    let (spans, mut functions) = (hits.spans(), Vec::new());
    let table = || {
        let (focus, unwind_ranges) = (Focus::new(&spans), opened.image?.functions_around(&spans));
        let early = early.and_then(Ticket::wait).flatten();
        let names = early
            .or_else(|| read_names(&opened.file, opened.base, opened.version, Some(&focus)))?;
        Some(names.into_table(&focus, &unwind_ranges))
    };
    let Some(table) = (!spans.is_empty()).then(table).flatten() else {
        return functions;
    };
    let mut named_until = 0;
    for span in spans {
        let unnamed = span.start.max(named_until)..span.end;
        if unnamed.is_empty() {
            continue;
        }
        for function in table.overlapping(unnamed) {
            named_until = function.offset + function.len;
            let name = function
                .name
                .map(|name| demangle(name).into_owned())
                .unwrap_or_default();
            functions.push(NamedFunction::new(function.offset, function.len, name));
        }
    }
    functions
}
