//! What the probe is told.

use unspool_bpf::hints::{Hints, Hop};

use super::layout::{Build, Member};

/// A block starts at a multiple of this, with its length and whether it is used. Its blob follows.
pub const SEGMENT: u64 = 64;
pub const IS_BLOB: u64 = 1 << 62;
/// The hint of a segment that is not worth a search.
pub const IS_STRAY: u64 = 2;

/// The addresses under which the hints are kept. No code is there.
pub const CODE_HINT: u64 = 18;
pub const INTERPRETER_HINT: u64 = 20;
/// The words of the build have this and the next.
pub const BUILD_HINT: u64 = 22;

/// What the unwinder tells the program of one JVM.
#[derive(Clone, Copy)]
pub struct Lessons<'a> {
    /// Where they go.
    pub hints: &'a Hints,
    /// BPF's number for the JVM.
    pub program: u64,
    /// Its structures.
    pub build: Build,
}

impl Lessons<'_> {
    fn teach(&self, address: u64, word: u64) {
        self.hints.teach(self.program, address, Hop::of_word(word));
    }

    /// Gives the build, the bounds of all generated code, and those of the interpreter.
    pub fn layout(&self, all: &std::ops::Range<u64>, interpreter: &std::ops::Range<u64>) {
        (BUILD_HINT..)
            .zip(self.build.0)
            .for_each(|(hint, word)| self.teach(hint, word));
        for (hint, range, shift) in [(CODE_HINT, all, 16), (INTERPRETER_HINT, interpreter, 4)] {
            let size = range.end.saturating_sub(range.start) >> shift;
            self.teach(hint, size << 48 | range.start);
        }
    }

    /// Has an address passed over, or no longer.
    pub fn stray(&self, address: u64, is_stray: bool) {
        self.teach(
            IS_BLOB | (address / SEGMENT),
            IS_STRAY * u64::from(is_stray),
        );
    }

    /// Says which blob holds an address. The compilation is 0 unless the unwinder knows it.
    pub fn blob(&self, address: u64, start: u64, compilation: u32) {
        // A segment's hint has the way back to its block, and the compilation that the unwinder knows.
        let distance = (address & !(SEGMENT - 1))
            .wrapping_sub(start.wrapping_sub(self.build.get(Member::BlockHeader)));
        let word = u64::from(compilation) << 32 | u64::from(distance as u32) | 1;
        self.teach(IS_BLOB | (address / SEGMENT), word);
    }
}
