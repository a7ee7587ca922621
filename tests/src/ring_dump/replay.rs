//! Running the engine, offline, on rings that hold a dump.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use unspool_broker::{FileServer, Requester, Scope, UnwinderProgram};
use unspool_capture::{Capture, Description};
use unspool_engine::{KernelSymbols, Lifecycle, Offline, Opener, Setup};

use super::RingDump;
use crate::ring::memory_file;

/// A recording with a whole dump still in its rings.
pub struct Replay {
    recording: Lifecycle,
    output: File,
}

impl Replay {
    /// Sets it up. Each ring wraps around after `before_wrap` bytes.
    pub fn new(dump: &RingDump, before_wrap: usize) -> Self {
        Self::of(Setup {
            rings: dump.sources(before_wrap),
            description: Description::new(),
            ..Setup::default()
        })
    }

    /// Sets it up to bundle names, as `unspool record` does, with this list of the kernel's.
    pub fn naming(dump: &RingDump, kallsyms: File) -> Self {
        Self::of(Setup {
            rings: dump.sources(0),
            description: Description::new(),
            spool: Some(memory_file()),
            kallsyms: Some(KernelSymbols::listed(kallsyms)),
            ..Setup::default()
        })
    }

    /// Files are opened by their paths. The processes are gone, and their pids may be others' by now.
    pub fn of(setup: Setup) -> Self {
        Self::with(broker_for(Vec::new()), setup)
    }

    /// Sets it up to get its files from `opener`.
    pub fn with(opener: impl Opener + 'static, mut setup: Setup) -> Self {
        let output = memory_file();
        let host = Offline {
            opener,
            output: output.try_clone().unwrap(),
        };
        setup.vdso = unspool_sys::runtime::vdso().map(crate::ring::file_holding);
        Self {
            recording: Lifecycle::new(setup, Box::new(host)).unwrap(),
            output,
        }
    }

    /// Unwinds the whole dump on this thread.
    pub fn run(&mut self) {
        self.recording.run().unwrap();
    }

    /// What [`Self::run`] wrote.
    pub fn capture(mut self) -> Capture {
        let mut bytes = Vec::new();
        self.output.rewind().unwrap();
        self.output.read_to_end(&mut bytes).unwrap();
        Capture::from_bytes(bytes).unwrap()
    }
}

/// The broker's rules for these processes and their descendants.
pub(crate) fn broker_for(pids: Vec<i32>) -> Arc<FileServer> {
    let scope = Scope::Processes {
        pids,
        only_uid: None,
    };
    FileServer::new(scope, Requester::current(), false, UnwinderProgram::this())
}
