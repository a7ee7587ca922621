//! What one of a lasting recording's intervals has told of its processes.
//!
//! At a low rate most processes come and go without a sample. So nothing is written of one until it
//! has a sample, and then again in each interval, which so stands alone.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_broker::protocol::MAX_CGROUPS;
use unspool_capture::{JitNames, Stamp, metadata_id};
use unspool_runtimes::Catalog;

use super::Tracker;
use super::mappings::Mapping;
use super::process::Process;
use crate::clock;

/// Past this size the languages' functions are forgotten, and learnt again as they are met.
const MAX_CATALOG: usize = 16 << 20;
const USUAL_THREADS: usize = 4096;

pub(crate) struct Interval {
    processes: FxHashSet<i32>,
    /// Each with its cgroup.
    threads: FxHashMap<i32, u64>,
    /// The addresses of languages' lines in its stacks.
    labels: FxHashSet<u64>,
    /// Their paths by their ids. It is empty for one that was gone when it was sought.
    cgroups: FxHashMap<u64, Box<[u8]>>,
    /// When those were last listed.
    pub listed: Option<u64>,
}

impl Interval {
    pub fn new() -> Self {
        Self {
            processes: FxHashSet::with_capacity_and_hasher(USUAL_THREADS, Default::default()),
            threads: FxHashMap::with_capacity_and_hasher(USUAL_THREADS, Default::default()),
            labels: FxHashSet::with_capacity_and_hasher(USUAL_THREADS, Default::default()),
            cgroups: FxHashMap::default(),
            listed: None,
        }
    }

    pub fn lacks_cgroup(&self, id: u64) -> bool {
        id != 0 && !self.cgroups.contains_key(&id)
    }

    /// Nothing tells of a cgroup's end, so all are forgotten now and then.
    pub fn add_cgroup(&mut self, id: u64, path: &[u8]) {
        if self.cgroups.len() > 2 * MAX_CGROUPS {
            self.cgroups = FxHashMap::default();
        }
        self.cgroups.insert(id, path.into());
    }

    /// Has a task told of again, since it has changed.
    pub fn forget(&mut self, tid: i32) {
        self.processes.remove(&tid);
        self.threads.remove(&tid);
    }
}

impl Process {
    fn forget_interval(&mut self) {
        self.unplace(&(0..u64::MAX));
        self.layout = None;
    }
}

impl Tracker {
    /// Writes what the interval lacks of a sample's task.
    pub(super) fn announce(&mut self, stamp: Stamp, tid: i32, cgroup: u64, user: &[u64]) {
        let (Some(interval), output) = (&mut self.interval, &mut self.output) else {
            return;
        };
        interval
            .labels
            .extend(user.iter().filter(|&&it| it >= JitNames::FIRST_ADDRESS));
        let Some(process) = self.processes.get_mut(&stamp.pid) else {
            return;
        };
        let [of_process, of_thread] =
            [stamp.pid, tid].map(|id| clock::stamp(stamp.time as u64, id));
        if interval.processes.insert(stamp.pid) {
            if let Some((time, parent)) = process.untold_fork.take() {
                output.write(|writer| writer.fork(clock::stamp(time, parent), stamp.pid));
            }
            // A CPU marks a name as the kernel's.
            output.write(|writer| {
                writer.process(
                    Stamp {
                        cpu: 0,
                        ..of_process
                    },
                    &process.name,
                )
            });
        }
        if interval.threads.insert(tid, cgroup) != Some(cgroup) {
            let (name, path) = (
                process.thread_names.get(&tid).map(Rc::as_ref),
                interval.cgroups.get(&cgroup),
            );
            output.write(|writer| {
                name.map_or(Ok(()), |name| {
                    writer.metadata(of_thread, metadata_id::THREAD, name)
                })?;
                writer.metadata(
                    of_thread,
                    metadata_id::CGROUP,
                    path.map_or(&[][..], |it| it),
                )
            });
        }
    }

    /// Does without a process's mounts if its files can be told apart by their inodes alone.
    pub fn presume_view(&mut self, pid: i32) -> bool {
        let is_sure = |it: &Mapping| {
            !it.may_need_view()
                || it
                    .inode
                    .is_some_and(|inode| self.files.has_device_of(inode))
        };
        let process = self.processes.get_mut(&pid);
        let process = process.filter(|it| it.mappings.all().all(is_sure));
        process
            .map(|it| (it.introduced, it.presumes_view) = (true, true))
            .is_some()
    }

    /// Writes the names of the languages' lines that the interval has.
    pub fn name_labels(&mut self, stamp: Stamp) {
        if let Some(interval) = &mut self.interval {
            self.output.write(|writer| {
                self.loom
                    .catalog
                    .write(writer, stamp, interval.labels.drain())
            });
        }
    }

    /// Has the next interval tell of everything anew.
    pub fn begin_interval(&mut self) {
        self.processes
            .values_mut()
            .for_each(Process::forget_interval);
        if self.loom.catalog.memory() > MAX_CATALOG {
            self.loom.catalog = Catalog::default();
            self.processes.values_mut().for_each(|it| it.guests.clear());
        }
        self.notes.iter_mut().for_each(|it| it.rewind());
        if let Some(interval) = &mut self.interval {
            interval.processes.clear();
            interval.threads.clear();
        }
    }
}
