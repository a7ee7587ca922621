//! Which programs ran without the library, and why.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use unspool_capture::{Lack, Shortfall};

use crate::engine::Engine;
use crate::processes::MappingKind;

/// The most programs that are told of.
const MAX_PROGRAMS: usize = 12;

#[derive(Default)]
pub(super) struct Coverage {
    /// The processes that have executed a program, and not yet said hello or that they have their own `malloc`.
    silent: FxHashSet<i32>,
    has_own_malloc: FxHashSet<i32>,
    absent: BTreeMap<(Lack, String), u64>,
}

impl Coverage {
    pub fn exec(&mut self, engine: &Engine, pid: i32) {
        self.leave(engine, pid);
        self.silent.insert(pid);
    }

    pub fn hello(&mut self, pid: i32, has_own_malloc: bool) {
        self.silent.remove(&pid);
        if has_own_malloc {
            self.has_own_malloc.insert(pid);
        } else {
            // It has turned out to pass its calls on.
            self.has_own_malloc.remove(&pid);
        }
    }

    /// Call it while the process table still knows the process's program.
    pub fn leave(&mut self, engine: &Engine, pid: i32) {
        let (is_silent, has_own_malloc) =
            (self.silent.remove(&pid), self.has_own_malloc.remove(&pid));
        let Some(process) = engine.process(pid).filter(|_| is_silent || has_own_malloc) else {
            return;
        };
        let has_loader = process
            .memory
            .mappings()
            .all()
            .any(|it| it.origin == MappingKind::File);
        let program = process.memory.program();
        let lack = match (has_own_malloc, has_loader, program) {
            (true, ..) => Lack::OwnAllocator,
            (_, true, _) => Lack::NotPreloaded,
            // The kernel takes its events from a program that gains privilege, before it maps it.
            (.., None) => Lack::Privileged,
            _ => Lack::StaticProgram,
        };
        let path = program.map_or(&process.identity.name, |it| &it.path);
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let mut key = (lack, String::from_utf8_lossy(name).into_owned());
        if self.absent.len() >= MAX_PROGRAMS && !self.absent.contains_key(&key) {
            key.1 = "other programs".into();
        }
        *self.absent.entry(key).or_default() += 1;
    }

    /// `strays` were forked into another PID namespace.
    pub fn close(&mut self, engine: &Engine, strays: u64) -> Vec<Shortfall> {
        for pid in Vec::from_iter(self.silent.union(&self.has_own_malloc).copied()) {
            self.leave(engine, pid);
        }
        let strays = (strays > 0)
            .then(|| Shortfall::new(Lack::NotPreloaded, strays, "a container's children"));
        let absent = self
            .absent
            .iter()
            .map(|((lack, name), &count)| Shortfall::new(*lack, count, name));
        absent.chain(strays).collect()
    }
}
