//! The marks, counters and logs that a program sends through Sysprof's collector, as GLib and GTK do.

mod rings;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use unspool_capture::{
    Body, CounterValue, Frame, Lack, Mark, Span, SpanKind, Stamp, StreamReader, Timing, Writer,
};
use unspool_perf::record::{SampleRecord, Task};

use super::source::{Again, Inputs, MaybeSource, Source};
use crate::engine::Engine;
use crate::error::Step;
use crate::event::{Event, Plain};
use rings::Rings;

/// The program numbers its counters as it likes, so they get new ids from here on.
const FIRST_COUNTER: u32 = 2 << 20;
const MAX_COUNTERS: usize = 4096;
/// So many of the latest samples are kept, and so many of those are looked through for one mark.
const MAX_SIGHTINGS: usize = 1 << 14;
const MAX_LOOKED_AT: usize = 256;
/// The most threads that are suspected of writing to one ring.
const MAX_SUSPECTS: usize = 64;

#[derive(Default)]
struct Sender {
    /// What its ring held when the batch began.
    frames: Vec<u8>,
    /// How often each thread was the last to be seen on the CPU of one of its marks.
    votes: Vec<(Task, u64)>,
}

struct Marks {
    rings: Rings,
    senders: Vec<Sender>,
    sightings: VecDeque<(Stamp, Task)>,
    counters: FxHashMap<(i32, u32), (u32, CounterValue)>,
}

pub(super) fn open(inputs: &mut Inputs<'_>, _: &mut Engine) -> MaybeSource {
    let Some(socket) = inputs.take("collector") else {
        return Ok(None);
    };
    let (rings, (senders, sightings, counters)) = (
        Rings::offer(socket).during("cannot offer the rings for marks")?,
        Default::default(),
    );
    Ok(Some(Box::new(Marks {
        rings,
        senders,
        sightings,
        counters,
    })))
}

impl Marks {
    /// A mark says on which CPU it was made, and its process's pid within a namespace, but not its thread.
    fn thread_of(&mut self, engine: &Engine, sender: usize, end: Stamp) -> Task {
        let is_foreign = engine.process(end.pid).is_none();
        let earlier = self
            .sightings
            .range(..self.sightings.partition_point(|it| it.0.time <= end.time));
        let seen = earlier
            .rev()
            .take(MAX_LOOKED_AT)
            .find(|it| it.0.cpu == end.cpu && (is_foreign || it.1.pid == end.pid));
        let votes = &mut self.senders[sender].votes;
        match seen.map(|seen| (seen.1, votes.iter().position(|it| it.0 == seen.1))) {
            Some((_, Some(at))) => votes[at].1 += 1,
            Some((task, None)) if votes.len() < MAX_SUSPECTS => votes.push((task, 1)),
            _ => {}
        }
        votes.iter().max_by_key(|it| it.1).map_or(
            Task {
                pid: end.pid,
                tid: end.pid,
            },
            |it| it.0,
        )
    }

    fn mark(
        &mut self,
        engine: &mut Engine,
        sender: usize,
        start: Stamp,
        mark: Mark<'_>,
    ) -> Option<()> {
        engine.emit_plain(start, Plain::Mark(mark));
        let length = u64::try_from(mark.duration).ok().filter(|&it| it > 0)?;
        let end = Stamp {
            time: start.time.checked_add(mark.duration)?,
            ..start
        };
        let Task { pid, tid } = self.thread_of(engine, sender, end);
        let name = engine.span_name(
            Timing::Marks,
            &String::from_utf8_lossy(&[mark.group, b": ", mark.name].concat()),
        )?;
        engine.emit_plain(
            Stamp { pid, ..end },
            Plain::Span(Span::new(SpanKind::Call, name, tid, length)),
        );
        Some(())
    }

    fn take(&mut self, engine: &mut Engine, sender: usize, frame: Frame<'_>) {
        let stamp = frame.stamp;
        match frame.body {
            Body::Mark(mark) => self.mark(engine, sender, stamp, mark).unwrap_or_default(),
            Body::Log(log) if !frame.is_recorders_log() => {
                engine.emit_plain(stamp, Plain::Log(log))
            }
            Body::CounterDefinitions(all) => {
                for mut counter in all.iter().take(MAX_COUNTERS - self.counters.len()) {
                    let id = FIRST_COUNTER + self.counters.len() as u32;
                    counter.id = self
                        .counters
                        .entry((stamp.pid, counter.id))
                        .or_insert((id, counter.value))
                        .0;
                    engine.emit_plain(stamp, Plain::NewCounter(counter));
                }
            }
            Body::CounterValues(all) => {
                let value = |(id, bits)| {
                    self.counters
                        .get(&(stamp.pid, id))
                        .map(|it| (it.0, it.1.with_bits(bits)))
                };
                engine.emit_plain(
                    stamp,
                    Plain::CounterValues(&Vec::from_iter(all.iter().filter_map(value))),
                );
            }
            _ => {}
        }
    }
}

impl Source for Marks {
    fn begin_batch(&mut self, _: &mut Engine) {
        let rings = self.rings.in_use();
        self.senders.resize_with(rings.len(), Sender::default);
        for (ring, sender) in rings.iter_mut().zip(&mut self.senders) {
            ring.read(&mut sender.frames)
                .unwrap_or_else(|_| sender.frames.clear());
        }
    }

    fn claim<'a>(&mut self, sample: &'a SampleRecord<'a>, stamp: Stamp) -> Option<Event<'a>> {
        self.sightings
            .drain(..usize::from(self.sightings.len() == MAX_SIGHTINGS));
        self.sightings.push_back((stamp, sample.task));
        None
    }

    /// By now the samples within each mark have been handled.
    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        for sender in 0..self.senders.len() {
            let frames = std::mem::take(&mut self.senders[sender].frames);
            let mut reader = StreamReader::new();
            if let Some(Ok(header)) = (!frames.is_empty()).then(|| Writer::new(Vec::new(), 0)) {
                reader.feed(&[header.into_inner(), frames].concat());
            }
            while let Ok(Some(frame)) = reader.next_frame() {
                self.take(engine, sender, frame);
                engine.keep_pace_with_reader();
            }
        }
        u64::MAX
    }

    fn drain(&mut self, engine: &mut Engine, _: u64) -> Again {
        self.end_batch(engine);
        false
    }

    fn account(&mut self, engine: &mut Engine) {
        if let count @ 1.. = self.rings.short_of_room() {
            engine.lacks(Lack::MarksLost, count as u64, "marks");
        }
    }
}
