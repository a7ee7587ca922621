//! Putting each group of Python frames inside the native frame that holds its anchor.

use unspool_capture::Lack;

use super::awaiters::Awaiters;
use super::frames::{PyFrame, frames, tagged};
use super::interpreter::Interpreter;

use super::probe::tag;
use super::version::PyVersion;
use crate::bytes::word;
use crate::{Interleaver, Notes, Walked};

/// Goes outward through a native stack, and marks where Python frames are missing.
pub struct Placer<'a, 's> {
    pub sample: &'a Walked<'s>,
    pub runtime: &'a str,
    pub interpreter: &'a mut Interpreter,
    pub awaiters: &'a Awaiters,
    pub out: &'a mut Interleaver,
    /// The functions that stand for frames of Python, and for native ones, that are not known.
    pub gaps: [u32; 2],
    pub at: PlacerState,
}

#[derive(Default)]
pub struct PlacerState {
    /// The first native frame that has not been dealt with.
    next: usize,
    is_after_gap: bool,
    is_past_end: bool,
}

impl Placer<'_, '_> {
    /// Goes through the whole stack, with the frames that BPF has read, if any.
    pub fn place(mut self, read: Option<(PyVersion, Notes<'_>)>) {
        if let Some((version, notes)) = read {
            self.add_groups(notes, version);
        }
        self.pass(self.sample.frames.len());
    }

    /// Goes through the rest of a stack whose inner part has its frames.
    pub fn place_from(mut self, depth: usize) {
        (self.at.next, self.at.is_after_gap) = (depth, false);
        self.place(None);
    }

    pub fn insert(&mut self, depth: usize, function: u32, line: u32) {
        let address = self.out.catalog.address(function, line);
        self.out.insert(depth, address);
    }

    pub fn mark(&mut self, depth: usize) {
        if !std::mem::replace(&mut self.at.is_after_gap, true) {
            self.insert(depth, self.gaps[0], 0);
            self.out.lacks(Lack::Inconsistent, self.runtime);
        }
    }

    /// Passes native frames that run no known group.
    fn pass(&mut self, until: usize) {
        // At its very start and end, a call of the interpreter has no frame yet, or none left.
        for depth in self.at.next.max(1)..until {
            if self.interpreter.is_at(self.sample, depth) {
                self.mark(depth);
            }
        }
        self.at.next = self.at.next.max(until);
    }

    /// The depth for a group, unless its anchor is nowhere in a whole stack.
    fn seek(&mut self, anchor: u64) -> Option<usize> {
        let (count, pointers) = (self.sample.frames.len(), self.sample.stack_pointers);
        let holds = |&depth: &usize| {
            pointers[depth] != 0 && (pointers[depth]..pointers[depth + 1]).contains(&anchor)
        };
        if let Some(depth) = (self.at.next..count.saturating_sub(1)).find(holds) {
            self.pass(depth);
            self.interpreter.learn(self.sample, depth);
            self.at.next = depth + 1;
            return Some(depth);
        }
        if self.sample.is_whole {
            return None;
        }
        self.pass(count);
        if !std::mem::replace(&mut self.at.is_past_end, true) {
            self.insert(count, self.gaps[1], 0);
        }
        Some(count)
    }

    fn add_frame(&mut self, frame: &PyFrame, depth: usize, notes: Notes<'_>) {
        let Some(body) = self.out.catalog.body(notes.program ^ frame.key) else {
            notes.acknowledge(frame.key, false);
            return self.mark(depth);
        };
        if let Some(function) = body.function {
            let line = frame.offset.map(|it| body.lines.at(it));
            self.insert(depth, function, line.unwrap_or(frame.first_line));
            self.at.is_after_gap = false;
        }
        for &address in self.awaiters.of(frame.address) {
            self.out.insert(depth, address);
        }
    }

    fn add_groups(&mut self, notes: Notes<'_>, version: PyVersion) {
        let mut frames = frames(notes, version);
        let end = self
            .out
            .root
            .map_or(u64::MAX, |it| self.sample.stack_pointers[it]);
        let anchors = tagged(notes, tag::ANCHOR).filter_map(|it| word(it, 0));
        let mut anchors = anchors.filter(|&it| it < end);
        let is_complete = tagged(notes, tag::END).next().is_some();
        if version.layout.since < 12 && is_complete {
            // A frame and its anchor are not added or removed in one step.
            let groups = frames.clone().filter(|it| it.ends_group).count();
            match anchors.clone().count() as isize - groups as isize {
                0 => {}
                1 => drop(anchors.next()),
                -1 => drop(frames.find(|it| it.ends_group)),
                _ => return self.mark(0),
            }
        }
        while let Some(last) = frames.clone().find(|it| it.ends_group) {
            let own = last.is_anchor.then_some(last.address);
            let anchor = own.or_else(|| anchors.next());
            let Some(depth) = anchor.and_then(|it| self.seek(it)) else {
                return self.mark(self.at.next);
            };
            for frame in frames.by_ref() {
                if !frame.is_anchor {
                    self.add_frame(&frame, depth, notes);
                }
                if frame.ends_group {
                    break;
                }
            }
        }
        if is_complete && frames.clone().all(|it| it.may_be_passed) {
            // Native code has thrown into these.
            frames.for_each(|it| self.add_frame(&it, self.at.next, notes));
        } else {
            let count = self.sample.frames.len();
            let depth = (self.at.next..count).find(|&it| self.interpreter.is_at(self.sample, it));
            self.mark(depth.unwrap_or(self.at.next));
        }
    }
}
