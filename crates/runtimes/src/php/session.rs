//! One process's PHP: from BPF's notes to its frames.

use unspool_bpf::hints::Hop;
use unspool_capture::{Lack, Role, RuntimeFunction};
use unspool_unwind::{Departure, GeneratedFrame};

use super::layout::PhpLayout;
use super::probe::{self, DELEGATES, ENDS_GROUP, GLOBALS_HINT, LAYOUT_HINT, tag};
use super::{generated, names};
use crate::bytes::first_words;
use crate::catalog::{Bytecode, LineMap};
use crate::vm::{Step, Vm};
use crate::{Catalog, Interleaver, Notes, Query, Session, Walked};

pub struct Php {
    vm: Vm,
    /// None unless this build can be read.
    globals: Option<(u64, &'static PhpLayout)>,
    /// What stands for the code of any regular expression.
    matcher: Option<u64>,
}

/// The strings are those of the notes. One that is there must be readable.
fn describe(
    strings: [Option<&[u8]>; 3],
    first_line: u32,
    entry: u64,
    catalog: &mut Catalog,
) -> Option<Bytecode> {
    let [name, class, file] =
        strings.map(|it| it.map_or(Some(None), |it| names::text(it).map(Some)));
    let (name, file) = (
        names::qualified(class?, name?),
        file?.or((entry != 0).then_some(names::INTERNAL))?,
    );
    let function = RuntimeFunction::new(Role::Language, &name).defined_at(file, first_line);
    Some(Bytecode {
        function: Some(catalog.function(function)),
        lines: LineMap::default(),
        entry,
    })
}

impl Php {
    pub fn new(vm: Vm, globals: Option<(u64, &'static PhpLayout)>) -> Self {
        Self {
            vm,
            globals,
            matcher: None,
        }
    }

    /// Takes in the functions that are described, and makes a step of each frame. Says whether those are all.
    fn take_steps(&mut self, notes: Notes<'_>, catalog: &mut Catalog) -> bool {
        let (steps, mut strings, mut delegators) = (&mut self.vm.steps, [None; 3], 0);
        steps.clear();
        for (kind, bytes) in notes.iter() {
            match (kind, first_words(bytes), first_words(bytes)) {
                (tag::NAME | tag::CLASS | tag::FILE, ..) => {
                    strings[(kind - tag::NAME) as usize / 8] = Some(bytes)
                }
                (tag::FUNCTION, Some([key, first_line, entry]), _) => {
                    if catalog.body(notes.program ^ key).is_none()
                        && let Some(body) = describe(strings, first_line as u32, entry, catalog)
                    {
                        catalog.add_body(notes.program ^ key, body);
                    }
                    notes.acknowledge(key, catalog.body(notes.program ^ key).is_some());
                }
                (tag::FRAME, _, Some([key, flags])) => {
                    let known = catalog
                        .body(notes.program ^ key)
                        .and_then(|it| Some((it.function?, it.entry)));
                    if known.is_none() {
                        notes.acknowledge(key, false);
                    }
                    let step = Step {
                        label: known.map_or(0, |it| catalog.address(it.0, (flags >> 32) as u32)),
                        entry: known.map_or(0, |it| it.1),
                        ends_group: flags & ENDS_GROUP != 0,
                    };
                    delegators = if flags & DELEGATES == 0 {
                        0
                    } else {
                        delegators + 1
                    };
                    steps.insert(steps.len() + 1 - delegators.max(1), step);
                    strings = [None; 3];
                }
                (tag::END, ..) => return true,
                _ => {}
            }
        }
        false
    }
}

impl Session for Php {
    fn begin(&mut self, notes: Option<Notes<'_>>, _: &mut Catalog) {
        if let (
            Some(Notes {
                hints: Some(hints),
                program,
                ..
            }),
            Some((globals, layout)),
        ) = (notes, self.globals)
        {
            hints.teach(program, LAYOUT_HINT, Hop::of_word(probe::hint(layout)));
            hints.teach(program, GLOBALS_HINT, Hop::of_word(globals));
        }
    }

    fn leave(&mut self, frame: &GeneratedFrame, out: &mut Interleaver) -> Result<Departure, Query> {
        if self.globals.is_none() {
            return Ok(Departure::NotMine);
        }
        let Some(departure) = generated::leave_match(frame) else {
            self.vm.name_generated(frame.depth, out);
            return Ok(generated::leave_compiled(frame, self.vm.runner.start));
        };
        let matcher = RuntimeFunction::new(Role::Language, b"[regular expression]");
        let label = *self
            .matcher
            .get_or_insert_with(|| out.catalog.label(matcher, 0));
        out.replace(frame.depth, label);
        Ok(departure)
    }

    fn interleave(&mut self, sample: &Walked<'_>, out: &mut Interleaver) -> Result<(), Query> {
        let is_ours = |it: (u64, &[u8])| matches!(it.0, tag::FRAME | tag::END);
        match sample.notes.filter(|it| it.iter().any(is_ours)) {
            _ if self.globals.is_none() => self.vm.lacks(Lack::UnknownVersion, sample, out),
            Some(notes) => {
                let is_complete = self.take_steps(notes, &mut out.catalog);
                // The code that starts a fiber has no unwind tables to say so.
                let is_in_fiber = notes
                    .iter()
                    .any(|it| it.0 == tag::END && first_words(it.1) == Some([1]));
                out.root = (is_in_fiber && self.vm.is_at_root(sample))
                    .then(|| sample.frames.len() - 1)
                    .or(out.root);
                let is_whole = sample.is_whole || out.root.is_some();
                self.vm.place(
                    &Walked {
                        is_whole,
                        ..*sample
                    },
                    is_complete,
                    out,
                );
            }
            None => return self.vm.place_unnoted(sample, 0..u64::MAX, out),
        }
        Ok(())
    }

    fn learn(&mut self, _: Query, result: Option<&[u8]>, time: u64, _: &mut Catalog) {
        self.vm.learn_polls(result, time);
    }
}
