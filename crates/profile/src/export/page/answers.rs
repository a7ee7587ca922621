//! The tables of a report that the page shows as they are, and its tracks of counters.

use std::ops::Range;

use serde_json::{Value, json};
use unspool_account::brief;
use unspool_capture::Unit;

use crate::{Profile, Series, printable};

/// The most counters that get a track, and the points of each.
const MAX_TRACKS: usize = 12;
const POINTS: u64 = 700;

/// What a click on a row selects.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Link {
    /// Nanoseconds from the start of the recording.
    pub time: Option<Range<u64>>,
    /// A process or a thread.
    pub id: Option<i32>,
    /// The name of a function.
    pub function: Option<String>,
}

/// One line of a table.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Row {
    /// It is fit for a terminal.
    pub text: String,
    /// Where it leads.
    pub link: Option<Link>,
}

/// A title, and rows in the same columns.
pub type Table = (String, Vec<Row>);

impl From<String> for Row {
    fn from(text: String) -> Self {
        Self { text, link: None }
    }
}

impl std::fmt::Display for Row {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

/// Its highest value in each equal part of the recording. Of a sum, that is how fast it grew.
fn heights(series: &Series, duration: u64) -> Vec<f64> {
    let (mut all, part) = (vec![0.0_f64; POINTS as usize], |time: u64| {
        (time / duration.div_ceil(POINTS).max(1)).min(POINTS - 1) as usize
    });
    let last = series
        .points
        .last()
        .map(|&(time, value)| (if series.is_bytes() { time } else { duration }, value));
    for (&(start, value), (end, next)) in series
        .points
        .iter()
        .zip(series.points.iter().copied().skip(1).chain(last))
    {
        let height = if series.is_sum() {
            1e9 * (next - value) / (end - start).max(1) as f64
        } else {
            value
        };
        all[part(start)..=part(end.max(start))]
            .iter_mut()
            .for_each(|it| *it = it.max(height));
    }
    all
}

pub(super) fn counters(profile: &Profile) -> Value {
    let process = |pid| {
        profile
            .threads
            .iter()
            .rfind(|it| it.pid == pid)
            .map(|it| &it.process)
    };
    let all = profile
        .summary
        .counters
        .iter()
        .filter(|it| it.height() > 0.0);
    let mut all = Vec::from_iter(all.filter(|it| !it.is_bytes() || process(it.pid).is_some()));
    all.sort_by_key(|it| {
        std::cmp::Reverse(if it.is_bytes() {
            it.points.len()
        } else {
            usize::MAX
        })
    });
    let track = |series: &&Series| {
        let heights = heights(series, profile.summary.duration.as_nanos() as u64);
        let most = heights.iter().copied().fold(0.0, f64::max);
        let label = match process(series.pid).filter(|_| series.is_bytes()) {
            Some(name) => format!(
                "{} ≤ {}{}, {name} ({})",
                series.name,
                brief(Unit::Bytes, most as u64),
                if series.is_sum() { "/s" } else { "" },
                series.pid
            ),
            None => format!("{}: {} ≤ {most:.0}", series.category, series.name),
        };
        json!({"label": printable(label), "heights": Vec::from_iter(heights.iter().map(|it| (100.0 * it / most).ceil() as u8))})
    };
    all.iter().take(MAX_TRACKS).map(track).collect()
}
