//! What a capture holds, set against what it says of itself.

use crate::{
    Body, Description, Event, Frame, Loss, Measure, StackEnd, StackEnds, State, Totals, Unit,
    metadata_id,
};

/// The sums over a capture's frames, as far as they have been added.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Account {
    /// How the recording was made. Sysprof's own captures do not say.
    pub description: Option<Description>,
    /// The counts with which it ended.
    pub totals: Option<Totals>,
    /// Its samples.
    pub ends: StackEnds,
    /// When the description was written, in `CLOCK_MONOTONIC` nanoseconds.
    pub began: Option<i64>,
    /// When sampling stopped. The header's end time also counts the time that naming took.
    pub stopped: Option<i64>,
    /// The pid of the command that the recorder ran.
    pub command: Option<i32>,
    /// Frames whose contents do not fit their length.
    pub malformed: u64,
    /// By the code of each state that is known.
    weights: [u64; 3],
    weighed_ends: StackEnds,
    unit: Unit,
    lost_so_far: u64,
    /// Sysprof stops reading our stream before the totals come.
    pub(crate) is_saved_by_sysprof: bool,
    has_own_log: bool,
}

impl Account {
    /// Adds the next frame.
    #[inline]
    pub fn add(&mut self, frame: &Frame<'_>) {
        match frame.body {
            Body::Sample(sample) => {
                self.ends.add(sample.end);
                let weight = self.weigh(sample.measure);
                let sum = &mut self.weights[usize::from(sample.measure.state.code()).min(2)];
                *sum = sum.saturating_add(weight);
                self.weighed_ends.add_many(sample.end, weight);
            }
            Body::Malformed(_) => self.malformed += 1,
            Body::Log(log) => {
                let lost = Loss::from_frame(frame).map_or(0, Loss::samples);
                self.lost_so_far = self.lost_so_far.saturating_add(lost);
                self.has_own_log |= log.domain == b"Unspool";
            }
            Body::Metadata(it) if it.id == metadata_id::RECORDING.as_bytes() => {
                self.description = Some(Description::parse(it.text));
                self.unit = self.event().map_or(Unit::Samples, |event| event.unit);
                self.began = Some(frame.stamp.time);
            }
            Body::Metadata(it) if it.id == metadata_id::TOTALS.as_bytes() => {
                self.totals = Some(Totals::parse(it.text));
                self.stopped = Some(frame.stamp.time);
            }
            Body::Metadata(it) if it.id == metadata_id::COMMAND.as_bytes() => {
                self.command = Some(frame.stamp.pid)
            }
            Body::Metadata(it) => {
                self.is_saved_by_sysprof |= it.id.starts_with(b"org.gnome.sysprof.");
            }
            _ => {}
        }
    }

    /// The event of all samples, if there is one and the capture names it.
    pub fn event(&self) -> Option<&Event> {
        self.description.as_ref()?.event()
    }

    /// What weights count.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// What a sample of this capture weighs.
    #[inline]
    pub fn weigh(&self, measure: Measure) -> u64 {
        match &self.description {
            Some(description) if self.unit != Unit::Samples => description.weight(measure),
            _ => 1,
        }
    }

    /// Whether it has the time that threads spent waiting, as well as that on a CPU.
    pub fn is_wall(&self) -> bool {
        (self.description.as_ref()).is_some_and(|it| it.waits.is_some())
    }

    /// A weight of this capture's with what it counts: `1.25 s of CPU time`, or `480 M cycles`.
    pub fn spelled_out(&self, weight: u64) -> String {
        let number = self.unit.brief(weight);
        match (self.unit, self.event()) {
            (Unit::Nanoseconds, _) if self.is_wall() => format!("{number} of wall-clock time"),
            (Unit::Nanoseconds, _) => format!("{number} of CPU time"),
            (Unit::Events, Some(event)) if event.name != Event::UNNAMED => {
                format!("{number} {}", event.name)
            }
            (unit, _) => format!("{number} {}", unit.name()),
        }
    }

    /// A weight of this capture's in words, such as `1.20 s of CPU time sampled`, if it has a unit.
    pub fn in_words(&self, weight: u64) -> Option<String> {
        let event = self.event().filter(|it| it.unit != Unit::Samples)?;
        // The first revision's samples may be of cycles, and each is only assumed to last a period.
        let doubt = if event.name == Event::UNNAMED {
            "about "
        } else {
            ""
        };
        Some(format!("{doubt}{} sampled", self.spelled_out(weight)))
    }

    /// What all samples weigh together.
    pub fn weight(&self) -> u64 {
        self.weights.into_iter().fold(0, u64::saturating_add)
    }

    /// What those in one state weigh. States of later versions count as blocked.
    pub fn weight_in(&self, state: State) -> u64 {
        self.weights[usize::from(state.code()).min(2)]
    }

    /// What shares of whole and cut-off stacks go by: the samples or, in a wall-clock capture,
    /// their time. One wait may outweigh thousands of samples.
    pub fn telling_ends(&self) -> &StackEnds {
        if self.is_wall() {
            &self.weighed_ends
        } else {
            &self.ends
        }
    }

    /// The samples that are known to have been lost while recording.
    pub fn lost(&self) -> u64 {
        self.totals.as_ref().map_or(self.lost_so_far, Totals::lost)
    }

    /// The nanoseconds from the start of sampling to its end.
    pub fn elapsed(&self) -> Option<u64> {
        self.stopped?.saturating_sub(self.began?).try_into().ok()
    }

    /// Whether every function that was sampled has its name in the capture.
    pub fn has_all_names(&self) -> bool {
        self.totals.as_ref().is_some_and(|totals| {
            // The first revision does not say, but logs whatever it could not bundle.
            let mut ends = totals.faults.iter().map(|fault| fault.end);
            let nothing_failed =
                !self.has_own_log && ends.all(|end| end != StackEnd::FileNotAvailable);
            totals.has_all_names.unwrap_or(nothing_failed)
        })
    }
}
