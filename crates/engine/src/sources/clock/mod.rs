//! CPU time, sampled by a clock.

mod busy_time;
mod short_tasks;

use unspool_capture::{Stamp, Target, Unit};
use unspool_perf::record::{SampleRecord, Task};

use super::source::{Again, Inputs, MaybeSource, Source, Transition};
use crate::engine::Engine;
use crate::event::Event;
use busy_time::BusyTime;
pub(super) use busy_time::{Ticks, read_ticks};
use short_tasks::ShortTasks;

struct Clock {
    period: u64,
    short_tasks: ShortTasks,
    is_of_processes: bool,
    /// The clocks of the whole machine, and of the root cgroup, also run in the idle task.
    busy_time: Option<BusyTime>,
    /// The last lap, which ends with the events and not with their reading.
    last_lap: Option<(u64, u64)>,
    /// The time missed on CPUs that had come online by the lap before.
    missed: u64,
    /// The interval's CPU time between its pauses so far, and the margin of that.
    sums: (Option<u64>, u64),
}

pub(super) fn open(inputs: &mut Inputs<'_>, _: &mut Engine) -> MaybeSource {
    let (event, target) = (inputs.description.event(), inputs.description.target);
    let is_of_cpus = matches!(target, Some(Target::Cgroup | Target::Everything));
    Ok(event
        .filter(|it| it.unit == Unit::Nanoseconds)
        .map(|event| {
            Box::new(Clock {
                period: event.period,
                short_tasks: ShortTasks::default(),
                is_of_processes: target == Some(Target::Processes),
                busy_time: is_of_cpus
                    .then(|| BusyTime::start(inputs.cpus.clone()))
                    .flatten(),
                last_lap: None,
                missed: 0,
                sums: (Some(0), 0),
            }) as _
        }))
}

impl Clock {
    fn lap(&mut self, engine: &mut Engine) -> Option<(u64, u64)> {
        let missed = engine.totals().missed_cpu_time;
        let has_returns = std::mem::replace(&mut self.missed, missed) != missed;
        self.busy_time.as_mut()?.lap(has_returns)
    }
}

impl Source for Clock {
    #[inline]
    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        self.short_tasks.sampled += sample.period.unwrap_or(0).min(self.period);
        Some(Event::of_period(sample, stamp, self.period))
    }

    fn observe(&mut self, _: &mut Engine, _: Task, _: Stamp, step: Transition) {
        self.short_tasks.exits += u64::from(matches!(step, Transition::Exit));
    }

    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        if engine.cx.rings.events.can_quicken() {
            self.short_tasks.end_batch(engine, self.period);
        }
        u64::MAX
    }

    fn stop(&mut self, engine: &mut Engine) -> Again {
        self.last_lap = self.lap(engine);
        false
    }

    fn turn(&mut self, engine: &mut Engine) {
        let (busy, counted) = (
            self.last_lap.or_else(|| self.lap(engine)),
            engine.cx.rings.count(),
        );
        let (time, margin) = match busy.zip(counted) {
            _ if self.is_of_processes => (counted, 0),
            Some(((busy, margin), counted)) if busy < counted => (Some(busy), margin),
            known => (known.map(|(_, counted)| counted), 0),
        };
        let is_kept = u64::from(!engine.is_paused());
        self.sums = (
            self.sums
                .0
                .zip(time)
                .map(|(sum, time)| sum + time * is_kept),
            self.sums.1 + margin * is_kept,
        );
    }

    fn account(&mut self, engine: &mut Engine) {
        self.turn(engine);
        let totals = engine.totals();
        (totals.cpu_time, totals.cpu_time_margin) = std::mem::replace(&mut self.sums, (Some(0), 0));
    }
}
