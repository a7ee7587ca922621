//! Reading the threads of the main ractor, where there is no BPF.

use std::os::unix::fs::FileExt;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::{MAX_ADDRESSES, Role};

use super::heap::{Heap, MAIN_THREAD, is_pointer};
use super::layout::{body, context, frame, memo};
use super::talk::{Identity, RubyFunction};
use crate::bytes::word;
use crate::memory::{Memory, linked};
use crate::polling::MAX_THREADS;
use crate::tasks::TaskFrame;
use crate::vm::{Pages, RawFrame, Threads};

/// Past so many functions or methods, all are read again.
const MAX_KNOWN: usize = 1 << 15;

pub struct RubyThreads<'a> {
    pub heap: Heap<'a>,
    functions: FxHashMap<Identity, RubyFunction>,
    /// The addresses that have been methods' entries. Naming a frame checks that again.
    methods: FxHashSet<u64>,
}

impl<'a> RubyThreads<'a> {
    pub fn new(heap: Heap<'a>) -> Self {
        Self {
            heap,
            functions: FxHashMap::default(),
            methods: FxHashSet::default(),
        }
    }

    fn as_method(&mut self, object: u64) -> Option<u64> {
        if !is_pointer(object) || self.methods.contains(&object) {
            return Some(object).filter(|&it| is_pointer(it));
        }
        let [flags, displaced] = self.heap.memory.words(object)?;
        let method = if flags & memo::KIND == memo::SPECIALS {
            displaced
        } else {
            object
        };
        self.heap.entry(method)?;
        if self.methods.len() == MAX_KNOWN {
            self.methods.clear();
        }
        self.methods.insert(method);
        Some(method)
    }

    /// The entry of the method that an environment is in.
    fn method(&mut self, stack: &dyn FileExt, mut environment: u64) -> Option<u64> {
        for _ in 0..frame::MAX_SCOPES {
            let [object, outer, flags] = stack.words(environment.checked_sub(16)?)?;
            if let found @ Some(_) = self.as_method(object) {
                return found;
            }
            environment = Some(outer & !3).filter(|_| flags & frame::IS_LOCAL == 0)?;
        }
        None
    }
}

impl Threads for RubyThreads<'_> {
    fn list(&mut self) -> Option<Vec<(u64, u64)>> {
        let (heap, Some(vm)) = (self.heap, self.heap.vm) else {
            return Some(Vec::new());
        };
        // They start with the links of a ring, whose head is no thread.
        let main = heap.memory.word(vm, MAIN_THREAD)?;
        let next = |it| heap.memory.word(it, 0).filter(|&it| it != main);
        let contexts = linked(Some(main), MAX_THREADS, next).filter_map(|it| heap.context_of(it));
        let with_anchor = |it| Some((heap.memory.word(it, heap.layout.stack_top)?, it));
        Some(contexts.filter_map(with_anchor).collect())
    }

    fn frames(&mut self, state: u64) -> Option<Vec<RawFrame>> {
        let (memory, size) = (self.heap.memory, self.heap.layout.frame_size as usize);
        let words: [u64; 3] = memory.words(state)?;
        let end = words[context::STACK].checked_add(words[context::STACK_WORDS].checked_mul(8)?)?;
        let length = usize::try_from(end.checked_sub(words[context::FRAME])?).ok()?;
        (length <= MAX_ADDRESSES * size).then_some(())?;
        let (controls, pages) = (
            memory.bytes(words[context::FRAME], length)?,
            Pages::of(memory),
        );
        let (stack, mut frames): (&dyn FileExt, _) = (&pages, Vec::new());
        for control in controls.chunks(size) {
            let (place, address) = (
                word(control, frame::PC)?,
                word(control, frame::ENVIRONMENT)?,
            );
            let flags = stack.word(address, 0).unwrap_or(0);
            let iseq = match flags & frame::KIND {
                frame::DUMMY | frame::C_BLOCK => continue,
                frame::TOP if place == 0 => continue,
                frame::C_FUNCTION => 0,
                _ => word(control, frame::ISEQ)?,
            };
            frames.push(RawFrame {
                address,
                function: [iseq, self.method(stack, address).unwrap_or(0)],
                place,
                ends_group: flags & frame::FINISHES != 0,
            });
        }
        Some(frames)
    }

    fn name(&mut self, frame: &RawFrame) -> Option<(TaskFrame, u64)> {
        let identity = self.heap.identify(frame.function[0], frame.function[1])?;
        if !self.functions.contains_key(&identity) {
            if self.functions.len() == MAX_KNOWN {
                self.functions.clear();
            }
            self.functions
                .insert(identity, self.heap.function(identity)?);
        }
        let function = self.functions.get(&identity)?;
        let start = self
            .heap
            .body(identity.iseq)
            .map_or(0, |it| it.1[body::INSTRUCTIONS]);
        let counter = u32::try_from(frame.place.wrapping_sub(start) / 8).unwrap_or(u32::MAX);
        let named = TaskFrame::Named {
            role: Role::Language as u8,
            name: function.name.clone(),
            file: function.file.clone(),
            first_line: function.first_line,
            line: function.lines.at(counter),
        };
        Some((named, function.entry))
    }
}
