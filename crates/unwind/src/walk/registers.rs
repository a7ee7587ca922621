//! All the registers of one frame, by their DWARF numbers.

use super::snapshot::ThreadState;
use crate::arch::Isa;

const COUNT: usize = 33;

/// The registers that nearly every frame gets by with. One that is not known is 0.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CpuFrame {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, which is known only in an interrupted frame.
    pub link: u64,
    /// Whether `pc` is an instruction that has yet to run, rather than a return address.
    pub interrupted: bool,
}

impl CpuFrame {
    pub fn returning_to(pc: u64, sp: u64, fp: u64) -> Self {
        Self {
            pc,
            sp,
            fp,
            link: 0,
            interrupted: false,
        }
    }

    /// A call can be a function's last instruction, so a return address is looked up one byte back.
    #[inline(always)]
    pub fn instruction(&self) -> u64 {
        self.pc.wrapping_sub(u64::from(!self.interrupted))
    }
}

/// A register's value at the sample. A 32-bit process is sampled with 64-bit registers.
#[inline(always)]
pub(super) fn sampled<A: Isa>(snapshot: &ThreadState<'_>, number: u16) -> Option<u64> {
    let bit = 1u64 << A::PERF_NUMBERS.get(usize::from(number))?;
    let position = (snapshot.register_mask & (bit - 1)).count_ones() as usize;
    let value = u64::from_le_bytes(*snapshot.registers.get(position)?);
    (snapshot.register_mask & bit != 0).then_some(truncated::<A>(value))
}

#[inline(always)]
pub(super) fn truncated<A: Isa>(value: u64) -> u64 {
    value & u64::MAX >> (64 - 8 * A::WORD)
}

#[derive(Clone, Copy)]
pub(super) struct Registers {
    values: [u64; COUNT],
    known: u64,
}

impl Registers {
    pub const UNKNOWN: Self = Self {
        values: [0; COUNT],
        known: 0,
    };

    pub fn sampled<A: Isa>(snapshot: &ThreadState<'_>) -> Self {
        let mut registers = Self::UNKNOWN;
        for number in 0..A::PERF_NUMBERS.len() as u16 {
            registers.set(number, sampled::<A>(snapshot, number));
        }
        registers
    }

    pub fn of_frame<A: Isa>(frame: &CpuFrame) -> Self {
        let mut registers = Self::UNKNOWN;
        let link = A::LINK.map(|number| (number, frame.link));
        let pointers = [(A::PC, frame.pc), (A::SP, frame.sp), (A::FP, frame.fp)];
        for (number, value) in pointers.into_iter().chain(link) {
            registers.set(number, (value != 0).then_some(value));
        }
        registers
    }

    pub fn frame<A: Isa>(&self, interrupted: bool) -> CpuFrame {
        let value = |number| self.get(number).unwrap_or(0);
        let link = A::LINK.filter(|_| interrupted).map_or(0, value);
        CpuFrame {
            pc: value(A::PC),
            sp: value(A::SP),
            fp: value(A::FP),
            link,
            interrupted,
        }
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        let value = *self.values.get(usize::from(number))?;
        (self.known >> number & 1 != 0).then_some(value)
    }

    /// Numbers beyond the general registers are ignored.
    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }
}
