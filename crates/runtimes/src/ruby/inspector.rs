//! Answering questions from the memory of a process that has Ruby.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::heap::Heap;
use super::layout::RubyLayout;
use super::talk::RubyQuery;
use super::threads::RubyThreads;
use crate::runtime::BoxedInspector;
use crate::vm::Poller;
use crate::{Exports, Inspector, MAX_ANSWER, Rest};

/// How often the runtime's variables are searched, in case it has yet to set them.
const SEARCHES: usize = 8;

struct RubyInspector<'a> {
    poller: Poller<RubyThreads<'a>>,
    /// The addresses of the file's variables that have first values, and of the others.
    data: Range<u64>,
    zeroed: Range<u64>,
    searches: Range<usize>,
}

pub fn start<'a>(
    file: &Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    let moved = |it: Range<u64>| it.start.wrapping_add(bias)..it.end.wrapping_add(bias);
    let heap = Heap {
        memory,
        layout: RubyLayout::of(file)?,
        vm: None,
        symbols: None,
    };
    Some(Box::new(RubyInspector {
        poller: Poller::new(RubyThreads::new(heap)),
        data: moved(file.section(".data")?),
        zeroed: moved(
            file.find("ruby_current_vm_ptr")
                .or_else(|| file.section(".bss"))?,
        ),
        searches: 0..SEARCHES,
    }))
}

impl Inspector for RubyInspector<'_> {
    fn answer(&mut self, question: &[u8]) -> Option<Vec<u8>> {
        let (question, heap) = (
            postcard::from_bytes(question).ok()?,
            &mut self.poller.threads.heap,
        );
        let needs_vm = matches!(question, RubyQuery::Polls) || heap.layout.shapes != 0;
        if (heap.symbols.is_none() || needs_vm && heap.vm.is_none())
            && self.searches.next().is_some()
        {
            heap.find_symbols(&self.data);
            if needs_vm {
                heap.find_vm(&self.zeroed);
            }
        }
        let RubyQuery::Functions(identities) = question else {
            return self.poller.answer();
        };
        let mut answer = Vec::new();
        // No function takes half of an answer.
        for identity in identities {
            if answer.len() < MAX_ANSWER / 2 {
                answer = postcard::to_extend(&heap.function(identity), answer).ok()?;
            }
        }
        Some(answer)
    }

    fn prepare(&mut self) -> Option<Rest> {
        self.poller.go_on()
    }
}
