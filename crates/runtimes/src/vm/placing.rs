//! The unwinder's side: putting each group of frames inside the native call that runs it.

use std::ops::Range;

use unspool_capture::{JitNames, Lack, Role, RuntimeFunction};

use crate::polling::{GROUP_END, History, PERIOD, Poll};
use crate::{Catalog, Cause, Interleaver, Query, Walked};

/// Asks an inspector for its polls.
const POLLS: u8 = 0;
/// Room for as many frames as most stacks have.
const ROOM: usize = 512;
/// A native frame this near after the start of a function is taken to be in it.
const FUNCTION_SIZE: u64 = 8 << 10;

/// One frame of the present sample.
#[derive(Clone, Copy, Default)]
pub struct Step {
    /// What stands for its function and its line, or 0 if that is not known.
    pub label: u64,
    /// The address of its function, if that is written in C.
    pub entry: u64,
    /// Whether it is the outermost that its call of the interpreter runs.
    pub ends_group: bool,
}

/// The functions that stand for no code of the program.
#[derive(Clone, Copy)]
struct Marks {
    gap: u32,
    native_gap: u32,
    seam: u32,
    generated: u32,
}

/// The interpreter of one process.
pub struct Vm {
    /// Its language, and that with its version.
    language: &'static str,
    pub name: String,
    /// The addresses of its file's code, and those of the function that runs a group.
    pub code: Range<u64>,
    pub runner: Range<u64>,
    /// Innermost first.
    pub steps: Vec<Step>,
    depths: Vec<usize>,
    history: History,
    marks: Option<Marks>,
}

impl Vm {
    /// The addresses are the file's own, to which the process adds `bias`.
    pub fn new(
        language: &'static str,
        version: &str,
        [code, runner]: &[Range<u64>; 2],
        bias: u64,
    ) -> Self {
        let moved = |it: &Range<u64>| it.start.wrapping_add(bias)..it.end.wrapping_add(bias);
        Self {
            language,
            name: format!("{language} {version}"),
            code: moved(code),
            runner: moved(runner),
            steps: Vec::with_capacity(ROOM),
            depths: Vec::with_capacity(ROOM),
            history: History::default(),
            marks: None,
        }
    }

    fn marks(&mut self, catalog: &mut Catalog) -> Marks {
        *self.marks.get_or_insert_with(|| {
            let mut mark =
                |role, name: &str| catalog.function(RuntimeFunction::new(role, name.as_bytes()));
            Marks {
                gap: mark(Role::Gap, &format!("[unknown {} frames]", self.language)),
                native_gap: mark(Role::Gap, "[unknown native frames]"),
                seam: mark(Role::Seam, "[at about this time]"),
                generated: mark(Role::Stub, "[JIT code]"),
            }
        })
    }

    /// Names a frame of the JIT's code. The interpreter's own frames say which function that runs.
    pub fn name_generated(&mut self, depth: usize, out: &mut Interleaver) {
        let function = self.marks(&mut out.catalog).generated;
        let label = out.catalog.address(function, 0);
        out.replace(depth, label);
    }

    /// The depths of the native frames in some code.
    fn depths_in<'a>(
        code: &'a Range<u64>,
        sample: &'a Walked<'_>,
    ) -> impl Iterator<Item = usize> + Clone + 'a {
        let is_in =
            |&depth: &usize| code.contains(&sample.frames[depth].wrapping_sub((depth > 0).into()));
        (0..sample.frames.len()).filter(is_in)
    }

    /// Whether a sample's thread is known to have frames.
    fn is_running(&self, sample: &Walked<'_>) -> bool {
        Self::depths_in(&self.runner, sample).next().is_some()
    }

    /// Says why none of the frames can be had, if the sample should have some.
    pub fn lacks(&self, lack: Lack, sample: &Walked<'_>, out: &mut Interleaver) {
        if self.runner.is_empty() || self.is_running(sample) {
            out.lacks(lack, &self.name);
        }
    }

    /// For a sample that the probe has added nothing to. `anchors` are the addresses that its thread may be known by.
    pub fn place_unnoted(
        &mut self,
        sample: &Walked<'_>,
        anchors: Range<u64>,
        out: &mut Interleaver,
    ) -> Result<(), Query> {
        self.steps.clear();
        let is_running = self.is_running(sample);
        // A copy may be cut off before it shows the interpreter.
        let may_be_running =
            !sample.is_whole && Self::depths_in(&self.code, sample).next().is_some();
        if sample.notes.is_none() && (is_running || may_be_running) {
            if sample.cause == Cause::Other {
                self.lacks(Lack::NeedsBpf, sample, out);
                return Ok(());
            }
            while let Some(frame) = self.history.unlabelled.pop_front() {
                self.history.addresses.push(frame.address(&mut out.catalog));
            }
            self.history.ask(out.time, &POLLS)?;
            if self.history.is_unreadable {
                self.lacks(Lack::NoAccess, sample, out);
                return Ok(());
            }
            if self.take_poll(sample, anchors, out).is_some() {
                self.place(sample, true, out);
                return Ok(());
            }
        }
        if is_running {
            self.place(sample, false, out);
        }
        Ok(())
    }

    fn take_poll(
        &mut self,
        sample: &Walked<'_>,
        anchors: Range<u64>,
        out: &mut Interleaver,
    ) -> Option<()> {
        let (seam, is_wait) = (
            self.marks(&mut out.catalog).seam,
            sample.cause == Cause::Wait,
        );
        // A wait is sampled as it ends.
        let time = out.time.saturating_sub(u64::from(is_wait) * 2 * PERIOD);
        let address_of = |&number: &u32| self.history.addresses.get(number as usize).copied();
        let is_native = |&address: &u64| address < JitNames::FIRST_ADDRESS;
        // A thread that ran at a tick may be asleep in a C function at the next poll, and that says nothing of the tick.
        let fits = |poll: &Poll| {
            let entry = poll.frames.first().and_then(address_of).filter(is_native);
            let is_in = |entry| {
                sample
                    .frames
                    .iter()
                    .any(|it| it.wrapping_sub(entry) < FUNCTION_SIZE)
            };
            is_wait || poll.is_torn || entry.is_none_or(is_in)
        };
        let anchor = self.history.first_anchor(anchors)?;
        let poll = self
            .history
            .nearest(anchor..anchor.saturating_add(1), time, &fits)?;
        let label = |label| Step {
            label,
            ..Step::default()
        };
        let is_same = is_wait && (poll.from..poll.until).contains(&time);
        self.steps
            .extend((!is_same).then(|| label(out.catalog.address(seam, 0))));
        self.steps.extend(poll.is_torn.then(|| label(0)));
        let mut entry = 0;
        for number in &poll.frames {
            match (address_of(number), self.steps.last_mut()) {
                (_, Some(last)) if *number == GROUP_END => last.ends_group = true,
                (Some(address), _) if is_native(&address) => entry = address,
                (address, _) => self.steps.push(Step {
                    entry: std::mem::take(&mut entry),
                    ..label(address.unwrap_or(0))
                }),
            }
        }
        out.lacks(Lack::ReadApart, &self.name);
        Some(())
    }

    /// Takes the answer to a question for polls.
    pub fn learn_polls(&mut self, answer: Option<&[u8]>, time: u64) {
        self.history.learn(answer, time);
    }

    /// Finds the depths of a group that the call at `depth` runs. What an extension's C function has called
    /// goes inside that extension's native frames, which lie no further in than `innermost`.
    fn locate(
        group: &[Step],
        (innermost, mut depth): (usize, usize),
        code: &Range<u64>,
        sample: &Walked<'_>,
        depths: &mut Vec<usize>,
    ) {
        let first = depths.len();
        for (index, step) in group.iter().enumerate().rev() {
            depths.push(depth);
            if index > 0
                && group[index - 1].entry != 0
                && step.entry != 0
                && !code.contains(&step.entry)
            {
                let path = (sample.path_at)(step.entry);
                let is_its = |&it: &usize| (sample.path_at)(sample.frames[it]) == path;
                let run = (innermost..depth).rev().skip_while(|it| !is_its(it));
                depth = run.take_while(is_its).last().unwrap_or(depth);
            }
        }
        depths[first..].reverse();
    }

    /// Whether the steps, which end at the start of a coroutine, show that a native stack has been walked to that start too.
    pub fn is_at_root(&self, sample: &Walked<'_>) -> bool {
        let groups = self.steps.iter().filter(|it| it.ends_group).count();
        let last_own = Self::depths_in(&self.code, sample).last();
        last_own.is_some_and(|it| it + 1 == sample.frames.len())
            && Self::depths_in(&self.runner, sample).count() >= groups
    }

    /// Adds the steps to a sample. Unless they are complete, the outermost frames are missing.
    pub fn place(&mut self, sample: &Walked<'_>, is_complete: bool, out: &mut Interleaver) {
        let (marks, count) = (self.marks(&mut out.catalog), sample.frames.len());
        self.steps.extend((!is_complete).then(Step::default));
        let calls = Self::depths_in(&self.runner, sample);
        // A group and its call do not begin or end in one step, so they are paired from the outside if that is known.
        let groups = self.steps.iter().filter(|it| it.ends_group).count();
        let call_count = if sample.is_whole && is_complete {
            calls.clone().count()
        } else {
            groups
        };
        let mut spare_groups = groups.saturating_sub(call_count);
        let mut calls = calls.skip(call_count.saturating_sub(groups));
        let beyond = |known: usize| if sample.is_whole { known } else { count };
        let first_own = || Self::depths_in(&self.code, sample).next().unwrap_or(0);
        let (mut innermost, mut depth) = (0, calls.next().unwrap_or_else(|| beyond(first_own())));
        self.depths.clear();
        for group in self.steps.split_inclusive(|it| it.ends_group) {
            Self::locate(
                group,
                (innermost, depth),
                &self.code,
                sample,
                &mut self.depths,
            );
            match spare_groups.checked_sub(1) {
                Some(rest) => spare_groups = rest,
                None => (innermost, depth) = (depth, calls.next().unwrap_or(beyond(depth))),
            }
        }
        let (mut is_past_end, mut is_after_gap) = (false, false);
        for (step, &depth) in self.steps.iter().zip(&self.depths) {
            if depth == count && !std::mem::replace(&mut is_past_end, true) {
                let label = out.catalog.address(marks.native_gap, 0);
                out.insert(depth, label);
            }
            match (
                step.label,
                std::mem::replace(&mut is_after_gap, step.label == 0),
            ) {
                (0, true) => {}
                (0, false) => {
                    let label = out.catalog.address(marks.gap, 0);
                    out.insert(depth, label);
                    out.lacks(Lack::Inconsistent, &self.name);
                }
                (label, _) => out.insert(depth, label),
            }
        }
    }
}
