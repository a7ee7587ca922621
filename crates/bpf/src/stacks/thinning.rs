//! Taking fewer and heavier samples while a CPU has too many.
//!
//! One in 2^[`LEVEL`] is taken. The level depends only on what came before, so no share is biased.
//! Events are taken one from each run of that length, which also keeps their sum true.

use super::state::ROOM;
use crate::asm::{Assembler, Compare, RESULT, Value, Var, helper, variables};

variables! {
    LEVEL,
    WINDOW_START,
    TAKEN,
    /// The samples taken since the ring came to its last quarter.
    PRESSED,
    /// The length of the run, how much of it is left, and how much is left after the chosen event.
    pub RUN,
    LEFT,
    CHOSEN,
}

/// In that quarter, the rate is halved after each 2^6 samples.
const PRESSURE_BITS: u64 = 6;
const MAX_PRESSURE: u64 = 15;

/// How many samples a CPU takes.
pub struct Budget {
    /// In nanoseconds.
    pub window: Value,
    pub samples: u64,
    pub highest_level: u64,
}

pub fn level() -> Value {
    LEVEL & 31
}

/// The level that is added while the unwinder is behind, so that a burst does not overflow the ring.
fn pressure() -> Value {
    (PRESSED >> PRESSURE_BITS) & MAX_PRESSURE
}

/// Leaves the program unless this event is the one that stands for its [`RUN`].
pub fn choose_from_run(code: &mut Assembler) {
    let length = || Value::from(1) << (level() + pressure());
    // The end of a flood cuts a run short. Each of its events has had the same chance.
    code.when(LEFT.equals(0) | length().below(RUN), |code| {
        code.set(RUN, length());
        code.set(LEFT, RUN);
        helper!(code, Random);
        code.set(CHOSEN, RESULT & (RUN - 1));
    });
    code.set(LEFT, LEFT - 1);
    code.finish_if(LEFT.differs(CHOSEN), 0);
}

/// Ends the pressure once the ring has room again.
pub fn vent(code: &mut Assembler) {
    code.when(Value::from(ROOM).word(0).differs(0), |code| {
        code.set(PRESSED, 0)
    });
}

/// Counts a sample that has been weighed already.
pub fn press(code: &mut Assembler) {
    code.set(PRESSED, PRESSED + 1);
    code.lower(PRESSED, MAX_PRESSURE << PRESSURE_BITS);
}

impl Budget {
    /// Lowers the level after a calm window.
    pub fn relax(&self, code: &mut Assembler, now: Var) {
        code.when((now - WINDOW_START).at_least(self.window.clone()), |code| {
            code.when(TAKEN.below(self.samples / 2) & LEVEL.differs(0), |code| {
                code.set(LEVEL, LEVEL - 1);
            });
            let was_idle = (now - WINDOW_START).at_least(self.window.clone() * 2);
            code.when(was_idle | TAKEN.below(self.samples / 16), |code| {
                code.set(LEVEL, 0)
            });
            code.set(WINDOW_START, now);
            code.set(TAKEN, 0);
        });
    }

    /// Counts a sample that has been weighed already.
    pub fn spend(&self, code: &mut Assembler) {
        code.set(TAKEN, TAKEN + 1);
        code.when(
            TAKEN.at_least(self.samples) & LEVEL.below(self.highest_level),
            |code| {
                code.set(LEVEL, LEVEL + 1);
                code.set(TAKEN, self.samples * 3 / 4);
            },
        );
    }
}
