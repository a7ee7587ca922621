//! What the session must know of each version.

use super::probe::lessons::{HAS_COPIES, HAS_NO_KEY, IS_FREE_THREADED};
use super::probe::{LAYOUTS, PyLayout};

/// What BPF need not know of a version.
#[derive(Clone, Copy, Debug)]
pub struct PyVersion {
    /// It is CPython 3.`minor`.
    pub minor: u64,
    /// What BPF does need to know.
    pub layout: PyLayout,
    /// From 3.11 on, where a code object has its instructions.
    pub instructions: u64,
    /// From 3.11 on, the byte of a frame that tells whether native code has called.
    pub entry_mark: usize,
    /// Whether each thread has its own copy of the instructions.
    pub has_copies: bool,
}

impl PyVersion {
    /// That of CPython 3.`minor`, if it is known.
    pub fn of(minor: u64, is_free_threaded: bool) -> Option<Self> {
        let (instructions, entry_mark) = match (minor, is_free_threaded) {
            (10, false) => (0, 64),
            (11, false) => (184, 68),
            (12, false) => (192, 70),
            (13, false) => (200, 70),
            (13, true) => (216, 70),
            (14 | 15, false) => (208, 74),
            (14, true) => (232, 78),
            _ => return None,
        };
        let layout = *LAYOUTS.iter().rfind(|it| it.since <= minor)?;
        Some(Self {
            minor,
            layout: if is_free_threaded {
                layout.free_threaded()
            } else {
                layout
            },
            instructions,
            entry_mark,
            has_copies: is_free_threaded && minor >= 14,
        })
    }

    /// The bits of what the probe is told.
    pub(super) fn bits(&self) -> u64 {
        let all = [
            (IS_FREE_THREADED, self.layout.header != 0),
            (HAS_COPIES, self.has_copies),
            (HAS_NO_KEY, self.minor >= 15),
        ];
        all.iter().filter(|it| it.1).map(|it| it.0).sum()
    }
}
