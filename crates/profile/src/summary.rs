//! How much a profile holds, and what it lacks.

use std::sync::Arc;
use std::time::Duration;

use unspool_account::{Account, Concern, Warning, noun};
use unspool_capture::{Ending, Import, StackEnds, Subject, Unit};

use crate::{
    Amount, CriticalPath, HeapMeasure, HeapSums, Series, Spans, grouped, printable, share,
};

/// The most files that are blamed for one kind of cut-off stack.
const MAX_FAULTS: usize = 3;

/// A sentence for each other kind that a capture holds, with the way to it.
pub fn also_held(account: &Account) -> impl Iterator<Item = String> {
    account.others().map(|(subject, count)| {
        let is_estimate = subject == Subject::Allocations && account.samples_allocations();
        let mark = if is_estimate { "~" } else { "" };
        let (count, noun) = (grouped(count), noun(subject, count));
        format!("The capture also holds {mark}{count} {noun}: --subject {subject} shows them.")
    })
}

/// The facts about a recording that a reader of its stacks should know.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The sums over the whole capture.
    pub account: Account,
    /// From the start of the recording to its end, or to its last sample.
    pub duration: Duration,
    /// The samples that were selected, by the reason why their stacks ended.
    pub kept: StackEnds,
    /// The same, as [shares go by them](Account::telling_ends).
    pub telling: StackEnds,
    /// The same samples, with their weight.
    pub total: Amount,
    /// The part of the recording that was selected.
    pub from: Option<Duration>,
    /// Its end.
    pub to: Option<Duration>,
    /// The same span by the clock, in words, for a recording whose start means nothing.
    pub on_clock: Option<String>,
    /// Whether only one state was selected.
    pub is_of_one_state: bool,
    /// Whether only some processes or threads were selected.
    pub is_of_some_tasks: bool,
    /// The program from which all the sampled processes descend, if there is one.
    pub program: Option<String>,
    /// A sentence for each word of a filter that selected nothing.
    pub unmatched: Vec<String>,
    /// Of a profile of allocations.
    pub heap: Option<HeapSums>,
    /// Of a long trace: the time from which its calls are added up, and no longer single.
    pub merged_from: Option<Duration>,
    /// The steps of the critical path, if only that was selected.
    pub path: Option<CriticalPath>,
    /// All timed calls and marks.
    pub spans: Arc<Spans>,
    /// The word that has selected some of those.
    pub span: Option<String>,
    /// The time above which they are slow, if one was given.
    pub slower_than: Option<Duration>,
    /// All counters.
    pub counters: Arc<[Series]>,
    pub(crate) ending: Ending,
}

impl Summary {
    /// The samples in the capture.
    pub fn recorded(&self) -> u64 {
        self.account.ends.samples()
    }

    /// What weights count.
    pub fn unit(&self) -> Unit {
        self.account.unit()
    }

    /// The usual weight of a sample, if the capture says.
    pub fn period(&self) -> Option<u64> {
        let is_regular = self.subject() == Subject::Samples && self.unit() != Unit::Samples;
        Some(self.account.event().filter(|_| is_regular)?.period)
    }

    /// The same, if it is a time.
    pub(crate) fn interval(&self) -> Option<u64> {
        self.period().filter(|_| self.unit() == Unit::Nanoseconds)
    }

    /// The weight of the selected samples in words, if it has a unit.
    pub fn weight_in_words(&self) -> Option<String> {
        match self.heap {
            Some(heap) => Some(self.bytes_in_words(self.total.weight, heap.measure)),
            None => self.account.in_words(self.total.weight),
        }
    }

    fn bytes_in_words(&self, bytes: u64, measure: HeapMeasure) -> String {
        match (bytes, measure) {
            (0, HeapMeasure::Leaked) if self.account.is_estimate() => "no leak found".into(),
            _ => format!("{} {measure}", self.account.brief(bytes)),
        }
    }

    /// A count of samples, allocations or calls. An estimate has a `~` before it.
    pub fn number(&self, count: u64) -> String {
        format!("{}{}", self.account.mark(), grouped(count))
    }

    /// For an export that has only bare numbers: that they are estimates, if they are.
    pub fn caveat(&self) -> Option<&'static str> {
        let words = match self.account.is_attached() {
            true => {
                "bytes and counts are estimated from what probes saw, and leave out the blocks from before the recording"
            }
            false => {
                "bytes and counts are estimated from samples, which may miss a leak; --memory=all records every allocation"
            }
        };
        self.account.is_estimate().then_some(words)
    }

    /// What it is made of.
    pub fn subject(&self) -> Subject {
        self.account.subject()
    }

    /// So many samples, allocations or calls.
    pub fn counted(&self, count: u64) -> String {
        format!("{} {}", self.number(count), noun(self.subject(), count))
    }

    /// Of allocations: a line with all three measures, and one that says how exact they are.
    pub fn heap_lines(&self) -> Vec<String> {
        let Some(heap) = self.heap else {
            return Vec::new();
        };
        let [allocated, peak, leaked] =
            HeapMeasure::ALL.map(|it| self.bytes_in_words(heap.amounts[it as usize].weight, it));
        let time = heap.peak_time.as_secs_f64();
        let sums = format!("{allocated}, {peak} ({time:.3} s), {leaked}");
        let [all, at_peak, never_freed] = heap.amounts.map(|it| grouped(it.samples));
        let basis = self.account.is_estimate().then(|| match self.account.is_attached() {
            true => "these leave out the blocks from before the recording".into(),
            false => format!("these three are estimated from {all}, {at_peak} and {never_freed} samples, which may miss a leak; --memory=all records every allocation"),
        });
        [sums].into_iter().chain(basis).collect()
    }

    /// The range of time that was selected, unless it is all of a recording that has a start of its own.
    pub fn part_in_words(&self) -> Option<String> {
        let to = self.to.map_or(self.duration, |to| to.min(self.duration));
        let [from, to] =
            [self.from.unwrap_or_default(), to].map(|it| it.as_millis() as f64 / 1000.0);
        let seconds = self.duration.as_secs_f64();
        let part = || format!("from {from:?} s to {to:?} s of {seconds:.1} s");
        (self.on_clock.clone()).or_else(|| self.from.or(self.to).map(|_| part()))
    }

    /// The same, or else the recording's length.
    pub(crate) fn span_in_words(&self) -> String {
        let all = || match self.account.imported().filter(|_| self.duration.is_zero()) {
            Some(kind) => format!("in {kind}"),
            None => format!("in {:.1} s", self.duration.as_secs_f64()),
        };
        self.part_in_words().unwrap_or_else(all)
    }

    /// One line on how much there is.
    pub fn headline(&self) -> String {
        use Concern::*;
        const NO_LOSS: [Concern; 8] = [
            Paused,
            BackedOff,
            RateLimited,
            RoundRate,
            KernelNotSampled,
            MostlyWaited,
            WaitsPolled,
            CommandCrashed,
        ];
        let (kept, all) = (self.total.count, self.account.count());
        let count = match kept == all {
            true => self.counted(all),
            false => format!("{} of {}", self.number(kept), self.counted(all)),
        };
        let has_ends = self.subject() != Subject::Calls;
        let whole = self.telling.whole_share().filter(|_| has_ends);
        let whole = whole.map_or(String::new(), |it| format!(", {} whole stacks", share(it)));
        let weight = (self.weight_in_words()).map_or(String::new(), |it| format!(", {it}"));
        let is_whole = self.account.totals.is_some()
            && self.account.imported().is_none_or(|it| it == Import::Perf)
            && (self.warnings().iter()).all(|it| NO_LOSS.contains(&it.concern));
        let lost = if is_whole { ", none lost" } else { "" };
        let span = self.span_in_words();
        format!("{count} {span}{weight}{whole}{lost}")
    }

    /// A line for each reason why stacks are cut off, which starts with their share.
    pub fn cut_offs(&self) -> Vec<String> {
        let line = |(end, samples)| {
            let faults = self.account.totals.iter().flat_map(|it| &it.faults);
            let faults = faults.filter(|it| it.end == end).take(MAX_FAULTS);
            let share = share(samples as f64 / self.telling.judged() as f64);
            match &Vec::from_iter(faults.map(|it| printable(&it.path)))[..] {
                [] => format!("{share} cut off: {end}"),
                files => format!("{share} cut off: {end} ({})", files.join(", ")),
            }
        };
        let cut_off = self.telling.iter().filter(|(end, _)| end.is_cut_off());
        cut_off.map(line).collect()
    }

    /// Each way in which the capture is less than what happened.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut all = self.account.warnings();
        if self.ending != Ending::Complete {
            // The end of the file explains the lack of totals.
            all.retain(|it| it.concern != Concern::CutShort || self.account.totals.is_some());
            all.push(Warning::new(Concern::Damaged, self.ending));
        }
        all
    }
}
