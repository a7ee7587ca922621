//! One process's Ruby: from BPF's notes to its frames, and the way out of YJIT's code.

use rustc_hash::FxHashSet;
use unspool_bpf::hints::Hop;
use unspool_capture::{Lack, Role, RuntimeFunction};
use unspool_unwind::{CallerFrame, Departure, GeneratedFrame};

use super::layout::RubyLayout;
use super::probe::{self, LAYOUT_HINT, tag};
use super::talk::{Identity, MAX_ASKED, RubyFunction, RubyQuery, mark_of};
use crate::bytes::first_words;
use crate::catalog::Bytecode;
use crate::vm::{Step, Vm};
use crate::{Catalog, Interleaver, Notes, Query, Session, Walked};

/// Past this many functions that were gone, all are asked for again.
const MAX_GONE: usize = 1 << 16;
/// YJIT's code has one frame of three or four words, and before a call it may push every register.
const MAX_PUSHED: u64 = 32;
/// The top of a stack is this near its outermost frame, or if it was cut off the last that is known.
const NEAR_TOP: [u64; 2] = [192 << 10, 1 << 20];

pub struct Ruby {
    vm: Vm,
    /// Or why nothing can be read.
    layout: Result<&'static RubyLayout, Lack>,
    /// The keys of the functions that have been asked for last, and of those that were gone by then.
    asked: Vec<u64>,
    gone: FxHashSet<u64>,
    has_answered: bool,
}

/// Each frame's function, its key in the catalog, and its last word. Forked processes share their keys.
fn frames(notes: Notes<'_>) -> impl Iterator<Item = (Identity, u64, u64)> {
    let frames = notes.iter().filter(|it| it.0 == tag::FRAME);
    frames.filter_map(move |(_, bytes)| {
        let [iseq, method, mark, place] = first_words(bytes)?;
        Some((
            Identity { iseq, method, mark },
            mark_of([notes.program, iseq, method, mark]),
            place,
        ))
    })
}

impl Ruby {
    pub fn new(vm: Vm, layout: Option<&'static RubyLayout>) -> Self {
        Self {
            vm,
            layout: layout.ok_or(Lack::UnknownVersion),
            asked: Vec::new(),
            gone: FxHashSet::default(),
            has_answered: false,
        }
    }

    /// Makes a step of each frame, or asks for the functions that are not known.
    fn take_steps(&mut self, notes: Notes<'_>, catalog: &mut Catalog) -> Result<(), Query> {
        let mut unknown = Vec::new();
        self.vm.steps.clear();
        self.asked.clear();
        for (identity, key, place) in frames(notes) {
            let body = catalog.body(key);
            let known = body
                .and_then(|it| Some((it.function?, it.lines.at((place >> 32) as u32), it.entry)));
            if known.is_none()
                && unknown.len() < MAX_ASKED
                && !self.gone.contains(&key)
                && !self.asked.contains(&key)
            {
                self.asked.push(key);
                unknown.push(identity);
            }
            self.vm.steps.push(Step {
                label: known.map_or(0, |(function, line, _)| catalog.address(function, line)),
                entry: known.map_or(0, |it| it.2),
                ends_group: place & 1 != 0,
            });
        }
        match unknown.is_empty() {
            true => Ok(()),
            false => Err(Query::inspect(&RubyQuery::Functions(unknown))),
        }
    }

    fn learn_functions(&mut self, mut answer: &[u8], catalog: &mut Catalog) {
        if self.gone.len() >= MAX_GONE {
            self.gone.clear();
        }
        for (index, key) in self.asked.drain(..).enumerate() {
            let found = match postcard::take_from_bytes::<Option<RubyFunction>>(answer) {
                Ok((found, rest)) => {
                    answer = rest;
                    found
                }
                // What had no room in the answer is asked for again.
                Err(_) if index > 0 => return,
                Err(_) => None,
            };
            let Some(RubyFunction {
                name,
                file,
                first_line,
                lines,
                entry,
            }) = found
            else {
                self.gone.insert(key);
                continue;
            };
            let function =
                RuntimeFunction::new(Role::Language, &name).defined_at(&file, first_line);
            let function = Some(catalog.function(function));
            catalog.add_body(
                key,
                Bytecode {
                    function,
                    lines,
                    entry,
                },
            );
        }
    }
}

impl Session for Ruby {
    fn begin(&mut self, notes: Option<Notes<'_>>, _: &mut Catalog) {
        if let (
            Some(Notes {
                hints: Some(hints),
                program,
                ..
            }),
            Ok(layout),
        ) = (notes, self.layout)
        {
            hints.teach(program, LAYOUT_HINT, Hop::of_word(probe::hint(layout)));
        }
    }

    /// The JIT's code calls no other of its own, and has nothing on the stack but what it has pushed.
    fn leave(&mut self, frame: &GeneratedFrame, out: &mut Interleaver) -> Result<Departure, Query> {
        let CallerFrame { sp, fp, .. } = frame.at;
        let slots = (0..MAX_PUSHED).map(|it| sp.wrapping_add(8 * it));
        let mut words = slots.map_while(|slot| Some((slot, frame.word(slot)?)));
        let found = words.find(|it| self.vm.code.contains(&it.1));
        let Some((slot, pc)) = found.filter(|_| self.layout.is_ok()) else {
            return Ok(Departure::NotMine);
        };
        self.vm.name_generated(frame.depth, out);
        let has_record = fp == slot.wrapping_sub(8);
        Ok(Departure::ToNative(CallerFrame {
            pc,
            sp: slot.wrapping_add(8),
            fp: frame.word(fp).filter(|_| has_record).unwrap_or(fp),
        }))
    }

    fn interleave(&mut self, sample: &Walked<'_>, out: &mut Interleaver) -> Result<(), Query> {
        if let Err(lack) = self.layout {
            self.vm.lacks(lack, sample, out);
            return Ok(());
        }
        out.wants_preview = true;
        let is_ours = |it: (u64, &[u8])| matches!(it.0, tag::FRAME | tag::END);
        let Some(notes) = sample.notes.filter(|it| it.iter().any(is_ours)) else {
            let known = || sample.stack_pointers.iter().take(sample.frames.len());
            let (low, high) = (known().next(), known().max());
            let high = high.map_or(0, |it| {
                it.saturating_add(NEAR_TOP[usize::from(!sample.is_whole)])
            });
            return self
                .vm
                .place_unnoted(sample, low.map_or(0, |&it| it)..high, out);
        };
        self.take_steps(notes, &mut out.catalog)?;
        self.vm
            .place(sample, notes.iter().any(|it| it.0 == tag::END), out);
        Ok(())
    }

    fn learn(&mut self, _: Query, result: Option<&[u8]>, time: u64, catalog: &mut Catalog) {
        match result {
            _ if self.asked.is_empty() => self.vm.learn_polls(result, time),
            None if !self.has_answered => self.layout = Err(Lack::NoAccess),
            _ => self.learn_functions(result.unwrap_or_default(), catalog),
        }
        self.has_answered |= result.is_some();
    }
}
