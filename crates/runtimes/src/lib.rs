//! What is particular to each language's runtime, behind one interface.
//!
//! A [`Runtime`] recognises its file, and then has a [`Session`] with each process that runs it. A
//! session adds frames to the [`Interleaver`], which interleaves them into the native stack. It does no I/O: it
//! leaves an [`Query`], and the sample is tried again. [`jit`] serves any runtime that writes perf's files.
//!
//! All input is controlled by the profiled program.
//!
//! Internal to Unspool: its interface may change in any release.

mod advice;
mod catalog;
mod exports;
mod hotspot;
mod interleaver;
pub mod jit;
pub mod python;
mod v8;

use std::fs::File;
use std::os::unix::fs::FileExt;

use unspool_bpf::hints::Hints;
use unspool_capture::Function;
use unspool_unwind::{Departure, Generated, Piece};

pub use advice::advice_for_unnamed;
pub use catalog::Catalog;
pub use exports::{Exports, Segments};
pub use interleaver::Interleaver;

/// Every runtime.
pub const ALL: &[&dyn Runtime] = &[
    &python::CPython,
    &python::LinkedIn,
    &hotspot::HotSpot,
    &v8::V8,
];

/// One implementation of a language.
pub trait Runtime: Sync {
    /// A way to start sessions, if this ELF file is the runtime's.
    fn recognise(&self, _file: &Exports<'_>) -> Option<Starter> {
        None
    }

    /// The name of its file, if that must be known before generated code can be walked.
    fn library(&self) -> Option<&'static str> {
        None
    }

    /// A variable and the words to put before its value, for a command that Unspool starts.
    fn environment(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// In a process of its own: what answers [`Query::Inspect`], if `library` is the runtime's.
    /// `bias` is what the process adds to that file's addresses.
    fn inspect(
        &self,
        _library: &Exports<'_>,
        _bias: u64,
        _memory: &dyn FileExt,
    ) -> Option<Box<dyn Inspector>> {
        None
    }

    /// The function that a name in a perf map or a jitdump stands for, if it has the runtime's form.
    fn function_of<'a>(&self, _name: &'a [u8]) -> Option<Function<'a>> {
        None
    }

    /// Whether a native function shows that its file, which has this name, is the runtime's.
    fn is_own(&self, file_name: &str, function: &str) -> bool;

    /// Whether a function of that file is of no interest beside the language's frames.
    /// `leads_to_language` says that one of those lies further in.
    fn is_plumbing(&self, function: &str, leads_to_language: bool) -> bool;
}

/// Starts a session with a process, given what that adds to the addresses of the runtime's file.
pub type Starter = Box<dyn Fn(u64) -> Box<dyn Session> + Send>;

/// An ELF file that is a runtime's.
pub struct Recognised(Segments, Starter);

impl Recognised {
    /// None if the file is of no runtime.
    pub fn of(file: &File) -> Option<Self> {
        let exports = Exports::of(file)?;
        let starter = ALL.iter().find_map(|runtime| runtime.recognise(&exports))?;
        Some(Self(exports.segments(), starter))
    }

    /// Starts a session with a process that has the file's code at `offset` mapped at `start`.
    pub fn start(&self, start: u64, offset: u64) -> Option<Box<dyn Session>> {
        self.0.bias(start, offset).map(&self.1)
    }
}

/// What reads the memory of one process.
pub trait Inspector {
    /// Answers a session's question.
    fn answer(&mut self, memory: &dyn FileExt, question: &[u8]) -> Option<Vec<u8>>;

    /// Reads what may be asked for when the process is gone, and says whether to do so again later.
    fn prepare(&mut self, memory: &dyn FileExt) -> bool;
}

/// The longest answer of an [`Inspector`].
pub const MAX_ANSWER: usize = 128 << 10;

/// The session has an [query](Session::query) to be run first.
#[derive(Clone, Copy, Debug)]
pub struct Pending;

/// Something that a session needs from outside.
#[derive(Clone, Debug)]
pub enum Query {
    /// The answer of the process's [`Inspector`] to this.
    Inspect(Vec<u8>),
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
    pub specifics: Option<python::Specifics>,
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
    fn iter(&self) -> impl Iterator<Item = (u64, &'a [u8])> + Clone + use<'a> {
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
        _frame: &dyn Generated,
        _interleaver: &mut Interleaver,
    ) -> Result<Departure, Pending> {
        Ok(Departure::NotMine)
    }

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

    /// Whether more queries are likely to follow, for things that may soon be gone.
    fn is_pressing(&self) -> bool {
        true
    }

    /// Takes the result of that query, as of `time`. It asks for the same thing only once.
    fn learn(&mut self, result: Option<&[u8]>, time: u64, catalog: &mut Catalog);
}

/// The function that a name in a perf map or a jitdump stands for.
pub fn function_of(name: &[u8]) -> Function<'_> {
    let known = ALL.iter().find_map(|runtime| runtime.function_of(name));
    known.unwrap_or(Function::new(unspool_capture::Role::Generated, name))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
