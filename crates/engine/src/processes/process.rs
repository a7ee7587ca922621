//! What is known of one process.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_broker::protocol::{self, MAX_ANCESTORS};
use unspool_perf::record::Task;
use unspool_runtimes::jit::is_dump_path;

use super::mappings::{Mapping, MappingKind};
use super::memory::Memory;
use super::mounts::MountView;
use super::runtimes::Runtimes;
use crate::files::Key;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Life {
    /// It has just executed a program, and may still have the old one's registers.
    Starting,
    #[default]
    Running,
    /// The main thread has exited, and we cannot tell when the last has.
    Leaderless,
    Exited,
}

/// What a child takes over from its parent.
#[derive(Clone, Default)]
pub(crate) struct Identity {
    /// The command line if that could be read, else the short name.
    pub name: Rc<[u8]>,
    /// Whether it, or the process that it was forked from, has chosen that name.
    pub is_renamed: bool,
    /// The user id that the sinks have for it.
    pub uid: Option<u32>,
    pub view: Option<Rc<MountView>>,
    /// Whether `/proc` was spared the question for its mounts, or for those that it has inherited.
    pub presumes_view: bool,
    /// Nearest first, then zeros.
    pub ancestors: [i32; MAX_ANCESTORS],
    /// BPF's number for the program that it was last seen to run.
    pub program: Option<u64>,
    /// Whether `/proc` has been asked for the above, which a child must do for itself.
    pub is_asked: bool,
}

#[derive(Default)]
pub(crate) struct Threads {
    /// How many are alive, if that is known.
    pub count: Option<u32>,
    pub names: FxHashMap<i32, Rc<[u8]>>,
    /// In a process older than the recording: those whose names have been asked for.
    pub asked: Option<FxHashSet<i32>>,
    /// When one last exited, unless one has been seen to run since.
    pub last_exit: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Birth {
    pub time: u64,
    pub parent: i32,
    pub has_executed: bool,
    /// Whether the sinks have told of it.
    pub is_told: bool,
}

#[derive(Default)]
pub(crate) struct Process {
    /// In a recording of intervals: the id of its cgroup, and until when that is believed.
    pub cgroup: (u64, u64),
    pub life: Life,
    pub identity: Identity,
    pub memory: Memory,
    pub threads: Threads,
    pub runtimes: Runtimes,
    /// None if it is older than the recording.
    pub birth: Option<Birth>,
    /// When an event last told of it, by our own clock, to within a batch.
    pub last_seen: u64,
}

impl Threads {
    fn one() -> Self {
        Self {
            count: Some(1),
            ..Self::default()
        }
    }

    #[inline]
    pub fn lacks_name_of(&self, tid: i32) -> bool {
        self.asked.as_ref().is_some_and(|it| !it.contains(&tid))
    }
}

impl Process {
    /// A process that was there before the recording.
    pub fn unknown(loss_epoch: u32) -> Self {
        let mut process = Self {
            memory: Memory::unknown(loss_epoch),
            ..Self::default()
        };
        process.threads.asked = Some(FxHashSet::default());
        process
    }

    pub fn fork(&self, own_pid: i32) -> Self {
        let mut identity = self.identity.clone();
        identity.ancestors.rotate_right(1);
        (identity.ancestors[0], identity.is_asked) = (own_pid, false);
        Self {
            identity,
            memory: self.memory.fork(),
            threads: Threads::one(),
            ..Self::default()
        }
    }

    pub fn exec(&mut self, name: &[u8], loss_epoch: u32) {
        let identity = &mut self.identity;
        (identity.name, identity.program) = (name.into(), None);
        (identity.is_renamed, identity.is_asked) = (false, false);
        (self.life, self.memory) = (Life::Starting, Memory::after_exec(loss_epoch));
        (self.threads, self.runtimes) = (Threads::one(), Runtimes::default());
        self.birth.iter_mut().for_each(|it| it.has_executed = true);
        self.cgroup = Default::default();
    }

    pub fn end_thread(&mut self, task: Task, time: u64) {
        let threads = &mut self.threads;
        threads.count = threads.count.map(|count| count.saturating_sub(1));
        threads.asked.as_mut().map(|it| it.remove(&task.tid));
        threads.names.remove(&task.tid);
        threads.last_exit = Some(time);
        if threads.count == Some(0) {
            // What stays is for the samples that the kernel takes while it clears up.
            let name = std::mem::take(&mut self.identity.name);
            (self.identity, self.threads, self.runtimes) = Default::default();
            (self.life, self.identity.name) = (Life::Exited, name);
            self.memory.clear();
        } else if task.pid == task.tid {
            self.life = Life::Leaderless;
        }
    }

    /// When it has ended, if only the silence since then tells that it has.
    pub fn unseen_end(&self) -> Option<u64> {
        let may_have_ended = self.life == Life::Leaderless && self.threads.count.is_none();
        self.threads.last_exit.filter(|_| may_have_ended)
    }

    pub fn map(&mut self, new: Mapping) {
        (self.runtimes.census.absent).take_if(|_| new.origin != MappingKind::Generated);
        if let Some(jit) = (self.runtimes.jit.as_ref()).filter(|_| is_dump_path(&new.path)) {
            let mut jit = jit.borrow_mut();
            (jit.has_sought_dump, jit.fresh_until) = (false, 0);
        }
        self.identity.is_asked &= !(self.identity.presumes_view && new.may_need_view());
        self.memory.map(new);
    }

    /// Has `/proc` asked again if it gave no sure answer a while before `time`, and says whether so.
    pub fn ask_again(&mut self, time: u64) -> bool {
        let is_due = self.memory.drop_doubtful(time);
        self.identity.is_asked &= !is_due || self.identity.view.is_some();
        is_due
    }

    #[inline]
    pub fn is_ready(&self, needs_mappings: bool, loss_epoch: u32) -> bool {
        self.identity.is_asked && (!needs_mappings || self.memory.is_current(loss_epoch))
    }

    /// The program's whole path, where the short name is that path's last part or the start of it.
    pub fn best_name(&self) -> &[u8] {
        let name = &self.identity.name;
        let is_named = |path: &&[u8]| {
            let last = path.rsplit(|&byte| byte == b'/').next();
            last.is_some_and(|last| last.starts_with(name))
        };
        let program = self.memory.program().map(|it| &*it.path);
        program.filter(is_named).unwrap_or(name)
    }

    pub fn key_for(&self, mapping: &Mapping) -> Key {
        match mapping.origin {
            MappingKind::Vdso => Key::Vdso {
                is_32_bit: mapping.end <= 1 << 32,
            },
            _ => Key::InView {
                inode: mapping.inode,
                generation: mapping.generation,
                build_id: mapping.build_id.clone(),
                path: Rc::clone(&mapping.path),
                view: self.identity.view.as_ref().map_or(0, |view| view.hash),
            },
        }
    }

    pub fn describe(&self, mapping: &Mapping, task: Task) -> protocol::MappingClaim {
        let ancestors = self.identity.ancestors.iter().copied();
        protocol::MappingClaim {
            tid: match self.life {
                Life::Leaderless => task.tid,
                _ => task.pid,
            },
            ancestors: ancestors.filter(|&pid| pid > 0).collect(),
            start: mapping.start,
            end: mapping.end,
            inode: mapping.inode,
            path: mapping.path.to_vec(),
        }
    }
}
