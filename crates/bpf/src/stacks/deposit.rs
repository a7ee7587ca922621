//! Sending a record from a program that may sleep, and so cannot write to a ring.

use super::limits::MAX_COPY;
use super::state::{OFFSET_MASK, OUTPUTS, USED, record};
use crate::asm::{Assembler, Compare, Size, Value, helper, variables};
use crate::payload::{HEADER, fact};
use crate::thread_states::{entry, word};

variables! {
    /// The bytes that the buffer holds.
    pub DEPOSITED,
    /// The wait's start as its entry has it.
    pub OPENED,
    pub IDS[3],
}

/// Appends the record to the iterator buffer, as the kernel would write it to a ring with an id of 0.
pub fn deposit(code: &mut Assembler) {
    const SAMPLE_IN_KERNEL: u64 = 9 | 1 << 32;
    // A thread that has woken may since have run a program that is not to be read.
    code.finish_if(entry(word::SINCE).differs(OPENED), 1);
    let (start, size) = (|| record() - HEADER, || USED + HEADER);
    let fields: [Value; 5] = [
        size() << 48 | SAMPLE_IN_KERNEL,
        0.into(),
        IDS << 32 | IDS >> 32,
        fact::ARRIVED.into(),
        0.into(),
    ];
    for (offset, value) in (0..).step_by(8).zip(fields) {
        code.store(Size::U64, start(), offset, value);
    }
    code.store(Size::U32, record(), -8, USED + 4);
    let to = Value::from(OUTPUTS) + (DEPOSITED & (MAX_COPY - 1));
    helper!(code, ReadKernel, to, size() & OFFSET_MASK, start());
    code.set(DEPOSITED, DEPOSITED + size());
}
