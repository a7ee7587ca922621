//! What the session must know of each version.

use super::probe::{LAYOUTS, PyLayout};

/// What BPF need not know of a version.
#[derive(Clone, Copy, Debug)]
pub struct PyVersion {
    /// What it does need to know.
    pub layout: PyLayout,
    /// From 3.11 on, where a code object has its instructions.
    pub instructions: u64,
    /// From 3.11 on, the byte of a frame that tells whether native code has called.
    pub entry_mark: usize,
}

impl PyVersion {
    /// That of CPython 3.`minor`, if it is known.
    pub fn of(minor: u64) -> Option<Self> {
        let (instructions, entry_mark) = match minor {
            10 => (0, 64),
            11 => (184, 68),
            12 => (192, 70),
            13 => (200, 70),
            14 => (208, 74),
            _ => return None,
        };
        Some(Self {
            layout: *LAYOUTS.iter().rfind(|it| it.since <= minor)?,
            instructions,
            entry_mark,
        })
    }
}
