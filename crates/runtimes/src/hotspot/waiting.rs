//! What the stacks of waiting threads will be asked about.
//!
//! A wait is sampled as it ends, and many end only with their process. Its memory is then gone, so
//! the answers have to be ready.

use rustc_hash::FxHashMap;

use super::structs::Vm;
use super::talk::JvmQuery;
use crate::bytes::words;
use crate::memory::Memory;

const MAX_STACK: u64 = 256 << 10;
/// The return address into the last Java frame is just below its stack pointer.
/// On aarch64 it is at the far end of the callee's frame.
const BELOW: u64 = if cfg!(target_arch = "aarch64") {
    1024
} else {
    32
};
/// Where an interpreter's frame has its method.
const METHOD: u64 = 24;

/// The stack pointer with which each thread last left Java.
#[derive(Default)]
pub struct Waiting(FxHashMap<u64, u64>);

impl Waiting {
    /// The likely questions on the threads that have come to another place since the last time.
    /// `is_code` tells an address in the code cache.
    pub fn news(&mut self, vm: Vm<'_>, is_code: impl Fn(u64) -> bool) -> Option<Vec<JvmQuery>> {
        let threads = vm.threads()?;
        let (before, mut questions) = (std::mem::take(&mut self.0), Vec::new());
        for thread in threads {
            let sp = vm.word(thread, vm.anchor + vm.anchor_sp).unwrap_or(0);
            self.0.insert(thread, sp);
            if sp > BELOW && before.get(&thread) != Some(&sp) {
                add_stack(vm, (thread, sp - BELOW), &is_code, &mut questions);
            }
        }
        Some(questions)
    }
}

fn add_stack(
    vm: Vm<'_>,
    (thread, start): (u64, u64),
    is_code: impl Fn(u64) -> bool,
    questions: &mut Vec<JvmQuery>,
) -> Option<()> {
    let length = vm.word(thread, vm.stack_base)?.checked_sub(start)?;
    let stack = vm.bytes(start, length.min(MAX_STACK) as usize)?;
    let words = Vec::from_iter(words(&stack));
    let method = |fp: u64| {
        let offset = fp.checked_sub(start)?.checked_sub(METHOD)?;
        Some(JvmQuery::Method(*words.get(offset as usize / 8)?))
    };
    questions.extend(method(vm.word(thread, vm.anchor + vm.anchor_fp)?));
    // Every frame has its caller's frame pointer just below its return address.
    for pair in words.windows(2).filter(|pair| is_code(pair[1])) {
        questions.push(JvmQuery::Spot((pair[1], true, None)));
        questions.extend(method(pair[0]));
    }
    Some(())
}
