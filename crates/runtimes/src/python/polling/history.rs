//! The unwinder's side: the recent polls, and which of them a sample gets.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use unspool_capture::Lack;

use super::PERIOD;
use crate::python::placing::Placer;
use crate::python::talk::{GROUP_END, Poll, PollNews, PyQuery};
use crate::tasks::{MAX_DISTINCT, TaskFrame};
use crate::{Cause, Query};

/// A sample gets no poll that is further from it than this.
const REACH: u64 = 100 * PERIOD;
/// Each thread makes the time between polls about this much longer.
const PER_THREAD: u64 = PERIOD / 4;
/// The most frames in all polls that are kept.
const MAX_KEPT: usize = 8 << 20;
/// The start of a stack that was cut off is no further than this from its end. If that shows no Python,
/// the distance must rule out another thread's stack.
const MAX_UNSEEN: u64 = 4 << 20;
const MAX_UNSEEN_IF_UNSURE: u64 = 96 << 10;

#[derive(Default)]
pub struct History {
    /// The address of each frame, and those that have yet to get one.
    pub addresses: Vec<u64>,
    pub unlabelled: VecDeque<TaskFrame>,
    /// By their anchors, oldest first.
    threads: BTreeMap<u64, VecDeque<Poll>>,
    kept: usize,
    /// All that was read until this time is here.
    complete_until: u64,
    is_unreadable: bool,
}

impl History {
    /// Makes sure that the polls up to a sample's time are here.
    pub fn ask(&mut self, time: u64) -> Result<(), Query> {
        if time <= self.complete_until {
            return Ok(());
        }
        self.threads.retain(|_, polls| {
            while let Some(old) = polls.pop_front_if(|it| it.until.saturating_add(REACH) < time) {
                self.kept -= 1 + old.frames.len();
            }
            !polls.is_empty()
        });
        Err(match self.complete_until {
            0 => Query::inspect(&PyQuery::Polls),
            _ => Query::inspect_at_leisure(&PyQuery::Polls),
        })
    }

    /// Takes the answer to a question that was asked at `time`.
    pub fn learn(&mut self, answer: Option<&[u8]>, time: u64) {
        let mut rest = answer.unwrap_or_default();
        while let Ok((news, after)) = postcard::take_from_bytes(rest) {
            rest = after;
            match news {
                PollNews::Frame(frame)
                    if self.addresses.len() + self.unlabelled.len() < MAX_DISTINCT =>
                {
                    self.unlabelled.push_back(frame)
                }
                PollNews::Poll(poll) if poll.anchor != 0 && self.kept < MAX_KEPT => {
                    let polls = self.threads.entry(poll.anchor).or_default();
                    let shorter = polls.pop_back_if(|it| it.from == poll.from);
                    self.kept += 1 + poll.frames.len();
                    self.kept -= shorter.map_or(0, |it| 1 + it.frames.len());
                    polls.push_back(poll);
                }
                PollNews::End => self.complete_until = time,
                _ => {}
            }
        }
        if answer.is_none_or(<[u8]>::is_empty) || !rest.is_empty() {
            (self.is_unreadable, self.complete_until) = (self.complete_until == 0, u64::MAX);
        }
    }

    /// The poll that is nearest to a time, among those whose anchors are in a range.
    fn nearest(&self, anchors: Range<u64>, time: u64, is_active: bool) -> Option<&Poll> {
        let distance = |it: &Poll| it.distance(time);
        let longest_gap = 2 * PERIOD + PER_THREAD * self.threads.len() as u64;
        let threads = self
            .threads
            .range(anchors.start..anchors.end.max(anchors.start));
        let nearest = threads.map(|it| it.1).filter_map(|polls| {
            let middle = polls.partition_point(|it| it.until < time);
            let is_near = |it: &&Poll| distance(it) <= REACH;
            let fits = |it: &&Poll| distance(it) == 0 || it.is_active == is_active;
            // While the inspector had no CPU, one poll would stand for many samples.
            let mut around = polls.range(middle.saturating_sub(1)..).take(2);
            around.find(|it| distance(it) <= longest_gap)?;
            let earlier = polls.range(..middle).rev().take_while(is_near).find(fits);
            let later = polls.range(middle..).take_while(is_near).find(fits);
            earlier
                .into_iter()
                .chain(later)
                .min_by_key(|it| distance(it))
        });
        nearest.min_by_key(|it| distance(it))
    }

    /// Adds the frames of the poll that a sample gets, and says what the sample lacks. `seam` stands
    /// between frames of two moments.
    pub fn place(&self, mut placer: Placer<'_, '_>, seam: u64) -> Option<Lack> {
        if self.is_unreadable {
            return Some(Lack::NoAccess);
        }
        let (sample, is_wait) = (placer.sample, placer.sample.cause == Cause::Wait);
        // A wait is sampled as it ends.
        let time = placer
            .out
            .time
            .saturating_sub(u64::from(is_wait) * 2 * PERIOD);
        let (count, pointers) = (sample.frames.len(), sample.stack_pointers);
        let is_call = |placer: &Placer<'_, '_>, depth| placer.interpreter.is_at(sample, depth);
        let unseen = match (sample.is_whole, (0..count).any(|it| is_call(&placer, it))) {
            (true, _) => 0,
            (_, true) => MAX_UNSEEN,
            _ => MAX_UNSEEN_IF_UNSURE,
        };
        let anchors = |depth: usize| match depth + 1 == count {
            true => pointers[depth]..pointers[depth].saturating_add(unseen),
            false => pointers[depth]..pointers[depth + 1],
        };
        // A thread that ran at a tick may be asleep at the next poll, and that says nothing of the tick.
        let poll_at = |depth| Some((depth, self.nearest(anchors(depth), time, !is_wait)?));
        let depths = (0..count.min(pointers.len())).filter(|&it| pointers[it] != 0);
        let found = depths
            .filter_map(poll_at)
            .min_by_key(|it| it.1.distance(time));

        let Some((outermost, poll)) = found else {
            placer.place(None);
            return None;
        };
        let calls = (0..=outermost).filter(|&it| is_call(&placer, it)).count();
        let groups = poll.frames.iter().filter(|&&it| it == GROUP_END).count();
        let is_cut = outermost + 1 == count;
        let is_same = (poll.from..poll.until).contains(&time)
            && !poll.is_torn
            && (groups == calls || is_cut && groups > calls);
        // Groups and calls are paired from the end of the stack that is known.
        let (spare_calls, mut spare_groups) = match is_cut {
            true => (0, 0),
            false => (calls.saturating_sub(groups), groups.saturating_sub(calls)),
        };
        let end = outermost + usize::from(is_cut);
        let call_from = |placer: &Placer<'_, '_>, first, skipped| {
            (first..=outermost)
                .filter(|&it| is_call(placer, it))
                .nth(skipped)
        };
        let mut depth = call_from(&placer, 0, spare_calls).unwrap_or(end);
        if !is_same && depth > 0 {
            placer.out.insert(depth, seam);
        }
        if poll.is_torn {
            placer.mark(depth);
        }
        let mut is_past_end = false;
        for &frame in &poll.frames {
            if depth == count && !std::mem::replace(&mut is_past_end, true) {
                placer.insert(depth, placer.gaps[1], 0);
            }
            match frame {
                GROUP_END if spare_groups > 0 => spare_groups -= 1,
                GROUP_END => depth = call_from(&placer, depth + 1, 0).unwrap_or(end),
                _ => self
                    .addresses
                    .get(frame as usize)
                    .into_iter()
                    .for_each(|&it| placer.out.insert(depth, it)),
            }
        }
        placer.place_from(outermost + 1);
        Some(Lack::ReadApart)
    }
}
