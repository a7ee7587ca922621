//! The sampled functions of one file.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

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

/// The code that was hit in one file, with all that it takes to name that.
pub(crate) struct Sought {
    spans: Vec<Range<u64>>,
    unwind_ranges: Vec<Range<u64>>,
    file: Arc<File>,
    base: u64,
    version: Version,
    early: Option<Ticket<Option<Names>>>,
}

impl Sought {
    /// Takes the hits so far, if there are any.
    pub fn take(
        hits: &HitMap,
        opened: &Opened,
        early: &mut Option<Ticket<Option<Names>>>,
    ) -> Option<Self> {
        let spans = Some(hits.take_spans()).filter(|it| !it.is_empty())?;
        Some(Self {
            unwind_ranges: opened.image.as_ref()?.functions_around(&spans),
            spans,
            file: Arc::clone(&opened.file),
            base: opened.base,
            version: opened.version,
            early: early.take(),
        })
    }
}

/// A worker's job.
pub(crate) fn name_hits(sought: Sought) -> Named {
    let (spans, early) = (sought.spans, sought.early.and_then(Ticket::wait).flatten());
    let focus = Focus::new(&spans);
    let Some(names) =
        early.or_else(|| read_names(&sought.file, sought.base, sought.version, Some(&focus)))
    else {
        return Named::default();
    };
    let table = names.into_table(&focus, &sought.unwind_ranges);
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
