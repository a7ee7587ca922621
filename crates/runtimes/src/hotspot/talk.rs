//! What the unwinder asks a JVM's inspector, and what that says.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::probe::Build;
use crate::catalog::LineMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JvmQuery {
    /// It is the same as [`crate::tasks::QUESTION`].
    Tasks,
    /// A session's first, with whether waits are recorded.
    Version(bool),
    Spot(SpotKey),
    /// The address of a method, as an interpreter's frame has it.
    Method(u64),
    /// Which of the earlier answers may no longer hold.
    Changes,
}

/// An address of code, whether it is a return address, and its blob if BPF has noted that.
pub type SpotKey = (u64, bool, Option<BlobId>);

/// What tells a blob from any other that has had its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlobId {
    pub start: u64,
    pub compilation: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JvmVersion {
    pub major: u64,
    pub is_known: bool,
    /// For BPF, if that can read this JVM.
    pub build: Option<Build>,
    /// The addresses of all generated code.
    pub code: Range<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JvmAnswer {
    Version(JvmVersion),
    /// None unless the address is in the JVM's code cache. The scopes become the spot's `frames`.
    Spot(Option<(Spot, Vec<JavaScope>)>),
    Method(Option<(Method, Age)>),
    Changes {
        /// The starts of those that are gone.
        blobs: Vec<u64>,
        quiet_since: u64,
    },
    /// The process is gone.
    Unreadable,
}

/// For which samples an answer holds, where no note says so.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Age {
    /// Before this time, something else may have been in its place.
    pub since: u64,
    /// Whether it is never freed.
    pub is_lasting: bool,
}

/// Where a value is at some instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Where {
    Register(u16),
    /// It is so far from the stack pointer.
    Sp(i64),
    Fp,
    AboveFp(i64),
    /// It is in the word that is so far from the stack pointer, or from the frame pointer.
    AtSp(i64),
    AtFp(i64),
}

/// Where the caller's registers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WayOut {
    pub pc: Where,
    pub sp: Where,
    pub fp: Where,
}

impl WayOut {
    /// With the return address so many bytes up the stack, and the frame pointer perhaps just below.
    pub const fn at_depth(depth: i64, has_saved_fp: bool) -> Self {
        let (pc, sp) = (Where::AtSp(depth), Where::Sp(depth + 8));
        let saved = Where::AtSp(depth - 8);
        let fp = if has_saved_fp { saved } else { Where::Fp };
        Self { pc, sp, fp }
    }

    /// Before a frame is built or after it is gone.
    pub const fn bare(pc: Where, sp: Where) -> Self {
        let fp = Where::Fp;
        Self { pc, sp, fp }
    }
}

/// A method at one of its lines, or code of the JVM's own if it has no file. A method that is gone
/// has no name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JavaScope {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub line: u32,
    /// Whether Java's own stack traces leave it out.
    pub is_hidden: bool,
    /// Whether it may stand for a method that was inlined into it.
    pub is_enclosing: bool,
}

impl JavaScope {
    pub fn of_stub(name: &str) -> Self {
        Self {
            name: format!("[{name}]"),
            is_hidden: true,
            ..Self::default()
        }
    }
}

/// What code does with a virtual thread's frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    #[default]
    None,
    /// It moves them to the heap.
    Freezes,
    /// It brings the next back, so all further out are on the heap.
    Thaws,
}

/// What is at one address of code. The default is for a blob that is gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spot {
    pub blob: Range<u64>,
    pub age: Age,
    pub duty: Duty,
    /// None if the frame cannot be left from here.
    pub step: Option<WayOut>,
    /// Whether code can return to here.
    pub follows_call: bool,
    /// Innermost first. For the interpreter they count only if the method is not known.
    #[serde(skip)]
    pub frames: Vec<u64>,
    /// In the interpreter: the method, and its present bytecode if the frame has been built.
    pub interpreted: Option<(Where, Option<Where>)>,
    /// Whether inlined methods may be missing for want of the flag.
    pub is_vague: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Method {
    pub scope: JavaScope,
    pub bytecode: Range<u64>,
    pub lines: LineMap,
}
