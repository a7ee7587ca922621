//! How much a profile holds, and what it lacks.

use std::time::Duration;

use unspool_capture::{Account, Concern, Ending, StackEnds, Unit, Warning};

use crate::{Amount, grouped, printable, share};

/// The most files that are blamed for one kind of cut-off stack.
const MAX_FAULTS: usize = 3;

/// The facts about a recording that a reader of its stacks should know.
#[derive(Clone, Debug)]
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
    /// Whether only one state was selected.
    pub is_of_one_state: bool,
    /// A sentence for each word of a filter that selected nothing.
    pub unmatched: Vec<String>,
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
        let event = self.account.event().filter(|it| it.unit != Unit::Samples);
        event.map(|event| event.period)
    }

    /// The weight of the selected samples in words, if it has a unit.
    pub fn weight_in_words(&self) -> Option<String> {
        self.account.in_words(self.total.weight)
    }

    /// One line on how much there is.
    pub fn headline(&self) -> String {
        let mut count = grouped(self.total.samples);
        if self.total.samples != self.recorded() {
            count += &format!(" of {}", grouped(self.recorded()));
        }
        let whole = self
            .telling
            .whole_share()
            .map(|whole| format!(", {} whole stacks", share(whole)));
        let weight = self.weight_in_words().map(|it| format!(", {it}"));
        let warnings = self.warnings();
        let mut concerns = warnings.iter().map(|it| it.concern);
        let is_whole = concerns.all(|it| {
            matches!(
                it,
                Concern::RateLimited
                    | Concern::RoundRate
                    | Concern::KernelNotSampled
                    | Concern::MostlyWaited
                    | Concern::WaitsPolled
            )
        });
        let lost = if is_whole && self.account.totals.is_some() {
            ", none lost"
        } else {
            ""
        };
        let seconds = self.duration.as_secs_f64();
        let span = match (self.from, self.to) {
            (None, None) => format!("in {seconds:.1} s"),
            (from, to) => {
                let to = to.map_or(self.duration, |to| to.min(self.duration));
                let [from, to] =
                    [from.unwrap_or_default(), to].map(|it| it.as_millis() as f64 / 1000.0);
                format!("from {from:?} s to {to:?} s of {seconds:.1} s")
            }
        };
        format!(
            "{count} samples {span}{}{}{lost}",
            weight.unwrap_or_default(),
            whole.unwrap_or_default()
        )
    }

    /// A line for each reason why stacks are cut off, which starts with their share.
    pub fn cut_offs(&self) -> Vec<String> {
        let line = |(end, samples)| {
            let faults = self
                .account
                .totals
                .iter()
                .flat_map(|it| &it.faults)
                .filter(|it| it.end == end);
            let files = Vec::from_iter(faults.take(MAX_FAULTS).map(|it| printable(&it.path)));
            let files = if files.is_empty() {
                String::new()
            } else {
                format!(" ({})", files.join(", "))
            };
            format!(
                "{} cut off: {end}{files}",
                share(samples as f64 / self.telling.judged() as f64)
            )
        };
        self.telling
            .iter()
            .filter(|(end, _)| end.is_cut_off())
            .map(line)
            .collect()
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
