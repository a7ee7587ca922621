//! The memory that the preloaded library writes to. The program can change any word of it at any time.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use unspool_sys::bpf::Shared;
use unspool_sys::preload::layout::*;
use unspool_sys::preload::{wait, wake};

use crate::context::Producer;
use crate::error::{Error, Step};

/// The mapped arena.
pub(crate) struct Arena(Shared);

/// One process's live blocks.
#[derive(Clone, Copy)]
pub(crate) struct LiveTable<'a> {
    keys: &'a [AtomicU64],
    entries: &'a [AtomicU64],
}

/// One thread's ring.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    control: &'a [AtomicU64],
    words: &'a [AtomicU64],
}

impl Arena {
    /// Maps a memfd that the client has made.
    pub fn map(file: BorrowedFd<'_>) -> Result<Self, Error> {
        // If it could shrink, reading it might kill us.
        let seals = fcntl(file, FcntlArg::F_GET_SEALS).map(SealFlag::from_bits_retain);
        let size = unspool_sys::fd::status(file).map(|it| it.st_size);
        let words = [ARENA_WORDS, SMALL_ARENA_WORDS]
            .into_iter()
            .find(|&words| size.as_ref().is_ok_and(|&it| it == 8 * words as i64))
            .filter(|_| seals.is_ok_and(|it| it.contains(SealFlag::F_SEAL_SHRINK)));
        let shared = words.map(|words| Shared::map(file, words)).transpose();
        let arena = shared.during("cannot map the program's arena")?.map(Self);
        arena.filter(|it| it.get(AT_VERSION) == LAYOUT_VERSION as u64).ok_or_else(|| {
            Error("the arena is not one that this release of Unspool makes: use the same release for the client and the daemon, or record --via local".into())
        })
    }

    pub fn get(&self, at: usize) -> u64 {
        self.0.words()[at].load(Acquire)
    }

    pub fn set(&self, at: usize, value: u64) {
        self.0.words()[at].store(value, SeqCst);
    }

    /// Frees a lane, unless another thread has taken it over.
    pub fn disown(&self, lane: usize, tid: i32) {
        let _ = self.0.words()[AT_OWNERS + lane].compare_exchange(tid as u64, 0, SeqCst, Relaxed);
    }

    fn is_small(&self) -> bool {
        self.0.words().len() == SMALL_ARENA_WORDS
    }

    pub fn lanes_used(&self) -> usize {
        let lanes = if self.is_small() {
            LANES_IF_SMALL
        } else {
            LANES
        };
        (self.get(AT_LANES_USED) as usize).min(lanes)
    }

    #[inline]
    pub fn ring(&self, lane: usize) -> Ring<'_> {
        let large = lane.min(LARGE_LANES);
        let medium = (lane - large).min(MEDIUM_LANES);
        let (first, second) = match self.is_small() {
            true => (MEDIUM_LANE, SMALL_LANE),
            false => (LARGE_LANE, MEDIUM_LANE),
        };
        let before = large * first + medium * second + (lane - large - medium) * SMALL_LANE;
        let size = match (large, medium) {
            (..LARGE_LANES, _) => first,
            (_, ..MEDIUM_LANES) => second,
            _ => SMALL_LANE,
        };
        let start = AT_LANES + lane * CONTROL_WORDS + before;
        let (control, words) =
            self.0.words()[start..][..CONTROL_WORDS + size].split_at(CONTROL_WORDS);
        Ring { control, words }
    }

    pub fn live_table(&self, number: usize) -> Option<LiveTable<'_>> {
        let mut all = self
            .0
            .words()
            .get(AT_LIVE_TABLES..)?
            .chunks_exact(LIVE_TABLE_WORDS);
        let (keys, entries) = all.nth(number)?.split_at(LIVE_TABLE_ENTRIES);
        Some(LiveTable { keys, entries })
    }

    /// Empties a live table, and lets another process have it.
    pub fn clear_live_table(&self, number: usize) {
        if let Some(live_table) = self.live_table(number) {
            live_table.keys.iter().for_each(|it| it.store(0, Relaxed));
            self.set(AT_LIVE_TABLE_OWNERS + number, 0);
        }
    }
}

impl Producer for Arena {
    fn beat(&self) {
        self.0.words()[AT_HEARTBEAT].fetch_add(1, Relaxed);
    }

    /// Sleeps until a lane is a quarter full.
    fn sleep(&self, timeout: Duration) {
        self.set(AT_BELL, 1);
        if !(0..self.lanes_used()).any(|lane| self.ring(lane).is_filling()) {
            wait(&self.0.words()[AT_BELL], timeout);
        }
        self.set(AT_BELL, 0);
    }
}

impl LiveTable<'_> {
    pub fn len(self) -> usize {
        self.keys.iter().filter(|it| it.load(Relaxed) != 0).count()
    }

    /// Those of the live blocks, but for one that is half written.
    pub fn entries(self) -> impl Iterator<Item = [u64; ENTRY_WORDS]> {
        self.keys.iter().enumerate().filter_map(move |(at, key)| {
            let block = Some(key.load(Acquire)).filter(|&it| it != 0)?;
            let number = at % WAYS * (LIVE_TABLE_ENTRIES / WAYS) + at / WAYS;
            let entry = &self.entries[number * ENTRY_WORDS..];
            Some(std::array::from_fn(|at| entry[at].load(Acquire)))
                .filter(|it| it[ENTRY_BLOCK] == block)
        })
    }
}

impl Ring<'_> {
    #[inline]
    pub fn word(self, position: u64) -> u64 {
        self.words[position as usize & (self.words.len() - 1)].load(Relaxed)
    }

    /// What another processor has written is far away.
    #[inline]
    pub fn prefetch(self, position: u64, end: u64) {
        const AHEAD: u64 = 256;
        if end.wrapping_sub(position) > AHEAD + 16 {
            for word in [AHEAD, AHEAD + 8] {
                unspool_sys::runtime::prefetch(
                    &self.words[position.wrapping_add(word) as usize & (self.words.len() - 1)],
                );
            }
        }
    }

    pub fn size(self) -> u64 {
        self.words.len() as u64
    }

    pub fn head(self) -> u64 {
        self.control[CONTROL_HEAD].load(Acquire)
    }

    fn is_filling(self) -> bool {
        self.head()
            .wrapping_sub(self.control[CONTROL_TAIL].load(Relaxed))
            > self.size() / 4
    }

    pub fn release(self, position: u64) {
        self.control[CONTROL_TAIL].store(position, SeqCst);
        let waiting = &self.control[CONTROL_WAITING];
        // Waking the writer for less would cost it more than it can write.
        if waiting.load(SeqCst) != 0 && self.head().wrapping_sub(position) <= self.size() / 2 {
            waiting.store(0, Release);
            wake(waiting);
        }
    }
}
