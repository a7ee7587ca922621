//! Blocks of memory, as the library that wraps the allocator reports them.

mod stack_copy;
mod survivors;

use std::rc::Rc;

use unspool_capture::Subject;
use unspool_perf::record::Task;
use unspool_sys::preload::layout::{AT_HAS_PROBES, AT_INTERVAL, MODE_HEAP, REGISTERS};

use super::preload::{self, Message, Reports, Turn};
use super::source::{Inputs, MaybeSource, Transition};
use crate::engine::Engine;
use crate::event::{Event, EventKind, Moment, Plain, RawStack, SampleValue, UserStack};
use stack_copy::StackCopy;
use survivors::Survivors;

struct Allocations {
    /// By lane, and the size of them all.
    stacks: Vec<StackCopy>,
    copied_words: usize,
    survivors: Survivors,
    /// Whether the kernel's events only count page faults.
    counts_faults: bool,
    /// Room for the stack that a probe has taken.
    frames: Vec<u64>,
}

pub(super) fn open(inputs: &mut Inputs<'_>, engine: &mut Engine) -> MaybeSource {
    let (description, settings) = (inputs.description, &inputs.description.settings);
    if settings.preloaded() != Some(Subject::Allocations) || description.is_attached {
        return Ok(None);
    }
    preload::open(inputs, engine, |arena| {
        arena.set(AT_INTERVAL, settings.memory_interval.unwrap_or(0).into());
        arena.set(AT_HAS_PROBES, description.probe_cost.is_some().into());
        Allocations {
            stacks: Vec::new(),
            copied_words: 0,
            survivors: Survivors::new(Rc::clone(arena)),
            counts_faults: settings.subject() == Subject::Allocations
                && description.probe_cost.is_none(),
            frames: Vec::new(),
        }
    })
}

impl Reports for Allocations {
    const MODE: usize = MODE_HEAP;

    fn take(&mut self, engine: &mut Engine, turn: &mut Turn<'_>) -> Option<Message> {
        (self.stacks).resize_with(self.stacks.len().max(turn.lane + 1), StackCopy::default);
        let (task, stack) = (turn.task, &mut self.stacks[turn.lane]);
        loop {
            let (message, time) = turn.next(engine)?;
            match message {
                Message::Patch { below_top, words } => {
                    turn.copy_last(stack.room(below_top, words, &mut self.copied_words));
                }
                Message::Allocate {
                    block,
                    stack_bytes,
                    is_part,
                } => {
                    let held = &mut engine.cx.pipeline.sinks.held;
                    if let Some(end) = held.take(task.tid, block.address, &mut self.frames) {
                        engine.emit(&Event::plain(
                            task,
                            time,
                            Plain::Allocation(block, end, &self.frames),
                        ));
                        continue;
                    }
                    let mut registers = [[0; 8]; REGISTERS];
                    turn.copy_last(&mut registers);
                    let state = stack.state(&registers, stack_bytes, is_part);
                    let raw = RawStack::of_user(UserStack::Copy(&state, &[]), Moment::InOurLibrary);
                    engine.emit(&Event::new(
                        task,
                        time,
                        EventKind::Sample(SampleValue::Allocation(block), raw),
                    ));
                }
                Message::Free(address) => {
                    engine.emit(&Event::plain(task, time, Plain::Free(address)))
                }
                Message::Revive(address) => {
                    engine.emit(&Event::plain(task, time, Plain::UndoneFree(address)))
                }
                Message::LiveTable(number) => self.survivors.assign(task.pid, number),
                Message::Stall(_) | Message::Gap => {}
                rest => return Some(rest),
            }
        }
    }

    fn observe(&mut self, engine: &mut Engine, task: Task, time: u64, step: Transition) {
        let is_alone = || {
            engine
                .process(task.pid)
                .is_some_and(|it| it.threads.count == Some(1))
        };
        match step {
            // The end of the last process with this id was lost.
            Transition::Fork(_) if task.pid == task.tid => self.survivors.discard(task.pid),
            Transition::Exit if is_alone() => self.survivors.emit(engine, task.pid, time),
            Transition::Exec => {
                self.survivors.emit(engine, task.pid, time);
                engine.emit(&Event::plain(task, time, Plain::FreeAll));
            }
            _ => {}
        }
    }

    fn free_lane(&mut self, lane: usize) {
        self.copied_words -= self
            .stacks
            .get_mut(lane)
            .map_or(0, |it| std::mem::take(it).size());
    }

    fn drain(&mut self, engine: &mut Engine, time: u64) {
        for pid in self.survivors.pids() {
            self.survivors.emit(engine, pid, time);
        }
    }

    fn account(&mut self, engine: &mut Engine) {
        if self.counts_faults {
            let page = unspool_sys::runtime::page_size() as u64;
            engine.totals().touched_bytes =
                engine.cx.rings.count().map(|it| it.saturating_mul(page));
        }
    }
}
