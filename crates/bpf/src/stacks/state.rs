//! What the program keeps for each CPU. No program is entered again while it runs there.

use crate::asm::{Assembler, Compare, Kept, STATE, Size, Value, variables};
use crate::kernel::{TASK_THREAD, of_task};
use crate::payload::fact;

/// The start of the memory with the hints.
pub const HINTS: Kept = Kept(3);
/// The word of it with the room in this CPU's ring.
pub const ROOM: Kept = Kept(4);
/// The array of the events that carry payloads, or the start of the iterator buffer.
pub const OUTPUTS: Kept = Kept(5);

variables! {
    /// The bytes of the record so far.
    pub(super) USED,
    THREAD,
}

/// What is remembered of a thread: its number, its stack's mapping, and its Go runtime.
pub mod memo {
    pub const OWNER: i16 = 0;
    pub const MAPPING_START: i16 = 1;
    pub const MAPPING_END: i16 = 2;
    pub const GO_THREAD: i16 = 3;
}

const MEMOS: u64 = 1024;
const MEMO_SIZE: u64 = 32;
/// Every offset into the record, and every size, is masked to this for the verifier.
pub const OFFSET_MASK: u64 = 0xffff;
/// The record's facts start here, and its flags are just before.
const RECORD: u64 = 8 * fact::WORD.index as u64;
/// Holds the part of the stack that a walk is at.
const WINDOW: u64 = RECORD + 2 * (OFFSET_MASK + 1) + 64;
pub const WINDOW_SIZE: u64 = 2 << 10;
const FIRST_MEMO: u64 = WINDOW + 2 * WINDOW_SIZE;
/// Each probe has a word for each memo.
const PROBE_WORDS: u64 = FIRST_MEMO + MEMOS * MEMO_SIZE;

pub fn size(probes: usize) -> usize {
    (PROBE_WORDS + 8 * MEMOS * probes as u64) as usize
}

pub fn probe_word(probe: u64) -> Value {
    STATE + (PROBE_WORDS + 8 * MEMOS * probe) + (THREAD & (MEMOS - 1)) * 8
}

/// One of the words of the [hints](crate::hints) that are not hints.
pub fn shared(word: u64) -> Value {
    (Value::from(HINTS) + 8 * word).word(0)
}

/// 4 KiB to read into. The walk is done with them when the probes run.
pub fn window() -> Value {
    STATE + WINDOW
}

/// The present thread's memo.
pub fn memo() -> Value {
    STATE + FIRST_MEMO + (THREAD & (MEMOS - 1)) * MEMO_SIZE
}

/// Makes that the sampled thread's, and empties it if it was another's.
pub fn open_memo(code: &mut Assembler) {
    code.set(
        THREAD,
        (fact::PROGRAM & !u64::from(u32::MAX)) | of_task(TASK_THREAD),
    );
    code.when(memo().word(memo::OWNER).differs(THREAD), |code| {
        code.store(Size::U64, memo(), 8 * memo::OWNER, THREAD);
        for word in [memo::MAPPING_END, memo::GO_THREAD] {
            code.store(Size::U64, memo(), 8 * word, 0);
        }
    });
}

pub fn record() -> Value {
    STATE + RECORD
}

/// Where the record goes on.
pub fn record_end() -> Value {
    record() + (USED & (OFFSET_MASK & !7))
}
