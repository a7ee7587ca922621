//! Where the reading of one lane stands.

use unspool_perf::record::Word;

use super::arena::Ring;
use super::message::Message;
use crate::engine::Engine;

#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    /// The positions of the next message, and of the end of those that this batch has found.
    pub next: u64,
    pub end: u64,
    /// When it found them. None can be later.
    pub looked: u64,
    /// That of the last message. Times never go back within a lane.
    pub time: u64,
    pub released: u64,
}

impl Cursor {
    /// The time of the next message, if there is one.
    #[inline(always)]
    pub fn front_time(&self, ring: Ring<'_>) -> Option<u64> {
        (self.next != self.end).then(|| ring.word(self.next).min(self.looked).max(self.time))
    }

    /// The next message, unless it is later than `until`.
    #[inline(always)]
    pub fn take(&mut self, ring: Ring<'_>, engine: &mut Engine, until: u64) -> Option<Message> {
        let start = self.next;
        if start == self.end || start.wrapping_sub(self.released) >= ring.size() / 8 {
            ring.release(start);
            self.released = start;
        }
        engine.keep_pace_with_reader();
        self.time = self.front_time(ring).filter(|&time| time <= until)?;
        ring.prefetch(start, self.end);
        let decoded = Message::decode(|at| ring.word(start.wrapping_add(at)));
        // Nothing marks the start of the message after one that cannot be read.
        let rest = self.end.wrapping_sub(start);
        let (message, len) = decoded
            .filter(|it| it.1 <= rest)
            .unwrap_or((Message::Malformed, rest));
        self.next = start.wrapping_add(len);
        Some(message)
    }

    /// Copies the last words of the message that was taken.
    #[inline(always)]
    pub fn copy_last(&self, ring: Ring<'_>, words: &mut [Word]) {
        let start = self.next.wrapping_sub(words.len() as u64);
        for (at, word) in (0..).zip(words) {
            *word = ring.word(start.wrapping_add(at)).to_ne_bytes();
        }
    }
}
