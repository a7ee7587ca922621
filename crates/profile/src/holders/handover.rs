//! Who had a lock during a wait.
//!
//! The thread that ends a wait has just let the lock go. It has had it since the handover before, which is
//! the end of another wait for the same lock. So one wait is a row of tenures, from its end back to its start.

use std::cell::RefCell;
use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::Awaited;
use unspool_symbolize::{FunctionKind, Numbered, ProcessId};

use crate::sample::StackSample;
use crate::timelines::Timelines;
use crate::{Profile, Whereabouts};

/// The most tenures in one wait. What came before them has no known holder.
const MAX_TENURES: usize = 1 << 12;

pub(super) struct Handovers<'a> {
    profile: &'a Profile,
    /// For each futex at which several threads have waited, the waits that a thread ended, by time.
    futexes: FxHashMap<(ProcessId, u64), Vec<&'a StackSample>>,
    /// The number of each stack's place, as far as they have been needed.
    places: RefCell<(FxHashMap<u32, usize>, Numbered<Whereabouts>)>,
}

/// A thread lets a lock go, for which `wait` was.
#[derive(Clone, Copy)]
struct Handover<'a> {
    wait: &'a StackSample,
    holder: i32,
    time: u64,
}

/// The handover before another.
enum Earlier<'a> {
    /// There was none in the wait, so the waker has had the lock all along.
    None,
    Wait(&'a StackSample),
    /// Its wait was not sampled, but a later one tells of it.
    Relayed(Handover<'a>),
    /// It was at this time, but who had the lock until then is in doubt.
    Doubtful(u64),
}

fn futex(profile: &Profile, wait: &StackSample) -> (ProcessId, u64) {
    (
        profile.threads[wait.thread as usize].process_id,
        profile.cause(wait).futex,
    )
}

impl<'a> Handovers<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut futexes = FxHashMap::<_, Vec<_>>::default();
        for wait in profile
            .samples
            .iter()
            .filter(|it| profile.cause(it).futex != 0)
        {
            futexes.entry(futex(profile, wait)).or_default().push(wait);
        }
        futexes.retain(|_, waits| waits.iter().any(|it| it.thread != waits[0].thread));
        for waits in futexes.values_mut() {
            waits.retain(|it| profile.waker(it).is_some());
            waits.sort_by_key(|it| it.time);
        }
        Self {
            profile,
            futexes,
            places: RefCell::default(),
        }
    }

    /// Whether two waits are at the same place, and whether a language's code has made both by the same call.
    fn compare(&self, waits: [&StackSample; 2]) -> (bool, bool) {
        let (known, places) = &mut *self.places.borrow_mut();
        let [ours, theirs] = waits.map(|it| {
            let number = || places.insert_full(self.profile.whereabouts(it.stack)).0;
            *known.entry(it.stack).or_insert_with(number)
        });
        let [own, other] = [ours, theirs].map(|it| &places[it].functions);
        let is_language = |&it: &u32| self.profile.function(it).kind == FunctionKind::Language;
        (
            ours == theirs,
            own.first() == other.first() && own.iter().any(is_language),
        )
    }

    /// The start of the relay that has ended a wait, if the waker's own wait is not there to say more.
    fn relayed(&self, timelines: &Timelines<'a>, last: Handover<'a>) -> Option<Handover<'a>> {
        let (holder, time) = self
            .profile
            .cause(last.wait)
            .relay
            .filter(|it| it.1 < last.time)?;
        let own = timelines.blocked(last.holder, last.time).0.last();
        own.is_none_or(|it| it.time < time).then_some(Handover {
            holder,
            time,
            ..last
        })
    }

    /// For a lock that has no one address, such as a file's or Java's, it is the holder's own last wait, if
    /// that is of the same kind.
    fn earlier(&self, timelines: &Timelines<'a>, last: Handover<'a>, start: u64) -> Earlier<'a> {
        let (wait, relayed) = (last.wait, self.relayed(timelines, last));
        let waits = self.futexes.get(&futex(self.profile, wait));
        let before = waits.map(|all| all[..all.partition_point(|it| it.time < last.time)].last());
        match (before, relayed) {
            (Some(Some(it)), _) if relayed.is_none_or(|first| first.time <= it.time) => {
                return Earlier::Wait(it);
            }
            (_, Some(first)) => return Earlier::Relayed(first),
            (Some(_), None) => return Earlier::None,
            (None, None) => {}
        }
        let awaited = self.profile.cause(wait).awaited;
        let is_alike =
            |it: &&&StackSample| it.time > start && self.profile.cause(it).awaited == awaited;
        // A thread may wait for anything while it has the lock.
        let before = timelines.blocked(last.holder, last.time).0.iter().rev();
        for &own in before
            .take_while(|it| it.time > start)
            .take(MAX_TENURES)
            .filter(|it| is_alike(it))
        {
            match (awaited, self.compare([wait, own])) {
                (Awaited::FileLock, _) | (Awaited::Futex, (true, _)) => return Earlier::Wait(own),
                (Awaited::Futex, (_, true)) if own.extent().start <= start => {
                    return Earlier::Wait(own);
                }
                (Awaited::Futex, (_, true)) => return Earlier::Doubtful(own.time),
                (Awaited::Futex, _) => {}
                _ => break,
            }
        }
        Earlier::None
    }

    /// The ids of the holders during a wait, the last first, and when each had the lock.
    pub fn tenures(
        &self,
        timelines: &Timelines<'a>,
        wait: &'a StackSample,
    ) -> impl Iterator<Item = (i32, Range<u64>)> {
        let end_of = move |wait| {
            let waker = self.profile.waker(wait).map(|it| it.tid);
            let holder = waker.or(self.profile.owner(timelines, wait))?;
            Some(Handover {
                wait,
                holder,
                time: wait.time,
            })
        };
        let (start, mut next) = (wait.extent().start, end_of(wait));
        let step = move || {
            let last = next.take().filter(|it| it.time > start)?;
            let since;
            (since, next) = match self.earlier(timelines, last, start) {
                Earlier::None => (start, None),
                Earlier::Wait(it) => (it.time, end_of(it)),
                Earlier::Relayed(it) => (it.time, Some(it)),
                Earlier::Doubtful(time) => (time, None),
            };
            Some((last.holder, since.max(start)..last.time))
        };
        std::iter::from_fn(step).take(MAX_TENURES)
    }
}
