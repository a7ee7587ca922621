//! Sampling faster while short tasks abound.
//!
//! A task's own clock starts from nothing, so its last part of a period goes unsampled, and a task that
//! is shorter is never seen. Without privilege there is no other clock.

use crate::engine::Engine;
use crate::time::SECOND;

/// The quick clocks start once so many tasks have ended within a window, and have hidden this part of its time.
const FEWEST_EXITS: u64 = 8;
const NOTABLE_PART: u64 = 8;
const WINDOW: u64 = SECOND / 4;

#[derive(Default)]
pub(super) struct ShortTasks {
    /// In the present window: the tasks that have ended, and the weight of the samples.
    pub exits: u64,
    pub sampled: u64,
    since: u64,
    is_quick: bool,
    /// A task that is made during a switch may miss it, so it is repeated after the next batch.
    has_switched: bool,
    /// Set for good once the rings have overflowed with the quick clocks.
    is_too_fast: bool,
    /// The samples that had been lost after the last batch.
    lost: u64,
}

impl ShortTasks {
    pub fn end_batch(&mut self, engine: &mut Engine, period: u64) {
        let (now, cx) = (engine.now(), &mut engine.cx);
        let lost = cx.rings.loss.samples();
        self.is_too_fast |= std::mem::replace(&mut self.lost, lost) != lost && self.is_quick;
        let hidden = self.exits * period / 2;
        let abound = self.exits >= FEWEST_EXITS && hidden * NOTABLE_PART >= self.sampled;
        let is_over = now - self.since >= WINDOW;
        let is_quick = !self.is_too_fast && (abound || (self.is_quick && !is_over));
        if is_over {
            (self.exits, self.sampled, self.since) = (0, 0, now);
        }
        let switches = std::mem::replace(&mut self.is_quick, is_quick) != is_quick;
        if std::mem::replace(&mut self.has_switched, switches) || switches {
            cx.rings.events.quicken(is_quick);
        }
        if is_quick {
            cx.pace.saw_flood(now);
            cx.pace.hurry();
        }
    }
}
