//! Noting each frame, and describing its function.

use unspool_bpf::probe::*;

use super::layout::{COPIES, COPY_INDEX, V3_10, V3_11, V3_12, tag};
use super::lessons::HAS_COPIES;
use super::state::{
    AT_FRAME, BUILD, CFRAME, CODE, HEADER, HEADERS, LAST_BUT_ONE, LAST_FRAME, LENGTH, OBJECT,
    PyMember, THREAD, VERSION, measure_string, member, of_object, offset, send_object,
};
use super::{thread, thread_name};

const MAX_NAME: u64 = 4 << 10;
/// Enough for a function, or the top level of a module, of some 2,000 lines.
const MAX_LINE_TABLE: u64 = 24 << 10;
const MAX_THREAD_STATE: u64 = 512;
const FRAME_WORDS: u64 = 6;
/// Where in the window a stretch of the thread's frames is read to, and its greatest size. From 3.11
/// on each frame follows its caller, and a read costs more than the bytes do.
const STRETCH: u64 = 2048;
const STRETCH_SIZE: u64 = 2048;
/// A stretch ends this far after the start of the frame that it is read for.
const FRAME_SIZE: u64 = 80;
const OLD_FRAME_SIZE: u64 = 120;

variables! {
    AT_CODE,
    CODE_TYPE,
    KEY,
    /// How many frames in a row have had no code object.
    STRANGERS,
    TAG,
    /// The addresses of the first and the last frame that the stretch can hold.
    FIRST,
    LAST,
    /// The last file's name that was mixed into a key, and its mark.
    FILE,
    FILE_MARK,
}

/// Adds the notes, if the thread has a Python state.
pub fn probe(code: &mut Assembler, memo: Value) {
    code.call(("add_python", &|code| add(code, memo.clone())));
}

fn add(code: &mut Assembler, memo: Value) {
    thread::find(code, memo.clone());
    code.finish_if(VERSION.equals(0), 0);
    for var in [
        AT_CODE,
        CODE_TYPE,
        STRANGERS,
        LAST_FRAME,
        LAST_BUT_ONE,
        LAST,
        FILE,
    ] {
        code.set(var, 0);
    }
    code.repeat(
        MAX_FRAMES,
        ("python_frame", &|code| add_frame(code, memo.clone())),
    );
    code.when(AT_FRAME.equals(0), |code| note(code, tag::END, &[0.into()]));
    code.when(offset(PyMember::CframePrevious, 8).differs(0), |code| {
        code.repeat(MAX_FRAMES, ("python_anchor", &add_anchor));
    });
    code.when(AT_FRAME.equals(0), |code| {
        code.call(("python_thread_name", &thread_name::add));
    });
}

/// Ends the walk at something that is no frame. In 3.12 a call of the interpreter becomes the thread's current one before
/// its frames are linked, so the walk first starts over from the call before it.
fn give_up_if(code: &mut Assembler, condition: Condition) {
    code.when(condition, |code| {
        let is_first_try = VERSION.equals(V3_12.since) & CFRAME.differs(0);
        code.finish_if(!is_first_try | AT_FRAME.equals(0) | lacks_room(16), BREAK);
        peek(code, CFRAME + 8, 1);
        peek(code, peeked(0), 1);
        code.finish_if(!is_pointer(peeked(0)), BREAK);
        code.set(AT_FRAME, peeked(0));
        for var in [CFRAME, STRANGERS, LAST] {
            code.set(var, 0);
        }
        note(code, tag::AGAIN, &[0.into()]);
        code.finish(0);
    });
}

fn read_stretch(code: &mut Assembler) {
    code.set(LAST, AT_FRAME);
    // The page before may be missing.
    code.set(FIRST, AT_FRAME & !(PAGE - 1));
    code.raise(FIRST, AT_FRAME - (STRETCH_SIZE - OLD_FRAME_SIZE - 8));
    code.set(LENGTH, LAST - FIRST + FRAME_SIZE);
    code.when(VERSION.equals(V3_10.since), |code| {
        code.set(FIRST, AT_FRAME);
        code.set(LENGTH, OLD_FRAME_SIZE);
    });
    let length = LENGTH & (STRETCH_SIZE - 1);
    read_user(code, window() + STRETCH, length, FIRST.into());
    give_up_if(code, RESULT.differs(0));
}

/// The frame at hand.
fn frame() -> Value {
    window() + STRETCH + ((AT_FRAME - FIRST) & (STRETCH_SIZE - 8))
}

fn of_frame(member: PyMember) -> Value {
    (frame() + offset(member, 8)).word(0)
}

fn add_frame(code: &mut Assembler, memo: Value) {
    code.when(AT_FRAME.equals(0) & thread::UNSEARCHED.differs(0), |code| {
        code.set(STRANGERS, 0);
        thread::next(code, memo);
    });
    code.finish_if(lacks_room(8 * FRAME_WORDS), BREAK);
    give_up_if(code, !is_pointer(AT_FRAME));
    code.when(AT_FRAME.below(FIRST) | AT_FRAME.above(LAST), read_stretch);
    // From 3.14 on, the low bits say who holds the reference.
    code.set(OBJECT, of_frame(PyMember::Code) & !7);
    code.when(OBJECT.differs(AT_CODE) | AT_CODE.equals(0), |code| {
        code.set(AT_CODE, OBJECT);
        code.set(KEY, 0);
        code.call(("python_code", &add_code));
    });
    // One frame without code stands for each call from native code.
    code.set(STRANGERS, STRANGERS + 1);
    code.when(KEY.differs(0), |code| code.set(STRANGERS, 0));
    give_up_if(code, STRANGERS.above(1));
    code.set(OBJECT, of_frame(PyMember::Instruction));
    code.when(VERSION.above(V3_10.since), |code| {
        code.set(OBJECT, OBJECT - AT_CODE)
    });
    code.when((BUILD & HAS_COPIES).differs(0) & KEY.differs(0), |code| {
        peek(code, AT_CODE + COPIES, 1);
        peek(
            code,
            frame().load(Size::U32, COPY_INDEX as i16) * 8 + peeked(0) + 8,
            1,
        );
        code.set(OBJECT, OBJECT + AT_CODE + (COPIES + 8) - peeked(0));
    });
    let first_line = (window() + offset(PyMember::FirstLine, 4)).load(Size::U32, CODE as i16);
    code.set(LENGTH, first_line);
    let state = [peeked(0), peeked(1)];
    let take_state = |code: &mut Assembler, words: [i16; 2]| {
        code.set_result(frame());
        (state.iter().zip(words)).for_each(|(&var, word)| code.set(var, RESULT.word(word)));
    };
    take_state(code, [8, 9]);
    code.when(VERSION.equals(V3_10.since), |code| {
        take_state(code, [10, 13])
    });
    let words = [KEY, AT_FRAME, OBJECT, LENGTH, state[0], state[1]];
    note(code, tag::FRAME, &words.map(Value::from));
    code.set(LAST_BUT_ONE, LAST_FRAME);
    code.set(LAST_FRAME, AT_FRAME);
    code.set(AT_FRAME, of_frame(PyMember::Previous));
    thread::pass_base_frame(code, THREAD);
}

/// Sets [`KEY`] if [`AT_CODE`] is a code object, and describes that unless it is known.
fn add_code(code: &mut Assembler) {
    variables! { HINT, }
    code.finish_if(!is_pointer(AT_CODE), 0);
    let size = V3_11.free_threaded().line_table + 8;
    read_user(code, window() + CODE, size.into(), AT_CODE.into());
    code.set(OBJECT, of_object(CODE, 8));
    code.finish_if(!is_pointer(OBJECT), 0);
    code.when(OBJECT.differs(CODE_TYPE), |code| {
        peek(code, OBJECT + HEADER + 24, 1);
        peek(code, peeked(0), 1);
        let name = u64::from_le_bytes(*b"code\0\0\0\0");
        code.finish_if((peeked(0) & ((1 << 40) - 1)).differs(name), 0);
        code.set(CODE_TYPE, OBJECT);
    });
    // Another function may come to have the same address, and so may its strings.
    mix(code, KEY, AT_CODE);
    for constant in [16, 40, 64, 72, 88] {
        mix(code, KEY, of_object(CODE, constant));
    }
    mix(code, KEY, member(CODE, PyMember::LineTable));
    // From 3.12 on, one of those words is a serial number.
    code.when(VERSION.below(V3_12.since), |code| {
        // A caller is often of the same file.
        code.set(OBJECT, member(CODE, PyMember::Filename));
        code.when(OBJECT.differs(FILE), |code| {
            code.set(FILE, OBJECT);
            code.set(FILE_MARK, 0);
            mix_string(code, FILE_MARK);
        });
        mix(code, KEY, FILE_MARK);
        code.set(OBJECT, member(CODE, PyMember::Name));
        mix_string(code, KEY);
    });
    code.set(KEY, KEY | 1);
    look_up(code, HINT, KEY);
    code.finish_if(HINT.differs(0), 0);
    code.set(TAG, tag::NAME);
    code.repeat(3, ("python_text", &add_text));
}

fn mix_string(code: &mut Assembler, key: Var) {
    peek(code, OBJECT + 16, 2);
    let (length, hash) = (peeked(0), peeked(1));
    mix(code, key, OBJECT + length);
    code.when(hash.equals(u64::MAX), |code| {
        code.set(OBJECT, OBJECT + (HEADERS & 0xff) + (length & 0xffff) - 16);
        peek(code, OBJECT, 2);
        mix(code, key, peeked(0));
    });
    mix(code, key, peeked(1));
}

/// Sends the object that [`TAG`] stands for.
fn add_text(code: &mut Assembler) {
    const BYTES_HEADER: u64 = 32;
    code.set(OBJECT, member(CODE, PyMember::Name));
    for (tag, text) in [
        (tag::FILE, PyMember::Filename),
        (tag::LINES, PyMember::LineTable),
    ] {
        code.when(TAG.equals(tag), |code| code.set(OBJECT, member(CODE, text)));
    }
    measure_string(code);
    code.lower(LENGTH, MAX_NAME);
    code.when(TAG.equals(tag::LINES), |code| {
        code.set(LENGTH, peeked(0) + HEADER + BYTES_HEADER);
        code.lower(LENGTH, MAX_LINE_TABLE);
    });
    // Half a description would pass for a whole one.
    code.finish_if(TAG.equals(tag::NAME) & lacks_room(LENGTH), BREAK);
    send_object(code, TAG.into());
    code.set(TAG, TAG + 8);
}

fn add_anchor(code: &mut Assembler) {
    // The outermost is in the thread's state, and in 3.10 its link is not even cleared.
    let is_outermost = (CFRAME - THREAD).below(MAX_THREAD_STATE);
    code.finish_if(!is_pointer(CFRAME) | is_outermost | lacks_room(24), BREAK);
    peek(code, CFRAME + 8, 2);
    code.set(OBJECT, CFRAME);
    code.set(LENGTH, peeked(0));
    code.set(CFRAME, peeked(0));
    code.when(offset(PyMember::CframePrevious, 8).equals(16), |code| {
        code.set(CFRAME, peeked(1));
    });
    note(code, tag::ANCHOR, &[OBJECT.into(), LENGTH.into()]);
}
