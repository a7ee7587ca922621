//! From entries and exits to TRACE frames, each entry with its exit.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use unspool_capture::Remarks;
use unspool_perf::record::Task;
use unspool_unwind::Shape;

use super::message::Entry;
use super::nesting::{Call, Nesting};
use crate::clock;
use crate::fetcher::Fetcher;
use crate::flow::Flow;
use crate::output::Output;

const SITE_BITS: u32 = 15;
/// No frame that makes a call is smaller.
const SMALLEST_FRAME: u32 = 16;

/// The signs of leaving are forgotten when so many inlined calls have them.
const MAX_SIGNS: usize = 1 << 14;

/// By layout and entry hook: the calls that a frame makes only once that function has been left.
type Signs = FxHashMap<(u64, u64), BTreeSet<u32>>;

/// An entry hook whose function has been noted for naming.
#[derive(Clone, Copy, Default)]
struct Site {
    layout: u64,
    pc: u64,
    function: u64,
    /// How far the frame's top is above the stack pointer, or the frame pointer.
    size: u32,
    from_fp: bool,
}

struct Thread {
    task: Task,
    nesting: Nesting,
    /// A handler's calls may be read before the record that it interrupted.
    time: u64,
    stalled: u64,
    /// So many of its calls were running when an exception was last thrown.
    doubted: usize,
    /// A forked child's calls are written with its first own record.
    is_newborn: bool,
}

pub(super) struct Calls {
    threads: FxHashMap<i32, Thread>,
    sites: Box<[Site]>,
    signs: Signs,
}

/// One thread, while its messages come with nothing between them.
pub(super) struct Turn<'a> {
    thread: &'a mut Thread,
    sites: &'a mut [Site],
    signs: &'a mut Signs,
    /// What tells the addresses of its process from any other's.
    layout: u64,
}

impl Thread {
    fn new(task: Task) -> Self {
        Self {
            task,
            nesting: Nesting::default(),
            time: 0,
            stalled: 0,
            doubted: 0,
            is_newborn: false,
        }
    }

    #[inline(always)]
    fn write(&mut self, output: &mut Output, entering: bool, function: u64, is_implied: bool) {
        let (stamp, mut remarks) = (clock::stamp(self.time, self.task.pid), Remarks::default());
        (remarks.stalled, remarks.is_implied) = (std::mem::take(&mut self.stalled), is_implied);
        output.write(|writer| writer.call(stamp, self.task.tid, entering, function, remarks));
    }

    /// Leaves all but `depth` calls, although the program has not said so.
    #[inline(never)]
    fn unwind(&mut self, output: &mut Output, depth: usize) {
        while self.nesting.calls.len() > depth
            && let Some(call) = self.nesting.calls.pop()
        {
            self.write(output, false, call.entry.function, true);
        }
    }
}

impl Turn<'_> {
    #[inline(always)]
    fn slot(&mut self, entry: &Entry) -> &mut Site {
        let hash = (self.layout ^ entry.pc).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &mut self.sites[(hash >> (64 - SITE_BITS)) as usize]
    }

    fn find_layout(&mut self, flow: &Flow) {
        let process = flow.tracker.processes.get(&self.thread.task.pid);
        self.layout = process.and_then(|it| it.layout).unwrap_or(0);
    }

    #[inline(never)]
    fn learn_site(&mut self, flow: &mut Flow, fetcher: &mut Fetcher, entry: &Entry) -> Site {
        let (task, time, mut shape) = (self.thread.task, self.thread.time, Shape::Other);
        fetcher.insist(flow, |tracker, give_up| {
            if !give_up {
                shape = tracker.note_function(task, time, entry.function, entry.pc)?;
            }
            Ok(())
        });
        let (from_fp, size) = match shape {
            Shape::Slots { from_fp, size, .. } => (from_fp, size.saturating_mul(8) as u32),
            _ => (false, SMALLEST_FRAME),
        };
        self.find_layout(flow);
        let site = Site {
            layout: self.layout,
            pc: entry.pc,
            function: entry.function,
            size,
            from_fp,
        };
        if site.layout != 0 {
            *self.slot(entry) = site;
        }
        site
    }

    /// Of the `depth` calls whose frames are still there, how many no exception has left.
    #[inline(never)]
    fn depth_after_throw(
        &mut self,
        flow: &mut Flow,
        fetcher: &mut Fetcher,
        call: &Call,
        depth: usize,
    ) -> usize {
        let thread = &mut *self.thread;
        thread.doubted = thread.doubted.min(depth);
        let (task, time) = (thread.task, thread.time);
        let first = thread.nesting.start_of_frame(depth);
        let mut doubted = thread.nesting.calls.iter().take(thread.doubted).skip(first);
        let left = doubted.position(|Call { entry, top }| {
            if self.signs.len() >= MAX_SIGNS || self.layout == 0 {
                self.signs.clear();
            }
            let signs = self.signs.entry((self.layout, entry.pc));
            let signs = signs.or_insert_with(|| {
                let mut found = BTreeSet::new();
                fetcher.insist(flow, |tracker, give_up| {
                    if !give_up {
                        found = tracker.signs_of_leaving(task, time, entry.pc)?;
                    }
                    Ok(())
                });
                found
            });
            signs.contains(&match call.top == *top {
                true => call.entry.pc as u32,
                false => call.entry.call_site,
            })
        });
        let depth = left.map_or(depth, |at| first + at);
        thread.doubted = thread.doubted.min(depth);
        depth
    }

    /// An exception may be on its way.
    pub fn throw(&mut self) {
        self.thread.doubted = self.thread.nesting.calls.len();
    }

    #[inline(always)]
    pub fn enter(&mut self, flow: &mut Flow, fetcher: &mut Fetcher, time: u64, entry: Entry) {
        self.thread.time = self.thread.time.max(time);
        let mut site = *self.slot(&entry);
        if (site.layout, site.pc, site.function) != (self.layout, entry.pc, entry.function) {
            site = self.learn_site(flow, fetcher, &entry);
        }
        let base = if site.from_fp {
            entry.fp
        } else {
            entry.sp & !7
        };
        let call = Call {
            entry,
            top: base.wrapping_add(site.size.into()),
        };
        let mut depth = self.thread.nesting.depth_before(&call);
        if self.thread.doubted > 0 {
            depth = self.depth_after_throw(flow, fetcher, &call, depth);
        }
        let (thread, output) = (&mut *self.thread, &mut flow.tracker.output);
        if depth < thread.nesting.calls.len() {
            thread.unwind(output, depth);
        }
        thread.nesting.calls.push(call);
        thread.write(output, true, entry.function, false);
        flow.tracker.accounts.totals.reported += 1;
    }

    #[inline(always)]
    pub fn exit(&mut self, output: &mut Output, time: u64, function: u64, sp: u64) {
        let thread = &mut *self.thread;
        thread.time = thread.time.max(time);
        let (depth, is_known) = thread.nesting.depth_after(function, sp);
        if depth + usize::from(is_known) < thread.nesting.calls.len() {
            thread.unwind(output, depth + usize::from(is_known));
        }
        if is_known {
            thread.nesting.calls.pop();
            thread.write(output, false, function, false);
        }
    }

    pub fn stall(&mut self, nanoseconds: u64) {
        self.thread.stalled = self.thread.stalled.saturating_add(nanoseconds);
    }

    /// What it has left while its messages were lost is not known.
    pub fn forget(&mut self, output: &mut Output) {
        self.thread.unwind(output, 0);
    }
}

impl Calls {
    pub fn new() -> Self {
        Self {
            threads: FxHashMap::default(),
            sites: vec![Site::default(); 1 << SITE_BITS].into(),
            signs: Signs::default(),
        }
    }

    #[inline]
    pub fn turn(&mut self, flow: &mut Flow, fetcher: &mut Fetcher, task: Task) -> Turn<'_> {
        let thread = self
            .threads
            .entry(task.tid)
            .or_insert_with(|| Thread::new(task));
        let mut turn = Turn {
            thread,
            sites: &mut self.sites,
            signs: &mut self.signs,
            layout: 0,
        };
        if std::mem::take(&mut turn.thread.is_newborn) {
            for Call { entry, .. } in turn.thread.nesting.calls.clone() {
                turn.learn_site(flow, fetcher, &entry);
                turn.thread
                    .write(&mut flow.tracker.output, true, entry.function, true);
            }
        }
        turn.find_layout(flow);
        turn
    }

    pub fn fork(&mut self, parent_tid: i32, child: Task, time: u64) {
        if let Some(nesting) = self.threads.get(&parent_tid).map(|it| it.nesting.clone()) {
            self.threads.insert(
                child.tid,
                Thread {
                    nesting,
                    time,
                    is_newborn: true,
                    ..Thread::new(child)
                },
            );
        }
    }

    /// Ends a thread's calls at `time`, or at its last record if that is later.
    pub fn end(&mut self, output: &mut Output, tid: i32, time: u64) {
        if let Some(mut thread) = self.threads.remove(&tid).filter(|it| !it.is_newborn) {
            thread.time = thread.time.max(time);
            thread.unwind(output, 0);
        }
    }

    /// Ends those of one process, or of all.
    pub fn end_all(&mut self, output: &mut Output, pid: Option<i32>, time: u64) {
        let wanted = self
            .threads
            .values()
            .filter(|it| pid.is_none_or(|pid| it.task.pid == pid));
        for tid in Vec::from_iter(wanted.map(|it| it.task.tid)) {
            self.end(output, tid, time);
        }
    }
}
