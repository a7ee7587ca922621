//! The lines that earlier captures have had, for a reader of one interval after another.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::found::FoundFrame;

/// With more offsets and files than this, all are forgotten.
const MAX_ENTRIES: usize = 30_000;

/// The frames at offsets of one file, or none for a file that has no lines.
pub(crate) type OfFile = Option<FxHashMap<u64, Option<Vec<FoundFrame>>>>;

/// By build id. With these, a file is read again only for code that has had no sample yet.
#[derive(Default)]
pub struct KnownLines(Mutex<FxHashMap<String, OfFile>>);

impl KnownLines {
    fn lock(&self) -> MutexGuard<'_, FxHashMap<String, OfFile>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn take(&self, build_id: &str) -> Option<OfFile> {
        self.lock().remove(build_id)
    }

    /// Nothing tells a file with no build id from the next one at its path.
    pub(crate) fn keep(&self, build_id: &str, lines: OfFile) {
        self.lock()
            .extend((!build_id.is_empty()).then(|| (build_id.into(), lines)));
    }

    /// Call this between captures.
    pub fn trim(&self) {
        let mut all = self.lock();
        if all.len() + all.values().flatten().map(FxHashMap::len).sum::<usize>() > MAX_ENTRIES {
            *all = FxHashMap::default();
        }
    }
}
