//! Only the tasks that have samples, and again in each interval, which so stands alone.
//!
//! At a low rate most processes come and go without a sample.

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::{JitNames, Stamp, metadata_id};
use unspool_runtimes::Catalog;

use super::sink::TaskSink;
use crate::processes::{ProcessChange, ProcessTable};
use crate::sinks::buffer::Buffer;
use crate::time;

const USUAL_THREADS: usize = 4096;

/// What the present interval has told.
pub(crate) struct SampledTasks {
    processes: FxHashSet<i32>,
    /// Each with its cgroup.
    threads: FxHashMap<i32, u64>,
    /// The addresses of languages' lines in its stacks.
    labels: FxHashSet<u64>,
}

impl SampledTasks {
    pub fn new() -> Self {
        Self {
            processes: FxHashSet::with_capacity_and_hasher(USUAL_THREADS, Default::default()),
            threads: FxHashMap::with_capacity_and_hasher(USUAL_THREADS, Default::default()),
            labels: FxHashSet::with_capacity_and_hasher(USUAL_THREADS, Default::default()),
        }
    }
}

impl TaskSink for SampledTasks {
    fn wants_details(&self) -> bool {
        false
    }

    fn change(&mut self, out: &mut Buffer, stamp: Stamp, change: ProcessChange<'_>) {
        let changed = match change {
            ProcessChange::Forked(child) => child.tid,
            ProcessChange::Renamed(_)
            | ProcessChange::ThreadNamed(_)
            | ProcessChange::Described(_) => stamp.pid,
            ProcessChange::Placed(map) => return out.write(|writer| writer.map(stamp, map)),
            ProcessChange::Exited => return,
        };
        self.processes.remove(&changed);
        self.threads.remove(&changed);
    }

    fn sample(
        &mut self,
        out: &mut Buffer,
        (stamp, tid): (Stamp, i32),
        cgroup: u64,
        frames: &[u64],
        table: &mut ProcessTable,
        catalog: &mut Catalog,
    ) {
        catalog.take_news();
        (self.labels).extend(frames.iter().filter(|&&it| it >= JitNames::FIRST_ADDRESS));
        let Some(process) = table.get_mut(stamp.pid) else {
            return;
        };
        if self.processes.insert(stamp.pid) {
            if let Some(birth) = process.birth.as_mut().filter(|it| !it.is_told) {
                birth.is_told = true;
                out.write(|writer| writer.fork(time::stamp(birth.time, birth.parent), stamp.pid));
            }
            // A CPU marks a name as the kernel's.
            out.write(|writer| writer.process(Stamp { cpu: 0, ..stamp }, &process.identity.name));
        }
        if self.threads.insert(tid, cgroup) != Some(cgroup) {
            let stamp = time::stamp(stamp.time as u64, tid);
            if let Some(name) = process.threads.names.get(&tid) {
                out.write(|writer| writer.metadata(stamp, metadata_id::THREAD, name));
            }
            let path = table.cgroup(cgroup).unwrap_or_default();
            out.write(|writer| writer.metadata(stamp, metadata_id::CGROUP, path));
        }
    }

    fn end_interval(&mut self, out: &mut Buffer, stamp: Stamp, catalog: &Catalog) {
        out.write(|writer| catalog.write(writer, stamp, self.labels.drain()));
        self.processes.clear();
        self.threads.clear();
    }
}
