//! Reading CPython's frames at the moment of a sample.
//!
//! The way there starts at the thread's own pointer, and each step is checked. So the unwinder
//! chooses no address: it can only say where near that pointer the C library has its [`Specifics`],
//! and that it knows a function already.

mod layout;
mod thread;
mod thread_name;

pub use layout::{LAYOUTS, Layout};
use layout::{V3_10, V3_11, V3_12};
pub use thread::Specifics;

use super::record::{is_pointer, keep_piece, lacks_room, make_room, peek, read_user};
use super::state::{OF_PYTHON, OFFSET_MASK, peeked, record_end, window};
use super::walk::{HOP, look_up};
use crate::asm::{BREAK, Code, Compare, RESULT, Size, Value, Var, variables};
use crate::hints::HASH;

/// The tags of the notes, in the order in which they come.
pub mod tag {
    /// One word: the [version](super::Layout::since) whose layout the thread has.
    pub const BEGIN: u64 = 8;
    /// The start of the object with a function's name, unless that function is known.
    pub const NAME: u64 = 16;
    /// Likewise with its file.
    pub const FILE: u64 = 24;
    /// Likewise with its table of lines.
    pub const LINES: u64 = 32;
    /// A frame, innermost first: its function's key or 0, its address, its instruction from the
    /// start of the code object, its function's first line, and its own bytes 64 to 80. In 3.10
    /// those are the words with `f_stackdepth` and `f_state`.
    pub const FRAME: u64 = 40;
    /// One word. The last frame has no caller.
    pub const END: u64 = 48;
    /// Up to 3.11: the address of a record that a call of the interpreter has on the native stack,
    /// and that record's second word, which in 3.11 is the call's innermost frame.
    pub const ANCHOR: u64 = 56;
    /// The start of the string that the module `threading` has for the thread's name.
    pub const THREAD_NAME: u64 = 64;
}

const MAX_FRAMES: u64 = super::MAX_FRAMES;
const MAX_NAME: u64 = 4 << 10;
/// Enough for a function, or the top level of a module, of some 2,000 lines.
const MAX_LINE_TABLE: u64 = 24 << 10;
const MAX_THREAD_STATE: u64 = 512;
const FRAME_WORDS: u64 = 6;

/// Where in the window each structure is read to.
const SPECIFICS: u64 = 0;
const THREAD_STATE: u64 = 512;
const FRAME: u64 = 768;
const CODE: u64 = 1024;

variables! { OF_PYTHON;
    OF_THREAD{3},
    OF_THREAD_NAME{5},
    /// The thread's state.
    THREAD,
    VERSION,
    /// The thread's layout, a byte for each member that a frame needs.
    MEMBERS,
    HEADERS,
    CFRAME,
    AT_FRAME,
    /// The frame that was passed last, and the one before it.
    LAST_FRAME,
    LAST_BUT_ONE,
    AT_CODE,
    CODE_TYPE,
    KEY,
    /// How many frames in a row have had no code object.
    STRANGERS,
    OBJECT,
    LENGTH,
    TAG,
}

#[derive(Clone, Copy)]
enum Member {
    Previous,
    Code,
    Instruction,
    FirstLine,
    Filename,
    Name,
    LineTable,
    CframePrevious,
}

impl Layout {
    fn members(&self) -> u64 {
        let all = [
            self.previous,
            self.code,
            self.instruction,
            self.first_line,
            self.filename,
            self.name,
            self.line_table,
            self.cframe_previous,
        ];
        u64::from_le_bytes(all.map(|it| it as u8))
    }
}

fn offset(member: Member, alignment: u64) -> Value {
    (MEMBERS >> (8 * member as u64)) & (256 - alignment)
}

fn member(structure: u64, member: Member) -> Value {
    (window() + offset(member, 8)).load(Size::U64, structure as i16)
}

fn word_at(place: u64) -> Value {
    window().word(place as i16 / 8)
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

/// Adds the notes, if the thread has a Python state.
pub(super) fn add(code: &mut Code) {
    thread::find(code);
    code.finish_if(VERSION.equals(0), 0);

    note(code, tag::BEGIN, &[VERSION.into()]);
    for var in [AT_CODE, CODE_TYPE, STRANGERS, LAST_FRAME] {
        code.set(var, 0);
    }
    code.repeat(MAX_FRAMES, ("python_frame", &add_frame));
    code.when(AT_FRAME.equals(0), |code| note(code, tag::END, &[0.into()]));
    code.when(offset(Member::CframePrevious, 8).differs(0), |code| {
        code.repeat(MAX_FRAMES, ("python_anchor", &add_anchor));
    });
    code.when(AT_FRAME.equals(0), |code| {
        code.call(("python_thread_name", &thread_name::add));
    });
}

fn add_frame(code: &mut Code) {
    code.finish_if(!is_pointer(AT_FRAME) | lacks_room(8 * FRAME_WORDS), BREAK);
    code.set(LENGTH, offset(Member::Instruction, 8) + 24);
    read_user(code, window() + FRAME, LENGTH & 0xff, AT_FRAME.into());
    code.finish_if(RESULT.differs(0), BREAK);
    // From 3.14 on, the low bits say who holds the reference.
    code.set(OBJECT, member(FRAME, Member::Code) & !7);
    code.when(OBJECT.differs(AT_CODE) | AT_CODE.equals(0), |code| {
        code.set(AT_CODE, OBJECT);
        code.set(KEY, 0);
        code.call(("python_code", &add_code));
    });
    // One frame without code stands for each call from native code.
    code.set(STRANGERS, STRANGERS + 1);
    code.when(KEY.differs(0), |code| code.set(STRANGERS, 0));
    code.finish_if(STRANGERS.above(1), BREAK);
    code.set(OBJECT, member(FRAME, Member::Instruction));
    code.when(VERSION.above(V3_10.since), |code| {
        code.set(OBJECT, OBJECT - AT_CODE)
    });
    let first_line = (window() + offset(Member::FirstLine, 4)).load(Size::U32, CODE as i16);
    code.set(LENGTH, first_line);
    code.when(VERSION.equals(V3_10.since), |code| {
        for (to, from) in [(64, 80), (72, 104)] {
            code.store(
                Size::U64,
                window(),
                (FRAME + to) as i16,
                word_at(FRAME + from),
            );
        }
    });
    let state = [word_at(FRAME + 64), word_at(FRAME + 72)];
    let words = [KEY, AT_FRAME, OBJECT, LENGTH].map(Value::from);
    note(code, tag::FRAME, &[&words[..], &state].concat());
    code.set(LAST_BUT_ONE, LAST_FRAME);
    code.set(LAST_FRAME, AT_FRAME);
    code.set(AT_FRAME, member(FRAME, Member::Previous));
}

fn mix(code: &mut Code, value: impl Into<Value>) {
    code.set(KEY, (KEY ^ value) * HASH);
    code.set(KEY, KEY ^ (KEY >> 32));
}

/// Sets [`KEY`] if [`AT_CODE`] is a code object, and describes that unless it is known.
fn add_code(code: &mut Code) {
    code.finish_if(!is_pointer(AT_CODE), 0);
    let size = V3_11.line_table + 8;
    read_user(code, window() + CODE, size.into(), AT_CODE.into());
    code.set(OBJECT, word_at(CODE + 8));
    code.finish_if(!is_pointer(OBJECT), 0);
    code.when(OBJECT.differs(CODE_TYPE), |code| {
        peek(code, OBJECT + 24, 1);
        peek(code, peeked(0), 1);
        let name = u64::from_le_bytes(*b"code\0\0\0\0");
        code.finish_if((peeked(0) & ((1 << 40) - 1)).differs(name), 0);
        code.set(CODE_TYPE, OBJECT);
    });
    // Another function may come to have the same address, and so may its strings.
    mix(code, AT_CODE);
    for constant in [16, 40, 64, 72, 88] {
        mix(code, word_at(CODE + constant));
    }
    mix(code, member(CODE, Member::LineTable));
    // From 3.12 on, one of those words is a serial number.
    code.when(VERSION.below(V3_12.since), |code| {
        for string in [Member::Name, Member::Filename] {
            code.set(OBJECT, member(CODE, string));
            mix_string(code);
        }
    });
    code.set(KEY, KEY | 1);
    look_up(code, KEY);
    code.finish_if(HOP.differs(0), 0);
    code.set(TAG, tag::NAME);
    code.repeat(3, ("python_text", &add_text));
}

fn mix_string(code: &mut Code) {
    peek(code, OBJECT + 16, 2);
    let (length, hash) = (peeked(0), peeked(1));
    mix(code, OBJECT + length);
    code.when(hash.equals(u64::MAX), |code| {
        code.set(OBJECT, OBJECT + (HEADERS & 0xff) + (length & 0xffff) - 16);
        peek(code, OBJECT, 2);
        mix(code, peeked(0));
    });
    mix(code, peeked(1));
}

/// Sets [`LENGTH`] to the size of the string at [`OBJECT`], and peeks at its length.
fn measure_string(code: &mut Code) {
    const IS_ASCII: u64 = 1 << 6;
    peek(code, OBJECT + 16, 3);
    let (length, state): (Var, Var) = (peeked(0), peeked(2));
    code.set(LENGTH, length * ((state >> 2) & 7) + (HEADERS >> 8));
    code.when((state & IS_ASCII).differs(0), |code| {
        code.set(LENGTH, length + (HEADERS & 0xff));
    });
}

/// Sends the first [`LENGTH`] bytes of the object at [`OBJECT`].
fn send_object(code: &mut Code, tag: Value) {
    code.set(LENGTH, (LENGTH + 7) & !7);
    make_room(code, LENGTH + 8);
    read_user(code, record_end() + 8, LENGTH & OFFSET_MASK, OBJECT.into());
    keep_piece(code, tag, LENGTH.into());
}

/// Sends the object that [`TAG`] stands for.
fn add_text(code: &mut Code) {
    const BYTES_HEADER: u64 = 32;
    code.set(OBJECT, member(CODE, Member::Name));
    for (tag, text) in [
        (tag::FILE, Member::Filename),
        (tag::LINES, Member::LineTable),
    ] {
        code.when(TAG.equals(tag), |code| code.set(OBJECT, member(CODE, text)));
    }
    measure_string(code);
    code.lower(LENGTH, MAX_NAME);
    code.when(TAG.equals(tag::LINES), |code| {
        code.set(LENGTH, peeked(0) + BYTES_HEADER);
        code.lower(LENGTH, MAX_LINE_TABLE);
    });
    // Half a description would pass for a whole one.
    code.finish_if(TAG.equals(tag::NAME) & lacks_room(LENGTH), BREAK);
    send_object(code, TAG.into());
    code.set(TAG, TAG + 8);
}

fn add_anchor(code: &mut Code) {
    // The outermost is in the thread's state, and in 3.10 its link is not even cleared.
    let is_outermost = (CFRAME - THREAD).below(MAX_THREAD_STATE);
    code.finish_if(!is_pointer(CFRAME) | is_outermost | lacks_room(24), BREAK);
    peek(code, CFRAME + 8, 2);
    code.set(OBJECT, CFRAME);
    code.set(LENGTH, peeked(0));
    code.set(CFRAME, peeked(0));
    code.when(offset(Member::CframePrevious, 8).equals(16), |code| {
        code.set(CFRAME, peeked(1));
    });
    note(code, tag::ANCHOR, &[OBJECT.into(), LENGTH.into()]);
}
