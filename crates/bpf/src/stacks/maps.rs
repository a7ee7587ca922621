//! The maps through which programs take hints and send payloads.

use std::io;

use unspool_sys::bpf::Array;

use super::state::{self, HINTS, OUTPUTS, ROOM};
use super::user::Probe;
use crate::asm::{Assembler, RESULT, Value, helper};
use crate::hints::{ROOM_WORDS, ROOMS};

/// What the programs of one recording share.
#[derive(Debug)]
pub(crate) struct PayloadMaps {
    pub cpus: usize,
    pub hints: Array,
    pub outputs: Array,
    pub probes: Vec<Probe>,
}

impl PayloadMaps {
    pub fn states(&self, count: usize) -> io::Result<Array> {
        Array::new(state::size(self.probes.len()), count, 0)
    }

    /// Prepares a program to send payloads through the ring of its CPU.
    pub fn enter(&self, code: &mut Assembler, states: &Array) {
        self.enter_with(code, states, RESULT);
    }

    /// The same with the state of this number, in place of its CPU's.
    pub fn enter_with(&self, code: &mut Assembler, states: &Array, number: Value) {
        helper!(code, Cpu);
        let cpu = RESULT & (self.cpus.next_power_of_two() as u64 - 1);
        code.keep(HINTS, Value::contents(&self.hints));
        code.keep(
            ROOM,
            Value::contents(&self.hints) + 8 * ROOMS + cpu * (8 * ROOM_WORDS),
        );
        code.keep(OUTPUTS, Value::map(&self.outputs));
        code.use_state(states, number);
    }
}
