//! Everything that a capture says beside its samples.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use unspool_account::Account;
use unspool_capture::{
    Body, BundledFiles, Capture, Ending, Frame, Header, Map, Overlay, Stamp, metadata_id,
};

use crate::address_space::{MappingHistory, TimedMapping};
use crate::labels::CodeLabels;
use crate::lossy;
use crate::process::{COMM_LEN, Fork, ProcessId, ProcessLife, complete_comm, latest, short_name};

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
#[derive(Default)]
pub struct CaptureIndex<'a> {
    pub(crate) header: Header,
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
    change_times: Vec<i64>,
    processes: Vec<ProcessLife>,
    /// The lives of each pid, by time.
    lives: FxHashMap<i32, Vec<ProcessId>>,
    thread_names: FxHashMap<i32, Vec<(i64, &'a [u8])>>,
    cgroups: FxHashMap<i32, Vec<(i64, &'a [u8])>>,
    creators: FxHashMap<i32, Vec<(i64, &'a [u8])>>,
    /// The last command line of each process, and the name that it had then.
    commands: FxHashMap<ProcessId, (&'a [u8], &'a [u8])>,
}

impl<'a> CaptureIndex<'a> {
    /// Walks the capture once.
    pub fn new(capture: &'a Capture) -> Self {
        Self::with_account(capture, Account::default())
    }

    /// As [`Self::new`], with an account that is [about](Account::about) something else.
    pub fn with_account(capture: &'a Capture, account: Account) -> Self {
        let mut index = Self {
            header: capture.header().clone(),
            last_time: capture.header().end_time,
            account,
            ..Self::default()
        };
        let (mut changes, mut frames, mut last_pid) = (Vec::new(), capture.frames(), None);
        for frame in &mut frames {
            index.account.add(&frame);
            let stamp = frame.stamp;
            match frame.body {
                Body::Sample(_) | Body::TaskWait(_) | Body::Allocation(_) | Body::Trace(_) => {
                    index.last_time = index.last_time.max(stamp.time);
                    if last_pid.replace(stamp.pid) != Some(stamp.pid) {
                        index.lives.entry(stamp.pid).or_default();
                    }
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
        index.change_times = changes.iter().map(|it| it.stamp.time).collect();
        index.apply(&changes);
        index
    }

    fn apply(&mut self, changes: &[Frame<'a>]) {
        let mut mappings: FxHashMap<ProcessId, Vec<TimedMapping>> = FxHashMap::default();
        let mut commands = Vec::new();
        for &Frame { stamp, body, .. } in changes {
            let Stamp { time, pid, .. } = stamp;
            match body {
                Body::Fork(child) if child != pid => {
                    let parent = self.current(pid);
                    self.begin(child, Some(Fork { time, parent }));
                }
                Body::Map(map) => {
                    let mapping = self.mapping(time, &map);
                    mappings.entry(self.current(pid)).or_default().push(mapping);
                }
                Body::Code(code) => {
                    let id = self.current(pid);
                    self.labels.add(id, time, &code);
                }
                Body::Process(command) => commands.push((self.current(pid), stamp, command)),
                Body::Metadata(it) => self.note(stamp, it.id, it.text),
                _ => {}
            }
        }
        for pid in self.lives.keys().copied().collect::<Vec<_>>() {
            self.current(pid);
        }
        for (id, mappings) in mappings {
            self.processes[id.0 as usize].space = MappingHistory::new(mappings);
        }
        self.name_processes(commands);
    }

    fn note(&mut self, Stamp { time, pid, .. }: Stamp, id: &[u8], text: &'a [u8]) {
        match str::from_utf8(id).unwrap_or_default() {
            metadata_id::THREAD => self.thread_names.entry(pid).or_default().push((time, text)),
            metadata_id::CGROUP => self.cgroups.entry(pid).or_default().push((time, text)),
            metadata_id::CREATOR => self.creators.entry(pid).or_default().push((time, text)),
            metadata_id::NSPID => self.life(pid).pid_in_namespace = lossy(text).trim().parse().ok(),
            metadata_id::UID => self.life(pid).uids.extend(lossy(text).parse::<u32>()),
            _ => {}
        }
    }

    fn life(&mut self, pid: i32) -> &mut ProcessLife {
        let id = self.current(pid);
        &mut self.processes[id.0 as usize]
    }

    fn name_processes(&mut self, commands: Vec<(ProcessId, Stamp, &'a [u8])>) {
        let mut comms = FxHashMap::default();
        // An empty one was not known yet, and its time may be later than that of the true one.
        for (id, stamp, command) in commands.into_iter().filter(|it| !it.2.is_empty()) {
            let paths = self.mapped_paths(id).take(MAX_PROGRAM_CANDIDATES);
            // The kernel's records have a CPU, and what was read from /proc has none.
            let may_be_comm = self.is_from_unspool() || !command.contains(&b'/');
            let name = if stamp.cpu >= 0 && command.len() <= COMM_LEN && may_be_comm {
                comms.insert(id, command);
                complete_comm(command, paths)
            } else {
                let name = short_name(command, comms.get(&id).copied(), paths);
                self.commands.insert(id, (command, name));
                name
            };
            let name = lossy(name);
            self.processes[id.0 as usize].names.push((stamp.time, name));
        }
    }

    fn mapping(&mut self, time: i64, map: &Map<'a>) -> TimedMapping {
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
        TimedMapping {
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
        self.processes.push(ProcessLife {
            pid,
            forked,
            ..ProcessLife::default()
        });
        self.lives.entry(pid).or_default().push(id);
        id
    }

    /// The process that had `pid` at `time`. Every sample has one.
    pub fn process_at(&self, pid: i32, time: i64) -> Option<ProcessId> {
        let lives = self.lives.get(&pid)?;
        let has_begun = |&id: &ProcessId| self.process(id).forked.is_none_or(|it| it.time <= time);
        let begun = lives.partition_point(has_begun);
        lives.get(begun.saturating_sub(1)).copied()
    }

    pub(crate) fn process(&self, id: ProcessId) -> &ProcessLife {
        &self.processes[id.0 as usize]
    }

    /// A module by its number.
    pub fn module(&self, number: u32) -> Module<'a> {
        self.modules.keys()[number as usize]
    }

    pub(crate) fn mapped_paths(&self, id: ProcessId) -> impl Iterator<Item = &'a [u8]> {
        let modules = self.process(id).space.modules().flatten();
        modules.map(|it| self.module(it).path)
    }

    /// A process at `time`, then its ancestors, each at the time at which it forked.
    pub(crate) fn lineage(
        &self,
        id: ProcessId,
        time: i64,
    ) -> impl Iterator<Item = (&ProcessLife, i64)> {
        let parent =
            |it: &(&ProcessLife, _)| it.0.forked.map(|it| (self.process(it.parent), it.time));
        std::iter::successors(Some((self.process(id), time)), parent).take(MAX_ANCESTORS)
    }

    /// The short name of the program that a process ran at `time`.
    pub fn process_name(&self, id: ProcessId, time: i64) -> Option<&str> {
        let known = (self.lineage(id, time)).find_map(|(it, time)| latest(&it.names, time));
        let name = known.or_else(|| self.process(id).names.first().map(|first| &first.1));
        name.map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The last program of the eldest known ancestor of these processes, if they all have the same.
    pub fn common_program(&self, processes: impl Iterator<Item = ProcessId>) -> Option<&str> {
        let mut programs = processes.map(|id| {
            let ancestors = self.lineage(id, i64::MAX);
            let named = ancestors.filter_map(|it| it.0.names.last());
            named.last().map(|it| &it.1[..])
        });
        let first = programs.next()?;
        first.filter(|it| !it.is_empty() && programs.all(|other| other == first))
    }

    /// What a thread was called at `time`.
    pub fn thread_name(&self, tid: i32, time: i64) -> Option<&'a [u8]> {
        let names = self.thread_names.get(&tid)?;
        let at = names.partition_point(|it| it.0 <= time).saturating_sub(1);
        let name = Some(names.get(at)?.1).filter(|it| !it.is_empty())?;
        // A language may give in full what the kernel has cut short.
        let completes = |next: &&[u8]| {
            (name.len() + 1..=next.len()).contains(&(COMM_LEN + 1)) && next.starts_with(name)
        };
        let next = names.get(at + 1).map(|it| it.1);
        next.filter(completes).or(Some(name))
    }

    /// The command line of a process's last program, with spaces between its words, if that was read in time.
    pub fn command_line(&self, id: ProcessId) -> Option<&'a [u8]> {
        let &(command, name) = self.commands.get(&id)?;
        (self.process_name(id, i64::MAX)? == lossy(name)).then_some(command)
    }

    /// When the thread that had an id at `time` was made, and the pid and the id of the one that made it.
    pub fn birth(&self, tid: i32, time: i64) -> Option<(i64, i32, i32)> {
        let &(born, text) = crate::last_of(self.creators.get(&tid)?, |it| it.0 <= time)?;
        let (pid, tid) = str::from_utf8(text).ok()?.split_once(' ')?;
        Some((born, pid.parse().ok()?, tid.parse().ok()?))
    }

    /// The path of the cgroup that a thread was in at `time`, if the capture says.
    pub fn cgroup(&self, tid: i32, time: i64) -> Option<&'a [u8]> {
        latest(self.cgroups.get(&tid)?, time).copied()
    }

    /// A number that is the same at two times only if a process's addresses mean the same.
    pub fn epoch(&self, id: ProcessId, time: i64) -> usize {
        self.process(id).space.epoch(time) + self.labels.epoch(id, time)
    }

    /// The times around one in which nothing is said of any process or thread.
    pub fn unchanged_around(&self, time: i64) -> Range<i64> {
        crate::gap(&self.change_times, time, i64::MIN..i64::MAX)
    }

    /// A process that has mapped a module.
    pub(crate) fn user_of(&self, module: u32) -> Option<ProcessId> {
        let has_it = |it: &ProcessLife| it.space.modules().any(|it| it == Some(module));
        Some(ProcessId(self.processes.iter().position(has_it)? as u32))
    }

    /// For an address that the process is not known to have had mapped. Sysprof writes nothing for
    /// a forked child, and stamps what it reads from /proc late.
    pub(crate) fn presumed_mapping(
        &self,
        id: ProcessId,
        address: u64,
        time: i64,
    ) -> Option<&TimedMapping> {
        if self.is_from_unspool() {
            return None;
        }
        let spaces = || self.lineage(id, time).map(|(it, time)| (&it.space, time));
        let known = spaces().find_map(|(space, time)| space.at(address, time));
        known.or_else(|| spaces().find_map(|(space, _)| space.first(address)))
    }

    /// The last file that the capture carries under a path, if it can be read.
    pub(crate) fn bundled(&self, path: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.files.get(path)?.read().ok()
    }

    /// Whether the capture has this machine's byte order.
    pub fn is_native(&self) -> bool {
        self.header.byte_order == unspool_capture::ByteOrder::NATIVE
    }

    fn is_from_unspool(&self) -> bool {
        self.account.description.is_some()
    }
}
