//! Noting which methods a HotSpot thread is in, at the moment of a sample.
//!
//! The JVM frees methods and compiled code, and puts others in their places, so an address on a
//! stack may mean something else by the time that the unwinder asks. The notes say what it meant.
//! They decide no frame: every word that looks like one gets a note.
//!
//! The way starts at the thread's own pointer and at the words of its stack. Hints only spare work.

mod blobs;
mod chunks;
mod methods;

pub use methods::{HAS_LINES, MAX_LINE_TABLE, MAX_SYMBOL, place};

use super::bounds::of_task;
use super::kernel::{TASK_THREAD_POINTER, register};
use super::record::{is_pointer, keep_piece, make_room, peek, read_user};
use super::state::{OF_JAVA, SPECIFIC_BITS, memo, peeked, record_end, window};
use super::walk::{HOP, look_up};
use crate::asm::{BREAK, CONTINUE, Code, Compare, Condition, RESULT, Size, Value, Var, variables};
use crate::hints::{HASH, Hints, Hop};
use crate::payload::fact;

/// The tags of the notes.
pub mod tag {
    /// The symbol with the name of a method's class, unless that method is known.
    pub const CLASS: u64 = 256;
    /// Likewise with its own name.
    pub const NAME: u64 = 264;
    /// Likewise with its source file.
    pub const FILE: u64 = 272;
    /// Likewise with its table of lines.
    pub const LINES: u64 = 280;
    /// A method: its address, its key, where its bytecode starts, the length of that, and 0 if
    /// all that describes it came just before.
    pub const METHOD: u64 = 288;
    /// An address of code, the start of its blob, that one's compilation, its frame in words, and its method.
    pub const BLOB: u64 = 296;
    /// Frames of a virtual thread on the heap, innermost first: the thread's entry on the stack,
    /// their start, their end, and their first address of code. They come as a piece of memory.
    pub const CHUNK: u64 = 304;
    /// One word, the entry. No chunk is missing.
    pub const LAST_CHUNK: u64 = 312;
}

/// Where a version of HotSpot keeps what may be read, in bytes from the start of its structures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after HotSpot's member")]
pub struct Layout {
    pub code_begin: u64,
    pub data_end: u64,
    pub frame_size: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub const_method_size: u64,
}

/// That of JDK 17, and that of JDK 21.
pub const LAYOUTS: [Layout; 2] = [
    Layout {
        code_begin: 32,
        data_end: 56,
        frame_size: 28,
        code_size: 32,
        name_index: 34,
        const_method_size: 48,
    },
    Layout {
        code_begin: 8,
        data_end: 32,
        frame_size: 88,
        code_size: 34,
        name_index: 36,
        const_method_size: 56,
    },
];

/// The members that may move with the options of a JVM's build.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named after HotSpot's member")]
pub struct Build {
    /// An index into [`LAYOUTS`].
    pub layout: usize,
    pub stack_base: u64,
    pub thread_state: u64,
    pub last_java_sp: u64,
    /// 0 without virtual threads.
    pub cont_entry: u64,
    pub compile_id: u64,
}

/// These are tried until the unwinder knows better, so that the first samples have notes too.
const USUAL_BUILDS: [Build; 2] = [
    Build {
        layout: 0,
        stack_base: 592,
        thread_state: 824,
        last_java_sp: 656,
        cont_entry: 0,
        compile_id: 304,
    },
    Build {
        layout: 1,
        stack_base: 824,
        thread_state: 1100,
        last_java_sp: 928,
        cont_entry: 1336,
        compile_id: 308,
    },
];

#[derive(Clone, Copy)]
enum Member {
    StackBase = 1,
    ThreadState,
    LastJavaSp,
    ContEntry,
    CompileId,
}

const MEMBER_BITS: u64 = 10;
const MEMBER_MASK: u64 = (1 << MEMBER_BITS) - 1;
/// In place of a build, for a JVM that is to get no notes.
const NO_BUILD: u64 = 1 << 63;

impl Build {
    /// As the program takes it: each member in units of four bytes.
    pub fn pack(&self) -> u64 {
        let members = [
            4 * self.layout as u64,
            self.stack_base,
            self.thread_state,
            self.last_java_sp,
            self.cont_entry,
            self.compile_id,
        ];
        let add = |all, member: &u64| all << MEMBER_BITS | (member / 4) & MEMBER_MASK;
        members.iter().rfold(0, add)
    }
}

/// The addresses under which the hints are kept. No code is there.
const BUILD_HINT: u64 = 16;
const CODE_HINT: u64 = 18;
const INTERPRETER_HINT: u64 = 20;

/// What the unwinder tells the program of one JVM.
#[derive(Clone, Copy)]
pub struct Lessons<'a> {
    /// Where they go.
    pub hints: &'a Hints,
    /// BPF's number for the JVM.
    pub program: u64,
}

impl Lessons<'_> {
    fn teach(&self, address: u64, word: u64) {
        self.hints.teach(self.program, address, Hop::of_word(word));
    }

    /// Gives the [packed](Build::pack) build, or says that there are to be no notes.
    pub fn build(&self, build: Option<u64>) {
        self.teach(BUILD_HINT, build.unwrap_or(NO_BUILD));
    }

    /// Gives the bounds of all generated code, and those of the interpreter.
    pub fn code(&self, all: &std::ops::Range<u64>, interpreter: &std::ops::Range<u64>) {
        for (hint, range, shift) in [(CODE_HINT, all, 16), (INTERPRETER_HINT, interpreter, 4)] {
            let size = range.end.saturating_sub(range.start) >> shift;
            self.teach(hint, size << 48 | range.start);
        }
    }

    /// Says that the unwinder knows the blob that holds an address.
    pub fn blob(&self, address: u64, start: u64, compilation: u32) {
        let (key, word) = blobs::hint(address, start, compilation);
        self.teach(key, word);
    }
}

/// The JVM makes its key of `pthread_setspecific` as it starts.
const KEYS: u64 = 16;
/// Where glibc's record of a thread has its first keys, and where musl's points at them.
const GLIBC_KEYS: u64 = 0x318;
const MUSL_KEYS: u64 = 0x80;
/// A thread whose values led to no JVM is searched again after so many samples, or when they change.
const SEARCHED_EVERY: u64 = 64;
const IN_JAVA: u64 = 8;
/// The return address of a call out of Java is no further below the stack pointer that it notes.
const BELOW_LAST_SP: u64 = 64;
/// Without a hint, generated code is sought this near to the sample's own.
const NEAR: u64 = 1 << 30;
/// The most bytes of one stack or chunk that are searched, and the most notes for one sample.
const MAX_SEARCHED: u64 = 1 << 20;
const MAX_NOTES: u64 = 2048;

/// Where in the window each thing is read to, and its size.
const WORDS: u64 = 0;
const WORDS_SIZE: u64 = 1024;
const HEADER: u64 = 1024;
const HEADER_SIZE: u64 = 512;
const NOTED: u64 = 1536;
const NOTED_BITS: u64 = 6;
const SEGMENTS: u64 = 2048;
const SEGMENTS_SIZE: u64 = 2048;

/// The words that are tested in one turn.
const STRIDE: u64 = 8;
/// An interpreter's frame has a word that points at itself, or below its monitors. In a chunk it is
/// the distance in words from the frame pointer. Its bytecode and its method follow.
const MAX_MONITORS: u64 = 4096;
const FROZEN_MARK: u64 = 9u64.wrapping_neg();
const BYTECODE_WORD: i16 = 1;
const METHOD_WORD: i16 = 6;

variables! { OF_JAVA;
    BUILD,
    THREAD,
    CODE_START,
    CODE_SIZE,
    /// The words that are left to search, and the first of them that the window has.
    AT,
    END,
    COPIED,
    NOTES_LEFT,
    /// The address of code, and the method, that are to be noted next.
    PC,
    METHOD,
    OF_CHUNKS{4},
    OF_BLOBS{4},
    OF_METHODS{6},
}

fn offset(member: Member) -> Value {
    ((BUILD >> (MEMBER_BITS * member as u64)) & MEMBER_MASK) * 4
}

fn of_layout(member: impl Fn(&Layout) -> u64) -> Value {
    let [old, new] = LAYOUTS.each_ref().map(member);
    (BUILD & 1) * new.wrapping_sub(old) + old
}

fn is_code(address: impl Into<Value>) -> Condition {
    (address.into() - CODE_START).below(CODE_SIZE)
}

fn note(code: &mut Code, tag: u64, words: &[Value]) {
    let length = 8 * words.len() as u64;
    make_room(code, length + 8);
    code.set_result(record_end());
    for (index, word) in (1..).zip(words) {
        code.store(Size::U64, RESULT, 8 * index, word.clone());
    }
    keep_piece(code, tag.into(), length.into());
}

/// Leaves the function if an address has just had its turn, as most have in a recursion.
fn only_once(code: &mut Code, address: Var) {
    code.set_result(window() + NOTED + ((address * HASH) >> (64 - NOTED_BITS)) * 8);
    code.finish_if(RESULT.word(0).equals(address) | NOTES_LEFT.equals(0), 0);
    code.store(Size::U64, RESULT, 0, address);
}

/// Reads nothing for a thread without values, and seldom for one that was no JVM's with the same.
pub(super) fn add_if_likely(code: &mut Code) {
    code.when(SPECIFIC_BITS.differs(0), |code| {
        let turns = || memo().word(memo::NOT_JAVA) - SPECIFIC_BITS * SEARCHED_EVERY;
        code.store(
            Size::U64,
            memo(),
            8 * memo::NOT_JAVA,
            memo().word(memo::NOT_JAVA) + 1,
        );
        code.when(turns().at_least(SEARCHED_EVERY), |code| {
            code.call(("add_java", &add))
        });
    });
}

/// Adds the notes, if the thread is a JVM's and has Java frames.
fn add(code: &mut Code) {
    let sp = fact::REGISTERS.after(register::SP);
    code.store(
        Size::U64,
        memo(),
        8 * memo::NOT_JAVA,
        SPECIFIC_BITS * SEARCHED_EVERY,
    );
    find_thread(code);
    code.finish_if(THREAD.equals(0), 0);
    code.store(Size::U64, memo(), 8 * memo::NOT_JAVA, 0);
    code.set(AT, sp & !7);
    code.set(END, fact::FIRST_TOP);
    peek(code, THREAD + offset(Member::ThreadState), 1);
    code.when((peeked(0) << 32).differs(IN_JAVA << 32), |code| {
        peek(code, THREAD + offset(Member::LastJavaSp), 1);
        code.finish_if(!peeked(0).within(AT, END), 0);
        code.raise(AT, (peeked(0) - BELOW_LAST_SP) & !7);
    });

    code.set(PC, fact::REGISTERS.after(register::PC));
    code.set(CODE_START, PC - NEAR);
    code.set(CODE_SIZE, 2 * NEAR);
    look_up(code, CODE_HINT);
    code.when(HOP.differs(0), |code| {
        code.set(CODE_START, (HOP << 16) >> 16);
        code.set(CODE_SIZE, ((HOP >> 48) + 1) << 16);
    });
    code.set(NOTES_LEFT, MAX_NOTES);
    code.set_result(window() + NOTED);
    for index in 0..1 << NOTED_BITS {
        code.store(Size::U64, RESULT, 8 * index, 0);
    }
    blobs::begin(code);
    code.when(is_code(PC), add_tip);
    chunks::begin(code);
    code.repeat(1 + chunks::MAX_CHUNKS, ("java_frames", &search_and_go_on));
}

/// Sets [`THREAD`] and [`BUILD`], if one of the thread's values is a record of this very stack.
fn find_thread(code: &mut Code) {
    code.set(THREAD, of_task(TASK_THREAD_POINTER));
    peek(code, THREAD + MUSL_KEYS, 1);
    code.set(AT, THREAD + GLIBC_KEYS);
    code.set(COPIED, 16);
    code.when(is_pointer(peeked(0)), |code| {
        code.set(AT, peeked(0));
        code.set(COPIED, 8);
    });
    read_user(code, window() + WORDS, (16 * KEYS).into(), AT.into());
    code.set(AT, 0);
    code.set(THREAD, 0);
    look_up(code, BUILD_HINT);
    code.finish_if(HOP.equals(NO_BUILD), 0);
    code.repeat(KEYS, ("java_thread", &try_key));
}

fn try_key(code: &mut Code) {
    let sp = fact::REGISTERS.after(register::SP);
    code.set(END, (window() + WORDS + (AT & (16 * KEYS - 8))).word(0));
    code.set(AT, AT + COPIED);
    code.finish_if(!is_pointer(END), CONTINUE);
    for build in USUAL_BUILDS {
        code.set(BUILD, build.pack());
        code.when(HOP.differs(0), |code| code.set(BUILD, HOP));
        peek(code, END + offset(Member::StackBase), 2);
        let (base, size) = (peeked(0), peeked(1));
        code.when((base - sp).below(size) & size.below(1 << 32), |code| {
            code.set(THREAD, END);
            code.finish(BREAK);
        });
    }
}

/// The interpreter may have half built the sample's own frame. Its method is then in `rbx`, or has
/// just been pushed.
fn add_tip(code: &mut Code) {
    const RBX: usize = 1;
    let (second, third) = (PC, COPIED);
    code.call(("java_blob", &blobs::add));
    code.set(second, 0);
    code.set(third, 0);
    code.when(
        blobs::may_be_interpreter(fact::REGISTERS.after(register::PC)),
        |code| {
            code.set(second, fact::REGISTERS.after(RBX));
            peek(code, fact::REGISTERS.after(register::FP) - 24, 1);
            code.set(third, peeked(0));
        },
    );
    let add_next = |code: &mut Code| {
        code.call(("java_method", &methods::add));
        code.set(METHOD, second);
        code.set(second, third);
    };
    code.repeat(3, ("java_tip", &add_next));
}

fn search_and_go_on(code: &mut Code) {
    code.lower(END, AT + MAX_SEARCHED);
    code.set(COPIED, 0);
    code.repeat(MAX_SEARCHED / 8, ("java_word", &search));
    chunks::next(code);
}

/// Goes on to the next word that may be a return address or an interpreter's mark, and notes that.
fn search(code: &mut Code) {
    const AHEAD: u64 = 8 * (STRIDE + METHOD_WORD as u64);
    let distance = PC;
    code.finish_if(AT.at_least(END) | NOTES_LEFT.equals(0), BREAK);
    code.when((AT - COPIED).above(WORDS_SIZE - AHEAD), |code| {
        code.set(COPIED, AT);
        code.set(distance, END - AT);
        code.lower(distance, WORDS_SIZE);
        let length = distance & (2 * WORDS_SIZE - 1);
        read_user(code, window() + WORDS, length, AT.into());
    });
    let words = || window() + WORDS + ((AT - COPIED) & (WORDS_SIZE - 8));
    let mark = METHOD;
    code.set(mark, AT + 8 * STRIDE);
    code.when(chunks::has_begun(), |code| code.set(mark, FROZEN_MARK));
    code.set(distance, 8 * STRIDE);
    code.set_result(words());
    for index in (0..STRIDE).rev() {
        let word = || RESULT.word(index as i16);
        let is_mark = (mark - word()).below(MAX_MONITORS);
        code.when(is_code(word()) | is_mark, |code| {
            code.set(distance, 8 * index)
        });
    }
    code.set(AT, AT + distance);
    code.finish_if(distance.equals(8 * STRIDE) | AT.at_least(END), CONTINUE);
    code.set_result(words());
    code.set(PC, RESULT.word(0));
    let is_mark = (mark - PC).below(MAX_MONITORS);
    code.set(AT, AT + 8);
    code.when(is_mark, |code| {
        // A frame's last stack pointer looks like a mark, but its caller's follows.
        let bytecode = || RESULT.word(BYTECODE_WORD);
        let is_pointer = (bytecode() - 1).at_least(1 << 16) & !bytecode().within(AT, END);
        code.finish_if(!is_pointer, CONTINUE);
        code.set(METHOD, RESULT.word(METHOD_WORD));
        code.set(PC, 0);
    });
    code.when(is_code(PC), |code| code.call(("java_blob", &blobs::add)));
    code.call(("java_method", &methods::add));
}
