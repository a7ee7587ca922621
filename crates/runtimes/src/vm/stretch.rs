//! For a probe: reading down a stack that grows upward. A read costs more than its bytes do.

use unspool_bpf::probe::*;

/// It takes the upper half of the window.
const PLACE: u64 = 2048;
const SIZE: u64 = 2048;

variables! {
    /// The addresses that it holds.
    FIRST,
    END,
}

/// Forgets the last sample's.
pub fn clear(code: &mut Assembler) {
    code.set(END, 0);
}

/// As [`peek`], but has what lies before the address at hand for the next time. The words are 0 if they cannot be read.
pub fn peek_down(code: &mut Assembler, address: Var, words: u64) {
    let is_outside = address.below(FIRST) | (address + 8 * words).above(END);
    code.when(is_outside, |code| {
        code.set(END, address + 8 * words);
        // The page before may be missing.
        code.set(FIRST, address & !(PAGE - 1));
        code.raise(FIRST, END - (SIZE - 8));
        read_user(
            code,
            window() + PLACE,
            (END - FIRST) & (SIZE - 1),
            FIRST.into(),
        );
    });
    code.set_result(window() + PLACE + ((address - FIRST) & (SIZE - 8)));
    for index in 0..words as usize {
        code.set(peeked(index), RESULT.word(index as i16));
    }
}
