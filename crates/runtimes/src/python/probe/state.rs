//! What the probe has found of the thread so far.

use unspool_bpf::probe::*;

use super::layout::{FREE_STATE_SHIFT, PyLayout};
use super::lessons::HAS_COPIES;

/// Where in the window each structure is read to.
pub const THREAD_STATE: u64 = specifics::SIZE;
pub const FRAME: u64 = 768;
pub const CODE: u64 = 1024;

variables! {
    /// The thread's state.
    pub THREAD,
    pub VERSION,
    /// The thread's layout, a byte for each member that a frame needs.
    pub MEMBERS,
    pub HEADERS,
/// The unwinder's word on the build, or 0, and the [header](PyLayout::header) by that.
pub BUILD, pub HEADER,
    pub CFRAME,
    pub AT_FRAME,
    /// The frame that was passed last, and the one before it.
    pub LAST_FRAME,
    pub LAST_BUT_ONE,
    pub OBJECT,
    pub LENGTH,
}

#[derive(Clone, Copy)]
pub enum PyMember {
    Previous,
    Code,
    Instruction,
    FirstLine,
    Filename,
    Name,
    LineTable,
    CframePrevious,
}

impl PyLayout {
    pub(super) fn members(&self) -> u64 {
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

pub fn offset(member: PyMember, alignment: u64) -> Value {
    (MEMBERS >> (8 * member as u64)) & (256 - alignment)
}

pub fn member(structure: u64, member: PyMember) -> Value {
    (window() + offset(member, 8)).load(Size::U64, structure as i16)
}

/// A word of an object, by its place in the usual build.
pub fn of_object(structure: u64, place: u64) -> Value {
    (window() + (HEADER & 16)).word((structure + place) as i16 / 8)
}

pub fn word_at(place: u64) -> Value {
    window().word(place as i16 / 8)
}

/// Sets [`LENGTH`] to the size of the string at [`OBJECT`], and peeks at its length.
pub fn measure_string(code: &mut Assembler) {
    const IS_ASCII: u64 = 1 << 6;
    peek(code, OBJECT + HEADER + 16, 3);
    let (length, state): (Var, Var) = (peeked(0), peeked(2));
    code.when((BUILD & HAS_COPIES).differs(0), |code| {
        code.set(state, state >> FREE_STATE_SHIFT)
    });
    code.set(LENGTH, length * ((state >> 2) & 7) + (HEADERS >> 8));
    code.when((state & IS_ASCII).differs(0), |code| {
        code.set(LENGTH, length + (HEADERS & 0xff));
    });
}

/// Sends the first [`LENGTH`] bytes of the object at [`OBJECT`].
pub fn send_object(code: &mut Assembler, tag: Value) {
    code.set(LENGTH, (LENGTH + 7) & !7);
    note_memory(code, tag, OBJECT.into(), LENGTH, false);
}
