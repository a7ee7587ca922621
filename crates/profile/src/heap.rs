//! Which blocks were live at the peak, and which were never freed.

use std::time::Duration;

use unspool_symbolize::Function;

use crate::profile::Sample;
use crate::{Amount, Heap, Memory, Profile, TooManyStacks};

/// The first time at which the most bytes were live.
fn peak_time(blocks: &[Sample]) -> u64 {
    let sorted = |time: fn(&Sample) -> u64| {
        let mut all = Vec::from_iter(blocks.iter().map(|it| (time(it), it.weight)));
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
    const LIBRARIES: [&str; 4] = ["libasan.so", "liblsan.so", "libtsan.so", "libclang_rt."];
    const WHOLE: [&str; 5] = [
        "malloc",
        "calloc",
        "realloc",
        "posix_memalign",
        "aligned_alloc",
    ];
    const STARTS: [&str; 20] = [
        "__asan::",
        "__lsan::",
        "__msan::",
        "__tsan::",
        "__sanitizer::",
        "__interceptor_",
        "___interceptor_",
        "operator new",
        "std::__new_allocator<",
        "__gnu_cxx::new_allocator<",
        "std::allocator<",
        "std::allocator_traits<",
        "std::__1::__libcpp_",
        "__rust_",
        "__rdl_",
        "alloc::alloc::",
        "alloc::raw_vec::",
        "std::sys::alloc::",
        "std::alloc::System",
        "std::alloc::__default_lib_allocator",
    ];
    let name = function
        .name
        .trim_start_matches('<')
        .trim_start_matches("__rustc::");
    // `__rust_begin_short_backtrace` and `__rust_try` have the program's own code below them.
    let is_known = STARTS.iter().any(|it| name.starts_with(it))
        && (!name.starts_with("__rust_") || name.contains("alloc"));
    is_known
        || WHOLE.contains(&name.trim_start_matches("__wrap_"))
        || LIBRARIES.iter().any(|it| library.starts_with(it))
}

impl Profile {
    /// Sums up the heap, and marks the blocks of one measure. With `Allocated` it marks the leaks.
    pub(crate) fn mark_blocks(&mut self, measure: Memory) {
        let peak = peak_time(&self.samples);
        let mut amounts = [Amount::default(); 3];
        for block in &mut self.samples {
            let is_in = [
                true,
                (block.time..block.until).contains(&peak),
                block.is_live,
            ];
            (amounts.iter_mut().zip(is_in).filter(|it| it.1))
                .for_each(|(sum, _)| *sum += block.amount());
            block.is_live = is_in[if measure == Memory::Peak { 1 } else { 2 }];
        }
        self.summary.heap = Some(Heap {
            measure,
            amounts,
            peak_time: Duration::from_nanos(peak),
        });
    }

    /// Has a block count for the code that asked `new` or a collection for it.
    pub(crate) fn hide_allocators(&mut self) -> Result<(), TooManyStacks> {
        let functions = (0..).zip(&self.names().functions);
        let hidden = Vec::from_iter(
            functions.map(|(number, it)| is_allocator(it, self.library_name(number))),
        );
        self.reshape(|new, caller, site| {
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
        let block = |(time, until, weight)| Sample {
            time,
            until,
            weight,
            ..Sample::default()
        };
        let blocks = [(1, 5, 100), (5, 9, 90), (7, 8, 20), (9, 12, 110)];
        assert_eq!(peak_time(&blocks.map(block)), 7);
    }
}
