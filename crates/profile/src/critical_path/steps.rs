//! What is kept of a path beside its samples.

use unspool_capture::Awaited;

/// All that one process has on the path. If that has only one process, its threads are the steps.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The process.
    pub pid: i32,
    /// The thread, if the steps are threads.
    pub tid: Option<i32>,
    /// Its program and that one's file, such as `cc1 parser.c`, or the thread's name.
    pub label: String,
    /// When the longest part of it began, in nanoseconds from the start of the recording.
    pub start: u64,
    /// Its nanoseconds on the path.
    pub length: u64,
    /// Those in which it waited for a CPU.
    pub runnable: u64,
    /// Those in which it waited for something that was not recorded, by [`Awaited::ALL`].
    pub blocked: [u64; Awaited::ALL.len()],
    /// The CPU time of all that was recorded, in the same stretches.
    pub cpu_time: u64,
    pub(super) longest: u64,
}

/// The path, which has no gaps.
#[derive(Clone, Debug, Default)]
pub struct CriticalPath {
    /// Its nanoseconds.
    pub length: u64,
    /// In the order of their starts.
    pub steps: Vec<Step>,
    /// How many CPUs the recorded threads used, in equal parts of it.
    pub cpus: Vec<f64>,
}
