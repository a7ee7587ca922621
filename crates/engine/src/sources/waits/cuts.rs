//! Waits that outlast an interval. BPF sends each whole when it ends, so the parts that intervals have had are taken off.

use rustc_hash::FxHashMap;
use unspool_perf::record::Wait;

use crate::time::SECOND;

/// A shorter one may never be sent, and stands for others if it is.
const SHORTEST: u64 = SECOND / 10;

/// By thread: when its wait began, and until when it has been counted. A wait that has ended before the last cut
/// may still be in a ring, so those of the cut before are kept too.
#[derive(Default)]
pub(super) struct Cuts([FxHashMap<i32, (u64, u64)>; 2]);

impl Cuts {
    pub fn begin(&mut self) {
        self.0.swap(0, 1);
        self.0[0].clear();
    }

    /// The part of a wait that has not been counted.
    #[inline]
    pub fn rest(&self, tid: i32, mut wait: Wait) -> Wait {
        let mut cuts = self.0.iter().filter_map(|it| it.get(&tid));
        if let Some(&(_, until)) = cuts.find(|it| it.0 == wait.since) {
            (wait.since, wait.woken) = (
                until.min(wait.arrived),
                wait.woken.max(until).min(wait.arrived),
            );
            wait.blocked = wait.blocked.min(wait.woken - wait.since);
            wait.runnable = wait.runnable.min(wait.arrived - wait.woken);
        }
        wait
    }

    /// Gives a wait that is still open the weight of its part so far.
    pub fn cut(&mut self, tid: i32, open: Wait) -> Wait {
        if open.arrived.saturating_sub(open.since) < SHORTEST {
            return open;
        }
        let (blocked, runnable) = (
            open.woken.saturating_sub(open.since),
            open.arrived.saturating_sub(open.woken),
        );
        let part = self.rest(
            tid,
            Wait {
                blocked,
                runnable,
                ..open
            },
        );
        self.0[0].insert(tid, (open.since, open.arrived));
        part
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_wait_add_up_to_it() {
        let (mut cuts, mut parts) = (Cuts::default(), Vec::new());
        let until = |woken: u64, arrived: u64| Wait {
            since: SECOND,
            woken: woken * SECOND,
            arrived: arrived * SECOND,
            ..Wait::default()
        };
        for now in [2, 4, 7] {
            cuts.begin();
            parts.push(cuts.cut(9, until(now, now)));
        }
        cuts.begin();
        parts.push(cuts.rest(
            9,
            Wait {
                blocked: 7 * SECOND,
                runnable: SECOND,
                ..until(8, 9)
            },
        ));
        let weights = parts
            .iter()
            .map(|it| [it.blocked, it.runnable].map(|it| it / SECOND));
        assert_eq!(Vec::from_iter(weights), [[1, 0], [2, 0], [3, 0], [1, 1]]);
    }
}
