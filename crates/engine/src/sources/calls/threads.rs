//! Each thread's calls, so that every entry gets its exit.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use unspool_capture::Remarks;
use unspool_perf::record::Task;
use unspool_unwind::Shape;

use super::nesting::{Call, Nesting};
use crate::engine::Engine;
use crate::event::{Event, EventKind, Plain};
use crate::sources::preload::Entry;

const SITE_BITS: u32 = 15;
/// No frame that makes a call is smaller.
const SMALLEST_FRAME: u32 = 16;

/// The signs of leaving are forgotten when so many inlined calls have them.
const MAX_SIGNS: usize = 1 << 14;

/// By layout and entry hook: the calls that a frame makes only once that function has been left.
type Signs = FxHashMap<(u64, u64), BTreeSet<u32>>;

/// An entry hook whose function has been noted for naming.
#[derive(Clone, Copy, Default)]
struct CallSite {
    layout: u64,
    pc: u64,
    function: u64,
    /// How far the frame's top is above the stack pointer, or the frame pointer.
    size: u32,
    from_fp: bool,
}

struct CallingThread {
    task: Task,
    nesting: Nesting,
    /// A handler's calls may be read before the record that it interrupted.
    time: u64,
    stalled: u64,
    /// So many of its calls were running when an exception was last thrown.
    doubted: usize,
    /// A forked child's calls are emitted with its first own record.
    is_newborn: bool,
}

pub(super) struct Calls {
    threads: FxHashMap<i32, CallingThread>,
    sites: Box<[CallSite]>,
    signs: Signs,
}

/// One thread, while its messages come with nothing between them.
pub(super) struct Running<'a> {
    thread: &'a mut CallingThread,
    sites: &'a mut [CallSite],
    signs: &'a mut Signs,
    /// What tells the addresses of its process from any other's.
    layout: u64,
}

impl CallingThread {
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
    fn emit(&mut self, engine: &mut Engine, is_entry: bool, function: u64, is_implied: bool) {
        let mut remarks = Remarks::default();
        (remarks.stalled, remarks.is_implied) = (std::mem::take(&mut self.stalled), is_implied);
        let call = Plain::Call {
            function,
            is_entry,
            remarks,
        };
        engine.emit(&Event::new(self.task, self.time, EventKind::Plain(call)));
    }

    /// Leaves all but `depth` calls, although the program has not said so.
    #[inline(never)]
    fn unwind(&mut self, engine: &mut Engine, depth: usize) {
        while self.nesting.calls.len() > depth
            && let Some(call) = self.nesting.calls.pop()
        {
            self.emit(engine, false, call.entry.function, true);
        }
    }
}

impl Running<'_> {
    #[inline(always)]
    fn slot(&mut self, entry: &Entry) -> &mut CallSite {
        let hash = (self.layout ^ entry.pc).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &mut self.sites[(hash >> (64 - SITE_BITS)) as usize]
    }

    fn find_layout(&mut self, engine: &Engine) {
        let process = engine.process(self.thread.task.pid);
        self.layout = process.and_then(|it| it.memory.layout).unwrap_or(0);
    }

    #[inline(never)]
    fn learn_site(&mut self, engine: &mut Engine, entry: &Entry) -> CallSite {
        let at = (self.thread.task, self.thread.time);
        let (from_fp, size) = match engine.note_function(at, entry.function, entry.pc) {
            Some(Shape::Slots { from_fp, size, .. }) => (from_fp, size.saturating_mul(8) as u32),
            _ => (false, SMALLEST_FRAME),
        };
        self.find_layout(engine);
        let site = CallSite {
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
    fn depth_after_throw(&mut self, engine: &mut Engine, call: &Call, depth: usize) -> usize {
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
                engine
                    .signs_of_leaving((task, time), entry.pc)
                    .unwrap_or_default()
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
    pub fn enter(&mut self, engine: &mut Engine, time: u64, entry: Entry) {
        self.thread.time = self.thread.time.max(time);
        let mut site = *self.slot(&entry);
        if (site.layout, site.pc, site.function) != (self.layout, entry.pc, entry.function) {
            site = self.learn_site(engine, &entry);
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
            depth = self.depth_after_throw(engine, &call, depth);
        }
        let thread = &mut *self.thread;
        if depth < thread.nesting.calls.len() {
            thread.unwind(engine, depth);
        }
        thread.nesting.calls.push(call);
        thread.emit(engine, true, entry.function, false);
    }

    #[inline(always)]
    pub fn exit(&mut self, engine: &mut Engine, time: u64, function: u64, sp: u64) {
        let thread = &mut *self.thread;
        thread.time = thread.time.max(time);
        let (depth, is_known) = thread.nesting.depth_after(function, sp);
        if depth + usize::from(is_known) < thread.nesting.calls.len() {
            thread.unwind(engine, depth + usize::from(is_known));
        }
        if is_known {
            thread.nesting.calls.pop();
            thread.emit(engine, false, function, false);
        }
    }

    pub fn stall(&mut self, nanoseconds: u64) {
        self.thread.stalled = self.thread.stalled.saturating_add(nanoseconds);
    }

    /// What it has left while its messages were lost is not known.
    pub fn forget(&mut self, engine: &mut Engine) {
        self.thread.unwind(engine, 0);
    }
}

impl Calls {
    pub fn new() -> Self {
        Self {
            threads: FxHashMap::default(),
            sites: vec![CallSite::default(); 1 << SITE_BITS].into(),
            signs: Signs::default(),
        }
    }

    #[inline]
    pub fn resume(&mut self, engine: &mut Engine, task: Task) -> Running<'_> {
        let thread = self
            .threads
            .entry(task.tid)
            .or_insert_with(|| CallingThread::new(task));
        let mut running = Running {
            thread,
            sites: &mut self.sites,
            signs: &mut self.signs,
            layout: 0,
        };
        if std::mem::take(&mut running.thread.is_newborn) {
            for Call { entry, .. } in running.thread.nesting.calls.clone() {
                running.learn_site(engine, &entry);
                running.thread.emit(engine, true, entry.function, true);
            }
        }
        running.find_layout(engine);
        running
    }

    pub fn fork(&mut self, parent_tid: i32, child: Task, time: u64) {
        if let Some(nesting) = self.threads.get(&parent_tid).map(|it| it.nesting.clone()) {
            self.threads.insert(
                child.tid,
                CallingThread {
                    nesting,
                    time,
                    is_newborn: true,
                    ..CallingThread::new(child)
                },
            );
        }
    }

    /// Ends a thread's calls at `time`, or at its last record if that is later.
    pub fn end(&mut self, engine: &mut Engine, tid: i32, time: u64) {
        if let Some(mut thread) = self.threads.remove(&tid).filter(|it| !it.is_newborn) {
            thread.time = thread.time.max(time);
            thread.unwind(engine, 0);
        }
    }

    /// Ends those of one process, or of all.
    pub fn end_all(&mut self, engine: &mut Engine, pid: Option<i32>, time: u64) {
        let wanted = self
            .threads
            .values()
            .filter(|it| pid.is_none_or(|pid| it.task.pid == pid));
        for tid in Vec::from_iter(wanted.map(|it| it.task.tid)) {
            self.end(engine, tid, time);
        }
    }
}
