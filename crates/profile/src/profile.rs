use std::time::SystemTime;

use unspool_symbols::{Frame, Function, Kind, Names, ProcessId};

use crate::Summary;
use crate::trie::{Node, ROOT};

/// A thread, for as long as it and its process kept their names.
#[derive(Clone, Debug)]
pub struct Thread {
    /// The process's id.
    pub pid: i32,
    /// The thread's id.
    pub tid: i32,
    /// The program's short name.
    pub process: String,
    /// The thread's name, or else the program's.
    pub name: String,
    pub(crate) process_id: ProcessId,
}

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// Nanoseconds from the start of the recording.
    pub time: u64,
    pub thread: u32,
    /// The node of its innermost frame.
    pub stack: u32,
}

/// A mapped file.
pub(crate) struct Library {
    pub path: String,
    pub build_id: String,
}

/// The samples of a capture, with names.
pub struct Profile {
    /// The functions, files and lines.
    pub names: Names,
    /// The threads that have samples.
    pub threads: Vec<Thread>,
    /// Counts and losses.
    pub summary: Summary,
    pub(crate) started: Option<SystemTime>,
    pub(crate) samples: Vec<Sample>,
    /// The keys of the root's children index `roots`; all others are sites.
    pub(crate) stacks: Vec<Node>,
    /// A program's label and, for cut-off stacks, the reason's.
    pub(crate) roots: Vec<Vec<Frame>>,
    /// Each site's library, if it is in one, and its offset or address.
    pub(crate) sites: Vec<(Option<u32>, u64)>,
    pub(crate) libraries: Vec<Library>,
}

impl Profile {
    /// A function by its number.
    pub fn function(&self, number: u32) -> &Function {
        &self.names.functions[number as usize]
    }

    /// The last part of the path of a function's file.
    pub fn library_name(&self, function: u32) -> &str {
        let path = self.names.text(self.function(function).library);
        path.rsplit('/').next().unwrap_or_default()
    }

    /// How many samples were in user code whose line is not known.
    pub fn samples_without_line(&self) -> u64 {
        let lacks_line =
            |frame: &Frame| frame.line == 0 && self.function(frame.function).kind == Kind::User;
        let innermost = self
            .samples
            .iter()
            .filter_map(|it| self.frames(it.stack).last());
        innermost.filter(|frame| lacks_line(frame)).count() as u64
    }

    /// How many samples each of the threads has.
    pub fn samples_by_thread(&self) -> Vec<u64> {
        let mut counts = vec![0; self.threads.len()];
        self.samples
            .iter()
            .for_each(|sample| counts[sample.thread as usize] += 1);
        counts
    }

    /// The frames that a node of `stacks` stands for, outermost first.
    pub(crate) fn frames(&self, node: u32) -> &[Frame] {
        match self.stacks[node as usize] {
            Node { parent: ROOT, key } => &self.roots[key as usize],
            Node { key, .. } => self.names.at(key),
        }
    }

    /// Nanoseconds between samples, if the capture says.
    pub(crate) fn interval(&self) -> Option<u64> {
        1_000_000_000_u64.checked_div(self.summary.frequency?.into())
    }
}
