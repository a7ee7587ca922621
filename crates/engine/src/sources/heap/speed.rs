//! How much faster a program works between windows.
//!
//! Its clock's ticks measure its work, but not in a window, where the probes leave its caches cold. There its frees do,
//! and the tails, which are hardly slowed, say how much work a free stands for.

use super::phase::Phase;
use crate::time::SECOND;

/// What the probes' cost suggests counts as the ticks of so much time. Earlier rounds fade by this with each new one.
const PRIOR: f64 = 0.002 * SECOND as f64;
const FADING: f64 = 0.99;
/// The part of the probes' cost that those on frees have.
pub(super) const COST_OF_FREES: f64 = 0.15;
/// With fewer in the tails, ticks must do.
const LEAST_FREES: f64 = 50.0;

#[derive(Clone, Copy, Default)]
struct Tally {
    /// Both are in nanoseconds.
    time: f64,
    work: f64,
    frees: f64,
}

#[derive(Default)]
pub(super) struct Speed {
    windows: Tally,
    tails: Tally,
    gaps: Tally,
    /// The present tail, since the other probes were last hit.
    tail: Tally,
    /// The first phases follow a time without windows, of which nothing was counted.
    has_begun: bool,
}

impl Speed {
    fn tally(&mut self, phase: Option<Phase>) -> Option<&mut Tally> {
        match phase? {
            Phase::Window => Some(&mut self.windows).filter(|_| self.has_begun),
            Phase::Tail => Some(&mut self.tail),
            _ => Some(&mut self.gaps),
        }
    }

    pub fn tick(&mut self, phase: Option<Phase>, period: u64) {
        self.tally(phase)
            .into_iter()
            .for_each(|it| it.work += period as f64);
    }

    pub fn hit(&mut self, phase: Option<Phase>, is_free: bool) {
        if is_free {
            self.tally(phase).into_iter().for_each(|it| it.frees += 1.0);
        } else if phase == Some(Phase::Tail) {
            self.tail = Tally::default();
        }
    }

    /// A window or a gap is over.
    pub fn pass(&mut self, phase: Phase, length: f64) {
        self.tally(Some(phase))
            .into_iter()
            .for_each(|it| it.time += length);
        if phase == Phase::Gap {
            let tail = std::mem::take(&mut self.tail);
            (self.tails.work, self.tails.frees, self.has_begun) = (
                self.tails.work + tail.work,
                self.tails.frees + tail.frees,
                true,
            );
            for it in [&mut self.windows, &mut self.tails, &mut self.gaps] {
                [it.time, it.work, it.frees] = [it.time, it.work, it.frees].map(|it| it * FADING);
            }
        }
    }

    /// `load` is the part of the last window that the probes should have taken.
    pub fn speedup(&self, load: f64) -> f64 {
        let unslowed = self.gaps.work * self.windows.time / self.gaps.time.max(1.0);
        let slowed = match self.tails.frees >= LEAST_FREES && self.tails.work > PRIOR {
            true => {
                // The probes on frees leave the caches a little cold too.
                let by_tails = self.windows.frees * self.tails.work / self.tails.frees;
                let chill = (self.windows.work - by_tails).clamp(0.0, by_tails);
                by_tails - chill * COST_OF_FREES / (1.0 - COST_OF_FREES)
            }
            false => self.windows.work,
        };
        let expected = 1.0 / (1.0 - load.min(0.9));
        ((unslowed + PRIOR) / (slowed + PRIOR / expected)).max(1.0)
    }
}
