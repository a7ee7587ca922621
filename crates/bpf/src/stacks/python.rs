//! Reading CPython's frames at the moment of a sample.
//!
//! The way there starts at the thread's own pointer, and each step is checked. So the unwinder
//! chooses no address: it can only say that it knows a function already.

use super::bounds::of_task;
use super::kernel::{IS_ARM, TASK_EXIT_WORD, TASK_THREAD_POINTER};
use super::record::{is_pointer, keep_piece, lacks_room, make_room, peek, read_user};
use super::state::{OF_PYTHON, OFFSET_MASK, peeked, record_end, window};
use super::walk::{HOP, look_up};
use crate::asm::{BREAK, CONTINUE, Code, Compare, RESULT, Size, Value, Var, variables};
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
    /// start of the code object, its function's first line, and its own bytes 64 to 80.
    pub const FRAME: u64 = 40;
    /// One word. The last frame has no caller.
    pub const END: u64 = 48;
    /// Up to 3.11: the address of a record that a call of the interpreter has on the native stack.
    pub const ANCHOR: u64 = 56;
}

/// Where a version of CPython keeps things, in bytes from the start of their structures.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named after CPython's member")]
pub struct Layout {
    /// The first minor version that has it.
    pub since: u64,
    pub thread_id: u64,
    /// Of the thread, or 0 if there are none.
    pub cframe: u64,
    /// 0 if the frames themselves lie on the native stack.
    pub cframe_previous: u64,
    /// Of the thread, or of its `cframe` if it is below 16.
    pub current_frame: u64,
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
    pub first_line: u64,
    pub filename: u64,
    pub name: u64,
    pub line_table: u64,
    /// The sizes of the headers of the two kinds of string.
    pub ascii: u64,
    pub compact: u64,
}

const V3_10: Layout = Layout {
    since: 10,
    thread_id: 176,
    cframe: 48,
    cframe_previous: 8,
    current_frame: 24,
    previous: 24,
    code: 32,
    instruction: 96,
    first_line: 40,
    filename: 104,
    name: 112,
    line_table: 120,
    ascii: 48,
    compact: 72,
};
const V3_11: Layout = Layout {
    since: 11,
    thread_id: 152,
    cframe: 56,
    cframe_previous: 16,
    current_frame: 8,
    previous: 48,
    instruction: 56,
    first_line: 72,
    filename: 112,
    name: 128,
    line_table: 136,
    ..V3_10
};
const V3_12: Layout = Layout {
    since: 12,
    thread_id: 136,
    cframe_previous: 0,
    current_frame: 0,
    previous: 8,
    code: 0,
    first_line: 68,
    ascii: 40,
    compact: 56,
    ..V3_11
};
const V3_13: Layout = Layout {
    since: 13,
    thread_id: 152,
    cframe: 0,
    current_frame: 72,
    ..V3_12
};
/// All of them, oldest first.
pub const LAYOUTS: [Layout; 4] = [V3_10, V3_11, V3_12, V3_13];

const MAX_FRAMES: u64 = super::MAX_FRAMES;
const MAX_NAME: u64 = 4 << 10;
/// Enough for a function, or the top level of a module, of some 2,000 lines.
const MAX_LINE_TABLE: u64 = 24 << 10;
const MAX_THREAD_STATE: u64 = 512;
const FRAME_WORDS: u64 = 6;
/// The keys of `pthread_setspecific` that are searched. CPython makes its own as it starts.
const KEYS: u64 = 32;

/// Where in the window each structure is read to.
const SPECIFICS: u64 = 0;
const THREAD_STATE: u64 = 512;
const FRAME: u64 = 768;
const CODE: u64 = 1024;

variables! { OF_PYTHON;
    /// `pthread_self`.
    SELF,
    THREAD,
    SLOT,
    STRIDE,
    VERSION,
    /// The thread's layout, a byte for each member that a frame needs.
    MEMBERS,
    HEADERS,
    CFRAME,
    AT_FRAME,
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
    // glibc's record of a thread has its first keys just after its id.
    let (own, specifics) = match IS_ARM {
        true => (of_task(TASK_EXIT_WORD) - 0xd0, 0x110),
        false => (of_task(TASK_THREAD_POINTER), 0x310),
    };
    code.set(SELF, own);
    code.finish_if(!is_pointer(SELF), 0);
    code.set(VERSION, 0);
    code.set(STRIDE, 16);
    code.set(OBJECT, SELF + specifics + 8);
    if !IS_ARM {
        // Where glibc has padding, musl points at an array of them.
        peek(code, SELF + 0x80, 1);
        code.when(is_pointer(peeked(0)), |code| {
            code.set(STRIDE, 8);
            code.set(OBJECT, peeked(0));
        });
    }
    read_user(
        code,
        window() + SPECIFICS,
        (16 * KEYS).into(),
        OBJECT.into(),
    );
    let slots = (0..KEYS).map(|key| word_at(SPECIFICS + 16 * key));
    code.set(SLOT, slots.fold(STRIDE & 8, |any, slot| any | slot));
    code.finish_if(SLOT.equals(0), 0);
    code.set(SLOT, 0);
    code.repeat(KEYS, ("python_thread", &try_key));
    code.finish_if(VERSION.equals(0), 0);

    note(code, tag::BEGIN, &[VERSION.into()]);
    for var in [AT_CODE, CODE_TYPE, STRANGERS] {
        code.set(var, 0);
    }
    code.repeat(MAX_FRAMES, ("python_frame", &add_frame));
    code.when(AT_FRAME.equals(0), |code| note(code, tag::END, &[0.into()]));
    code.when(offset(Member::CframePrevious, 8).differs(0), |code| {
        code.repeat(MAX_FRAMES, ("python_anchor", &add_anchor));
    });
}

fn try_key(code: &mut Code) {
    code.set(OBJECT, (window() + (SLOT & (16 * KEYS - 8))).word(0));
    code.set(SLOT, SLOT + STRIDE);
    code.finish_if(!is_pointer(OBJECT), CONTINUE);
    let size = V3_10.thread_id + 8;
    read_user(code, window() + THREAD_STATE, size.into(), OBJECT.into());
    for layout in LAYOUTS {
        let of_thread = |offset| word_at(THREAD_STATE + offset);
        let mut fits = of_thread(layout.thread_id).equals(SELF);
        if layout.cframe != 0 {
            code.set(CFRAME, of_thread(layout.cframe));
            fits = fits & is_pointer(CFRAME);
        }
        code.when(fits, |code| {
            code.set(THREAD, OBJECT);
            code.set(VERSION, layout.since);
            code.set(MEMBERS, layout.members());
            code.set(HEADERS, layout.compact << 8 | layout.ascii);
            if layout.current_frame < 16 {
                peek(code, CFRAME + layout.current_frame, 1);
                code.set(AT_FRAME, peeked(0));
            } else {
                code.set(AT_FRAME, of_thread(layout.current_frame));
            }
            code.finish(BREAK);
        });
    }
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
    let state = [word_at(FRAME + 64), word_at(FRAME + 72)];
    let words = [KEY, AT_FRAME, OBJECT, LENGTH].map(Value::from);
    note(code, tag::FRAME, &[&words[..], &state].concat());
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

/// Sends the object that [`TAG`] stands for.
fn add_text(code: &mut Code) {
    const IS_ASCII: u64 = 1 << 6;
    const BYTES_HEADER: u64 = 32;
    code.set(OBJECT, member(CODE, Member::Name));
    for (tag, text) in [
        (tag::FILE, Member::Filename),
        (tag::LINES, Member::LineTable),
    ] {
        code.when(TAG.equals(tag), |code| code.set(OBJECT, member(CODE, text)));
    }
    peek(code, OBJECT + 16, 3);
    let (length, state): (Var, Var) = (peeked(0), peeked(2));
    code.set(LENGTH, length * ((state >> 2) & 7) + (HEADERS >> 8));
    code.when((state & IS_ASCII).differs(0), |code| {
        code.set(LENGTH, length + (HEADERS & 0xff));
    });
    code.lower(LENGTH, MAX_NAME);
    code.when(TAG.equals(tag::LINES), |code| {
        code.set(LENGTH, length + BYTES_HEADER);
        code.lower(LENGTH, MAX_LINE_TABLE);
    });
    code.set(LENGTH, (LENGTH + 7) & !7);
    // Half a description would pass for a whole one.
    code.finish_if(TAG.equals(tag::NAME) & lacks_room(LENGTH), BREAK);
    make_room(code, LENGTH + 8);
    read_user(code, record_end() + 8, LENGTH & OFFSET_MASK, OBJECT.into());
    keep_piece(code, TAG.into(), LENGTH.into());
    code.set(TAG, TAG + 8);
}

fn add_anchor(code: &mut Code) {
    // The outermost is in the thread's state, and in 3.10 its link is not even cleared.
    let is_outermost = (CFRAME - THREAD).below(MAX_THREAD_STATE);
    code.finish_if(!is_pointer(CFRAME) | is_outermost | lacks_room(16), BREAK);
    note(code, tag::ANCHOR, &[CFRAME.into()]);
    code.set(OBJECT, CFRAME + offset(Member::CframePrevious, 8));
    peek(code, OBJECT, 1);
    code.set(CFRAME, peeked(0));
}
