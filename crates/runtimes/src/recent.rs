//! The addresses that a probe has just noted. Most come again and again in a recursion.

use unspool_bpf::probe::*;

const BITS: u64 = 6;

/// A table of 512 bytes, at this place in the probe's window.
pub struct Recent(pub u64);

impl Recent {
    pub fn clear(&self, code: &mut Assembler) {
        code.set_result(window() + self.0);
        for index in 0..1 << BITS {
            code.store(Size::U64, RESULT, 8 * index, 0);
        }
    }

    /// Leaves the function if an address has just had its turn.
    pub fn only_once(&self, code: &mut Assembler, address: Var) {
        code.set_result(window() + self.0 + ((address * HASH) >> (64 - BITS)) * 8);
        code.finish_if(RESULT.word(0).equals(address), 0);
        code.store(Size::U64, RESULT, 0, address);
    }
}
