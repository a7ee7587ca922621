//! The inspector's side: from passes over all tasks to what has changed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_capture::{MAX_ADDRESSES, Role};

use super::news::{MAX_DISTINCT, MAX_STACKED, MAX_WAITING, News, Pass, TaskFrame};

use crate::{Inspector, MAX_ANSWER};

/// A pass pauses after this long, so that its answer is not overdue.
const LONGEST_STEP: Duration = Duration::from_millis(200);

/// What is particular to one runtime's tasks.
pub trait TaskReader {
    /// Reads a few more tasks, or starts on the next pass. None is for [`Pass::Gone`].
    fn step(&mut self, tracker: &mut Tracker) -> Option<Pass>;
}

#[derive(Default)]
pub struct Tracker {
    frames: IndexSet<TaskFrame, FxBuildHasher>,
    stacks: IndexSet<Vec<u32>, FxBuildHasher>,
    stacked: usize,
    /// The stack of each task that waits, and whether the present pass has seen it.
    waiting: FxHashMap<u32, (u32, bool)>,
    unsent: VecDeque<News>,
}

pub struct TaskInspector<R> {
    /// None for a version that is not known.
    pub reader: Option<R>,
    pub tracker: Tracker,
}

impl<R> TaskInspector<R> {
    pub fn new(reader: Option<R>) -> Self {
        let mut tracker = Tracker::default();
        // The first of each stands for all that come too late.
        tracker.frame(TaskFrame::label(Role::Gap, "[too many names]"));
        tracker.stack(Vec::new());
        Self { reader, tracker }
    }
}

impl Tracker {
    /// The frame that has a number.
    pub fn numbered(&self, number: u32) -> Option<&TaskFrame> {
        self.frames.get_index(number as usize)
    }

    /// The number of a frame.
    pub fn frame(&mut self, frame: TaskFrame) -> u32 {
        if let Some(number) = self.frames.get_index_of(&frame) {
            return number as u32;
        } else if self.frames.len() == MAX_DISTINCT {
            return 0;
        }
        self.unsent.push_back(News::Frame(frame.clone()));
        self.frames.insert_full(frame).0 as u32
    }

    /// The number of a stack, whose frames are innermost first.
    pub fn stack(&mut self, mut frames: Vec<u32>) -> u32 {
        frames.truncate(MAX_ADDRESSES);
        if let Some(number) = self.stacks.get_index_of(&frames) {
            return number as u32;
        } else if self.stacks.len() == MAX_DISTINCT || self.stacked + frames.len() > MAX_STACKED {
            return 0;
        }
        self.stacked += frames.len();
        self.unsent.push_back(News::Stack(frames.clone()));
        self.stacks.insert_full(frames).0 as u32
    }

    /// The present pass has seen a task wait.
    pub fn saw(&mut self, task: u32, stack: u32) {
        let has_room = self.waiting.len() < MAX_WAITING || self.waiting.contains_key(&task);
        if has_room
            && self
                .waiting
                .insert(task, (stack, true))
                .is_none_or(|it| it.0 != stack)
        {
            self.unsent.push_back(News::Task(task, Some(stack)));
        }
    }

    fn end_pass(&mut self) {
        let ended = self.waiting.extract_if(|_, it| !std::mem::take(&mut it.1));
        self.unsent.extend(ended.map(|it| News::Task(it.0, None)));
    }
}

impl<R: TaskReader> Inspector for TaskInspector<R> {
    fn answer(&mut self, _: &[u8]) -> Option<Vec<u8>> {
        let (tracker, began) = (&mut self.tracker, Instant::now());
        while !matches!(tracker.unsent.back(), Some(News::End(_))) {
            let pass = match &mut self.reader {
                Some(reader) => reader.step(tracker).unwrap_or(Pass::Gone),
                None => Pass::Unknown,
            };
            if pass == Pass::Done {
                tracker.end_pass();
            }
            if pass != Pass::GoesOn || began.elapsed() > LONGEST_STEP {
                tracker.unsent.push_back(News::End(pass));
            }
        }
        let mut answer = Vec::new();
        // No item takes half of an answer.
        while answer.len() < MAX_ANSWER / 2
            && let Some(news) = tracker.unsent.pop_front()
        {
            answer = postcard::to_extend(&news, answer).ok()?;
        }
        Some(answer)
    }
}
