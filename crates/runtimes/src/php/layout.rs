//! Where each version keeps things. `layouts/make` writes the rows, and checks the constants.

use crate::exports::Exports;

/// The function that runs a group of frames.
pub const RUNNER: &str = "execute_ex";

/// In bytes.
pub struct PhpLayout {
    version: &'static str,
    /// Of the executor's globals: the innermost frame.
    pub current: u64,
    /// Of a function in PHP: its file's name, which its first line follows, its instructions and their number.
    pub file: u64,
    pub instructions: u64,
    pub count: u64,
    /// Of one in C: its code.
    pub handler: u64,
    /// Of a generator: its frame, and the generator that it yields from.
    pub frame: u64,
    pub delegate: u64,
}

const LAYOUTS: &[PhpLayout] = &include!("layouts.in");

/// The globals start with a null and an error, and have their own address here.
pub const OWN_ADDRESS: u64 = 288;
pub const NULL: u64 = 1;
pub const ERROR: u64 = 15;

/// The words of a frame.
pub mod frame {
    pub const INSTRUCTION: usize = 0;
    pub const FUNCTION: usize = 3;
    pub const THIS: usize = 4;
    pub const FLAGS: usize = 5;
    pub const CALLER: usize = 6;
    pub const WORDS: usize = 7;

    /// Among the flags: the type of `THIS` in a frame that stands for generators, and the mark of a group's end.
    pub const OBJECT: u64 = 8;
    pub const IS_TOP: u64 = 1 << 17;
}

/// The words of a function.
pub mod function {
    pub const KIND_AND_FLAGS: usize = 0;
    pub const NAME: usize = 1;
    pub const CLASS: usize = 2;
    /// So many bytes have all that is needed of one in C, and of any.
    pub const INTERNAL_SIZE: u64 = 104;
    pub const SIZE: u64 = 200;

    pub const INTERNAL: u64 = 1;
    /// It is opcache's, and so outlives its request.
    pub const IS_IMMUTABLE: u64 = 1 << (32 + 7);
}

pub const CLASS_NAME: u64 = 8;
pub const INSTRUCTION_SIZE: u64 = 32;
pub const INSTRUCTION_LINE: u64 = 24;
/// Of a string, and the most bytes that are taken of one.
pub const HASH_OF_TEXT: u64 = 8;
pub const LENGTH_OF_TEXT: u64 = 16;
pub const TEXT: u64 = 24;
pub const MAX_TEXT: u64 = 2048;

/// A build of PHP.
pub struct Release {
    pub version: String,
    /// The address of its executor's globals. With thread safety each thread has its own.
    globals: Option<(u64, &'static PhpLayout)>,
}

impl Release {
    /// None unless the file is PHP's.
    pub fn of(file: &Exports<'_>) -> Option<Self> {
        file.find(RUNNER).and(file.find("zend_execute"))?;
        let whole = file.version_after("X-Powered-By: PHP/").unwrap_or_default();
        let version = whole.rsplit_once('.').map_or("", |it| it.0);
        let layout = LAYOUTS
            .iter()
            .find(|it| it.version == version && !file.is_for_arm());
        let globals = file.find("executor_globals").map(|it| it.start);
        Some(Self {
            version: format!("{version}{}", globals.map_or(" with thread safety", |_| "")),
            globals: globals.zip(layout),
        })
    }

    /// None unless it can be read.
    pub fn globals(&self, bias: u64) -> Option<(u64, &'static PhpLayout)> {
        self.globals
            .map(|(address, layout)| (address.wrapping_add(bias), layout))
    }
}
