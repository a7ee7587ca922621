//! The chain of work that set the wall time.

mod label;
pub(crate) mod steps;
mod usage;
mod walk;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_capture::State;
use unspool_symbolize::CaptureIndex;

use crate::sample::StackSample;
use crate::timelines::Timelines;
use crate::{Call, Profile};
use steps::{CriticalPath, Step};
use usage::Usage;
use walk::Leg;

/// Into so many equal parts the path is divided for [`CriticalPath::cpus`].
const PARTS: u64 = 60;

impl Step {
    fn add(&mut self, profile: &Profile, leg: &Leg, samples: &[StackSample], usage: &Usage) {
        let length = leg.span.end - leg.span.start;
        if length > self.longest {
            (self.start, self.longest) = (leg.span.start, length);
        }
        self.length += length;
        self.cpu_time = self.cpu_time.saturating_add(usage.during(&leg.span));
        for sample in samples {
            let sum = match sample.state {
                State::Running => continue,
                State::Runnable => &mut self.runnable,
                _ => &mut self.blocked[profile.cause(sample).awaited as usize],
            };
            *sum = sum.saturating_add(sample.weight);
        }
    }
}

impl Profile {
    /// Drops all samples but those on the path through a call. Times in the index count from `origin`.
    pub(crate) fn keep_critical_path(
        &mut self,
        index: &CaptureIndex<'_>,
        origin: i64,
        call: Option<Call>,
    ) {
        let (timelines, usage) = (Timelines::of(self), Usage::of(self));
        let legs = call.map_or(Vec::new(), |it| {
            walk::back(self, &timelines, (index, origin), it)
        });
        let (Some(last), Some(first)) = (legs.first(), legs.last()) else {
            return self.samples.clear();
        };
        let (start, length) = (first.span.start, last.span.end - first.span.start);
        let is_by_thread = FxHashSet::from_iter(legs.iter().map(|it| it.pid)).len() == 1;
        let (mut steps, mut samples) = (FxHashMap::<_, Step>::default(), Vec::new());
        for leg in legs.iter().rev() {
            let (time, earlier) = (origin.saturating_add_unsigned(leg.span.end), samples.len());
            samples.extend(timelines.during(leg.tid, leg.span.clone()));
            let (process, tid) = (
                index.process_at(leg.pid, time),
                is_by_thread.then_some(leg.tid),
            );
            let step = steps.entry((process, tid)).or_insert_with(|| Step {
                pid: leg.pid,
                tid,
                label: label::of(index, process, tid, time),
                ..Step::default()
            });
            step.add(self, leg, &samples[earlier..], &usage);
        }
        let mut steps = Vec::from_iter(steps.into_values());
        steps.sort_by_key(|it| (it.start, it.pid, it.tid));
        let bound =
            |part: u64| start + (u128::from(length) * u128::from(part) / u128::from(PARTS)) as u64;
        let cpus = |part| {
            usage.during(&(bound(part)..bound(part + 1))) as f64 * PARTS as f64
                / length.max(1) as f64
        };
        self.summary.path = Some(CriticalPath {
            length,
            steps,
            cpus: (0..PARTS).map(cpus).collect(),
        });
        self.samples = samples;
    }
}
