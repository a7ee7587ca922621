//! The resident memory and the I/O of the recorded processes, as counters.

use rustc_hash::FxHashMap;
use unspool_broker::protocol::{FileRequest, MAX_USAGES, Usage};
use unspool_capture::{CounterValue, Target, usage};

use super::source::{Inputs, MaybeSource, Source};
use crate::engine::Engine;
use crate::event::Plain;
use crate::host::{self, Resource, Ticket};
use crate::time::{self, SECOND};

const INTERVAL: u64 = SECOND / 5;
/// Each process has four ids from here on, until they run out.
const FIRST_COUNTER: u32 = 1 << 20;
const MAX_PROCESSES: u32 = 1 << 14;

/// When the processes with these pids were asked about, and the answer.
type Reading = (u64, Vec<i32>, Ticket<Option<Vec<Usage>>>);

struct Known {
    first_id: u32,
    values: [u64; 4],
    /// When they were last read, if that has not been written.
    unchanged_at: Option<u64>,
    /// The most that it has had in memory, without files.
    most_private: u64,
}

struct Usages {
    known: FxHashMap<i32, Known>,
    /// How many of the counters are written.
    kinds: usize,
    /// Whether no page faults are counted that would tell what a command has touched.
    tells_touched: bool,
    count: u32,
    due: u64,
    reading: Option<Reading>,
}

pub(super) fn open(inputs: &mut Inputs<'_>, engine: &mut Engine) -> MaybeSource {
    let description = inputs.description;
    let is_of_memory = description.settings.memory == Some(true);
    let usages = Usages {
        known: FxHashMap::default(),
        kinds: 3 + usize::from(is_of_memory),
        tells_touched: is_of_memory && description.probe_cost.is_some() && !description.is_attached,
        count: 0,
        due: engine.now() + INTERVAL / 4,
        reading: None,
    };
    Ok((description.target == Some(Target::Processes)).then(|| Box::new(usages) as _))
}

impl Known {
    fn write(&self, engine: &mut Engine, time: u64, pid: i32, kinds: usize) {
        let value = |at: usize| {
            (
                self.first_id + at as u32,
                CounterValue::Integer(self.values[at] as i64),
            )
        };
        engine.emit_plain(
            time::stamp(time, pid),
            Plain::CounterValues(&[0, 1, 2, 3].map(value)[..kinds]),
        );
    }
}

impl Usages {
    /// Only changes are written, so a process that sleeps adds nothing.
    fn emit(&mut self, engine: &mut Engine, time: u64, pid: i32, values: [u64; 4]) {
        if !self.known.contains_key(&pid) && self.count < MAX_PROCESSES {
            let (first_id, about) = (
                FIRST_COUNTER + 4 * self.count,
                format!("Bytes, of process {pid}"),
            );
            for (id, name) in (first_id..).zip(usage::NAMES).take(self.kinds) {
                engine.define_counter(
                    time::stamp(time, pid),
                    id,
                    [usage::CATEGORY, name, &about],
                    CounterValue::Integer(0),
                );
            }
            let (values, unchanged_at, most_private) = Default::default();
            self.known.insert(
                pid,
                Known {
                    first_id,
                    values,
                    unchanged_at,
                    most_private,
                },
            );
            self.count += 1;
        }
        let Some(known) = self.known.get_mut(&pid) else {
            return;
        };
        known.most_private = known.most_private.max(values[0].saturating_sub(values[3]));
        known.unchanged_at =
            (std::mem::replace(&mut known.values, values) == values).then_some(time);
        if known.unchanged_at.is_none() {
            known.write(engine, time, pid, self.kinds);
        }
    }

    /// Writes how long the last values held of all processes but these.
    fn forget_all_but(&mut self, engine: &mut Engine, pids: &[i32]) {
        for (pid, known) in self.known.extract_if(|pid, _| !pids.contains(pid)) {
            known
                .unchanged_at
                .inspect(|&time| known.write(engine, time, pid, self.kinds));
            if self.tells_touched {
                *engine.totals().touched_bytes.get_or_insert(0) += known.most_private;
            }
        }
    }

    fn collect(&mut self, engine: &mut Engine) {
        let Some((time, pids, ticket)) = self.reading.take() else {
            return;
        };
        let Some(answers) = ticket.take() else {
            return self.reading = Some((time, pids, ticket));
        };
        for (pid, usage) in pids.into_iter().zip(answers.unwrap_or_default()) {
            usage
                .into_iter()
                .filter(|it| it[0] > 0)
                .for_each(|it| self.emit(engine, time, pid, it));
        }
    }
}

impl Source for Usages {
    fn end_batch(&mut self, engine: &mut Engine) -> u64 {
        self.collect(engine);
        if engine.now() >= self.due && self.reading.is_none() && !engine.awaits_exec() {
            self.due = engine.now() + INTERVAL;
            let pids = engine.cx.pipeline.table.eldest(MAX_USAGES);
            self.forget_all_but(engine, &pids);
            let request = FileRequest::Usages(pids.clone());
            let ticket = engine.cx.submit(Resource::Usage, move |opener| {
                host::open_list(opener, &request)
            });
            self.reading = ticket.map(|it| (time::now(), pids, it));
        }
        u64::MAX
    }

    fn account(&mut self, engine: &mut Engine) {
        self.collect(engine);
        self.forget_all_but(engine, &[]);
    }
}
