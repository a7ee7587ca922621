//! Passing frames by the unwinder's hints, and sending only the words that it will need of each.

use super::bounds::{BOTTOM, TOP};
use super::frame::{AT, FP, LINK, SP};
use super::limits::{MAX_FRAMES, MAX_HOPS, NEAR_TOP};
use super::memory::{look_up, peek, peeked, read_user};
use super::record::{PAGE, SENT, keep_piece, lacks_room, make_room};
use super::state::{WINDOW_SIZE, record_end, window};
use crate::asm::{
    Assembler, BREAK, CONTINUE, Compare, Condition, RESULT, Size, Value, Var, variables,
};
use crate::hints::{Bits, Hop, kind};
use crate::kernel::IS_ARM;
use crate::payload::fact::WORD;

/// A read costs as much as copying 1 KiB, so after a frame as small as this a whole window is read.
const DENSE: u64 = 512;

variables! {
    /// How many frames [`follow`] passed, and whether that took it to the stack's end.
    pub PASSED,
    pub HAS_ARRIVED,
    HOP,
    HOPS_LEFT,
    FRAME_TOP,
    RETURN_SLOT,
    FP_SLOT,
    WINDOW_START,
    WINDOW_END,
}

pub fn begin(code: &mut Assembler) {
    code.set(HOPS_LEFT, MAX_HOPS);
}

/// Masks a return address's signature away.
fn address_mask() -> u64 {
    u64::MAX
        >> if IS_ARM {
            64 - u64::from(unspool_sys::runtime::address_bits())
        } else {
            0
        }
}

fn of_hop(Bits(shift, width): Bits) -> Value {
    (HOP >> shift) & ((1 << width) - 1)
}

fn is_of_kind(kind: u64) -> Condition {
    of_hop(Hop::KIND).equals(kind)
}

/// Sets a variable to the process's word at one of our addresses.
fn set_to_word(code: &mut Assembler, var: Var, address: Value) {
    // All ones, or the low half.
    let mask = Value::from(u64::MAX) >> ((WORD & 4) * 8);
    code.set(var, address.load(Size::U64, 0) & mask);
}

/// Goes from the frame at hand to its callers, for as long as there are hints.
pub fn follow(code: &mut Assembler) {
    code.set(PASSED, 0);
    code.set(HAS_ARRIVED, 0);
    code.set(WINDOW_END, 0);
    code.repeat(MAX_FRAMES + 1, ("hop", &hop));
}

fn hop(code: &mut Assembler) {
    look_up(code, HOP, AT);
    code.finish_if(HOP.equals(0) | HOPS_LEFT.equals(0), BREAK);
    let is_end = is_of_kind(kind::ROOT) | (TOP - SP).at_most(NEAR_TOP);
    code.when(is_end | PASSED.at_least(MAX_FRAMES), |code| {
        code.set(HAS_ARRIVED, 1);
        code.finish(BREAK);
    });
    code.set(HOPS_LEFT, HOPS_LEFT - 1);
    code.set(FRAME_TOP, SP);
    code.when(is_of_kind(kind::FROM_FP), |code| code.set(FRAME_TOP, FP));
    code.set(FRAME_TOP, FRAME_TOP + of_hop(Hop::SIZE) * WORD);
    code.finish_if(FRAME_TOP.below(SP) | FRAME_TOP.above(TOP), BREAK);
    if IS_ARM {
        code.when(is_of_kind(kind::LINK), |code| {
            code.set(AT, (LINK & address_mask()) - 1);
            code.set(LINK, 0);
            code.set(SP, FRAME_TOP);
            code.finish(CONTINUE);
        });
    }
    code.set(RETURN_SLOT, FRAME_TOP - of_hop(Hop::DEPTH) * WORD);
    code.set(FP_SLOT, RETURN_SLOT - of_hop(Hop::FP_BELOW) * WORD);
    // This is what keeps a false hint from reading anything but the stack.
    let is_inside = FP_SLOT.within(BOTTOM, TOP) & RETURN_SLOT.within(BOTTOM, TOP);
    code.finish_if(!is_inside | FRAME_TOP.equals(SP) | lacks_room(32), BREAK);
    let lacks_slots = || FP_SLOT.below(WINDOW_START) | RETURN_SLOT.at_least(WINDOW_END);
    code.when(lacks_slots(), move_window);
    code.finish_if(lacks_slots(), BREAK);

    make_room(code, 32);
    code.when(FP_SLOT.differs(RETURN_SLOT), |code| {
        read(code, FP, FP_SLOT);
        // Without frame pointers the register mostly holds something else.
        code.when(FP.within(BOTTOM, TOP), |code| send(code, FP_SLOT));
    });
    read(code, AT, RETURN_SLOT);
    send(code, RETURN_SLOT);
    code.set(AT, (AT & address_mask()) - 1);
    code.set(SP, FRAME_TOP);
    code.set(PASSED, PASSED + 1);
}

fn move_window(code: &mut Assembler) {
    code.set(WINDOW_START, FP_SLOT & !7);
    code.set(WINDOW_END, (RETURN_SLOT & !7) + 8);
    code.when((FRAME_TOP - SP).at_most(DENSE), |code| {
        // The next page may be missing.
        code.set(WINDOW_END, (RETURN_SLOT | (PAGE - 1)) + 1);
    });
    code.lower(WINDOW_END, WINDOW_START + WINDOW_SIZE);
    let length = (WINDOW_END - WINDOW_START) & (2 * WINDOW_SIZE - 1);
    read_user(code, window(), length, WINDOW_START.into());
    code.finish_if(RESULT.differs(0), BREAK);
}

fn in_window(slot: Var, alignment: u64) -> Value {
    window() + ((slot - WINDOW_START) & (WINDOW_SIZE - alignment))
}

fn read(code: &mut Assembler, var: Var, slot: Var) {
    set_to_word(code, var, in_window(slot, 4));
}

/// Sends a word of the window, unless it has been copied.
fn send(code: &mut Assembler, slot: Var) {
    code.when(slot.at_least(SENT), |code| {
        code.store(Size::U64, record_end(), 8, in_window(slot, 8).word(0));
        keep_piece(code, slot & !7, 8.into());
    });
}

/// Takes the word at `slot` for a return address, and makes its frame the one at hand. Goes on
/// with the loop that it is in if that cannot be done.
pub fn suppose_return_at(code: &mut Assembler, slot: Var) {
    peek(code, slot - WORD, 2);
    set_to_word(code, AT, peeked(0).address() + (WORD & 0xc));
    code.set(AT, (AT & address_mask()) - 1);
    // If the callee has a frame record, the frame pointer is just below.
    set_to_word(code, FP, peeked(0).address());
    code.set(SP, slot + WORD);
    if IS_ARM {
        // There a return address is not at its frame's top, but the caller's own record has a
        // known place in the caller's frame.
        look_up(code, HOP, AT);
        let record = (of_hop(Hop::SIZE) - of_hop(Hop::DEPTH) - of_hop(Hop::FP_BELOW)) * WORD;
        code.finish_if(!(FP - record.clone()).within(slot, TOP), CONTINUE);
        code.set(SP, FP - record);
    }
}
