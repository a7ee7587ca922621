//! The sampled functions of one file.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_capture::bundle::NamedFunction;
use unspool_symtab::{ElfFunction, Focus, Form, SymbolList, SymbolTable};

use crate::files::{FunctionList, Loaded, Version};
use crate::host::Ticket;

/// A job: reads a file's names, unless it has changed.
pub(crate) fn read_names(
    file: &File,
    base: u64,
    version: Version,
    focus: Option<&Focus<'_>>,
) -> Option<SymbolList> {
    let names = SymbolList::read(file, base, focus).ok()?;
    (Version::of(file)?.0 == version).then_some(names)
}

/// The functions that were hit, in order.
#[derive(Default)]
pub(crate) struct Named {
    pub functions: Vec<NamedFunction>,
    /// Those whose name does not say all.
    pub origins: Vec<NamedFunction>,
}

impl Named {
    pub fn of(table: &SymbolTable, spans: &[Range<u64>]) -> Self {
        let (mut named_until, mut hit) = (0, Vec::new());
        for span in spans {
            let unnamed = span.start.max(named_until)..span.end;
            if unnamed.is_empty() {
                continue;
            }
            for function in table.overlapping(unnamed) {
                named_until = function.offset + function.len;
                hit.push(function);
            }
        }
        let named =
            |it: &ElfFunction<'_>, text: String| NamedFunction::new(it.offset, it.len, text);
        let functions: Vec<_> = hit
            .iter()
            .map(|it| named(it, it.plain_name().into()))
            .collect();
        let mut uses = FxHashMap::<&str, u32>::default();
        functions
            .iter()
            .for_each(|it| *uses.entry(&it.name).or_default() += 1);
        let origins = hit.iter().zip(&functions).filter_map(|(it, plain)| {
            let origin = it.name.map(|_| it.origin())?;
            (uses[&*plain.name] > 1 || origin.form == Form::Part)
                .then(|| named(it, origin.to_text()))
        });
        Self {
            origins: origins.collect(),
            functions,
        }
    }
}

/// The code that was hit in one file, with all that it takes to name that.
pub(crate) struct Sought {
    spans: Vec<Range<u64>>,
    /// Whether all the file's functions are to be listed.
    is_whole: bool,
    unwind_ranges: Vec<Range<u64>>,
    file: Arc<File>,
    base: u64,
    version: Version,
    early: Option<Ticket<Option<SymbolList>>>,
}

const EVERYWHERE: &[Range<u64>] = std::slice::from_ref(&(0..u64::MAX));

impl Sought {
    /// Takes the hits so far, if there are any. A file that has been sifted before is listed whole
    /// if that can be taken out of `room`.
    pub fn take(loaded: &mut Loaded, room: &mut usize) -> Option<Self> {
        let spans = Some(loaded.hits.take_spans()).filter(|it| !it.is_empty())?;
        let (opened, image) = (&loaded.opened, loaded.opened.image.as_ref()?);
        // A function without a name takes less here than in the unwind tables.
        let left = match loaded.listing {
            FunctionList::Sifted(size) => room.checked_sub(size + image.memory() / 2),
            _ => None,
        };
        let is_whole = left.inspect(|&left| *room = left).is_some();
        Some(Self {
            unwind_ranges: image.functions_around(if is_whole { EVERYWHERE } else { &spans }),
            spans,
            is_whole,
            file: Arc::clone(&opened.file),
            base: opened.base,
            version: opened.version,
            early: loaded.symbols.take(),
        })
    }
}

/// A job.
pub(crate) fn name_hits(sought: Sought) -> (Named, FunctionList) {
    let (spans, early) = (sought.spans, sought.early.and_then(Ticket::wait).flatten());
    let focus = Focus::new(if sought.is_whole { EVERYWHERE } else { &spans });
    let near = Some(&focus).filter(|_| !sought.is_whole);
    let Some(names) = early.or_else(|| read_names(&sought.file, sought.base, sought.version, near))
    else {
        return Default::default();
    };
    let size = names.whole_size();
    let table = names.into_table(&focus, &sought.unwind_ranges);
    let named = Named::of(&table, &spans);
    match sought.is_whole {
        true => (named, FunctionList::Whole(table.into())),
        false => (named, FunctionList::Sifted(size)),
    }
}
