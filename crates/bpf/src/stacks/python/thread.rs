//! Finding CPython's state of a thread among the values of `pthread_setspecific`.

use super::{
    AT_FRAME, CFRAME, HEADERS, LAYOUTS, MEMBERS, OBJECT, OF_THREAD, SPECIFICS, THREAD,
    THREAD_STATE, V3_10, VERSION, word_at,
};
use crate::asm::{BREAK, CONTINUE, Code, Compare, Value, variables};
use crate::hints::{HAS_SPECIFICS, OF_SPECIFICS};
use crate::stacks::bounds::of_task;
use crate::stacks::kernel::{IS_ARM, TASK_ROBUST_LIST, TASK_THREAD_POINTER};
use crate::stacks::record::{is_pointer, peek, read_user};
use crate::stacks::state::{ROOM, SPECIFIC_BITS, peeked, window};
use crate::stacks::walk::{HOP, look_up};

/// The keys that are searched. CPython makes its own as it starts.
const KEYS: u64 = 32;
/// A C library's record of a thread lies within this distance of the thread pointer.
const REACH: u64 = 4096;

variables! { OF_THREAD;
    /// `pthread_self`, or on aarch64 an address up to [`REACH`] above it.
    SELF,
    SLOT,
    STRIDE,
}

/// Where a C library keeps a thread's values of the first keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Specifics {
    /// Of the word that points at their array, from the thread pointer.
    offset: i64,
    /// Whether a sequence number precedes each value.
    is_numbered: bool,
}

impl Specifics {
    /// None unless the offset is that of a word near the thread pointer.
    pub fn new(offset: i64, is_numbered: bool) -> Option<Self> {
        (offset.unsigned_abs() < REACH && offset % 8 == 0).then_some(Self {
            offset,
            is_numbered,
        })
    }

    /// The offset, and how many words the array has for each key. The value is the last.
    pub fn shape(self) -> (i64, u64) {
        (self.offset, 1 + u64::from(self.is_numbered))
    }

    /// It is never 0.
    pub(crate) fn hint(self) -> u64 {
        REACH.wrapping_add_signed(self.offset) | u64::from(self.is_numbered)
    }
}

/// Sets [`VERSION`] to 0, or describes the thread's state.
pub fn find(code: &mut Code) {
    let search = |code: &mut Code| code.call(("python_keys", &search));
    code.set(VERSION, 0);
    code.set(SELF, of_task(TASK_THREAD_POINTER));
    let by_hint = |code: &mut Code| {
        look_up(code, OF_SPECIFICS);
        code.when(HOP.differs(0) & is_pointer(SELF), |code| {
            peek(code, SELF + (HOP & (2 * REACH - 8)) - REACH, 1);
            code.set(STRIDE, (HOP & 1) * 8 + 8);
            code.set(OBJECT, peeked(0) + (HOP & 1) * 8);
            search(code);
        });
    };
    match code.may_sleep() {
        // A pass over the waiting threads has no CPU's line.
        true => by_hint(code),
        false => code.when(
            Value::from(ROOM).word(HAS_SPECIFICS as i16).differs(0),
            by_hint,
        ),
    }
    code.when(VERSION.equals(0), |code| {
        presume(code);
        search(code);
    });
}

/// The usual places, for the samples that come before the unwinder has read the C library, and for
/// a library that is linked in. On aarch64 the kernel also learns of a new thread pointer only at
/// the thread's next switch.
fn presume(code: &mut Code) {
    let of_musl = |code: &mut Code, offset: i64| {
        code.finish_if(!is_pointer(SELF), 0);
        peek(code, SELF + offset as u64, 1);
        code.when(is_pointer(peeked(0)), |code| {
            code.set(STRIDE, 8);
            code.set(OBJECT, peeked(0));
        });
    };
    code.set(STRIDE, 16);
    if IS_ARM {
        // glibc's record ends at the thread pointer, and its size changes from release to release.
        // But each thread tells the kernel of a list that lies just before its values.
        code.set(OBJECT, of_task(TASK_ROBUST_LIST));
        code.when(OBJECT.differs(0), |code| {
            code.set(SELF, OBJECT);
            code.set(OBJECT, OBJECT + 0x38);
        });
        code.when(OBJECT.equals(0), |code| of_musl(code, -0x58));
    } else {
        code.set(OBJECT, SELF + 0x318);
        // There glibc has padding.
        of_musl(code, 0x80);
    }
}

/// Tries the values that start at [`OBJECT`].
fn search(code: &mut Code) {
    code.finish_if(!is_pointer(OBJECT), 0);
    read_user(
        code,
        window() + SPECIFICS,
        (16 * KEYS).into(),
        OBJECT.into(),
    );
    let slots = (0..KEYS).map(|key| word_at(SPECIFICS + 16 * key));
    code.set(SLOT, slots.fold(STRIDE & 8, |any, slot| any | slot));
    code.set(SPECIFIC_BITS, SLOT);
    code.finish_if(SLOT.equals(0), 0);
    code.set(SLOT, 0);
    code.repeat(KEYS, ("python_thread", &try_key));
}

fn try_key(code: &mut Code) {
    code.set(OBJECT, (window() + (SLOT & (16 * KEYS - 8))).word(0));
    code.set(SLOT, SLOT + STRIDE);
    code.finish_if(!is_pointer(OBJECT), CONTINUE);
    let size = V3_10.thread_id + 8;
    read_user(code, window() + THREAD_STATE, size.into(), OBJECT.into());
    for layout in LAYOUTS {
        let of_thread = |offset| word_at(THREAD_STATE + offset);
        let mut fits = match IS_ARM {
            true => (of_thread(layout.thread_id) + REACH - SELF).at_most(REACH),
            false => of_thread(layout.thread_id).equals(SELF),
        };
        if layout.cframe != 0 {
            code.set(CFRAME, of_thread(layout.cframe));
            // From 3.13 on, the upper half of this word counts the tracers that are running.
            fits = fits & is_pointer(CFRAME) & (CFRAME << 32).differs(0);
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
