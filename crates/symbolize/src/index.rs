//! Everything that a capture says beside its samples.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use unspool_account::Account;
use unspool_capture::{
    Body, BundledFiles, Capture, Ending, Frame, Header, Map, Overlay, Stamp, metadata_id,
};

use crate::address_space::{AddressSpace, Mapping};
use crate::labels::CodeLabels;
use crate::lossy;
use crate::process::{COMM_LEN, Fork, Process, ProcessId, complete_comm, latest, short_name};

/// The most ancestors that are asked for what a forked process inherited.
const MAX_ANCESTORS: usize = 64;
/// The most mapped files that are compared with a command line.
const MAX_PROGRAM_CANDIDATES: usize = 256;

/// A mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Module<'a> {
    /// As the process saw it, less any ` (deleted)`.
    pub path: &'a [u8],
    /// Or 0.
    pub inode: u64,
    /// In hex, or empty.
    pub build_id: &'a str,
}

impl<'a> Module<'a> {
    pub(crate) fn new(path: &'a [u8], inode: u64, build_id: &'a str) -> Self {
        Self {
            path: path.strip_suffix(b" (deleted)").unwrap_or(path),
            inode,
            build_id,
        }
    }
}

/// A module's first mapping.
pub(crate) struct FirstUse {
    pub time: i64,
    pub address: u64,
    pub offsets: Range<u64>,
}

/// The processes of a capture, with their names and mappings over time, and its bundled files.
pub struct Index<'a> {
    pub(crate) header: &'a Header,
    pub(crate) files: BundledFiles<'a>,
    pub(crate) modules: IndexMap<Module<'a>, FirstUse, rustc_hash::FxBuildHasher>,
    pub(crate) overlays: FxHashMap<i32, Vec<Overlay<'a>>>,
    pub(crate) jit_names: FxHashMap<u64, &'a [u8]>,
    pub(crate) labels: CodeLabels<'a>,
    pub(crate) last_time: i64,
    /// The sums over all frames.
    pub account: Account,
    /// How the frames end.
    pub ending: Ending,
    processes: Vec<Process>,
    /// The lives of each pid, by time.
    lives: FxHashMap<i32, Vec<ProcessId>>,
    thread_names: FxHashMap<i32, Vec<(i64, &'a [u8])>>,
    cgroups: FxHashMap<i32, Vec<(i64, &'a [u8])>>,
}

impl<'a> Index<'a> {
    /// Walks the capture once.
    pub fn new(capture: &'a Capture) -> Self {
        Self::with_account(capture, Account::default())
    }

    /// As [`Self::new`], with an account that is [about](Account::about) something else.
    pub fn with_account(capture: &'a Capture, account: Account) -> Self {
        let mut index = Self {
            header: capture.header(),
            files: BundledFiles::default(),
            modules: IndexMap::default(),
            overlays: FxHashMap::default(),
            jit_names: FxHashMap::default(),
            labels: CodeLabels::default(),
            last_time: capture.header().end_time,
            account,
            ending: Ending::Complete,
            processes: Vec::new(),
            lives: FxHashMap::default(),
            thread_names: FxHashMap::default(),
            cgroups: FxHashMap::default(),
        };
        let (mut changes, mut frames) = (Vec::new(), capture.frames());
        for frame in &mut frames {
            index.account.add(&frame);
            let stamp = frame.stamp;
            match frame.body {
                Body::Sample(_) | Body::Allocation(_) | Body::Trace(_) => {
                    index.last_time = index.last_time.max(stamp.time);
                    index.lives.entry(stamp.pid).or_default();
                }
                Body::FileChunk(chunk) => index.files.add(&chunk),
                Body::Overlay(overlay) => {
                    index.overlays.entry(stamp.pid).or_default().push(overlay)
                }
                Body::JitMap(names) => index.jit_names.extend(names.iter()),
                // Every task outside the recorder's PID namespace has pid 0.
                Body::Map(_) | Body::Process(_) if stamp.pid == 0 && !index.is_from_unspool() => {}
                Body::Map(_)
                | Body::Process(_)
                | Body::Fork(_)
                | Body::Metadata(_)
                | Body::Code(_) => changes.push(frame),
                _ => {}
            }
        }
        index.ending = frames.ending();
        // What a child inherits bears the time of its fork.
        changes.sort_by_key(|frame| (frame.stamp.time, !matches!(frame.body, Body::Fork(_))));
        index.apply(&changes);
        index
    }

    fn apply(&mut self, changes: &[Frame<'a>]) {
        let mut mappings: FxHashMap<ProcessId, Vec<Mapping>> = FxHashMap::default();
        let mut commands = Vec::new();
        for &Frame { stamp, body, .. } in changes {
            match body {
                Body::Fork(child) if child != stamp.pid => {
                    let parent = Some(self.current(stamp.pid));
                    self.begin(
                        child,
                        Some(Fork {
                            time: stamp.time,
                            parent,
                        }),
                    );
                }
                Body::Map(map) => {
                    let mapping = self.mapping(stamp.time, &map);
                    mappings
                        .entry(self.current(stamp.pid))
                        .or_default()
                        .push(mapping);
                }
                Body::Code(code) => {
                    let id = self.current(stamp.pid);
                    self.labels.add(id, stamp.time, &code);
                }
                Body::Process(command) => commands.push((self.current(stamp.pid), stamp, command)),
                Body::Metadata(it) if it.id == metadata_id::THREAD.as_bytes() => {
                    self.thread_names
                        .entry(stamp.pid)
                        .or_default()
                        .push((stamp.time, it.text));
                }
                Body::Metadata(it) if it.id == metadata_id::CGROUP.as_bytes() => {
                    self.cgroups
                        .entry(stamp.pid)
                        .or_default()
                        .push((stamp.time, it.text));
                }
                Body::Metadata(it) if it.id == metadata_id::NSPID.as_bytes() => {
                    let id = self.current(stamp.pid);
                    self.processes[id.0 as usize].pid_in_namespace =
                        lossy(it.text).trim().parse().ok();
                }
                Body::Metadata(it) if it.id == metadata_id::UID.as_bytes() => {
                    let id = self.current(stamp.pid);
                    self.processes[id.0 as usize]
                        .uids
                        .extend(lossy(it.text).parse::<u32>());
                }
                _ => {}
            }
        }
        for pid in self.lives.keys().copied().collect::<Vec<_>>() {
            self.current(pid);
        }
        for (id, mappings) in mappings {
            self.processes[id.0 as usize].space = AddressSpace::new(mappings);
        }
        self.name_processes(commands);
    }

    fn name_processes(&mut self, commands: Vec<(ProcessId, Stamp, &'a [u8])>) {
        let mut comms = FxHashMap::default();
        for (id, stamp, command) in commands {
            let files = self
                .process(id)
                .space
                .mappings()
                .iter()
                .filter_map(|mapping| mapping.module);
            let paths = files
                .take(MAX_PROGRAM_CANDIDATES)
                .map(|module| self.module(module).path);
            // The kernel's records have a CPU, and what was read from /proc has none.
            let may_be_comm = self.is_from_unspool() || !command.contains(&b'/');
            let name = if stamp.cpu >= 0 && command.len() <= COMM_LEN && may_be_comm {
                comms.insert(id, command);
                complete_comm(command, paths)
            } else {
                short_name(command, comms.get(&id).copied(), paths)
            };
            let name = lossy(name);
            self.processes[id.0 as usize].names.push((stamp.time, name));
        }
    }

    fn mapping(&mut self, time: i64, map: &Map<'a>) -> Mapping {
        let module = Module::new(map.path, map.inode, map.build_id);
        let module = (!Map::is_anonymous(map.path)).then(|| {
            let entry = self.modules.entry(module);
            let number = entry.index() as u32;
            let end = map.offset.saturating_add(map.end.saturating_sub(map.start));
            entry.or_insert(FirstUse {
                time,
                address: map.start,
                offsets: map.offset..end,
            });
            number
        });
        Mapping {
            time,
            addresses: map.start..map.end,
            offset: map.offset,
            module,
        }
    }

    /// The latest life of `pid`, which begins here if there is none.
    fn current(&mut self, pid: i32) -> ProcessId {
        let known = self.lives.get(&pid).and_then(|lives| lives.last().copied());
        known.unwrap_or_else(|| self.begin(pid, None))
    }

    fn begin(&mut self, pid: i32, forked: Option<Fork>) -> ProcessId {
        let id = ProcessId(self.processes.len() as u32);
        self.processes.push(Process {
            pid,
            forked,
            ..Process::default()
        });
        self.lives.entry(pid).or_default().push(id);
        id
    }

    /// The process that had `pid` at `time`. Every sample has one.
    pub fn process_at(&self, pid: i32, time: i64) -> Option<ProcessId> {
        let lives = self.lives.get(&pid)?;
        let begun = lives.partition_point(|&id| self.process(id).start() <= time);
        lives.get(begun.saturating_sub(1)).copied()
    }

    /// A process by its number.
    pub fn process(&self, id: ProcessId) -> &Process {
        &self.processes[id.0 as usize]
    }

    /// A module by its number.
    pub fn module(&self, number: u32) -> Module<'a> {
        self.modules.keys()[number as usize]
    }

    /// A process at `time`, then its ancestors, each at the time at which it forked.
    pub(crate) fn lineage(
        &self,
        id: ProcessId,
        time: i64,
    ) -> impl Iterator<Item = (&Process, i64)> {
        let parent = |(process, _): &(&Process, i64)| {
            let fork = process.forked?;
            Some((self.process(fork.parent?), fork.time))
        };
        std::iter::successors(Some((self.process(id), time)), parent).take(MAX_ANCESTORS)
    }

    /// The short name of the program that a process ran at `time`.
    pub fn process_name(&self, id: ProcessId, time: i64) -> Option<&str> {
        let known = self
            .lineage(id, time)
            .find_map(|(process, time)| latest(&process.names, time));
        let name = known.or_else(|| self.process(id).names.first().map(|first| &first.1));
        name.map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The last program of the eldest known ancestor of these processes, if they all have the same.
    pub fn common_program(&self, processes: impl Iterator<Item = ProcessId>) -> Option<&str> {
        let mut programs = processes.map(|id| {
            let named = self
                .lineage(id, i64::MAX)
                .filter_map(|it| it.0.names.last());
            named.last().map(|it| &it.1[..])
        });
        let first = programs.next()?;
        first.filter(|it| !it.is_empty() && programs.all(|other| other == first))
    }

    /// What a thread was called at `time`.
    pub fn thread_name(&self, tid: i32, time: i64) -> Option<&'a [u8]> {
        let names = self.thread_names.get(&tid)?;
        let at = names.partition_point(|it| it.0 <= time).saturating_sub(1);
        let name = names.get(at)?.1;
        // A language may give in full what the kernel has cut short.
        let completes = |next: &&[u8]| {
            (name.len() + 1..=next.len()).contains(&(COMM_LEN + 1)) && next.starts_with(name)
        };
        names
            .get(at + 1)
            .map(|it| it.1)
            .filter(completes)
            .or(Some(name))
    }

    /// The path of the cgroup that a thread was in at `time`, if the capture says.
    pub fn cgroup(&self, tid: i32, time: i64) -> Option<&'a [u8]> {
        latest(self.cgroups.get(&tid)?, time).copied()
    }

    /// A number that is the same at two times only if a process's addresses mean the same.
    pub fn epoch(&self, id: ProcessId, time: i64) -> usize {
        self.process(id).space.epoch(time) + self.labels.epoch(id, time)
    }

    /// A process that has mapped a module.
    pub(crate) fn user_of(&self, module: u32) -> Option<ProcessId> {
        let has_it = |it: &Process| {
            it.space
                .mappings()
                .iter()
                .any(|it| it.module == Some(module))
        };
        self.processes
            .iter()
            .position(has_it)
            .map(|it| ProcessId(it as _))
    }

    pub(crate) fn mapping_at(&self, id: ProcessId, address: u64, time: i64) -> Option<&Mapping> {
        let own = &self.process(id).space;
        if self.is_from_unspool() {
            return own.at(address, time);
        }
        // Sysprof writes nothing for a forked child, and stamps what it reads from /proc late.
        let known = self
            .lineage(id, time)
            .find_map(|(process, time)| process.space.at(address, time));
        known.or_else(|| {
            self.lineage(id, time)
                .find_map(|(process, _)| process.space.first(address))
        })
    }

    /// Whether Unspool's unwinder wrote the capture.
    pub fn is_from_unspool(&self) -> bool {
        self.account.description.is_some()
    }
}
