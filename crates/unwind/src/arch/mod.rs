//! What differs between architectures: register numbers, and the few instructions that guesses
//! are checked against.

pub(crate) mod aarch64;
pub(crate) mod effect;
pub(crate) mod x86;

/// An architecture whose stacks can be walked, on any host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Arch {
    X86_64,
    X86,
    Aarch64,
}

impl Arch {
    /// The architecture of a process on this machine, if it can be walked.
    pub fn of_process(is_32_bit: bool) -> Option<Self> {
        match (std::env::consts::ARCH, is_32_bit) {
            ("x86_64", false) => Some(Self::X86_64),
            ("x86_64", true) => Some(Self::X86),
            ("aarch64", false) => Some(Self::Aarch64),
            _ => None,
        }
    }

    pub(crate) fn word_size(self) -> u8 {
        if self == Self::X86 { 4 } else { 8 }
    }
}

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CallForm {
    /// It can be read as a call to this distance from the return address.
    pub direct: Option<i64>,
    /// It can be read as a call through a register or memory.
    pub indirect: bool,
}

/// Where the return address is, if a function without tables has no frame of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leaf {
    /// The words that are on the stack below it.
    pub pushed: u64,
    /// Whether the instructions here show that the frame is not yet built, or no longer there.
    pub certain: bool,
}

/// Where a signal frame keeps registers, in bytes above the stack pointer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SignalFrame {
    pub first: u64,
    /// The DWARF numbers of the registers, in the order in which they are kept.
    pub registers: &'static [u16],
}

/// How many bytes of code are looked at before or after an address.
pub(crate) const PEEK: usize = 16;

/// A call of `clone` gets its number within so many bytes before the child's first own instruction.
pub(crate) const CLONE_CODE: usize = 64;
/// The most that a child takes off its new stack before it calls its function.
const CLONE_ARGUMENTS: u64 = 16;

pub(crate) trait Isa {
    const ARCH: Arch;
    const WORD: u64;
    /// DWARF register numbers.
    const SP: u16;
    const FP: u16;
    const PC: u16;
    const LINK: Option<u16>;

    /// Perf's number for each DWARF register.
    const PERF_NUMBERS: &'static [u16];

    /// The sizes that glibc's `swapcontext` can have, where its CFI is one row that stays silent
    /// about the switch.
    const SWAP_SIZES: std::ops::Range<u64> = 0..0;
    /// The register through which `longjmp` and `setcontext` describe their target, if their CFI
    /// has no other mark.
    const JUMP_BUFFER: Option<u16> = None;

    /// If `code` is that function, for how many of its bytes the row is true.
    fn safe_part_of_swap(_code: &[u8]) -> Option<usize> {
        None
    }
    fn call_before(code: &[u8; PEEK]) -> CallForm;
    fn leaf(before: &[u8; PEEK], at: &[u8; PEEK]) -> Leaf;
    fn is_plt_stub(at: &[u8; PEEK]) -> bool;
    /// `code` holds [`PEEK`] bytes on each side of the instruction.
    fn signal_frame(code: &[u8]) -> Option<SignalFrame>;
    /// Whether this is where glibc has a coroutine return to, if its CFI does not say so.
    fn ends_coroutine(_at: &[u8]) -> bool {
        false
    }
    /// Whether this ends with the call by which musl runs a new thread.
    fn starts_thread(before: &[u8]) -> bool;
    /// Whether the registers, of which the first is 0, may be those that `clone` or `clone3` has left
    /// to a task with a new stack.
    fn may_be_newborn(register: impl Fn(u16) -> Option<u64>) -> Option<bool>;
    /// Whether one of those calls is among the last few instructions.
    fn follows_clone(before: &[u8; CLONE_CODE]) -> bool;
    /// Whether the registers may be those of such a task in `exit`, with its function behind it.
    fn may_be_ending(register: impl Fn(u16) -> Option<u64>) -> Option<bool>;
    /// If this ends with the call of a task's function and then `exit`, the size of the last instruction.
    fn ends_task(before: &[u8; PEEK]) -> Option<u64>;
    fn sets_frame_pointer(code: &[u8]) -> bool;
    fn reserves_stack(code: &[u8]) -> bool;
    /// The end of `code` from its last return on, which is all of it that can be this function's.
    fn since_last_return(code: &[u8]) -> &[u8];
    /// The same from the last return that surely is one, and that takes a frame record down.
    fn since_last_epilogue(code: &[u8]) -> &[u8] {
        Self::since_last_return(code)
    }
}
