//! Walking back from the end, along wakes and forks.

use std::ops::Range;

use unspool_symbolize::CaptureIndex;

use crate::timelines::Timelines;
use crate::{Call, Profile};

/// A stretch in which one thread was on the path.
pub(super) struct Leg {
    pub pid: i32,
    pub tid: i32,
    pub span: Range<u64>,
}

impl Profile {
    /// The time up to `until` of the thread of the command, or else of the leading process, that was there the longest.
    pub(crate) fn last_life(&self, until: u64) -> Option<Call> {
        let lead = &self.threads[self.lives().first()?.0 as usize];
        let pid = self.summary.account.command.unwrap_or(lead.pid);
        let begun = self.samples.iter().filter(|it| it.extent().start <= until);
        let ends = begun.map(|it| (&self.threads[it.thread as usize], it.time.min(until)));
        let (thread, length) = ends
            .filter(|it| it.0.pid == pid)
            .max_by_key(|it| (it.1, it.0.tid == pid))?;
        Some(Call {
            pid,
            tid: thread.tid,
            task: 0,
            start: 0,
            // Its last sample may be a wait, whose waker is on the path.
            length: length.saturating_add(1),
        })
    }
}

/// The legs that lead to the end of a call, the last first. A thread is on the path since a recorded one woke it or made it. So
/// its waits for anything else, such as a timer, are a part of its leg.
pub(super) fn back(
    profile: &Profile,
    timelines: &Timelines<'_>,
    (index, origin): (&CaptureIndex<'_>, i64),
    call: Call,
) -> Vec<Leg> {
    let birth = |tid, time| {
        let (born, pid, tid) = index.birth(tid, origin.saturating_add_unsigned(time))?;
        Some((pid, tid, born.saturating_sub(origin).max(0) as u64))
    };
    let is_recorded = |tid, time| !timelines.all(tid).is_empty() || birth(tid, time).is_some();
    let (mut legs, mut next) = (Vec::new(), Some((call.pid, call.tid, call.end())));
    while let Some((pid, tid, end)) = next.filter(|it| it.2 > call.start) {
        let waits = timelines.blocked(tid, end).0.iter().rev();
        let born = birth(tid, end).filter(|it| it.2 < end);
        let mut wakes = waits
            .take_while(|it| born.is_none_or(|born| it.time > born.2))
            .filter_map(|wait| {
                let waker = profile.waker(wait)?;
                is_recorded(waker.tid, wait.time).then_some((waker.pid, waker.tid, wait.time))
            });
        next = wakes.next().or(born);
        let first = || {
            timelines
                .all(tid)
                .first()
                .map_or(end, |it| it.start().min(end))
        };
        legs.push(Leg {
            pid,
            tid,
            span: next.map_or_else(first, |it| it.2).max(call.start).min(end)..end,
        });
    }
    legs
}
