//! From entries and exits to TRACE frames, each entry with its exit.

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

#[derive(Default)]
struct Thread {
    pid: i32,
    nesting: Nesting,
    /// A handler's calls may be read before the record that it interrupted.
    time: u64,
    stalled: u64,
    /// A forked child's calls are written with its first own record.
    is_newborn: bool,
}

pub(super) struct Calls {
    threads: FxHashMap<i32, Thread>,
    sites: Vec<Site>,
}

impl Thread {
    #[inline(always)]
    fn write(
        &mut self,
        output: &mut Output,
        tid: i32,
        entering: bool,
        function: u64,
        is_implied: bool,
    ) {
        let (stamp, mut remarks) = (clock::stamp(self.time, self.pid), Remarks::default());
        (remarks.stalled, remarks.is_implied) = (std::mem::take(&mut self.stalled), is_implied);
        output.write(|writer| writer.call(stamp, tid, entering, function, remarks));
    }

    /// Leaves all but `depth` calls, of which the program has reported the outermost or none.
    #[inline(always)]
    fn unwind(&mut self, output: &mut Output, tid: i32, depth: usize, is_reported: bool) {
        while self.nesting.calls.len() > depth
            && let Some(call) = self.nesting.calls.pop()
        {
            let is_implied = !is_reported || self.nesting.calls.len() > depth;
            self.write(output, tid, false, call.entry.function, is_implied);
        }
    }
}

#[inline(always)]
fn site(
    sites: &mut [Site],
    flow: &mut Flow,
    fetcher: &mut Fetcher,
    task: Task,
    time: u64,
    entry: &Entry,
) -> Site {
    let layout = |flow: &Flow| flow.tracker.processes.get(&task.pid)?.layout;
    let slot = |layout: u64| {
        ((layout ^ entry.pc).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SITE_BITS)) as usize
    };
    if let Some(layout) = layout(flow)
        && let known = sites[slot(layout)]
        && (known.layout, known.pc, known.function) == (layout, entry.pc, entry.function)
    {
        return known;
    }
    let mut shape = Shape::Other;
    fetcher.persist(flow, |tracker, give_up| {
        if !give_up {
            shape = tracker.note_function(task, time, entry.function, entry.pc)?;
        }
        Ok(())
    });
    let (from_fp, size) = match shape {
        Shape::Slots { from_fp, size, .. } => (from_fp, size.saturating_mul(8) as u32),
        _ => (false, SMALLEST_FRAME),
    };
    let layout = layout(flow).unwrap_or(0);
    sites[slot(layout)] = Site {
        layout,
        pc: entry.pc,
        function: entry.function,
        size,
        from_fp,
    };
    sites[slot(layout)]
}

#[inline(always)]
fn thread<'a>(
    threads: &'a mut FxHashMap<i32, Thread>,
    sites: &mut [Site],
    flow: &mut Flow,
    fetcher: &mut Fetcher,
    task: Task,
    time: u64,
) -> &'a mut Thread {
    let thread = threads.entry(task.tid).or_default();
    if std::mem::take(&mut thread.is_newborn) {
        for Call { entry, .. } in thread.nesting.calls.clone() {
            site(sites, flow, fetcher, task, time, &entry);
            thread.write(
                &mut flow.tracker.output,
                task.tid,
                true,
                entry.function,
                true,
            );
        }
    }
    (thread.pid, thread.time) = (task.pid, thread.time.max(time));
    thread
}

impl Calls {
    pub fn new() -> Self {
        Self {
            threads: FxHashMap::default(),
            sites: vec![Site::default(); 1 << SITE_BITS],
        }
    }

    #[inline]
    pub fn enter(
        &mut self,
        flow: &mut Flow,
        fetcher: &mut Fetcher,
        task: Task,
        time: u64,
        entry: Entry,
    ) {
        let thread = thread(
            &mut self.threads,
            &mut self.sites,
            flow,
            fetcher,
            task,
            time,
        );
        let Site { size, from_fp, .. } = site(&mut self.sites, flow, fetcher, task, time, &entry);
        let base = if from_fp { entry.fp } else { entry.sp & !7 };
        let call = Call {
            entry,
            top: base.wrapping_add(size.into()),
        };
        let output = &mut flow.tracker.output;
        thread.unwind(output, task.tid, thread.nesting.depth_before(&call), false);
        thread.nesting.calls.push(call);
        thread.write(output, task.tid, true, entry.function, false);
        flow.tracker.accounts.totals.reported += 1;
    }

    #[inline]
    pub fn exit(
        &mut self,
        flow: &mut Flow,
        fetcher: &mut Fetcher,
        task: Task,
        time: u64,
        (function, sp): (u64, u64),
    ) {
        let thread = thread(
            &mut self.threads,
            &mut self.sites,
            flow,
            fetcher,
            task,
            time,
        );
        let (depth, is_reported) = thread.nesting.depth_after(function, sp);
        thread.unwind(&mut flow.tracker.output, task.tid, depth, is_reported);
    }

    pub fn stall(&mut self, tid: i32, nanoseconds: u64) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.stalled = thread.stalled.saturating_add(nanoseconds);
        }
    }

    pub fn fork(&mut self, parent_tid: i32, child: Task, time: u64) {
        if let Some(parent) = self.threads.get(&parent_tid) {
            let nesting = parent.nesting.clone();
            self.threads.insert(
                child.tid,
                Thread {
                    pid: child.pid,
                    nesting,
                    time,
                    stalled: 0,
                    is_newborn: true,
                },
            );
        }
    }

    /// Ends a thread's calls at `time`, or at its last record if that is later.
    pub fn end(&mut self, output: &mut Output, tid: i32, time: u64) {
        if let Some(mut thread) = self.threads.remove(&tid).filter(|it| !it.is_newborn) {
            thread.time = thread.time.max(time);
            thread.unwind(output, tid, 0, false);
        }
    }

    /// The threads of one process, or of all.
    pub fn threads_of(&self, pid: Option<i32>) -> Vec<i32> {
        let wanted = self
            .threads
            .iter()
            .filter(|it| pid.is_none_or(|pid| it.1.pid == pid));
        wanted.map(|it| *it.0).collect()
    }
}
