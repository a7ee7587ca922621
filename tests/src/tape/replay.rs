//! Running the unwinder, with the real broker, on rings that hold a tape.

use std::fs::File;
use std::io::{Read, Seek};

use nix::sys::eventfd::EventFd;
use unspool_broker::protocol::Channel;
use unspool_broker::{LANES, Owner, Scope, Server};
use unspool_capture::{Capture, Description};
use unspool_unwinder::{EventSet, KernelSymbols, Recorder, Setup};

use super::Tape;
use crate::ring::memory_file;

/// A recording that has been told to stop, with a whole tape still in its rings.
pub struct Replay {
    recorder: Recorder,
    output: File,
}

impl Replay {
    /// Sets it up. Each ring wraps around after `before_wrap` bytes.
    pub fn new(tape: &Tape, before_wrap: usize) -> Self {
        Self::with(tape, before_wrap, None)
    }

    /// Sets it up to bundle names, as `unspool record` does, with this list of the kernel's.
    pub fn naming(tape: &Tape, kallsyms: File) -> Self {
        Self::with(tape, 0, Some(kallsyms))
    }

    fn with(tape: &Tape, before_wrap: usize, kallsyms: Option<File>) -> Self {
        // The tape's processes are gone, and their pids may be others' by now.
        let server = Server::new(
            Scope::Processes {
                pids: Vec::new(),
                only_uid: None,
            },
            Owner::current(),
            false,
            unspool_broker::Program(crate::program("unspool-unwinder")),
        );
        let lane = |_| {
            let (ours, theirs) = Channel::pair().unwrap();
            server
                .spawn_lane(theirs, |breach| panic!("{breach}"))
                .unwrap();
            ours
        };
        let output = memory_file();
        let setup = Setup {
            arena: None,
            hints: None,
            awaits_exec: false,
            scans: Vec::new(),
            broker_knows_runtimes: true,
            sources: tape.sources(before_wrap),
            events: EventSet::default(),
            output: output.try_clone().unwrap().into(),
            stop: Some(EventFd::from_value(1).unwrap().into()),
            control: None,
            lanes: (0..LANES).map(lane).collect(),
            spool: kallsyms.is_some().then(memory_file),
            kallsyms: kallsyms.map(KernelSymbols::listed),
            description: Description::new(),
        };
        Self {
            recorder: Recorder::new(setup).unwrap(),
            output,
        }
    }

    /// Unwinds the whole tape on this thread.
    pub fn run(&mut self) {
        self.recorder.run().unwrap();
    }

    /// What [`Self::run`] wrote.
    pub fn capture(mut self) -> Capture {
        let mut bytes = Vec::new();
        self.output
            .rewind()
            .and_then(|()| self.output.read_to_end(&mut bytes))
            .unwrap();
        Capture::from_bytes(bytes).unwrap()
    }
}
