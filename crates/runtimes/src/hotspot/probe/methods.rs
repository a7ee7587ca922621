//! Which method an address is of.

use unspool_bpf::probe::*;

use super::layout::{CONST_METHOD_READ, HAS_LINES, MAX_LINE_TABLE, MAX_SYMBOL, Member, place, tag};
use super::state::{HEADER, METHOD, NOTES_LEFT, offset, only_once};

/// A key has so many words from the end of each name.
const KEYED_WORDS: u64 = 8;

/// Where in the window the start of each structure is read to.
const OF_CONSTANT: u64 = HEADER;
const OF_POOL: u64 = HEADER + 64;

variables! {
    CONSTANT,
    POOL,
    KEY,
    HINT,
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
    member(OF_CONSTANT, Size::U16, offset(Member::CodeSize))
}

fn bytecode() -> Value {
    CONSTANT + offset(Member::ConstMethodSize)
}

/// Sets a variable to the pointer at an address, or leaves the function.
fn follow(code: &mut Assembler, var: Var, address: Value) {
    peek(code, address, 1);
    // The lowest bit marks some entries of a constant pool.
    code.set(var, peeked(0) & !1);
    code.finish_if(!is_pointer(var), 0);
}

fn pool_entry(index: Value) -> Value {
    index * 8 + POOL + offset(Member::PoolSize)
}

/// Sets [`LENGTH`] to the bytes of a symbol, in whole words. Leaves its first word peeked.
fn measure(code: &mut Assembler, symbol: Var) {
    peek(code, symbol, 1);
    let length = (peeked(0) >> ((offset(Member::SymbolLength) & 7) * 8)) & 0xffff;
    code.set(LENGTH, (length + offset(Member::SymbolBody) + 7) & !7);
}

/// Another symbol may come to have the same address, so its text counts too.
fn mix_symbol(code: &mut Assembler, symbol: Var) {
    measure(code, symbol);
    code.finish_if(RESULT.differs(0), 0);
    // Its count of references, in the first half, changes.
    mix(code, KEY, (peeked(0) >> 32) + symbol + (LENGTH << 48));
    code.set(peeked(0), symbol + LENGTH);
    code.set(LENGTH, LENGTH - 8);
    code.lower(LENGTH, 8 * KEYED_WORDS);
    code.set_result(peeked(0) - LENGTH);
    for index in 0..KEYED_WORDS as usize {
        code.set(peeked(index), 0);
    }
    let length = LENGTH & (16 * KEYED_WORDS - 1);
    read_user(code, peeked(0).address(), length, RESULT);
    code.finish_if(RESULT.differs(0), 0);
    let words = (0..KEYED_WORDS as usize).map(peeked);
    let text = words.fold(0.into(), |sum: Value, it| (sum + it) * HASH);
    mix(code, KEY, text);
}

/// Notes the [`METHOD`], and describes it unless it is known.
pub(super) fn add(code: &mut Assembler) {
    code.finish_if(!is_pointer(METHOD) | lacks_room(64), 0);
    only_once(code, METHOD);
    follow(code, CONSTANT, METHOD + place::CONST_METHOD);
    let length = CONST_METHOD_READ.into();
    read_user(code, window() + OF_CONSTANT, length, CONSTANT.into());
    code.set(POOL, member(OF_CONSTANT, Size::U64, place::CONSTANTS));
    code.finish_if(!is_pointer(POOL), 0);
    let length = (place::POOL_HOLDER + 8).into();
    read_user(code, window() + OF_POOL, length, POOL.into());
    code.set(CLASS, member(OF_POOL, Size::U64, place::POOL_HOLDER));
    code.finish_if(!is_pointer(CLASS), 0);
    follow(code, CLASS, CLASS + offset(Member::ClassName));
    let name_index = member(OF_CONSTANT, Size::U16, offset(Member::NameIndex));
    follow(code, NAME, pool_entry(name_index));

    code.set(KEY, METHOD);
    mix(code, KEY, CONSTANT);
    mix(code, KEY, POOL);
    let size = member(OF_CONSTANT, Size::U32, offset(Member::MethodWords));
    mix(code, KEY, size << 16 | code_size());
    mix_symbol(code, CLASS);
    mix_symbol(code, NAME);
    code.set(KEY, KEY | 1);
    look_up(code, HINT, KEY);
    code.when(HINT.equals(0), describe);
    let [method, key, hint] = [METHOD, KEY, HINT].map(Value::from);
    let words = [method, key, bytecode(), code_size(), hint];
    note(code, tag::METHOD, &words);
    code.set(NOTES_LEFT, NOTES_LEFT - 1);
}

/// Sends [`LENGTH`] bytes, or leaves the function.
fn send(code: &mut Assembler, tag: u64, from: Value) {
    code.finish_if(lacks_room(LENGTH), 0);
    note_memory(code, tag.into(), from, LENGTH, true);
}

fn send_symbol(code: &mut Assembler, tag: u64, symbol: Var) {
    measure(code, symbol);
    code.lower(LENGTH, MAX_SYMBOL);
    send(code, tag, symbol.into());
}

fn describe(code: &mut Assembler) {
    // No text is sent by way of a stale word: a constant pool and its cache point at each other.
    let cache = member(OF_POOL, Size::U64, place::POOL_CACHE);
    peek(code, cache + place::CACHE_POOL, 1);
    code.finish_if(peeked(0).differs(POOL), 0);
    send_symbol(code, tag::CLASS, CLASS);
    send_symbol(code, tag::NAME, NAME);
    code.set(NAME, POOL + offset(Member::PoolSource));
    code.when(offset(Member::ClassSource).differs(0), |code| {
        let class = member(OF_POOL, Size::U64, place::POOL_HOLDER);
        code.set(NAME, class + offset(Member::ClassSource));
    });
    peek(code, NAME, 1);
    code.set(LENGTH, peeked(0) & 0xffff);
    code.when(LENGTH.differs(0), |code| {
        follow(code, NAME, pool_entry(LENGTH.into()));
        send_symbol(code, tag::FILE, NAME);
    });
    let flags = member(OF_CONSTANT, Size::U16, offset(Member::MethodFlags));
    code.when((flags & HAS_LINES).differs(0), |code| {
        let end = member(OF_CONSTANT, Size::U32, offset(Member::MethodWords)) * 8 + CONSTANT;
        code.set(NAME, bytecode() + code_size());
        code.set(LENGTH, (end - NAME + 7) & !7);
        code.lower(LENGTH, MAX_LINE_TABLE);
        send(code, tag::LINES, NAME.into());
    });
}
