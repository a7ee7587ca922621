//! Where each version keeps things. `layouts/make` writes the rows, and checks the constants.

use crate::bytes::number;
use crate::exports::Exports;

/// In bytes. What a version lacks is 0.
pub struct RubyLayout {
    version: (u64, u64),
    /// The size of a control frame.
    pub frame_size: u64,
    /// Of a thread: its execution context. Of that: the top of its native stack, which the stack's end and size follow.
    pub context: u64,
    pub stack_top: u64,
    /// Of a body: its table of lines. Its first line may be a tagged number.
    pub lines: u64,
    pub is_line_tagged: bool,
    /// Whether a short string has its length among its flags.
    pub has_packed_strings: bool,
    /// The number of the last symbol that is an operator.
    pub last_operator: u64,
    /// Of a class: the flag of a singleton, its object, and its name.
    pub singleton: u64,
    pub attached: u64,
    pub class_path: u64,
    /// Of the VM: the shapes, by which 3.2 finds those last two.
    pub shapes: u64,
}

const LAYOUTS: &[RubyLayout] = &include!("layouts.in");

/// The words of an execution context.
pub mod context {
    pub const STACK: usize = 0;
    pub const STACK_WORDS: usize = 1;
    pub const FRAME: usize = 2;
    pub const FIBER: usize = 5;
    pub const THREAD: usize = 6;
}

/// The words of a control frame, and the flags of its environment.
pub mod frame {
    pub const PC: usize = 0;
    pub const ISEQ: usize = 2;
    pub const ENVIRONMENT: usize = 4;

    pub const IS_LOCAL: u64 = 2;
    pub const FINISHES: u64 = 0x20;
    pub const KIND: u64 = 0x7fff_0001;
    pub const TOP: u64 = 0x4444_0001;
    pub const C_FUNCTION: u64 = 0x5555_0001;
    /// These two stand for no function.
    pub const C_BLOCK: u64 = 0x6666_0001;
    pub const DUMMY: u64 = 0x7999_0001;
    /// The most scopes between a block and its method.
    pub const MAX_SCOPES: u64 = 64;
}

/// The words of a body of instructions.
pub mod body {
    /// Where an `iseq` has its address.
    pub const OF_ISEQ: u64 = 16;
    pub const KIND_AND_SIZE: usize = 0;
    pub const INSTRUCTIONS: usize = 1;
    pub const PATH: usize = 8;
    pub const BASE_LABEL: usize = 9;
    pub const LABEL: usize = 10;
    pub const FIRST_LINE: usize = 11;
    pub const WORDS: usize = 12;
    /// Those that make its mark.
    pub const MARKED: [usize; 5] = [KIND_AND_SIZE, INSTRUCTIONS, PATH, LABEL, FIRST_LINE];
}

/// The kinds of the VM's own objects, in their first words, and the words of a method's entry.
pub mod memo {
    pub const KIND: u64 = 0xf01f;
    /// Holds `$~`, and in its second word what it has displaced.
    pub const SPECIALS: u64 = 0x201a;
    pub const METHOD: u64 = 0x601a;
    pub const ISEQ: u64 = 0x701a;
    pub const DEFINITION: usize = 2;
    pub const OWNER: usize = 4;
}

/// None unless the file is Ruby's.
pub fn version(file: &Exports<'_>) -> Option<(u64, u64)> {
    let numbers = file.bytes::<8>(file.find("ruby_api_version")?.start)?;
    number(&numbers, 0, 4).zip(number(&numbers, 4, 4))
}

impl RubyLayout {
    pub fn of(file: &Exports<'_>) -> Option<&'static Self> {
        let version = version(file).filter(|_| !file.is_for_arm())?;
        LAYOUTS.iter().find(|it| it.version == version)
    }
}
