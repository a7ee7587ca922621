//! Values that change over a recording, such as a process's resident memory.

use rustc_hash::FxHashMap;
use unspool_capture::{Body, CounterValue, Frame, census, usage};

/// Later ones are passed over.
const MAX_COUNTERS: usize = 1 << 16;

/// One counter.
#[derive(Clone, Debug)]
pub struct Series {
    /// The process that it is of, or -1.
    pub pid: i32,
    /// Its group.
    pub category: String,
    /// Its name within that.
    pub name: String,
    /// Nanoseconds from the start of the recording, each with the value from then on.
    pub points: Vec<(u64, f64)>,
    kind: CounterValue,
}

impl Series {
    /// Whether it is one of those that Unspool writes for each process.
    pub fn is_bytes(&self) -> bool {
        self.category == census::CATEGORY
            || self.category == usage::CATEGORY && usage::NAMES.contains(&&*self.name)
    }

    /// The blocks that it counts, if it is a part of a census.
    pub fn size_class(&self) -> Option<usize> {
        census::class_named(&self.name).filter(|_| self.category == census::CATEGORY)
    }

    /// Whether each value includes the earlier ones.
    pub fn is_sum(&self) -> bool {
        self.is_bytes()
            && self.category == usage::CATEGORY
            && ![usage::RESIDENT, usage::IN_FILES].contains(&&*self.name)
    }

    /// Its value at a time, or its first.
    pub fn at(&self, time: u64) -> f64 {
        let after = self.points.partition_point(|it| it.0 <= time);
        self.points
            .get(after.saturating_sub(1))
            .map_or(0.0, |it| it.1)
    }

    /// Its highest value or, of a sum, what was added between its first and its last.
    pub fn height(&self) -> f64 {
        let first = self
            .points
            .first()
            .filter(|_| self.is_sum())
            .map_or(0.0, |it| it.1);
        self.points.iter().map(|it| it.1).fold(f64::MIN, f64::max) - first
    }
}

#[derive(Default)]
pub(crate) struct Counters(FxHashMap<u32, Series>);

impl Counters {
    pub fn add(&mut self, frame: &Frame<'_>, origin: i64) {
        let text = |bytes| String::from_utf8_lossy(bytes).into();
        match frame.body {
            Body::CounterDefinitions(all) => {
                for it in all.iter().take(MAX_COUNTERS - self.0.len()) {
                    let (category, name, pid) = (text(it.category), text(it.name), frame.stamp.pid);
                    self.0.entry(it.id).or_insert(Series {
                        pid,
                        category,
                        name,
                        points: Vec::new(),
                        kind: it.value,
                    });
                }
            }
            Body::CounterValues(all) => {
                for (id, bits) in all.iter() {
                    self.0.entry(id).and_modify(|series| {
                        let value = match series.kind.with_bits(bits) {
                            CounterValue::Integer(value) => value as f64,
                            CounterValue::Double(value) => value,
                        };
                        let time = frame.stamp.time.saturating_sub(origin).max(0) as u64;
                        series
                            .points
                            .extend(value.is_finite().then_some((time, value)));
                    });
                }
            }
            _ => {}
        }
    }

    /// Those that have values, in the order of their ids.
    pub fn finish(self) -> Vec<Series> {
        let mut all = Vec::from_iter(self.0.into_iter().filter(|it| !it.1.points.is_empty()));
        all.sort_by_key(|it| it.0);
        all.iter_mut()
            .for_each(|it| it.1.points.sort_by_key(|it| it.0));
        all.into_iter().map(|it| it.1).collect()
    }
}
