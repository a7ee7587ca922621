//! What the unwinder asks Ruby's inspector, and what that says.

use serde::{Deserialize, Serialize};
use unspool_bpf::hints::HASH;

use crate::catalog::LineMap;

/// The most functions in one question.
pub const MAX_ASKED: usize = 128;

/// What tells one function from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    /// The addresses of its instructions' object and of its method's entry. It may lack either.
    pub iseq: u64,
    pub method: u64,
    /// That of the instructions, or else of the entry.
    pub mark: u64,
}

/// Mixes words as the probe does.
pub fn mark_of(words: impl IntoIterator<Item = u64>) -> u64 {
    (words.into_iter()).fold(0, |mark, word| (mark ^ word).wrapping_mul(HASH))
}

#[derive(Debug, Serialize, Deserialize)]
pub enum RubyQuery {
    /// It comes first, since a [`Vm`](crate::vm::Vm) asks for polls with a 0.
    Polls,
    /// Answered with a row of optional [`RubyFunction`]s, for as many as have room.
    Functions(Vec<Identity>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RubyFunction {
    pub name: Vec<u8>,
    pub file: Vec<u8>,
    pub first_line: u32,
    /// By the word that a frame's counter is at.
    pub lines: LineMap,
    /// The address of a C function, or 0.
    pub entry: u64,
}
