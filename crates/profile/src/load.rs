//! From a capture to a profile, in two walks: one for processes and mappings, one for samples.

mod blocks;
mod calls;
mod survivors;

use std::hash::BuildHasher;
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxBuildHasher, FxHashMap};
use unspool_account::Account;
use unspool_capture::{Addresses, Body, Capture, Header, StackEnd, Stamp, State, Subject};
use unspool_symbolize::{
    Address, CaptureIndex, FunctionKind, NameOptions, Names, Numbered, Numbering, ProcessId, Sites,
    addresses,
};

use crate::planter::Planter;
use crate::profile::{CodeSite, CodeTable, Library, StackSample};
use crate::trie::TrieNode;
use crate::{Amount, Filter, HeapMeasure, Profile, Summary, Thread, TooManyStacks, Waker};

/// The last stack of one CPU. The next often has the same outer frames, which then need no lookup.
#[derive(Default)]
struct CpuStack {
    /// The process, its epoch and the root: what the addresses' meaning depends on.
    context: Option<(ProcessId, usize, u32)>,
    /// Innermost first.
    addresses: Vec<Address>,
}

/// At most so many addresses are remembered with their sites. They fit a processor's cache, and all sites do not.
const RECENT_SITES: usize = 1 << 16;

/// A process, its epoch, and an address there.
type AddressKey = (ProcessId, u32, Address);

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
    wakers: Numbered<Waker>,
    last_stacks: FxHashMap<i16, CpuStack>,
    addresses: Vec<Address>,
    /// By a hash of the address.
    recent_sites: Vec<Option<(AddressKey, u32)>>,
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
        let recent_sites = match subject {
            Subject::Samples => (index.account.count() as usize * 4)
                .next_power_of_two()
                .min(RECENT_SITES),
            _ => RECENT_SITES,
        };
        let mut loader = Loader {
            index: &index,
            start_time: header.start_time,
            samples: Vec::new(),
            sites: Sites::default(),
            programs: Numbered::default(),
            roots: Numbered::default(),
            threads: Vec::new(),
            known_threads: FxHashMap::default(),
            wakers: Numbered::default(),
            last_stacks: FxHashMap::default(),
            addresses: Vec::new(),
            recent_sites: vec![None; recent_sites],
        };
        let mut merged_from = None;
        let stacks = match subject {
            Subject::Calls => loader.add_calls(capture, filter, &mut merged_from)?,
            Subject::Allocations => {
                let stacks =
                    loader.plant_all(|loader, planter| loader.add_blocks(capture, planter))?;
                // Survivors come last.
                if index.account.is_estimate() {
                    loader.samples.sort_by_key(|it| it.time);
                }
                stacks
            }
            _ => loader.plant_all(|loader, planter| loader.add_samples(capture, planter))?,
        };
        let stopped = index.account.stopped.unwrap_or(header.end_time);
        let stopped = stopped.saturating_sub(header.start_time).max(0) as u64;
        let times = loader.samples.iter().map(|it| it.time);
        let end = times.fold(stopped, u64::max);
        let processes = loader.threads.iter().map(|it| it.process_id);
        let program = index.common_program(processes).map(str::to_owned);
        let mut profile = Self {
            code: Arc::new(loader.unnamed_code()),
            threads: loader.threads,
            summary: Summary {
                account: index.account.clone(),
                duration: Duration::from_nanos(end),
                program,
                merged_from,
                ending: index.ending,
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
        let (early, by_function) = filter.split();
        match early == Filter::default() {
            true => profile.sum_up(),
            false => profile = profile.select(&early)?,
        }

        if subject == Subject::Allocations {
            let measure = filter.memory.unwrap_or_default();
            profile.mark_blocks(measure);
            if measure != HeapMeasure::Allocated && !filter.keeps_all_blocks {
                profile.samples.retain(|it| it.is_live);
                profile = profile.select(&Filter::default())?;
            }
        }

        let used = profile.used_sites();
        let mut names = Names::resolve(&index, &loader.sites, |site| used[site], options);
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
        match by_function == Filter::default() {
            true => Ok(profile),
            false => profile.select(&by_function),
        }
    }
}

impl Loader<'_> {
    fn plant_all(
        &mut self,
        fill: impl FnOnce(&mut Self, &mut Planter),
    ) -> Result<Vec<TrieNode>, TooManyStacks> {
        let (stacks, tips) = Planter::with(|planter| fill(self, planter))?;
        (self.samples.iter_mut().zip(tips)).for_each(|(sample, tip)| sample.stack = tip);
        Ok(stacks)
    }

    fn since_start(&self, stamp: Stamp) -> u64 {
        stamp.time.saturating_sub(self.start_time).max(0) as u64
    }

    fn add_samples(&mut self, capture: &Capture, planter: &mut Planter) {
        for frame in capture.frames() {
            if let Body::Sample(it) = frame.body
                && let Some(placed) = self.place(frame.stamp, it.tid, it.end, it.addresses, planter)
            {
                let measure = it.measure;
                self.samples.push(StackSample {
                    time: placed.time.saturating_sub(measure.ended_ago),
                    weight: self.index.account.weigh(measure),
                    state: match measure.state {
                        State::Running | State::Runnable => measure.state,
                        _ => State::Blocked,
                    },
                    waker: (measure.waker).and_then(|it| NonZero::new(self.wakers.number(it) + 1)),
                    ..placed
                });
            }
        }
    }

    /// Plants a stack. The sample that it gives must be the next to be added.
    #[inline]
    fn place(
        &mut self,
        stamp: Stamp,
        tid: i32,
        end: StackEnd,
        stack: Addresses<'_>,
        planter: &mut Planter,
    ) -> Option<StackSample> {
        let process = self.index.process_at(stamp.pid, stamp.time)?;
        self.addresses.clear();
        self.addresses.extend(addresses(stack));
        let (thread, program) = self.thread(process, stamp, tid);
        let cut_off = Some(end).filter(|end| end.is_cut_off());
        let root = self.roots.number((program, cut_off));
        self.plant(process, stamp, root, planter);
        Some(StackSample {
            time: self.since_start(stamp),
            thread,
            end,
            count: 1,
            ..StackSample::default()
        })
    }

    fn plant(&mut self, process: ProcessId, stamp: Stamp, root: u32, planter: &mut Planter) {
        let last = self.last_stacks.entry(stamp.cpu).or_default();
        let epoch = self.index.epoch(process, stamp.time);
        let outermost_first = self.addresses.iter().rev();
        let has_same_root =
            last.context.replace((process, epoch, root)) == Some((process, epoch, root));
        let pairs = outermost_first.clone().zip(last.addresses.iter().rev());
        let same = pairs
            .take_while(|(new, old)| has_same_root && new == old)
            .count();
        let site = |&address: &Address| {
            let key = (process, epoch as u32, address);
            let slot =
                FxBuildHasher.hash_one(address.value) as usize & (self.recent_sites.len() - 1);
            let recent = &mut self.recent_sites[slot];
            match *recent {
                Some((known, site)) if known == key => site,
                _ => {
                    let site = self.sites.add(self.index, process, stamp.time, address);
                    recent.insert((key, site)).1
                }
            }
        };
        let new_root = (!has_same_root).then_some(root).into_iter();
        let keys = new_root.chain(outermost_first.skip(same).map(site));
        planter.add(stamp.cpu, usize::from(has_same_root) + same, keys);
        std::mem::swap(&mut last.addresses, &mut self.addresses);
    }

    fn thread(&mut self, process_id: ProcessId, stamp: Stamp, tid: i32) -> (u32, usize) {
        let (pid, tid) = (stamp.pid, if tid > 0 { tid } else { stamp.pid });
        let program = self.index.process_name(process_id, stamp.time);
        let name = self.index.thread_name(tid, stamp.time);
        let cgroup = self.index.cgroup(tid, stamp.time);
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
            wakers: self.wakers.iter().copied().collect(),
            ..CodeTable::default()
        }
    }
}
