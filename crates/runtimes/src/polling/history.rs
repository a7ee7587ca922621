//! The unwinder's side: the recent polls, and which of them a sample gets.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::PERIOD;
use super::news::{Poll, PollNews};
use crate::Query;
use crate::tasks::{MAX_DISTINCT, TaskFrame};

/// A sample gets no poll that is further from it than this.
const REACH: u64 = 100 * PERIOD;
/// Each thread makes the time between polls about this much longer.
const PER_THREAD: u64 = PERIOD / 4;
/// The most frames in all polls that are kept.
const MAX_KEPT: usize = 8 << 20;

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
    pub is_unreadable: bool,
}

impl History {
    /// Makes sure that the polls up to a sample's time are here.
    pub fn ask(&mut self, time: u64, question: &impl serde::Serialize) -> Result<(), Query> {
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
            0 => Query::inspect(question),
            _ => Query::inspect_at_leisure(question),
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

    /// The poll that is nearest to a time, among those that fit and whose anchors are in a range.
    pub fn nearest(
        &self,
        anchors: Range<u64>,
        time: u64,
        fits: &dyn Fn(&Poll) -> bool,
    ) -> Option<&Poll> {
        let distance = |it: &Poll| it.distance(time);
        let longest_gap = 2 * PERIOD + PER_THREAD * self.threads.len() as u64;
        let threads = self
            .threads
            .range(anchors.start..anchors.end.max(anchors.start));
        let nearest = threads.map(|it| it.1).filter_map(|polls| {
            let middle = polls.partition_point(|it| it.until < time);
            let is_near = |it: &&Poll| distance(it) <= REACH;
            let fits = |it: &&Poll| fits(it);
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

    /// The lowest anchor in a range.
    pub fn first_anchor(&self, among: Range<u64>) -> Option<u64> {
        let first = self.threads.range(among.start..).next();
        first.map(|it| *it.0).filter(|&it| it < among.end)
    }
}
