//! Which traced functions a thread is in. A jump or an exception leaves some without a word, so
//! this goes by where their frames lie.

use unspool_sys::preload::layout::{IS_TAIL_CALL, ON_OTHER_STACK};

use crate::sources::preload::Entry;

/// A call past this depth ends at the next one.
const MAX_DEPTH: usize = 1 << 20;
/// A function's own entry hook is called within so many bytes of its start.
const MAX_PROLOGUE: u64 = 1024;
/// Two places on other stacks are on the same one only if they are this close.
const MAX_OTHER_FRAME: u64 = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub entry: Entry,
    /// The stack pointer before the call. An inlined function has that of its host.
    pub top: u64,
}

#[derive(Clone, Default)]
pub(super) struct Nesting {
    pub calls: Vec<Call>,
}

fn is_other(sp: u64) -> bool {
    sp & ON_OTHER_STACK as u64 != 0
}

impl Call {
    /// Whether its frame is gone, now that `sp`'s stack is in use only from `bound` up.
    #[inline(always)]
    fn is_below(&self, bound: u64, sp: u64) -> bool {
        match (is_other(self.entry.sp), is_other(sp)) {
            (false, false) => self.top <= bound,
            (true, true) => bound.wrapping_sub(self.top) < MAX_OTHER_FRAME,
            // A handler or a coroutine runs within what started it, and ends when that goes on.
            (was_on_other, _) => was_on_other,
        }
    }
}

impl Nesting {
    #[inline(always)]
    fn live(&self, bound: u64, sp: u64) -> usize {
        let last = self.calls.iter().rposition(|it| !it.is_below(bound, sp));
        last.map_or(0, |at| at + 1)
    }

    /// The first of `depth` calls that has the same frame as the last.
    pub fn start_of_frame(&self, depth: usize) -> usize {
        let calls = &self.calls[..depth];
        let top = calls.last().map(|it| it.top);
        let other = calls.iter().rposition(|it| Some(it.top) != top);
        other.map_or(0, |at| at + 1)
    }

    /// How many calls are still running when this one begins.
    #[inline(always)]
    pub fn depth_before(&self, Call { entry, top }: &Call) -> usize {
        let live = self.live(top.wrapping_sub(1), entry.sp).min(MAX_DEPTH);
        if self.calls[..live].last().is_none_or(|it| it.top != *top) {
            return live;
        }
        // Those with the same frame are the hosts of an inlined function, or else ran there before.
        let first = self.start_of_frame(live);
        let Some(Call { entry: host, .. }) = self.calls[first..live].first() else {
            return live;
        };
        let starts_function = entry.pc.wrapping_sub(entry.function) < MAX_PROLOGUE
            && !(entry.function..entry.pc).contains(&host.pc);
        if starts_function || host.call_site != entry.call_site {
            return first;
        }
        let again = self.calls[first..live]
            .iter()
            .position(|it| it.entry.pc == entry.pc);
        again.map_or(live, |at| first + at)
    }

    /// How many are when this function has been left, and whether it is the next one.
    #[inline(always)]
    pub fn depth_after(&self, function: u64, sp: u64) -> (usize, bool) {
        let live = self.live(sp & !7, sp);
        if sp & IS_TAIL_CALL as u64 != 0 {
            return (
                live,
                self.calls
                    .get(live)
                    .is_some_and(|it| it.entry.function == function),
            );
        }
        let on_same_stack = self.calls[..live]
            .iter()
            .rev()
            .take_while(|it| is_other(it.entry.sp) == is_other(sp));
        // One that is not among them was entered before a gap, or before its coroutine last yielded.
        let above = on_same_stack
            .take(MAX_UNWOUND)
            .position(|it| it.entry.function == function);
        above.map_or((live, false), |above| (live - above - 1, true))
    }
}

/// The most calls, inlined or of unknown size, that one exit looks past.
const MAX_UNWOUND: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    fn call(function: u64, pc: u64, call_site: u32, top: u64) -> Call {
        let entry = Entry {
            function,
            pc,
            sp: top - 32,
            fp: 0,
            call_site,
        };
        Call { entry, top }
    }

    #[test]
    fn a_frame_in_the_place_of_another_ends_it_unless_it_is_inlined_there() {
        let calls = vec![
            call(0x1000, 0x1010, 1, 900),
            call(0x2000, 0x2010, 0x1050, 800),
        ];
        let nesting = Nesting { calls };
        for (next, depth) in [
            (call(0x3000, 0x3010, 0x2050, 704), 2),
            (call(0x3000, 0x2040, 0x1050, 800), 2),
            (call(0x1ff0, 0x2040, 0x1050, 800), 2),
            (call(0x2000, 0x2040, 0x1050, 800), 2),
            (call(0x2000, 0x2010, 0x1050, 800), 1),
            (call(0x3000, 0x3010, 0x1050, 800), 1),
            (call(0x9000, 0x3010, 0x1060, 800), 1),
        ] {
            assert_eq!(nesting.depth_before(&next), depth, "{next:x?}");
        }
    }

    #[test]
    fn an_exit_after_a_jump_out_of_a_recursion_is_of_the_outer_call() {
        let calls = vec![
            call(0x1000, 0x1010, 1, 832),
            call(0x1000, 0x1010, 0x1050, 800),
        ];
        let nesting = Nesting { calls };
        assert_eq!(nesting.depth_after(0x1000, 768), (1, true));
        assert_eq!(
            nesting.depth_after(0x1000, 800 | IS_TAIL_CALL as u64),
            (1, true)
        );
        assert_eq!(nesting.depth_after(0x1000, 800), (0, true));
        assert_eq!(nesting.depth_after(0x5000, 768), (2, false));
    }
}
