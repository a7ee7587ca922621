//! What a capture holds, set against what it says of itself.

use crate::{
    Body, CommandEnd, Description, Event, Frame, Loss, Measure, StackEnd, StackEnds, State,
    Subject, Totals, Unit, metadata_id,
};

/// The sums over a capture's frames, as far as they have been added.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Account {
    /// How the recording was made. Sysprof's own captures do not say.
    pub description: Option<Description>,
    /// The counts with which it ended.
    pub totals: Option<Totals>,
    /// Its samples, or the allocations or calls that [it is about](Account::subject).
    pub ends: StackEnds,
    /// When the description was written, in `CLOCK_MONOTONIC` nanoseconds.
    pub began: Option<i64>,
    /// When sampling stopped. The header's end time also counts the time that naming took.
    pub stopped: Option<i64>,
    /// The pid of the command that the recorder ran.
    pub command: Option<i32>,
    /// How that command ended, if the capture says.
    pub command_end: Option<CommandEnd>,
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
    subject: Option<Subject>,
    /// What stands in for the event, unless the subject is samples.
    reported_event: Option<Event>,
    allocations: u64,
    has_allocations: bool,
}

impl Account {
    /// An account of one kind of frame. The default is of what the recording is mainly about.
    pub fn about(subject: Subject) -> Self {
        let mut account = Self::default();
        account.settle(subject);
        account
    }

    fn settle(&mut self, usual: Subject) {
        let subject = *self.subject.get_or_insert(usual);
        self.reported_event = match subject {
            Subject::Samples => None,
            Subject::Allocations => Some(Event::new(subject.name(), Unit::Bytes, 1)),
            Subject::Calls => Some(Event::new(subject.name(), Unit::Nanoseconds, 1)),
        };
        self.unit = self.event().map_or(Unit::Samples, |event| event.unit);
    }

    /// The kind of frame that it sums up.
    #[inline]
    pub fn subject(&self) -> Subject {
        self.subject.unwrap_or_default()
    }

    /// Whether the capture has any allocations, whatever the subject.
    pub fn has_allocations(&self) -> bool {
        self.has_allocations
    }

    /// How many samples, allocations or calls there were. A sampled allocation stands for many.
    pub fn count(&self) -> u64 {
        match self.subject() {
            Subject::Allocations => self.allocations,
            _ => self.ends.samples(),
        }
    }

    /// Whether its weights and counts are estimates, as those of sampled allocations are.
    pub fn is_estimate(&self) -> bool {
        let settings = self.description.as_ref().map(|it| &it.settings);
        let is_sampled =
            settings.is_some_and(|it| it.memory == Some(true) && it.memory_interval != Some(1));
        self.count() != self.ends.samples()
            || (is_sampled && self.subject() == Subject::Allocations)
    }

    /// What goes before a weight or a count of this capture's: `~` if it is an estimate.
    pub fn mark(&self) -> &'static str {
        if self.is_estimate() { "~" } else { "" }
    }

    /// A weight of this capture's, briefly.
    pub fn brief(&self, weight: u64) -> String {
        self.unit.marked(weight, self.is_estimate())
    }

    /// Takes a better estimate of all its allocations, made with their [survivors](crate::Survivor).
    pub fn restate_allocations(&mut self, count: u64, bytes: u64) {
        if self.subject() == Subject::Allocations {
            (self.allocations, self.weights[0]) = (count, bytes);
        }
    }

    /// Adds the next frame.
    #[inline]
    pub fn add(&mut self, frame: &Frame<'_>) {
        match frame.body {
            Body::Allocation(block) if block.count > 0 => {
                self.has_allocations = true;
                if self.subject() == Subject::Allocations {
                    self.ends.add(block.end);
                    self.allocations = self.allocations.saturating_add(block.count);
                    self.weights[0] = self.weights[0].saturating_add(block.size.max(0) as u64);
                }
            }
            Body::Trace(call) => self.add_calls((call.entering && !call.remarks.is_implied).into()),
            Body::Sample(sample) if self.subject() == Subject::Samples => {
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
                let description = self.description.insert(Description::parse(it.text));
                let usual = description.settings.subject();
                self.settle(usual);
                self.began = Some(frame.stamp.time);
            }
            Body::Metadata(it) if it.id == metadata_id::TOTALS.as_bytes() => {
                self.totals = Some(Totals::parse(it.text));
                self.stopped = Some(frame.stamp.time);
            }
            Body::Metadata(it) if it.id == metadata_id::COMMAND.as_bytes() => {
                self.command = Some(frame.stamp.pid)
            }
            Body::Metadata(it) if it.id == metadata_id::COMMAND_END.as_bytes() => {
                self.command_end = Some(CommandEnd::parse(it.text))
            }
            Body::Metadata(it) => {
                self.is_saved_by_sysprof |= it.id.starts_with(b"org.gnome.sysprof.");
            }
            _ => {}
        }
    }

    #[inline]
    pub(crate) fn add_calls(&mut self, count: u64) {
        if self.subject() == Subject::Calls {
            self.ends.add_many(StackEnd::Whole, count);
        }
    }

    /// The event of all samples, if there is one and the capture names it.
    pub fn event(&self) -> Option<&Event> {
        (self.reported_event.as_ref()).or_else(|| self.description.as_ref()?.event())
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
        let has_waits = (self.description.as_ref()).is_some_and(|it| it.waits.is_some());
        has_waits && self.subject() == Subject::Samples
    }

    /// A weight of this capture's with what it counts: `1.25 s of CPU time`, or `480 M cycles`.
    pub fn spelled_out(&self, weight: u64) -> String {
        let number = self.brief(weight);
        match (self.unit, self.event()) {
            (Unit::Bytes, _) => number,
            _ if self.subject() == Subject::Calls => format!("{number} in traced functions"),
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
        match self.subject() {
            Subject::Samples => {}
            Subject::Allocations => return Some(format!("{} allocated", self.spelled_out(weight))),
            Subject::Calls => return Some(self.spelled_out(weight)).filter(|_| weight > 0),
        }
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
        let lost = |totals: &Totals| match self.subject() {
            Subject::Samples => totals.lost(),
            _ => totals.lost().saturating_add(totals.lost_in_program),
        };
        self.totals.as_ref().map_or(self.lost_so_far, lost)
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

impl Unit {
    /// As [`Unit::brief`], with a `~` before an estimate. That nothing was sampled does not make it 0.
    pub fn marked(self, weight: u64, is_estimate: bool) -> String {
        match (is_estimate, weight) {
            (false, _) => self.brief(weight),
            (true, 0) => "none seen".into(),
            (true, _) => format!("~{}", self.brief(weight)),
        }
    }
}
