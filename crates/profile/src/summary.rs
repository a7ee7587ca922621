//! How much a profile holds, and what it lacks.

use std::collections::BTreeMap;
use std::time::Duration;

use unspool_capture::{Body, Ending, Frame, Loss, StackEnd, Totals};

/// The facts about a recording that a reader of its stacks should know.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The samples in the capture.
    pub recorded: u64,
    /// Those that passed the filter, by the reason why their stacks ended.
    pub kept: BTreeMap<StackEnd, u64>,
    /// From the start of the recording to its end, or to its last sample.
    pub duration: Duration,
    /// Samples a second, if the capture says.
    pub frequency: Option<u32>,
    /// The counts with which Unspool ended the recording.
    pub totals: Option<Totals>,
    pub(crate) ending: Ending,
    pub(crate) is_from_unspool: bool,
    pub(crate) last_sample: i64,
    /// When sampling stopped. The header's end time also counts the time that naming took.
    pub(crate) stopped: Option<i64>,
    /// Sysprof stops reading our stream before the totals come.
    is_saved_by_sysprof: bool,
    lost_by_logs: u64,
    malformed: u64,
}

impl Summary {
    pub(crate) fn new() -> Self {
        Self {
            recorded: 0,
            kept: BTreeMap::new(),
            duration: Duration::ZERO,
            frequency: None,
            totals: None,
            ending: Ending::Complete,
            is_from_unspool: false,
            last_sample: 0,
            stopped: None,
            is_saved_by_sysprof: false,
            lost_by_logs: 0,
            malformed: 0,
        }
    }

    pub(crate) fn observe(&mut self, frame: &Frame<'_>) {
        match frame.body {
            Body::Sample(_) => {
                self.recorded += 1;
                self.last_sample = self.last_sample.max(frame.stamp.time);
            }
            Body::Metadata(it) if it.id.starts_with(b"org.gnome.sysprof.") => {
                self.is_saved_by_sysprof = true
            }
            Body::Malformed(_) => self.malformed += 1,
            _ => {
                let lost = Loss::from_frame(frame).map_or(0, Loss::samples);
                self.lost_by_logs = self.lost_by_logs.saturating_add(lost);
                if let Some(totals) = Totals::from_frame(frame) {
                    (self.totals, self.stopped) = (Some(totals), Some(frame.stamp.time));
                }
            }
        }
    }

    /// The samples that passed the filter.
    pub fn samples(&self) -> u64 {
        self.kept.values().sum()
    }

    /// The samples that are known to be missing from the capture.
    pub fn lost(&self) -> u64 {
        self.totals
            .as_ref()
            .map_or(0, Totals::lost)
            .max(self.lost_by_logs)
    }

    /// The share of whole stacks, from 0 to 1, among those that say how they ended.
    pub fn whole_share(&self) -> Option<f64> {
        let count = |end| self.kept.get(&end).copied().unwrap_or(0);
        let stated = self.samples() - count(StackEnd::NotStated) - count(StackEnd::NoUserStack);
        let is_known = stated > count(StackEnd::FramePointersOnly);
        is_known.then(|| count(StackEnd::Whole) as f64 / stated as f64)
    }

    /// One sentence for each way in which the capture is less than what happened.
    pub fn losses(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let (lost, totals) = (self.lost(), self.totals.clone().unwrap_or_default());
        if lost > 0 {
            let share = 100.0 * lost as f64 / (lost as f64 + self.recorded as f64);
            notes.push(format!(
                "{lost} samples ({share:.1}%) were lost while recording"
            ));
        }
        if totals.uncounted_loss {
            notes.push("an unknown number of samples was lost at the end of the recording".into());
        }
        if totals.throttled > 0 {
            notes.push(format!(
                "the kernel throttled sampling {} times",
                totals.throttled
            ));
        }
        notes.extend(
            totals
                .failure
                .map(|why| format!("the recording ended early: {why}")),
        );
        if self.ending != Ending::Complete {
            notes.push(self.ending.to_string());
        } else if self.is_from_unspool && !self.is_saved_by_sysprof && self.totals.is_none() {
            notes.push(
                "the recording was cut short, so its last samples and its names may be missing"
                    .into(),
            );
        }
        if self.malformed > 0 {
            notes.push(format!(
                "{} damaged frames of the capture were skipped",
                self.malformed
            ));
        }
        notes
    }
}
