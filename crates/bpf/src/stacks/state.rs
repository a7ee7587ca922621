//! What the program keeps for each CPU. No program is entered again while it runs there.

use crate::asm::{Block, Kept, STATE, Value, Var, variables};
use crate::payload::fact;

pub const TASK: Kept = Kept(2);
/// The start of the memory with the hints.
pub const HINTS: Kept = Kept(3);
/// The word of it with the room in this CPU's ring.
pub const ROOM: Kept = Kept(4);
/// The array of the events that carry payloads, or the start of the iterator buffer.
pub const BPF_OUTPUTS: Kept = Kept(5);

const PEEKED_WORDS: usize = 12;

variables! { Block::between(0, (RECORD - HEADER) as i16);
    /// The bytes of the record so far, and whether the ring has refused a part of the payload.
    pub USED,
    pub IS_LOST,
    /// The frame at hand. `AT` is its instruction, or the last byte of its call.
    pub SP,
    pub FP,
    pub LINK,
    pub AT,
    /// The bounds of the stack at hand. Nothing else is read by a hint.
    pub BOTTOM,
    pub TOP,
    /// How much of it may be copied without a hint.
    pub ALLOWANCE,
    /// The stack has been copied up to here.
    pub SENT,
    pub HOPS_LEFT,
    /// Masks a return address's signature away.
    pub ADDRESS_MASK,
    pub THREAD,
    /// The bits of all the thread's values of `pthread_setspecific`, as the search for Python saw them.
    pub SPECIFIC_BITS,
    /// Takes what is read of the process's own structures.
    pub PEEKED[PEEKED_WORDS],
    /// Each module's own variables.
    pub OF_RECORD{4},
    pub OF_WALK{10},
    pub OF_GATHER{8},
    pub OF_GO{6},
    pub OF_SWITCH{4},
    pub OF_THINNING{8},
    pub OF_WAITS{6},
    pub OF_PYTHON{23},
    pub OF_SCAN{7},
    pub OF_JAVA{24},
}

/// What is remembered of a thread: its number, its stack's mapping, its Go runtime, and that it is no JVM's.
pub mod memo {
    pub const OWNER: i16 = 0;
    pub const MAPPING_START: i16 = 1;
    pub const MAPPING_END: i16 = 2;
    pub const GO_THREAD: i16 = 3;
    pub const NOT_JAVA: i16 = 4;
}

const MEMOS: u64 = 1024;
const MEMO_SIZE: u64 = 64;
/// Every offset into the record, and every size, is masked to this for the verifier.
pub const OFFSET_MASK: u64 = 0xffff;
/// The record's facts start here, and its flags are just before.
const RECORD: u64 = fact::WORD.0 as u64;
/// What the kernel puts before a record's facts.
pub const HEADER: u64 = 48;
/// Holds the part of the stack that a walk is at.
const WINDOW: u64 = RECORD + 2 * (OFFSET_MASK + 1) + 64;
pub const WINDOW_SIZE: u64 = 2 << 10;
const FIRST_MEMO: u64 = WINDOW + 2 * WINDOW_SIZE;
pub const SIZE: u64 = FIRST_MEMO + MEMOS * MEMO_SIZE;

pub fn window() -> Value {
    STATE + WINDOW
}

/// The present thread's memo.
pub fn memo() -> Value {
    STATE + FIRST_MEMO + (THREAD & (MEMOS - 1)) * MEMO_SIZE
}

pub fn record() -> Value {
    STATE + RECORD
}

/// Where the record goes on.
pub fn record_end() -> Value {
    record() + (USED & (OFFSET_MASK & !7))
}

/// The `index`th word that was last peeked at.
pub const fn peeked(index: usize) -> Var {
    assert!(index < PEEKED_WORDS);
    PEEKED.after(index)
}
