use std::sync::Arc;
use std::time::{Duration, SystemTime};

use unspool_capture::StackEnds;
use unspool_symbolize::{Function, FunctionKind, NameOptions, Names, ProcessId, SourceFrame};

use crate::sample::{StackSample, WaitCause};
use crate::trie::{ROOT, TrieNode};
use crate::{Amount, Summary, base_name};

/// A thread, for as long as it and its process kept their names and their cgroup.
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
    /// The path of its cgroup, or nothing.
    pub cgroup: String,
    pub(crate) process_id: ProcessId,
}

/// A mapped file.
#[derive(Clone)]
pub(crate) struct Library {
    pub path: String,
    pub build_id: String,
    /// Its number in the capture's index.
    pub module: u32,
}

/// A place in the code.
#[derive(Clone, Copy, Default)]
pub(crate) struct CodeSite {
    pub library: Option<u32>,
    /// In its library, or else its address.
    pub offset: u64,
    pub in_kernel: bool,
    pub is_return: bool,
}

/// What the keys of stacks stand for. All selections from one profile share it.
#[derive(Clone, Default)]
pub(crate) struct CodeTable {
    pub names: Names,
    /// A program's label and, for cut-off stacks, the reason's.
    pub roots: Vec<Vec<SourceFrame>>,
    pub sites: Vec<CodeSite>,
    pub libraries: Vec<Library>,
    pub causes: Vec<WaitCause>,
    /// The way to source and machine code.
    pub options: NameOptions,
}

/// Weighted samples with named stacks.
pub struct Profile {
    /// The threads that have samples.
    pub threads: Vec<Thread>,
    /// Sums, their unit, and what is missing.
    pub summary: Summary,
    /// When its times count from.
    pub started: Option<SystemTime>,
    pub(crate) samples: Vec<StackSample>,
    /// The keys of the root's children index the code's roots; all others are sites.
    pub(crate) stacks: Vec<TrieNode>,
    pub(crate) code: Arc<CodeTable>,
}

impl Profile {
    /// The functions, files and lines.
    pub fn names(&self) -> &Names {
        &self.code.names
    }

    /// A function by its number.
    pub fn function(&self, number: u32) -> &Function {
        &self.names().functions[number as usize]
    }

    /// The last part of the path of a function's file.
    pub fn library_name(&self, function: u32) -> &str {
        base_name(self.names().text(self.function(function).library))
    }

    pub(crate) fn since_1970(&self) -> Duration {
        let since = |it: SystemTime| it.duration_since(SystemTime::UNIX_EPOCH).ok();
        self.started.and_then(since).unwrap_or_default()
    }

    /// The label that says why the stacks of a root are cut off, if they are.
    pub(crate) fn cut_off_reason(&self, root: u32) -> Option<&SourceFrame> {
        self.code.roots[root as usize].get(1)
    }

    /// A sentence on why a library has no source lines, if they were sought.
    pub fn why_no_lines(&self, library: u32) -> Option<String> {
        let why = self.names().no_lines.get(&library)?;
        Some(format!("{} {why}", self.names().text(library)))
    }

    /// The samples in user code whose line is not known, by library, the most first.
    pub fn without_line(&self) -> Vec<(u32, Amount)> {
        let mut amounts = std::collections::BTreeMap::<u32, Amount>::new();
        for sample in &self.samples {
            let frame = self.frames(sample.stack).last().filter(|it| it.line == 0);
            let function = frame.map(|it| self.function(it.function));
            if let Some(function) = function.filter(|it| it.kind == FunctionKind::User) {
                *amounts.entry(function.library).or_default() += sample.amount();
            }
        }
        let mut amounts = Vec::from_iter(amounts);
        amounts.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
        amounts
    }

    /// What each of the threads has.
    pub fn by_thread(&self) -> Vec<Amount> {
        let mut amounts = vec![Amount::default(); self.threads.len()];
        for sample in &self.samples {
            amounts[sample.thread as usize] += sample.amount();
        }
        amounts
    }

    /// Whether all samples weigh the same, so that counting them gives the right shares.
    pub(crate) fn is_uniform(&self) -> bool {
        self.samples.is_sorted_by(|a, b| a.weight == b.weight)
    }

    /// For each site, whether any stack goes through it.
    pub(crate) fn used_sites(&self) -> Vec<bool> {
        let mut used = vec![false; self.code.sites.len()];
        let frames = self.stacks.iter().filter(|node| node.parent != ROOT);
        frames.for_each(|node| used[node.key as usize] = true);
        used
    }

    pub(crate) fn site_of(&self, node: u32) -> Option<&CodeSite> {
        let TrieNode { parent, key } = self.stacks[node as usize];
        (parent != ROOT).then(|| &self.code.sites[key as usize])
    }

    /// Every frame that some stack has.
    pub(crate) fn distinct_frames(&self) -> Vec<SourceFrame> {
        let sites = (0..).zip(self.used_sites()).filter(|it| it.1);
        let frames = sites.flat_map(|(site, _)| self.names().at(site));
        Vec::from_iter(frames.chain(self.code.roots.iter().flatten()).copied())
    }

    /// Brings the summary's sums in line with the samples.
    pub(crate) fn sum_up(&mut self) {
        self.summary.total = self.samples.iter().map(StackSample::amount).sum();
        let (mut kept, mut weighed) = (StackEnds::default(), StackEnds::default());
        for sample in &self.samples {
            kept.add_many(sample.end, sample.amount().samples);
            weighed.add_many(sample.end, sample.weight);
        }
        let by_weight = self.summary.account.is_wall() || self.summary.account.is_estimate();
        self.summary.kept = kept;
        self.summary.telling = if by_weight { weighed } else { kept };
    }

    /// The frames that a node of `stacks` stands for, outermost first.
    pub(crate) fn frames(&self, node: u32) -> &[SourceFrame] {
        match self.stacks[node as usize] {
            TrieNode { parent: ROOT, key } => &self.code.roots[key as usize],
            TrieNode { key, .. } => self.names().at(key),
        }
    }
}
