//! Which blocks were live at the peak, and which were never freed.

use std::time::Duration;

use unspool_languages::starts_with_any;
use unspool_symbolize::{Function, SourceFrame};

use crate::sample::StackSample;
use crate::{Amount, HeapMeasure, HeapSums, Profile, TooManyStacks};

/// The first time at which the most bytes were live, of those before `limit`.
pub(crate) fn peak_time(blocks: &[StackSample], limit: u64) -> u64 {
    let sorted = |time: fn(&StackSample) -> u64| {
        let single = blocks.iter().filter(|it| !it.is_sum && time(it) < limit);
        let mut all = Vec::from_iter(single.map(|it| (time(it), it.weight)));
        all.sort_unstable();
        all
    };
    let (mut ends, mut live, mut peak) = (sorted(|it| it.until).into_iter().peekable(), 0, (0, 0));
    for (time, weight) in sorted(|it| it.time) {
        while let Some((_, freed)) = ends.next_if(|it| it.0 <= time) {
            live -= i128::from(freed);
        }
        live += i128::from(weight);
        peak = if live > peak.0 { (live, time) } else { peak };
    }
    peak.1
}

/// Whether a function only passes a request on to the allocator.
fn is_allocator(function: &Function, library: &str) -> bool {
    // A sanitizer reports from within itself, and has no names there unless it is in the program.
    const LIBRARIES: &str = "libasan.so liblsan.so libtsan.so libclang_rt.";
    const SANITIZERS: &str =
        "__asan:: __lsan:: __msan:: __tsan:: __sanitizer:: __interceptor_ ___interceptor_";
    const C: &str = "malloc calloc realloc posix_memalign aligned_alloc";
    const CPP: &str = "std::__new_allocator< __gnu_cxx::new_allocator< std::allocator< \
        std::allocator_traits< std::__1::__libcpp_";
    const RUST: &str = "__rdl_ alloc::alloc:: alloc::raw_vec:: std::sys::alloc:: \
        std::alloc::System std::alloc::__default_lib_allocator";
    let name = function.name.trim_start_matches('<');
    let name = name.trim_start_matches("__rustc::");
    // `__rust_begin_short_backtrace` and `__rust_try` have the program's own code below them.
    name.starts_with("__rust_") && name.contains("alloc")
        || name.starts_with("operator new")
        || [SANITIZERS, CPP, RUST]
            .iter()
            .any(|it| starts_with_any(name, it))
        || C.split(' ')
            .any(|it| it == name.trim_start_matches("__wrap_"))
        || starts_with_any(library, LIBRARIES)
}

impl Profile {
    /// Sums up the heap, for a profile of one measure.
    pub(crate) fn sum_up_heap(&mut self, measure: HeapMeasure) -> HeapSums {
        let mut heap = HeapSums {
            measure,
            amounts: [Amount::default(); 3],
            peak_time: Duration::from_nanos(peak_time(&self.samples, u64::MAX)),
        };
        heap.amounts = HeapMeasure::ALL.map(|measure| {
            let blocks = self.samples.iter().filter(|it| heap.counts(it, measure));
            blocks.map(StackSample::amount).sum()
        });
        *self.summary.heap.insert(heap)
    }

    /// Has a block count for the code that asked `new` or a collection for it.
    pub(crate) fn hide_allocators(&mut self) -> Result<(), TooManyStacks> {
        let is_hidden = |(number, it)| is_allocator(it, self.library_name(number));
        let hidden = Vec::from_iter((0..).zip(&self.names().functions).map(is_hidden));
        let ends_hidden =
            |it: &[SourceFrame]| it.last().is_none_or(|it| hidden[it.function as usize]);
        let callers = self.nodes_at(ends_hidden).map(|(_, node)| node.parent);
        self.reshape(self.marked(callers), |new, caller, site| {
            let frames = new.code.names.at(site);
            let kept = frames.iter().rposition(|it| !hidden[it.function as usize]);
            new.child(caller, site, 0..kept.map_or(0, |last| last as u32 + 1))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_is_freed_as_another_comes_is_not_live_with_it() {
        let block = |(time, until, weight)| StackSample {
            time,
            until,
            weight,
            ..StackSample::default()
        };
        let blocks = [(1, 5, 100), (5, 9, 90), (7, 8, 20), (9, 12, 110)];
        assert_eq!(peak_time(&blocks.map(block), u64::MAX), 7);
    }
}
