//! Following processes through their records, and turning those into frames. Nothing here waits.

mod evidence;
mod function;
pub(crate) mod guests;
pub(crate) mod interval;
pub(crate) mod mappings;
pub(crate) mod mounts;
pub(crate) mod process;
mod sample;
mod sink;
pub(crate) mod snapshot;
mod space;
pub(crate) mod spans;
mod stack;
mod thread_names;
pub(crate) mod watch;

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_bpf::hints::Hints;
use unspool_bpf::parcel::MAX_PIECES;
use unspool_broker::protocol::Inode;
use unspool_capture::{MAX_ADDRESSES, Stamp};
use unspool_perf::Entry;
use unspool_perf::record::{Identity, Map, Record, Sample, Task};
use unspool_runtimes::Loom;
use unspool_runtimes::jit::is_dump_path;
use unspool_unwind::{Piece, Walker};

use crate::accounts::Accounts;
use crate::clock::{self, SECOND};
use crate::files::{FileId, Files};
use crate::names::{KernelHits, Notes};
use crate::output::Output;
use guests::SharedJit;
use interval::Interval;
use mappings::{Mapping, Origin};
use process::{Life, Process};
use watch::Watch;

/// The most processes that are followed at once. Past it, the longest unseen half is forgotten.
const MAX_PROCESSES: usize = 1 << 18;
/// A process that may have ended unseen is forgotten after this long without a record...
const DOUBTFUL_FOR: u64 = 2 * SECOND;
/// ...and any other after this long. A forgotten process is simply read from `/proc` again.
const IDLE_FOR: u64 = 600 * SECOND;
const PID_BUCKETS: usize = 1 << 12;
/// Sysprof's client reads through a buffer of 64 KiB, which a frame must stay well within.
const MAX_ADDRESSES_IN_PACKET: usize = 4000;

/// What must be fetched before a record can be handled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Want {
    /// The process's name, mounts or mappings.
    Process,
    ThreadName,
    /// The file of the mapping that holds this address.
    Placement(u64),
    /// A debug file for the file that is mapped at this address.
    DebugFile(FileId, u64),
    /// A chunk of a file's code.
    Code(FileId, u64),
    /// What the process's runtime with this number needs.
    Errand(usize),
    /// A look at the files in which JITs describe their code.
    JitFiles,
    /// The path of the cgroup with this id.
    Cgroup(u64),
}

/// A want, and the record that has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub want: Want,
    pub task: Task,
    pub time: u64,
    pub loss_epoch: u32,
}

pub(crate) struct Tracker {
    pub processes: FxHashMap<i32, Process>,
    /// For each process, the execs and exits that are in the rings but have not had their turn.
    pub leaving: FxHashMap<i32, u32>,
    /// The records that are in the rings and change a process's mappings, by its pid's last bits.
    changes_ahead: Vec<u32>,
    pub files: Files,
    pub walker: Walker,
    pub output: Output,
    pub accounts: Accounts,
    pub notes: Option<Notes>,
    pub kernel_hits: Option<KernelHits>,
    /// When the present batch began.
    pub now: u64,
    /// Changes when a span begins or ends in which records of mappings or tasks may have been lost.
    pub loss_epoch: u32,
    /// Whether the gaps in the rings may hide such records, and not only samples.
    pub doubts_gaps: bool,
    pub hints: Option<Arc<Hints>>,
    /// Whether BPF has lately copied much for want of hints.
    pub saw_long_copy: bool,
    /// Whether samples are still those of the program that is to start the target.
    pub awaits_exec: bool,
    /// Which threads wait, if BPF does not keep track of that.
    pub watch: Option<Watch>,
    pub loom: Loom,
    pub jits: Vec<SharedJit>,
    /// Set if the recording is in intervals.
    pub interval: Option<Interval>,
    /// The ids that the capture has a thread's name for. There are at most as many as pids.
    named_ids: FxHashSet<i32>,
    gap_edges: u32,
    frames: Vec<u64>,
    pieces: Vec<Piece>,
    runtime_notes: Vec<Piece>,
}

/// The process that a record takes out of its present program.
fn leaver(record: &Record<'_>) -> Option<i32> {
    match *record {
        Record::Comm {
            task, exec: true, ..
        } => Some(task.pid),
        Record::Exit(task) if task.pid == task.tid => Some(task.pid),
        _ => None,
    }
}

/// The bucket of the process whose mappings a record changes.
fn changed(record: &Record<'_>) -> Option<usize> {
    let pid = match *record {
        Record::Comm {
            task, exec: true, ..
        }
        | Record::Map(Map { task, .. }) => task.pid,
        Record::Fork { child, .. } => child.tid,
        _ => return None,
    };
    Some(pid as usize % PID_BUCKETS)
}

impl Tracker {
    pub fn new(
        output: Output,
        accounts: Accounts,
        notes: Option<Notes>,
        kernel_hits: Option<KernelHits>,
    ) -> Self {
        let most_frames = if output.is_packets() {
            MAX_ADDRESSES_IN_PACKET
        } else {
            MAX_ADDRESSES
        };
        Self {
            processes: FxHashMap::default(),
            leaving: FxHashMap::default(),
            changes_ahead: vec![0; PID_BUCKETS],
            files: Files::default(),
            walker: Walker::new(unspool_sys::runtime::address_bits()),
            output,
            accounts,
            notes,
            kernel_hits,
            now: clock::now(),
            loss_epoch: 0,
            doubts_gaps: true,
            hints: None,
            saw_long_copy: false,
            awaits_exec: false,
            watch: None,
            loom: Loom::default(),
            jits: Vec::new(),
            interval: None,
            runtime_notes: Vec::with_capacity(MAX_PIECES),
            named_ids: FxHashSet::default(),
            gap_edges: 0,
            pieces: Vec::with_capacity(MAX_PIECES),
            frames: vec![0; most_frames],
        }
    }

    /// Sees a record before its turn, to spare the broker questions about processes that are gone.
    pub fn preview(&mut self, record: Record<'_>) {
        if let Some(pid) = leaver(&record) {
            *self.leaving.entry(pid).or_default() += 1;
        }
        if let Some(bucket) = changed(&record) {
            self.changes_ahead[bucket] = self.changes_ahead[bucket].wrapping_add(1);
        }
    }

    /// Whether a record that has been previewed may change this process's mappings.
    pub fn may_change(&self, pid: i32) -> bool {
        self.changes_ahead[pid as usize % PID_BUCKETS] != 0
    }

    /// Handles a record, or changes nothing that a second try would repeat.
    #[inline]
    pub fn handle(&mut self, entry: &Entry<'_>, give_up: bool) -> Result<(), Need> {
        if self.gap_edges != entry.gap_edges {
            self.gap_edges = entry.gap_edges;
            self.loss_epoch = self.loss_epoch.wrapping_add(self.doubts_gaps.into());
        }
        let (time, loss_epoch) = (entry.time, self.loss_epoch);
        let stamp = |pid| Stamp {
            time: time as i64,
            cpu: entry.cpu as i16,
            pid,
        };
        let need = |want, task| Need {
            want,
            task,
            time,
            loss_epoch,
        };
        match &entry.record {
            Record::Sample(sample) => {
                self.offer(sample, stamp(sample.task.pid), give_up)?;
                self.watch
                    .iter_mut()
                    .for_each(|it| it.note_sample(sample.task.tid));
                return Ok(());
            }
            &Record::Departure { task, .. } => self.settle_run(task.tid, stamp(task.pid)),
            &Record::Arrival(task) => return self.end_wait(task.tid, stamp(task.pid), give_up),
            // Tasks outside our PID namespace all appear as 0, and must not be taken for one process.
            Record::Map(map) if map.task.pid > 0 => self.map(map, time),
            &Record::Comm { task, name, exec } if task.pid > 0 => {
                self.rename(task, name, exec, stamp(task.pid))
            }
            &Record::Fork { parent, child, .. } if child.pid > 0 => {
                // A child gets no records of the mappings and mounts that it inherits.
                let is_ready = |parent: &Process| {
                    parent.has_mappings(loss_epoch) && parent.life != Life::Exited
                };
                let wants_parent = match self.processes.get(&parent) {
                    Some(known) => {
                        !is_ready(known)
                            || !(known.introduced || self.leaving.contains_key(&parent))
                    }
                    None => true,
                };
                if child.pid == child.tid && parent > 0 && wants_parent && !give_up {
                    return Err(need(
                        Want::Process,
                        Task {
                            pid: parent,
                            tid: parent,
                        },
                    ));
                }
                self.fork(child, stamp(parent));
                self.unname(child, stamp(parent));
            }
            &Record::Exit(task) if task.pid > 0 => {
                self.settle_run(task.tid, stamp(task.pid));
                self.exit(task, stamp(task.pid));
            }
            &Record::Lost(count) => {
                let span = time
                    .checked_sub(entry.previous_time)
                    .filter(|&span| span > 0);
                self.accounts.ring_loss.add(count, span);
            }
            &Record::Cgroup { id, path } => self
                .interval
                .iter_mut()
                .for_each(|it| it.add_cgroup(id, path)),
            Record::Throttle => self.accounts.totals.throttled += 1,
            Record::Malformed => self.accounts.totals.dropped_malformed += 1,
            _ => {}
        }
        if let Some(watch) = &mut self.watch {
            watch.note(&entry.record, time);
        }
        if let Some(bucket) = changed(&entry.record) {
            self.changes_ahead[bucket] = self.changes_ahead[bucket].wrapping_sub(1);
        }
        if let Some(pid) = leaver(&entry.record)
            && let Some(count) = self.leaving.remove(&pid).filter(|&count| count > 1)
        {
            self.leaving.insert(pid, count - 1);
        }
        Ok(())
    }

    /// As [`Self::handle`], for a sample from anywhere.
    #[inline]
    pub fn offer(&mut self, sample: &Sample<'_>, stamp: Stamp, give_up: bool) -> Result<(), Need> {
        // A thread that has given up its id has ended, so no more time is part of its life.
        if self.awaits_exec || (sample.task.tid < 0 && self.loom.has_waits) {
            return Ok(());
        }
        let loss_epoch = self.loss_epoch;
        (self.sample(sample, stamp, loss_epoch, give_up)).map_err(|want| Need {
            want,
            task: sample.task,
            time: stamp.time as u64,
            loss_epoch,
        })
    }

    /// The live process with this pid, which is new to us if we knew of none.
    pub fn process(&mut self, pid: i32) -> &mut Process {
        let process = self
            .processes
            .entry(pid)
            .or_insert_with(|| Process::unknown(self.loss_epoch));
        if process.life == Life::Exited {
            *process = Process::unknown(self.loss_epoch);
        }
        process.last_seen = self.now;
        process
    }

    fn map(&mut self, map: &Map<'_>, time: u64) {
        let (inode, build_id) = match map.identity {
            Identity::Inode {
                major,
                minor,
                inode,
                ..
            } => (
                Some(Inode {
                    major,
                    minor,
                    number: inode,
                }),
                None,
            ),
            Identity::BuildId(id) => (None, Some(id.into())),
            Identity::Unknown => (None, None),
        };
        let generation = match map.identity {
            Identity::Inode { generation, .. } => generation,
            _ => 0,
        };
        let &Map {
            start,
            end,
            offset,
            path,
            ..
        } = map;
        let origin = Origin::of_path(path);
        if self.interval.is_none() && is_dump_path(path) {
            // No sample will touch it, but whoever has had it written may want to remove it.
            let marker = unspool_capture::Map {
                start,
                end,
                path,
                ..Default::default()
            };
            let stamp = clock::stamp(time, map.task.pid);
            self.output.write(|writer| writer.map(stamp, &marker));
        }
        self.process(map.task.pid).map(Mapping {
            start,
            end,
            offset,
            origin,
            path: path.into(),
            inode,
            generation,
            build_id,
            time,
        });
    }

    fn rename(&mut self, task: Task, name: &[u8], exec: bool, stamp: Stamp) {
        let loss_epoch = self.loss_epoch;
        let process = self.process(task.pid);
        if exec {
            process.exec(name, loss_epoch);
            self.awaits_exec = false;
        } else if task.pid == task.tid {
            (process.name, process.is_renamed) = (name.into(), true);
        } else {
            return self.name_thread(task, name, stamp);
        }
        match &mut self.interval {
            Some(interval) => interval.forget(task.pid),
            None => self.output.write(|writer| writer.process(stamp, name)),
        }
        self.unname(task, stamp);
    }

    /// A reader finds a thread's name by its id alone, so one that gets a used id has the name of
    /// its process written over the old one.
    fn unname(&mut self, task: Task, stamp: Stamp) {
        if self.named_ids.contains(&task.tid) {
            let name = self.process(task.pid).name.clone();
            self.name_thread(task, &name, stamp);
        }
    }

    fn fork(&mut self, child: Task, stamp: Stamp) {
        self.accounts.totals.tasks += 1;
        self.interval.iter_mut().for_each(|it| it.forget(child.tid));
        if child.pid != child.tid {
            let process = self.process(child.pid);
            process.threads = process.threads.map(|count| count.saturating_add(1));
            return;
        }
        let inherited = match self.processes.get(&stamp.pid) {
            Some(parent) => parent.fork(stamp.pid),
            None => Process::unknown(self.loss_epoch),
        };
        if let Some(old) = self.processes.insert(
            child.pid,
            Process {
                last_seen: self.now,
                forked_at: Some(stamp.time as u64),
                untold_fork: self
                    .interval
                    .as_ref()
                    .map(|_| (stamp.time as u64, stamp.pid)),
                ..inherited
            },
        ) {
            Self::write_late_exit(&mut self.output, child.pid, &old);
        }
        if self.interval.is_none() {
            self.output.write(|writer| writer.fork(stamp, child.pid));
        }
    }

    fn exit(&mut self, task: Task, stamp: Stamp) {
        let is_leader = task.pid == task.tid;
        let is_last = match self.processes.get_mut(&task.pid) {
            Some(process) if process.life != Life::Exited => {
                process.threads = process.threads.map(|count| count.saturating_sub(1));
                process
                    .named_threads
                    .as_mut()
                    .map(|named| named.remove(&task.tid));
                process.thread_names.remove(&task.tid);
                (process.last_seen, process.last_exit) = (self.now, Some(stamp.time as u64));
                if process.threads == Some(0) {
                    // What stays is for the samples that the kernel takes while it clears up.
                    *process = Process {
                        life: Life::Exited,
                        last_seen: self.now,
                        name: std::mem::take(&mut process.name),
                        is_renamed: process.is_renamed || !process.introduced,
                        untold_fork: process.untold_fork,
                        ..Process::unknown(process.loss_epoch)
                    };
                } else if is_leader {
                    process.life = Life::Leaderless;
                }
                process.life == Life::Exited
            }
            _ => is_leader,
        };
        if is_last && self.interval.is_none() {
            self.output.write(|writer| writer.exit(stamp));
        }
    }

    fn write_late_exit(output: &mut Output, pid: i32, process: &Process) {
        if let (Life::Leaderless, None, Some(time)) =
            (process.life, process.threads, process.last_exit)
        {
            output.write(|writer| writer.exit(clock::stamp(time, pid)));
        }
    }

    /// Brings the notes, and each file's map of hits, up to date.
    pub fn settle_hits(&mut self) {
        if let Some(notes) = &mut self.notes {
            notes.settle(&self.files);
        }
    }

    /// Forgets the processes that have ended, and notes which files the others use.
    pub fn sweep(&mut self) {
        let mut idle_limit = IDLE_FOR;
        if self.processes.len() > MAX_PROCESSES {
            let mut ages: Vec<u64> = self
                .processes
                .values()
                .map(|process| self.now - process.last_seen)
                .collect();
            idle_limit = *ages.select_nth_unstable(MAX_PROCESSES / 2).1;
        }
        self.processes.retain(|&pid, process| {
            let limit = match process.life {
                Life::Exited => SECOND / 2,
                Life::Leaderless if process.threads.is_none() => DOUBTFUL_FOR,
                _ if process.loss_epoch != self.loss_epoch => DOUBTFUL_FOR,
                _ => idle_limit,
            };
            let kept = self.now - process.last_seen < limit;
            if !kept {
                Self::write_late_exit(&mut self.output, pid, process);
            }
            if process.doubted_since.is_some() {
                process.ask_again();
            }
            let placed = process.placements.iter().filter_map(|it| it.content.file());
            for id in placed
                .chain(process.guests.iter().map(|it| it.file))
                .filter(|_| kept)
            {
                self.files
                    .loaded
                    .entry(id)
                    .and_modify(|file| file.last_used = self.now);
            }
            kept
        });
        self.accounts.prune_faults();
    }

    /// Forgets every process, at the end of the recording.
    pub fn forget_all(&mut self) {
        for (pid, process) in std::mem::take(&mut self.processes) {
            Self::write_late_exit(&mut self.output, pid, &process);
        }
    }
}
