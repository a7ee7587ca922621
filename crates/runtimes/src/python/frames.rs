//! The frames in BPF's notes, and the groups that they form.
//!
//! Each call of the interpreter from native code runs one group of Python frames, and has a record
//! on the native stack: its anchor. While `throw()` passes through generators, their frames are
//! linked in though no call runs them. They belong to the group of the frame that throws.

use super::probe::tag;
use super::version::PyVersion;
use crate::Notes;
use crate::bytes::word;

/// From 3.11 on, what owns a frame.
const OWNED_BY_GENERATOR: u8 = 1;
/// From 3.12 on, the owners from this one up are no functions.
pub const OWNED_BY_INTERPRETER: u8 = 3;

pub struct PyFrame {
    pub key: u64,
    pub address: u64,
    /// Of its instruction, in bytes. A frame that has yet to start has none.
    pub offset: Option<u32>,
    pub first_line: u32,
    pub ends_group: bool,
    /// Whether it only marks a call from native code, and is that call's anchor.
    pub is_anchor: bool,
    /// Whether it can be there without a call of the interpreter.
    pub may_be_passed: bool,
}

impl PyFrame {
    pub fn decode(bytes: &[u8], version: &PyVersion) -> Option<Self> {
        let (since, instruction) = (version.layout.since, word(bytes, 2)?);
        let &[mark, next] = bytes.get(32 + version.entry_mark - 64..)?.first_chunk()?;
        let is_anchor = since >= 12 && mark >= OWNED_BY_INTERPRETER;
        let may_be_passed = match since {
            // It is marked as executing, yet has its values put away. That is otherwise so only
            // while a tracer runs, which sets `f_lineno`.
            10 => {
                let (depth, state) = (word(bytes, 4)? as i32, (word(bytes, 5)? >> 32) as i8);
                depth > 0 && state == 0 && instruction >> 32 == 0
            }
            11 => next == OWNED_BY_GENERATOR,
            _ => mark == OWNED_BY_GENERATOR,
        };
        Some(Self {
            key: word(bytes, 0)?,
            address: word(bytes, 1)?,
            offset: match since {
                10 => (instruction as u32).checked_mul(2),
                _ => u32::try_from(instruction.wrapping_sub(version.instructions)).ok(),
            },
            first_line: word(bytes, 3)? as u32,
            ends_group: match since {
                10 => !may_be_passed,
                11 => mark != 0,
                _ => is_anchor,
            },
            is_anchor,
            may_be_passed,
        })
    }
}

/// From 3.13 on, such a function stands between a constructor and its caller. No traceback shows it.
pub fn is_shim(name: &[u8], file: &[u8]) -> bool {
    name == b"__init__" && file == name
}

pub fn tagged(notes: Notes<'_>, wanted: u64) -> impl Iterator<Item = &[u8]> + Clone {
    notes.iter().filter(move |it| it.0 == wanted).map(|it| it.1)
}

/// Innermost first.
pub fn frames(notes: Notes<'_>, version: PyVersion) -> impl Iterator<Item = PyFrame> + Clone {
    let mut is_early = tagged(notes, tag::AGAIN).next().is_some();
    let later = notes.iter().skip_while(move |it| {
        is_early &= it.0 != tag::AGAIN;
        is_early
    });
    let mut notes_left = later.filter(|it| it.0 == tag::FRAME).map(|it| it.1);
    // In 3.11 a generator keeps its mark of an entry, so only the next group's start shows an end.
    let (mut starts, mut start) = (tagged(notes, tag::ANCHOR).skip(1), None);
    std::iter::from_fn(move || {
        let mut frame = PyFrame::decode(notes_left.next()?, &version)?;
        if version.layout.since == 11 && frame.ends_group {
            let mut next_start = || starts.next().and_then(|it| word(it, 1));
            start = start.or_else(&mut next_start);
            // A call that has just begun has no frame yet.
            if start == Some(frame.address) {
                start = next_start();
            }
            let caller = notes_left.clone().next().and_then(|it| word(it, 1));
            frame.ends_group = caller == start || !frame.may_be_passed;
            start.take_if(|_| frame.ends_group);
        }
        Some(frame)
    })
}

/// The anchor of the last group, if the notes reach the thread's last frame.
pub fn outermost_anchor(notes: Notes<'_>, version: PyVersion) -> Option<u64> {
    tagged(notes, tag::END).next()?;
    if version.minor >= 12 {
        return word(tagged(notes, tag::FRAME).last()?, 1);
    }
    // A greenlet has one more, with no group.
    let groups = frames(notes, version).filter(|it| it.ends_group).count();
    word(tagged(notes, tag::ANCHOR).take(groups).last()?, 0)
}
