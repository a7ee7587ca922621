//! The memory and the I/O of each process, as the Profiler's graphs.

use serde_json::{Value, json};

use super::tables::milliseconds;
use crate::{Profile, Series, printable};

/// `main_track` gives the number and the pid of a process's first track.
pub fn all<'a>(profile: &Profile, main_track: impl Fn(i32) -> Option<(usize, &'a str)>) -> Value {
    let counter = |series: &Series| {
        let ((track, pid), points) = (main_track(series.pid)?, &series.points);
        // The Profiler takes changes, and adds those of memory up.
        let first = if series.is_sum() { points[0].1 } else { 0.0 };
        let before = [first].into_iter().chain(points.iter().map(|it| it.1));
        let counts = points.iter().zip(before).map(|(it, before)| it.1 - before);
        Some(json!({
            "name": printable(&series.name),
            // A track of a category that the Profiler knows does not show its name.
            "category": if series.is_sum() { "I/O" } else { "Memory" },
            "description": printable(format!("{}: {}", series.category, series.name)),
            "pid": pid,
            "mainThreadIndex": track,
            "samples": {"length": points.len(), "time": Vec::from_iter(points.iter().map(|it| milliseconds(it.0))), "count": Vec::from_iter(counts)},
        }))
    };
    profile
        .summary
        .counters
        .iter()
        .filter(|it| it.is_bytes() && it.size_class().is_none())
        .filter_map(counter)
        .collect()
}
