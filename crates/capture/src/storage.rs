//! Where a capture's bytes are.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::OnceLock;

use crate::Error;

/// A capture is walked in windows that start this far apart.
pub(crate) const WINDOW_STEP: usize = 4 << 20;
/// A window reaches this far into the next, so that it holds every frame that starts in it.
const OVERLAP: usize = 1 << 16;
/// The largest file that is opened.
const MAX_FILE: u64 = 1 << 40;

/// The bytes of a capture. Unspool's own programs map the file, which takes `unsafe` code.
#[doc(hidden)]
pub trait Storage: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// How many there were at first.
    fn size(&self) -> usize;

    /// The bytes from `start` on, or at least their window. A walk asks for each window in turn.
    fn window(&self, start: usize) -> &[u8];

    /// Whether zeros now stand in for bytes that were cut off the file.
    fn has_shrunk(&self) -> bool {
        false
    }
}

impl Storage for Vec<u8> {
    fn size(&self) -> usize {
        self.len()
    }

    fn window(&self, start: usize) -> &[u8] {
        self.get(start..).unwrap_or_default()
    }
}

/// A file whose windows are read when they are first needed, and then kept.
pub(crate) struct LazyFile {
    file: File,
    size: usize,
    windows: Vec<OnceLock<Vec<u8>>>,
}

impl LazyFile {
    pub fn new(file: File, size: u64) -> Result<Self, Error> {
        let size = usize::try_from(size).ok().filter(|_| size <= MAX_FILE);
        let size = size.ok_or(Error::TooLarge(MAX_FILE))?;
        Ok(Self {
            file,
            size,
            windows: vec![OnceLock::new(); size.div_ceil(WINDOW_STEP)],
        })
    }

    /// Up to `len` bytes, and fewer if the file has shrunk or cannot be read.
    pub fn read(&self, start: usize, len: usize) -> Vec<u8> {
        let (mut bytes, mut filled) = (vec![0; len.min(self.size - start)], 0);
        while filled < bytes.len() {
            match (self.file).read_at(&mut bytes[filled..], (start + filled) as u64) {
                Ok(count @ 1..) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => bytes.truncate(filled),
            }
        }
        bytes
    }
}

impl Storage for LazyFile {
    fn size(&self) -> usize {
        self.size
    }

    fn window(&self, start: usize) -> &[u8] {
        let read = || self.read(start, WINDOW_STEP + OVERLAP);
        let window = self.windows.get(start / WINDOW_STEP);
        window.map_or(&[], |window| window.get_or_init(read))
    }
}
