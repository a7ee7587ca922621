//! All the processes, and what events do to them. Nothing here waits.

use rustc_hash::FxHashMap;
use unspool_broker::protocol::MAX_CGROUPS;
use unspool_capture::Stamp;
use unspool_perf::record::{MapRecord, Task};

use super::change::ProcessChange;
use super::mappings::Mapping;
use super::process::{Birth, Life, Process};
use super::upcoming::Upcoming;
use crate::files::Files;
use crate::need::Want;
use crate::time::{self, SECOND};

/// The most processes that are followed at once. Past it, the longest unseen half is forgotten.
const MAX_PROCESSES: usize = 1 << 18;
/// A process that may have ended unseen is forgotten after this long without an event...
const DOUBTFUL_FOR: u64 = 2 * SECOND;
/// ...and any other after this long. A forgotten process is simply read from `/proc` again.
const IDLE_FOR: u64 = 600 * SECOND;

pub(crate) struct ProcessTable {
    pub upcoming: Upcoming,
    /// When the present batch began.
    pub now: u64,
    processes: FxHashMap<i32, Process>,
    /// Their paths by their ids. It is empty for one that was gone when it was sought.
    cgroups: FxHashMap<u64, Box<[u8]>>,
    /// Changes when a span begins or ends in which records of mappings or tasks may have been lost.
    loss_epoch: u32,
}

fn tell_unseen_end(pid: i32, process: &Process, tell: &mut impl FnMut(Stamp, ProcessChange<'_>)) {
    if let Some(time) = process.unseen_end() {
        tell(time::stamp(time, pid), ProcessChange::Exited);
    }
}

impl ProcessTable {
    pub fn new(now: u64) -> Self {
        Self {
            upcoming: Upcoming::new(),
            now,
            processes: FxHashMap::default(),
            cgroups: FxHashMap::default(),
            loss_epoch: 0,
        }
    }

    #[inline]
    pub fn get(&self, pid: i32) -> Option<&Process> {
        self.processes.get(&pid)
    }

    #[inline]
    pub fn get_mut(&mut self, pid: i32) -> Option<&mut Process> {
        self.processes.get_mut(&pid)
    }

    /// A process, with what is still to come of it.
    #[inline]
    pub fn with_upcoming(&mut self, pid: i32) -> Option<(&mut Process, &Upcoming)> {
        Some((self.processes.get_mut(&pid)?, &self.upcoming))
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Process> {
        self.processes.values_mut()
    }

    /// The pids of so many of those that are alive, the oldest first.
    pub fn eldest(&self, most: usize) -> Vec<i32> {
        let alive = self.processes.iter().filter(|it| it.1.life != Life::Exited);
        let mut all = Vec::from_iter(alive.map(|(&pid, it)| (it.birth.map(|it| it.time), pid)));
        all.sort_unstable();
        all.into_iter().take(most).map(|it| it.1).collect()
    }

    /// The live process with this pid, which is new to us if we knew of none.
    pub fn living(&mut self, pid: i32) -> &mut Process {
        let unknown = || Process::unknown(self.loss_epoch);
        let process = self.processes.entry(pid).or_insert_with(unknown);
        if process.life == Life::Exited {
            *process = unknown();
        }
        process.last_seen = self.now;
        process
    }

    #[inline]
    pub fn loss_epoch(&self) -> u32 {
        self.loss_epoch
    }

    /// Has every process's mappings checked, since records may be missing.
    pub fn doubt_all(&mut self) {
        self.loss_epoch = self.loss_epoch.wrapping_add(1);
    }

    #[inline]
    pub fn cgroup(&self, id: u64) -> Option<&[u8]> {
        self.cgroups.get(&id).map(Box::as_ref)
    }

    /// Nothing tells of a cgroup's end, so all are forgotten now and then.
    pub fn add_cgroup(&mut self, id: u64, path: &[u8]) {
        if self.cgroups.len() > 2 * MAX_CGROUPS {
            self.cgroups = FxHashMap::default();
        }
        self.cgroups.insert(id, path.into());
    }

    pub fn map(&mut self, stamp: Stamp, map: &MapRecord<'_>) {
        self.living(stamp.pid)
            .map(Mapping::of_record(map, stamp.time as u64));
    }

    pub fn exec(
        &mut self,
        stamp: Stamp,
        name: &[u8],
        mut tell: impl FnMut(Stamp, ProcessChange<'_>),
    ) {
        let loss_epoch = self.loss_epoch;
        self.living(stamp.pid).exec(name, loss_epoch);
        tell(stamp, ProcessChange::Renamed(name));
    }

    /// Takes the kernel's name for a thread. That of the main one is the process's.
    pub fn rename(
        &mut self,
        stamp: Stamp,
        tid: i32,
        name: &[u8],
        mut tell: impl FnMut(Stamp, ProcessChange<'_>),
    ) {
        if stamp.pid != tid {
            return self.name_thread(stamp, tid, name, tell);
        }
        let identity = &mut self.living(stamp.pid).identity;
        (identity.name, identity.is_renamed) = (name.into(), true);
        tell(stamp, ProcessChange::Renamed(name));
    }

    pub fn name_thread(
        &mut self,
        stamp: Stamp,
        tid: i32,
        name: &[u8],
        mut tell: impl FnMut(Stamp, ProcessChange<'_>),
    ) {
        let names = &mut self.living(stamp.pid).threads.names;
        names.insert(tid, name.into());
        tell(
            Stamp { pid: tid, ..stamp },
            ProcessChange::ThreadNamed(name),
        );
    }

    /// A child gets no records of the mappings and mounts that it inherits.
    pub fn check_parent(&self, parent: i32, child: Task) -> Result<(), Want> {
        let is_ready = |it: &Process| {
            it.memory.is_current(self.loss_epoch)
                && it.life != Life::Exited
                && (it.identity.is_asked || self.upcoming.is_leaving(parent))
        };
        match child.pid != child.tid || parent <= 0 || self.get(parent).is_some_and(is_ready) {
            true => Ok(()),
            false => Err(Want::Process),
        }
    }

    pub fn fork(
        &mut self,
        stamp: Stamp,
        child: Task,
        mut tell: impl FnMut(Stamp, ProcessChange<'_>),
    ) {
        if child.pid == child.tid {
            let mut new = match self.get(stamp.pid) {
                Some(parent) => parent.fork(stamp.pid),
                None => Process::unknown(self.loss_epoch),
            };
            new.birth = Some(Birth {
                time: stamp.time as u64,
                parent: stamp.pid,
                has_executed: false,
                is_told: false,
            });
            if let Some(old) = self.processes.insert(child.pid, new) {
                tell_unseen_end(child.pid, &old, &mut tell);
            }
        }
        let process = self.living(child.pid);
        let count = &mut process.threads.count;
        *count = count.map(|it| it.saturating_add((child.pid != child.tid).into()));
        tell(stamp, ProcessChange::Forked(child));
    }

    pub fn exit(
        &mut self,
        stamp: Stamp,
        task: Task,
        mut tell: impl FnMut(Stamp, ProcessChange<'_>),
    ) {
        let is_last = match self.processes.get_mut(&task.pid) {
            Some(process) if process.life != Life::Exited => {
                process.last_seen = self.now;
                process.end_thread(task, stamp.time as u64);
                process.life == Life::Exited
            }
            _ => task.pid == task.tid,
        };
        if is_last {
            tell(stamp, ProcessChange::Exited);
        }
    }

    /// Forgets the processes that have ended, and notes which files the others use.
    pub fn sweep(&mut self, files: &mut Files, mut tell: impl FnMut(Stamp, ProcessChange<'_>)) {
        let mut idle_limit = IDLE_FOR;
        if self.processes.len() > MAX_PROCESSES {
            let mut ages =
                Vec::from_iter(self.processes.values().map(|it| self.now - it.last_seen));
            idle_limit = *ages.select_nth_unstable(MAX_PROCESSES / 2).1;
        }
        self.processes.retain(|&pid, process| {
            let limit = match process.life {
                Life::Exited => SECOND / 2,
                Life::Leaderless if process.threads.count.is_none() => DOUBTFUL_FOR,
                _ if process.memory.predates(self.loss_epoch) => DOUBTFUL_FOR,
                _ => idle_limit,
            };
            if self.now - process.last_seen >= limit {
                tell_unseen_end(pid, process, &mut tell);
                return false;
            }
            process.ask_again(u64::MAX);
            let of_runtimes = process.runtimes.instances.iter().map(|it| it.file);
            for id in process.memory.files().chain(of_runtimes) {
                files
                    .loaded
                    .entry(id)
                    .and_modify(|it| it.last_used = self.now);
            }
            true
        });
    }

    /// Forgets every process, at the end of the recording.
    pub fn clear(&mut self, mut tell: impl FnMut(Stamp, ProcessChange<'_>)) {
        for (pid, process) in std::mem::take(&mut self.processes) {
            tell_unseen_end(pid, &process, &mut tell);
        }
    }
}
