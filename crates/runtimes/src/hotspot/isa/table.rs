//! What each instruction set provides, and the frames that are alike on all.

use unspool_unwind::Explorer;

use crate::hotspot::talk::WayOut;
use crate::hotspot::talk::Where::{self, AtFp};

/// A frame of the interpreter keeps its caller's stack pointer, since it grows into the caller's frame.
pub const INTERPRETED: WayOut = WayOut {
    pc: AtFp(8),
    sp: AtFp(-8),
    fp: AtFp(0),
};
pub const METHOD: Where = AtFp(-24);
/// Out of a frame that starts with its frame pointer and its return address.
pub const BY_RECORD: WayOut = WayOut {
    pc: AtFp(8),
    sp: Where::AboveFp(16),
    fp: AtFp(0),
};

/// The step, and where the method and its bytecode are.
pub type FrameState = (WayOut, Option<(Where, Option<Where>)>);

/// Each function takes some code and an offset in it.
pub struct Isa {
    /// The major versions that are known.
    pub versions: &'static [u64],
    /// Out of code that has yet to touch the stack.
    pub bare: WayOut,
    /// DWARF's number of the interpreter's register for its bytecode, and perf's of that for a method that it enters.
    pub bytecode: u16,
    pub method: usize,
    /// How many more words a frame of the interpreter has below its method than on x86-64.
    pub padding: u64,
    pub ends_with_call: fn(&[u8]) -> bool,
    /// In a compiled method from its entry on, whose frame has this size. None while that is built.
    pub in_prologue: fn(&[u8], usize, i64) -> Option<WayOut>,
    pub in_epilogue: fn(&[u8], usize, i64) -> Option<WayOut>,
    /// The bytes that compiled code has pushed for the call which returns to here.
    pub pushed: fn(&[u8]) -> i64,
    /// In a piece of the interpreter, of this major version. None while its frame is built.
    pub entering: fn(&[u8], usize, u64) -> Option<FrameState>,
    pub leaving: fn(&[u8], usize) -> Option<WayOut>,
    pub in_adapter: fn(&[u8], usize) -> Option<WayOut>,
    /// By following the instructions to their return.
    pub derive: fn(&mut Explorer, &[u8], usize) -> Option<WayOut>,
    /// Whether code starts as a return to a frame on the heap does.
    pub is_return_barrier: fn(&[u8]) -> bool,
    pub return_instruction: &'static [u8],
}
