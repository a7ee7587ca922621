//! One batch: the events of all sources in order of time, by the records in the kernel's rings.

use unspool_capture::Stamp;
use unspool_perf::TimedRecord;
use unspool_perf::record::{Record, Task};

use crate::context::Context;
use crate::engine::{Engine, MAX_ATTEMPTS};
use crate::event::{Event, EventKind};
use crate::need::Want;
use crate::sources::{Source, Transition};
use crate::time;

/// The clock is read after this many records.
const RECORDS_PER_PULSE: u32 = 256;

/// Why a record is still the next one.
enum Delay {
    Unobserved(Task, Stamp, Transition),
    Need(Want, Task, u64),
}

pub(crate) fn stamp(entry: &TimedRecord<'_>, pid: i32) -> Stamp {
    Stamp {
        time: entry.time as i64,
        cpu: entry.cpu as i16,
        pid,
    }
}

/// What a record that is no sample tells the process table.
pub(crate) fn task_event<'a>(entry: &'a TimedRecord<'a>) -> Option<Event<'a>> {
    let (subject, kind) = match entry.record {
        Record::Map(ref map) => (map.task, EventKind::Map(map)),
        Record::Comm {
            task,
            name,
            exec: true,
        } => (task, EventKind::Exec(name)),
        Record::Comm { task, name, .. } => (task, EventKind::Rename(name)),
        Record::Fork { child, .. } => (child, EventKind::Fork(child)),
        Record::Exit(task) => (task, EventKind::Exit),
        Record::Cgroup { id, path } => (Task { pid: 1, tid: 1 }, EventKind::Cgroup(id, path)),
        _ => return None,
    };
    let (pid, tid) = match entry.record {
        Record::Fork { parent, .. } => (parent, parent),
        _ => (subject.pid, subject.tid),
    };
    // Tasks outside our PID namespace all appear as 0, and must not be taken for one process.
    (subject.pid > 0).then(|| Event {
        stamp: stamp(entry, pid),
        tid,
        kind,
    })
}

/// Handles the rings' next record, which lies in them and so cannot be held while anything is fetched.
#[inline]
fn try_record(
    Context {
        rings, pipeline, ..
    }: &mut Context,
    sources: &mut [Box<dyn Source>],
    is_observed: bool,
    gives_up: bool,
) -> Result<(), Delay> {
    let Some(entry) = rings.merger.peek() else {
        return Ok(());
    };
    let mut handle = |event: &Event<'_>| {
        let handled = pipeline.handle(event, gives_up);
        handled.map_err(|want| Delay::Need(want, event.task(), entry.time))
    };
    if let Record::Sample(sample) = &entry.record {
        for source in sources {
            if let Some(event) = &source.claim(sample, stamp(&entry, sample.task.pid)) {
                return handle(event);
            }
        }
        return Ok(());
    }
    match entry.record {
        Record::Hit(task, hit) => sources
            .iter_mut()
            .for_each(|it| it.hit(task, stamp(&entry, task.pid), hit)),
        Record::Map(ref map) => sources.iter_mut().for_each(|it| it.map(map.task.pid)),
        _ => {}
    }
    if let Some((task, step)) = Transition::of(&entry.record).filter(|_| !is_observed) {
        return Err(Delay::Unobserved(task, stamp(&entry, task.pid), step));
    }
    task_event(&entry).as_ref().map_or(Ok(()), handle)?;
    pipeline.table.upcoming.remove(&entry.record);
    let totals = &mut pipeline.sinks.accounts.totals;
    match entry.record {
        Record::Lost(count) => {
            let span = entry.time.checked_sub(entry.previous_time);
            rings.loss.add(count, span.filter(|&it| it > 0));
        }
        Record::Throttle => totals.throttled += 1,
        Record::Malformed => totals.dropped_malformed += 1,
        _ => {}
    }
    Ok(())
}

pub(crate) fn read(engine: &mut Engine, sources: &mut [Box<dyn Source>]) {
    let cx = &mut engine.cx;
    cx.pipeline.table.now = time::now();
    cx.rings.begin_batch(&mut cx.pipeline.table);
    if cx.rings.merger.is_half_full() {
        cx.pace.saw_flood(cx.pipeline.table.now);
    }
    cx.pipeline.unwinder.warm_up();
    sources.iter_mut().for_each(|it| it.begin_batch(engine));
    for records in 1_u32.. {
        let next = engine.cx.rings.merger.next_time();
        // The causes of all that is older than the batch are in it.
        let limit = next.unwrap_or(engine.now());
        sources
            .iter_mut()
            .for_each(|it| it.run_until(engine, limit));
        if next.is_none() {
            break;
        }
        if engine.cx.rings.is_at_edge_of_gap() {
            engine.cx.pipeline.table.doubt_all();
        }
        let (mut is_observed, mut attempts) = (false, 0);
        while let Err(delay) = try_record(
            &mut engine.cx,
            sources,
            is_observed,
            attempts >= MAX_ATTEMPTS,
        ) {
            attempts += 1;
            match delay {
                Delay::Need(want, task, time) => engine.satisfy(want, task, time),
                Delay::Unobserved(task, stamp, step) => {
                    sources
                        .iter_mut()
                        .for_each(|it| it.observe(engine, task, stamp, step));
                    is_observed = true;
                }
            }
        }
        engine.cx.rings.merger.advance();
        if engine.cx.pipeline.sinks.out.has_batch() || records.is_multiple_of(RECORDS_PER_PULSE) {
            engine.cx.pulse();
        }
    }
    if engine.cx.pipeline.unwinder.has_lacked_hints() {
        engine.cx.pace.hurry();
    }
    engine.cx.rings.merger.end_batch();
    engine.fetcher.tasks.end_batch();
}
