//! Which method an address is of.

use super::{HEADER, METHOD, NOTES_LEFT, OF_METHODS, note, of_layout, only_once, tag};
use crate::asm::{Code, Compare, RESULT, Size, Value, Var, variables};
use crate::hints::HASH;
use crate::stacks::record::{is_pointer, keep_piece, lacks_room, make_room, peek, read_user};
use crate::stacks::state::{OFFSET_MASK, PEEKED, peeked, record_end, window};
use crate::stacks::walk::{HOP, look_up};

/// The places of members that JDK 17 to 21 agree on, in bytes.
pub mod place {
    #![allow(missing_docs, reason = "each is named after HotSpot's member")]
    pub const BLOB_METHOD: u64 = 112;
    pub const CONST_METHOD: u64 = 8;
    pub const CONSTANTS: u64 = 8;
    pub const METHOD_WORDS: u64 = 24;
    pub const METHOD_FLAGS: u64 = 28;
    pub const POOL_CACHE: u64 = 16;
    pub const POOL_HOLDER: u64 = 24;
    pub const SOURCE_INDEX: u64 = 54;
    pub const POOL_SIZE: u64 = 72;
    pub const CACHE_POOL: u64 = 8;
    pub const CLASS_NAME: u64 = 24;
    pub const SYMBOL_LENGTH: u64 = 4;
    pub const SYMBOL_BODY: u64 = 6;
}

/// The most bytes that are sent of a symbol, and of a table of lines.
pub const MAX_SYMBOL: u64 = 1024;
/// A method has at most 64 KiB of bytecode, and one of 5,000 lines fills this.
pub const MAX_LINE_TABLE: u64 = 16 << 10;
/// The flag of a method that has one.
pub const HAS_LINES: u64 = 1;
/// A key has so many words from the end of each name.
const KEYED_WORDS: u64 = 8;

/// Where in the window the start of each structure is read to.
const OF_CONSTANT: u64 = HEADER;
const OF_POOL: u64 = HEADER + 64;

variables! { OF_METHODS;
    CONSTANT,
    POOL,
    KEY,
    /// Symbols.
    CLASS,
    NAME,
    LENGTH,
}

fn member(structure: u64, size: Size, place: impl Into<Value>) -> Value {
    let alignment = match size {
        Size::U16 => 2,
        Size::U32 => 4,
        Size::U64 => 8,
    };
    (window() + structure + (place.into() & (64 - alignment))).load(size, 0)
}

fn code_size() -> Value {
    member(OF_CONSTANT, Size::U16, of_layout(|it| it.code_size))
}

fn bytecode() -> Value {
    CONSTANT + of_layout(|it| it.const_method_size)
}

/// Sets a variable to the pointer at an address, or leaves the function.
fn follow(code: &mut Code, var: Var, address: Value) {
    peek(code, address, 1);
    // The lowest bit marks some entries of a constant pool.
    code.set(var, peeked(0) & !1);
    code.finish_if(!is_pointer(var), 0);
}

fn pool_entry(index: Value) -> Value {
    index * 8 + POOL + place::POOL_SIZE
}

fn mix(code: &mut Code, value: impl Into<Value>) {
    code.set(KEY, (KEY ^ value) * HASH);
    code.set(KEY, KEY ^ (KEY >> 32));
}

/// Sets [`LENGTH`] to the bytes of a symbol, in whole words. Leaves its first word peeked.
fn measure(code: &mut Code, symbol: Var) {
    peek(code, symbol, 1);
    let length = PEEKED
        .address()
        .load(Size::U16, place::SYMBOL_LENGTH as i16);
    code.set(LENGTH, (length + (place::SYMBOL_BODY + 7)) & !7);
}

/// Another symbol may come to have the same address, so its text counts too.
fn mix_symbol(code: &mut Code, symbol: Var) {
    measure(code, symbol);
    code.finish_if(RESULT.differs(0), 0);
    // Its count of references changes.
    mix(code, (peeked(0) >> 16) + symbol);
    code.set(PEEKED, symbol + LENGTH);
    code.set(LENGTH, LENGTH - 8);
    code.lower(LENGTH, 8 * KEYED_WORDS);
    code.set_result(PEEKED - LENGTH);
    for index in 0..KEYED_WORDS as usize {
        code.set(peeked(index), 0);
    }
    let length = LENGTH & (16 * KEYED_WORDS - 1);
    read_user(code, PEEKED.address(), length, RESULT);
    code.finish_if(RESULT.differs(0), 0);
    let words = (0..KEYED_WORDS as usize).map(peeked);
    mix(
        code,
        words.fold(0.into(), |sum: Value, it| (sum + it) * HASH),
    );
}

/// Notes the [`METHOD`], and describes it unless it is known.
pub(super) fn add(code: &mut Code) {
    code.finish_if(!is_pointer(METHOD) | lacks_room(64), 0);
    only_once(code, METHOD);
    follow(code, CONSTANT, METHOD + place::CONST_METHOD);
    read_user(code, window() + OF_CONSTANT, 40.into(), CONSTANT.into());
    code.set(POOL, member(OF_CONSTANT, Size::U64, place::CONSTANTS));
    code.finish_if(!is_pointer(POOL), 0);
    read_user(code, window() + OF_POOL, 56.into(), POOL.into());
    code.set(CLASS, member(OF_POOL, Size::U64, place::POOL_HOLDER));
    code.finish_if(!is_pointer(CLASS), 0);
    follow(code, CLASS, CLASS + place::CLASS_NAME);
    let name_index = member(OF_CONSTANT, Size::U16, of_layout(|it| it.name_index));
    follow(code, NAME, pool_entry(name_index));

    code.set(KEY, METHOD);
    mix(code, CONSTANT);
    mix(code, POOL);
    mix(
        code,
        member(OF_CONSTANT, Size::U32, place::METHOD_WORDS) << 16 | code_size(),
    );
    mix_symbol(code, CLASS);
    mix_symbol(code, NAME);
    code.set(KEY, KEY | 1);
    look_up(code, KEY);
    code.when(HOP.equals(0), describe);
    let words = [
        METHOD.into(),
        KEY.into(),
        bytecode(),
        code_size(),
        HOP.into(),
    ];
    note(code, tag::METHOD, &words);
    code.set(NOTES_LEFT, NOTES_LEFT - 1);
}

/// Sends [`LENGTH`] bytes, or leaves the function.
fn send(code: &mut Code, tag: u64, from: Value) {
    code.finish_if(lacks_room(LENGTH), 0);
    make_room(code, LENGTH + 8);
    read_user(code, record_end() + 8, LENGTH & OFFSET_MASK, from);
    code.finish_if(RESULT.differs(0), 0);
    keep_piece(code, tag.into(), LENGTH.into());
}

fn send_symbol(code: &mut Code, tag: u64, symbol: Var) {
    measure(code, symbol);
    code.lower(LENGTH, MAX_SYMBOL);
    send(code, tag, symbol.into());
}

fn describe(code: &mut Code) {
    // No text is sent by way of a stale word: a constant pool and its cache point at each other.
    let cache = member(OF_POOL, Size::U64, place::POOL_CACHE);
    peek(code, cache + place::CACHE_POOL, 1);
    code.finish_if(peeked(0).differs(POOL), 0);
    send_symbol(code, tag::CLASS, CLASS);
    send_symbol(code, tag::NAME, NAME);
    let source_index = || member(OF_POOL, Size::U16, place::SOURCE_INDEX);
    code.when(source_index().differs(0), |code| {
        follow(code, NAME, pool_entry(source_index()));
        send_symbol(code, tag::FILE, NAME);
    });
    let flags = member(OF_CONSTANT, Size::U16, place::METHOD_FLAGS);
    code.when((flags & HAS_LINES).differs(0), |code| {
        let end = member(OF_CONSTANT, Size::U32, place::METHOD_WORDS) * 8 + CONSTANT;
        code.set(NAME, bytecode() + code_size());
        code.set(LENGTH, (end - NAME + 7) & !7);
        code.lower(LENGTH, MAX_LINE_TABLE);
        send(code, tag::LINES, NAME.into());
    });
}
