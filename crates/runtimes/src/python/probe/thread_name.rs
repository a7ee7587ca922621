//! The name that the module `threading` has for a thread. Before 3.14 the kernel never hears of it,
//! and then only of its first 15 bytes.
//!
//! Such a thread's outermost frame is `Thread._bootstrap`, and its name is that frame's `self._name`.

use unspool_bpf::probe::*;

use super::layout::{LAYOUTS, V3_10, V3_12, V3_13, tag};
use super::state::{
    FRAME, HEADER, HEADERS, LAST_BUT_ONE, LAST_FRAME, LENGTH, OBJECT, PyMember, VERSION,
    measure_string, member, offset, send_object, word_at,
};

/// Of the string, with its header.
const MAX_SIZE: u64 = 512;
const MAX_ATTRIBUTES: u64 = 256;
/// Of a class.
const BASIC_SIZE: u64 = 32;
const DICT_OFFSET: u64 = 288;

variables! {
    CLASS,
    /// The object's dictionary if it has one, and then its keys.
    KEYS,
    /// The value of the entry at hand, or 0 if the entries hold their values.
    VALUE,
    /// That entry's key.
    ENTRY,
    STRIDE,
}

pub fn add(code: &mut Assembler) {
    // The main thread goes by its program's name.
    code.finish_if(of_task(TASK_THREAD).equals(of_task(TASK_PROCESS)), 0);
    find_self(code);
    find_attributes(code);
    find_entries(code);
    code.set(OBJECT, 0);
    code.lower(LENGTH, MAX_ATTRIBUTES);
    code.repeat(LENGTH, ("python_attribute", &try_entry));
    code.finish_if(!is_pointer(OBJECT), 0);
    peek(code, OBJECT + HEADER + 8, 1);
    code.finish_if(peeked(0).differs(CLASS), 0);
    measure_string(code);
    code.lower(LENGTH, MAX_SIZE);
    code.finish_if(lacks_room(LENGTH), 0);
    send_object(code, tag::THREAD_NAME.into());
}

/// Sets [`OBJECT`] to the `Thread`.
fn find_self(code: &mut Assembler) {
    // From 3.12 on, the last frame only marks the call from native code.
    code.when(VERSION.at_least(V3_12.since), |code| {
        code.set(LAST_FRAME, LAST_BUT_ONE);
    });
    code.finish_if(!is_pointer(LAST_FRAME), 0);
    read_user(code, window() + FRAME, 88.into(), LAST_FRAME.into());
    code.set(OBJECT, member(FRAME, PyMember::Code) & !7);
    code.set(OBJECT, OBJECT + offset(PyMember::Name, 8));
    peek(code, OBJECT, 1);
    code.set(OBJECT, peeked(0));
    code.finish_if(!is_pointer(OBJECT), 0);
    peek(code, OBJECT + HEADER + 16, 1);
    code.set(LENGTH, peeked(0));
    let is_as_long = |name: &str| LENGTH.equals(name.len() as u64);
    let fits = is_as_long("_bootstrap") | is_as_long("Thread._bootstrap");
    code.finish_if(!fits, 0);
    code.set(OBJECT, OBJECT + (HEADERS & 0xff) + LENGTH - 8);
    peek(code, OBJECT, 1);
    code.finish_if(peeked(0).differs(u64::from_le_bytes(*b"ootstrap")), 0);

    code.set(OBJECT, word_at(FRAME + 72));
    // 3.14 shares the layout of 3.13, but has a pointer into the frame before the variables.
    let has_stack_pointer = (word_at(FRAME + 64) - LAST_FRAME).below(4096);
    code.when(VERSION.at_least(V3_13.since) & has_stack_pointer, |code| {
        code.set(OBJECT, word_at(FRAME + 80) & !7);
    });
    code.when(VERSION.equals(V3_10.since), |code| {
        peek(code, LAST_FRAME + 352, 1);
        code.set(OBJECT, peeked(0));
    });
    code.finish_if(!is_pointer(OBJECT), 0);
}

/// Sets [`KEYS`] and [`VALUE`]. From 3.11 on, an object has no dictionary until one is asked for.
fn find_attributes(code: &mut Assembler) {
    /// From 3.13 on, this much precedes the values.
    const VALUES_HEADER: u64 = 8;
    peek(code, OBJECT + HEADER - 32, 6);
    code.set(VALUE, peeked(0));
    code.set(KEYS, peeked(1));
    code.set(CLASS, peeked(5));
    code.finish_if(!is_pointer(CLASS), 0);
    let has_only_values = VERSION.equals(V3_12.since) & (KEYS & 1).differs(0);
    code.when(has_only_values, |code| {
        code.set(VALUE, KEYS + 1);
        code.set(KEYS, 0);
    });
    code.when(VERSION.at_least(V3_13.since), |code| {
        peek(code, CLASS + HEADER + BASIC_SIZE, 1);
        code.set(VALUE, OBJECT + peeked(0));
    });
    peek(code, CLASS + HEADER + DICT_OFFSET, 1);
    code.when(peeked(0).within(1, 4096), |code| {
        peek(code, OBJECT + peeked(0), 1);
        code.set(KEYS, peeked(0));
    });
    code.when(KEYS.differs(0), |code| {
        peek(code, KEYS + HEADER + 32, 2);
        code.set(VALUE, peeked(1));
    });
    for layout in LAYOUTS {
        code.when(KEYS.equals(0) & VERSION.equals(layout.since), |code| {
            peek(code, CLASS + HEADER + layout.cached_keys, 1);
        });
    }
    code.set(KEYS, peeked(0));
    code.finish_if(!is_pointer(KEYS), 0);
    code.when(VERSION.at_least(V3_13.since) & VALUE.differs(0), |code| {
        code.set(VALUE, VALUE + VALUES_HEADER);
    });
}

/// Sets [`ENTRY`] and [`STRIDE`], and [`LENGTH`] to the number of entries. They follow an index.
fn find_entries(code: &mut Assembler) {
    peek(code, KEYS, 5);
    let sizes = peeked(1);
    code.set(LENGTH, peeked(3));
    code.set(ENTRY, 1);
    code.set(ENTRY, (ENTRY << ((sizes >> 8) & 31)) + KEYS + 32);
    code.set(STRIDE, 16);
    // Unless all keys are known to be strings, a hash precedes each.
    code.when((sizes & 0xff_0000).equals(0), |code| {
        code.set(ENTRY, ENTRY + 8);
        code.set(STRIDE, 24);
    });
    code.when(VERSION.equals(V3_10.since), |code| {
        code.set(LENGTH, peeked(4));
        code.set(ENTRY, KEYS + 40 + sizes + 8);
        code.when(sizes.above(128), |code| code.set(ENTRY, ENTRY + sizes));
        code.set(STRIDE, 24);
    });
}

/// Sets [`OBJECT`] to the value of `_name`, and [`CLASS`] to that of strings.
fn try_entry(code: &mut Assembler) {
    peek(code, ENTRY, 2);
    code.set(KEYS, peeked(0));
    code.set(LENGTH, peeked(1));
    code.set(ENTRY, ENTRY + STRIDE);
    code.when(VALUE.differs(0), |code| code.set(VALUE, VALUE + 8));
    code.finish_if(!is_pointer(KEYS), CONTINUE);
    peek(code, KEYS + HEADER + 8, 2);
    code.set(CLASS, peeked(0));
    code.finish_if(peeked(1).differs(5), CONTINUE);
    peek(code, KEYS + (HEADERS & 0xff), 1);
    let name = u64::from_le_bytes(*b"_name\0\0\0");
    code.finish_if((peeked(0) & ((1 << 40) - 1)).differs(name), CONTINUE);
    code.set(OBJECT, LENGTH);
    code.when(VALUE.differs(0), |code| {
        peek(code, VALUE - 8, 1);
        code.set(OBJECT, peeked(0));
    });
    code.finish_if(OBJECT.differs(0), BREAK);
}
