//! Sending as little of one stack as the unwinder needs.
//!
//! A small stack is simply copied. A large one is walked by hints. Where those fail, it is copied
//! until a slot comes that held a return address before, and from which hints lead to the stack's
//! end. That chain may start at a stale word, but nearly always joins the true one while the copy
//! lasts. If it does not, the unwinder misses a word and says so.

use super::bounds::{self, ALLOWANCE, BOTTOM, TOP};
use super::frame::SP;
use super::limits::{MAX_COPY, NEAR_TOP, SMALL_STACK};
use super::memory::look_up;
use super::record::{SENT, copy_until};
use super::walk::{HAS_ARRIVED, PASSED, follow, suppose_return_at};
use crate::asm::{Assembler, BREAK, CONTINUE, Compare, variables};
use crate::hints::{ANY, IS_STRETCH, STRETCH};
use crate::payload::fact::{FIRST_TOP, IS_PARTIAL, WANTS_HINTS};

/// This much is always copied, for rules that read more of the innermost frames than hints say.
const HEAD: u64 = 512;
/// When hints fail within this distance, all that they passed is copied too. They may have been
/// those of a library that is gone, and some rules need what the frames before them saved.
const DOUBTED: u64 = 16 << 10;
/// A chain starts at least this far before the copy's end.
const MARGIN: u64 = 4 << 10;
/// No chain is risked to spare less than the kernel would copy.
const WORTH_A_RISK: u64 = 64 << 10;
/// Enough for the registers that a frame's callee saved.
const SAVED: u64 = 256;

variables! {
    /// Whether the frame at hand is the sample's own, rather than just a stack pointer.
    pub IS_SAMPLED,
    END,
    /// The stretch that is tried next, and its slot.
    POSITION,
    SLOT,
    /// Where the last chain broke off. None that starts below can do better.
    BROKEN_AT,
}

/// Sends the stack that holds [`SP`].
pub fn gather(code: &mut Assembler) {
    code.call(("find_bounds", &bounds::find));
    code.when(IS_SAMPLED.differs(0), |code| code.set(FIRST_TOP, TOP));
    code.set(SENT, BOTTOM);
    code.set(END, TOP);
    code.lower(END, SP + ALLOWANCE);
    code.when((TOP - SP).above(SMALL_STACK), |code| {
        code.set(WANTS_HINTS, 1);
        code.call(("skip_by_hints", &skip_by_hints));
    });
    code.when(END.below(TOP), |code| code.set(IS_PARTIAL, 1));
    copy_until(code, END);
}

/// Leaves [`SENT`] and [`END`] around what has still to be copied.
fn skip_by_hints(code: &mut Assembler) {
    look_up(code, SLOT, ANY);
    code.finish_if(SLOT.equals(0), 0);
    code.set(HAS_ARRIVED, 0);
    code.when(IS_SAMPLED.differs(0), |code| {
        copy_until(code, SP + HEAD);
        follow(code);
        code.when((SP - BOTTOM).above(DOUBTED), |code| {
            code.set(IS_PARTIAL, 1);
            code.raise(SENT, (SP - SAVED) & !7);
            code.set(END, TOP);
            code.lower(END, SP + ALLOWANCE);
        });
    });
    code.when(HAS_ARRIVED.equals(0), |code| {
        code.set(BROKEN_AT, SP);
        code.set(POSITION, SP & !(STRETCH - 1));
        code.repeat(MAX_COPY / STRETCH, ("try_stretch", &try_stretch));
    });
    code.when(HAS_ARRIVED.differs(0), |code| {
        code.set(IS_PARTIAL, 1);
        code.raise(SENT, (SP - SAVED) & !7);
        code.set(END, TOP);
        code.when((TOP - SP).above(NEAR_TOP), |code| code.set(END, SP + SAVED));
    });
}

fn try_stretch(code: &mut Assembler) {
    code.finish_if((POSITION + WORTH_A_RISK).above(END), BREAK);
    look_up(
        code,
        SLOT,
        POSITION >> u64::from(STRETCH.ilog2()) | IS_STRETCH,
    );
    code.set(POSITION, POSITION + STRETCH);
    code.finish_if(!SLOT.within(BROKEN_AT, POSITION), CONTINUE);
    copy_until(code, SLOT + MARGIN);
    code.finish_if(SENT.below(SLOT + MARGIN), BREAK);
    suppose_return_at(code, SLOT);
    follow(code);
    code.when(PASSED.equals(0), |code| {
        code.set(HAS_ARRIVED, 0);
        code.finish(CONTINUE);
    });
    code.finish_if(HAS_ARRIVED.differs(0), BREAK);
    code.set(BROKEN_AT, SP);
}
