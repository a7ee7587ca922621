//! A profile as a page has it: its samples by thread and time, its threads, and its notes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use serde_json::{Value, json};
use unspool_symbolize::{Numbered, Numbering};

use super::code::{Code, PageFunction};
use super::columns::{Entry, encode};
use super::quoting::Quoter;
use super::waits::WaitKinds;
use super::{Page, Table, counters, thin};
use crate::sample::StackSample;
use crate::{Amount, CallTree, HeapMeasure, Profile, printable};

/// The busiest first, each with its threads. A thread has a number for each name that it has had.
fn processes(profile: &Profile) -> Value {
    let mut all = BTreeMap::<_, BTreeMap<i32, Vec<usize>>>::new();
    for (number, thread) in profile.threads.iter().enumerate() {
        let threads = all.entry(thread.process_id).or_default();
        threads.entry(thread.tid).or_default().push(number);
    }
    let amounts = profile.by_thread();
    let sum = |numbers: &Vec<usize>| numbers.iter().map(|&it| amounts[it]).sum::<Amount>();
    let busy = |numbers: &Vec<usize>| sum(numbers).by_state()[0];
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_cached_key(|threads| {
        Reverse(threads.values().map(busy).fold(0, u64::saturating_add))
    });
    let heaviest = |numbers: &mut dyn Iterator<Item = &usize>| {
        &profile.threads[numbers.max_by_key(|&&it| amounts[it]).map_or(0, |it| *it)]
    };
    let process = |threads: BTreeMap<i32, Vec<usize>>| {
        let main = heaviest(&mut threads.values().flatten());
        let mut threads = Vec::from_iter(threads);
        threads.sort_by_cached_key(|it| (it.0 != main.pid, Reverse(busy(&it.1))));
        let thread = |(tid, numbers): (i32, Vec<usize>)| {
            let name = printable(&heaviest(&mut numbers.iter()).name);
            json!({"tid": tid, "name": name, "numbers": numbers})
        };
        json!({"pid": main.pid, "name": printable(&main.process), "threads": Value::from_iter(threads.into_iter().map(thread))})
    };
    all.into_iter().map(process).collect()
}

fn notes(whole: &Profile, shown: &Profile) -> Vec<String> {
    let mut notes = whole.summary.cut_offs();
    notes.extend(whole.summary.heap_lines().into_iter().skip(1));
    notes.extend(whole.summary.warnings().iter().map(ToString::to_string));
    notes.extend(whole.names().warnings.iter().cloned());
    let (kept, all) = (shown.samples.len(), whole.samples.len());
    notes.extend((kept < all).then(|| {
        format!("this page is drawn from a random {kept} of the {all} samples, weighed to the same totals; filters such as --process keep more of the rest")
    }));
    notes.extend(whole.summary.merged_from.map(|time| {
        format!("from {:.3} s on the calls are added up, so the flame chart does not have them one by one; --from and --to keep any part exact", time.as_secs_f64())
    }));
    notes.iter().map(printable).collect()
}

/// Each of the functions that have these lines, which are a function, a file and a number.
fn functions<'a>(
    profile: &'a Profile,
    (numbers, lines): (&Numbered<u32>, &Numbered<(u32, u32, u32)>),
    quoter: Option<&mut Quoter>,
) -> Vec<PageFunction<'a>> {
    let function = |&number: &u32| {
        let it = profile.function(number);
        PageFunction {
            name: &it.name,
            kind: it.kind,
            library: profile.names().text(it.library),
            listings: Vec::new(),
            why_no_source: quoter
                .as_ref()
                .and_then(|_| profile.why_no_lines(it.library)),
            changes: Value::Null,
        }
    };
    let mut all = Vec::from_iter(numbers.iter().map(function));
    let Some(quoter) = quoter else { return all };
    let mut places = vec![Vec::new(); all.len()];
    (lines.iter()).for_each(|&(at, file, line)| places[at as usize].push((file, line)));
    let (totals, mut order) = (profile.by_function(), Vec::from_iter(0..all.len()));
    let weights = |at: usize| {
        totals
            .get(&numbers[at])
            .map(|it| (it.own.weight, it.total.weight))
    };
    order.sort_by_key(|&at| Reverse(weights(at)));
    for at in order {
        (all[at].listings).extend(quoter.quote(profile, numbers[at], &places[at]));
    }
    all
}

/// The page starts with the measure that was asked for, and has all three.
fn memory(profile: &Profile) -> Value {
    let sums = |heap: crate::HeapSums| {
        let bytes = heap
            .amounts
            .map(|it| profile.summary.account.brief(it.weight));
        json!({"measure": heap.measure.name(), "bytes": bytes, "peakTime": heap.peak_time.as_nanos() as f64})
    };
    profile.summary.heap.map(sums).into()
}

impl Page {
    /// Adds a profile, with its `answers`. Of allocations, it must have kept all blocks. `everything` has
    /// the threads and times that it lacks, if it lacks any.
    pub fn add_profile(
        &mut self,
        whole: &Profile,
        everything: Option<&Profile>,
        answers: &[Table],
    ) -> io::Result<()> {
        let thinned = thin::to_fit(whole)?;
        let (profile, mut summary) = (thinned.as_ref().unwrap_or(whole), whole.summary.clone());
        let (mut numbers, mut lines) = (Numbered::default(), Numbered::default());
        let (tree, tips) = CallTree::with_places(profile, |it| {
            Some(lines.number((numbers.number(it.function), it.file, it.line)))
        })?;
        let mut waits = WaitKinds::of(profile, everything.unwrap_or(whole));
        let mut samples = Vec::from_iter(&profile.samples);
        samples.sort_by_key(|it| (it.thread, it.time));
        let entry = |&it: &&StackSample| Entry {
            end: it.time,
            weight: it.weight as f64,
            stack: tips[it.stack as usize],
            part: summary.heap.map_or(it.state.code() as u8, |heap| {
                let [_, peak, leaked] = HeapMeasure::ALL.map(|measure| heap.counts(it, measure));
                u8::from(peak) | u8::from(leaked) << 1
            }),
            extra: waits.as_mut().map_or(it.count, |kinds| kinds.number(it)),
        };
        let entries = Vec::from_iter(samples.iter().map(entry));
        let first_of = |thread| samples.partition_point(|it| (it.thread as usize) < thread);
        (summary.heap.iter_mut()).for_each(|it| it.measure = HeapMeasure::Allocated);
        let facts = json!({
            "title": printable(crate::export::title::title(whole)),
            "summary": summary.headline(),
            "notes": notes(whole, profile),
            "subject": summary.subject().name(),
            "unit": summary.unit().name(),
            "isEstimate": summary.account.is_estimate(),
            "memory": memory(whole),
            "waits": waits.map(WaitKinds::facts),
            "comparison": null,
            "answers": answers,
            "duration": summary.duration.as_nanos().max(1) as f64,
            "firstSamples": Vec::from_iter((0..=profile.threads.len()).map(first_of)),
            "processes": processes(profile),
            "counters": counters::tracks(whole),
        });
        let line = |&(function, file, line): &(u32, u32, u32)| {
            (function, profile.names().text(file), line)
        };
        let code = Code {
            functions: functions(profile, (&numbers, &lines), self.quoter.as_mut()),
            lines: lines.iter().map(line).collect(),
            nodes: &tree.nodes,
        };
        let data = encode(facts, code, &entries)?;
        self.subjects.push((summary.subject().name(), data));
        Ok(())
    }
}
