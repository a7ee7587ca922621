//! What a walk starts from.

use super::memory::Piece;
use crate::arch::Arch;

/// A thread's state at a sample.
#[derive(Clone, Copy, Debug)]
pub struct ThreadState<'a> {
    /// The process's architecture.
    pub arch: Arch,
    /// Which registers `registers` holds, by perf's numbers.
    pub register_mask: u64,
    /// One little-endian value for each set bit of the mask, lowest first.
    pub registers: &'a [[u8; 8]],
    /// The bytes from the stack pointer up, or those among which the pieces lie.
    pub stack: &'a [u8],
    /// How many bytes were asked for. Fewer mean that the kernel met a page that it could not read.
    pub stack_room: usize,
    /// The frames that the kernel found through frame pointers, if any, starting with the sample's.
    pub chain: &'a [[u8; 8]],
    /// Whether the thread took it itself, always at the same place, rather than being interrupted.
    pub is_voluntary: bool,
    /// Set if the stacks came in pieces.
    pub collected: Option<Collected<'a>>,
}

/// What is known of stacks that came in pieces.
#[derive(Clone, Copy, Debug)]
pub struct Collected<'a> {
    /// The pieces, [arranged](Piece::arrange).
    pub pieces: &'a [Piece],
    /// Where the stack that was sampled ends.
    pub top: u64,
    /// Whether readable parts were left out.
    pub is_partial: bool,
    /// Whether the address space is to [learn](crate::AddressSpace::learn) of the frames.
    pub wants_shapes: bool,
    /// The runtime's records, if the thread is one of Go's.
    pub go: Option<GoThread>,
    /// The next few instructions of a 64-bit x86 thread, or nothing.
    pub code: &'a [u8],
}

/// Where a thread of a Go program left its stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct GoThread {
    /// The bounds of its goroutine's stack, or zeros.
    pub low: u64,
    pub high: u64,
    /// The goroutine's registers when it last left that stack.
    pub sp: u64,
    pub pc: u64,
    pub link: u64,
    pub fp: u64,
    /// Where the system stack was left.
    pub system_sp: u64,
}

impl GoThread {
    pub(super) fn holds(&self, address: u64) -> bool {
        (self.low..self.high).contains(&address)
    }
}
