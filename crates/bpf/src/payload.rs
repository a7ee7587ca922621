//! What the stack program sends for one sample.
//!
//! A payload is one or more perf records in a row. The raw data of each is four bytes of flags, the
//! facts, the kernel's frames, and pieces of memory. A piece is a word with its address in the low
//! 48 bits and its size above, and then its bytes. Only the last record's facts count.
//!
//! A piece with a tag in place of an address is a note on an interpreter's frames.

use crate::asm::{VARIABLE_WORDS, Var};
use crate::kernel::register;

/// A word in this machine's byte order.
pub type Word = [u8; 8];

/// The registers of [`Payload::registers`], as perf numbers them: all general ones and the
/// instruction pointer.
pub const REGISTER_MASK: u64 = if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0xff_01ff
};
/// The stack pointer and the instruction pointer alone.
pub const SP_AND_PC_MASK: u64 = 3 << register::SP;
const REGISTER_COUNT: usize = REGISTER_MASK.count_ones() as usize;
/// The most pieces in a payload.
pub const MAX_PIECES: usize = 1 << 16;

/// No memory is at an address below this, so such a number is a tag.
pub const TAGS: u64 = 4096;
/// That of the thread's next instructions. Generated code is in no file.
pub const CODE_TAG: u64 = 1;

pub(crate) const ADDRESS_BITS: u64 = 48;
/// The flag of every record but the last.
pub(crate) const IS_CONTINUED: u32 = 1;

/// The state of a task that has never run, and a bit of the kernel's states.
pub(crate) const NEWBORN: u64 = 1 << 32;
const UNINTERRUPTIBLE: u64 = 2;

/// What the kernel puts before a record's facts.
pub(crate) const HEADER: u64 = 48;

/// The facts are words of the program's state, in which the record starts with them.
pub(crate) mod fact {
    use super::{HEADER, REGISTER_COUNT, VARIABLE_WORDS, Var, place};

    pub const SIZE: u64 = 8 * (place(REGISTERS) + REGISTER_COUNT) as u64;

    /// The size of a user's word, or 0 for a kernel thread.
    pub const WORD: Var = Var::pinned(VARIABLE_WORDS + HEADER as usize / 8);
    pub const PROGRAM: Var = WORD.after(1);
    pub const KERNEL_BYTES: Var = WORD.after(2);
    pub const FIRST_TOP: Var = WORD.after(3);
    pub const IS_PARTIAL: Var = WORD.after(4);
    pub const WANTS_HINTS: Var = WORD.after(5);
    pub const GOROUTINE_LOW: Var = WORD.after(6);
    pub const GOROUTINE_HIGH: Var = WORD.after(7);
    pub const GOROUTINE_SP: Var = WORD.after(8);
    pub const GOROUTINE_PC: Var = WORD.after(9);
    pub const GOROUTINE_LINK: Var = WORD.after(10);
    pub const GOROUTINE_FP: Var = WORD.after(11);
    pub const SYSTEM_SP: Var = WORD.after(12);
    /// How many events it stands for, unless that is the period.
    pub const WEIGHT: Var = WORD.after(13);
    /// Of a wait: its two parts' weights and ends, and who ended the first.
    pub const BLOCKED: Var = WORD.after(14);
    pub const RUNNABLE: Var = WORD.after(15);
    pub const WOKEN: Var = WORD.after(16);
    pub const ARRIVED: Var = WORD.after(17);
    /// The task's state as it left its CPU.
    pub const STATE: Var = WORD.after(18);
    pub const WAKER: Var = WORD.after(19);
    pub const WAKER_NAME: Var = WORD.after(20);
    pub const CODE_STAMP: Var = WORD.after(22);
    /// Of a wait again: its start, the number of its system call, and the word where a mutex has its owner.
    pub const SINCE: Var = WORD.after(23);
    pub const CALL: Var = WORD.after(24);
    pub const OWNER: Var = WORD.after(25);
    /// And who began the relay of wakes that has ended it, and when.
    pub const FIRST_WAKER: Var = WORD.after(26);
    pub const FIRST_WOKEN: Var = WORD.after(27);
    /// The address of the running goroutine's record.
    pub const GOROUTINE: Var = WORD.after(28);
    /// That of the probe which has sent it, or 0. [`SINCE`] is then when it was hit.
    pub const COOKIE: Var = WORD.after(29);
    pub const REGISTERS: Var = WORD.after(30);
}

pub(crate) const fn place(var: Var) -> usize {
    var.index - fact::WORD.index
}

/// A time off the CPU. A part that is not sampled weighs nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// The nanoseconds that its sleep stands for.
    pub blocked: u64,
    /// Those that the wait for a CPU after it stands for.
    pub runnable: u64,
    /// When the first part began.
    pub since: u64,
    /// When it ended.
    pub woken: u64,
    /// When the second did.
    pub arrived: u64,
    /// Whether the task had never run.
    pub is_first: bool,
    /// Whether only a fatal signal, or none, could have ended it.
    pub is_uninterruptible: bool,
    /// The number and the first arguments of the system call that a 64-bit program was in.
    pub call: Option<(u32, [u64; 3])>,
    /// If it is still open: the word at which a mutex of glibc at the first argument has its owner.
    pub owner: i32,
    /// If its waker had only just been woken: the id of the thread that began that relay, and when.
    pub relay: Option<(i32, u64)>,
    /// Whether its stack could not be taken.
    pub is_unseen: bool,
    /// The process, the id and the name of the thread that ended the first.
    pub waker: Option<(i32, i32, [u8; 16])>,
}

/// The last record of a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload<'a> {
    facts: &'a [Word; fact::SIZE as usize / 8],
    /// The kernel's frames, innermost first.
    pub kernel: &'a [Word],
    /// This record's pieces.
    pub pieces: Pieces<'a>,
}

/// Whether the raw data that starts with these bytes is not a payload's last.
#[inline]
pub fn is_continued(flags: [u8; 4]) -> bool {
    u32::from_ne_bytes(flags) == IS_CONTINUED
}

impl<'a> Payload<'a> {
    /// Reads the raw data of one record.
    #[inline]
    pub fn decode(raw: &'a [u8]) -> Option<Self> {
        let (facts, rest) = raw.get(4..)?.as_chunks().0.split_first_chunk()?;
        let mut payload = Self {
            facts,
            kernel: &[],
            pieces: Pieces(&[]),
        };
        let frames = usize::try_from(payload.fact(fact::KERNEL_BYTES) / 8).ok()?;
        (payload.kernel, payload.pieces.0) = rest.split_at_checked(frames)?;
        Some(payload)
    }

    #[inline]
    fn fact(&self, fact: Var) -> u64 {
        u64::from_ne_bytes(self.facts[place(fact)])
    }

    /// The address of the running goroutine's record, or 0.
    #[inline]
    pub fn goroutine_record(&self) -> u64 {
        self.fact(fact::GOROUTINE)
    }

    /// The cookie of the [probe](crate::hits) that has sent it, and when that was hit.
    #[inline]
    pub fn probe(&self) -> Option<(u64, u64)> {
        Some((self.fact(fact::COOKIE), self.fact(fact::SINCE))).filter(|it| it.0 != 0)
    }

    /// The first arguments of the function, or the system call, that is about to run.
    pub fn arguments(&self, are_of_system_call: bool) -> [u64; 4] {
        let [first, second, third] = register::ARGUMENTS;
        let fourth = register::FOURTH_ARGUMENTS[usize::from(are_of_system_call)];
        [first, second, third, fourth].map(|it| self.fact(fact::REGISTERS.after(it)))
    }

    /// How many events it stands for, or 0 for one period.
    #[inline]
    pub fn weight(&self) -> u64 {
        self.fact(fact::WEIGHT)
    }

    /// The wait that it is of, if any.
    #[inline]
    pub fn wait(&self) -> Option<Wait> {
        let arrived = Some(self.fact(fact::ARRIVED)).filter(|&time| time != 0)?;
        let ids = self.fact(fact::WAKER);
        let name = self.facts[place(fact::WAKER_NAME)..].as_flattened();
        let name = name.first_chunk().filter(|_| ids != 0);
        let (state, call) = (self.fact(fact::STATE), self.fact(fact::CALL) as u32);
        let argument = |place| self.fact(fact::REGISTERS.after(place));
        Some(Wait {
            blocked: self.fact(fact::BLOCKED),
            runnable: self.fact(fact::RUNNABLE),
            woken: self.fact(fact::WOKEN),
            arrived,
            is_unseen: false,
            since: self.fact(fact::SINCE),
            is_first: state & NEWBORN != 0,
            is_uninterruptible: state & UNINTERRUPTIBLE != 0,
            call: (self.word_size() == Some(8) && call != u32::MAX)
                .then(|| (call, register::ARGUMENTS.map(argument))),
            owner: self.fact(fact::OWNER) as i32,
            relay: Some((
                self.fact(fact::FIRST_WAKER) as i32,
                self.fact(fact::FIRST_WOKEN),
            ))
            .filter(|it| ids != 0 && it.1 < self.fact(fact::WOKEN)),
            waker: name.map(|&name| ((ids >> 32) as i32, ids as i32, name)),
        })
    }

    /// The size of the process's words. A kernel thread has none.
    #[inline]
    pub fn word_size(&self) -> Option<u64> {
        Some(self.fact(fact::WORD)).filter(|&size| size != 0)
    }

    /// The user's registers.
    #[inline]
    pub fn registers(&self) -> &'a [Word] {
        &self.facts[place(fact::REGISTERS)..]
    }

    /// The instruction pointer and the stack pointer.
    #[inline]
    pub fn pc_and_sp(&self) -> [u64; 2] {
        [register::PC, register::SP].map(|it| self.fact(fact::REGISTERS.after(it)))
    }

    /// Calls a function with the same payload at another instruction.
    pub fn at<T>(&self, pc: u64, then: impl FnOnce(Payload<'_>) -> T) -> T {
        let mut facts = *self.facts;
        facts[place(fact::REGISTERS.after(register::PC))] = pc.to_ne_bytes();
        then(Payload {
            facts: &facts,
            ..*self
        })
    }

    /// A number that a process inherits from its parent, and that changes at an exec.
    #[inline]
    pub fn program(&self) -> u64 {
        self.fact(fact::PROGRAM)
    }

    /// A number for the process with the code that it has mapped. Loading a library changes it.
    #[inline]
    pub fn code_stamp(&self) -> u64 {
        self.fact(fact::CODE_STAMP)
    }

    /// Where the stack that was sampled ends.
    #[inline]
    pub fn top(&self) -> u64 {
        self.fact(fact::FIRST_TOP)
    }

    /// Whether readable parts of a stack were left out.
    #[inline]
    pub fn is_partial(&self) -> bool {
        self.fact(fact::IS_PARTIAL) != 0
    }

    /// Whether a stack was so large that hints would spare copying it.
    #[inline]
    pub fn wants_hints(&self) -> bool {
        self.fact(fact::WANTS_HINTS) != 0
    }

    /// Where one of Go's threads left its system stack.
    #[inline]
    pub fn go_system_sp(&self) -> Option<u64> {
        Some(self.fact(fact::SYSTEM_SP)).filter(|&sp| sp != 0)
    }

    /// The bounds of its goroutine's stack, and that one's saved `sp`, `pc`, `lr` and `bp`.
    #[inline]
    pub fn goroutine(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.fact(fact::GOROUTINE_LOW.after(index)))
    }
}

/// Each piece's address and bytes. They may come in any order, and overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pieces<'a>(&'a [Word]);

impl<'a> Iterator for Pieces<'a> {
    type Item = (u64, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let head = u64::from_ne_bytes(*self.0.split_off_first()?);
        let words = self.0.split_off(..(head >> ADDRESS_BITS) as usize / 8)?;
        Some((head & ((1 << ADDRESS_BITS) - 1), words.as_flattened()))
    }
}
