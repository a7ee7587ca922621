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
/// Each process has three ids from here on, until they run out.
const FIRST_COUNTER: u32 = 1 << 20;
const MAX_PROCESSES: u32 = 1 << 14;

/// When the processes with these pids were asked about, and the answer.
type Reading = (u64, Vec<i32>, Ticket<Option<Vec<Usage>>>);

struct Usages {
    /// The first id of each process's counters, and their last values.
    known: FxHashMap<i32, (u32, [u64; 3])>,
    count: u32,
    due: u64,
    reading: Option<Reading>,
}

pub(super) fn open(inputs: &mut Inputs<'_>, engine: &mut Engine) -> MaybeSource {
    let usages = Usages {
        known: FxHashMap::default(),
        count: 0,
        due: engine.now() + INTERVAL / 4,
        reading: None,
    };
    Ok((inputs.description.target == Some(Target::Processes)).then(|| Box::new(usages) as _))
}

impl Usages {
    /// Only changes are written, so a process that sleeps adds nothing.
    fn emit(&mut self, engine: &mut Engine, time: u64, pid: i32, values: [u64; 3]) {
        let (stamp, value) = (time::stamp(time, pid), |it: u64| {
            CounterValue::Integer(it as i64)
        });
        if !self.known.contains_key(&pid) && self.count < MAX_PROCESSES {
            let first = FIRST_COUNTER + 3 * self.count;
            for (id, name) in (first..).zip(usage::NAMES) {
                engine.define_counter(
                    stamp,
                    id,
                    [usage::CATEGORY, name, &format!("Bytes, of process {pid}")],
                    value(0),
                );
            }
            self.known.insert(pid, (first, [u64::MAX; 3]));
            self.count += 1;
        }
        if let Some((first, last)) = self.known.get_mut(&pid).filter(|it| it.1 != values) {
            *last = values;
            engine.emit_plain(
                stamp,
                Plain::CounterValues(
                    &[0, 1, 2].map(|at| (*first + at, value(values[at as usize]))),
                ),
            );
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
            self.known.retain(|pid, _| pids.contains(pid));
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
    }
}
