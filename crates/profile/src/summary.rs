//! How much a profile holds, and what it lacks.

use std::time::Duration;

use unspool_capture::{Account, Concern, Ending, StackEnds, Unit, Warning};

use crate::Amount;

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
