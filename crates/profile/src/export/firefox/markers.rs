//! Stretches of time on a thread's track.

use std::ops::Range;

use serde_json::{Value, json};

use super::tables::milliseconds;

/// So many of a thread's or a function's calls get a marker, the longest first.
pub const MAX_SPANS: usize = 50_000;
/// The phase of a marker that has a start and an end.
const SPAN: u8 = 1;

pub struct Marker {
    /// A number among the track's strings.
    pub name: usize,
    pub category: usize,
    pub data: Value,
    pub time: Range<u64>,
}

impl Marker {
    pub fn of_call(name: usize, time: Range<u64>) -> Self {
        let category = super::tables::category(unspool_symbolize::FunctionKind::User);
        Self {
            name,
            category,
            data: json!({"type": "Call"}),
            time,
        }
    }
}

pub fn marker_table(mut all: Vec<Marker>) -> Value {
    all.sort_by_key(|it| (it.time.start, it.time.end));
    let column = |cell: &dyn Fn(&Marker) -> Value| Value::from_iter(all.iter().map(cell));
    json!({
        "length": all.len(),
        "category": column(&|it| it.category.into()),
        "data": column(&|it| it.data.clone()),
        "name": column(&|it| it.name.into()),
        "phase": column(&|_| SPAN.into()),
        "startTime": column(&|it| milliseconds(it.time.start).into()),
        "endTime": column(&|it| milliseconds(it.time.end).into()),
    })
}
