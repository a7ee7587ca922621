//! Pairing the hits at the starts of calls with those at their ends.
//!
//! A call is known by where its frame is. So recursion, coroutines and a goroutine that changes threads need no
//! care, and one that an exception has left is found out when its place is used again.

use rustc_hash::FxHashMap;
use unspool_capture::{Span, SpanKind, Stamp};
use unspool_perf::record::{Hit, Task};
use unspool_unwind::edges::{ENTRY, RESTART, RETURN, TAIL_CALL};

/// More bits of a cookie: the probe is where some calls return to, or is one of USDT's. The number of the name is above.
pub(super) const RETURN_SITE: u8 = 16;
pub(super) const USDT: u8 = 32;
const NAME_SHIFT: u32 = 16;

/// With more, all are taken for unfinished.
const MAX_OPEN: usize = 1 << 20;
/// What a return takes off the stack.
const RETURN_ADDRESS_SIZE: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 0 };

pub(super) fn cookie(name: u16, bits: u64) -> u64 {
    u64::from(name) << NAME_SHIFT | bits
}

pub(super) fn name_of(hit: &Hit) -> u16 {
    (hit.cookie >> NAME_SHIFT) as u16
}

/// A process, the number of a name, and where calls of that return to.
pub(super) type ReturnSite = (i32, u16, u64);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    pid: i32,
    name: u16,
    /// A goroutine, the thread of a USDT probe, or 0.
    owner: u64,
    depth: u64,
}

struct Open {
    began: u64,
    tid: i32,
    task: u32,
    return_address: u64,
    restarts: bool,
    /// Whether it may have left by a jump, at a time when its return site had a probe.
    has_jumped: bool,
}

#[derive(Default)]
pub(super) struct Calls {
    open: FxHashMap<Frame, Open>,
    /// The number of each goroutine that is in a call, and how many those are.
    goroutines: FxHashMap<(i32, u64), (u32, u32)>,
    /// From when each has had a probe. The caller places those that have none yet.
    pub return_sites: FxHashMap<ReturnSite, Option<u64>>,
    /// For the caller to take.
    pub ended: Vec<(Stamp, Span)>,
}

impl Calls {
    pub fn task_in_call(&self, pid: i32, goroutine: u64) -> Option<u32> {
        Some(self.goroutines.get(&(pid, goroutine))?.0)
    }

    fn end(&mut self, frame: Frame, call: &Open, kind: SpanKind, time: i64) {
        let length = (time as u64).saturating_sub(call.began);
        let mut span = Span::new(kind, frame.name, call.tid, length);
        span.task = call.task;
        self.ended.push((
            Stamp {
                pid: frame.pid,
                ..Stamp::at(time)
            },
            span,
        ));
        if call.task > 0
            && let Some((task, count @ 2..)) = self.goroutines.remove(&(frame.pid, frame.owner))
        {
            self.goroutines
                .insert((frame.pid, frame.owner), (task, count - 1));
        }
    }

    /// Gives up the calls of some processes and names.
    pub fn abandon(&mut self, time: i64, is_meant: impl Fn(i32, u16) -> bool) {
        for (frame, call) in Vec::from_iter(self.open.extract_if(|it, _| is_meant(it.pid, it.name)))
        {
            self.end(frame, &call, SpanKind::Unfinished, time);
        }
    }

    fn enter(&mut self, frame: Frame, tid: i32, time: i64, hit: &Hit) {
        if self
            .open
            .get_mut(&frame)
            .is_some_and(|it| std::mem::take(&mut it.restarts))
        {
            return;
        }
        if self.open.len() >= MAX_OPEN {
            self.abandon(time, |_, _| true);
        }
        let (began, task, return_address) = (time as u64, hit.task, hit.return_address);
        let call = Open {
            began,
            tid,
            task,
            return_address,
            restarts: false,
            has_jumped: false,
        };
        if let Some(earlier) = self.open.insert(frame, call) {
            // It was left at some unknown time.
            self.end(frame, &earlier, SpanKind::Unfinished, earlier.began as i64);
        }
        if task > 0 {
            let known = self.goroutines.entry((frame.pid, frame.owner)).or_default();
            *known = (task, known.1 + 1);
        }
    }

    pub fn hit(&mut self, Task { pid, tid }: Task, time: i64, mut hit: Hit) {
        let (name, bits) = (name_of(&hit), hit.cookie as u8);
        let has = |bit| bits & bit != 0;
        if has(USDT) {
            (hit.goroutine, hit.depth, hit.return_address) = (tid as u64, 0, 0);
        }
        let depth = hit
            .depth
            .wrapping_sub(RETURN_ADDRESS_SIZE * u64::from(has(RETURN_SITE)));
        let frame = Frame {
            pid,
            name,
            owner: hit.goroutine,
            depth,
        };
        if has(ENTRY) {
            self.enter(frame, tid, time, &hit);
        }
        let Some(call) = self.open.get_mut(&frame) else {
            return;
        };
        call.restarts |= has(RESTART);
        if has(TAIL_CALL) {
            let probed = self
                .return_sites
                .entry((pid, name, call.return_address))
                .or_default();
            call.has_jumped = probed.is_some_and(|it| it < time as u64);
        }
        let has_returned = has(RETURN) && hit.return_address == call.return_address
            || has(RETURN_SITE) && call.has_jumped;
        if let Some(call) = has_returned.then(|| self.open.remove(&frame)).flatten() {
            self.end(frame, &call, SpanKind::Call, time);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each hit is its bits and its depth, a nanosecond after the last. An unfinished call has the length 0.
    fn lengths(is_site_probed: bool, hits: &[(u8, u64)]) -> Vec<u64> {
        let mut calls = Calls::default();
        calls
            .return_sites
            .insert((1, 0, 0), is_site_probed.then_some(0));
        for (time, &(bits, depth)) in (1..).zip(hits) {
            calls.hit(
                Task { pid: 1, tid: 1 },
                time,
                Hit {
                    cookie: bits.into(),
                    depth,
                    ..Hit::default()
                },
            );
        }
        calls.abandon(99, |_, _| true);
        let length = |it: &(_, Span)| it.1.length * u64::from(it.1.kind == SpanKind::Call);
        calls.ended.iter().map(length).collect()
    }

    #[test]
    fn each_end_goes_with_its_own_start() {
        assert_eq!(
            lengths(
                false,
                &[(ENTRY, 64), (ENTRY, 32), (RETURN, 32), (RETURN, 64)]
            ),
            [1, 3]
        );
        // An exception leaves the inner call, and then the outer.
        assert_eq!(
            lengths(false, &[(ENTRY, 64), (ENTRY, 32), (RETURN, 64)]),
            [2, 0]
        );
        assert_eq!(
            lengths(false, &[(ENTRY, 64), (ENTRY, 64), (RETURN, 64)]),
            [0, 1]
        );
        assert_eq!(
            lengths(
                false,
                &[
                    (RETURN, 64),
                    (ENTRY, 64),
                    (RESTART, 64),
                    (ENTRY, 64),
                    (RETURN, 64)
                ]
            ),
            [3]
        );
    }

    #[test]
    fn a_return_site_ends_only_a_call_that_it_cannot_have_missed() {
        let back = (RETURN_SITE, 64 + RETURN_ADDRESS_SIZE);
        assert_eq!(lengths(true, &[(ENTRY, 64), (TAIL_CALL, 64), back]), [2]);
        assert_eq!(lengths(false, &[(ENTRY, 64), (TAIL_CALL, 64), back]), [0]);
        assert_eq!(lengths(true, &[(ENTRY, 64), back]), [0]);
    }
}
