//! The ways out of the code that PHP generates: opcache's, and that of PCRE's regular expressions.

use unspool_unwind::{CallerFrame, Departure, GeneratedFrame};

/// The interpreter has built its frame by this many bytes from its start.
const PAST_PROLOGUE: u64 = 48;
/// PCRE's code keeps the address of its arguments in `rbp`, which is the fifth register that it saves.
const SAVED_BELOW: u64 = 40;
/// Those arguments are no further up the stack than this.
const MAX_LOCALS: u64 = 64 << 10;

/// None unless the frame is that of a regular expression.
pub fn leave_match(frame: &GeneratedFrame) -> Option<Departure> {
    let CallerFrame { sp, fp, .. } = frame.at;
    (fp.checked_sub(sp)? < MAX_LOCALS).then_some(())?;
    let [place, start, end] = [8, 16, 24].map(|it| frame.word(fp.checked_add(it)?));
    let subject = start?..=end?;
    let is_match = start? > 0 && subject.contains(&place?) && end? - start? < 1 << 31;
    is_match.then_some(Departure::Below {
        address: fp,
        fp_below: SAVED_BELOW,
    })
}

/// The interpreter jumps into opcache's code, which goes on in the interpreter's own frame.
pub fn leave_compiled(frame: &GeneratedFrame, interpreter: u64) -> Departure {
    Departure::Perhaps(CallerFrame {
        pc: interpreter.wrapping_add(PAST_PROLOGUE),
        ..frame.at
    })
}
