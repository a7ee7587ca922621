//! The runtimes in one process, and the code that its JITs have made.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use unspool_bpf::hints::{RuntimeSet, Specifics};
use unspool_runtimes::jit::{Dump, JitCode};
use unspool_runtimes::{Query, Session};

use crate::files::FileId;
use crate::need::Want;

/// The most runtimes that are followed in one process.
pub(crate) const MAX_INSTANCES: usize = 4;
/// A file is opened, only to see whether it is a runtime's, for so many samples that were probed.
const SAMPLES_PER_FILE: usize = 256;

#[derive(Default)]
pub(crate) struct Runtimes {
    pub instances: Vec<Instance>,
    /// Where the C library has said that it keeps each thread's values.
    pub specifics: Option<Specifics>,
    /// Set once a stack has gone through generated code.
    pub jit: Option<SharedJit>,
    /// Those that have an instance.
    pub met: RuntimeSet,
    pub census: Census,
}

/// Which runtimes a process has no file of, for as long as its samples have one stamp.
#[derive(Default)]
pub(crate) struct Census {
    stamp: u64,
    samples: usize,
    /// None until all its files have been looked at.
    pub absent: Option<RuntimeSet>,
}

impl Census {
    /// Counts a sample, and says whether it now pays to open the files that no stack has gone through.
    #[inline]
    pub fn is_due(&mut self, stamp: u64, unopened: impl FnOnce() -> usize) -> bool {
        if stamp != self.stamp {
            *self = Self {
                stamp,
                ..Self::default()
            };
        }
        self.samples += 1;
        self.absent.is_none()
            && self.samples.is_multiple_of(SAMPLES_PER_FILE)
            && unopened() <= self.samples / SAMPLES_PER_FILE
    }
}

pub(crate) struct Instance {
    pub session: Box<dyn Session>,
    /// What it has just asked for.
    pub query: Option<Query>,
    /// Its file, and an address of that file's code.
    pub file: FileId,
    pub address: u64,
    /// The socket of its inspector, once that has been asked for.
    pub inspector: Option<Option<Arc<File>>>,
}

impl Instance {
    /// Keeps a query for the fetcher. `index` is this instance's.
    #[cold]
    pub fn wants(&mut self, query: Query, index: usize) -> Want {
        self.query = Some(query);
        Want::Query(index)
    }
}

/// It outlives its process until the names have been written.
pub(crate) type SharedJit = Rc<RefCell<Jit>>;

#[derive(Default)]
pub(crate) struct Jit {
    pub pid: i32,
    pub code: JitCode,
    pub dump: Option<OpenDump>,
    pub map: Option<Arc<File>>,
    /// A sample that is later than this has the files looked at again.
    pub fresh_until: u64,
    /// When the map was last sought, and whether the mappings have been searched for a dump.
    pub sought_map: u64,
    pub has_sought_dump: bool,
}

#[derive(Clone)]
pub(crate) struct OpenDump {
    pub reader: Arc<Mutex<(File, Dump)>>,
    /// If it is a parent's dump, what came after the fork is not this process's.
    pub until: u64,
}
