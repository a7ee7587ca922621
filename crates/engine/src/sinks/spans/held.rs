//! The latest samples, until it is known whether they are in a slow call.

use std::io::Write;
use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_capture::{Span, Stamp};

use crate::event::{Plain, SampleValue};
use crate::sinks::buffer::Buffer;
use crate::sinks::frames;
use crate::sinks::sampled::Sampled;

/// Between this many bytes and twice as many are held.
const GENERATION_SIZE: usize = 16 << 20;

/// Whose time something is, within a process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Thread(i32),
    Task(u32),
}

struct Entry {
    pid: i32,
    /// None once it has been written.
    lane: Option<Lane>,
    time: Range<u64>,
    /// The latest end of this and all earlier ones.
    horizon: u64,
    bytes: Range<usize>,
    samples: u8,
    /// The thread of a task's visit.
    host: Option<i32>,
}

struct Generation {
    frames: Buffer,
    entries: Vec<Entry>,
}

pub(super) struct Held {
    /// The newer is first.
    generations: [Generation; 2],
    horizon: u64,
    /// When each task's last call that was kept ended. A task's wait is seen to end only at the next pass.
    kept_until: FxHashMap<(i32, u32), u64>,
}

impl Held {
    pub fn new() -> Self {
        let empty = |()| Generation {
            frames: Buffer::for_holding(),
            entries: Vec::new(),
        };
        Self {
            generations: [(); 2].map(empty),
            horizon: 0,
            kept_until: FxHashMap::default(),
        }
    }

    fn add(
        &mut self,
        (stamp, length): (Stamp, u64),
        lane: Lane,
        (samples, host): (u8, Option<i32>),
        write: impl FnOnce(&mut Buffer),
    ) {
        if self.generations[0].frames.backlog() >= GENERATION_SIZE {
            self.generations.swap(0, 1);
            self.generations[0].entries.clear();
            let _ = self.generations[0].frames.send(|it| Ok(it.len()));
            let oldest = self.generations[1]
                .entries
                .first()
                .map_or(0, |it| it.horizon);
            self.kept_until.retain(|_, end| *end >= oldest);
        }
        let (Generation { frames, entries }, end) = (&mut self.generations[0], stamp.time as u64);
        let start = frames.backlog();
        write(frames);
        self.horizon = self.horizon.max(end);
        let (time, bytes) = (end.saturating_sub(length)..end, start..frames.backlog());
        entries.push(Entry {
            pid: stamp.pid,
            lane: Some(lane),
            time,
            horizon: self.horizon,
            bytes,
            samples,
            host,
        });
    }

    /// False for what is to be written at once.
    pub fn add_sample(&mut self, sample: &Sampled<'_>) -> bool {
        let (lane, length, samples) = match *sample.value {
            SampleValue::Measures(ref parts) => {
                let ages = parts
                    .iter()
                    .flatten()
                    .map(|it| it.ended_ago + it.length.map_or(0, u64::from));
                (
                    Lane::Thread(sample.tid),
                    ages.max().unwrap_or(0),
                    parts.iter().flatten().count() as u8,
                )
            }
            SampleValue::TaskWait(task, length) => {
                let start = (sample.stamp.time as u64).saturating_sub(length.get());
                if self
                    .kept_until
                    .get(&(sample.stamp.pid, task))
                    .is_some_and(|&it| start < it)
                {
                    return false;
                }
                (Lane::Task(task), length.get(), 0)
            }
            SampleValue::Allocation(_) | SampleValue::Survivor(_) | SampleValue::Held(_) => {
                return false;
            }
        };
        self.add((sample.stamp, length), lane, (samples, None), |out| {
            frames::write_sample(out, sample)
        });
        true
    }

    pub fn add_visit(&mut self, stamp: Stamp, visit: Span) {
        let write =
            |out: &mut Buffer| frames::write_plain(out, (stamp, visit.tid), Plain::Span(visit));
        self.add(
            (stamp, visit.length),
            Lane::Task(visit.task),
            (0, Some(visit.tid)),
            write,
        );
    }

    /// Writes all of a lane that has a part in some time, and says how many samples that is.
    pub fn release(&mut self, out: &mut Buffer, pid: i32, lane: Lane, time: Range<u64>) -> u64 {
        if let Lane::Task(task) = lane {
            self.kept_until.insert((pid, task), time.end);
        }
        // A visit comes just after its sample.
        let (mut written, mut host) = (0, None);
        for Generation { frames, entries } in &mut self.generations {
            let recent = entries
                .iter_mut()
                .rev()
                .take_while(|it| it.horizon > time.start);
            for entry in recent
                .filter(|it| it.pid == pid && it.time.start <= time.end && it.time.end > time.start)
            {
                if entry
                    .lane
                    .take_if(|it| *it == lane || Some((*it, entry.time.end)) == host)
                    .is_some()
                {
                    out.write(|writer| {
                        writer
                            .get_mut()
                            .write_all(&frames.queued()[entry.bytes.clone()])
                    });
                    written += u64::from(entry.samples);
                    host = entry.host.map(|it| (Lane::Thread(it), entry.time.end));
                }
            }
        }
        written
    }
}
