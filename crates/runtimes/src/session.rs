//! A runtime in one process, and what the unwinder gives it.

use unspool_bpf::hints::{Hints, Specifics};
use unspool_unwind::{Departure, Generated, Piece};

use crate::catalog::Catalog;
use crate::interleaver::Interleaver;

/// The session has a [query](Session::query) to be run first.
#[derive(Clone, Copy, Debug)]
pub struct Pending;

/// Something that a session needs from outside.
#[derive(Clone, Debug)]
pub enum Query {
    /// The answer of the process's [inspector](crate::Inspector).
    Inspect {
        /// What is sent to it.
        question: Vec<u8>,
        /// Whether more are likely to follow, for things that may soon be gone.
        is_pressing: bool,
    },
    /// The text of the source file at this path.
    Source(Vec<u8>),
}

/// A sample whose native stack has been walked.
#[derive(Clone, Copy)]
pub struct Walked<'a> {
    /// Innermost first.
    pub frames: &'a [u64],
    /// For each of them, or 0.
    pub stack_pointers: &'a [u64],
    /// Whether the last has no caller.
    pub is_whole: bool,
    /// What BPF has read of an interpreter, unless the stack was copied.
    pub notes: Option<Notes<'a>>,
    /// Whether an address is in generated code, if the process has run any.
    pub is_generated: Option<&'a dyn Fn(u64) -> bool>,
    /// Where the process's C library keeps each thread's values, if its file tells.
    pub specifics: Option<Specifics>,
}

/// The notes of one payload.
#[derive(Clone, Copy)]
pub struct Notes<'a> {
    /// In order, each with its tag for an address.
    pub pieces: &'a [Piece],
    /// What they lie in.
    pub bytes: &'a [u8],
    /// BPF's number for the process's program.
    pub program: u64,
    /// Where BPF learns what need not be sent again.
    pub hints: Option<&'a Hints>,
}

impl<'a> Notes<'a> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &'a [u8])> + Clone + use<'a> {
        let bytes = self.bytes;
        self.pieces.iter().filter_map(move |piece| {
            let rest = bytes.get(piece.offset as usize..)?;
            Some((piece.address, rest.get(..piece.len as usize)?))
        })
    }
}

/// A runtime in one process.
pub trait Session {
    /// Starts on a sample, or starts on it again.
    fn begin(&mut self, _notes: Option<Notes<'_>>, _catalog: &mut Catalog) {}

    /// Finds the caller of a frame in generated code, and adds what that frame stands for.
    fn leave(
        &mut self,
        frame: &dyn Generated,
        interleaver: &mut Interleaver,
    ) -> Result<Departure, Pending>;

    /// Adds the frames that lie between the native ones.
    fn interleave(
        &mut self,
        _sample: &Walked<'_>,
        _interleaver: &mut Interleaver,
    ) -> Result<(), Pending> {
        Ok(())
    }

    /// What it needs, after it has said [`Pending`].
    fn query(&self) -> Option<Query>;

    /// Takes the result of that query, as of `time`. It asks for the same thing only once.
    fn learn(&mut self, result: Option<&[u8]>, time: u64, catalog: &mut Catalog);
}
