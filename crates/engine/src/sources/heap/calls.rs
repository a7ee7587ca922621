//! From the starts and the ends of the calls of one group to the blocks that they give and take.

use std::rc::Rc;

use nix::libc::{MAP_ANONYMOUS, MAP_NORESERVE};
use rustc_hash::FxHashMap;
use unspool_perf::record::Hit;
use unspool_unwind::edges::{ENTRY, RETURN};

use super::duty::Duty;
use super::functions::Role;
use super::ledger::{Ledger, Live, Origin, Out};

/// A mapping of this size for which no memory is promised only reserves addresses.
const RESERVATION: u64 = 1 << 30;
/// With more threads in calls, all are forgotten.
const MAX_OPEN: usize = 1 << 13;
const MAX_DEPTH: usize = 4;
/// No pointer is below this, and a system call's error is within this of zero.
const PAGE: u64 = 4096;

/// A call that has begun.
pub(super) struct Call {
    pub role: Role,
    pub arguments: [u64; 4],
    pub time: u64,
    pub pc: u64,
    pub sp: u64,
    pub origin: Rc<Origin>,
}

/// What the block of a call of `realloc` takes over from the old one.
#[derive(Clone, Copy, Default)]
struct Descent {
    is_regrown: bool,
    /// The most live blocks that it may stand for. A buffer from before the window may be the one that all the unseen calls have resized.
    live: Option<f64>,
}

#[derive(Default)]
pub(super) struct Calls {
    pub duty: Duty,
    pub ledger: Ledger,
    /// By thread, with a signal handler's last.
    open: FxHashMap<i32, Vec<(Call, Descent)>>,
    /// Whether any block has counted.
    pub has_counted: bool,
}

fn page_end(start: u64, size: u64) -> u64 {
    let page = unspool_sys::runtime::page_size() as u64;
    start.saturating_add(size.saturating_add(page - 1) / page * page)
}

impl Calls {
    /// Hits may have been missed.
    pub fn note_gap(&mut self) {
        self.open.clear();
        self.ledger.note_gap();
    }

    pub fn finish(&mut self, out: &mut Out<'_>, time: u64) {
        self.open.clear();
        self.ledger.finish(out, time);
    }

    pub fn begin(&mut self, out: &mut Out<'_>, tid: i32, call: Call) {
        if self.open.len() >= MAX_OPEN {
            self.open.clear();
        }
        let has_jumped_here =
            |(it, _): &(Call, _)| Rc::ptr_eq(&it.origin, &call.origin) && it.pc != call.pc;
        if self
            .open
            .get(&tid)
            .and_then(|it| it.last())
            .is_some_and(has_jumped_here)
        {
            return;
        }
        // Another thread may get the old block before this call returns.
        let descent = match (call.role, call.arguments) {
            (Role::Resize, [address, size, ..]) if address != 0 => {
                let old = self.free(out, (tid, call.time), address);
                Descent {
                    is_regrown: old
                        .as_ref()
                        .is_some_and(|it| it.is_resized && it.size < size),
                    live: Some(
                        old.filter(|it| self.duty.watches(it.born))
                            .map_or(1.0, |it| it.weight),
                    ),
                }
            }
            _ => Descent::default(),
        };
        let open = self.open.entry(tid).or_default();
        let outer = open
            .iter()
            .take(MAX_DEPTH)
            .take_while(|it| it.0.sp > call.sp)
            .count();
        let counts =
            |(it, _): &(Call, _)| !it.origin.is_nested && self.duty.weight(it.time).is_some();
        self.ledger.missed += open.drain(outer..).filter(counts).count() as u64;
        open.push((call, descent));
    }

    fn free(&mut self, out: &mut Out<'_>, at: (i32, u64), address: u64) -> Option<Live> {
        self.ledger
            .free(out, at, address, self.duty.unseen_frees(at.1))
    }

    /// What is left of a mapping on either side becomes a block of its own. Says whether any was there.
    fn unmap(&mut self, out: &mut Out<'_>, at: (i32, u64), start: u64, size: u64) -> bool {
        let (end, mut was_any) = (page_end(start, size), false);
        while let Some(old) = self.ledger.last_within(start..end).filter(|_| start < end)
            && let Some(live) = self.free(out, at, old)
        {
            was_any = true;
            for rest in [old..start, end..old.saturating_add(live.size)]
                .into_iter()
                .filter(|it| !it.is_empty())
            {
                let live = Live {
                    size: rest.end - rest.start,
                    born: at.1,
                    ..live.clone()
                };
                self.ledger
                    .allocate(out, at, (rest.start, live.size), Some(live));
            }
        }
        was_any
    }

    pub fn hit(&mut self, out: &mut Out<'_>, at @ (tid, _): (i32, u64), role: Role, hit: &Hit) {
        let ([result, first, second, stored], edge) = (hit.values, hit.cookie as u8);
        let Some((call, _)) = self
            .open
            .get(&tid)
            .and_then(|it| it.last())
            .filter(|_| edge != ENTRY)
        else {
            match role {
                _ if edge != ENTRY => {}
                Role::Free => drop(self.free(out, at, first)),
                Role::Unmap => drop(self.unmap(out, at, first, second)),
                // BPF had no room for its stack.
                _ => self.ledger.missed += 1,
            }
            return;
        };
        let address = match call.role {
            Role::Map | Role::Remap => result,
            _ if hit.depth != call.sp => return,
            // It jumps to `memset`.
            _ if edge != RETURN && first >= PAGE && second as u32 == 0 => first,
            _ if edge != RETURN => return,
            Role::Store => stored * u64::from(result as u32 == 0),
            _ => result,
        };
        if let Some((call, descent)) = self
            .open
            .get_mut(&tid)
            .and_then(Vec::pop)
            .filter(|_| (PAGE..PAGE.wrapping_neg()).contains(&address))
        {
            self.complete(out, at, &call, descent, address);
        }
    }

    fn complete(
        &mut self,
        out: &mut Out<'_>,
        at @ (tid, born): (i32, u64),
        call: &Call,
        descent: Descent,
        address: u64,
    ) {
        let (Call { role, origin, .. }, [first, second, third, flags]) = (call, call.arguments);
        let (start, size) = match role {
            // The end may be that of a later call.
            _ if !self.duty.watches(call.time) || !self.duty.watches(born) => return,
            Role::Map => {
                self.unmap(out, at, address, second);
                let has = |flag: i32| flags & flag as u64 != 0;
                if !has(MAP_ANONYMOUS)
                    || third as u32 == 0
                    || has(MAP_NORESERVE) && second >= RESERVATION
                {
                    return;
                }
                (address, second)
            }
            Role::Remap if self.unmap(out, at, first, second) => (address, third),
            // Of an older mapping only the new end counts.
            Role::Remap if third > second => (page_end(address, second), third - second),
            Role::Remap => return,
            Role::First => (address, first),
            Role::Product => (address, first.saturating_mul(second)),
            Role::Store => (address, third),
            _ => (address, second),
        };
        let (weight, is_resized) = (
            self.duty.weight(call.time).filter(|_| !origin.is_nested),
            *role == Role::Resize,
        );
        self.has_counted |= weight.is_some();
        let live = weight.map(|weight| {
            let mut live = Live {
                origin: Rc::clone(origin),
                tid,
                born,
                size,
                weight,
                is_resized,
                is_regrown: descent.is_regrown,
            };
            descent.live.into_iter().for_each(|it| live.limit_to(it));
            live
        });
        self.ledger.allocate(out, at, (start, size), live);
    }
}

#[cfg(test)]
mod tests {
    use unspool_capture::StackEnd;

    use super::*;
    use crate::event::Plain;
    use crate::time::SECOND;

    /// The bytes of sums and of live blocks, after one `realloc` of this address to 1,000 bytes in a window.
    fn resized(old: u64) -> ([f64; 2], f64) {
        let (mut calls, mut bytes) = (
            Calls {
                duty: Duty::new(0),
                ..Calls::default()
            },
            [0.0; 2],
        );
        let out = &mut |_, _, plain: Plain<'_>| {
            if let Plain::Allocation(block, ..) = plain {
                bytes[usize::from(!block.traits.is_sum)] += block.bytes as f64;
            }
        };
        calls.duty.spend(1, SECOND / 10);
        calls.duty.begin_tail(SECOND / 10);
        calls.duty.close(SECOND / 5);
        calls.duty.open(SECOND);
        let origin = calls.ledger.origin(&[7], StackEnd::Whole, || false);
        let (role, arguments) = (Role::Resize, [old, 1000, 0, 0]);
        calls.begin(
            out,
            1,
            Call {
                role,
                arguments,
                time: SECOND,
                pc: 7,
                sp: 64,
                origin,
            },
        );
        let (call, descent) = calls.open.remove(&1).unwrap().remove(0);
        calls.complete(out, (1, SECOND + 1), &call, descent, 1 << 20);
        calls.finish(out, 2 * SECOND);
        (bytes, (1000.0 * calls.duty.weight(SECOND).unwrap()).round())
    }

    #[test]
    fn an_older_buffer_that_is_resized_in_a_window_is_live_only_once() {
        let (bytes, all) = resized(0);
        assert!(all > 10_000.0);
        assert_eq!(bytes, [0.0, all]);
        assert_eq!(resized(1 << 16).0, [all - 1000.0, 1000.0]);
    }
}
