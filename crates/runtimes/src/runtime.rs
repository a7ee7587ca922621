//! What a runtime's module provides, and what the unwinder gives it.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use unspool_bpf::hints::{Hints, Specifics};
use unspool_bpf::probe::Probe;
use unspool_unwind::{Departure, GeneratedFrame, Guessed, Piece, Voucher};

use crate::catalog::Catalog;
use crate::exports::Exports;
use crate::interleaver::Interleaver;

/// One implementation of a language: what is known of it before any process is.
pub struct Runtime {
    /// The name of what it runs.
    pub language: &'static str,
    /// Its part of the BPF programs.
    pub probe: Probe,
    /// A part of its usual program's name, if the probe is loaded only for that, or at the first sign of the
    /// runtime. Its inspector must then find frames without the probe too.
    pub launcher: Option<&'static str>,
    /// A way to start sessions, if this ELF file is the runtime's.
    pub recognise: fn(&Exports<'_>) -> Option<Starter>,
    /// A part of its file's name, if that file must be known before generated code can be walked. Its first use loads the probe.
    pub library: Option<&'static str>,
    /// The extension of the source files that its sessions ask for. The broker gives no others.
    pub sources: Option<&'static str>,
    /// Whether its inspector tells of [tasks](crate::tasks).
    pub has_tasks: bool,
    /// Set if it has an inspector.
    pub inspect: Option<Inspect>,
}

/// Starts a session with a process, given what that adds to the addresses of the runtime's file.
pub type Starter = Box<dyn Fn(u64) -> Box<dyn Session> + Send>;

/// A runtime in one process. A JIT needs [`Self::leave`], and an interpreter [`Self::interleave`].
///
/// Either may return a [`Query`]. The sample is then tried again, after [`Self::learn`].
#[allow(unused_variables)]
pub trait Session {
    /// Before the walk of a sample's stack.
    fn begin(&mut self, notes: Option<Notes<'_>>, catalog: &mut Catalog) {}

    /// During it: finds the caller of a frame in generated code, and adds what that frame stands for.
    fn leave(&mut self, frame: &GeneratedFrame, out: &mut Interleaver) -> Result<Departure, Query> {
        Ok(Departure::NotMine)
    }

    /// Also during it: says what a frame without tables has at its frame pointer.
    fn vouch(&self, frame: &GeneratedFrame) -> Voucher {
        Voucher::None
    }

    /// Also during it: sees a frame that the walker has passed without tables.
    fn pass(&mut self, guessed: &Guessed<'_>) {}

    /// After it: adds the frames that lie between the native ones.
    fn interleave(&mut self, sample: &Walked<'_>, out: &mut Interleaver) -> Result<(), Query> {
        Ok(())
    }

    /// Takes the result of a query, as of `time`. It asks for the same thing only once.
    fn learn(&mut self, query: Query, result: Option<&[u8]>, time: u64, catalog: &mut Catalog) {}
}

/// Something that a session needs from outside.
#[derive(Clone, Debug)]
pub enum Query {
    /// The answer of the process's [inspector](Inspector).
    Inspect {
        /// What is sent to it.
        question: Vec<u8>,
        /// Whether more are likely to follow, for things that may soon be gone.
        is_pressing: bool,
    },
    /// The text of the source file at this path.
    Source(Vec<u8>),
    /// Nothing, but the next walk gets further.
    WalkAgain,
}

impl Query {
    /// A pressing question for the inspector.
    pub(crate) fn inspect(question: &impl serde::Serialize) -> Self {
        Self::Inspect {
            question: postcard::to_stdvec(question).unwrap_or_default(),
            is_pressing: true,
        }
    }

    /// One whose answer can wait.
    pub(crate) fn inspect_at_leisure(question: &impl serde::Serialize) -> Self {
        Self::Inspect {
            question: postcard::to_stdvec(question).unwrap_or_default(),
            is_pressing: false,
        }
    }
}

/// A sample whose native stack has been walked.
#[derive(Clone, Copy)]
pub struct Walked<'a> {
    /// Innermost first.
    pub frames: &'a [u64],
    /// For each of them, or 0.
    pub stack_pointers: &'a [u64],
    /// What has made the sample.
    pub cause: Cause,
    /// Whether the last has no caller.
    pub is_whole: bool,
    /// What BPF has read of an interpreter, unless the stack was copied.
    pub notes: Option<Notes<'a>>,
    /// Whether an address is in generated code, if the process has run any.
    pub is_generated: Option<&'a dyn Fn(u64) -> bool>,
    /// Where the process's C library keeps each thread's values, if its file tells.
    pub specifics: Option<Specifics>,
    /// The path of what is mapped at an address.
    pub path_at: &'a dyn Fn(u64) -> Option<&'a [u8]>,
}

/// Why a sample was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The clock has ticked while its thread ran.
    Tick,
    /// Its thread has waited until then.
    Wait,
    /// Anything else, for which frames of a nearby moment would not do.
    Other,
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
    /// Tells BPF whether the function with this key need be described again.
    pub(crate) fn acknowledge(&self, key: u64, is_known: bool) {
        if let Some(hints) = self.hints {
            hints.acknowledge(self.program, key, is_known);
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &'a [u8])> + Clone + use<'a> {
        let bytes = self.bytes;
        self.pieces.iter().filter_map(move |piece| {
            let rest = bytes.get(piece.offset as usize..)?;
            Some((piece.address, rest.get(..piece.len as usize)?))
        })
    }
}

/// Starts an inspector on a process's memory, if the file is the runtime's. The number is as for a [`Starter`].
pub type Inspect = for<'a> fn(&Exports<'a>, u64, &'a dyn FileExt) -> Option<BoxedInspector<'a>>;
pub type BoxedInspector<'a> = Box<dyn Inspector + 'a>;

/// For a runtime whose probe cannot send all that names a frame. It reads the memory of one process.
/// No unwinder may do that, so it runs in a process of its own.
pub trait Inspector {
    /// Answers a session's question.
    fn answer(&mut self, question: &[u8]) -> Option<Vec<u8>>;

    /// Reads what may be asked for when it is gone. It is called after the first question, and says
    /// when to call it again. Otherwise that is after the next question.
    fn prepare(&mut self) -> Option<Rest> {
        None
    }
}

/// The pause before an [`Inspector`] prepares answers again.
#[derive(Clone, Copy)]
pub struct Rest {
    /// It is this long at least.
    pub least: Duration,
    /// It is so many times as long as the work was, at least.
    pub per_work: u32,
}

impl Rest {
    /// For the stacks of waits, which change seldom.
    pub(crate) const FOR_WAITS: Self = Self {
        least: Duration::from_millis(40),
        per_work: 50,
    };
}

/// The longest question for an [`Inspector`].
pub const MAX_QUESTION: usize = 16 << 10;
/// Its longest answer.
pub const MAX_ANSWER: usize = 128 << 10;
