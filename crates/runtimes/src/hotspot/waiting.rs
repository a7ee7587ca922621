//! What the stacks of waiting threads will be asked about.
//!
//! A wait is sampled as it ends, and many end only with their process. Its memory is then gone, so
//! the answers have to be ready.

use rustc_hash::FxHashMap;

use super::structs::{Layout, Memory};
use super::talk::Question;

const MAX_THREADS: u64 = 1 << 16;
const MAX_STACK: u64 = 256 << 10;
/// The return address into the last Java frame is just below its stack pointer.
const BELOW: u64 = 32;
/// Where an interpreter's frame has its method.
const METHOD: u64 = 24;

/// The stack pointer with which each thread last left Java.
#[derive(Default)]
pub struct Waiting(FxHashMap<u64, u64>);

impl Waiting {
    /// The likely questions on the threads that have come to another place since the last time.
    /// `is_code` tells an address in the code cache.
    pub fn news(
        &mut self,
        memory: Memory<'_>,
        layout: &Layout,
        is_code: impl Fn(u64) -> bool,
    ) -> Option<Vec<Question>> {
        let list = memory.word(layout.threads, 0)?;
        let count = memory
            .number(list, layout.threads_length, 4)?
            .min(MAX_THREADS);
        let threads = memory.bytes(memory.word(list, layout.threads_data)?, 8 * count as usize)?;
        let (before, mut questions) = (std::mem::take(&mut self.0), Vec::new());
        for thread in threads
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
        {
            let sp = memory
                .word(thread, layout.anchor + layout.anchor_sp)
                .unwrap_or(0);
            self.0.insert(thread, sp);
            if sp > BELOW && before.get(&thread) != Some(&sp) {
                add_stack(
                    memory,
                    layout,
                    (thread, sp - BELOW),
                    &is_code,
                    &mut questions,
                );
            }
        }
        Some(questions)
    }
}

fn add_stack(
    memory: Memory<'_>,
    layout: &Layout,
    (thread, start): (u64, u64),
    is_code: impl Fn(u64) -> bool,
    questions: &mut Vec<Question>,
) -> Option<()> {
    let length = memory
        .word(thread, layout.stack_base)?
        .checked_sub(start)?
        .min(MAX_STACK);
    let stack = memory.bytes(start, length as usize)?;
    let words = Vec::from_iter(stack.as_chunks().0.iter().copied().map(u64::from_le_bytes));
    let method = |fp: u64| {
        Some(Question::Method(*words.get(
            (fp.checked_sub(start)?.checked_sub(METHOD)? / 8) as usize,
        )?))
    };
    questions.extend(method(
        memory.word(thread, layout.anchor + layout.anchor_fp)?,
    ));
    // Every frame has its caller's frame pointer just below its return address.
    for pair in words.windows(2).filter(|pair| is_code(pair[1])) {
        questions.push(Question::Spot(pair[1], true, None));
        questions.extend(method(pair[0]));
    }
    Some(())
}
