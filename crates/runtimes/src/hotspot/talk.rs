//! What the unwinder asks a JVM's inspector, and what that says.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::catalog::Lines;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    /// The first, with whether waits are recorded.
    Version(bool),
    /// An address of code, and whether it is a return address.
    Spot(u64, bool),
    /// The address of a method, as an interpreter's frame has it.
    Method(u64),
    /// Which of the earlier answers may no longer hold.
    Changes,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Version {
        major: u64,
        is_known: bool,
        records_inlining: bool,
    },
    /// None unless the address is in the JVM's code cache.
    Spot(Option<Spot<Scope>>),
    Method(Option<Method>),
    Changes {
        blobs: Vec<u64>,
        /// Whether any method has gone.
        has_unloaded: bool,
    },
    /// The process is gone.
    Unreadable,
}

/// DWARF's numbers.
pub mod register {
    pub const RAX: u16 = 0;
    pub const RBX: u16 = 3;
    pub const RDI: u16 = 5;
    pub const R11: u16 = 11;
    pub const R13: u16 = 13;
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
pub struct Step {
    pub pc: Where,
    pub sp: Where,
    pub fp: Where,
}

impl Step {
    /// With the return address so many bytes up the stack, and the frame pointer perhaps just below.
    pub const fn at_depth(depth: i64, has_saved_fp: bool) -> Self {
        Self {
            pc: Where::AtSp(depth),
            sp: Where::Sp(depth + 8),
            fp: if has_saved_fp {
                Where::AtSp(depth - 8)
            } else {
                Where::Fp
            },
        }
    }

    /// Before a frame is built or after it is gone.
    pub const fn bare(pc: Where, sp: Where) -> Self {
        Self {
            pc,
            sp,
            fp: Where::Fp,
        }
    }
}

/// A method at one of its lines, or code of the JVM's own if it has no file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub line: u32,
    /// Whether Java's own stack traces leave it out.
    pub is_hidden: bool,
}

impl Scope {
    pub fn of_stub(name: &str) -> Self {
        Self {
            name: format!("[{name}]"),
            is_hidden: true,
            ..Self::default()
        }
    }
}

/// What is at one address of code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spot<T> {
    pub blob: u64,
    /// None if the frame cannot be left from here.
    pub step: Option<Step>,
    /// Whether code can return to here.
    pub follows_call: bool,
    /// Innermost first. For the interpreter they count only if the method is not known.
    pub scopes: Vec<T>,
    /// In the interpreter: the method, and its present bytecode if the frame has been built.
    pub interpreted: Option<(Where, Option<Where>)>,
    /// Whether inlined methods may be missing for want of the flag.
    pub is_compiled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Method {
    pub scope: Scope,
    pub bytecode: Range<u64>,
    pub lines: Lines,
}
