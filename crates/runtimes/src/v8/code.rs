//! The code that V8 has compiled, and which functions are at each of its instructions.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use unspool_sys::runtime::now;

use super::functions::{Described, Functions, JsFunction, bytecode_in};
use super::heap::Heap;
use super::layout::{is_object, smi};
use super::positions::{BytecodeSizes, Positions, SourcePosition};
use super::talk::{JsScope, Spot};
use super::translation;
use crate::bytes::{first_words, number};
use crate::memory::Memory;

/// Instructions start at a multiple of this.
const ALIGNMENT: u64 = 32;
/// The start of some code is sought in steps of a page, this far back.
const PAGE: u64 = 4096;
const MAX_CODE: u64 = 1 << 20;
/// Past so many bytes, all is read again.
const MAX_KEPT: usize = 128 << 20;
const MAX_INLINED: usize = 64;
const MAX_SAFEPOINTS: usize = 1 << 20;

/// Of a `Code`, and of an `InstructionStream`.
const INSTRUCTION_START: u64 = 40;
const STREAM_CODE: u64 = 8;
/// The kind of code, unless it is a function's.
const REG_EXP: u64 = 3;

struct Optimized {
    outer: Rc<JsFunction>,
    /// The first literals, which are functions.
    inlined: Vec<Option<Described>>,
    /// For each inlined call: where it is made, and the index of its function unless that is `outer`.
    calls: Vec<(SourcePosition, Option<usize>)>,
    positions: Positions,
    /// Where the calls of the deoptimizer start. They have no positions.
    exits: u64,
    /// Without positions: the safepoints, where each one's translation starts, and the translations.
    deopts: Option<(Vec<u8>, Vec<usize>, Vec<u8>)>,
}

enum Body {
    /// The address of its bytecode, and where the code for each offset in that starts.
    Baseline(u64, Vec<(u32, u32)>),
    Optimized(Box<Optimized>),
    RegExp,
    /// A copy of a built-in function.
    Other,
}

pub struct Compiled {
    start: u64,
    /// With the word before the first instruction, and the word after the last.
    bytes: Vec<u8>,
    /// It has been there at least since this time.
    pub since: u64,
    body: Body,
}

impl Optimized {
    fn read(heap: Heap<'_>, code: u64, end: u64, functions: &mut Functions) -> Option<Self> {
        let data = heap.elements(heap.field(code, heap.code_data)?)?;
        let at = |index: u64| data.get(index as usize).copied();
        let mut shared = at(heap.inlining_positions - 1)?;
        if heap.kind(shared)? == heap.kinds.shared_wrapper {
            shared = heap.field(shared, 8)?;
        }
        let literals = heap.elements(at(heap.literals)?)?;
        let count = usize::try_from(smi(at(1)?)?).ok()?;
        let inlined = literals
            .iter()
            .take(count)
            .map(|&it| functions.at(heap, it));
        let inlined = inlined.collect();
        let calls = heap.array(at(heap.inlining_positions)?, 1)?;
        let calls = calls.as_chunks::<16>().0.iter().filter_map(|it| {
            let [position, function] = first_words(it)?;
            Some((
                SourcePosition(position),
                usize::try_from(function as i32).ok(),
            ))
        });
        let table = heap.array(heap.field(code, heap.code_positions)?, 1)?;
        let deopts = || {
            let is_maglev = heap.number(code - 1, heap.code_flags, 1)? & 15 == heap.baseline + 1;
            (heap.major == 13 && is_maglev && table.is_empty()).then_some(())?;
            // Each entry has an offset in the bytecode, the start of its translation, and its exit.
            let entries = data
                .get(heap.inlining_positions as usize + 4..)?
                .chunks_exact(3);
            let starts = entries.map(|it| (it[1] >> 32) as usize).collect();
            let size = (16 * heap.number(end, 4, 4)? as usize + 16).min(MAX_SAFEPOINTS);
            Some((heap.some_bytes(end, size), starts, heap.array(at(0)?, 1)?))
        };
        Some(Self {
            outer: functions.at(heap, shared)??,
            inlined,
            calls: calls.collect(),
            positions: Positions::decode(&table, heap.major),
            exits: u64::try_from(smi(at(heap.inlining_positions + 1)?)?).unwrap_or(u64::MAX),
            deopts: deopts(),
        })
    }

    fn by_positions(&self, offset: u64) -> Option<Vec<JsScope>> {
        (offset < self.exits && self.positions.len() > 0).then_some(())?;
        // The table counts from -1, as that of bytecode does.
        let mut position = self.positions.at(offset as i64 - 1).unwrap_or_default();
        let mut scopes = Vec::new();
        while let Some(index) = position.inlining() {
            let &(call, function) = self
                .calls
                .get(index)
                .filter(|_| scopes.len() < MAX_INLINED)?;
            let function = match function {
                Some(index) => self.inlined.get(index)?.as_ref()?.as_ref(),
                None => Some(&self.outer),
            };
            scopes.extend(function.map(|it| it.at(position.offset())));
            position = call;
        }
        scopes.push(self.outer.at(position.offset()));
        Some(scopes)
    }

    fn by_translation(&self, offset: u64) -> Option<Vec<JsScope>> {
        let (safepoints, starts, all) = self.deopts.as_ref()?;
        let start = *starts.get(translation::deopt_index(safepoints, offset)? as usize)?;
        let frames = translation::frames(all, start)?;
        let (outermost, inner) = frames
            .split_first()
            .filter(|_| frames.len() <= MAX_INLINED)?;
        let scope = |&(bytecode, literal): &(i64, usize)| {
            Some(
                self.inlined
                    .get(literal)?
                    .as_ref()?
                    .as_ref()?
                    .at_bytecode(bytecode),
            )
        };
        let scopes = inner.iter().rev().map(scope);
        scopes
            .chain([Some(self.outer.at_bytecode(outermost.0))])
            .collect()
    }

    fn spot(&self, offset: u64, is_return: bool) -> Spot {
        let scopes = self.by_positions(offset - u64::from(is_return));
        match scopes.or_else(|| self.by_translation(offset).filter(|_| is_return)) {
            Some(scopes) => Spot::Scopes(scopes),
            None if self.calls.is_empty() => Spot::Scopes(vec![self.outer.at(None)]),
            None => Spot::Enclosing(self.outer.at(None)),
        }
    }
}

impl Compiled {
    fn holds(&self, instruction: u64) -> bool {
        instruction.wrapping_sub(self.start) < self.bytes.len() as u64 - 16
    }

    /// Whether it has either of the words around an address. The collector rewrites the pointers in code.
    fn has(&self, pc: u64, [before, after]: [u64; 2]) -> bool {
        let word = |offset| number(&self.bytes, pc - self.start + offset, 8);
        word(0) == Some(before) || word(8) == Some(after)
    }

    /// The function that it was optimized for.
    pub fn outer(&self) -> Option<&JsFunction> {
        match &self.body {
            Body::Optimized(it) => Some(&it.outer),
            _ => None,
        }
    }

    /// The address of the bytecode that it is a plain translation of.
    pub fn bytecode(&self) -> Option<u64> {
        match self.body {
            Body::Baseline(bytecode, _) => Some(bytecode),
            _ => None,
        }
    }

    /// What is at an address. Only optimized code knows its own function.
    pub fn spot(&self, pc: u64, is_return: bool, function: Option<&JsFunction>) -> Spot {
        let offset = pc - self.start;
        match (&self.body, function) {
            (Body::Optimized(it), _) => it.spot(offset, is_return),
            (Body::RegExp, _) => Spot::RegExp,
            (_, None) => Spot::Stub,
            (Body::Baseline(_, starts), Some(function)) if !starts.is_empty() => {
                let instruction = (offset - u64::from(is_return)) as u32;
                let before = &starts[..starts.partition_point(|it| it.0 <= instruction)];
                let bytecode = before.last().map_or(-1, |it| it.1.into());
                Spot::Scopes(vec![function.at_bytecode(bytecode)])
            }
            (_, Some(function)) => Spot::Scopes(vec![function.at(None)]),
        }
    }
}

type FindSizes<'a> = Box<dyn FnOnce() -> Option<BytecodeSizes> + 'a>;

pub struct CodeSpace<'a> {
    /// By their starts. They are kept when V8 has freed them, for the samples that are yet to be read.
    known: BTreeMap<u64, Rc<Compiled>>,
    kept: usize,
    /// Finding them takes longer than the first samples can wait.
    sizes: LazyCell<Option<BytecodeSizes>, FindSizes<'a>>,
}

/// The start of the code before an instruction, and its `Code`.
fn find_start(heap: Heap<'_>, instruction: u64) -> Option<(u64, u64)> {
    let last_page = instruction & !(PAGE - 1);
    for page in (0..MAX_CODE / PAGE).map_while(|back| last_page.checked_sub(back * PAGE)) {
        let first = page.checked_sub(heap.instructions)?;
        let bytes = heap.bytes(first, PAGE as usize).or_else(|| {
            // The page before may be missing.
            let rest = heap.bytes(page, (PAGE - heap.instructions) as usize)?;
            Some([vec![0; heap.instructions as usize], rest].concat())
        })?;
        let starts = (0..PAGE / ALIGNMENT).rev().map(|it| it * ALIGNMENT);
        let found = starts
            .filter(|it| page + it <= instruction)
            .find_map(|offset| {
                number(&bytes, offset, 8).filter(|&map| is_object(map))?;
                let code = number(&bytes, offset + STREAM_CODE, 8)?;
                (heap.field(code, INSTRUCTION_START)? == page + offset).then_some(())?;
                Some((page + offset, heap.if_kind(code, heap.kinds.code)?))
            });
        if found.is_some() {
            return found;
        }
    }
    None
}

impl<'a> CodeSpace<'a> {
    pub fn new(sizes: FindSizes<'a>) -> Self {
        Self {
            known: BTreeMap::new(),
            kept: 0,
            sizes: LazyCell::new(sizes),
        }
    }

    /// The code that held an address when these bytes were around it, or that holds it now.
    /// `fits` passes over a kept copy of other code.
    pub fn at(
        &mut self,
        heap: Heap<'_>,
        functions: &mut Functions,
        (pc, is_return, noted): (u64, bool, Option<[u64; 2]>),
        fits: impl Fn(&Compiled) -> bool,
    ) -> Option<Rc<Compiled>> {
        let instruction = pc
            .checked_sub(is_return.into())
            .filter(|&it| it < 1 << 48)?;
        let bytes = noted.or_else(|| first_words(&heap.bytes(pc.checked_sub(8)?, 16)?));
        let kept = self.known.range(..=instruction).next_back().map(|it| it.1);
        let kept = kept.filter(|it| it.holds(instruction) && fits(it)).cloned();
        let is_exact = |it: &Compiled, [before, after]: [u64; 2]| {
            it.has(pc, [before, !after]) && it.has(pc, [!before, after])
        };
        // Of a process that is gone, the copy is all that there is.
        if kept
            .as_ref()
            .is_some_and(|it| bytes.is_none_or(|bytes| is_exact(it, bytes)))
        {
            return kept;
        }
        let present = self.read(heap, functions, instruction);
        let mut both = present.into_iter().chain(kept);
        both.find(|it| it.holds(instruction) && bytes.is_some_and(|bytes| it.has(pc, bytes)))
    }

    fn read(
        &mut self,
        heap: Heap<'_>,
        functions: &mut Functions,
        instruction: u64,
    ) -> Option<Rc<Compiled>> {
        let (start, code) = find_start(heap, instruction)?;
        let size = heap
            .number(code - 1, heap.code_size, 4)
            .filter(|&it| it <= MAX_CODE)?;
        (instruction - start < size).then_some(())?;
        let bytes = heap.bytes(start - 8, size as usize + 16)?;
        let body = match heap.number(code - 1, heap.code_flags, 1)? & 15 {
            kind if kind == heap.baseline => {
                let bytecode = bytecode_in(heap, code)?;
                let starts = || {
                    let length = smi(heap.field(bytecode, 8)?)?.clamp(0, MAX_CODE as i32);
                    let bytecodes = heap.bytes(bytecode - 1 + heap.bytecodes, length as usize)?;
                    let table = heap.array(heap.field(code, heap.code_positions)?, 1)?;
                    self.sizes.as_ref()?.of_baseline(&bytecodes, &table)
                };
                Body::Baseline(bytecode, starts().unwrap_or_default())
            }
            kind if kind > heap.baseline => {
                Body::Optimized(Optimized::read(heap, code, start + size, functions)?.into())
            }
            kind if kind == REG_EXP + u64::from(heap.major >= 14) => Body::RegExp,
            _ => Body::Other,
        };
        // The collector may have been at work meanwhile.
        (heap.word(start - heap.instructions, STREAM_CODE)? == code).then_some(())?;
        // Its tables take about as much again.
        self.kept += 2 * bytes.len() + size_of::<Optimized>();
        if self.kept > MAX_KEPT {
            (self.known, self.kept) = Default::default();
        }
        let replaced = self.known.extract_if(start..start + size, |_, _| true);
        replaced.for_each(drop);
        let compiled = Rc::new(Compiled {
            start,
            bytes,
            since: now(),
            body,
        });
        self.known.insert(start, Rc::clone(&compiled));
        Some(compiled)
    }
}
