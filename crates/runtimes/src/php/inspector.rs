//! Reading PHP's frames from its memory, where there is no BPF.

use std::os::unix::fs::FileExt;

use unspool_capture::{MAX_ADDRESSES, Role};

use super::layout::{
    CLASS_NAME, INSTRUCTION_LINE, INSTRUCTION_SIZE, MAX_TEXT, PhpLayout, Release, TEXT, frame,
    function,
};
use super::names;
use crate::bytes::{number, word};
use crate::memory::{Circle, Memory, linked};
use crate::runtime::BoxedInspector;
use crate::tasks::TaskFrame;
use crate::vm::{Pages, Poller, RawFrame, Threads};
use crate::{Exports, Inspector, Rest};

struct Executor<'a> {
    memory: &'a dyn FileExt,
    globals: u64,
    layout: &'static PhpLayout,
}

pub fn start<'a>(
    file: &Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    let (globals, layout) = Release::of(file)?.globals(bias)?;
    Some(Box::new(Poller::new(Executor {
        memory,
        globals,
        layout,
    })))
}

impl Inspector for Poller<Executor<'_>> {
    fn answer(&mut self, _: &[u8]) -> Option<Vec<u8>> {
        Poller::answer(self)
    }

    fn prepare(&mut self) -> Option<Rest> {
        self.go_on()
    }
}

fn raw(address: u64, words: &[u64; frame::WORDS]) -> RawFrame {
    RawFrame {
        address,
        function: [words[frame::FUNCTION], 0],
        place: words[frame::INSTRUCTION],
        ends_group: false,
    }
}

impl Executor<'_> {
    /// The frames of the generators that yield from a running one, innermost first. This is the outermost.
    fn delegators(&self, generator: u64) -> Option<Vec<RawFrame>> {
        let (memory, layout) = (self.memory, self.layout);
        let all = Vec::from_iter(linked(Some(generator), MAX_ADDRESSES, |it| {
            memory.word(it, layout.delegate)
        }));
        let frame_of = |&it: &u64| {
            let address = memory.word(it, layout.frame)?;
            Some(raw(address, &memory.words(address)?))
        };
        all.iter().rev().skip(1).map(frame_of).collect()
    }

    /// Some(None) for a null pointer.
    fn text(&self, string: u64) -> Option<Option<Vec<u8>>> {
        match string {
            0 => Some(None),
            _ => names::text(&self.memory.some_bytes(string, (TEXT + MAX_TEXT) as usize))
                .map(|it| Some(it.into())),
        }
    }
}

impl Threads for Executor<'_> {
    fn list(&mut self) -> Option<Vec<(u64, u64)>> {
        self.memory.word(self.globals, 0)?;
        Some(vec![(self.globals, self.globals)])
    }

    fn frames(&mut self, globals: u64) -> Option<Vec<RawFrame>> {
        let (pages, mut next) = (
            Pages::of(self.memory),
            self.memory.word(globals, self.layout.current)?,
        );
        let (stack, mut frames, mut circle): (&dyn FileExt, _, _) =
            (&pages, Vec::new(), Circle::default());
        for _ in 0..MAX_ADDRESSES {
            if next == 0 {
                return Some(frames);
            }
            (frames.len() < MAX_ADDRESSES && !circle.closes_at(next)).then_some(())?;
            let words: [u64; frame::WORDS] = stack.words(next)?;
            let mut new = raw(std::mem::replace(&mut next, words[frame::CALLER]), &words);
            if words[frame::FUNCTION] == 0 {
                if words[frame::FLAGS] & 0xff == frame::OBJECT {
                    frames.extend(self.delegators(words[frame::THIS])?);
                }
                continue;
            }
            // Only a call from native code can end a group or start a fiber, so no other costs a read here.
            if words[frame::FLAGS] & frame::IS_TOP != 0 || new.place == 0 {
                let [kind, name] = self.memory.words(words[frame::FUNCTION])?;
                match (kind & 0xff, name) {
                    (function::INTERNAL, 0) => return Some(frames),
                    (function::INTERNAL, _) => {}
                    _ => new.ends_group = words[frame::FLAGS] & frame::IS_TOP != 0,
                }
            }
            frames.push(new);
        }
        None
    }

    fn name(&mut self, frame: &RawFrame) -> Option<(TaskFrame, u64)> {
        let (layout, bytes) = (
            self.layout,
            self.memory
                .some_bytes(frame.function[0], function::SIZE as usize),
        );
        let class = match word(&bytes, function::CLASS)? {
            0 => None,
            class => self.text(self.memory.word(class, CLASS_NAME)?)?,
        };
        let name = self.text(word(&bytes, function::NAME)?)?;
        let is_internal = word(&bytes, function::KIND_AND_FLAGS)? & 0xff == function::INTERNAL;
        let (file, first_line, line, entry) = if is_internal {
            name.as_ref()?;
            (
                names::INTERNAL.into(),
                0,
                0,
                number(&bytes, layout.handler, 8)?,
            )
        } else {
            let first_line = number(&bytes, layout.file + 8, 4)?;
            let index = frame
                .place
                .wrapping_sub(number(&bytes, layout.instructions, 8)?)
                / INSTRUCTION_SIZE;
            let line = match index < number(&bytes, layout.count, 4)? {
                true => self.memory.number(frame.place, INSTRUCTION_LINE, 4)?,
                false => first_line,
            };
            (
                self.text(number(&bytes, layout.file, 8)?)??,
                first_line,
                line,
                0,
            )
        };
        let named = TaskFrame::Named {
            role: Role::Language as u8,
            name: names::qualified(class.as_deref(), name.as_deref()),
            file,
            first_line: first_line as u32,
            line: line as u32,
        };
        Some((named, entry))
    }
}
