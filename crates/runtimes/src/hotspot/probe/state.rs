//! What the probe has found of the thread so far.

use unspool_bpf::probe::*;

use super::layout::{JvmMember, LAYOUTS, MEMBER_BITS, MEMBER_MASK, Offsets};

/// Without a hint, generated code is sought this near to the sample's own.
pub const NEAR: u64 = 1 << 30;
/// The most bytes of one stack or chunk that are searched.
pub const MAX_SEARCHED: u64 = 1 << 20;

/// Where in the window each thing is read to, and its size.
pub const WORDS: u64 = 0;
pub const WORDS_SIZE: u64 = 1024;
pub const HEADER: u64 = 1024;
pub const HEADER_SIZE: u64 = 512;
pub const NOTED: u64 = 1536;
pub const NOTED_BITS: u64 = 6;
pub const SEGMENTS: u64 = 2048;
pub const SEGMENTS_SIZE: u64 = 2048;

variables! {
    pub BUILD,
    pub THREAD,
    pub CODE_START,
    pub CODE_SIZE,
    /// The words that are left to search, and the first of them that the window has.
    pub AT,
    pub END,
    pub COPIED,
    pub NOTES_LEFT,
    /// The address of code, and the method, that are to be noted next.
    pub PC,
    pub METHOD,
}

pub fn offset(member: JvmMember) -> Value {
    ((BUILD >> (MEMBER_BITS * member as u64)) & MEMBER_MASK) * 4
}

pub fn of_layout(member: impl Fn(&Offsets) -> u64) -> Value {
    let [old, new] = LAYOUTS.each_ref().map(member);
    (BUILD & 1) * new.wrapping_sub(old) + old
}

pub fn is_code(address: impl Into<Value>) -> Condition {
    (address.into() - CODE_START).below(CODE_SIZE)
}

/// Leaves the function if an address has just had its turn, as most have in a recursion.
pub fn only_once(code: &mut Assembler, address: Var) {
    code.set_result(window() + NOTED + ((address * HASH) >> (64 - NOTED_BITS)) * 8);
    code.finish_if(RESULT.word(0).equals(address) | NOTES_LEFT.equals(0), 0);
    code.store(Size::U64, RESULT, 0, address);
}
