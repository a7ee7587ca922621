//! From a capture to a profile, in two walks: one for processes and mappings, one for samples.

use std::time::Duration;

use rustc_hash::FxHashMap;
use unspool_capture::{Body, Capture, StackEnd, Stamp};
use unspool_symbols::{
    Address, Index, Kind, Names, Numbered, Options, ProcessId, Sites, addresses,
};

use crate::profile::{Library, Sample};
use crate::trie::{ROOT, Trie};
use crate::{Filter, Profile, Summary, Thread, TooManyStacks};

/// The last stack of one CPU. The next often has the same outer frames, which then need no lookup.
#[derive(Default)]
struct LastStack {
    /// The process, its epoch and the root node: what the addresses' meaning depends on.
    context: Option<(ProcessId, usize, u32)>,
    /// Outermost first, with their nodes.
    frames: Vec<(Address, u32)>,
}

/// A process, a thread id, and their names.
type ThreadKey<'a> = (ProcessId, i32, Option<&'a str>, Option<&'a [u8]>);

struct Loader<'a> {
    index: &'a Index<'a>,
    filter: &'a Filter,
    start_time: i64,
    summary: Summary,
    samples: Vec<Sample>,
    sites: Sites,
    trie: Trie,
    programs: Numbered<String>,
    /// A program, and the reason if the stack is cut off.
    roots: Numbered<(usize, Option<StackEnd>)>,
    threads: Vec<Thread>,
    /// The numbers of a thread and its program; none if the filter drops it.
    known_threads: FxHashMap<ThreadKey<'a>, Option<(u32, usize)>>,
    last_stacks: FxHashMap<i16, LastStack>,
    addresses: Vec<Address>,
}

impl Profile {
    /// Reads the samples that pass `filter`, and names them.
    pub fn load(
        capture: &Capture,
        filter: &Filter,
        options: &Options,
    ) -> Result<Self, TooManyStacks> {
        let header = capture.header();
        let mut summary = Summary::new();
        let index = Index::new(capture, |frame| summary.observe(frame));
        let end = summary
            .stopped
            .unwrap_or(header.end_time)
            .max(summary.last_sample);
        summary.duration =
            Duration::from_nanos(end.saturating_sub(header.start_time).max(0) as u64);
        summary.frequency = index
            .setting("frequency")
            .and_then(|hertz| hertz.parse().ok());
        summary.is_from_unspool = index.is_from_unspool();

        let mut loader = Loader {
            index: &index,
            filter,
            start_time: header.start_time,
            summary,
            samples: Vec::new(),
            sites: Sites::default(),
            trie: Trie::new(),
            programs: Numbered::default(),
            roots: Numbered::default(),
            threads: Vec::new(),
            known_threads: FxHashMap::default(),
            last_stacks: FxHashMap::default(),
            addresses: Vec::new(),
        };
        let mut frames = capture.frames();
        for frame in &mut frames {
            if let Body::Sample(sample) = frame.body {
                loader.add(frame.stamp, &sample)?;
            }
        }
        loader.summary.ending = frames.ending();
        Ok(Self {
            started: header.system_time(),
            ..loader.finish(options)
        })
    }
}

impl Loader<'_> {
    fn add(
        &mut self,
        stamp: Stamp,
        sample: &unspool_capture::Sample<'_>,
    ) -> Result<(), TooManyStacks> {
        let time = stamp.time.saturating_sub(self.start_time);
        let process = self.index.process_at(stamp.pid, stamp.time);
        let Some(process) = process.filter(|_| self.filter.keeps_time(time)) else {
            return Ok(());
        };
        self.addresses.clear();
        let is_kept = |address: &Address| !(address.in_kernel && self.filter.no_kernel);
        self.addresses
            .extend(addresses(sample.addresses).filter(is_kept));
        // A user stack that is cut off before its first frame is still the program's time.
        if self.filter.no_kernel && self.addresses.is_empty() && !sample.end.is_cut_off() {
            return Ok(());
        }
        let Some((thread, program)) = self.thread(process, stamp, sample.tid) else {
            return Ok(());
        };

        let cut_off = Some(sample.end).filter(|end| end.is_cut_off());
        let root = self
            .trie
            .child(ROOT, self.roots.insert_full((program, cut_off)).0 as u32)?;
        let stack = self.stack(process, stamp, root)?;
        self.samples.push(Sample {
            time: time.max(0) as u64,
            thread,
            stack,
        });
        *self.summary.kept.entry(sample.end).or_default() += 1;
        Ok(())
    }

    fn stack(&mut self, process: ProcessId, stamp: Stamp, root: u32) -> Result<u32, TooManyStacks> {
        let last = self.last_stacks.entry(stamp.cpu).or_default();
        let context = Some((process, self.index.epoch(process, stamp.time), root));
        let outermost_first = self.addresses.iter().rev();
        let same = outermost_first
            .clone()
            .zip(&last.frames)
            .take_while(|(new, old)| **new == old.0);
        last.frames.truncate(if last.context == context {
            same.count()
        } else {
            0
        });
        last.context = context;
        let mut node = last.frames.last().map_or(root, |&(_, node)| node);
        for &address in outermost_first.skip(last.frames.len()) {
            node = self.trie.child(
                node,
                self.sites.add(self.index, process, stamp.time, address),
            )?;
            last.frames.push((address, node));
        }
        Ok(node)
    }

    fn thread(&mut self, process_id: ProcessId, stamp: Stamp, tid: i32) -> Option<(u32, usize)> {
        let (pid, tid) = (stamp.pid, if tid > 0 { tid } else { stamp.pid });
        let program = self.index.process_name(process_id, stamp.time);
        let name = self.index.thread_name(tid, stamp.time);
        *self
            .known_threads
            .entry((process_id, tid, program, name))
            .or_insert_with(|| {
                let process = program.map_or_else(|| format!("[pid {pid}]"), str::to_owned);
                let name = name.map_or_else(
                    || process.clone(),
                    |name| String::from_utf8_lossy(name).into(),
                );
                let thread = Thread {
                    pid,
                    tid,
                    process,
                    name,
                    process_id,
                };
                self.filter.keeps_thread(&thread).then(|| {
                    let program = self.programs.insert_full(thread.process.clone()).0;
                    self.threads.push(thread);
                    (self.threads.len() as u32 - 1, program)
                })
            })
    }

    fn finish(self, options: &Options) -> Profile {
        let stacks = self.trie.into_nodes();
        let mut names = Names::resolve(self.index, &self.sites, options);
        let roots = self.roots.iter().map(|&(program, cut_off)| {
            let program = names.label(self.programs[program].clone(), Kind::Process);
            let reason = cut_off.map(|end| names.label(format!("[cut off: {end}]"), Kind::CutOff));
            [program].into_iter().chain(reason).collect()
        });
        let roots = roots.collect();
        let mut modules = Numbered::default();
        let sites = self.sites.iter().map(|site| {
            (
                site.module()
                    .map(|module| modules.insert_full(module).0 as u32),
                site.offset,
            )
        });
        let sites = sites.collect();
        let libraries = modules
            .iter()
            .map(|&number| self.index.module(number))
            .map(|module| Library {
                path: String::from_utf8_lossy(module.path).into(),
                build_id: module.build_id.into(),
            });
        Profile {
            names,
            threads: self.threads,
            summary: self.summary,
            started: None,
            samples: self.samples,
            stacks,
            roots,
            sites,
            libraries: libraries.collect(),
        }
    }
}
