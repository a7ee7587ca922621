//! From a capture to a profile, in two walks: one for processes and mappings, one for samples.

mod blocks;
mod calls;
mod survivors;

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use unspool_account::Account;
use unspool_capture::{
    Addresses, Body, Capture, Header, StackEnd, Stamp, State, Subject, is_marker,
};
use unspool_symbolize::{
    Address, CaptureIndex, FunctionKind, NameOptions, Names, Numbered, Numbering, ProcessId, Sites,
    addresses,
};

use crate::counters::Counters;
use crate::planter::{Planter, Shoot};
use crate::profile::{CodeSite, CodeTable, Library};
use crate::sample::{Gil, StackSample, WaitCause};
use crate::trie::TrieNode;
use crate::{Amount, Filter, HeapMeasure, Profile, Spans, Summary, Thread, TooManyStacks};

/// A count says little of the frames of a profile that has been added up.
const MOST_EXPECTED: u64 = 1 << 22;

/// Whose a stack is, and what its addresses' meaning depends on.
#[derive(Clone, Copy)]
struct StackOwner {
    process: ProcessId,
    epoch: usize,
    root: u32,
    thread: u32,
}

/// The last stack of one CPU. The next is often of the same thread, and has the same outer frames,
/// which then need no lookup.
#[derive(Default)]
struct CpuStack {
    /// The owner of this pid's and tid's stacks that end in this way, at these times.
    owner: Option<(StackOwner, (i32, i32, StackEnd))>,
    times: Range<i64>,
    /// As in the capture.
    values: Vec<u64>,
    /// How many of the outermost are return addresses in user code.
    returns: usize,
}

/// A process, a thread id, their names, and the cgroup.
type ThreadKey<'a> = (ProcessId, i32, Option<&'a str>, [Option<&'a [u8]>; 2]);

struct Loader<'a> {
    index: &'a CaptureIndex<'a>,
    start_time: i64,
    samples: Vec<StackSample>,
    sites: Sites,
    programs: Numbered<String>,
    /// A program, and the reason if the stack is cut off.
    roots: Numbered<(usize, Option<StackEnd>)>,
    threads: Vec<Thread>,
    /// The numbers of a thread and its program.
    known_threads: FxHashMap<ThreadKey<'a>, (u32, usize)>,
    causes: Numbered<WaitCause>,
    counters: Counters,
    last_stacks: FxHashMap<i16, CpuStack>,
    /// Room for one stack.
    values: Vec<u64>,
    addresses: Vec<Address>,
}

/// When a capture's times count from, by the wall clock.
pub fn began(account: &Account, header: &Header) -> Option<SystemTime> {
    let exact = account.description.as_ref().and_then(|it| it.began());
    exact.or(header.system_time())
}

impl Profile {
    /// Reads the samples, and [selects](Self::select) before naming, so that only the files that
    /// matter are sought.
    pub fn load(
        capture: &Capture,
        filter: &Filter,
        options: &NameOptions,
    ) -> Result<Self, TooManyStacks> {
        let header = capture.header();
        let about = |subject| CaptureIndex::with_account(capture, Account::about(subject));
        let mut index = filter
            .subject
            .map_or_else(|| CaptureIndex::new(capture), about);
        // Sysprof's own captures do not say what they are about.
        if (filter.subject.is_none() && index.account.description.is_none())
            && index.account.count() == 0
            && index.account.held(Subject::Allocations) > 0
        {
            index = about(Subject::Allocations);
        }
        let subject = index.account.subject();
        let mut loader = Loader {
            index: &index,
            start_time: header.start_time,
            samples: Vec::new(),
            sites: Sites::default(),
            programs: Numbered::default(),
            roots: Numbered::default(),
            threads: Vec::new(),
            known_threads: FxHashMap::default(),
            causes: Numbered::default(),
            counters: Counters::default(),
            last_stacks: FxHashMap::default(),
            addresses: Vec::new(),
            values: Vec::new(),
        };
        let (mut merged_from, (early, by_function)) = (None, filter.split());
        let settings = index.account.description.as_ref().map(|it| &it.settings);
        let has_spans = subject == Subject::Samples
            && settings.is_some_and(|it| it.spans.is_some() || it.marks.is_some());
        let spans = Arc::new(if has_spans {
            Spans::read(capture)
        } else {
            Spans::default()
        });
        let with_tasks = filter.with_tasks || filter.is_of_calls() && !filter.critical_path;
        let stacks = match subject {
            Subject::Calls => loader.add_calls(capture, filter, &mut merged_from)?,
            Subject::Allocations => {
                // What a filter leaves has a peak of its own.
                let may_sum = filter.only_sums && early == Filter::default();
                match loader.add_blocks(capture, may_sum && !index.account.is_estimate())? {
                    Some(stacks) => stacks,
                    None => {
                        drop(loader);
                        let mut filter = filter.clone();
                        filter.only_sums = false;
                        return Self::load(capture, &filter, options);
                    }
                }
            }
            Subject::Samples | Subject::Tasks => {
                loader.add_samples(capture, Some(&*spans).filter(|_| with_tasks))?
            }
        };
        let stopped = index.account.stopped.unwrap_or(header.end_time);
        let stopped = stopped.saturating_sub(header.start_time).max(0) as u64;
        let times = loader.samples.iter().map(|it| it.time);
        let end = times.fold(stopped, u64::max);
        let processes = loader.threads.iter().map(|it| it.process_id);
        let program = index.common_program(processes).map(str::to_owned);
        for thread in &mut loader.threads {
            thread.name = spans
                .task_in(thread.tid)
                .map_or(std::mem::take(&mut thread.name), |it| {
                    format!("goroutine {it}")
                });
        }
        let mut profile = Self {
            code: Arc::new(loader.unnamed_code()),
            threads: loader.threads,
            summary: Summary {
                account: index.account.clone(),
                duration: Duration::from_nanos(end),
                program,
                merged_from,
                ending: index.ending,
                is_of_one_state: subject == Subject::Tasks,
                spans,
                span: filter.span.clone(),
                slower_than: filter.slower_than,
                counters: loader.counters.finish().into(),
                ..Summary::default()
            },
            started: began(&index.account, header),
            samples: loader.samples,
            stacks,
        };
        if subject == Subject::Allocations && index.account.is_estimate() {
            let all: Amount = profile.samples.iter().map(StackSample::amount).sum();
            let account = &mut profile.summary.account;
            account.restate_allocations(all.count, all.weight);
        }
        let (from, to) = filter.span();
        let calls = filter.is_of_calls().then(|| profile.wanted_calls());
        match (calls, filter.critical_path) {
            (Some(calls), false) => profile.samples = profile.samples_in(&calls),
            (Some(calls), true) => {
                let of_threads = calls
                    .into_iter()
                    .filter(|it| it.task == 0 && (from..to).contains(&it.start));
                let longest = of_threads.max_by_key(|it| it.length);
                profile.keep_critical_path(&index, header.start_time, longest);
            }
            (None, true) => {
                profile.keep_critical_path(&index, header.start_time, profile.last_life(to))
            }
            (None, false) => {}
        }
        match early == Filter::default() && !filter.critical_path && !filter.is_of_calls() {
            true => profile.sum_up(),
            false => profile = profile.select(&early)?,
        }

        if subject == Subject::Allocations {
            let measure = filter.memory.unwrap_or_default();
            let heap = profile.sum_up_heap(measure);
            if measure != HeapMeasure::Allocated && !filter.keeps_all_blocks {
                profile.samples.retain(|it| heap.counts(it, measure));
                profile = profile.select(&Filter::default())?;
            }
        }

        let used = profile.used_sites();
        let mut names = Names::resolve(&index, loader.sites, |site| used[site], options);
        let roots = loader.roots.iter().map(|&(program, cut_off)| {
            let program = names.label(loader.programs[program].clone(), FunctionKind::Process);
            let reason =
                cut_off.map(|end| names.label(format!("[cut off: {end}]"), FunctionKind::CutOff));
            [program].into_iter().chain(reason).collect()
        });
        let roots = roots.collect();
        let unnamed = Arc::into_inner(profile.code).unwrap_or_default();
        profile.code = Arc::new(CodeTable {
            names,
            roots,
            options: options.clone(),
            ..unnamed
        });
        profile.join_parts()?;
        profile.trim_scheduler()?;
        profile.mark_waits_for_gil();
        match by_function == Filter::default() {
            true => Ok(profile),
            false => profile.select(&by_function),
        }
    }
}

impl Loader<'_> {
    fn since_start(&self, stamp: Stamp) -> u64 {
        stamp.time.saturating_sub(self.start_time).max(0) as u64
    }

    /// With `spans`, the waits of their goroutines are added as those of threads.
    fn add_samples(
        &mut self,
        capture: &Capture,
        spans: Option<&Spans>,
    ) -> Result<Vec<TrieNode>, TooManyStacks> {
        let (subject, origin, mut counters) = (
            self.index.account.subject(),
            self.start_time,
            Counters::default(),
        );
        let mut all = capture
            .frames()
            .filter_map(|frame| match (frame.body, subject) {
                (Body::Sample(it), Subject::Samples) | (Body::TaskWait(it), Subject::Tasks) => {
                    Some((frame.stamp, it))
                }
                (Body::TaskWait(mut it), _) => {
                    (it.tid, it.measure.length) = (
                        spans?.lane_of(frame.stamp.pid, it.tid as u32)?,
                        it.measure.weight,
                    );
                    Some((frame.stamp, it))
                }
                _ => {
                    counters.add(&frame, origin);
                    None
                }
            });
        let (stacks, tips) = Planter::plant_all(
            self.index.account.count().min(MOST_EXPECTED) as usize,
            |batch| {
                let ((placed, shoot), measure) = all.find_map(|(stamp, it)| {
                    let placed = self.place(stamp, it.tid, it.end, it.addresses, &mut batch.keys);
                    placed.zip(Some(it.measure))
                })?;
                batch.shoots.push(shoot);
                let time = placed.time.saturating_sub(measure.ended_ago);
                let cause = (measure.state == State::Blocked).then_some(WaitCause {
                    waker: measure.waker,
                    awaited: measure.awaited,
                    futex: measure.futex,
                    owner: measure.owner,
                    relay: measure
                        .relay
                        .map(|(tid, ago)| (tid, time.saturating_sub(ago))),
                });
                self.samples.push(StackSample {
                    time,
                    weight: self.index.account.weigh(measure),
                    state: match measure.state {
                        State::Running | State::Runnable => measure.state,
                        _ => State::Blocked,
                    },
                    cause: cause.and_then(|it| NonZero::new(self.causes.number(it) + 1)),
                    until: measure.length.map_or(0, u64::from),
                    gil: if measure.holds_gil {
                        Gil::Held
                    } else {
                        Gil::None
                    },
                    count: measure.merged.saturating_add(1),
                    is_sum: measure.merged > 0,
                    ..placed
                });
                Some(())
            },
        )?;
        (self.samples.iter_mut().zip(tips)).for_each(|(sample, tip)| sample.stack = tip);
        self.counters = counters;
        Ok(stacks)
    }

    fn owner(&mut self, stamp: Stamp, tid: i32, end: StackEnd) -> Option<StackOwner> {
        let process = self.index.process_at(stamp.pid, stamp.time)?;
        let (thread, program) = self.thread(process, stamp, tid);
        let cut_off = Some(end).filter(|end| end.is_cut_off());
        Some(StackOwner {
            process,
            epoch: self.index.epoch(process, stamp.time),
            root: self.roots.number((program, cut_off)),
            thread,
        })
    }

    /// Gives a sample without its node. The keys of its shoot are added to `keys`.
    #[inline]
    fn place(
        &mut self,
        stamp: Stamp,
        tid: i32,
        end: StackEnd,
        stack: Addresses<'_>,
        keys: &mut Vec<u32>,
    ) -> Option<(StackSample, Shoot)> {
        let (cpu, task, first_key) = (stamp.cpu, (stamp.pid, tid, end), keys.len());
        let mut last = self.last_stacks.entry(cpu).or_default();
        let (owner, has_same_root) = match last.owner {
            Some((owner, known)) if known == task && last.times.contains(&stamp.time) => {
                (owner, true)
            }
            before => {
                let owner = self.owner(stamp, tid, end)?;
                last = self.last_stacks.entry(cpu).or_default();
                last.owner = Some((owner, task));
                last.times = self.index.unchanged_around(stamp.time);
                let context = |it: StackOwner| (it.process, it.epoch, it.root);
                (
                    owner,
                    before.map(|it| context(it.0)) == Some(context(owner)),
                )
            }
        };
        self.values.clear();
        self.values.extend(stack.iter());
        let pairs = self.values.iter().rev().zip(last.values.iter().rev());
        let pairs = pairs.take(if has_same_root { last.returns } else { 0 });
        // What an address is depends on the one further in, so the innermost that is shared is read too.
        let shared = pairs.take_while(|(new, old)| new == old).count();
        let mut same = shared.saturating_sub(1);
        loop {
            self.addresses.clear();
            let inner = &self.values[..self.values.len() - same];
            self.addresses.extend(addresses(inner.iter().copied()));
            // A 32-bit kernel has addresses like a program's.
            if same == 0 || self.addresses.last().is_some_and(|it| !it.in_kernel) {
                break;
            }
            same = 0;
        }
        let outermost_first = self.addresses.iter().rev();
        let is_user_return = |it: &&Address| it.is_return && !it.in_kernel;
        let ends_in_marker = self.values.last().is_some_and(|&it| is_marker(it));
        let returns = outermost_first.clone().take_while(is_user_return).count();
        last.returns = if ends_in_marker { 0 } else { same + returns };
        std::mem::swap(&mut last.values, &mut self.values);
        keys.extend((!has_same_root).then_some(owner.root));
        let site = |&address| {
            self.sites
                .add(self.index, owner.process, stamp.time, address)
        };
        keys.extend(outermost_first.map(site));
        let sample = StackSample {
            time: self.since_start(stamp),
            thread: owner.thread,
            end,
            count: 1,
            ..StackSample::default()
        };
        let (kept, added) = (usize::from(has_same_root) + same, keys.len() - first_key);
        Some((sample, Shoot { cpu, kept, added }))
    }

    fn thread(&mut self, process_id: ProcessId, stamp: Stamp, tid: i32) -> (u32, usize) {
        let (pid, tid) = (stamp.pid, if tid > 0 { tid } else { stamp.pid });
        let program = self.index.process_name(process_id, stamp.time);
        let (name, cgroup) = match self.index.account.subject() {
            Subject::Tasks => (Some(&b"task"[..]), None),
            _ => (
                self.index.thread_name(tid, stamp.time),
                self.index.cgroup(tid, stamp.time),
            ),
        };
        let key = (process_id, tid, program, [name, cgroup]);
        *self.known_threads.entry(key).or_insert_with(|| {
            let process = program.map_or_else(|| format!("[pid {pid}]"), str::to_owned);
            let program = self.programs.insert_full(process.clone()).0;
            self.threads.push(Thread {
                pid,
                tid,
                name: String::from_utf8_lossy(name.unwrap_or(process.as_bytes())).into(),
                process,
                cgroup: String::from_utf8_lossy(cgroup.unwrap_or_default()).into(),
                process_id,
            });
            (self.threads.len() as u32 - 1, program)
        })
    }

    fn unnamed_code(&self) -> CodeTable {
        let mut modules = Numbered::default();
        let sites = self.sites.iter().map(|site| CodeSite {
            library: site.module().map(|module| modules.number(module)),
            offset: site.offset,
            in_kernel: site.in_kernel(),
            is_return: site.is_return,
        });
        let sites = sites.collect();
        let libraries = modules.into_iter().map(|module| Library {
            module,
            path: String::from_utf8_lossy(self.index.module(module).path).into(),
            build_id: self.index.module(module).build_id.into(),
        });
        CodeTable {
            sites,
            libraries: libraries.collect(),
            causes: self.causes.iter().copied().collect(),
            ..CodeTable::default()
        }
    }
}
