//! Records that another recorder has saved, in place of the rings'.

use unspool_perf::TimedRecord;
use unspool_perf::record::Record;

use super::Lifecycle;
use crate::batch::{stamp, task_event};
use crate::error::{Error, Step};
use crate::event::Event;
use crate::host::EndCause;
use crate::processes::Life;
use crate::time;

/// A recording that is handed its records one by one, in order of time.
pub struct Replay {
    recording: Lifecycle,
    /// The time of the first record that has one.
    origin: Option<u64>,
    /// By our own clock.
    last: u64,
}

impl Replay {
    /// The recording should have no rings.
    pub fn new(mut recording: Lifecycle) -> Self {
        let last = recording.engine.now();
        // perf samples idle CPUs too, whose task has no records.
        let out = &mut recording.engine.cx.pipeline.sinks.out;
        out.write(|writer| writer.process(time::stamp(last, 0), "swapper"));
        Self {
            recording,
            origin: None,
            last,
        }
    }

    /// Handles a record. One with no time tells of a task that is older than the recording.
    pub fn take(&mut self, record: Record<'_>, time: Option<u64>, cpu: i32) {
        let (engine, is_old) = (&mut self.recording.engine, time.is_none());
        let since = time.map_or(0, |it| it.saturating_sub(*self.origin.get_or_insert(it)));
        self.last = self.last.max(engine.now() + since.min(1 << 62));
        let mut entry = TimedRecord {
            record,
            time: self.last,
            previous_time: 0,
            cpu,
        };
        // Nothing is left to ask about such a process, so its records are all that it has.
        let mut adopted = None;
        match &mut entry.record {
            Record::Fork { .. } if is_old => return,
            Record::Comm { task, exec, .. }
                if is_old && task.pid == task.tid && engine.process(task.pid).is_none() =>
            {
                (*exec, adopted) = (true, Some(task.pid))
            }
            Record::Lost(count) => engine.cx.rings.loss.add(*count, None),
            Record::Throttle => engine.totals().throttled += 1,
            Record::Malformed => engine.totals().dropped_malformed += 1,
            _ => {}
        }
        let event = match &entry.record {
            Record::Sample(sample) => {
                let usual = self.recording.description.event().map_or(0, |it| it.period);
                Some(Event::of_period(
                    sample,
                    stamp(&entry, sample.task.pid),
                    usual,
                ))
            }
            _ => task_event(&entry),
        };
        event.inspect(|it| engine.emit(it));
        if let Some(process) = adopted.and_then(|pid| engine.cx.pipeline.table.get_mut(pid)) {
            (process.life, process.threads.count) = (Life::Running, None);
        }
        if engine.cx.pipeline.sinks.out.has_batch() {
            engine.cx.send();
        }
    }

    /// Whether the capture still takes frames.
    pub fn is_writable(&self) -> bool {
        self.recording.engine.cx.is_writable()
    }

    /// Writes the names and the totals, with why the records have ended early if they have.
    pub fn finish(mut self, failure: Option<String>) -> Result<(), Error> {
        self.recording.engine.cx.end(EndCause::Finish(failure));
        self.recording.end_interval(self.last, true);
        let cx = &mut self.recording.engine.cx;
        cx.flush();
        match cx.ending.take() {
            Some(EndCause::Unwritable(cause)) => Err(cause),
            _ => cx.host.close(self.last),
        }
        .during("cannot write the capture")
    }
}
