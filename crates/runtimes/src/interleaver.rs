//! Putting a language's frames between the native ones.

use unspool_capture::{Lack, MAX_ADDRESSES, Shortfall};

use crate::Catalog;

/// The most runtimes and reasons that are counted apart.
const MAX_SHORTFALLS: usize = u64::BITS as usize;

#[derive(Clone, Copy)]
struct Added {
    /// It lies just inside the native frame with this number.
    depth: u32,
    order: u32,
    address: u64,
    replaces: bool,
}

/// The frames that sessions have added to the present sample.
pub struct Interleaver {
    /// What their addresses stand for.
    pub catalog: Catalog,
    /// The sample's time.
    pub time: u64,
    /// Whether waits are recorded.
    pub has_waits: bool,
    /// Set by a session whose frames are named only while their process lives. A wait may last until it exits, so the
    /// stacks of open waits are then shown to it beforehand.
    pub wants_preview: bool,
    /// What its language calls the sample's thread, or nothing.
    pub thread_name: Vec<u8>,
    /// Whether a name is one that this language gives to a thread that was given none.
    pub is_made_up: fn(&[u8]) -> bool,
    /// Whether the thread holds its interpreter's global lock.
    pub holds_gil: bool,
    /// The depth of the native frame that starts a coroutine's stack. What lies beyond is another's.
    pub root: Option<usize>,
    added: Vec<Added>,
    has_overflowed: bool,
    native: Vec<u64>,
    /// How many samples have lacked each thing of a runtime, and a bit for each that the present one lacks.
    counts: Vec<(Lack, String, u64)>,
    lacks: u64,
}

impl Default for Interleaver {
    fn default() -> Self {
        Self {
            catalog: Catalog::default(),
            time: 0,
            has_waits: false,
            wants_preview: false,
            thread_name: Vec::with_capacity(1024),
            is_made_up: |_| false,
            holds_gil: false,
            root: None,
            added: Vec::with_capacity(MAX_ADDRESSES),
            has_overflowed: false,
            native: Vec::with_capacity(MAX_ADDRESSES),
            counts: Vec::new(),
            lacks: 0,
        }
    }
}

impl Interleaver {
    /// Starts on a sample, or starts on it again.
    #[inline]
    pub fn begin(&mut self, time: u64) {
        (self.time, self.has_overflowed, self.lacks) = (time, false, 0);
        (self.holds_gil, self.root) = (false, None);
        self.added.clear();

        self.thread_name.clear();
    }

    /// Forgets what was added at this depth and further out, where a walk has started over.
    #[inline]
    pub fn rewind(&mut self, depth: usize) {
        while self.added.pop_if(|it| it.depth as usize >= depth).is_some() {}
    }

    fn push(&mut self, depth: usize, address: u64, replaces: bool) {
        self.has_overflowed |= self.added.len() == MAX_ADDRESSES;
        if !self.has_overflowed {
            self.added.push(Added {
                depth: depth as u32,
                order: self.added.len() as u32,
                address,
                replaces,
            });
        }
    }

    /// Adds a frame that the native one at `depth` has called. Those of one depth come innermost first.
    #[inline]
    pub(crate) fn insert(&mut self, depth: usize, address: u64) {
        self.push(depth, address, false);
    }

    /// As [`Self::insert`], and leaves the native frame out.
    #[inline]
    pub(crate) fn replace(&mut self, depth: usize, address: u64) {
        self.push(depth, address, true);
    }

    fn counter(&mut self, lack: Lack, runtime: &str) -> Option<usize> {
        let is_it = |it: &(Lack, String, u64)| it.0 == lack && it.1 == runtime;
        self.counts.iter().position(is_it).or_else(|| {
            (self.counts.len() < MAX_SHORTFALLS)
                .then(|| self.counts.push((lack, runtime.into(), 0)))?;
            Some(self.counts.len() - 1)
        })
    }

    /// Notes why the sample lacks some frames of a runtime.
    pub(crate) fn lacks(&mut self, lack: Lack, runtime: &str) {
        self.lacks |= self.counter(lack, runtime).map_or(0, |index| 1 << index);
    }

    /// Counts a shortfall that is of no one sample.
    pub fn count(&mut self, lack: Lack, runtime: &str) {
        if let Some(index) = self.counter(lack, runtime) {
            self.counts[index].2 += 1;
        }
    }

    /// Interleaves into the `count` native frames at the start of `frames`. Returns how many there are
    /// then, and whether any had no room.
    pub fn finish(&mut self, frames: &mut [u64], count: usize) -> (usize, bool) {
        for (index, counter) in self.counts.iter_mut().enumerate() {
            counter.2 += self.lacks >> index & 1;
        }
        let count = self.root.map_or(count, |it| count.min(it + 1));
        // A walk may take back its last frames.
        self.added
            .retain(|it| !it.replaces || (it.depth as usize) < count);
        self.added.sort_unstable_by_key(|it| (it.depth, it.order));
        if self.has_overflowed {
            // Frames are missing from there on.
            let last = self.added.last().map_or(0, |it| it.depth as usize);
            return (self.merge(frames, count.min(last)).0, true);
        }
        self.merge(frames, count)
    }

    fn merge(&mut self, frames: &mut [u64], count: usize) -> (usize, bool) {
        let Some(first) = self.added.first() else {
            return (count, false);
        };
        self.native.clear();
        self.native.extend_from_slice(&frames[..count]);
        // Every frame but the first is looked up one byte back.
        if let (0, Some(innermost)) = (first.depth, self.native.first_mut()) {
            *innermost = innermost.wrapping_add(1);
        }
        let (mut length, mut added) = (0, self.added.iter().peekable());
        let mut put = |address| {
            *frames.get_mut(length)? = address;
            length += 1;
            Some(())
        };
        let is_all = (0..=count).try_for_each(|depth| {
            let mut native = self.native.get(depth).copied();
            while let Some(frame) = added.next_if(|it| it.depth as usize == depth) {
                put(frame.address)?;
                native.take_if(|_| frame.replaces);
            }
            native.map_or(Some(()), &mut put)
        });
        (length, is_all.is_none())
    }

    /// What the recording has lacked since the last time.
    pub fn shortfalls(&mut self) -> Vec<Shortfall> {
        self.counts.sort();
        self.lacks = 0;
        let counted = self.counts.drain(..).filter(|it| it.2 > 0);
        let counted = counted.map(|(lack, runtime, count)| Shortfall::new(lack, count, runtime));
        let full =
            (self.catalog.is_full).then(|| Shortfall::new(Lack::TooManyNames, 0, "the program"));
        counted.chain(full).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interleaved(room: usize, add: impl Fn(&mut Interleaver)) -> (Vec<u64>, bool) {
        let (mut interleaver, mut frames) = (Interleaver::default(), vec![0; room]);
        frames[..3].copy_from_slice(&[10, 20, 30]);
        add(&mut interleaver);
        let (count, is_cut) = interleaver.finish(&mut frames, 3);
        (frames[..count].to_vec(), is_cut)
    }

    #[test]
    fn frames_go_inside_their_callers_and_a_displaced_tip_becomes_a_return_address() {
        let add = |interleaver: &mut Interleaver| {
            interleaver.replace(1, 5);
            interleaver.replace(3, 9);
            for (depth, address) in [(3, 4), (0, 1), (0, 2)] {
                interleaver.insert(depth, address);
            }
        };
        assert_eq!(interleaved(8, add), (vec![1, 2, 11, 5, 30, 4], false));
        assert_eq!(interleaved(4, add), (vec![1, 2, 11, 5], true));
        assert_eq!(
            interleaved(4, |it| it.insert(1, 7)),
            (vec![10, 7, 20, 30], false)
        );
    }
}
