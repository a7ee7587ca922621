//! The sampled functions of one file.

use std::fs::File;

use rustc_hash::FxHashMap;
use unspool_capture::bundle::NamedFunction;
use unspool_symtab::{Focus, Form, Function, Names};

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

/// The functions that were hit, in order.
#[derive(Default)]
pub(crate) struct Named {
    pub functions: Vec<NamedFunction>,
    /// Those whose name does not say all.
    pub origins: Vec<NamedFunction>,
}

impl Named {
    fn of(hit: &[Function<'_>]) -> Self {
        let named = |it: &Function<'_>, text: String| NamedFunction::new(it.offset, it.len, text);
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

/// A worker's job.
pub(crate) fn name_hits(
    hits: &HitMap,
    opened: Opened,
    early: Option<Ticket<Option<Names>>>,
) -> Named {
    let spans = hits.spans();
    let table = || {
        let (focus, unwind_ranges) = (Focus::new(&spans), opened.image?.functions_around(&spans));
        let early = early.and_then(Ticket::wait).flatten();
        let names = early
            .or_else(|| read_names(&opened.file, opened.base, opened.version, Some(&focus)))?;
        Some(names.into_table(&focus, &unwind_ranges))
    };
    let Some(table) = (!spans.is_empty()).then(table).flatten() else {
        return Named::default();
    };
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
    Named::of(&hit)
}
