//! What both ways have in common.

use unspool_capture::Stamp;
use unspool_runtimes::Catalog;

use crate::processes::{ProcessChange, ProcessTable};
use crate::sinks::buffer::Buffer;

pub(crate) trait TaskSink {
    /// Whether it tells of command lines, users and mounts. If not, a process's records mostly say
    /// enough, and `/proc` is spared.
    fn wants_details(&self) -> bool;

    fn change(&mut self, out: &mut Buffer, stamp: Stamp, change: ProcessChange<'_>);

    /// Writes what must come before a sample of this thread, with these frames of the user's.
    fn sample(
        &mut self,
        out: &mut Buffer,
        thread: (Stamp, i32),
        cgroup: u64,
        frames: &[u64],
        table: &mut ProcessTable,
        catalog: &mut Catalog,
    );

    fn end_interval(&mut self, _out: &mut Buffer, _stamp: Stamp, _catalog: &Catalog) {}
}
