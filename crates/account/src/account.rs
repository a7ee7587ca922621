//! What a capture holds, set against what it says of itself.

use unspool_capture::{
    Body, CommandEnd, Description, Frame, Import, Loss, Measure, SampleEvent, StackEnd, StackEnds,
    Stacks, State, Subject, Target, Totals, Unit, metadata_id, revision1,
};

use crate::marked;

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
    has_complaint: bool,
    subject: Option<Subject>,
    /// What stands in for the event, unless the subject is samples.
    reported_event: Option<SampleEvent>,
    /// How many there are of each of [`Subject::ALL`].
    held: [u64; Subject::ALL.len()],
    pub(crate) allocated_bytes: u64,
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
            Subject::Allocations => Some(SampleEvent::new(subject.name(), Unit::Bytes, 1)),
            Subject::Calls | Subject::Tasks => {
                Some(SampleEvent::new(subject.name(), Unit::Nanoseconds, 1))
            }
        };
        self.unit = self.event().map_or(Unit::Samples, |event| event.unit);
    }

    /// The kind of frame that it sums up.
    #[inline]
    pub fn subject(&self) -> Subject {
        self.subject.unwrap_or_default()
    }

    /// What a library in the program was to report, if anything.
    pub fn preloaded(&self) -> Option<Subject> {
        self.description.as_ref()?.settings.preloaded()
    }

    /// What was followed, if the capture says.
    pub fn target(&self) -> Option<Target> {
        self.description.as_ref()?.target
    }

    /// The kind of file that it was made from, if another tool has recorded it.
    pub fn imported(&self) -> Option<Import> {
        self.description.as_ref()?.imported
    }

    /// Whether it has the memory of processes that were running already.
    pub fn is_attached(&self) -> bool {
        self.description.as_ref().is_some_and(|it| it.is_attached)
    }

    pub(crate) fn has_probes(&self) -> bool {
        self.description
            .as_ref()
            .is_some_and(|it| it.probe_cost.is_some())
    }

    pub(crate) fn has_bpf(&self) -> bool {
        self.description.as_ref().and_then(|it| it.stacks) == Some(Stacks::Bpf)
    }

    /// How many samples, allocations or calls there were. A sampled allocation stands for many.
    pub fn count(&self) -> u64 {
        self.held(self.subject())
    }

    /// The same for any kind, whatever the subject.
    pub fn held(&self, subject: Subject) -> u64 {
        self.held[subject as usize]
    }

    /// The other kinds that the capture has, with their counts.
    pub fn others(&self) -> impl Iterator<Item = (Subject, u64)> {
        let all = Subject::ALL.into_iter().zip(self.held);
        all.filter(|&(subject, count)| subject != self.subject() && count > 0)
    }

    /// Whether allocations were recorded, and not every one of them.
    pub fn samples_allocations(&self) -> bool {
        let settings = self.description.as_ref().map(|it| &it.settings);
        settings.is_some_and(|it| it.memory == Some(true) && it.memory_interval != Some(1))
    }

    /// Whether its weights and counts are estimates, as those of sampled allocations are.
    pub fn is_estimate(&self) -> bool {
        self.subject() == Subject::Allocations
            && (self.samples_allocations() || self.count() != self.ends.samples())
    }

    /// What goes before a weight or a count of this capture's: `~` if it is an estimate.
    pub fn mark(&self) -> &'static str {
        if self.is_estimate() { "~" } else { "" }
    }

    /// A weight of this capture's, briefly.
    pub fn brief(&self, weight: u64) -> String {
        marked(self.unit, weight, self.is_estimate())
    }

    /// Takes a better estimate of all its allocations, made with their [survivors](unspool_capture::Survivor).
    pub fn restate_allocations(&mut self, count: u64, bytes: u64) {
        if self.subject() == Subject::Allocations {
            self.held[Subject::Allocations as usize] = count;
            (self.weights[0], self.allocated_bytes) = (bytes, bytes);
        }
    }

    /// Adds the next frame.
    #[inline]
    pub fn add(&mut self, frame: &Frame<'_>) {
        match frame.body {
            Body::Allocation(block) if block.count > 0 => {
                let size = block.size.max(0) as u64;
                self.allocated_bytes = self.allocated_bytes.saturating_add(size);
                if self.tally(Subject::Allocations, block.count) {
                    self.ends.add(block.end);
                    self.weights[0] = self.allocated_bytes;
                }
            }
            Body::Trace(call) => self.add_calls((call.entering && !call.remarks.is_implied).into()),
            Body::Sample(sample) | Body::TaskWait(sample) => {
                let is_of_task = matches!(frame.body, Body::TaskWait(_));
                let count = 1 + u64::from(sample.measure.merged);
                if !self.tally(
                    if is_of_task {
                        Subject::Tasks
                    } else {
                        Subject::Samples
                    },
                    count,
                ) {
                    return;
                }
                self.ends.add_many(sample.end, count);
                let weight = self.weigh(sample.measure);
                let sum = &mut self.weights[usize::from(sample.measure.state.code()).min(2)];
                *sum = sum.saturating_add(weight);
                self.weighed_ends.add_many(sample.end, weight);
            }
            Body::Malformed(_) => self.malformed += 1,
            Body::Log(log) => {
                let lost = Loss::from_frame(frame).map_or(0, Loss::samples);
                self.lost_so_far = self.lost_so_far.saturating_add(lost);
                self.has_complaint |= revision1::is_complaint(&log);
            }
            Body::Metadata(it) => match str::from_utf8(it.id).unwrap_or_default() {
                metadata_id::RECORDING => {
                    let description = self.description.insert(Description::parse(it.text));
                    let usual = description.settings.subject();
                    self.settle(usual);
                    self.began = Some(frame.stamp.time);
                }
                metadata_id::TOTALS => {
                    self.totals = Some(Totals::parse(it.text));
                    self.stopped = Some(frame.stamp.time);
                }
                metadata_id::COMMAND => self.command = Some(frame.stamp.pid),
                metadata_id::COMMAND_END => self.command_end = Some(CommandEnd::parse(it.text)),
                id => self.is_saved_by_sysprof |= id.starts_with("org.gnome.sysprof."),
            },
            _ => {}
        }
    }

    /// Counts so many of a kind, and says whether that is the subject.
    #[inline]
    fn tally(&mut self, subject: Subject, count: u64) -> bool {
        self.held[subject as usize] = self.held(subject).saturating_add(count);
        subject == self.subject()
    }

    /// Adds entries of functions whose frames were not decoded.
    #[inline]
    pub fn add_calls(&mut self, count: u64) {
        if self.tally(Subject::Calls, count) {
            self.ends.add_many(StackEnd::Whole, count);
        }
    }

    /// The event of all samples, if there is one and the capture names it.
    pub fn event(&self) -> Option<&SampleEvent> {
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
            _ => 1 + u64::from(measure.merged),
        }
    }

    /// Whether it has the time that threads spent waiting, as well as that on a CPU.
    pub fn is_wall(&self) -> bool {
        let has_waits = (self.description.as_ref()).is_some_and(|it| it.waits.is_some());
        has_waits && matches!(self.subject(), Subject::Samples | Subject::Tasks)
    }

    /// A weight of this capture's with what it counts: `1.25 s of CPU time`, or `480 M cycles`.
    pub fn spelled_out(&self, weight: u64) -> String {
        let number = self.brief(weight);
        match (self.unit, self.event()) {
            (Unit::Bytes, Some(event)) if self.imported().is_some() => {
                format!("{number} of {}", event.name)
            }
            (Unit::Bytes, _) => number,
            _ if self.subject() == Subject::Calls => format!("{number} in traced functions"),
            _ if self.subject() == Subject::Tasks => format!("{number} of waiting in tasks"),
            (Unit::Nanoseconds, _) if self.is_wall() => format!("{number} of wall-clock time"),
            (Unit::Nanoseconds, Some(event))
                if self.imported() == Some(Import::Pprof) && event.name != "cpu" =>
            {
                format!("{number} of {}", event.name)
            }
            (Unit::Nanoseconds, _) => format!("{number} of CPU time"),
            (Unit::Events, Some(event)) if event.name != SampleEvent::UNNAMED => {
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
            Subject::Calls | Subject::Tasks => {
                return Some(self.spelled_out(weight)).filter(|_| weight > 0);
            }
        }
        // Each sample of an event that is not described is only assumed to last a period.
        let is_assumed = event.name == SampleEvent::UNNAMED;
        let doubt = if is_assumed { "about " } else { "" };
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

    /// The nanoseconds for which the target was on a CPU. The kernel stops a task's own clock before it
    /// frees its memory, a fifth of a short process's time, so the CPUs' ticks may have seen more.
    pub fn cpu_time(&self) -> Option<u64> {
        let picks_tasks = self.description.as_ref().is_some_and(|it| it.picks_tasks);
        let has_ticks = picks_tasks && self.subject() == Subject::Samples;
        let sampled = self.weight_in(State::Running) * u64::from(has_ticks);
        Some(self.totals.as_ref()?.cpu_time?.max(sampled))
    }

    /// What shares of whole and cut-off stacks go by: the samples or, in a wall-clock capture,
    /// their time. One wait may outweigh thousands of samples.
    pub fn telling_ends(&self) -> &StackEnds {
        match self.is_wall() {
            true => &self.weighed_ends,
            false => &self.ends,
        }
    }

    /// The samples that the kernel lost in a full ring, and those that it skipped. They are no loss
    /// to the allocations or calls beside them, unless probes send those through the same rings.
    pub fn lost_in_kernel(&self, totals: &Totals) -> [u64; 2] {
        match self.subject() {
            Subject::Samples => [totals.lost_in_kernel, totals.skipped_by_kernel],
            Subject::Allocations if self.has_probes() => [totals.lost_in_kernel, 0],
            _ if totals.written > 0 => [0; 2],
            _ => [totals.lost_in_kernel, totals.skipped_by_kernel],
        }
    }

    /// The samples that are known to have been lost while recording.
    pub fn lost(&self) -> u64 {
        let lost = |totals: &Totals| match self.subject() {
            Subject::Samples => totals.lost(),
            _ => [
                totals.lost_in_program,
                totals.dropped_slow_reader,
                totals.dropped_malformed,
            ]
            .into_iter()
            .chain(self.lost_in_kernel(totals))
            .fold(0, u64::saturating_add),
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
            (totals.has_all_names).unwrap_or(revision1::has_all_names(totals, self.has_complaint))
        })
    }
}
