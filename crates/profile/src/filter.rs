//! Selecting from a profile.

use std::convert::Infallible;
use std::str::FromStr;
use std::time::Duration;

use unspool_symbols::{COMM_LEN, Numbered};

use crate::profile::{Profile, Sample, Thread};
use crate::trie::{Node, ROOT, TooManyStacks, Trie, path};

/// A process or a thread, by its id or its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(String);

impl FromStr for Selector {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned()))
    }
}

/// Which samples and frames to keep. The default keeps all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Keep only these processes, if there are any.
    pub processes: Vec<Selector>,
    /// Keep only these threads, if there are any.
    pub threads: Vec<Selector>,
    /// Drop samples before this time from the start of the recording.
    pub from: Option<Duration>,
    /// Drop samples at and after this time from the start of the recording.
    pub to: Option<Duration>,
    /// Drop kernel frames, and the samples that have no others.
    pub no_kernel: bool,
}

impl Filter {
    fn keeps_time(&self, since_start: u64) -> bool {
        let time = Duration::from_nanos(since_start);
        self.from.is_none_or(|from| from <= time) && self.to.is_none_or(|to| time < to)
    }

    fn keeps_thread(&self, thread: &Thread) -> bool {
        selects(&self.processes, thread.pid, &thread.process)
            && selects(&self.threads, thread.tid, &thread.name)
    }
}

fn selects(selectors: &[Selector], id: i32, name: &str) -> bool {
    let is_it = |Selector(text): &Selector| {
        text == name || text.parse() == Ok(id) || name.len() == COMM_LEN && text.starts_with(name)
    };
    selectors.is_empty() || selectors.iter().any(is_it)
}

impl Profile {
    /// The part of this profile that passes `filter`. It shares the names, and reads nothing again.
    pub fn select(&self, filter: &Filter) -> Result<Self, TooManyStacks> {
        let is_kept: Vec<_> = self
            .threads
            .iter()
            .map(|it| filter.keeps_thread(it))
            .collect();
        let (mut trie, mut threads, mut samples) = (Trie::new(), Numbered::default(), Vec::new());
        // Each node's place in the new tree, and whether any frame is left of its stack.
        let mut moved = vec![None; self.stacks.len()];
        moved[ROOT as usize] = Some((ROOT, false));
        let mut unmoved = Vec::new();
        for sample in &self.samples {
            if !is_kept[sample.thread as usize] || !filter.keeps_time(sample.time) {
                continue;
            }
            let ancestors = path(&self.stacks, sample.stack);
            unmoved.extend(ancestors.take_while(|&node| moved[node as usize].is_none()));
            while let Some(node) = unmoved.pop() {
                let Node { parent, key } = self.stacks[node as usize];
                let above = moved[parent as usize].unwrap_or_default();
                let is_frame = parent != ROOT;
                let is_dropped =
                    is_frame && filter.no_kernel && self.code.sites[key as usize].in_kernel;
                moved[node as usize] = Some(match is_dropped {
                    true => above,
                    false => (trie.child(above.0, key)?, is_frame),
                });
            }
            let (stack, has_frames) = moved[sample.stack as usize].unwrap_or_default();
            // A user stack that is cut off before its first frame is still the program's time.
            if has_frames || !filter.no_kernel || sample.end.is_cut_off() {
                let thread = threads.insert_full(sample.thread).0 as u32;
                samples.push(Sample {
                    thread,
                    stack,
                    ..*sample
                });
            }
        }
        let mut part = Self {
            threads: threads
                .iter()
                .map(|&it| self.threads[it as usize].clone())
                .collect(),
            summary: self.summary.clone(),
            started: self.started,
            samples,
            stacks: trie.into_nodes(),
            code: self.code.clone(),
        };
        part.sum_up();
        Ok(part)
    }
}
