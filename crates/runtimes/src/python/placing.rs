//! Putting each group of Python frames inside the native frame that holds its anchor.

use std::rc::Rc;

use unspool_capture::Lack;

use super::frames::{Frame, frames, tagged};
use super::interpreter::Interpreter;
use super::objects::word;
use super::probe::tag;
use super::version::Version;
use crate::{Interleaver, Notes, Walked};

/// Goes outward through a native stack, and marks where Python frames are missing.
pub struct Cursor<'a> {
    sample: &'a Walked<'a>,
    runtime: &'a Rc<str>,
    interpreter: &'a mut Interpreter,
    /// The functions that stand for frames of Python, and for native ones, that are not known.
    gaps: [u32; 2],
    /// The first native frame that has not been dealt with.
    next: usize,
    is_after_gap: bool,
    is_past_end: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(
        sample: &'a Walked<'a>,
        runtime: &'a Rc<str>,
        interpreter: &'a mut Interpreter,
        gaps: [u32; 2],
    ) -> Self {
        Self {
            sample,
            runtime,
            interpreter,
            gaps,
            next: 0,
            is_after_gap: false,
            is_past_end: false,
        }
    }

    /// Goes through the whole stack, with the frames that BPF has read, if any.
    pub fn place(mut self, read: Option<(Version, Notes<'_>)>, interleaver: &mut Interleaver) {
        if let Some((version, notes)) = read {
            add_groups(&notes, &version, &mut self, interleaver);
        }
        self.pass(self.sample.frames.len(), interleaver);
    }

    fn mark(&mut self, depth: usize, interleaver: &mut Interleaver) {
        if !std::mem::replace(&mut self.is_after_gap, true) {
            let address = interleaver.catalog.address(self.gaps[0], 0);
            interleaver.insert(depth, address);
            interleaver.lacks(Lack::Inconsistent, self.runtime);
        }
    }

    /// Passes native frames that run no known group.
    fn pass(&mut self, until: usize, interleaver: &mut Interleaver) {
        // At its very start and end, a call of the interpreter has no frame yet, or none left.
        for depth in self.next.max(1)..until {
            if self.interpreter.is_at(self.sample, depth) {
                self.mark(depth, interleaver);
            }
        }
        self.next = self.next.max(until);
    }

    /// The depth for a group, unless its anchor is nowhere in a whole stack.
    fn seek(&mut self, anchor: u64, interleaver: &mut Interleaver) -> Option<usize> {
        let (count, pointers) = (self.sample.frames.len(), self.sample.stack_pointers);
        let holds = |&depth: &usize| {
            pointers[depth] != 0 && (pointers[depth]..pointers[depth + 1]).contains(&anchor)
        };
        if let Some(depth) = (self.next..count.saturating_sub(1)).find(holds) {
            self.pass(depth, interleaver);
            self.interpreter.learn(self.sample, depth);
            self.next = depth + 1;
            return Some(depth);
        }
        if self.sample.is_whole {
            return None;
        }
        self.pass(count, interleaver);
        if !std::mem::replace(&mut self.is_past_end, true) {
            let address = interleaver.catalog.address(self.gaps[1], 0);
            interleaver.insert(count, address);
        }
        Some(count)
    }
}

fn add_frame(
    frame: &Frame,
    depth: usize,
    notes: &Notes<'_>,
    cursor: &mut Cursor<'_>,
    interleaver: &mut Interleaver,
) {
    let Some(body) = interleaver.catalog.body(notes.program ^ frame.key) else {
        notes
            .hints
            .inspect(|it| it.acknowledge(notes.program, frame.key, false));
        return cursor.mark(depth, interleaver);
    };
    if let Some(function) = body.function {
        let line = frame
            .offset
            .map_or(frame.first_line, |it| body.lines.at(it));
        let address = interleaver.catalog.address(function, line);
        interleaver.insert(depth, address);
        cursor.is_after_gap = false;
    }
}

fn add_groups(
    notes: &Notes<'_>,
    version: &Version,
    cursor: &mut Cursor<'_>,
    interleaver: &mut Interleaver,
) {
    let mut frames = frames(notes, *version);
    let mut anchors = tagged(notes, tag::ANCHOR).filter_map(|it| word(it, 0));
    let is_complete = tagged(notes, tag::END).next().is_some();
    if version.layout.since < 12 && is_complete {
        // A frame and its anchor are not added or removed in one step.
        let groups = frames.clone().filter(|it| it.ends_group).count();
        match anchors.clone().count() as isize - groups as isize {
            0 => {}
            1 => drop(anchors.next()),
            -1 => drop(frames.find(|it| it.ends_group)),
            _ => return cursor.mark(0, interleaver),
        }
    }
    while let Some(last) = frames.clone().find(|it| it.ends_group) {
        let anchor = if last.is_anchor {
            Some(last.address)
        } else {
            anchors.next()
        };
        let Some(depth) = anchor.and_then(|it| cursor.seek(it, interleaver)) else {
            return cursor.mark(cursor.next, interleaver);
        };
        for frame in frames.by_ref() {
            if !frame.is_anchor {
                add_frame(&frame, depth, notes, cursor, interleaver);
            }
            if frame.ends_group {
                break;
            }
        }
    }
    if is_complete && frames.clone().all(|it| it.may_be_passed) {
        // Native code has thrown into these.
        frames.for_each(|it| add_frame(&it, cursor.next, notes, cursor, interleaver));
    } else {
        let count = cursor.sample.frames.len();
        let depth = (cursor.next..count).find(|&it| cursor.interpreter.is_at(cursor.sample, it));
        cursor.mark(depth.unwrap_or(cursor.next), interleaver);
    }
}
