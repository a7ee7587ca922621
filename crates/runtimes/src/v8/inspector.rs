//! Answering questions from the memory of a process that has V8.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use super::code::{CodeSpace, Compiled};
use super::functions::{Described, Functions, bytecode_of, shared_of};
use super::heap::Heap;
use super::layout::{JsLayout, is_object, slot};
use super::positions::BytecodeSizes;
use super::talk::{Callee, JsQuery, MAX_ASKED, Place, Sighting, Spot, URL_PART};
use crate::bytes::words;
use crate::memory::Memory;
use crate::runtime::BoxedInspector;
use crate::{Exports, Inspector, MAX_ANSWER, Rest};

/// Frames that are this near are taken to be on one stack. V8 uses 1 MiB of the main one.
const STACK_BITS: u32 = 20;
const MAX_STACKS: usize = 256;
/// A waiting thread's frames are sought this far below the lowest that has been met.
const BELOW: u64 = 16 << 10;

struct JsInspector<'a> {
    memory: &'a dyn FileExt,
    layout: JsLayout,
    functions: Functions,
    code: CodeSpace<'a>,
    /// If waits are recorded: the lowest and the highest frame that has been met on each stack.
    stacks: BTreeMap<u64, (u64, u64)>,
    has_waits: bool,
}

pub fn start<'a>(
    file: &Exports<'a>,
    _: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    let (layout, file) = (JsLayout::of(file)?, file.clone());
    let sizes = move || {
        // Later versions do not export the table.
        let table = file.find("_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE");
        let mut tables = table
            .map(|it| it.start)
            .into_iter()
            .chain(file.search(BytecodeSizes::START));
        tables.find_map(|it| BytecodeSizes::new(&file.bytes::<768>(it)?))
    };
    Some(Box::new(JsInspector {
        memory,
        layout,
        functions: Functions::default(),
        code: CodeSpace::new(Box::new(sizes)),
        stacks: BTreeMap::new(),
        has_waits: true,
    }))
}

impl Inspector for JsInspector<'_> {
    fn answer(&mut self, question: &[u8]) -> Option<Vec<u8>> {
        match postcard::from_bytes(question).ok()? {
            JsQuery::Spots {
                sightings,
                sampled,
                has_waits,
            } => {
                self.has_waits = has_waits;
                let mut answer = Vec::new();
                for sighting in sightings.iter().take(MAX_ASKED) {
                    self.note_stack(sighting.frame_pointer);
                    let spot = postcard::to_stdvec(&self.spot(sighting, sampled)).ok()?;
                    match answer.len() + spot.len() <= MAX_ANSWER {
                        true => answer.extend(spot),
                        false if answer.is_empty() => return postcard::to_stdvec(&Spot::Gone).ok(),
                        false => break,
                    }
                }
                Some(answer)
            }
            JsQuery::MapUrl(script, from) => {
                let rest = self.functions.map_url(script).as_bytes().get(from..)?;
                postcard::to_stdvec(&rest[..rest.len().min(URL_PART)]).ok()
            }
        }
    }

    /// A wait is sampled as it ends, and many end only with their process.
    fn prepare(&mut self) -> Option<Rest> {
        let heap = Heap(self.memory, &self.layout);
        for &(lowest, highest) in self.stacks.values() {
            let start = lowest.saturating_sub(BELOW);
            let stack = heap.some_bytes(start, (highest - start + BELOW) as usize);
            let words = Vec::from_iter(words(&stack));
            let mut last_record = (0, 0);
            for (frame, fp) in words.windows(4).zip((start + slot::FUNCTION..).step_by(8)) {
                let &[function, context, link, pc] = frame else {
                    continue;
                };
                if link.wrapping_sub(fp) >= 1 << STACK_BITS {
                    continue;
                }
                let (callees_link, return_address) =
                    std::mem::replace(&mut last_record, (link, pc));
                if callees_link == fp && is_object(function) && is_object(context) {
                    shared_of(heap, function).and_then(|it| self.functions.at(heap, it));
                    // An interpreter's frame has a small integer there.
                    if heap.number(fp - slot::BYTECODE_OFFSET, 0, 4) != Some(0)
                        || heap
                            .word(fp - slot::BYTECODE, 0)
                            .and_then(|it| heap.kind(it))
                            != Some(heap.kinds.bytecode)
                    {
                        let place = (return_address, true, None);
                        self.code.at(heap, &mut self.functions, place, |_| true);
                    }
                }
            }
        }
        self.has_waits.then_some(Rest::FOR_WAITS)
    }
}

impl JsInspector<'_> {
    fn note_stack(&mut self, fp: u64) {
        let has_room = self.stacks.len() < MAX_STACKS;
        if self.has_waits && has_room && (1 << STACK_BITS..1 << 48).contains(&fp) {
            let (lowest, highest) = self.stacks.entry(fp >> STACK_BITS).or_insert((fp, fp));
            (*lowest, *highest) = (fp.min(*lowest), fp.max(*highest));
        }
    }

    fn spot(&mut self, sighting: &Sighting, sampled: u64) -> Spot {
        let (heap, (callee, place)) = (Heap(self.memory, &self.layout), sighting.key);
        let functions = &mut self.functions;
        // What is at the function's address now counts only if the frame's bytecode or code bears it out.
        let mut present = None;
        let function: Option<Described> = match callee {
            Callee::None => None,
            Callee::Noted(identity) => {
                functions.noted(heap, identity, (sighting.function, sighting.shared))
            }
            Callee::Unnoted(function, bytecode) => {
                let shared = shared_of(heap, function);
                let was_there = |it: &Described| it.as_ref().is_none_or(|it| it.since() <= sampled);
                present = shared
                    .and_then(|it| functions.at(heap, it))
                    .filter(was_there);
                let is_its = shared.and_then(|it| bytecode_of(heap, it)) == Some(bytecode);
                let is_built_in = matches!(present, Some(None)) && place == Place::Unknown;
                let own = present.clone().filter(|_| is_its || is_built_in);
                own.or_else(|| {
                    functions
                        .by_bytecode(heap, bytecode)
                        .map(Some)
                        .filter(was_there)
                })
            }
        };
        let claimed = match callee {
            Callee::Noted(identity) => Some(identity.ids),
            _ => function
                .as_ref()
                .or(present.as_ref())
                .and_then(|it| Some(it.as_ref()?.ids)),
        };
        let mut is_its_code = false;
        if let Place::Code {
            pc,
            is_return,
            bytes,
        } = place
        {
            let is_of_claimed =
                |code: &Compiled| code.outer().is_none_or(|it| Some(it.ids) == claimed);
            let is_noted = matches!(callee, Callee::Noted(_));
            let fits = |code: &Compiled| !is_noted || is_of_claimed(code);
            let found = self.code.at(heap, functions, (pc, is_return, bytes), fits);
            is_its_code = found.is_some();
            let was_there = |code: &Compiled| {
                let is_lasting = code.outer().is_none_or(|it| it.since() == 0);
                is_of_claimed(code)
                    || !is_noted && is_lasting && (bytes.is_some() || code.since <= sampled)
            };
            match (found.filter(|it| was_there(it)), callee) {
                (Some(code), Callee::None) => {
                    let own = code
                        .bytecode()
                        .and_then(|it| functions.by_bytecode(heap, it));
                    return code.spot(pc, is_return, own.as_deref().filter(|it| it.since() == 0));
                }
                (Some(code), _) if function.is_some() || code.outer().is_some() => {
                    return code.spot(pc, is_return, function.flatten().as_deref());
                }
                _ => {}
            }
        }
        match (function, place) {
            (None, _) if callee != Callee::None => Spot::Gone,
            (None, _) if is_its_code => Spot::Stub,
            (None | Some(None), _) => Spot::Foreign,
            (Some(Some(function)), Place::Bytecode(offset)) => {
                let offset = i64::from(offset) + 1 - heap.bytecodes as i64;
                Spot::Scopes(vec![function.at_bytecode(offset)])
            }
            // Only a frame that is not optimized has its bytecode.
            (Some(Some(function)), _)
                if heap.kind(sighting.bytecode) == Some(heap.kinds.bytecode) =>
            {
                Spot::Scopes(vec![function.at(None)])
            }
            (Some(Some(function)), _) => Spot::Enclosing(function.at(None)),
        }
    }
}
