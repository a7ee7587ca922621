//! The inspector's side: the polls that have yet to be asked for.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::PERIOD;
use super::news::{Poll, PollNews};
use crate::tasks::{MAX_DISTINCT, TaskFrame};
use crate::{MAX_ANSWER, Rest};

/// The oldest polls are dropped while more frames than this wait to be asked for.
const MAX_UNSENT: usize = 4 << 20;
/// Polls take this part of a CPU at most.
const REST_PER_WORK: u32 = 4;

/// The pause until the next poll.
pub fn rest() -> Rest {
    let pause = PERIOD / 2 + RandomState::new().hash_one(0) % PERIOD;
    Rest {
        least: Duration::from_nanos(pause),
        per_work: REST_PER_WORK,
    }
}

#[derive(Default)]
pub struct Backlog {
    frames: IndexSet<TaskFrame, FxBuildHasher>,
    sent_frames: usize,
    unsent: VecDeque<Poll>,
    unsent_frames: usize,
    /// Whether the last answer had no room for all.
    is_behind: bool,
}

impl Backlog {
    /// What stands for a frame in a poll. None if there are too many.
    pub fn number(&mut self, frame: TaskFrame) -> Option<u32> {
        (self.frames.len() < MAX_DISTINCT || self.frames.contains(&frame))
            .then(|| self.frames.insert_full(frame).0 as u32)
    }

    pub fn keep(&mut self, poll: Poll) {
        self.unsent_frames += 1 + poll.frames.len();
        self.unsent.push_back(poll);
        while self.unsent_frames > MAX_UNSENT && self.take_oldest().is_some() {}
    }

    /// Keeps a thread's last poll, unless the new one goes on with it.
    pub fn follow(&mut self, last: Poll, new: &mut Poll) {
        let what = |it: &Poll| (it.anchor, it.is_active, it.is_torn);
        match what(new) == what(&last) && new.frames == last.frames {
            true => new.from = last.from,
            false => self.keep(last),
        }
    }

    fn take_oldest(&mut self) -> Option<Poll> {
        (self.unsent.pop_front()).inspect(|it| self.unsent_frames -= 1 + it.frames.len())
    }

    /// `open` has each thread's latest.
    pub fn answer<'a>(&mut self, open: impl Iterator<Item = &'a Poll>) -> Option<Vec<u8>> {
        if !self.is_behind {
            open.for_each(|it| self.keep(it.clone()));
        }
        let mut answer = Vec::new();
        self.is_behind = true;
        // No item takes half of an answer.
        while self.is_behind && answer.len() < MAX_ANSWER / 2 {
            let frame = self.frames.get_index(self.sent_frames).cloned();
            self.sent_frames += usize::from(frame.is_some());
            let news = frame
                .map(PollNews::Frame)
                .or_else(|| self.take_oldest().map(PollNews::Poll));
            self.is_behind = news.is_some();
            answer = postcard::to_extend(&news.unwrap_or(PollNews::End), answer).ok()?;
        }
        Some(answer)
    }
}
