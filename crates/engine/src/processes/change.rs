//! What the process table tells the sinks.

use unspool_capture::Map;
use unspool_perf::record::Task;

/// News of the process or the thread whose id is in the stamp that comes with it.
pub(crate) enum ProcessChange<'a> {
    /// It has made this task.
    Forked(Task),
    /// The kernel has this name for the process.
    Renamed(&'a [u8]),
    ThreadNamed(&'a [u8]),
    Described(Details<'a>),
    /// A stack has gone through this mapping for the first time.
    Placed(&'a Map<'a>),
    /// Its last thread has ended.
    Exited,
}

/// What `/proc` has said of a process.
pub(crate) struct Details<'a> {
    pub command: &'a [u8],
    /// The name that it has given itself.
    pub chosen_name: Option<&'a [u8]>,
    /// Unless it is that of its parent.
    pub uid: Option<u32>,
    /// Its pid in a PID namespace of its own.
    pub inner_pid: Option<i32>,
    pub mountinfo: Option<&'a [u8]>,
}
