//! The inspector's side: reading every thread again and again, while it goes on running.

use rustc_hash::FxHashMap;
use unspool_sys::runtime::now;

use crate::Rest;
use crate::polling::{self, Backlog, GROUP_END, Poll};
use crate::tasks::TaskFrame;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RawFrame {
    pub address: u64,
    /// What tells its function from others.
    pub function: [u64; 2],
    /// The address of its instruction.
    pub place: u64,
    pub ends_group: bool,
}

/// The threads of one process.
pub trait Threads {
    /// The anchor and the state of each. None if the process has gone.
    fn list(&mut self) -> Option<Vec<(u64, u64)>>;

    /// The frames of the thread with this state, innermost first. Some may be left over from earlier calls.
    fn frames(&mut self, state: u64) -> Option<Vec<RawFrame>>;

    /// A frame's function at its line, and the address of that function if it is written in C.
    fn name(&mut self, frame: &RawFrame) -> Option<(TaskFrame, u64)>;
}

/// A thread as it was last read.
#[derive(Default)]
struct Known {
    /// Outermost first, each with its number and that of its native function.
    frames: Vec<(RawFrame, u32, Option<u32>)>,
    poll: Poll,
}

pub struct Poller<T> {
    pub threads: T,
    is_wanted: bool,
    /// By their anchors.
    known: FxHashMap<u64, Known>,
    backlog: Backlog,
}

/// Of two reads of a thread, the frames that it surely had, outermost first, and whether that is all.
/// A frame counts if both have it, under callers that have not moved on.
fn settled(first: &[RawFrame], second: &[RawFrame]) -> (Vec<RawFrame>, bool) {
    let mut frames = Vec::new();
    for (one, other) in first.iter().rev().zip(second.iter().rev()) {
        let is_same = (one.address, one.function) == (other.address, other.function);
        frames.extend(is_same.then_some(*other));
        if one != other {
            break;
        }
    }
    let is_all = frames.len() == second.len();
    (frames, is_all)
}

impl<T: Threads> Poller<T> {
    pub fn new(threads: T) -> Self {
        Self {
            threads,
            is_wanted: false,
            known: FxHashMap::default(),
            backlog: Backlog::default(),
        }
    }

    fn number(&mut self, frame: RawFrame) -> Option<(RawFrame, u32, Option<u32>)> {
        let (name, entry) = self.threads.name(&frame)?;
        let entry = (entry != 0).then(|| self.backlog.number(TaskFrame::Native(entry)));
        Some((frame, self.backlog.number(name)?, entry.flatten()))
    }

    fn read(&mut self, (anchor, state): (u64, u64), last: &Known) -> Option<Known> {
        let (raw, is_all) = settled(&self.threads.frames(state)?, &self.threads.frames(state)?);
        let (count, pairs) = (raw.len(), raw.iter().zip(&last.frames));
        let kept = pairs.take_while(|(new, old)| **new == old.0).count();
        let mut frames = last.frames[..kept].to_vec();
        frames.extend(raw.into_iter().skip(kept).map_while(|it| self.number(it)));
        let numbers = frames.iter().rev().flat_map(|&(frame, number, entry)| {
            [entry, Some(number), frame.ends_group.then_some(GROUP_END)]
        });
        let time = now();
        let poll = Poll {
            anchor,
            frames: numbers.flatten().collect(),
            is_active: false,
            is_torn: !is_all || frames.len() < count,
            from: time,
            until: time,
        };
        Some(Known { frames, poll })
    }

    fn poll(&mut self) -> Option<()> {
        let threads = self.threads.list()?;
        let mut before = std::mem::take(&mut self.known);
        for thread in threads {
            let last = before.remove(&thread.0).unwrap_or_default();
            match self.read(thread, &last) {
                Some(mut new) => {
                    self.backlog.follow(last.poll, &mut new.poll);
                    self.known.insert(thread.0, new);
                }
                None => self.backlog.keep(last.poll),
            }
        }
        before
            .into_values()
            .for_each(|it| self.backlog.keep(it.poll));
        Some(())
    }

    /// Polls, once that has been asked for.
    pub fn go_on(&mut self) -> Option<Rest> {
        self.is_wanted.then(|| self.poll())??;
        Some(polling::rest())
    }

    pub fn answer(&mut self) -> Option<Vec<u8>> {
        if !std::mem::replace(&mut self.is_wanted, true) {
            self.poll();
        }
        self.backlog.answer(self.known.values().map(|it| &it.poll))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_frames_under_callers_that_stood_still_count() {
        let read = |frames: &[(u64, u64)]| {
            Vec::from_iter(frames.iter().rev().map(|&(function, place)| RawFrame {
                address: 0,
                function: [function, 0],
                place,
                ends_group: false,
            }))
        };
        let first = read(&[(1, 10), (2, 20), (3, 30)]);
        for (second, expected) in [
            (&[(1, 10), (2, 20), (3, 31)][..], (3, true)),
            (&[(1, 10), (2, 21)], (2, true)),
            (&[(1, 10), (2, 21), (3, 30)], (2, false)),
            (&[(1, 10), (2, 20), (4, 30)], (2, false)),
            (&[(1, 10), (2, 20), (3, 30), (4, 40)], (3, false)),
        ] {
            let (frames, is_all) = settled(&first, &read(second));
            assert_eq!((frames.len(), is_all), expected, "{second:?}");
        }
    }
}
