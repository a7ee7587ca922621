//! A pass over all goroutines. Only one that has run since the last pass has its stack read.

use std::os::unix::fs::FileExt;

use unspool_capture::{MAX_ADDRESSES, Role};

use super::layout::{GoLayout, MARK, MAX_GOROUTINES, Mapped};
use crate::Exports;
use crate::bytes::{first_words, number, words};
use crate::memory::Memory;
use crate::runtime::BoxedInspector;
use crate::tasks::{Pass, TaskFrame, TaskInspector, TaskReader, Tracker};

const WAITING: u64 = 4;
/// The collector adds this to a status while it scans the stack.
const IS_SCANNED: u64 = 0x1000;
/// Goroutines that lie within this distance are read together.
const CLUSTER: u64 = 16 << 10;
const MAX_STACK: u64 = 1 << 20;
/// The runtime's own goroutines wait for these when they have nothing to do.
const IDLE: [&str; 8] = [
    "GC worker (idle)",
    "GC sweep wait",
    "GC scavenge wait",
    "force gc (idle)",
    "finalizer wait",
    "cleanup wait",
    "GOMAXPROCS updater (idle)",
    "trace reader (blocked)",
];

/// All that is read of a parked goroutine. If it is the same again, that has not run since.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Parked {
    id: u64,
    turns: u64,
    reason: u64,
    stack_top: u64,
    sp: u64,
    pc: u64,
    fp: u64,
    go_statement: u64,
}

struct Goroutines<'a> {
    program: Mapped<'a>,
    layout: GoLayout,
    reasons: Vec<Vec<u8>>,
    /// The address of `allgs`, once it has been found.
    list: Option<u64>,
    /// In order of their addresses, each as it was last seen parked, with the number of its stack.
    all: Vec<(u64, Option<(Parked, u32)>)>,
    /// How many the present pass has read.
    read: usize,
}

pub fn start<'a>(
    file: &Exports<'a>,
    bias: u64,
    memory: &'a dyn FileExt,
) -> Option<BoxedInspector<'a>> {
    file.section(MARK)?;
    let program = Mapped {
        file: file.clone(),
        bias,
        memory,
    };
    let reader = program.layout().map(|layout| Goroutines {
        reasons: program.reasons(),
        program,
        layout,
        list: None,
        all: Vec::new(),
        read: 0,
    });
    Some(Box::new(TaskInspector::new(reader)))
}

impl Parked {
    fn of(g: &[u8], layout: &GoLayout) -> Option<Self> {
        let word = |offset| number(g, offset, 8);
        // One that the runtime works for on the system stack is said to wait too, but has its thread.
        let is_parked =
            number(g, layout.status, 4)? & !IS_SCANNED == WAITING && word(layout.thread)? == 0;
        is_parked.then_some(Self {
            id: word(layout.id)?,
            turns: number(g, layout.turns, 1)?,
            reason: number(g, layout.reason, 1)?,
            stack_top: word(layout.stack_top)?,
            sp: word(layout.sp)?,
            pc: word(layout.pc)?,
            fp: word(layout.fp)?,
            go_statement: word(layout.go_statement)?,
        })
    }

    /// Innermost first. Go keeps frame pointers.
    fn frames(&self, memory: &dyn FileExt, reason: &[u8]) -> Option<Vec<TaskFrame>> {
        // On aarch64 a frame's record is just below it.
        let start = self.sp.checked_sub(8)?;
        let stack = memory.bytes(
            start,
            self.stack_top.checked_sub(start)?.min(MAX_STACK) as usize,
        )?;
        let reason = if reason.is_empty() { b"parked" } else { reason };
        let reason = TaskFrame::label(Role::Task, [b"[", reason, b"]"].concat());
        let (mut frames, mut fp) = (vec![reason, TaskFrame::Native(self.pc)], self.fp);
        while frames.len() < MAX_ADDRESSES - 2 {
            let record = usize::try_from(fp.wrapping_sub(start))
                .ok()
                .and_then(|it| stack.get(it..));
            match record.and_then(first_words) {
                // The last frame returns to `runtime.goexit`, which has not called it.
                Some([0, _]) => {
                    frames.extend([
                        TaskFrame::label(Role::Task, "[go]"),
                        TaskFrame::Native(self.go_statement),
                    ]);
                    return Some(frames);
                }
                Some([link, pc]) if link > fp => {
                    frames.push(TaskFrame::Native(pc));
                    fp = link;
                }
                _ => break,
            }
        }
        frames.push(TaskFrame::label(Role::Gap, "[unknown Go frames]"));
        Some(frames)
    }
}

impl Goroutines<'_> {
    /// The list only grows, since a dead goroutine's record is used again.
    fn begin(&mut self, list: u64) -> Option<()> {
        let memory = self.program.memory;
        let [array, length] = first_words(&memory.bytes(list, 16)?)?;
        let (known, length) = (self.all.len() as u64, length.min(MAX_GOROUTINES));
        if length > known
            && let Some(new) =
                memory.bytes(array.wrapping_add(8 * known), 8 * (length - known) as usize)
        {
            // The length may have been set before the array was.
            let is_one = |&g: &u64| (1 << 16..1 << 56).contains(&g);
            let new = Vec::from_iter(words(&new).take_while(is_one));
            if memory.word(list, 0)? == array {
                self.all.extend(new.into_iter().map(|it| (it, None)));
                self.all.sort_by_key(|it| it.0);
            }
        }
        Some(())
    }

    fn read_cluster(&mut self, tracker: &mut Tracker) -> Option<()> {
        let (memory, layout) = (self.program.memory, &self.layout);
        let rest = &mut self.all[self.read..];
        let first = rest.first()?.0;
        let count = rest.iter().take_while(|it| it.0 - first < CLUSTER).count();
        self.read += count;
        let bytes = memory.some_bytes(first, (rest[count - 1].0 - first + layout.size) as usize);
        for (address, last) in &mut rest[..count] {
            let g = bytes.get((*address - first) as usize..);
            let Some(parked) = g.and_then(|it| Parked::of(it, layout)) else {
                continue;
            };
            let reason = self
                .reasons
                .get(parked.reason as usize)
                .map_or(&[][..], |it| it);
            if IDLE.iter().any(|it| it.as_bytes() == reason) {
                continue;
            }
            if last.is_none_or(|it| it.0 != parked) {
                let frames = parked.frames(memory, reason);
                let again = memory.bytes(*address, layout.size as usize);
                *last = frames
                    .filter(|_| again.and_then(|it| Parked::of(&it, layout)) == Some(parked))
                    .map(|frames| {
                        let frames = frames.into_iter().map(|it| tracker.frame(it)).collect();
                        (parked, tracker.stack(frames))
                    });
            }
            tracker.saw(
                parked.id as u32 & i32::MAX as u32,
                last.map_or(0, |it| it.1),
            );
        }
        Some(())
    }
}

impl TaskReader for Goroutines<'_> {
    fn step(&mut self, tracker: &mut Tracker) -> Option<Pass> {
        if self.read == 0 {
            self.list = self.list.or_else(|| self.program.list(&self.layout));
            let Some(list) = self.list else {
                return Some(Pass::NoTasks);
            };
            self.begin(list)?;
        }
        self.read_cluster(tracker);
        if self.read < self.all.len() {
            return Some(Pass::GoesOn);
        }
        self.read = 0;
        // A pass over a process that has ended meanwhile has seen too few.
        self.program.memory.word(self.list?, 0).map(|_| Pass::Done)
    }
}
