//! Noting PHP's frames at the moment of a sample, and describing the functions that are not known.
//!
//! The unwinder says where the executor's globals are, and their first words must bear that out.

use unspool_bpf::probe::*;

use super::layout::{
    CLASS_NAME, ERROR, HASH_OF_TEXT, INSTRUCTION_LINE, INSTRUCTION_SIZE, LENGTH_OF_TEXT, MAX_TEXT,
    NULL, OWN_ADDRESS, PhpLayout, TEXT, frame, function,
};
use crate::vm::stretch;

/// The tags of the notes.
pub mod tag {
    /// The string of a function's name, if it has one.
    pub const NAME: u64 = 1024;
    /// That of its class.
    pub const CLASS: u64 = 1032;
    /// That of its file.
    pub const FILE: u64 = 1040;
    /// They are followed by its key, its first line, and its code if that is C.
    pub const FUNCTION: u64 = 1048;
    /// A function's key. Then its line, above the frame's flags.
    pub const FRAME: u64 = 1056;
    /// No frame is missing. Its word is 1 in a fiber.
    pub const END: u64 = 1064;
}

/// The flags of a frame's note. The generators that yield from a running one come outermost first.
pub const ENDS_GROUP: u64 = 1;
pub const DELEGATES: u64 = 2;

/// The addresses under which the hints are kept.
pub const GLOBALS_HINT: u64 = 50;
pub const LAYOUT_HINT: u64 = 52;

/// The interpreter keeps its frame in `r14` and its instruction in `r15`, and saves the second only before a call.
const FRAME_REGISTER: usize = 15;
const INSTRUCTION_REGISTER: usize = 16;

#[derive(Clone, Copy)]
enum Member {
    Current,
    File,
    Instructions,
    Count,
    Handler,
    Frame,
    Delegate,
}

/// A byte for each [`Member`], in units of four.
pub fn hint(it: &PhpLayout) -> u64 {
    let all = [
        it.current,
        it.file,
        it.instructions,
        it.count,
        it.handler,
        it.frame,
        it.delegate,
        0,
    ];
    u64::from_le_bytes(all.map(|it| (it / 4) as u8))
}

fn offset(member: Member) -> Value {
    ((LAYOUT >> (8 * member as u64)) & 0xff) * 4
}

/// Of the function that the window starts with.
fn member(member: Member, size: Size, further: i16) -> Value {
    let alignment = if size == Size::U64 { 8 } else { 4 };
    (window() + (offset(member) & (256 - alignment))).load(size, further)
}

variables! {
    LAYOUT,
    /// The next frame, and the next generator that comes before it.
    AT,
    GENERATOR,
    IS_IN_FIBER,
    OBJECT,
    KEY,
    LAST_KEY,
    /// The function's name, class and file, and the hash of the last file's name.
    TEXTS[3],
    LAST_FILE,
    FILE_HASH,
    TAG,
}

pub fn probe(code: &mut Assembler, _memo: Value) {
    if !IS_ARM {
        look_up(code, OBJECT, GLOBALS_HINT);
        // The globals are the main thread's.
        let is_main = of_task(TASK_THREAD).equals(of_task(TASK_PROCESS));
        code.when(OBJECT.differs(0) & is_main, |code| {
            code.call(("add_php", &add))
        });
    }
}

fn add(code: &mut Assembler) {
    look_up(code, LAYOUT, LAYOUT_HINT);
    peek(code, OBJECT, 4);
    let has_type = |word, kind| (peeked(word) & 0xff).equals(kind);
    code.finish_if(
        LAYOUT.equals(0) | !has_type(1, NULL) | !has_type(3, ERROR),
        0,
    );
    peek(code, OBJECT + OWN_ADDRESS, 1);
    code.finish_if(peeked(0).differs(OBJECT + OWN_ADDRESS), 0);
    peek(code, offset(Member::Current) + OBJECT, 1);
    code.set(AT, peeked(0));
    for var in [GENERATOR, IS_IN_FIBER, LAST_KEY, LAST_FILE] {
        code.set(var, 0);
    }
    stretch::clear(code);
    code.repeat(MAX_FRAMES, ("php_frame", &add_frame));
    code.when((AT | GENERATOR).equals(0), |code| {
        note(code, tag::END, &[IS_IN_FIBER.into()])
    });
}

fn add_frame(code: &mut Assembler) {
    variables! { FRAME, FLAGS, INSTRUCTION, }
    code.finish_if(lacks_room(24), BREAK);
    code.set(FRAME, AT);
    code.set(FLAGS, 0);
    code.when(GENERATOR.differs(0), |code| {
        peek(code, offset(Member::Frame) + GENERATOR, 1);
        code.set(FRAME, peeked(0));
        peek(code, offset(Member::Delegate) + GENERATOR, 1);
        code.set(GENERATOR, peeked(0));
        // The last is the one that runs, and has been noted.
        code.finish_if(GENERATOR.equals(0), CONTINUE);
        code.set(FLAGS, DELEGATES);
    });
    code.finish_if(!is_pointer(FRAME), BREAK);
    stretch::peek_down(code, FRAME, frame::WORDS as u64);
    code.set(INSTRUCTION, peeked(frame::INSTRUCTION));
    code.set(OBJECT, peeked(frame::FUNCTION));
    code.when(FLAGS.equals(0), |code| {
        // That is what could not be read.
        code.finish_if(
            (OBJECT | peeked(frame::CALLER) | peeked(frame::FLAGS)).equals(0),
            BREAK,
        );
        code.set(AT, peeked(frame::CALLER));
        code.set(
            FLAGS,
            (peeked(frame::FLAGS) >> u64::from(frame::IS_TOP.ilog2())) & ENDS_GROUP,
        );
        let is_placeholder = OBJECT.equals(0) & (peeked(frame::FLAGS) & 0xff).equals(frame::OBJECT);
        code.when(is_placeholder, |code| {
            code.set(GENERATOR, peeked(frame::THIS))
        });
    });
    code.finish_if(OBJECT.equals(0), CONTINUE);
    read_user(code, window(), function::SIZE.into(), OBJECT.into());
    code.when(RESULT.differs(0), |code| {
        read_user(
            code,
            window(),
            function::INTERNAL_SIZE.into(),
            OBJECT.into(),
        )
    });
    let word = |index: usize| window().word(index as i16);
    let [name, class, file] = [0, 1, 2].map(|it| TEXTS.after(it));
    code.set(name, word(function::NAME));
    code.set(class, word(function::CLASS));
    code.set(KEY, name * HASH + class);
    let is_internal = || (word(function::KIND_AND_FLAGS) & 0xff).equals(function::INTERNAL);
    code.when(is_internal(), |code| {
        code.set(OBJECT, member(Member::Handler, Size::U64, 0));
        // A fiber starts with a function that has neither. What lies beyond has started it, on another stack.
        code.when((name | OBJECT).equals(0), |code| {
            code.set(AT, 0);
            code.set(IS_IN_FIBER, 1);
        });
        code.finish_if(name.equals(0), CONTINUE);
        for var in [file, FLAGS] {
            code.set(var, 0);
        }
    });
    code.when(!is_internal(), |code| {
        code.set(file, member(Member::File, Size::U64, 0));
        code.set(OBJECT, member(Member::Instructions, Size::U64, 0));
        mix(code, KEY, file);
        mix(code, KEY, member(Member::File, Size::U64, 8));
        code.when(
            (word(function::KIND_AND_FLAGS) & function::IS_IMMUTABLE).equals(0),
            mix_hashes,
        );
        let is_own =
            |at: Value| (at - OBJECT).below(member(Member::Count, Size::U32, 0) * INSTRUCTION_SIZE);
        let in_register = || sampled(INSTRUCTION_REGISTER);
        code.when(
            sampled(FRAME_REGISTER).equals(FRAME) & is_own(in_register()),
            |code| code.set(INSTRUCTION, in_register()),
        );
        code.set(peeked(0), member(Member::File, Size::U32, 8));
        code.when(is_own(INSTRUCTION.into()), |code| {
            drop(peek(code, INSTRUCTION + INSTRUCTION_LINE, 1))
        });
        code.set(FLAGS, (peeked(0) << 32) | FLAGS);
    });
    mix(code, KEY, OBJECT);
    code.set(KEY, KEY | 1);
    code.when(KEY.differs(LAST_KEY), |code| {
        code.call(("php_function", &describe))
    });
    note(code, tag::FRAME, &[KEY.into(), FLAGS.into()]);
}

/// The next request may put other strings at the same addresses.
fn mix_hashes(code: &mut Assembler) {
    let [name, file] = [TEXTS, TEXTS.after(2)];
    code.when(is_pointer(name), |code| {
        peek(code, name + HASH_OF_TEXT, 1);
        mix(code, KEY, peeked(0));
    });
    code.when(file.differs(LAST_FILE), |code| {
        code.set(LAST_FILE, file);
        peek(code, file + HASH_OF_TEXT, 1);
        code.set(FILE_HASH, peeked(0));
    });
    mix(code, KEY, FILE_HASH);
}

/// Describes the function that the window has, unless it is known.
fn describe(code: &mut Assembler) {
    let [class, file] = [1, 2].map(|it| TEXTS.after(it));
    code.set(LAST_KEY, KEY);
    look_up(code, TAG, KEY);
    code.finish_if(TAG.differs(0), 0);
    let words = [peeked(4), peeked(5)];
    code.set(words[0], 0);
    code.set(words[1], OBJECT);
    code.when(file.differs(0), |code| {
        code.set(words[0], member(Member::File, Size::U32, 8));
        code.set(words[1], 0);
    });
    code.when(class.differs(0), |code| {
        peek(code, class + CLASS_NAME, 1);
        code.set(class, peeked(0));
    });
    code.set(TAG, tag::NAME);
    code.repeat(3, ("php_text", &add_text));
    // Half a description would pass for a whole one.
    code.finish_if(TAG.differs(tag::FUNCTION), 0);
    note(
        code,
        tag::FUNCTION,
        &[KEY, words[0], words[1]].map(Value::from),
    );
}

/// Sends the first of [`TEXTS`], and moves the others up.
fn add_text(code: &mut Assembler) {
    code.when(TEXTS.differs(0), |code| {
        peek(code, TEXTS + LENGTH_OF_TEXT, 1);
        code.lower(peeked(0), MAX_TEXT);
        code.set(OBJECT, (peeked(0) + (TEXT + 7)) & !7);
        code.finish_if(lacks_room(OBJECT), BREAK);
        note_memory(code, TAG.into(), TEXTS.into(), OBJECT, false);
    });
    code.set(TEXTS, TEXTS.after(1));
    code.set(TEXTS.after(1), TEXTS.after(2));
    code.set(TAG, TAG + 8);
}
