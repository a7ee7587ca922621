//! Passing frames by the unwinder's hints, and sending only the words that it will need of each.

use super::kernel::IS_ARM;
use super::record::{keep_piece, lacks_room, peek, read_piece};
use super::state::{
    ADDRESS_MASK, AT, BOTTOM, FP, HINTS, HOPS_LEFT, LINK, OF_WALK, PEEKED, SENT, SP, TOP,
    record_end,
};
use super::{MAX_FRAMES, NEAR_TOP};
use crate::asm::{BREAK, CONTINUE, Code, Compare, Size, Value, Var, variables};
use crate::hints::{Bits, HASH, Hop, SET_BITS, SET_WORDS, kind};
use crate::parcel::fact::{PROGRAM, WORD};

variables! { OF_WALK;
    /// The hint that [`look_up`] found, or 0.
    pub HOP,
    /// How many frames [`follow`] passed, and whether that took it to the stack's end.
    pub PASSED,
    pub HAS_ARRIVED,
    KEY,
    SET,
    FRAME_TOP,
    SPAN_START,
    SPAN_SIZE,
}

fn of_hop(Bits(shift, width): Bits) -> Value {
    (HOP >> shift) & ((1 << width) - 1)
}

fn is_of_kind(kind: u64) -> crate::asm::Condition {
    of_hop(Hop::KIND).equals(kind)
}

pub fn look_up(code: &mut Code, address: impl Into<Value>) {
    let set_size = 8 * SET_WORDS;
    code.set(KEY, PROGRAM ^ address);
    code.set(SET, ((KEY * HASH) >> (64 - SET_BITS)) * set_size);
    let set = || Value::from(HINTS) + (SET & (((1 << SET_BITS) - 1) * set_size));
    code.set(HOP, 0);
    for entry in [2, 0] {
        code.when(set().word(entry).equals(KEY), |code| {
            code.set(HOP, set().word(entry + 1));
        });
    }
}

/// Sets a variable to the process's word at one of our addresses.
fn set_to_word(code: &mut Code, var: Var, address: Value) {
    code.set(var, address.load(Size::U64, 0));
    if !IS_ARM {
        code.when(WORD.equals(4), |code| {
            code.set(var, var & u64::from(u32::MAX))
        });
    }
}

/// Goes from the frame at hand to its callers, for as long as there are hints.
pub fn follow(code: &mut Code) {
    code.set(PASSED, 0);
    code.set(HAS_ARRIVED, 0);
    code.repeat(MAX_FRAMES + 1, ("hop", &hop));
}

fn hop(code: &mut Code) {
    look_up(code, AT);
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
            code.set(AT, (LINK & ADDRESS_MASK) - 1);
            code.set(LINK, 0);
            code.set(SP, FRAME_TOP);
            code.finish(CONTINUE);
        });
    }
    code.set(SPAN_START, FRAME_TOP - of_hop(Hop::DEPTH) * WORD);
    code.set(SPAN_SIZE, (of_hop(Hop::SPAN) * WORD + 7) & !7);
    // This is what keeps a false hint from reading anything but the stack.
    let is_inside = SPAN_START.within(BOTTOM, TOP) & (SPAN_START + SPAN_SIZE).at_most(TOP);
    code.finish_if(!is_inside | FRAME_TOP.equals(SP), BREAK);
    code.finish_if(lacks_room(SPAN_SIZE), BREAK);
    let has_failed = read_piece(code, SPAN_START, SPAN_SIZE);
    code.finish_if(has_failed, BREAK);

    let slot = |place| record_end() + 8 + ((of_hop(place) * WORD) & 0xfc);
    set_to_word(code, AT, slot(Hop::RETURN_PLACE));
    code.set(AT, (AT & ADDRESS_MASK) - 1);
    let saves_fp = of_hop(Hop::FP_PLACE).below(of_hop(Hop::SPAN));
    code.when(saves_fp, |code| set_to_word(code, FP, slot(Hop::FP_PLACE)));
    code.when((SPAN_START + SPAN_SIZE).above(SENT), |code| {
        keep_piece(code, SPAN_START, SPAN_SIZE);
    });
    code.set(SP, FRAME_TOP);
    code.set(PASSED, PASSED + 1);
}

/// Takes the word at `slot` for a return address, and makes its frame the one at hand. Goes on
/// with the loop that it is in if no hint is known for it.
pub fn suppose_return_at(code: &mut Code, slot: Var) {
    const LOWEST_CODE: u64 = 1 << 16;
    let has_failed = peek(code, slot - WORD, 2);
    code.finish_if(has_failed, BREAK);
    set_to_word(code, AT, PEEKED.address() + (WORD & 0xc));
    code.set(AT, (AT & ADDRESS_MASK) - 1);
    code.finish_if(AT.below(LOWEST_CODE) | AT.within(BOTTOM, TOP), CONTINUE);
    look_up(code, AT);
    code.finish_if(HOP.equals(0), CONTINUE);
    // If the callee has a frame record, the frame pointer is just below.
    set_to_word(code, FP, PEEKED.address());
    code.set(SP, slot + WORD);
    if IS_ARM {
        // There a return address is not at its frame's top, but the caller's own record has a
        // known place in the caller's frame.
        let record = (of_hop(Hop::SIZE) - of_hop(Hop::DEPTH)) * WORD;
        code.finish_if(!(FP - record.clone()).within(slot, TOP), CONTINUE);
        code.set(SP, FP - record);
    }
}
