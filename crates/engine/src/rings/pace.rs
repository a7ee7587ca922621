//! How long to sleep between batches. Each waking starts with cold caches, and costs as much as
//! dozens of samples.

use unspool_perf::sizing;

use crate::time::SECOND;

/// The rings are read at least this often.
const LONGEST_SLEEP_MS: u16 = 100;
const LEISURELY_SLEEP_MS: u16 = 1000;
/// Sysprof stops reading its pipe at once, and loses whatever has not been written by then.
const LONGEST_SLEEP_FOR_PACKETS_MS: u16 = 10;
const LONGEST_SLEEP_BEFORE_FIRST_SAMPLE_MS: u16 = 20;
/// The sleep while new files are turning up, whose processes may not live long, or while BPF lacks hints.
const SHORTEST_SLEEP_MS: u16 = 5;
/// Frames are held for up to this long, since sending them wakes the client and its reader too.
const SEND_EVERY: u64 = SECOND / 4;
/// Half of a smaller ring is too little for a burst of mappings; this holds ten thousand.
const SMALLEST_UNWATCHED_RING: usize = 2 << 20;
/// How long the events are watched after a ring was found half full.
const WATCHED_AFTER_FLOOD: u64 = 10 * SECOND;

pub(crate) struct Sleep {
    pub milliseconds: u16,
    /// Whether the events may end it. They do so more often than large rings need.
    pub watches_events: bool,
}

pub(crate) struct Pace {
    next_ms: u16,
    longest_ms: u16,
    /// How long samples take to fill half a ring, or 0 if that cannot be relied on.
    safe_ms: u16,
    watched_until: u64,
    held_until: u64,
}

impl Pace {
    pub fn new(
        ring_size: usize,
        frequency: Option<u32>,
        stack_size: u32,
        is_packets: bool,
    ) -> Self {
        let frequency = frequency.filter(|_| ring_size >= SMALLEST_UNWATCHED_RING);
        Self {
            next_ms: SHORTEST_SLEEP_MS,
            longest_ms: if is_packets {
                LONGEST_SLEEP_FOR_PACKETS_MS
            } else {
                LONGEST_SLEEP_MS
            },
            safe_ms: frequency.map_or(0, |it| {
                sizing::milliseconds_in(ring_size / 2, it, stack_size)
            }),
            watched_until: 0,
            held_until: 0,
        }
    }

    /// For a recording that is always on. Only a ring that fills ends a sleep early.
    pub fn leisurely() -> Self {
        Self {
            next_ms: LEISURELY_SLEEP_MS,
            longest_ms: LEISURELY_SLEEP_MS,
            safe_ms: 0,
            watched_until: 0,
            held_until: 0,
        }
    }

    fn is_leisurely(&self) -> bool {
        self.longest_ms == LEISURELY_SLEEP_MS
    }

    pub fn hurry(&mut self) {
        if !self.is_leisurely() {
            self.next_ms = SHORTEST_SLEEP_MS;
        }
    }

    pub fn saw_flood(&mut self, now: u64) {
        self.watched_until = now + WATCHED_AFTER_FLOOD;
    }

    /// Whether a batch's frames are to be sent. Nothing is held until samples have been.
    pub fn sends(&mut self, now: u64, has_samples: bool) -> bool {
        let is_due = now >= self.held_until;
        if is_due && has_samples && self.longest_ms == LONGEST_SLEEP_MS {
            self.held_until = now + SEND_EVERY;
        }
        is_due
    }

    pub fn next_sleep(&mut self, now: u64, has_samples: bool) -> Sleep {
        let mut milliseconds = self.next_ms.min(self.longest_ms);
        if !has_samples && !self.is_leisurely() {
            milliseconds = milliseconds.min(LONGEST_SLEEP_BEFORE_FIRST_SAMPLE_MS);
        }
        self.next_ms = milliseconds * 2;
        Sleep {
            milliseconds,
            watches_events: milliseconds > self.safe_ms || now < self.watched_until,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(pace: &mut Pace, now: u64) -> (u16, bool) {
        let sleep = (0..10).map(|_| pace.next_sleep(now, true)).last().unwrap();
        (sleep.milliseconds, sleep.watches_events)
    }

    #[test]
    fn only_a_large_ring_that_outlasts_the_sleep_goes_unwatched() {
        for (ring_size, frequency, is_watched) in [
            (4 << 20, Some(1000), false),
            (4 << 20, Some(2000), true),
            (4 << 20, None, true),
            (256 << 10, Some(10), true),
        ] {
            let mut pace = Pace::new(ring_size, frequency, 16_384, false);
            assert_eq!(settled(&mut pace, 0), (100, is_watched));
        }
    }

    #[test]
    fn a_flood_is_remembered_past_the_next_batch() {
        let mut pace = Pace::new(4 << 20, Some(1000), 16_384, false);
        pace.saw_flood(SECOND);
        assert_eq!(settled(&mut pace, 5 * SECOND), (100, true));
        assert_eq!(settled(&mut pace, 20 * SECOND), (100, false));
    }
}
