//! What the unwinder asks .NET's inspector, and what that says.

use serde::{Deserialize, Serialize};

/// An address of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub pc: u64,
    pub is_return: bool,
}

/// How to find a frame's caller. Offsets are from the stack pointer, or from the frame pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub is_from_fp: bool,
    pub return_address: i64,
    /// None if the frame pointer is still the caller's.
    pub saved_fp: Option<i64>,
}

/// Where a method stands in its source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourcePlace {
    pub file: Vec<u8>,
    pub first_line: u32,
    /// 0 if it is not known.
    pub line: u32,
}

/// What is known of a method's source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Unknown,
    /// Its assembly has its PDB within.
    Found(SourcePlace),
    /// The PDB with this id may be beside its assembly. It has this row there, and stands at this offset of its IL.
    Beside {
        id: [u8; 16],
        row: u32,
        offset: Option<u32>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClrFrame {
    /// Empty if it could not be read.
    pub name: Vec<u8>,
    /// The path of its assembly, if that is in a file.
    pub assembly: Vec<u8>,
    pub origin: Origin,
    pub exit: Option<Exit>,
    /// The address of its method's code. A *funclet* is a `catch` or a `finally` of that, with a frame of its own.
    pub start: u64,
    pub is_funclet: bool,
    /// Whether it is the runtime's own, such as the way into a native function.
    pub is_stub: bool,
    /// Whether its code may be freed.
    pub is_fleeting: bool,
    /// Whether its method has not been asked about before.
    pub is_new: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    /// The process's memory has gone.
    Gone,
    /// No method is there, or no call precedes the return address.
    NoMethod,
    Frame(ClrFrame),
}
