//! The ways out of the code that PHP generates: opcache's, and that of PCRE's regular expressions.

use unspool_unwind::{CallerFrame, Departure, GeneratedFrame};

/// The interpreter has built its frame by this many bytes from its start.
const PAST_PROLOGUE: u64 = 48;
/// PCRE's code keeps the address of its arguments in `rbp`, which is the fifth register that it saves.
const SAVED_BELOW: u64 = 40;
const RDI: u16 = 5;
/// Those arguments are no further up the stack than this.
const MAX_LOCALS: u64 = 64 << 10;

/// None unless the frame is that of a regular expression.
pub fn leave_match(frame: &GeneratedFrame) -> Option<Departure> {
    let below = |address: u64, fp_below| {
        (address.checked_sub(frame.at.sp)? < MAX_LOCALS).then_some(())?;
        let [place, start, end] = [8, 16, 24].map(|it| frame.word(address.checked_add(it)?));
        let is_match = start? > 0 && (start?..=end?).contains(&place?) && end? - start? < 1 << 31;
        is_match.then_some(Departure::Below { address, fp_below })
    };
    // In the prologue they are still where the caller has put them.
    below(frame.at.fp, Some(SAVED_BELOW)).or_else(|| below((frame.register)(RDI)?, None))
}

/// The interpreter jumps into opcache's code, which goes on in the interpreter's own frame.
pub fn leave_compiled(frame: &GeneratedFrame, interpreter: u64) -> Departure {
    Departure::Perhaps(CallerFrame {
        pc: interpreter.wrapping_add(PAST_PROLOGUE),
        ..frame.at
    })
}
