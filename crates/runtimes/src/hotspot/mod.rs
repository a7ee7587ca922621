//! HotSpot 17 to 21 on x86-64.
//!
//! Its compiled code has no unwind tables, and its names are in its heap. So an inspector reads the
//! JVM's memory in a process of its own, and answers only [questions](talk::Question) about code.
//!
//! An address on a stack may mean something else by the time that it is asked about. BPF's [notes]
//! say what it meant. Without them, an answer counts only where [collections] show that it held.

mod answers;
mod code_cache;
mod collections;
mod frozen;
mod inspector;
mod interpreter;
mod methods;
mod naming;
mod nmethod;
mod notes;
mod session;
mod stream;
mod structs;
mod stubs;
mod talk;
mod waiting;

use std::os::unix::fs::FileExt;

use crate::{Exports, Inspector, Runtime, Starter};

pub(crate) struct HotSpot;

const LIBRARY: &str = "libjvm.so";

impl Runtime for HotSpot {
    fn recognise(&self, file: &Exports<'_>) -> Option<Starter> {
        file.find(structs::FIELDS)?;
        Some(Box::new(|_| Box::new(session::Jvm::default())))
    }

    fn library(&self) -> Option<&'static str> {
        Some(LIBRARY)
    }

    /// With these, the compilers note for every instruction what they have inlined.
    fn environment(&self) -> Option<(&'static str, &'static str)> {
        let flags = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
        cfg!(target_arch = "x86_64").then_some(("JAVA_TOOL_OPTIONS", flags))
    }

    fn inspect(
        &self,
        library: &Exports<'_>,
        bias: u64,
        memory: &dyn FileExt,
    ) -> Option<Box<dyn Inspector>> {
        let memory = structs::Memory(memory);
        let tables = structs::Tables::read(library, bias, memory)?;
        Some(Box::new(inspector::Jvm::new(&tables, memory)))
    }

    fn is_own(&self, file_name: &str, _function: &str) -> bool {
        file_name == LIBRARY
    }

    fn is_plumbing(&self, _function: &str, leads_to_language: bool) -> bool {
        leads_to_language
    }
}
