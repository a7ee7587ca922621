//! What the unwinder asks V8's inspector, and what that says.

use serde::{Deserialize, Serialize};

/// The most frames in one question.
pub const MAX_ASKED: usize = 64;
/// The bytes of a source map's URL in one answer.
pub const URL_PART: usize = 96 << 10;

/// What tells a function of the source from all others. Its script may move, and it then gets another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub script: u64,
    /// That of the script in the upper half, and that of the function within it.
    pub ids: u64,
}

impl Identity {
    pub fn is_built_in(self) -> bool {
        self.ids as u32 == u32::MAX
    }
}

/// What is known of a frame's function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Callee {
    /// The frame is of another kind, or has yet to be built.
    None,
    Noted(Identity),
    /// Only the addresses on the stack: of the function, and of its bytecode if the frame has that.
    Unnoted(u64, u64),
}

/// Where a frame stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// In the interpreter, at this offset from the tagged address of the bytecode.
    Bytecode(u32),
    /// In generated code, with the bytes around the address if BPF has noted them.
    Code {
        pc: u64,
        is_return: bool,
        bytes: Option<[u64; 2]>,
    },
    /// In a built-in function that has no frame of its own.
    Unknown,
}

pub type SpotKey = (Callee, Place);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub key: SpotKey,
    /// The addresses of the function and of its `SharedFunctionInfo` at the sample, or 0.
    pub function: u64,
    pub shared: u64,
    /// The word in which an interpreter's frame has its bytecode.
    pub bytecode: u64,
    pub frame_pointer: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JsQuery {
    Spots {
        sightings: Vec<Sighting>,
        sampled: u64,
        has_waits: bool,
    },
    /// A script's number, and an offset into the URL of its source map.
    MapUrl(u32, usize),
}

/// A line from 1 on, and a column from 0 on in units of UTF-16.
pub type Position = (u32, u32);

/// A function at one of its positions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JsScope {
    pub name: String,
    pub file: String,
    pub start: Position,
    pub at: Option<Position>,
    /// If the script has a source map: its number, and where the function's name is written.
    pub mapped: Option<(u32, Option<Position>)>,
}

/// What a frame stands for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Spot {
    /// Nothing that V8 describes: a built-in function, or the code of another JIT.
    Foreign,
    /// A function that could not be read.
    Gone,
    /// Code that matches a regular expression.
    RegExp,
    /// The entry or the exit of a function that is not known.
    Stub,
    /// Innermost first.
    Scopes(Vec<JsScope>),
    /// This function, or one that was inlined into it.
    Enclosing(JsScope),
}
