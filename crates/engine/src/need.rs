//! What must be fetched before an event can be handled.

use unspool_perf::record::Task;

use crate::files::FileId;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Want {
    /// The process's name, mounts or mappings.
    Process,
    ThreadName,
    /// The file of the mapping that holds this address.
    Placement(u64),
    /// A debug file for the file that is mapped at this address.
    DebugFile(FileId, u64),
    /// A chunk of a file's code.
    Code(FileId, u64),
    /// What the process's runtime with this number needs.
    Query(usize),
    /// Which runtimes the process has no file of.
    Census,
    /// A look at the files in which JITs describe their code.
    JitFiles,
    /// The path of the cgroup with this id.
    Cgroup(u64),
    /// The cgroup of a process whose sample does not tell it.
    OwnCgroup,
}

/// A want, with the thread and the time of the event that has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Need {
    pub want: Want,
    pub task: Task,
    pub time: u64,
}
