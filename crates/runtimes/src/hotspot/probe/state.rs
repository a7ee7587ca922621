//! What the probe has found of the thread so far.

use unspool_bpf::probe::*;

use super::layout::{BUILD_WORDS, MEMBER_MASK, Member};
use crate::recent::Recent;

/// The most bytes of one stack or chunk that are searched.
pub const MAX_SEARCHED: u64 = 1 << 20;

/// Where in the window each thing is read to, and its size.
pub const WORDS: u64 = 0;
pub const WORDS_SIZE: u64 = 1024;
pub const HEADER: u64 = 1024;
pub const HEADER_SIZE: u64 = 512;
pub const NOTED: Recent = Recent(1536);
pub const SEGMENTS: u64 = 2048;
pub const SEGMENTS_SIZE: u64 = 2048;

variables! {
    pub BUILD[BUILD_WORDS],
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

pub fn offset(member: Member) -> Value {
    let (word, shift) = member.place();
    (BUILD.after(word) >> shift) & MEMBER_MASK
}

pub fn is_code(address: impl Into<Value>) -> Condition {
    (address.into() - CODE_START).below(CODE_SIZE)
}

/// Leaves the function if an address has just had its turn, or no more notes are allowed.
pub fn only_once(code: &mut Assembler, address: Var) {
    code.finish_if(NOTES_LEFT.equals(0), 0);
    NOTED.only_once(code, address);
}
