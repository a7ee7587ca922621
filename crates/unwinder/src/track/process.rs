//! What is known of one process.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use unspool_broker::protocol::{self, MAX_ANCESTORS};
use unspool_perf::record::Task;
use unspool_runtimes::jit::is_dump_path;
use unspool_runtimes::python::Specifics;
use unspool_unwind::SpaceKey;

use super::guests::{Guest, SharedJit};
use super::mappings::{Mapping, Mappings, Origin};
use super::spans::Span;
use crate::files::{FileId, Key};
use crate::names::Hit;

/// A process's mounts.
pub(crate) struct View {
    pub mountinfo: Vec<u8>,
    pub hash: u64,
}

impl View {
    pub fn new(mountinfo: Vec<u8>) -> Self {
        Self {
            hash: FxBuildHasher.hash_one(&mountinfo),
            mountinfo,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    File(FileId),
    Generated,
    Unavailable,
    /// Unavailable for now, because the file is slow to come.
    Overdue,
}

impl Content {
    #[inline]
    pub fn file(self) -> Option<FileId> {
        match self {
            Self::File(id) => Some(id),
            _ => None,
        }
    }
}

/// A mapping that a sample has touched: its file has been sought, and its MAP frame written.
pub(crate) struct Placement {
    pub range: Range<u64>,
    pub offset: u64,
    pub content: Content,
    /// Its number among the notes for `__symbols__`.
    pub note: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    /// It has just executed a program, and may still have the old one's registers.
    Starting,
    Running,
    /// The main thread has exited, and we cannot tell when the last has.
    Leaderless,
    Exited,
}

pub(crate) struct Process {
    pub mappings: Mappings,
    /// Whether records have told of all the mappings, or `/proc` has been asked for the rest.
    pub mappings_known: bool,
    /// The time of the record for which `/proc` gave no sure answer. It is asked again if the
    /// process runs on.
    pub doubted_since: Option<u64>,
    /// The loss epoch in which the mappings were last right.
    pub loss_epoch: u32,
    /// Whether mappings had to be forgotten because records were lost.
    pub lost_mappings: bool,
    /// In order. Every new frame is looked up here, and most additions are at one end.
    pub placements: VecDeque<Placement>,
    /// The walker's and the notes' numbers for the placements, as long as none is taken away.
    pub key: SpaceKey,
    pub layout: Option<u64>,
    /// The command line if that could be read, else the short name.
    pub name: Rc<[u8]>,
    /// Whether it, or the process that it was forked from, has chosen that name.
    pub is_renamed: bool,
    /// The user id that the capture has for it.
    pub uid: Option<u32>,
    pub view: Option<Rc<View>>,
    /// Whether the capture has its name and mounts.
    pub introduced: bool,
    /// Whether `/proc` was spared the question for its mounts, or for those that it has inherited.
    pub presumes_view: bool,
    /// Nearest first, then zeros.
    pub ancestors: [i32; MAX_ANCESTORS],
    /// Live threads, if the count is known.
    pub threads: Option<u32>,
    /// The threads whose names the capture has, in a process older than the recording.
    pub named_threads: Option<FxHashSet<i32>>,
    pub life: Life,
    /// BPF's number for the program that it was last seen to run.
    pub program: Option<u64>,
    /// Whether it has executed a program, and the next file to be mapped is that one.
    pub awaits_program: bool,
    /// When a record last told of it, by our own clock, to within a batch.
    pub last_seen: u64,
    /// When a thread last exited, unless one has been seen to run since.
    pub last_exit: Option<u64>,
    /// When it was forked, unless it has executed a program since.
    pub forked_at: Option<u64>,
    pub thread_names: FxHashMap<i32, Rc<[u8]>>,
    /// In a recording in intervals: the time and the parent of a fork that no interval has yet.
    pub untold_fork: Option<(u64, i32)>,
    pub guests: Vec<Guest>,
    /// Where its C library has said that they are.
    pub specifics: Option<Specifics>,
    /// Set once a stack has gone through generated code.
    pub jit: Option<SharedJit>,
}

impl Process {
    /// A process that was there before the recording.
    pub fn unknown(loss_epoch: u32) -> Self {
        Self {
            mappings: Mappings::default(),
            mappings_known: false,
            doubted_since: None,
            loss_epoch,
            lost_mappings: false,
            placements: VecDeque::new(),
            key: SpaceKey::default(),
            layout: None,
            name: Rc::default(),
            is_renamed: false,
            uid: None,
            view: None,
            introduced: false,
            presumes_view: false,
            ancestors: [0; MAX_ANCESTORS],
            threads: None,
            named_threads: Some(FxHashSet::default()),
            life: Life::Running,
            program: None,
            awaits_program: false,
            last_seen: 0,
            last_exit: None,
            forked_at: None,
            thread_names: FxHashMap::default(),
            untold_fork: None,
            guests: Vec::new(),
            specifics: None,
            jit: None,
        }
    }

    pub fn fork(&self, own_pid: i32) -> Self {
        let mut ancestors = self.ancestors;
        ancestors.rotate_right(1);
        ancestors[0] = own_pid;
        Self {
            mappings: self.mappings.clone(),
            // A child may outlive a parent whose mappings could not be read.
            mappings_known: self.mappings_known && self.doubted_since.is_none(),
            lost_mappings: self.lost_mappings,
            name: Rc::clone(&self.name),
            is_renamed: self.is_renamed,
            uid: self.uid,
            view: self.view.clone(),
            presumes_view: self.presumes_view,
            program: self.program,
            ancestors,
            threads: Some(1),
            named_threads: None,
            last_seen: self.last_seen,
            ..Self::unknown(self.loss_epoch)
        }
    }

    /// Has `/proc` asked again for what it did not tell.
    pub fn ask_again(&mut self) {
        (self.doubted_since, self.mappings_known) = (None, false);
        self.introduced &= self.view.is_some();
    }

    pub fn exec(&mut self, name: &[u8], loss_epoch: u32) {
        *self = Self {
            mappings_known: true,
            name: name.into(),
            uid: self.uid,
            view: self.view.take(),
            presumes_view: self.presumes_view,
            ancestors: self.ancestors,
            threads: Some(1),
            named_threads: None,
            life: Life::Starting,
            awaits_program: true,
            untold_fork: self.untold_fork,
            last_seen: self.last_seen,
            ..Self::unknown(loss_epoch)
        };
    }

    pub fn map(&mut self, mut new: Mapping) {
        if let Some(jit) = self.jit.as_ref().filter(|_| is_dump_path(&new.path)) {
            let mut jit = jit.borrow_mut();
            (jit.has_sought_dump, jit.fresh_until) = (false, 0);
        }
        if new.origin == Origin::Generated {
            // Compilers flip the protection of their code all the time. And anonymous memory in
            // the middle of the program is its own code, moved onto huge pages.
            let changes_nothing = |old: &Mapping| {
                matches!(old.origin, Origin::Generated | Origin::Program) && new.end <= old.end
            };
            if self.mappings.at(new.start).is_some_and(changes_nothing) {
                return;
            }
            // A library may have been moved like that too, or closed. Only `/proc` can tell.
            let mut old = self.mappings.within(&new.range());
            self.mappings_known &= old.all(|old| old.origin == Origin::Generated);
        } else if new.origin == Origin::File && std::mem::take(&mut self.awaits_program) {
            new.origin = Origin::Program;
        }
        self.introduced &= !(self.presumes_view && new.may_need_view());
        self.unplace(&new.range());
        self.mappings.insert(new);
    }

    pub fn unplace(&mut self, range: &Range<u64>) {
        let first = self
            .placements
            .partition_point(|it| it.range.end <= range.start);
        let end = self
            .placements
            .partition_point(|it| it.range.start < range.end);
        if first < end {
            self.placements.drain(first..end);
            (self.key, self.layout) = (SpaceKey::default(), None);
        }
    }

    /// Has the files that were slow to come sought again.
    pub fn unplace_overdue(&mut self) {
        let before = self.placements.len();
        self.placements
            .retain(|placement| placement.content != Content::Overdue);
        if self.placements.len() < before {
            (self.key, self.layout) = (SpaceKey::default(), None);
        }
    }

    pub fn place(&mut self, placement: Placement) {
        self.unplace(&placement.range);
        let index = self
            .placements
            .partition_point(|it| it.range.start < placement.range.start);
        self.placements.insert(index, placement);
    }

    #[inline]
    pub fn placement_at(&self, address: u64) -> Option<&Placement> {
        let index = self
            .placements
            .partition_point(|it| it.range.end <= address);
        self.placements
            .get(index)
            .filter(|it| it.range.start <= address)
    }

    #[inline]
    pub fn hit_at(&self, address: u64) -> Option<Hit> {
        let placement = self.placement_at(address)?;
        let distance = address - placement.range.start;
        Some(Hit {
            placement: placement.note,
            distance,
            file: placement.content.file(),
            offset: placement.offset.wrapping_add(distance),
        })
    }

    /// The program's whole path, where the short name is that path's last part or the start of it.
    pub fn best_name(&self) -> &[u8] {
        let program = self
            .mappings
            .all()
            .find(|mapping| mapping.origin == Origin::Program);
        let is_named = |path: &&[u8]| {
            path.rsplit(|&byte| byte == b'/')
                .next()
                .is_some_and(|last| last.starts_with(&self.name))
        };
        program
            .map(|program| &*program.path)
            .filter(is_named)
            .unwrap_or(&self.name)
    }

    pub fn key_for(&self, mapping: &Mapping) -> Key {
        match mapping.origin {
            Origin::Vdso => Key::Vdso {
                is_32_bit: mapping.end <= 1 << 32,
            },
            _ => Key::InView {
                inode: mapping.inode,
                generation: mapping.generation,
                build_id: mapping.build_id.clone(),
                path: Rc::clone(&mapping.path),
                view: self.view.as_ref().map_or(0, |view| view.hash),
            },
        }
    }

    pub fn describe(&self, mapping: &Mapping, task: Task) -> protocol::Mapping {
        protocol::Mapping {
            tid: if self.life == Life::Leaderless {
                task.tid
            } else {
                task.pid
            },
            ancestors: self
                .ancestors
                .iter()
                .copied()
                .filter(|&pid| pid > 0)
                .collect(),
            start: mapping.start,
            end: mapping.end,
            inode: mapping.inode,
            path: mapping.path.to_vec(),
        }
    }
}
