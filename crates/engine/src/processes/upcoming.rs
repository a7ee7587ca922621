//! What the records that have yet to have their turn will do. It spares `/proc` questions about
//! processes that are gone.

use rustc_hash::FxHashMap;
use unspool_perf::record::{MapRecord, Record};

const PID_BUCKETS: usize = 1 << 12;

pub(crate) struct Upcoming {
    /// The execs and exits of each process, and whether the last is an exit.
    departures: FxHashMap<i32, (u32, bool)>,
    /// The records that change a process's mappings, by its pid's last bits.
    changes: Vec<u32>,
}

/// The process that a record takes out of its present program.
fn leaver(record: &Record<'_>) -> Option<i32> {
    match *record {
        Record::Comm {
            task, exec: true, ..
        } => Some(task.pid),
        Record::Exit(task) if task.pid == task.tid => Some(task.pid),
        _ => None,
    }
}

/// The bucket of the process whose mappings a record changes.
fn changed(record: &Record<'_>) -> Option<usize> {
    let pid = match *record {
        Record::Comm {
            task, exec: true, ..
        }
        | Record::Map(MapRecord { task, .. }) => task.pid,
        Record::Fork { child, .. } => child.tid,
        _ => return None,
    };
    Some(pid as usize % PID_BUCKETS)
}

impl Upcoming {
    pub fn new() -> Self {
        Self {
            departures: FxHashMap::default(),
            changes: vec![0; PID_BUCKETS],
        }
    }

    pub fn add(&mut self, record: Record<'_>) {
        if let Some(pid) = leaver(&record) {
            let (count, exits) = self.departures.entry(pid).or_default();
            (*count, *exits) = (*count + 1, matches!(record, Record::Exit(_)));
        }
        if let Some(bucket) = changed(&record) {
            self.changes[bucket] = self.changes[bucket].wrapping_add(1);
        }
    }

    /// Takes out one that has had its turn.
    pub fn remove(&mut self, record: &Record<'_>) {
        if let Some(bucket) = changed(record) {
            self.changes[bucket] = self.changes[bucket].wrapping_sub(1);
        }
        if let Some(pid) = leaver(record)
            && let Some((count @ 2.., exits)) = self.departures.remove(&pid)
        {
            self.departures.insert(pid, (count - 1, exits));
        }
    }

    /// How often the process will execute a program or exit.
    #[inline]
    pub fn departures(&self, pid: i32) -> u32 {
        self.departures.get(&pid).map_or(0, |it| it.0)
    }

    #[inline]
    pub fn is_leaving(&self, pid: i32) -> bool {
        self.departures(pid) > 0
    }

    pub fn exits(&self, pid: i32) -> bool {
        self.departures.get(&pid).is_some_and(|it| it.1)
    }

    pub fn may_change(&self, pid: i32) -> bool {
        self.changes[pid as usize % PID_BUCKETS] != 0
    }
}
