//! What a runtime's module provides.

use std::os::unix::fs::FileExt;

use unspool_bpf::probe::Probe;

use crate::exports::Exports;
use crate::session::Session;

/// One implementation of a language.
pub struct Runtime {
    /// Its part of the BPF programs.
    pub probe: Probe,
    /// A way to start sessions, if this ELF file is the runtime's.
    pub recognise: fn(&Exports<'_>) -> Option<Starter>,
    /// The name of its file, if that must be known before generated code can be walked.
    pub library: Option<&'static str>,
    /// The extension of the source files that its sessions ask for. The broker gives no others.
    pub sources: Option<&'static str>,
    /// Set if its sessions ask an inspector.
    pub inspect: Option<Inspect>,
}

/// Starts a session with a process, given what that adds to the addresses of the runtime's file.
pub type Starter = Box<dyn Fn(u64) -> Box<dyn Session> + Send>;

/// Starts an inspector if the file is the runtime's. The number is as for a [`Starter`].
pub type Inspect = fn(&Exports<'_>, u64, &dyn FileExt) -> Option<Box<dyn Inspector>>;

/// What reads the memory of one process, in a process of its own.
pub trait Inspector {
    /// Answers a session's question.
    fn answer(&mut self, memory: &dyn FileExt, question: &[u8]) -> Option<Vec<u8>>;

    /// Reads what may be asked for when the process is gone, and says whether to do so again later.
    fn prepare(&mut self, memory: &dyn FileExt) -> bool;
}

/// The longest answer of an [`Inspector`].
pub const MAX_ANSWER: usize = 128 << 10;
